//! Which figure `gate` and `trend` judge, and how large a change in it matters.

use super::evidence::bandwidth_from_mean;
use crate::model::{CaseResult, KeyField, named_enum};

/// The chance that an unchanged program has any of its cases called changed.
pub const FALSE_ALARM_RATE: f64 = 0.01;

named_enum! {
    Metric as "metric" {
        P50 = "p50" | "median",
        P75 = "p75",
        P95 = "p95",
        P99 = "p99",
        Mean = "mean",
        Busbw = "busbw" | "bandwidth",
        Algbw = "algbw",
    }
}

impl Metric {
    pub fn is_bandwidth(self) -> bool {
        matches!(self, Self::Busbw | Self::Algbw)
    }

    /// Without percentiles, p50 gives way to the mean; the case's key keeps the two apart.
    fn of(self, result: &CaseResult) -> Option<f64> {
        let us = &result.latency_us;
        let value = match self {
            Self::P50 => us.typical(),
            Self::P75 => us.p75,
            Self::P95 => us.p95,
            Self::P99 => us.p99,
            Self::Mean => us.mean,
            Self::Busbw => result.busbw_gb_per_s,
            Self::Algbw => result.algbw_gb_per_s,
        };
        value.filter(|&value| value > 0.0)
    }

    /// 1 if a larger figure is worse, and -1 if it is better.
    pub fn direction(self) -> f64 {
        if self.is_bandwidth() { -1.0 } else { 1.0 }
    }

    /// The scale on which figures are judged: larger is worse, and a difference is a ratio.
    pub fn log_cost(self, value: f64) -> f64 {
        self.direction() * value.ln()
    }

    /// The figure, or the ratio of figures, that has this log cost.
    pub fn value(self, log_cost: f64) -> f64 {
        (self.direction() * log_cost).exp()
    }

    /// A difference in log cost as a change in the figure.
    pub fn percent(self, shift: f64) -> f64 {
        100.0 * (self.direction() * shift).exp_m1()
    }
}

#[derive(Clone, Debug)]
pub struct Rules {
    pub metric: Metric,
    /// The least change that matters, as a fraction. For a bandwidth it is below 1.
    pub threshold: f64,
    pub ignored: Vec<KeyField>,
}

impl Rules {
    /// The threshold as a difference in log cost.
    pub fn least_shift(&self) -> f64 {
        self.metric.log_cost(1.0 + self.metric.direction() * self.threshold)
    }

    /// Where medians may be joined with means, a bandwidth comes from the mean on both sides.
    pub fn figure(&self, result: &CaseResult) -> Option<f64> {
        let value = self.metric.of(result)?;
        match self.metric.is_bandwidth() && self.ignored.contains(&KeyField::Statistic) {
            true => bandwidth_from_mean(value, result),
            false => Some(value),
        }
    }
}
