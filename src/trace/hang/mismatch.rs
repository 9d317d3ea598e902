//! Finds the first call of each group on which its ranks disagree, and which of them are wrong.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::census::{Census, Group, Place};
use crate::model::grouped;
use crate::trace::dump::{Dump, Source, State};

/// The calls before one that are compared with those before each earlier call.
const LONGEST_CONTEXT: usize = 1024;
/// So many earlier calls are tried, and a side of a mismatch is judged by so many of its ranks.
const REACH: usize = 8192;
const MOST_ASKED: usize = 4;

pub struct Mismatch {
    /// The ranks that made the same call. If `is_decided`, the first side made the right one.
    pub sides: Vec<Vec<Place>>,
    pub is_decided: bool,
    /// Whether every rank came out of it again, so that it is not where the job hangs.
    pub is_past: bool,
}

/// A job repeats itself, so this asks whether the rank made another call the last time that it was at this
/// point. That is where the longest run of calls before it recurs. `None` if there is no such time.
pub fn is_unusual(dump: &Dump, entry: usize) -> Option<bool> {
    let calls = &dump.entries;
    let context = |earlier: usize| {
        let pairs = calls[..earlier].iter().rev().zip(calls[..entry].iter().rev());
        pairs.take(LONGEST_CONTEXT).take_while(|(a, b)| a.call == b.call).count()
    };
    let likest = (entry.saturating_sub(REACH)..entry)
        .map(|earlier| (earlier, context(earlier)))
        .max_set_by_key(|&(_, length)| length);
    (likest.first()?.1 > 0)
        .then(|| likest.iter().all(|&(earlier, _)| calls[earlier].call != calls[entry].call))
}

pub fn find(census: &Census) -> Vec<Mismatch> {
    census
        .groups
        .values()
        .filter(|group| group.counts_agree)
        .filter_map(|group| in_group(census, group))
        .collect()
}

fn in_group(census: &Census, group: &Group) -> Option<Mismatch> {
    // A log spells calls and sizes otherwise than a record does.
    let source = Some(if census.has_records { Source::Record } else { Source::Log });
    let mut calls: BTreeMap<u64, Vec<Place>> = BTreeMap::new();
    for (&rank, own) in group.calls.iter().filter(|(rank, _)| census.dumps[**rank].source == source) {
        // A buffer that has turned over may begin in the middle of a batch.
        let is_cut = |entry: usize| {
            entry == 0 && census.dumps[rank].entries.get(1).is_some_and(|next| next.state == State::Finished)
        };
        own.iter()
            .filter(|(_, entry)| !is_cut(**entry))
            .for_each(|(&number, &entry)| calls.entry(number).or_default().push((rank, entry)));
    }
    let signature = |&(rank, entry): &Place| census.dumps[rank].signature(entry);
    let is_past = |places: &[Place]| places.iter().all(|&place| census.entry(place).state == State::Finished);
    let mut differing = calls.into_values().filter(|places| !places.iter().map(signature).all_equal());
    let first = differing.next()?;
    let places =
        if is_past(&first) { differing.find(|places| !is_past(places)).unwrap_or(first) } else { first };
    // A majority is right. Without one, a side that keeps to its habit goes before one that breaks it.
    let weight = |side: &Vec<Place>| {
        let mut asked =
            side.iter().take(MOST_ASKED).map(|&(rank, entry)| is_unusual(&census.dumps[rank], entry));
        (2 * side.len() > places.len(), !asked.all(|is_unusual| is_unusual == Some(true)), side.len())
    };
    let sides = grouped(places.iter().map(|place| (signature(place), *place))).into_values();
    let sides = sides.map(|side| (weight(&side), side)).sorted_by(|a, b| b.0.cmp(&a.0)).collect_vec();
    Some(Mismatch {
        is_decided: sides[0].0 > sides[1].0,
        is_past: is_past(&places),
        sides: sides.into_iter().map(|(_, side)| side).collect(),
    })
}
