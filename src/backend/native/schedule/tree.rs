//! Binomial trees.

use std::ops::Range;

use super::builder::Builder;
use super::{distances, pieces, shifted};

/// What a tree reduces at a time, which bounds its scratch.
pub const PIECE_BYTES: usize = 1 << 20;

pub fn broadcast(plan: &mut Builder) {
    let source = if plan.rank == plan.case.root { plan.input.clone() } else { plan.output.clone() };
    plan.copy(plan.input.clone(), plan.output.start);
    spread(plan, source);
}

/// The ranks that have the root's `range` double in number with every round.
fn spread(plan: &mut Builder, range: Range<usize>) {
    let place = plan.places_after_root();
    for distance in distances(plan.ranks) {
        if place < distance && place + distance < plan.ranks {
            plan.send(plan.rank + distance, range.clone());
            plan.end_round();
        } else if (distance..2 * distance).contains(&place) {
            plan.receive(plan.behind(distance), range.clone());
            plan.end_round();
        }
    }
}

/// Partial results go in the output, or else the scratch, or else over the input.
pub fn reduce(plan: &mut Builder) {
    let place = plan.places_after_root();
    for piece in pieces(plan.input.len(), PIECE_BYTES) {
        let mut partial = shifted(&piece, plan.input.start);
        let work = match (plan.output.is_empty(), plan.scratch.is_empty()) {
            (false, _) => shifted(&piece, plan.output.start),
            (true, false) => shifted(&(0..piece.len()), plan.scratch.start),
            (true, true) => partial.clone(),
        };
        for distance in distances(plan.ranks) {
            if place & distance != 0 {
                plan.send(plan.behind(distance), partial);
                plan.end_round();
                break;
            } else if place + distance < plan.ranks {
                plan.reduce(plan.rank + distance, work.clone(), partial.start);
                plan.end_round();
                partial = work.clone();
            }
        }
    }
}

pub fn all_reduce(plan: &mut Builder) {
    reduce(plan);
    spread(plan, plan.output.clone());
}
