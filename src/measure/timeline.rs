//! The intervals of a soak run, in bounded space however long it lasts.

use std::collections::BTreeMap;

use crate::io::time::{Time, rfc3339};
use crate::model::{CaseResult, Interval, Latency, LatencyHistogram, Warning, median};

/// With more than this, neighbours are joined in twos, and each stretch then holds twice as many intervals.
const MOST_STRETCHES: usize = 256;
/// The percentiles of joined intervals come from bins that each lie this many times above the last.
const BIN_RATIO: f64 = 1.01;
/// Stalls are warned of if they take this share of all the time, or of that of one interval.
const LEAST_LOSS: f64 = 0.1;
const LEAST_INTERVAL_LOSS: f64 = 0.25;

struct Stretch {
    figures: Interval,
    /// The iterations in each bin. There are none if only the mean was measured.
    bins: BTreeMap<i32, u64>,
}

#[derive(Default)]
pub struct Timeline {
    stretches: Vec<Stretch>,
    halvings: u32,
    intervals: u64,
}

impl Timeline {
    /// Adds the result of one interval.
    pub fn add(&mut self, started_unix_ms: f64, result: &CaseResult) {
        let mut bins = BTreeMap::new();
        for (nanoseconds, count) in
            result.histogram.as_deref().and_then(LatencyHistogram::decode).unwrap_or_default()
        {
            *bins.entry((nanoseconds.max(1) as f64 / 1e3).log(BIN_RATIO).round() as i32).or_default() +=
                count;
        }
        let figures = Interval {
            started_unix_ms,
            finished_unix_ms: result.finished_unix_ms.unwrap_or(started_unix_ms),
            iterations: result.iterations.unwrap_or(0),
            latency_us: result.latency_us.clone(),
            busbw_gb_per_s: result.busbw_gb_per_s,
            sustained_busbw_gb_per_s: result.sustained_busbw_gb_per_s,
        };
        let stretch = Stretch { figures, bins };
        if self.intervals == (MOST_STRETCHES as u64) << self.halvings {
            let mut stretches = std::mem::take(&mut self.stretches).into_iter();
            self.stretches =
                std::iter::from_fn(|| Some(stretches.next()?.joined(stretches.next()?))).collect();
            self.halvings += 1;
        }
        let stretch = match self.stretches.pop_if(|_| !self.intervals.is_multiple_of(1 << self.halvings)) {
            Some(unfilled) => unfilled.joined(stretch),
            None => stretch,
        };
        self.stretches.push(stretch);
        self.intervals += 1;
    }

    /// Gives the result of a whole soak its intervals, and a warning if it stalled.
    pub fn fill(&self, result: &mut CaseResult) {
        result.intervals = self.stretches.iter().map(|stretch| stretch.figures.clone()).collect();
        result.warnings.extend(stalls(result));
    }
}

impl Stretch {
    fn joined(mut self, later: Self) -> Self {
        later.bins.into_iter().for_each(|(bin, count)| *self.bins.entry(bin).or_default() += count);
        let (one, other) = (self.figures, later.figures);
        let iterations = one.iterations + other.iterations;
        let both =
            |figure: fn(&Latency) -> Option<f64>| figure(&one.latency_us).zip(figure(&other.latency_us));
        let (min, max) = (both(|us| us.min).map(|(a, b)| a.min(b)), both(|us| us.max).map(|(a, b)| a.max(b)));
        let percentile = |percent: u64| {
            let (wanted, mut seen) = ((self.bins.values().sum::<u64>() * percent).div_ceil(100), 0);
            let (bin, _) = self.bins.iter().find(|(_, count)| {
                seen += **count;
                seen >= wanted
            })?;
            Some(BIN_RATIO.powi(*bin).clamp(min?, max?))
        };
        let [p50, p75, p95, p99] = [50, 75, 95, 99].map(percentile);
        let mean = both(|us| us.mean)
            .map(|(a, b)| (a * one.iterations as f64 + b * other.iterations as f64) / iterations as f64);
        let latency_us = Latency { min, p50, p75, p95, p99, max, mean };
        // Every bandwidth of a case is the same number of bytes over a time.
        let rate = |us: Option<f64>| Some(one.sustained_busbw_gb_per_s? * one.latency_us.mean? / us?);
        let figures = Interval {
            started_unix_ms: one.started_unix_ms,
            finished_unix_ms: other.finished_unix_ms,
            iterations,
            busbw_gb_per_s: rate(latency_us.typical()),
            sustained_busbw_gb_per_s: rate(mean),
            latency_us,
        };
        Self { figures, bins: self.bins }
    }
}

