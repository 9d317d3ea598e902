//! Which legal calls a setting must survive, and which promise rules each of them out.

use std::collections::{BTreeSet, HashSet};

use serde::{Deserialize, Serialize};

use crate::io::text;
use crate::model::Collective::{self, *};
use crate::model::Promise;
use crate::sys::legal::{Call, Data, Ignored};

/// A setting that holds at every size also meets these: nothing, fewer elements than ranks, and odd counts on
/// either side of the usual segment sizes.
pub const ANY_SIZES: [u64; 5] = [0, 4, 100, 24_580, 300_004];
/// A collective that has no setting is tried at these, in case it is built on one that has.
pub const FEW_SIZES: [u64; 2] = [100, 24_580];
/// Larger calls are made on no more than the two largest communicators, since they take most of the time.
const LARGE_BYTES: u64 = 1 << 19;

/// Where a setting acts on one collective.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scope {
    pub collective: Collective,
    pub ranks: usize,
    /// It acts on communicators of other sizes too.
    pub on_any_ranks: bool,
    pub sizes: Vec<u64>,
}

/// A call, and the promises of which any one says that the user's programs never make it.
#[derive(Clone, Debug)]
pub struct Trial {
    pub call: Call,
    pub ruled_out_by: Vec<Promise>,
}

/// Some of the trials of some scopes. The calls themselves would not fit on a command line.
#[derive(Clone, Serialize, Deserialize)]
pub struct Selection {
    scopes: Vec<Scope>,
    /// A `1` or a `0` for each trial.
    chosen: String,
}

impl Selection {
    pub fn new(scopes: &[Scope], calls: impl IntoIterator<Item = Call>) -> Self {
        let calls = HashSet::<Call>::from_iter(calls);
        let chosen =
            trials(scopes).into_iter().map(|trial| if calls.contains(&trial.call) { '1' } else { '0' });
        Self { scopes: scopes.to_vec(), chosen: chosen.collect() }
    }

    /// They are in the order of the trials.
    pub fn calls(&self) -> Vec<Call> {
        let all = trials(&self.scopes).into_iter().zip(self.chosen.chars());
        all.filter_map(|(trial, mark)| (mark == '1').then_some(trial.call)).collect()
    }
}

impl Scope {
    /// One rank, the smallest counts, a power of two and its neighbour, and the largest two.
    fn rank_counts(&self) -> BTreeSet<usize> {
        let power = self.ranks.next_power_of_two() / 2;
        let others = [1, 2, 3, power, power + 1, self.ranks - 1].into_iter().filter(|_| self.on_any_ranks);
        others.chain([self.ranks]).filter(|&ranks| 0 < ranks && ranks <= self.ranks).collect()
    }

    fn calls(&self) -> Vec<Call> {
        let collective = self.collective;
        let has_root = matches!(collective, Reduce | Broadcast | Gather | Scatter);
        let mut communicators = Vec::from_iter(self.rank_counts().into_iter().map(|ranks| (ranks, false)));
        communicators.push((self.ranks, true));
        let mut calls = Vec::new();
        for (ranks, reordered) in communicators {
            let root = if has_root && (ranks < self.ranks || reordered) { ranks - 1 } else { 0 };
            for &bytes in self.sizes.iter().filter(|&&bytes| bytes < LARGE_BYTES || ranks + 1 >= self.ranks) {
                for (data, ignored, in_place) in forms(collective) {
                    let one = Call { collective, ranks, reordered, root, count: 1, data, in_place, ignored };
                    // One of these is within a rule that starts or ends at this size, if any count is.
                    let counts = [bytes / one.bytes(), bytes.div_ceil(one.bytes())];
                    let counts = counts.into_iter().filter_map(|count| i32::try_from(count).ok());
                    // Open MPI hangs by default if one rank has no element and another has an empty one.
                    let counts =
                        counts.filter(|&count| count > 0 || !is_mixed(data) && data != Data::OneElement);
                    calls.extend(counts.map(|count| Call { count: count as u32, ..one }));
                }
            }
        }
        calls
    }
}

fn is_mixed(data: Data) -> bool {
    matches!(data, Data::BlockAtRoot | Data::VectorAtRoot | Data::VectorOnOddRanks | Data::VectorSent)
}

/// The ways to call a collective, each with whether it is in place.
fn forms(collective: Collective) -> Vec<(Data, Ignored, bool)> {
    let suits = |&data: &Data| match data {
        _ if collective == Barrier => data == Data::Integers,
        Data::Doubles | Data::OwnOperator | Data::NonCommutative | Data::MaxLoc | Data::MinLoc => {
            collective.reduces()
        }
        Data::VectorSent if collective == Broadcast => false,
        _ => !is_mixed(data) || !collective.reduces(),
    };
    let mut forms = Vec::new();
    for in_place in
        [false, true].into_iter().filter(|&in_place| !in_place || !matches!(collective, Broadcast | Barrier))
    {
        forms.extend(Data::ALL.iter().copied().filter(suits).map(|data| (data, Ignored::Usual, in_place)));
        let ignores_some = matches!(collective, Reduce | Gather | Scatter) || in_place;
        // An MPI reduction has one count and one type, so these differ only in UCC.
        let others =
            Ignored::ALL[1..].iter().filter(|&&each| !collective.reduces() || each == Ignored::Zeros);
        forms.extend(others.filter(|_| ignores_some).map(|&ignored| (Data::Integers, ignored, in_place)));
    }
    forms
}

/// The plainest calls come first, so that a failure is put down to as few promises as can be.
pub fn trials(scopes: &[Scope]) -> Vec<Trial> {
    let trial = |call: Call| {
        let is_tuned = scopes.iter().any(|scope| scope.ranks == call.ranks);
        let is_derived =
            matches!(call.data, Data::MaxLoc | Data::MinLoc | Data::Spaced | Data::Holed | Data::OneElement);
        let promises = [
            (Promise::Commutative, call.data == Data::NonCommutative),
            (Promise::SameTypes, is_mixed(call.data)),
            (Promise::BasicTypes, is_derived || is_mixed(call.data)),
            (Promise::ValidArguments, matches!(call.ignored, Ignored::Zeros | Ignored::ZeroOnOddRanks)),
            (Promise::OutOfPlace, call.in_place),
            (Promise::TunedRanks, !is_tuned),
        ];
        Trial {
            call,
            ruled_out_by: promises.into_iter().filter_map(|(promise, is)| is.then_some(promise)).collect(),
        }
    };
    let mut trials =
        Vec::from_iter(text::distinct(scopes.iter().flat_map(Scope::calls)).into_iter().map(trial));
    trials.sort_by_key(|trial| trial.ruled_out_by.len());
    trials
}

/// As in "an in-place all_reduce of 128 KiB on 5 ranks with MPI_MAXLOC".
pub fn describe(call: &Call) -> String {
    let (collective, ranks) = (call.collective, text::count(call.ranks, "rank"));
    let with = match (call.ignored, call.data) {
        (Ignored::Usual, Data::Integers) => String::new(),
        (Ignored::Usual, data) => format!(" with {data}"),
        (ignored, _) => format!(" with {ignored} in ignored arguments"),
    };
    let place = if call.in_place { "in-place " } else { "" };
    format!("{place}{collective} of {} on {ranks}{with}", text::size(call.bytes()))
}
