//! Signs, in the iteration times, that a figure should not be taken at face value.

use std::collections::VecDeque;

use crate::model::{Warning, median};

/// This many iterations are compared at each end of the run.
const WINDOW: usize = 50;
const FEWEST_ITERATIONS: u64 = 20;
const DRIFT_RATIO: f64 = 1.5;
/// Ranks leave any barrier a few microseconds apart, and that is not lateness.
const LEAST_LATENESS_NS: u64 = 20_000;
/// A rank that shares a core may wait this long for its turn, and that is not lateness either.
const LONGEST_TURN_NS: u128 = 10_000_000;

#[derive(Clone)]
pub struct Warnings {
    /// Whether some host has more busy threads than cores.
    pub crowded: bool,
    iterations: u64,
    first: Vec<u64>,
    last: VecDeque<u64>,
    /// For each rank, how often it was clearly the last to arrive, and by how much in all.
    lateness: Vec<(u64, u128)>,
}

impl Warnings {
    pub fn new(world_size: usize, crowded: bool) -> Self {
        Self {
            crowded,
            iterations: 0,
            first: Vec::new(),
            last: VecDeque::new(),
            lateness: vec![(0, 0); world_size],
        }
    }

    /// Takes each rank's own time in one isolated iteration, and that iteration's latency.
    pub fn observe(&mut self, times: &[u64], slowest: u64) {
        self.iterations += 1;
        if self.first.len() < WINDOW {
            self.first.push(slowest);
        }
        if self.last.len() == WINDOW {
            self.last.pop_front();
        }
        self.last.push_back(slowest);

        // Everyone waits for a late rank, so it shows the shortest time.
        let Some(shortest) = (0..times.len()).min_by_key(|&rank| times[rank]) else { return };
        let others = times.iter().enumerate().filter(|&(rank, _)| rank != shortest);
        let lead = others.map(|(_, time)| time - times[shortest]).min().unwrap_or(0);
        if lead >= LEAST_LATENESS_NS.max(slowest / 4) {
            self.lateness[shortest].0 += 1;
            self.lateness[shortest].1 += u128::from(lead);
        }
    }

    pub fn thin_tail(&self, auto_iters: bool) -> Option<Warning> {
        let percentile = match self.iterations {
            1..=3 => 75,
            4..=19 => 95,
            20..=99 => 99,
            _ => return None,
        };
        Some(Warning::FewIterations { percentile, auto_iters })
    }

    pub fn drift(&self) -> Option<Warning> {
        let window = WINDOW.min(self.iterations as usize / 2);
        if (window as u64) < FEWEST_ITERATIONS {
            return None;
        }
        let microseconds = |&nanoseconds: &u64| nanoseconds as f64 / 1e3;
        let first = median(self.first[..window].iter().map(microseconds))?;
        let last = median(self.last.iter().rev().take(window).map(microseconds))?;
        // A microsecond's change is within what the clock and the caches do by themselves.
        (first.max(last) > DRIFT_RATIO * first.min(last) + 1.0).then_some(Warning::Drift {
            window,
            first_us: first,
            last_us: last,
        })
    }

    /// This has a meaning only for a collective that no rank can leave before all have entered.
    pub fn late_rank(&self) -> Option<Warning> {
        let is_habit = |count: u64| self.iterations >= FEWEST_ITERATIONS && 5 * count >= 4 * self.iterations;
        let (rank, &(count, total)) = self.lateness.iter().enumerate().find(|(_, late)| is_habit(late.0))?;
        if self.crowded && total < u128::from(count) * LONGEST_TURN_NS {
            return None;
        }
        let by_us = total as f64 / count as f64 / 1e3;
        Some(Warning::LateRank { rank, late_iterations: count, iterations: self.iterations, by_us })
    }
}
