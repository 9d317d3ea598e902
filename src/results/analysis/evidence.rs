//! Launches as the unit of evidence, for `compare`, `gate` and `trend` alike.
//!
//! The iterations of one launch share its luck, so a launch gives one figure per case, and a copy
//! of its report gives none.

use std::cmp::Reverse;
use std::collections::HashSet;

use crate::io::time;
use crate::model::{CaseResult, Report, Status, median, stable_hash};

/// A launch within this factor of the median launch is never an outlier.
const OUTLIER_FACTOR: f64 = 1.5;
/// Nor is one within this many standard deviations of it.
const OUTLIER_DEVIATIONS: f64 = 5.0;

/// Two runs may have fewer equal times than this by chance.
const FEWEST_EQUAL_TIMES: usize = 6;

/// For each report, whether it is a copy or an earlier checkpoint of another one: it has the same
/// launch id, and no figure that the other lacks. So is a table with the very times of a log that lists its ranks.
pub fn copies<'a>(reports: impl IntoIterator<Item = &'a Report>) -> Vec<bool> {
    let mut furthest_first: Vec<_> = reports.into_iter().enumerate().collect();
    furthest_first
        .sort_by_key(|(_, report)| Reverse((report.results.len(), report.status == Status::Complete)));
    let mut is_copy = vec![false; furthest_first.len()];
    let mut checkpoints = HashSet::new();
    let times = |report: &Report| {
        let times = report.results.iter().map(|result| result.latency_us.mean.map_or(0, f64::to_bits));
        let is_telling = report.source.is_some() && report.results.len() >= FEWEST_EQUAL_TIMES;
        is_telling.then(|| (report.world_size, stable_hash(times.flat_map(u64::to_le_bytes))))
    };
    let logs = furthest_first.iter().filter(|(_, report)| !report.ranks.is_empty());
    let logs = HashSet::<_>::from_iter(logs.filter_map(|(_, report)| times(report)));
    for (index, report) in furthest_first {
        let Some(id) = &report.launch_id else { continue };
        let mut digest = 0;
        is_copy[index] = !checkpoints.insert((id, digest));
        for CaseResult { bytes, latency_us, .. } in &report.results {
            let figures = [latency_us.p50, latency_us.mean].map(|us| us.map_or(0, f64::to_bits));
            let words = [digest, *bytes, figures[0], figures[1]];
            digest = stable_hash(words.into_iter().flat_map(u64::to_le_bytes));
            is_copy[index] = !checkpoints.insert((id, digest));
        }
        is_copy[index] |= report.ranks.is_empty() && times(report).is_some_and(|times| logs.contains(&times));
    }
    is_copy
}

/// The Unix time at which a result was measured, or else at which its launch started.
pub fn started_ms(report: &Report, result: &CaseResult) -> Option<f64> {
    result.started_unix_ms.or_else(|| Some(time::started(report)?.timestamp_millis() as f64))
}

/// A saved bandwidth comes from the typical latency. This is the one that the mean would give.
pub fn bandwidth_from_mean(saved: f64, result: &CaseResult) -> Option<f64> {
    let us = &result.latency_us;
    Some(saved * (us.typical()? / us.mean.filter(|&mean| mean > 0.0)?))
}

/// The standard deviation around `centre`, from the median deviation, which a few wild values cannot move.
pub fn robust_deviation(values: impl IntoIterator<Item = f64>, centre: f64) -> Option<f64> {
    const NORMAL_SCALE: f64 = 1.4826;
    Some(NORMAL_SCALE * median(values.into_iter().map(|value| (value - centre).abs()))?)
}

/// What one launch measured of one case.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reading {
    /// The caller's number for the launch.
    pub launch: usize,
    pub value: f64,
    pub is_outlier: bool,
    /// When the launch measured it, on any scale that orders launches.
    pub started: Option<f64>,
}

/// One figure of one case over several launches.
#[derive(Clone, Debug, Default)]
pub struct Readings(Vec<Reading>);

impl Readings {
    /// Takes (launch number, figure) pairs, with those of one launch together. A case that was
    /// repeated within a launch gives the median of its repeats.
    pub fn new(figures: impl IntoIterator<Item = (usize, f64)>) -> Self {
        let figures: Vec<_> = figures.into_iter().collect();
        let of_launch = |repeats: &[(usize, f64)]| {
            let value = median(repeats.iter().map(|&(_, value)| value))?;
            Some(Reading { launch: repeats[0].0, value, is_outlier: false, started: None })
        };
        let mut readings = Self(figures.chunk_by(|a, b| a.0 == b.0).filter_map(of_launch).collect());
        readings.mark_outliers();
        readings
    }

