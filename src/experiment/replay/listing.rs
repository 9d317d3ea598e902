//! What one rank would play, for `--dry-run`.

use super::script::{Event, Script};
use super::{collective_row, matmul_row};
use crate::model::{ListedCall, Listing, Pattern, Skipped};

pub fn list(script: &Script, rank: usize, world_size: usize) -> Listing {
    let calls = script.cases.items.iter().zip(script.calls_by_case());
    let operations = calls.filter(|((_, case), _)| case.involves(rank)).map(|((name, case), calls)| {
        let row = collective_row(name, case, calls, None);
        ListedCall {
            name: row.name,
            operation: row.operation,
            dtype: row.dtype,
            bytes: case.bytes(),
            group_size: if matches!(case.pattern, Pattern::Pairs(_)) { 2 } else { case.ranks },
            calls: row.calls,
            group: case.grouping.to_string(),
            stream: case.stream,
            detail: row.detail,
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
        world_size,
        rank,
        recorded: script.recorded.clone(),
        operations: operations.collect(),
        matmuls: matmuls.map(|((name, matmul), calls)| matmul_row(name, matmul, calls)).collect(),
        delay_us,
        others_differ: script.cases.items.iter().any(|(_, case)| !case.involves(rank)),
        skipped: skipped.collect(),
        warnings: script.assumptions.clone(),
    }
}
