//! What one rank would play, for `--dry-run`.

use std::collections::HashMap;

use super::script::{Event, Script};
use super::{collective_row, matmul_row};
use crate::model::{Case, Grouping, ListedCall, Listing, Pattern, Skipped};

pub fn list(script: &Script, rank: usize, world_size: usize) -> Listing {
    let mut groups = HashMap::new();
    let calls = script.cases.items.iter().zip(script.calls_by_case()).zip(hidden(script, rank));
    let operations =
        calls.filter(|(((_, case), _), _)| case.involves(rank)).map(|(((name, case), calls), can_hide)| {
            let [sent_bytes, received_bytes] = moved(case, case.grouping.rank_in_group(rank));
            // The group and the stream have fields of their own, so the detail leaves them out.
            let pattern = if matches!(case.pattern, Pattern::Pairs(_)) {
                Pattern::Standard
            } else {
                case.pattern.clone()
            };
            let plain = Case { grouping: Grouping::World, stream: 0, pattern, ..case.clone() };
            let row = collective_row(name, &plain, calls, None);
            ListedCall {
                name: row.name,
                operation: row.operation,
                dtype: row.dtype,
                bytes: case.stated_bytes(),
                group_size: if matches!(case.pattern, Pattern::Pairs(_)) { 2 } else { case.ranks },
                calls: row.calls,
                group: match &case.pattern {
                    Pattern::Pairs(pairs) => own_messages(case.grouping, pairs, rank),
                    _ => groups.entry(case.grouping).or_insert_with(|| own_group(case, rank)).clone(),
                },
                stream: case.stream,
                detail: row.detail,
                axis: None,
                can_hide,
                sent_bytes,
                received_bytes,
                load: row.load,
                spread: None,
                host_link_bytes: None,
                estimate: None,
            }
        });
    let (mut products, mut delay_us) = (vec![0; script.matmuls.items.len()], 0.0);
    for event in script.events_of(rank) {
        match event {
            Event::Multiply { matmul, count, .. } => products[matmul] += count,
            Event::Delay { nanoseconds, .. } => delay_us += nanoseconds as f64 / 1e3,
            Event::Call { .. } | Event::Wait { .. } => {}
        }
    }
    let matmuls = script.matmuls.items.iter().zip(products).filter(|&(_, calls)| calls > 0);
    let skipped = script.omissions.iter().map(|each| Skipped {
        collective: each.operation.clone(),
        reason: each.reason.clone(),
        ..Skipped::default()
    });
    Listing {
        name: script.name.clone(),
        about: script.about.clone(),
        world_size,
        rank,
        recorded: script.recorded.clone(),
        operations: operations.collect(),
        matmuls: matmuls.map(|((name, matmul), calls)| matmul_row(name, matmul, calls)).collect(),
        delay_us,
        others_differ: script.cases.items.iter().any(|(_, case)| !case.involves(rank)),
        skipped: skipped.collect(),
        warnings: script.assumptions.clone(),
        tokens: script.tokens,
        ..Listing::default()
    }
}

/// For each case, whether the rank ever makes it without waiting for it at once.
fn hidden(script: &Script, rank: usize) -> Vec<bool> {
    let (mut hidden, mut calls, mut open) = (vec![false; script.cases.items.len()], 0, None);
    for event in script.events_of(rank) {
        match event {
            Event::Wait { call, .. } => open = open.filter(|_| call + 1 != calls),
            _ => open.take().into_iter().for_each(|case: usize| hidden[case] = true),
        }
        if let Event::Call { case } = event {
            (calls, open) = (calls + 1, Some(case));
        }
    }
    open.into_iter().for_each(|case| hidden[case] = true);
    hidden
}

/// The bytes that a member sends to the others in one call, and receives from them.
fn moved(case: &Case, member: usize) -> [u64; 2] {
    match &case.pattern {
        Pattern::Splits(splits) => [splits.sent(member), splits.received(member)]
            .map(|elements| ((elements - splits.count(member, member)) * case.dtype.size()) as u64),
        _ if case.collective.is_point_to_point() => {
            let pairs = case.pairs();
            let (sent, received) =
                (pairs.iter().filter(|pair| pair.0 == member), pairs.iter().filter(|pair| pair.1 == member));
            [sent.count(), received.count()].map(|messages| (messages * case.share_bytes()) as u64)
        }
        _ => [(case.bytes() as f64 * case.bus_factor()).round() as u64; 2],
    }
}

fn own_group(Case { grouping, ranks, .. }: &Case, rank: usize) -> String {
    let members = Vec::from_iter((0..*ranks).map(|each| grouping.world_rank(grouping.group_of(rank), each)));
    match members[..] {
        [first, second, .., last] if members.windows(2).all(|pair| pair[1] - pair[0] == second - first) => {
            let stride = if second - first > 1 { format!(":{}", second - first) } else { String::new() };
            format!("{first}-{last}{stride}")
        }
        _ => Vec::from_iter(members.iter().map(usize::to_string)).join(","),
    }
}

fn own_messages(grouping: Grouping, pairs: &[(usize, usize)], rank: usize) -> String {
    let in_world = |member| grouping.world_rank(grouping.group_of(rank), member);
    let own = pairs.iter().map(|&(from, to)| [from, to].map(in_world)).filter(|ends| ends.contains(&rank));
    Vec::from_iter(own.map(|[from, to]| format!("{from}>{to}"))).join(",")
}
