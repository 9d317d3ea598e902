//! Lets the ranks that have a file stand for those that have none.

use std::collections::hash_map::Entry::Vacant;
use std::collections::{BTreeSet, HashMap};

use super::call::MOST_ENTRIES;
use super::groups::{first_of, spaced};
use super::record::{Action, Communicator, Message, Recording};

/// `present` is in ascending order.
pub fn fill(recording: &mut Recording, present: &[usize]) -> Result<(), String> {
    let world_size = recording.world_size;
    if present.len() == world_size {
        return Ok(());
    }
    let files = match present {
        [only] => format!("only rank {only} of {world_size} has a file, so it stands"),
        _ => format!("only {} of {world_size} ranks have a file, so they stand", present.len()),
    };
    recording.assume(format!("{files} for the missing ranks, whose own work may have differed"));
    recording.sources = sources(recording, present);
    for &rank in present {
        for position in 0..recording.ranks[rank].len() {
            if let Action::Transfer(Message { from, to, .. }) = recording.ranks[rank][position].action
                && !(recording.has_file(from) && recording.has_file(to))
            {
                recording.leave_out(rank, position, "the rank at its other end has no file; add that file");
            }
        }
    }
    if let [only] = *present {
        recording.alone = Some(only);
        return Ok(());
    }
    if recording.sources.iter().map(|&source| recording.ranks[source].len()).sum::<usize>() > MOST_ENTRIES {
        return Err(format!(
            "copied to all {world_size} ranks, the files come to over {MOST_ENTRIES} entries, which is the \
             limit; give a single rank's file, which needs no copies"
        ));
    }
    let mut moved = HashMap::new();
    (0..world_size).try_for_each(|rank| copy(recording, rank, &mut moved))
}

/// A rank copies the file of a rank in its most compact sub-group, or else the nearest file below it.
/// Either is likely to be of the same pipeline stage.
fn sources(recording: &Recording, present: &[usize]) -> Vec<usize> {
    let below = |rank| present[present.partition_point(|&file| file <= rank).saturating_sub(1)];
    let mut best: Vec<_> = (0..recording.world_size).map(|rank| (usize::MAX, below(rank))).collect();
    for &source in present {
        best[source] = (0, source);
        let used = recording.ranks[source].iter().filter_map(|entry| match entry.action {
            Action::Collective { group, .. } => Some(group),
            _ => None,
        });
        for group in used.collect::<BTreeSet<_>>() {
            let members = &recording.groups.items[group].members;
            let reach = members[members.len() - 1] - members[0] + 1;
            for &member in members.iter().filter(|_| members.len() < recording.world_size) {
                best[member] = best[member].min((reach, source));
            }
        }
    }
    best.into_iter().map(|(_, source)| source).collect()
}

/// Whether shifted copies of the group cover the world, as the groups of a device mesh do.
pub fn tiles(group: &Communicator, world_size: usize) -> bool {
    let (size, stride) = (group.members.len(), group.stride());
    world_size.is_multiple_of(size * stride) && spaced(group.members[0], size, stride) == group.members
}

/// `moved` holds the copies of groups, by the original and the copy's first member.
fn copy(
    recording: &mut Recording,
    rank: usize,
    moved: &mut HashMap<(usize, usize), Option<usize>>,
) -> Result<(), String> {
    let source = recording.sources[rank];
    if source == rank {
        return Ok(());
    }
    let mut entries = recording.ranks[source].clone();
    for entry in &mut entries {
        match &mut entry.action {
            Action::Collective { group, .. } => {
                let original = &recording.groups.items[*group];
                if original.members.binary_search(&rank).is_ok() {
                    continue;
                }
                let (size, stride) = (original.members.len(), original.stride());
                let key = (*group, first_of(rank, size, stride));
                if let Vacant(place) = moved.entry(key) {
                    let shifted = tiles(original, recording.world_size)
                        .then(|| Communicator { members: spaced(rank, size, stride), twin: original.twin });
                    place.insert(shifted.map(|shifted| recording.group(shifted)).transpose()?);
                }
                match moved[&key] {
                    Some(shifted) => *group = shifted,
                    None => entry.action = Action::Nothing,
                }
            }
            Action::Transfer(message) => {
                let shift = |end: usize| {
                    (end + rank).checked_sub(source).filter(|&copy| recording.sources.get(copy) == Some(&end))
                };
                match shift(message.from).zip(shift(message.to)) {
                    Some(ends) => (message.from, message.to) = ends,
                    None => entry.action = Action::Nothing,
                }
            }
            _ => {}
        }
    }
    recording.ranks[rank] = entries;
    Ok(())
}
