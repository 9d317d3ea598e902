//! A recorded run's figures, for programs.

use serde_json::{Value, json};

use crate::sys::recorder::layout::{OPERATORS, mark};
use crate::trace::recording::{self, Doing, Profile, Rank, Row, Run};

pub fn of(run: &Run, profile: &Profile) -> Value {
    let rank = |(rank, times): (&Rank, &recording::RankTimes)| {
        json!({
            "rank": rank.rank,
            "host": rank.host,
            "finished": rank.doing == Doing::Finished,
            "run_us": times.run / 1e3,
            "collective_us": times.collective / 1e3,
            "waiting_us": times.waiting / 1e3,
            "awaited_us": times.awaited / 1e3,
            "point_to_point_us": times.point_to_point / 1e3,
            "other_us": times.other / 1e3,
            "unlisted_calls": rank.progress.unlisted.calls,
            "totals": totals(rank),
        })
    };
    let row = |row: &Row| {
        json!({
            "collective": recording::name(row.routine),
            "nonblocking": row.is_nonblocking,
            "group_size": row.ranks,
            "least_bytes": row.bytes[0],
            "most_bytes": row.bytes[1],
            "calls": row.calls,
            "time_us": row.ns / 1e3,
            "waiting_us": row.waiting_ns / 1e3,
            "transfer_us": row.transfer_ns / 1e3,
        })
    };
    json!({
        "program": run.program,
        "library": run.library,
        "world_size": run.world_size,
        "run_us": profile.run_ns() / 1e3,
        "most_saved_us": profile.most_tuning_saves_ns() / 1e3,
        "promises_kept": run.conduct().map(|conduct| conduct.kept),
        "collectives": Vec::from_iter(profile.rows.iter().map(row)),
        "ranks": Vec::from_iter(run.ranks.iter().zip(&profile.ranks).map(rank)),
        "first_ranks_calls": calls(run, &run.ranks[0]),
    })
}

/// The calls and bytes of each collective.
fn totals(rank: &Rank) -> Value {
    let alike = crate::model::grouped(
        rank.series.iter().map(|series| (recording::name(series.key.routine), series.total)),
    );
    Value::from_iter(alike.into_iter().map(|(name, all)| {
        let sum = |of: fn(&_) -> u64| all.iter().map(of).fold(0, u64::saturating_add);
        (name, json!({"calls": sum(|total| total.calls), "bytes": sum(|total| total.bytes)}))
    }))
}

/// Each distinct call of one rank.
fn calls(run: &Run, rank: &Rank) -> Value {
    Value::from_iter(rank.shapes.iter().map(|shape| {
        let (key, call) = (rank.series[shape.series].key, &shape.arguments);
        let is_derived = call.marks & mark::DERIVED_TYPE != 0;
        json!({
            "collective": recording::name(key.routine),
            "nonblocking": key.is_nonblocking,
            "group": crate::job::ranges::ranges(&run.communicators[key.communicator]).join(","),
            "bytes": call.bytes,
            "type": Some(if is_derived { "derived" } else { &shape.type_name }).filter(|name| !name.is_empty()),
            "op": Some(OPERATORS[call.operator as usize]).filter(|name| !name.is_empty()),
            "root": call.root,
            "in_place": call.marks & mark::IN_PLACE != 0,
            "calls": call.total.calls,
            "time_us": call.total.ns as f64 / 1e3,
        })
    }))
}
