//! Decides who is at fault. A rank that waits for another is not.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::census::Census;
use super::mismatch::{self, Mismatch};
use super::waits::{Stuck, Waits};
use crate::trace::dump::Source;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Fault {
    /// Its record shows that it never entered this one of [`Waits::stuck`].
    Absent(usize),
    /// It never finished a call that others have finished.
    Stopped,
    /// It left no sign, where the others did. They wait in this call, if any is known.
    Silent(Option<usize>),
    /// It never entered this call, and waits in another.
    Elsewhere(usize),
}

#[derive(Clone, Copy)]
pub enum Doubt {
    /// Several ranks left no sign.
    Silence,
    /// Some ranks have no record, and Gloo's records do not show whether the others failed for that reason.
    Loss,
    /// The candidates wait for each other.
    Circle,
    /// All its ranks entered this call, and none finished it.
    Stalled(usize),
    /// Ranks gave up in calls that no record shows.
    Unrecorded,
}

pub enum Outcome {
    NoHang,
    Mismatched(Vec<Mismatch>),
    Named(BTreeMap<usize, Fault>),
    Undecided(Vec<usize>, Doubt),
}

impl Outcome {
    pub fn culprits(&self) -> Vec<usize> {
        match self {
            Self::Mismatched(all) => {
                let odd = all.iter().filter(|each| each.is_decided).flat_map(|each| each.sides[1..].concat());
                odd.map(|(rank, _)| rank).sorted().dedup().collect()
            }
            Self::Named(faults) => faults.keys().copied().collect(),
            _ => Vec::new(),
        }
    }

    pub fn candidates(&self) -> Vec<usize> {
        match self {
            Self::Mismatched(all) => {
                let ranks = all.iter().filter(|each| !each.is_decided).flat_map(|each| each.sides.concat());
                ranks.map(|(rank, _)| rank).sorted().dedup().collect()
            }
            Self::Undecided(ranks, _) => ranks.clone(),
            _ => Vec::new(),
        }
    }
}

pub fn decide(census: &Census, waits: &Waits, mismatches: Vec<Mismatch>) -> Outcome {
    if !mismatches.is_empty() {
        return Outcome::Mismatched(mismatches);
    }
    let (ranks, dumps) = (|| 0..census.dumps.len(), &census.dumps);
    let gave_up = |rank: usize| dumps[rank].ending.is_some();
    // A log may show that a rank has calls open, and not which.
    let is_busy = |rank: usize| {
        dumps[rank].source == Some(Source::Log)
            && dumps[rank].status.values().any(|[entered, done]| entered > done)
    };
    let is_quiet = |&rank: &usize| waits.fronts[rank].is_none() && !gave_up(rank) && !is_busy(rank);
    let missing = ranks().filter(|&rank| dumps[rank].source.is_none()).filter(is_quiet).collect_vec();
    // Gloo fails at once when a peer dies, and its records then look as if all had gone well.
    let may_have_died = census.is_gloo
        && !missing.is_empty()
        && waits.stuck.iter().all(|stuck| !stuck.is_pending || stuck.absent.is_empty());
    let has_endings = ranks().any(gave_up);
    if waits.stuck.is_empty() && !has_endings && !(may_have_died && 2 * missing.len() <= dumps.len()) {
        return Outcome::NoHang;
    }
    let mut faults = BTreeMap::from_iter(waits.stopped.keys().map(|&rank| (rank, Fault::Stopped)));
    for (index, stuck) in waits.stuck.iter().enumerate() {
        stuck
            .absent
            .iter()
            .filter(|rank| is_quiet(rank))
            .for_each(|&rank| _ = faults.entry(rank).or_insert(Fault::Absent(index)));
    }
    if may_have_died && !faults.is_empty() {
        return through_losses(census, waits, &missing, faults);
    }
    if !faults.is_empty() {
        return Outcome::Named(faults);
    }
    // Whoever a wait is for, if its call or its group is not known, is among the ranks that show no wait.
    let is_vague =
        waits.stuck.iter().any(|stuck| census.group_of(stuck.waiting[0]).is_open && stuck.absent.is_empty())
            || ranks().any(|rank| gave_up(rank) && waits.fronts[rank].is_none());
    let unknown = BTreeSet::from_iter(waits.stuck.iter().flat_map(|stuck| &stuck.unknown));
    let mut silent = ranks()
        .filter(is_quiet)
        .filter(|rank| is_vague || may_have_died || unknown.contains(rank))
        .collect_vec();
    if census.has_records && silent.iter().any(|rank| missing.binary_search(rank).is_ok()) {
        silent.retain(|rank| missing.binary_search(rank).is_ok());
    }
    // A rank is often killed before it can log its own timeout, but it seldom misses its record.
    let one_host = silent
        .iter()
        .map(|&rank| dumps[rank].host.as_ref())
        .all_equal_value()
        .is_ok_and(|host| host.is_some());
    let are_lost = census.has_records && silent.iter().all(|rank| missing.binary_search(rank).is_ok());
    match silent.len() {
        0 => in_circle(census, waits),
        // One rank's lines are as likely to be an excerpt.
        _ if !census.is_size_known
            && !census.has_records
            && ranks().filter(|&rank| gave_up(rank)).count() < 2 =>
        {
            Outcome::Undecided(silent, Doubt::Silence)
        }
        count if count == 1 || 2 * count <= dumps.len() && (one_host || are_lost) => {
            name_silent(waits, &silent)
        }
        _ => Outcome::Undecided(silent, Doubt::Silence),
    }
}

