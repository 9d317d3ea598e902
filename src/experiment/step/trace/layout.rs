//! Decides which groups run side by side as one operation, and on which stream each runs.

use std::collections::{BTreeSet, HashMap, HashSet};

use indexmap::IndexMap;

use super::agreement::Agreed;
use crate::experiment::step::Script;
use crate::model::{Case, Error, Grouping, Result, STREAMS};
use crate::trace::absent::tiles;
use crate::trace::groups::{first_of, spaced};
use crate::trace::record::{Action, Communicator, Message, Recording};

/// Groups that make the same calls, and share no rank.
pub struct Family {
    /// The ranks whose entries make its calls, in ascending order.
    pub parties: Vec<usize>,
    /// The script's cases, in the order of their calls.
    pub cases: Vec<usize>,
}

pub struct Arrangement {
    pub families: Vec<Family>,
    /// By the number of a group.
    pub family_of: HashMap<usize, usize>,
    pub stream_of_messages: usize,
}

/// What communicators of one purpose have in common: size, stride and twin. `None` stands for messages.
type Purpose = Option<(usize, usize, usize)>;

fn purpose(group: &Communicator) -> Purpose {
    Some((group.members.len(), group.stride(), group.twin))
}

/// Without `side_by_side`, every group is a family of its own.
pub fn lay_out(
    recording: &Recording,
    agreed: &Agreed,
    side_by_side: bool,
    script: &mut Script,
) -> Result<Arrangement> {
    let (streams, stages) = (streams(recording, script), stages(recording));
    let stream = |purpose: Purpose| streams.get(&purpose).copied().unwrap_or(0);
    let mut alike: IndexMap<_, (Vec<usize>, HashSet<usize>)> = IndexMap::new();
    for (&number, sequence) in agreed.sequences.iter().filter(|(_, sequence)| !sequence.is_empty()) {
        let group = &recording.groups.items[number];
        let stages: Vec<usize> = group.members.iter().map(|&rank| stages[rank]).collect();
        let mut key = (sequence, purpose(group), stages, None);
        let overlaps =
            |(_, taken): &(_, HashSet<usize>)| group.members.iter().any(|rank| taken.contains(rank));
        if !side_by_side || alike.get(&key).is_some_and(overlaps) {
            key.3 = Some(number);
        }
        let (groups, taken) = alike.entry(key).or_default();
        groups.push(number);
        taken.extend(&group.members);
    }
    let mut layout =
        Arrangement { families: Vec::new(), family_of: HashMap::new(), stream_of_messages: stream(None) };
    for ((sequence, purpose, ..), (groups, ranks)) in alike {
        let (first, world_size) = (&recording.groups.items[groups[0]], recording.world_size);
        let lists = if recording.alone.is_some() && tiles(first, world_size) {
            let (size, stride) = (first.members.len(), first.stride());
            let firsts = (0..world_size).filter(|&rank| first_of(rank, size, stride) == rank);
            firsts.map(|rank| spaced(rank, size, stride)).collect()
        } else {
            groups.iter().map(|&group| recording.groups.items[group].members.clone()).collect()
        };
        let (grouping, stream) = (Grouping::of(lists, world_size).map_err(Error::usage)?, stream(purpose));
        let mut numbers = HashMap::new();
        let mut cases = Vec::new();
        for &case in sequence {
            let placed =
                || script.cases.number((None, Case { grouping, stream, ..agreed.cases.items[case].clone() }));
            cases.push(*numbers.entry(case).or_insert_with(placed));
            script.check_size()?;
        }
        let mut parties = recording.alone.map_or_else(|| Vec::from_iter(ranks), |rank| vec![rank]);
        parties.sort_unstable();
        layout.family_of.extend(groups.into_iter().map(|group| (group, layout.families.len())));
        layout.families.push(Family { parties, cases });
    }
    Ok(layout)
}

/// Each rank's place in a chain of messages. Pipeline stages may make the same calls, but not at once.
fn stages(recording: &Recording) -> Vec<usize> {
    let mut stages = vec![0; recording.world_size];
    for (rank, entries) in recording.ranks.iter().enumerate().filter(|_| !recording.is_exact()) {
        let peers = entries.iter().filter_map(|entry| match entry.action {
            Action::Transfer(Message { from, to, .. }) => Some(from.min(to)),
            _ => None,
        });
        stages[rank] = peers.filter(|&peer| peer < rank).max().map_or(0, |before| stages[before] + 1);
    }
    stages
}

/// Two purposes get streams of their own if some rank has calls of both in flight at once. A PARAM trace
/// stays on one stream, since its `pattern` in saved reports depends on that.
fn streams(recording: &Recording, script: &mut Script) -> HashMap<Purpose, usize> {
    let mut rivals: IndexMap<Purpose, BTreeSet<Purpose>> = IndexMap::new();
    for entries in recording.ranks.iter().filter(|_| !recording.is_exact()) {
        // The purposes that are in flight, each with the position of its latest call.
        let mut flying: Vec<(Purpose, usize)> = Vec::new();
        for (position, entry) in entries.iter().enumerate() {
            let own = match entry.action {
                Action::Collective { group, .. } => purpose(&recording.groups.items[group]),
                Action::Transfer(_) => None,
                Action::Wait(awaited) => {
                    flying.retain(|&(_, latest)| awaited.is_some_and(|awaited| awaited != latest));
                    continue;
                }
                _ => continue,
            };
            flying.retain(|&(other, _)| other != own);
            rivals.entry(own).or_default().extend(flying.iter().map(|&(other, _)| other));
            flying.iter().for_each(|&(other, _)| _ = rivals[&other].insert(own));
            flying.push((own, position));
            // Beyond this many, they share streams in any case.
            flying.drain(..flying.len().saturating_sub(STREAMS + 1));
        }
    }
    let (mut streams, mut is_short) = (HashMap::new(), false);
    for (own, rivals) in rivals {
        let free = (0..STREAMS).find(|stream| rivals.iter().all(|rival| streams.get(rival) != Some(stream)));
        is_short |= free.is_none();
        streams.insert(own, free.unwrap_or(STREAMS - 1));
    }
    if is_short {
        script
            .assumptions
            .push(format!("over {STREAMS} groups had calls in flight at once, so some take turns"));
    }
    streams
}
