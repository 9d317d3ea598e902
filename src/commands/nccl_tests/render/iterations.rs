//! The times of single iterations, which `-I` adds to a row.

use serde::Serialize;

use crate::model::{CaseResult, mean};

/// Its fields are those of nccl-tests' JSON.
#[derive(Serialize)]
pub struct Iterations {
    skipped_iterations: usize,
    min_us: f64,
    max_us: f64,
    avg_us: f64,
    p50_us: f64,
    p95_us: f64,
    p99_us: f64,
    stdev_us: f64,
    cv_pct: f64,
    /// Of each iteration's slowest rank, the skipped ones too.
    times_us: Vec<f64>,
}

impl Iterations {
    pub const NAMES: [&str; 4] = ["i_min", "i_max", "i_p99", "i_cv%"];
    pub const UNITS: [&str; 4] = ["(us)", "(us)", "(us)", "(%)"];

    /// `None` for a result with no samples beyond those that are skipped.
    pub fn of(result: &CaseResult, skipped: usize) -> Option<Self> {
        let by_rank = result.samples_us.as_ref()?;
        let slowest = |iteration: usize| by_rank.iter().map(|times| times[iteration]).fold(0.0, f64::max);
        let times_us = Vec::from_iter((0..by_rank.first()?.len()).map(slowest));
        let mut sorted = times_us.get(skipped..)?.to_vec();
        sorted.sort_by(f64::total_cmp);
        let (count, avg_us) = (sorted.len(), mean(&sorted));
        let percentile = |percent: usize| sorted[(count * percent).div_ceil(100) - 1];
        let stdev_us = mean(sorted.iter().map(|us| (us - avg_us).powi(2))).sqrt();
        Some(Self {
            skipped_iterations: skipped,
            min_us: *sorted.first()?,
            max_us: percentile(100),
            avg_us,
            p50_us: sorted[count / 2],
            p95_us: percentile(95),
            p99_us: percentile(99),
            stdev_us,
            cv_pct: if avg_us > 0.0 { 100.0 * stdev_us / avg_us } else { 0.0 },
            times_us,
        })
    }

    /// In the order of [`Self::NAMES`].
    pub fn figures(&self) -> [f64; 4] {
        [self.min_us, self.max_us, self.p99_us, self.cv_pct]
    }
}
