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
    let (mut sampled, mut slowest, mut moving, mut awaited) = (0.0, 0.0, vec![0.0; count], vec![0.0; count]);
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
            awaited[needed] += waited;
            moving[party] += ns - waited;
            longest_transfer = f64::max(longest_transfer, ns - waited);
        }
        (sampled, slowest) = (sampled + 1.0, slowest + longest_transfer);
    }
    if sampled == 0.0 {
        return Split { waiting: vec![0.0; count], awaited, transfer: longest };
    }
    let scale = |party: usize| parties[party].1.total.calls as f64 / sampled;
    let waiting =
        Vec::from_iter((0..count).map(|party| (totals[party] - moving[party] * scale(party)).max(0.0)));
    let (all, seen) = (waiting.iter().sum::<f64>(), awaited.iter().sum::<f64>() * scale(0));
    awaited.iter_mut().for_each(|ns| *ns *= scale(0) * if seen > all { all / seen } else { 1.0 });
    // What the samples missed was a wait for the rank that spent least time in the calls.
    let quickest = (0..count).min_by(|&left, &right| totals[left].total_cmp(&totals[right])).unwrap_or(0);
    awaited[quickest] += (all - seen).max(0.0);
    Split { waiting, awaited, transfer: (slowest * scale(0)).min(longest) }
}
