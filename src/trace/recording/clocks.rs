//! Puts the ranks' times on the first rank's clock.
//!
//! No rank leaves a call such as an all_reduce before all have entered it, so each such call bounds the difference of
//! two clocks from both sides. The hosts' calendars are believed wherever they lie within those bounds.

use super::file::{Parties, Rank, shared_samples};
use super::routines::collective;
use crate::model::Collective;

/// Clocks drift, so the bounds of only this many neighbouring calls are taken together.
const CALLS_PER_STRETCH: usize = 32;

pub struct Clocks {
    /// For each rank: when it started, on its own clock, and by its calendar after the first rank.
    starts: Vec<(u64, f64)>,
    /// For each rank and stretch: when it ends, and what to add.
    corrections: Vec<Vec<(f64, f64)>>,
}

impl Clocks {
    pub fn new(ranks: &[Rank], series: &Parties) -> Self {
        let start = |rank: &Rank| {
            (rank.started_ns, rank.started_unix_ns.wrapping_sub(ranks[0].started_unix_ns) as i64 as f64)
        };
        let mut clocks =
            Self { starts: ranks.iter().map(start).collect(), corrections: vec![Vec::new(); ranks.len()] };
        let mut bounds = vec![Vec::new(); ranks.len()];
        for (key, parties) in series.iter().filter(|(key, parties)| !key.is_nonblocking && parties[0].0 == 0)
        {
            // A call with no data may return at once.
            if !collective(key.routine).is_some_and(|each| {
                each.synchronises() && (key.size_class > 0 || each == Collective::Barrier)
            }) {
                continue;
            }
            for samples in shared_samples(parties) {
                let first = clocks.time(0, samples[0].began_ns);
                for (&(rank, _), sample) in parties.iter().zip(&samples).skip(1) {
                    let own = clocks.time(rank, sample.began_ns);
                    bounds[rank].push([
                        own,
                        first - own - sample.ns as f64,
                        first + samples[0].ns as f64 - own,
                    ]);
                }
            }
        }
        let correction = |calls: &[[f64; 3]]| {
            let low = calls.iter().map(|call| call[1]).fold(f64::MIN, f64::max);
            let high = calls.iter().map(|call| call[2]).fold(f64::MAX, f64::min);
            (calls[calls.len() - 1][0], if low <= 0.0 && 0.0 <= high { 0.0 } else { low.midpoint(high) })
        };
        for (corrections, mut calls) in clocks.corrections.iter_mut().zip(bounds) {
            calls.sort_by(|left, right| left[0].total_cmp(&right[0]));
            corrections.extend(calls.chunks(CALLS_PER_STRETCH).map(correction));
        }
        clocks
    }

    /// Whether these ranks' times can be compared: they share a host, or each has been set against the first rank.
    pub fn are_comparable(&self, ranks: &[Rank], indices: &[usize]) -> bool {
        let is_set =
            |&index: &usize| !self.corrections[index].is_empty() || ranks[index].host == ranks[0].host;
        let shares_host = |&index: &usize| {
            ranks[index].host == ranks[indices[0]].host && self.corrections[index].is_empty()
        };
        indices.iter().all(is_set) || indices.iter().all(shares_host)
    }

    /// In nanoseconds since the first rank started. `rank` is an index.
    pub fn time(&self, rank: usize, own_ns: u64) -> f64 {
        let ((started_ns, after_first), stretches) = (self.starts[rank], &self.corrections[rank]);
        let time = own_ns.saturating_sub(started_ns) as f64 + after_first;
        let stretch = stretches.get(stretches.partition_point(|&(end, _)| end < time)).or(stretches.last());
        time + stretch.map_or(0.0, |&(_, correction)| correction)
    }
}