fn stalls(result: &CaseResult) -> Option<Warning> {
    let means = || result.intervals.iter().filter_map(|each| Some((each.latency_us.mean?, each)));
    // A pipelined run has no median iteration, so its median interval stands for the usual pace.
    let usual_us = result.latency_us.p50.or_else(|| median(means().map(|(us, _)| us)))?;
    let loss = |mean_us: f64| (1.0 - usual_us / mean_us).max(0.0);
    let (worst_us, worst) = means().max_by(|a, b| a.0.total_cmp(&b.0))?;
    let whole = loss(result.latency_us.mean?);
    if whole < LEAST_LOSS && loss(worst_us) < LEAST_INTERVAL_LOSS {
        return None;
    }
    let rates = result
        .sustained_busbw_gb_per_s
        .zip(result.busbw_gb_per_s)
        .filter(|_| result.latency_us.p50.is_some());
    Some(Warning::Stalls {
        percent: 100.0 * whole,
        worst_percent: 100.0 * loss(worst_us),
        worst_started_at: rfc3339(Time::from_timestamp((worst.started_unix_ms / 1e3) as i64, 0)?),
        busbw_gb_per_s: rates.map(Into::into),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Collective;

    /// The result of a message of 1,000 bytes whose iterations took these times.
    fn result(times_us: impl Iterator<Item = u64>, finished_unix_ms: f64) -> CaseResult {
        let (mut histogram, mut result) =
            (LatencyHistogram::default(), CaseResult::new("tcp", Collective::SendRecv.into(), 1000));
        result.iterations = Some(times_us.map(|us| histogram.record(1000 * us)).count() as u64);
        (result.latency_us, result.histogram) = (histogram.summary(), histogram.encode());
        result.derive_bandwidths(Collective::SendRecv, 2);
        result.sustained_busbw_gb_per_s = result.latency_us.mean.map(|us| 1.0 / us);
        CaseResult { finished_unix_ms: Some(finished_unix_ms), ..result }
    }

    fn soak(seconds: u32, times_us: fn(u32) -> [u64; 4]) -> CaseResult {
        let mut timeline = Timeline::default();
        for second in 0..seconds {
            timeline.add(
                1e3 * f64::from(second),
                &result(times_us(second).into_iter(), 1e3 * f64::from(second + 1)),
            );
        }
        let mut whole = result((0..seconds).flat_map(times_us), 0.0);
        timeline.fill(&mut whole);
        whole
    }

    #[test]
    fn a_long_soak_keeps_every_iteration_and_its_one_stall_in_few_entries() {
        let whole = soak(601, |second| [10, 10, 10, if second == 401 { 170 } else { 10 }]);
        assert_eq!(whole.intervals.len(), 151);
        assert_eq!(whole.intervals.iter().map(|each| each.iterations).sum::<u64>(), 4 * 601);
        let Interval { started_unix_ms, finished_unix_ms, latency_us, .. } = &whole.intervals[100];
        assert_eq!((*started_unix_ms, *finished_unix_ms), (400e3, 404e3));
        assert_eq!((latency_us.max, latency_us.mean), (Some(170.0), Some(20.0)));
        let rates = [whole.intervals[100].busbw_gb_per_s, whole.intervals[100].sustained_busbw_gb_per_s];
        assert_eq!(rates.map(|rate| (1e2 * rate.unwrap()).round()), [10.0, 5.0]);
        assert!(
            whole.warnings[0]
                .to_string()
                .contains("50% of the worst interval, which began at 1970-01-01T00:06:40Z")
        );
    }

    #[test]
    fn stalls_that_every_interval_has_are_warned_of_and_a_steady_soak_is_not() {
        let warnings = soak(5, |_| [10, 10, 10, 20]).warnings;
        assert!(
            warnings[0]
                .to_string()
                .starts_with("stalls took 20% of the time, so the sustained busbw is 0.0800"),
            "{warnings:?}"
        );
        assert_eq!(soak(5, |_| [10, 10, 10, 11]).warnings, []);
    }
}
