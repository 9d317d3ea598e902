//! Which of `tune`'s promises a run kept.

use std::collections::BTreeMap;

use super::file::{Rank, parties};
use super::routines::name;
use crate::io::text;
use crate::model::{Promise, Promises};
use crate::sys::recorder::layout::{Routine, mark};

/// Those that are about a program's calls.
const SEEN: [Promise; 6] = [
    Promise::Commutative,
    Promise::SameTypes,
    Promise::BasicTypes,
    Promise::ValidArguments,
    Promise::OutOfPlace,
    Promise::TunedRanks,
];

pub struct Conduct {
    pub kept: Promises,
    /// Each with a call that broke it, or may have.
    pub broken: BTreeMap<Promise, String>,
}

impl Conduct {
    pub(super) fn of(ranks: &[Rank], communicators: &[Vec<usize>]) -> Self {
        let mut broken = BTreeMap::new();
        for (key, parties) in parties(ranks) {
            let marks = parties.iter().fold(0, |marks, (_, series)| marks | series.marks);
            let (has, size) = (|mark: u64| marks & mark != 0, communicators[key.communicator].len());
            let digests = text::distinct(
                parties.iter().map(|(_, series)| series.types_digest).filter(|&digest| digest != 0),
            );
            // MPI itself demands one type of a reduction.
            let reduces = matches!(
                key.routine,
                Routine::Reduce
                    | Routine::Allreduce
                    | Routine::Scan
                    | Routine::Exscan
                    | Routine::ReduceScatter
                    | Routine::ReduceScatterBlock
            );
            let on_some = format!("on {}", text::count(size, "rank"));
            let breaches = [
                (Promise::Commutative, has(mark::NON_COMMUTATIVE), "with a non-commutative operator"),
                (Promise::SameTypes, has(mark::TWO_TYPES) || digests.len() > 1, "with different types"),
                (
                    Promise::SameTypes,
                    has(mark::DERIVED_TYPE) && !reduces,
                    "with derived types, which may differ",
                ),
                (Promise::BasicTypes, has(mark::DERIVED_TYPE), "with a derived type"),
                (Promise::BasicTypes, has(mark::PAIR_TYPE), "with a pair type"),
                (
                    Promise::ValidArguments,
                    has(mark::IGNORED_ANYTHING) || has(mark::IGNORED_ZERO) && has(mark::IGNORED_SAME),
                    "with other values in ignored arguments",
                ),
                (Promise::OutOfPlace, has(mark::IN_PLACE), "in place"),
                (Promise::TunedRanks, size != ranks.len(), &on_some),
            ];
            for (promise, _, how) in breaches.into_iter().filter(|&(_, is_broken, _)| is_broken) {
                broken.entry(promise).or_insert_with(|| format!("{} {how}", name(key.routine)));
            }
        }
        // The library makes collectives of its own for these, which are not seen and which follow the settings too.
        let (has_files, has_others) = (
            ranks.iter().any(|rank| rank.progress.files_opened > 0),
            ranks.iter().any(|rank| rank.progress.other_ns > 0),
        );
        for promise in SEEN.into_iter().filter(|&promise| promise != Promise::Commutative) {
            if has_files || has_others && matches!(promise, Promise::OutOfPlace | Promise::TunedRanks) {
                let purpose = if has_files { "files" } else { "communicators and windows" };
                broken.entry(promise).or_insert_with(|| format!("the library's own calls for {purpose}"));
            }
        }
        Self { kept: SEEN.into_iter().filter(|promise| !broken.contains_key(promise)).collect(), broken }
    }
}
