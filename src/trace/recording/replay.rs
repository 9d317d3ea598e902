//! A run's first collectives, in their order, as a trace.

use std::collections::HashSet;

use super::file::{Key, Rank, Shape, parties};
use super::routines::{collective, name};
use crate::model::{Collective, DType, grouped};
use crate::sys::recorder::layout::{Routine, mark};
use crate::trace::call::{Call, Content, Group, Kind, MOST_ENTRIES, Trace};

/// Each distinct call holds buffers while the step is played.
const MOST_SHAPES: usize = 2000;
const BACK_TO_BACK: &str = "a recording's collectives are replayed one after another, without the program's \
    computation and point-to-point calls";
const AS_BYTES: &str = "data of derived, mixed and unusual types is replayed as bytes";
const TOO_LATE: &str = "a recording keeps the order of only the first calls";

/// The element as which a type of MPI's own is played.
fn element(shape: &Shape) -> Option<DType> {
    let (name, bytes) = (shape.type_name.as_str(), shape.arguments.type_bytes);
    let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
    let is_float = has(&["FLOAT", "DOUBLE", "REAL", "COMPLEX"]);
    match (is_float, if has(&["COMPLEX"]) { bytes / 2 } else { bytes }) {
        _ if name.is_empty() || shape.arguments.marks & mark::PAIR_TYPE != 0 => None,
        (true, 4) => Some(DType::Float32),
        (true, 8) => Some(DType::Float64),
        (false, 1) => Some(DType::UInt8),
        (false, 4) => Some(DType::Int32),
        (false, 8) => Some(DType::Int64),
        _ => None,
    }
}

/// `is_mixed` says that the ranks may name different types.
fn call(shape: &Shape, key: Key, ranks: usize, is_mixed: bool, trace: &mut Trace) -> Call {
    let is_even = shape.arguments.marks & mark::UNEVEN == 0;
    let (collective, obstacle) = match key.routine {
        _ if ranks == 1 => (None, Some("its communicator has one rank")),
        Routine::Alltoallv | Routine::Alltoallw => (Some(Collective::AllToAll), None),
        Routine::Allgatherv if is_even => (Some(Collective::AllGather), None),
        Routine::ReduceScatter if is_even => (Some(Collective::ReduceScatter), None),
        Routine::Allgatherv | Routine::ReduceScatter | Routine::Gatherv | Routine::Scatterv => {
            (None, Some("each rank has a share of its own size"))
        }
        routine => (collective(routine), None),
    };
    // A rank with nothing to send knows no type, and all must name the same.
    let dtype = element(shape).filter(|_| !is_mixed && shape.shares.is_empty()).unwrap_or(DType::UInt8);
    if collective.is_some()
        && shape.shares.is_empty()
        && shape.arguments.bytes > 0
        && element(shape) != Some(dtype)
    {
        trace.assume(AS_BYTES);
    }
    let elements = |bytes: u64| bytes as usize / dtype.size();
    let shares = if collective.is_some_and(Collective::divides_size) { ranks } else { 1 };
    let splits = shape.shares.split_at_checked(ranks).map(|(sent, received)| [sent, received]);
    Call {
        obstacle,
        dtype: Some(dtype.name().to_owned()),
        share: splits.is_none().then(|| elements(shape.arguments.bytes) / shares),
        input: Some(elements(shape.arguments.bytes)),
        output: splits.map(|[_, received]| elements(received.iter().copied().fold(0, u64::saturating_add))),
        splits: splits.map(|sides| sides.map(|side| side.iter().copied().map(elements).collect())),
        peer: Some(shape.arguments.root as usize),
        group: Group { name: Some(key.communicator.to_string()), ..Group::default() },
        ..Call::new(name(key.routine), collective.map(Kind::Collective))
    }
}

pub fn traces(ranks: &[Rank], communicators: &[Vec<usize>]) -> Vec<Trace> {
    let is_mixed = |parties: &[(usize, &super::file::Series)]| {
        let differs = |series: &super::file::Series| series.types_digest != parties[0].1.types_digest;
        parties.iter().any(|(_, series)| series.marks & mark::TWO_TYPES != 0 || differs(series))
    };
    let mixed = HashSet::<Key>::from_iter(
        parties(ranks).into_iter().filter(|(_, all)| is_mixed(all)).map(|(key, _)| key),
    );
    let trace = |rank: &Rank| {
        let file = rank.file.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let mut trace =
            Trace { file, rank: Some(rank.rank), world_size: Some(rank.world_size), ..Trace::default() };
        trace.assume(BACK_TO_BACK);
        // Shapes are numbered in order of first use, and each call takes two entries.
        let order = rank
            .order
            .iter()
            .take_while(|&&shape| (shape as usize) < MOST_SHAPES)
            .take(MOST_ENTRIES / 2 / rank.world_size);
        let (mut numbers, mut left) =
            (vec![None; rank.shapes.len()], Vec::from_iter(rank.series.iter().map(|each| each.total.calls)));
        for (position, &index) in order.enumerate() {
            let shape = &rank.shapes[index as usize];
            let key = rank.series[shape.series].key;
            let number = *numbers[index as usize].get_or_insert_with(|| {
                let members = &communicators[key.communicator];
                trace.groups.entry(key.communicator.to_string()).or_insert_with(|| members.clone());
                let call = call(shape, key, members.len(), mixed.contains(&key), &mut trace);
                trace.calls.number(call)
            });
            left[shape.series] = left[shape.series].saturating_sub(1);
            // Non-blocking calls may be started in any order, so their waits give way to a deadlock.
            let started = trace.push(position + 1, Content::Call(number, None), false);
            started
                .and_then(|at| trace.push(position + 1, Content::Wait(Some(at)), false))
                .expect("they are within the limit");
        }
        let later = grouped(
            rank.series
                .iter()
                .zip(left)
                .filter(|&(_, left)| left > 0)
                .map(|(series, left)| (series.key.routine, left)),
        );
        let later = later.into_iter().map(|(routine, left)| {
            (name(routine).to_owned(), TOO_LATE, left.into_iter().fold(0, u64::saturating_add))
        });
        let unlisted =
            ("collectives".to_owned(), "only their time was recorded", rank.progress.unlisted.calls);
        trace.unrecorded = later.chain([unlisted]).filter(|&(.., calls)| calls > 0).collect();
        trace
    };
    ranks.iter().map(trace).collect()
}
