//! Rank 0's running totals for one experiment on one backend, in constant memory.

use std::time::Duration;

use indexmap::IndexMap;

use super::pacer::Block;
use super::precision::Batches;
use super::warnings::Warnings;
use super::{Method, Timer};
use crate::model::{CaseResult, Latency, LatencyHistogram, Precision, Timing, Warning};

#[derive(Clone, Default)]
struct Totals {
    /// It holds the time of each pass's slowest rank. A step's operations have none, since there may be thousands.
    histogram: Option<LatencyHistogram>,
    /// The nanoseconds of whichever rank took longest in this timer.
    slowest: u128,
    /// The nanoseconds of whichever rank took longest in the headline timer.
    critical: u128,
}

#[derive(Clone)]
pub struct Tally<'a> {
    method: &'a Method,
    /// The first is the headline latency.
    timers: IndexMap<Timer, Totals>,
    rank_nanoseconds: Vec<u128>,
    iterations: u64,
    longest_burst: usize,
    /// The host's time to queue one call, summed over the iterations.
    launch_us: Option<f64>,
    samples_us: Vec<Vec<f64>>,
    /// With `--iters auto`, the times behind the headline figure.
    batches: Option<Batches>,
    pub warnings: Warnings,
}

impl<'a> Tally<'a> {
    pub fn new(
        method: &'a Method,
        timers: impl Iterator<Item = Timer>,
        world_size: usize,
        crowded: bool,
    ) -> Self {
        let totals = |timer| Totals {
            histogram: (!matches!(timer, Timer::Operation(_) | Timer::Own)).then(LatencyHistogram::default),
            ..Totals::default()
        };
        Self {
            method,
            timers: timers.map(|timer| (timer, totals(timer))).collect(),
            rank_nanoseconds: vec![0; world_size],
            iterations: 0,
            longest_burst: 0,
            launch_us: None,
            samples_us: vec![Vec::new(); world_size],
            batches: method
                .length
                .auto()
                .map(|_| Batches::new(method.timing == Timing::Pipelined || method.like.like.is_some())),
            warnings: Warnings::new(world_size, crowded),
        }
    }

    /// A tally of the same shape with nothing in it.
    pub fn emptied(&self) -> Self {
        Self::new(
            self.method,
            self.timers.keys().copied(),
            self.rank_nanoseconds.len(),
            self.warnings.crowded,
        )
    }

    /// Adds one block: for each rank, what [`super::Pass::times`] gave.
    pub fn add(&mut self, times_by_rank: &[Vec<u64>], block: Block) {
        let rows = times_by_rank[0].len() / self.timers.len();
        let (mut own, per_row) = (Vec::new(), (block.passes * block.burst / rows.max(1)) as u64);
        // Another tool's method has no correction, but must not hide an injected delay either.
        let own_column = if self.method.like.like.is_some() { 0 } else { self.timers.len() - 1 };
        for first in (0..times_by_rank[0].len()).step_by(self.timers.len()) {
            own.clear();
            own.extend(times_by_rank.iter().map(|times| times[first + own_column]));
            let critical = (0..own.len()).max_by_key(|&rank| times_by_rank[rank][first]).unwrap_or(0);
            for (column, totals) in (first..).zip(self.timers.values_mut()) {
                let slowest = times_by_rank.iter().map(|times| times[column]).max().unwrap_or(0);
                if let Some(histogram) = &mut totals.histogram {
                    histogram.record(slowest / per_row);
                }
                totals.slowest += u128::from(slowest);
                totals.critical += u128::from(times_by_rank[critical][column]);
            }
            for (rank, &time) in own.iter().enumerate() {
                self.rank_nanoseconds[rank] += u128::from(time);
                if self.method.samples {
                    self.samples_us[rank].push(time as f64 / 1e3);
                }
            }
            if self.method.timing == Timing::Isolated {
                self.warnings.observe(&own, times_by_rank[critical][first]);
            }
            if let Some(batches) = &mut self.batches {
                let of_like = self.method.like.like.and_then(|_| {
                    self.method.like.statistic(&Vec::from_iter(own.iter().map(|&time| time as f64)))
                });
                batches.record(of_like.unwrap_or(times_by_rank[critical][first] as f64) / per_row as f64);
            }
            self.iterations += per_row;
        }
        self.longest_burst = self.longest_burst.max(block.burst);
    }

    /// Adds the mean time that the host took to queue a call of this block.
    pub fn add_launches(&mut self, each: Option<Duration>, block: Block) {
        if let Some(each) = each {
            *self.launch_us.get_or_insert(0.0) +=
                each.as_secs_f64() * 1e6 * (block.passes * block.burst) as f64;
        }
    }

    pub fn iterations(&self) -> u64 {
        self.iterations
    }

    /// With `--iters auto`, how well the headline figure is known so far.
    pub fn precision_percent(&self) -> Option<f64> {
        self.batches.as_ref()?.percent()
    }

    fn per_iteration_us(&self, nanoseconds: u128) -> f64 {
        nanoseconds as f64 / self.iterations as f64 / 1e3
    }

    /// The times of each iteration's slowest rank, if the timer was measured.
    pub fn latency(&self, timer: Timer) -> Option<Latency> {
        let totals = self.timers.get(&timer)?;
        Some(match (self.method.timing, &totals.histogram) {
            (Timing::Isolated, Some(histogram)) => histogram.summary(),
            _ => Latency::mean_only(self.per_iteration_us(totals.slowest)),
        })
    }

    /// The mean of a timer on the rank that took longest over the whole of each iteration.
    pub fn critical_mean_us(&self, timer: Timer) -> f64 {
        self.per_iteration_us(self.timers[&timer].critical)
    }

    /// Writes the figures and warnings of the headline timer. There must be at least one iteration.
    pub fn fill(&self, result: &mut CaseResult) {
        let Some((&headline, totals)) = self.timers.first() else { return };
        result.iterations = Some(self.iterations);
        result.launch_us = self.launch_us.map(|total| total / self.iterations as f64);
        result.latency_us = self.latency(headline).unwrap_or_default();
        result.rank_mean_us =
            self.rank_nanoseconds.iter().map(|&total| self.per_iteration_us(total)).collect();
        match self.method.timing {
            Timing::Isolated => {
                result.histogram = totals.histogram.as_ref().and_then(LatencyHistogram::encode)
            }
            Timing::Pipelined => result.longest_burst = Some(self.longest_burst as u64),
        }
        result.samples_us = self.method.samples.then(|| self.samples_us.clone());
        // The tools rate a stream by its senders, which finish last. Idle ranks must not count.
        let slowest = result.latency_us.mean.filter(|_| result.window.is_some());
        match self.method.like.statistic(&result.rank_mean_us).map(|us| slowest.unwrap_or(us)) {
            Some(us) => (result.latency_us, result.histogram) = (Latency::mean_only(us), None),
            None => result.warnings.extend(self.warnings.thin_tail(self.batches.is_some())),
        }
        if let Some(auto) = self.method.length.auto() {
            let (asked_percent, within_launch_percent) = (auto.precision_percent, self.precision_percent());
            result.precision = Some(Precision { asked_percent, within_launch_percent });
            if within_launch_percent.is_none_or(|reached| reached > asked_percent) {
                result.warnings.push(Warning::Imprecise { asked_percent });
            }
        }
        result.warnings.extend(self.warnings.drift());
    }
}
