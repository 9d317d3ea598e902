//! Splits the time of a series into waiting for ranks that had not yet entered, and the transfer.
//!
//! The samples give the transfer, which varies little. All the rest of a rank's exact total is waiting, so one long
//! wait counts even if it was not sampled.

use super::clocks::Clocks;
use super::file::{Key, Series, shared_samples};
use crate::sys::recorder::layout::Routine::{Bcast, Scatter, Scatterv};

/// In nanoseconds, and for each party in order.
pub struct Split {
    pub waiting: Vec<f64>,
    /// How long all the others together waited for it.
    pub awaited: Vec<f64>,
    /// The transfers, each on the rank where it took longest. No algorithm can save more.
    pub transfer: f64,
}

/// `world_rank` gives that of a party's index. Without clocks, all the time counts as transfer.
pub fn split(
    key: &Key,
    parties: &[(usize, &Series)],
    members: &[usize],
    world_rank: impl Fn(usize) -> usize,
    clocks: Option<&Clocks>,
) -> Split {
    let (count, totals) =
        (parties.len(), Vec::from_iter(parties.iter().map(|(_, series)| series.total.ns as f64)));
    let longest = totals.iter().copied().fold(0.0, f64::max);
    let (mut slowest, mut moving) = (Sampled::default(), vec![Sampled::default(); count]);
    // Each party's sampled waits, with whom it waited for.
    let (mut waits, mut awaited) = (vec![Vec::new(); count], vec![0.0; count]);
    // The time of a non-blocking call is only that of starting it.
    for (samples, clocks) in
        shared_samples(parties).filter_map(|samples| Some((samples, clocks.filter(|_| !key.is_nonblocking)?)))
    {
        let entries = Vec::from_iter(
            parties.iter().zip(&samples).map(|(&(rank, _), sample)| clocks.time(rank, sample.began_ns)),
        );
        let mut arrivals = Vec::from_iter(0..count);
        arrivals.sort_by(|&left, &right| entries[left].total_cmp(&entries[right]));
        let source = members
            .get(samples[0].root as usize)
            .filter(|_| matches!(key.routine, Bcast | Scatter | Scatterv));
        let source =
            source.and_then(|root| parties.binary_search_by_key(root, |&(rank, _)| world_rank(rank)).ok());
        let mut longest_transfer = 0.0;
        for (party, sample) in samples.iter().enumerate() {
            let (entry, ns) = (entries[party], sample.ns as f64);
            // A receiver needs only the root. Any other rank may have needed the last that came before it left.
            let last = || arrivals[arrivals.partition_point(|&other| entries[other] <= entry + ns) - 1];
            let needed = source.filter(|&source| source != party).unwrap_or_else(last);
            let waited = (entries[needed] - entry).clamp(0.0, ns);
            waits[party].push((needed, waited));
            moving[party].add(ns - waited);
            longest_transfer = f64::max(longest_transfer, ns - waited);
        }
        slowest.add(longest_transfer);
    }
    if slowest.count == 0.0 {
        return Split { waiting: vec![0.0; count], awaited, transfer: longest };
    }
    let calls = |party: usize| parties[party].1.total.calls as f64;
    let waiting =
        Vec::from_iter((0..count).map(|party| (totals[party] - moving[party].total(calls(party))).max(0.0)));
    let mut missed = Vec::new();
    for (party, own) in waits.iter().enumerate() {
        let mut sampled = Sampled::default();
        own.iter().for_each(|&(_, ns)| sampled.add(ns));
        let seen = sampled.total(calls(party)).min(waiting[party]);
        own.iter().for_each(|&(needed, ns)| awaited[needed] += seen * ns / sampled.sum.max(1.0));
        missed.push(waiting[party] - seen);
    }
    assign_missed(&missed, &totals, &mut awaited);
    Split { waiting, awaited, transfer: slowest.total(calls(0)).min(longest) }
}

/// The waits that the samples missed were for the rank that spent least time in the calls, as far as it did
/// spend less. Beyond that, any of the others may have been the late one.
fn assign_missed(missed: &[f64], totals: &[f64], awaited: &mut [f64]) {
    let quickest =
        (0..totals.len()).min_by(|&left, &right| totals[left].total_cmp(&totals[right])).unwrap_or(0);
    let mut for_others = Vec::new();
    for (party, &ns) in missed.iter().enumerate() {
        let certain = ns.min(totals[party] - totals[quickest]);
        awaited[quickest] += certain;
        for_others.push((ns - certain) / (totals.len() - 1).max(1) as f64);
    }
    let all: f64 = for_others.iter().sum();
    awaited.iter_mut().zip(for_others).for_each(|(ns, own)| *ns += all - own);
}

/// The sampled transfers or waits of a series.
#[derive(Clone, Copy, Default)]
struct Sampled {
    count: f64,
    sum: f64,
    longest: f64,
}

impl Sampled {
    fn add(&mut self, ns: f64) {
        *self = Self { count: self.count + 1.0, sum: self.sum + ns, longest: self.longest.max(ns) };
    }

    /// The longest stands only for itself, since a rank may have lost its CPU in it.
    fn total(self, calls: f64) -> f64 {
        match self.count > 1.0 {
            true => self.longest + (self.sum - self.longest) * (calls - 1.0) / (self.count - 1.0),
            false => self.sum * calls,
        }
    }
}
