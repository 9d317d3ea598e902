//! Schedules in which every byte goes straight from its source to its destination.

use super::builder::Builder;
use super::shifted;
use crate::model::{Collective, Exchange, Part};

/// Every message of a collective that only moves data, at once.
pub fn all_at_once(plan: &mut Builder) {
    for mut exchange in plan.case.exchanges(plan.rank) {
        // Each rank starts with its own neighbours, so that not all of them turn to rank 0 first.
        exchange.sends.sort_by_key(|send| (send.peer + plan.ranks - plan.rank) % plan.ranks);
        exchange.receives.sort_by_key(|receive| plan.behind(receive.peer));
        round(plan, exchange);
    }
}

/// The same messages with one peer at a time: in round `k`, ranks that add up to `k` meet.
pub fn pairwise(plan: &mut Builder) {
    for exchange in plan.case.exchanges(plan.rank) {
        let mut rounds = vec![Exchange::default(); plan.ranks];
        let meeting = |part: &Part| (plan.rank + part.peer) % plan.ranks;
        exchange.sends.into_iter().for_each(|send| rounds[meeting(&send)].sends.push(send));
        exchange.receives.into_iter().for_each(|receive| rounds[meeting(&receive)].receives.push(receive));
        rounds.into_iter().for_each(|exchange| round(plan, exchange));
    }
}

fn round(plan: &mut Builder, Exchange { sends, receives }: Exchange) {
    let swaps = plan.case.in_place() && plan.case.collective == Collective::AllToAll;
    let own_target = receives.iter().find(|receive| receive.peer == plan.rank).map(|own| own.range.start);
    for Part { peer, range } in sends {
        match own_target {
            Some(target) if peer == plan.rank => plan.copy(range, target),
            _ if swaps => plan.swap(peer, range),
            _ => plan.send(peer, range),
        }
    }
    for Part { peer, range } in receives {
        if peer != plan.rank && !swaps {
            plan.receive(peer, range);
        }
    }
    plan.end_round();
}

/// Each rank adds the others' shares to its own, one per round.
pub fn reduce_scatter(plan: &mut Builder) {
    let (bytes, input) = (plan.case.share_bytes(), plan.input.start);
    let share = |rank: usize| shifted(&(0..bytes), input + rank * bytes);
    let mut operand = share(plan.rank).start;
    for distance in 1..plan.ranks {
        let to = (plan.rank + distance) % plan.ranks;
        plan.send(to, share(to));
        plan.reduce(plan.behind(distance), plan.output.clone(), operand);
        plan.end_round();
        operand = plan.output.start;
    }
}