fn name_silent(waits: &Waits, ranks: &[usize]) -> Outcome {
    let awaiting = |rank: &usize| waits.stuck.iter().position(|stuck| stuck.unknown.contains(rank));
    let call = ranks.first().and_then(awaiting);
    let call = call.or_else(|| waits.stuck.iter().position(|stuck| stuck.absent.is_empty()));
    Outcome::Named(ranks.iter().map(|&rank| (rank, Fault::Silent(call))).collect())
}

/// On Gloo, some ranks have no record and others are absent from calls. An absent rank has only failed with a
/// missing one if its last call was in a group that lacks a member, and no other rank got past that call.
fn through_losses(
    census: &Census,
    waits: &Waits,
    missing: &[usize],
    absent: BTreeMap<usize, Fault>,
) -> Outcome {
    let full_sizes = census
        .groups
        .values()
        .map(|group| (&group.description, group.members.len()))
        .into_grouping_map()
        .max();
    let failed_with_them = |&rank: &usize| {
        let dump = &census.dumps[rank];
        let Some(last) = dump.entries.len().checked_sub(1).map(|entry| (rank, entry)) else { return false };
        let group = census.group_of(last);
        let lacks = match group.is_open {
            true => group.members.len() < full_sizes[&group.description].max(2),
            false => group.members.iter().any(|member| missing.binary_search(member).is_ok()),
        };
        lacks
            && group
                .calls
                .values()
                .all(|calls| calls.keys().next_back().copied() <= census.entry(last).sequence)
    };
    if absent.keys().all(failed_with_them) {
        return name_silent(waits, missing);
    }
    Outcome::Undecided(absent.keys().chain(missing).copied().sorted().dedup().collect(), Doubt::Loss)
}

/// Every rank that is waited for waits itself.
fn in_circle(census: &Census, waits: &Waits) -> Outcome {
    let is_front = |&(rank, entry): &(usize, usize)| waits.fronts[rank] == Some(entry);
    let fronts = || waits.stuck.iter().enumerate().filter(|(_, stuck)| stuck.waiting.iter().any(is_front));
    let is_full = |stuck: &Stuck| stuck.absent.is_empty() && stuck.waiting.iter().all(is_front);
    if let Some((index, stuck)) =
        fronts().filter(|(_, stuck)| is_full(stuck)).min_by_key(|(_, stuck)| stuck.unknown.len())
    {
        let ranks = stuck.waiting.iter().map(|&(rank, _)| rank).chain(stuck.unknown.iter().copied());
        return Outcome::Undecided(ranks.sorted().collect(), Doubt::Stalled(index));
    }
    // The fewer ranks are the odd ones, whether they stay away from a call or are alone in it.
    let mut odd = BTreeMap::new();
    for (index, stuck) in fronts().filter(|(_, stuck)| !stuck.absent.is_empty()) {
        let ranks = match stuck.absent.len().cmp(&stuck.waiting.len()) {
            std::cmp::Ordering::Less => stuck.absent.clone(),
            std::cmp::Ordering::Equal => Vec::new(),
            std::cmp::Ordering::Greater => stuck.waiting.iter().map(|&(rank, _)| rank).collect(),
        };
        ranks.into_iter().for_each(|rank| _ = odd.entry(rank).or_insert(Fault::Elsewhere(index)));
    }
    let awaited = BTreeMap::from_iter(
        fronts().flat_map(|(index, stuck)| stuck.absent.iter().map(move |&rank| (rank, index))),
    );
    let is_unusual = |rank: usize| {
        waits.fronts[rank].is_some_and(|front| mismatch::is_unusual(&census.dumps[rank], front) == Some(true))
    };
    let unusual = awaited
        .iter()
        .filter(|(rank, _)| is_unusual(**rank))
        .take(2)
        .map(|(&rank, &index)| (rank, Fault::Elsewhere(index)));
    if let Some(faults) =
        [unusual.collect(), odd].into_iter().find(|faults: &BTreeMap<_, _>| faults.len() == 1)
    {
        return Outcome::Named(faults);
    }
    if !awaited.is_empty() {
        let waiting = fronts()
            .filter(|(_, stuck)| !stuck.absent.is_empty())
            .flat_map(|(_, stuck)| &stuck.waiting)
            .map(|&(rank, _)| rank);
        let is_hidden = |rank: &usize| waits.fronts[*rank].is_none();
        // A rank whose own wait is unrecorded may be waiting for any of those.
        let others = waiting.filter(|_| awaited.keys().any(is_hidden));
        return Outcome::Undecided(
            awaited.keys().copied().chain(others).sorted().dedup().collect(),
            Doubt::Circle,
        );
    }
    let held = census.dumps.iter().filter(|dump| dump.ending.is_some() || waits.fronts[dump.rank].is_some());
    let doubt = if waits.stuck.is_empty() { Doubt::Unrecorded } else { Doubt::Circle };
    Outcome::Undecided(held.map(|dump| dump.rank).collect(), doubt)
}
