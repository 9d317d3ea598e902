//! Chooses the element that shows whether a timed call did anything, and a marker that no right result equals.

use super::encoding::encode;
use crate::backend::Spot;
use crate::model::{Case, Collective, OperationId, Origin, ReduceOp, Side};

/// With more ranks than this, a sum of one-byte elements can wrap or round to any marker.
const MOST_RANKS_OF_BYTES: usize = 100;

/// `tile` is the timed data, which is positive. There is no spot where this rank's buffers cannot show a call.
pub fn spot(case: &Case, operation: OperationId, world_rank: usize, tile: &[u8]) -> Option<Spot> {
    let (rank, size) = (case.grouping.rank_in_group(world_rank), case.dtype.size());
    let number = |value| {
        let mut bytes = vec![0; size];
        encode(case.dtype, &mut bytes, |_| value);
        bytes
    };
    let first = tile.get(..size).filter(|&first| first != number(0))?;
    if case.ranks == 1
        || case.bytes() == 0
        || case.collective.reduces() && size == 1 && case.ranks > MOST_RANKS_OF_BYTES
    {
        return None;
    }
    let spot = |side, offset, marker, judges: bool, needs_single_call| {
        let failure = judges.then(|| {
            format!(
                "{case} did nothing in a timed call: rank {world_rank}'s output did not change as it must"
            )
        });
        Some(Spot {
            operation,
            side,
            offset,
            marker,
            failure,
            too_small: None,
            needs_single_call,
            each_call: false,
        })
    };
    let is_remote = |origin| origin != Origin::Rank(rank) || case.collective.is_point_to_point();
    let mut segments = case.segments(rank);
    // A stream's messages say more than the acknowledgement after them.
    if case.collective == Collective::Stream {
        segments.truncate(1);
    }
    let remote = segments.iter().rfind(|segment| is_remote(segment.origin) && !segment.output.is_empty());
    let is_judge = rank == if case.collective.has_root() { case.root } else { 0 };
    match case.reduction().filter(|_| case.in_place()) {
        // The other ranks add something to it.
        Some(ReduceOp::Sum) => spot(Side::Output, remote?.output.start, first.to_vec(), true, false),
        Some(ReduceOp::Max) if is_judge => spot(Side::Input, 0, number(0), true, false),
        Some(ReduceOp::Max) => None,
        // The other ranks' zeros lower it. The marker is not the tile's own element, which a refill restores.
        Some(op) => {
            let marker = number(if !is_judge {
                0
            } else if first == number(1) {
                2
            } else {
                1
            });
            spot(Side::Input, 0, marker, is_judge, op == ReduceOp::Avg)
        }
        // In an exchange in place, rank 0's zero and rank 1's element change places with every call.
        None if case.in_place() && case.input_bytes(rank) == case.output_bytes(rank) && remote.is_some() => {
            match rank {
                0 => spot(Side::Input, case.share_bytes(), number(0), true, true),
                1 => spot(Side::Input, 0, first.to_vec(), false, true),
                _ => None,
            }
        }
        None => spot(Side::Output, remote?.output.start, number(0), true, false),
    }
}

/// An in-place all_reduce sum starts from the smallest value, and every call multiplies it by the rank
/// count. Returns the bits of a power of two that `calls` calls exceed, and that one fewer hardly can.
pub fn too_small(case: &Case, calls: u32) -> Option<u64> {
    if case.collective != Collective::AllReduce || !case.in_place() || case.op != ReduceOp::Sum || calls < 2 {
        return None;
    }
    // A narrow float may stop growing after a few ranks have been added.
    let is_narrow = case.dtype.float_bits().is_some() && case.dtype.size() < 4;
    let doublings =
        ((f64::from(calls) - 0.5) * if is_narrow { 1.0 } else { (case.ranks as f64).log2() }) as u32;
    match case.dtype.float_bits() {
        Some((_, mantissa_bits)) => Some(u64::from(doublings + 1) << mantissa_bits),
        None => 1u64.checked_shl(doublings),
    }
}