    /// Gives each launch its time, by which those of two sides are paired.
    pub fn timed(mut self, started: impl Fn(usize) -> Option<f64>) -> Self {
        self.0.iter_mut().for_each(|reading| reading.started = started(reading.launch));
        self
    }

    /// If more than a third of the launches lie far out, the spread is real and none is an outlier.
    fn mark_outliers(&mut self) {
        let logs = || self.0.iter().map(|reading| reading.value.ln());
        let Some(centre) = median(logs()).filter(|_| self.0.len() >= 3) else { return };
        let deviation = robust_deviation(logs(), centre).unwrap_or_default();
        let limit = OUTLIER_FACTOR.ln().max(OUTLIER_DEVIATIONS * deviation);
        let is_far = |reading: &Reading| (reading.value.ln() - centre).abs() > limit;
        if 3 * self.0.iter().filter(|reading| is_far(reading)).count() <= self.0.len() {
            for reading in &mut self.0 {
                reading.is_outlier = is_far(reading);
            }
        }
    }

    /// One reading per launch, in the order given.
    pub fn all(&self) -> &[Reading] {
        &self.0
    }

    pub fn outliers(&self) -> impl Iterator<Item = &Reading> + Clone {
        self.0.iter().filter(|reading| reading.is_outlier)
    }

    pub fn without_outliers(&self) -> impl Iterator<Item = &Reading> + Clone {
        self.0.iter().filter(|reading| !reading.is_outlier)
    }

    /// The geometric mean without the outliers, since noise between launches multiplies times.
    /// It is exact where the values are equal, so that one launch's figure comes back unchanged.
    pub fn typical(&self) -> Option<f64> {
        let values = self.without_outliers().map(|reading| reading.value);
        let first = values.clone().next()?;
        let logs: f64 = values.clone().map(|value| (value / first).ln()).sum();
        Some(if first == 0.0 { 0.0 } else { first * (logs / values.count() as f64).exp() })
    }

    pub fn median(&self) -> Option<f64> {
        median(self.0.iter().map(|reading| reading.value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Collective, Latency};

    fn outliers(values: &[f64]) -> Vec<usize> {
        Readings::new(values.iter().copied().enumerate()).outliers().map(|each| each.launch).collect()
    }

    #[test]
    fn one_bad_launch_is_named_and_does_not_move_the_figure() {
        let launches = [7985.0, 18.8, 14.5, 13.8];
        assert_eq!(outliers(&launches), [0]);
        assert!((Readings::new(launches.into_iter().enumerate()).typical().unwrap() - 15.55).abs() < 0.01);
        assert_eq!(outliers(&[10.0, 0.1, 10.0]), [1]);
    }

    #[test]
    fn a_wide_spread_or_a_small_difference_is_no_outlier() {
        for values in
            [&[1.0, 900.0][..], &[10.0, 10.0, 14.0], &[10.0, 20.0, 40.0], &[1.0, 1.0, 1.0, 9.0, 9.0]]
        {
            assert_eq!(outliers(values), [0; 0], "{values:?}");
        }
    }

    #[test]
    fn repeats_within_a_launch_count_once() {
        let readings = Readings::new([(4, 1.0), (4, 90.0), (4, 3.0)]);
        assert_eq!((readings.all().len(), readings.typical()), (1, Some(3.0)));
    }

    #[test]
    fn a_checkpoint_is_a_copy_and_other_figures_under_one_id_are_not() {
        let report = |id: Option<&str>, means: &[f64]| {
            let blank = CaseResult::new("shm", Collective::AllReduce.into(), 8);
            let result = |&us| CaseResult { latency_us: Latency::mean_only(us), ..blank.clone() };
            let results = means.iter().map(result).collect();
            Report { launch_id: id.map(str::to_owned), results, ..Report::new("run", 2) }
        };
        let (a, b) = (Some("a"), Some("b"));
        let reports = [(a, &[1.0][..]), (a, &[1.0, 2.0]), (a, &[1.0, 2.0]), (a, &[1.0, 3.0]), (a, &[])];
        let others = [(b, &[1.0][..]), (None, &[1.0]), (None, &[1.0])];
        let all: Vec<_> = reports.into_iter().chain(others).map(|(id, means)| report(id, means)).collect();
        assert_eq!(copies(&all), [true, false, true, false, true, false, false, false]);
    }
}
