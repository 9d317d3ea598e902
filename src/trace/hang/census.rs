//! Every rank of the job with what is known of it, and every group with its members' calls.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use itertools::Itertools;

use crate::job::ranges::list_ranks;
use crate::model::grouped;
use crate::trace::MOST_RANKS;
use crate::trace::dump::{DEFAULT_GROUP, Dump, Ending, Entry, Source, State};
use crate::trace::verdict::Who;

/// A rank, and the position of an entry of its own.
pub type Place = (usize, usize);

#[derive(Default)]
pub struct Group {
    pub description: String,
    /// In the group's order, as far as they are known.
    pub members: Vec<usize>,
    /// Whether it may have more members, among the ranks that left no record of it.
    pub is_open: bool,
    pub counts_agree: bool,
    /// For each rank that has any, the position of the entry of each collective, by its number.
    pub calls: BTreeMap<usize, BTreeMap<u64, usize>>,
}

pub struct Census {
    /// By rank.
    pub dumps: Vec<Dump>,
    pub groups: IndexMap<String, Group>,
    pub has_records: bool,
    pub is_gloo: bool,
    pub saw_overrun: bool,
    /// If not, there may be ranks beyond the last that left a trace of itself.
    pub is_size_known: bool,
}

/// How far a rank came in one collective.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Unknown,
    Absent,
    Entered(State),
}

impl Census {
    /// `None` if no rank has anything to tell.
    pub fn of(records: Vec<Dump>, said: Vec<Dump>) -> Option<Self> {
        let all = || records.iter().chain(&said);
        if records.is_empty() && all().all(|dump| dump.source.is_none() && dump.ending.is_none()) {
            return None;
        }
        let (stated, seen) =
            (all().map(|dump| dump.least_ranks).max()?, all().map(|dump| dump.rank + 1).max()?);
        let size = if stated >= seen { stated } else { likely_size(&records, &said, seen) }.min(MOST_RANKS);
        let saw_overrun = all().any(|dump| dump.saw_overrun);
        let (has_records, is_gloo) = (!records.is_empty(), all().any(|dump| dump.is_gloo));
        let mut dumps = Vec::from_iter((0..size).map(|rank| Dump { rank, ..Dump::default() }));
        for mut dump in records.into_iter().chain(said).filter(|dump| dump.rank < size) {
            let known = &mut dumps[dump.rank];
            if known.source.is_none() && (dump.source.is_some() || known.files.is_empty()) {
                std::mem::swap(known, &mut dump);
            }
            known.files.extend(dump.files);
            (known.host, known.ending) = (known.host.take().or(dump.host), known.ending.or(dump.ending));
            known.last_words = known.last_words.take().or(dump.last_words);
        }
        let groups = groups(&dumps);
        Some(Self { dumps, groups, has_records, is_gloo, saw_overrun, is_size_known: stated >= seen })
    }

    pub fn entry(&self, (rank, entry): Place) -> Entry {
        self.dumps[rank].entries[entry]
    }

    pub fn group_of(&self, (rank, entry): Place) -> &Group {
        &self.groups[&self.dumps[rank].signature(entry).group]
    }

    /// The part of `rank` in the collective that is this entry of another rank.
    pub fn part(&self, rank: usize, of: Place) -> Part {
        let (dump, name) = (&self.dumps[rank], &self.dumps[of.0].signature(of.1).group);
        let (group, Some(number)) = (&self.groups[name], self.entry(of).sequence) else {
            return Part::Unknown;
        };
        let own = group.calls.get(&rank);
        match own.and_then(|calls| calls.range(number..).next()) {
            Some((&next, &entry)) if next == number => return Part::Entered(dump.entries[entry].state),
            // A buffer forgets its oldest calls, and some dumps keep only the calls that are open.
            Some(_) => return Part::Entered(if self.is_gloo { State::Ended } else { State::Finished }),
            None => {}
        }
        // A record does not say which group a status is of, unless it has an entry there. Members mostly number
        // a group alike, so the other rank's number is tried, and believed if the count is near.
        const NEAR: u64 = 64;
        let id =
            |dump: &Dump| dump.groups.get(name).map(|known| known.id.clone()).filter(|id| !id.is_empty());
        let guessed = || {
            let id = id(&self.dumps[of.0]).filter(|id| dump.groups.values().all(|other| other.id != *id))?;
            dump.status
                .get(&id)
                .filter(|status| status[0].abs_diff(number) <= NEAR && dump.source == Some(Source::Record))
        };
        // Where a record has entries they are the surer, since a status counts messages too.
        let is_recorded = own.is_some() && dump.source == Some(Source::Record);
        match id(dump).map_or_else(guessed, |id| dump.status.get(&id)).filter(|_| !is_recorded) {
            Some(&[_, finished]) if finished >= number => {
                Part::Entered(if self.is_gloo { State::Ended } else { State::Finished })
            }
            Some(&[entered, _]) if entered >= number => Part::Entered(State::Pending),
            Some(_) => Part::Absent,
            None if dump.source == Some(Source::Record) => Part::Absent,
            None => Part::Unknown,
        }
    }

