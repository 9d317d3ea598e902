//! Schedules of about log2(ranks) rounds, in which the distance between peers doubles or halves.

use super::builder::Builder;
use super::{distances, shifted};

pub fn dissemination_barrier(plan: &mut Builder) {
    plan.sends_empty = true;
    for distance in distances(plan.ranks) {
        plan.send(plan.rank + distance, 0..0);
        plan.receive(plan.behind(distance), 0..0);
        plan.end_round();
    }
}

/// Partners exchange the whole buffer in every round.
pub fn all_reduce(plan: &mut Builder) {
    among_a_power_of_two(plan, |plan, ranks, mut partial| {
        for distance in distances(ranks) {
            let (peer, output) = (plan.rank ^ distance, plan.output.clone());
            if partial == output.start {
                plan.swap(peer, output);
            } else {
                plan.send(peer, plan.input.clone());
                plan.reduce(peer, output, partial);
            }
            plan.end_round();
            partial = plan.output.start;
        }
    });
}

/// Rabenseifner's all_reduce: partners halve what they reduce, then double what they share.
pub fn halving_doubling_all_reduce(plan: &mut Builder) {
    among_a_power_of_two(plan, |plan, ranks, mut partial| {
        let (element, output) = (plan.case.dtype.size(), plan.output.start);
        let mut kept = 0..plan.output.len();
        let mut halvings = Vec::new();
        for distance in distances(ranks) {
            let peer = plan.rank ^ distance;
            let middle = kept.start + kept.len() / element / 2 * element;
            let (low, high) = (kept.start..middle, middle..kept.end);
            let given;
            (kept, given) = if plan.rank < peer { (low, high) } else { (high, low) };
            plan.send(peer, shifted(&given, partial));
            plan.reduce(peer, shifted(&kept, output), partial + kept.start);
            plan.end_round();
            partial = output;
            halvings.push((peer, shifted(&kept, output), shifted(&given, output)));
        }
        for (peer, kept, given) in halvings.into_iter().rev() {
            plan.send(peer, kept);
            plan.receive(peer, given);
            plan.end_round();
        }
    });
}

/// Runs an all_reduce on the largest power of two of the ranks, telling it that number and where
/// the rank's partial result starts. Each further rank hands its input to one of those.
fn among_a_power_of_two(plan: &mut Builder, all_reduce: impl FnOnce(&mut Builder, usize, usize)) {
    let ranks = 1 << plan.ranks.ilog2();
    let (partner, input, output) = (plan.rank ^ ranks, plan.input.clone(), plan.output.clone());
    if plan.rank >= ranks {
        plan.send(partner, input);
        plan.end_round();
        plan.receive(partner, output);
    } else if partner < plan.ranks {
        plan.reduce(partner, output.clone(), input.start);
        plan.end_round();
        all_reduce(plan, ranks, output.start);
        plan.send(partner, output);
    } else {
        all_reduce(plan, ranks, input.start);
    }
}

/// The number of ranks must be a power of two.
pub fn all_gather(plan: &mut Builder) {
    let (share, output) = (plan.input.len(), plan.output.start);
    plan.copy(plan.input.clone(), output + plan.rank * share);
    for distance in distances(plan.ranks) {
        let held_by =
            |rank: usize| shifted(&(0..distance * share), output + (rank - rank % distance) * share);
        let peer = plan.rank ^ distance;
        plan.send(peer, if distance == 1 { plan.input.clone() } else { held_by(plan.rank) });
        plan.receive(peer, held_by(peer));
        plan.end_round();
    }
}
