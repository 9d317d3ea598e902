//! Gloo's schedules. Sizes, directions and order are fixed by what a PyTorch peer expects.

use super::builder::Builder;
use super::ring::{self, Ring};
use super::{direct, doubling, shifted, tree};
use crate::backend::Algorithm;
use crate::model::{Case, Collective};

const MAX_SEGMENT_BYTES: usize = 1 << 20;

/// Gloo's rings work in a buffer as large as the input, which out of place has to be another one.
pub fn scratch_bytes(case: &Case, rank: usize) -> usize {
    let has_room = match case.collective {
        Collective::Reduce => rank == case.root,
        Collective::ReduceScatter => case.ranks == 1,
        _ => true,
    };
    if has_room || case.in_place() { 0 } else { case.input_bytes(rank) }
}

pub fn algorithm(collective: Collective) -> Algorithm {
    match collective {
        Collective::AllReduce | Collective::AllGather => Algorithm::single("ring"),
        Collective::Reduce => Algorithm::single("ring, then gather"),
        Collective::ReduceScatter => Algorithm::composed("ring all_reduce of the whole input"),
        Collective::Broadcast => Algorithm::single("tree"),
        Collective::Barrier => Algorithm::single("dissemination"),
        _ if collective.is_point_to_point() => Algorithm::composed("send and recv"),
        _ => Algorithm::single("direct"),
    }
}

pub fn plan(plan: &mut Builder) {
    plan.sends_empty = !plan.case.collective.reduces();
    match plan.case.collective {
        Collective::AllReduce => all_reduce(plan, plan.output.start),
        Collective::Reduce => reduce(plan),
        Collective::ReduceScatter => {
            let (work, share) = (work_buffer(plan), plan.output.len());
            all_reduce(plan, work);
            plan.copy(shifted(&(0..share), work + plan.rank * share), plan.output.start);
        }
        Collective::AllGather => {
            let share = plan.input.len();
            plan.sends_empty = share > 0;
            ring::all_gather(plan, &[0..share / 2, share / 2..share]);
        }
        Collective::Broadcast => tree::broadcast(plan),
        Collective::Barrier => doubling::dissemination_barrier(plan),
        _ => direct::all_at_once(plan),
    }
}

fn work_buffer(plan: &Builder) -> usize {
    if plan.scratch.is_empty() { plan.input.start } else { plan.scratch.start }
}

fn segments_per_chunk(segments: usize, ranks: usize) -> usize {
    segments.div_ceil(ranks).max(2)
}

fn all_reduce(plan: &mut Builder, work: usize) {
    let (bytes, ranks) = (plan.input.len(), plan.ranks);
    let segments_per_chunk = segments_per_chunk(bytes.div_ceil(MAX_SEGMENT_BYTES), ranks);
    let segment_bytes = bytes.div_ceil(segments_per_chunk * ranks).next_multiple_of(plan.case.dtype.size());
    Ring { bytes, ranks, segment_bytes, segments_per_chunk }.all_reduce(plan, work);
}

fn reduce(plan: &mut Builder) {
    let (bytes, ranks, rank, root) = (plan.input.len(), plan.ranks, plan.rank, plan.case.root);
    let segment_bytes =
        bytes.div_ceil(2 * ranks).clamp(1, MAX_SEGMENT_BYTES).next_multiple_of(plan.case.dtype.size());
    let segments_per_chunk = segments_per_chunk(bytes.div_ceil(segment_bytes), ranks);
    let ring = Ring { bytes, ranks, segment_bytes, segments_per_chunk };
    let work = if rank == root { plan.output.start } else { work_buffer(plan) };
    ring.reduce_scatter(plan, work);
    // Gloo's loop runs on past the last useful step, and a peer waits for those messages.
    ring.pass_on(plan, work, rank, segments_per_chunk - 2);
    if rank == root {
        for peer in (0..ranks).filter(|&peer| peer != root) {
            plan.receive(peer, shifted(&ring.chunk(peer), work));
        }
    } else {
        plan.send(root, shifted(&ring.chunk(rank), work));
    }
}

#[cfg(test)]
mod tests {
    use crate::backend::native::schedule::Chooser;
    use crate::model::{Case, Collective};

    fn sent(collective: Collective, ranks: usize, count: usize, rank: usize) -> Vec<usize> {
        let schedule = Chooser::Gloo.schedule(&Case::new(collective, ranks, count), rank).unwrap();
        schedule.sends.iter().map(|send| send.range.len()).collect()
    }

    #[test]
    fn all_reduce_cuts_segments_as_gloo_does() {
        assert_eq!(sent(Collective::AllReduce, 2, 5, 0), [4, 8, 8]);
        assert_eq!(sent(Collective::AllReduce, 2, 5, 1), [8, 8, 4]);
        let large = sent(Collective::AllReduce, 3, 3_500_003, 1);
        assert_eq!((large.len(), large[0], large[4]), (20, 933_336, 933_308));
    }

    #[test]
    fn reduce_takes_gloos_extra_steps() {
        let large = sent(Collective::Reduce, 3, 3_500_003, 1);
        assert_eq!((large.len(), large.last()), (13, Some(&5_242_880)));
    }
}