    /// The world rank at the other end of a message.
    pub fn peer(&self, place: Place) -> Option<usize> {
        let group = self.group_of(place);
        group.members.get(self.dumps[place.0].signature(place.1).peer?).copied().filter(|_| !group.is_open)
    }

    pub fn who(&self, ranks: impl IntoIterator<Item = usize>) -> Who {
        Who::new(ranks.into_iter().map(|rank| (rank, self.dumps[rank].host.as_ref())))
    }

    /// As in `all_reduce of 1000 Float`.
    pub fn arguments(&self, (rank, entry): Place) -> String {
        let call = self.dumps[rank].signature(entry);
        let size =
            call.elements.map(|count| format!(" of {count} {}", call.dtype.as_deref().unwrap_or("elements")));
        format!("{}{}", call.operation, size.unwrap_or_default())
    }

    /// As in `all_reduce 3 of group 0 (default_pg)`.
    pub fn describe(&self, place: Place) -> String {
        let call = self.dumps[place.0].signature(place.1);
        let which = match (self.peer(place), self.entry(place).sequence) {
            (Some(peer), _) => {
                format!(" {} {}", if call.operation == "send" { "to" } else { "from" }, list_ranks(&[peer]))
            }
            (None, Some(number)) if !call.is_message() => format!(" {number}"),
            _ => String::new(),
        };
        format!(
            "{}{which}{}",
            call.operation,
            self.group_words(place, if call.is_message() { "in" } else { "of" })
        )
    }

    /// It is empty for a group that has no name.
    pub fn group_words(&self, place: Place, preposition: &str) -> String {
        let name = &self.dumps[place.0].signature(place.1).group;
        match self.group_of(place).description.as_str() {
            _ if name.is_empty() || name.starts_with('?') => String::new(),
            "" | "undefined" => format!(" {preposition} group {name:.40}"),
            description => format!(" {preposition} group {name:.40} ({description:.60})"),
        }
    }
}

/// For files that do not say how many ranks the job had, as Gloo's records do not once it has sub-groups.
fn likely_size(records: &[Dump], said: &[Dump], seen: usize) -> usize {
    // The groups along one axis of a mesh have one description and one size, and share no rank.
    let uses = records
        .iter()
        .flat_map(|dump| dump.groups.iter().map(|(name, group)| (&group.description, (name, dump.rank))));
    let axes = grouped(uses.filter(|(description, _)| description.starts_with("mesh"))).into_values();
    let by_axes = axes.filter(|uses| uses.iter().map(|(_, rank)| rank).all_unique()).map(|uses| {
        let sizes = uses.iter().map(|(name, _)| name).counts();
        sizes.len() * sizes.values().max().unwrap_or(&0)
    });
    // If every rank lost a peer and none timed out, the one that went first is not among them.
    let have_lost = said
        .iter()
        .filter(|dump| dump.ending == Some(Ending::LostPeer))
        .map(|dump| dump.rank)
        .unique()
        .count();
    by_axes.fold(seen + usize::from(have_lost == seen), usize::max)
}

fn groups(dumps: &[Dump]) -> IndexMap<String, Group> {
    let mut groups = IndexMap::<String, Group>::new();
    for dump in dumps {
        for (name, known) in &dump.groups {
            let new = || Group {
                description: known.description.clone(),
                is_open: true,
                counts_agree: true,
                ..Group::default()
            };
            let group = groups.entry(name.clone()).or_insert_with(new);
            group.counts_agree &= known.counts_agree;
            if !group.is_open {
            } else if known.description == DEFAULT_GROUP {
                (group.members, group.is_open) = ((0..dumps.len()).collect(), false);
            } else if !known.members.is_empty() && known.members.iter().all(|&member| member < dumps.len()) {
                (group.members, group.is_open) = (known.members.clone(), false);
            } else {
                group.members.push(dump.rank);
            }
        }
        // The entries of a batch share a number, and the first stands for it.
        for (position, entry) in dump.entries.iter().enumerate().rev() {
            let call = dump.signature(position);
            if let Some(number) = entry.sequence.filter(|_| !call.is_message()) {
                groups[&call.group].calls.entry(dump.rank).or_default().insert(number, position);
            }
        }
    }
    groups
}
