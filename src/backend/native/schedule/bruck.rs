//! An all_reduce for any number of ranks, in which each sends no more than in a ring, but in
//! 2 log2(ranks) rounds. The distance between peers halves, rounding up, and then doubles again.

use std::ops::Range;

use super::builder::Builder;
use super::shifted;

/// The buffer has a chunk for each rank. A rank counts chunks from its own, and holds partial results for
/// the first so many of them. In each round it hands the upper half of those to a rank further on.
pub fn all_reduce(plan: &mut Builder) {
    let (rank, ranks, input, output) = (plan.rank, plan.ranks, plan.input.start, plan.output.start);
    let (bytes, element_bytes) = (plan.input.len(), plan.case.dtype.size());
    let chunk_bytes = bytes.div_ceil(ranks).next_multiple_of(element_bytes);
    let halvings = std::iter::successors(Some(ranks), |held| Some(held.div_ceil(2)));
    let halvings = Vec::from_iter(halvings.take_while(|&held| held > 1).map(|held| (held, held.div_ceil(2))));
    // The first round reduces into this many chunks. Any other is still in the input until it is sent.
    let reduced = ranks / 2;
    // The messages for `count` chunks from `first` on, which end with the buffer and at the `cut`.
    let messages = |first: usize, count: usize, cut: usize| {
        let mut ends = [0, cut.min(count), (ranks - first % ranks).min(count), count];
        ends.sort_unstable();
        let message = move |index: usize| -> (usize, Range<usize>) {
            let start = (first + ends[index]) % ranks;
            let end = start + ends[index + 1] - ends[index];
            (ends[index], bytes.min(start * chunk_bytes)..bytes.min(end * chunk_bytes))
        };
        (0..3).map(message)
    };
    for &(held, kept) in &halvings {
        let place = |chunk: usize| if held < ranks && chunk < reduced { output } else { input };
        let cut = if input == output { 0 } else { reduced.saturating_sub(kept) };
        for (chunk, range) in messages(rank + kept, held - kept, cut) {
            plan.send(rank + kept, shifted(&range, place(kept + chunk)));
        }
        for (chunk, range) in messages(rank, held - kept, cut) {
            plan.reduce(plan.behind(kept), shifted(&range, output), place(chunk) + range.start);
        }
        plan.end_round();
    }
    for &(held, kept) in halvings.iter().rev() {
        for (_, range) in messages(rank, held - kept, 0) {
            plan.send(plan.behind(kept), shifted(&range, output));
        }
        for (_, range) in messages(rank + kept, held - kept, 0) {
            plan.receive(rank + kept, shifted(&range, output));
        }
        plan.end_round();
    }
}
