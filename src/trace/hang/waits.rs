//! Finds the calls that ranks are stuck in, and who is missing from each.

use std::collections::{BTreeMap, HashMap};

use super::census::{Census, Part, Place};
use crate::trace::call::Kind;
use crate::trace::dump::{Source, State};

/// A call that cannot finish.
pub struct Stuck {
    /// The ranks that wait in it.
    pub waiting: Vec<Place>,
    /// Its members that never entered it.
    pub absent: Vec<usize>,
    /// Its members of whom that is not known.
    pub unknown: Vec<usize>,
    /// Whether it is still open on a rank, so that no error has ended it.
    pub is_pending: bool,
}

pub struct Waits {
    pub stuck: Vec<Stuck>,
    /// For each rank, the oldest entry in which it waits.
    pub fronts: Vec<Option<usize>>,
    /// The ranks that never finished a call that another rank has finished, with the oldest such entry. Since
    /// they have done their part in it, it is their device or their link that has stopped.
    pub stopped: BTreeMap<usize, usize>,
}

pub fn find(census: &Census) -> Waits {
    let mut waits =
        Waits { stuck: Vec::new(), fronts: vec![None; census.dumps.len()], stopped: BTreeMap::new() };
    for (name, group) in &census.groups {
        // Up to here every member has entered every call, so a call that has ended is taken to have finished.
        let last = |member: &usize| match census.dumps[*member].source {
            Some(Source::Record) => {
                Some(group.calls.get(member).and_then(|calls| calls.keys().next_back().copied()).unwrap_or(0))
            }
            _ => None,
        };
        let shared =
            group.members.iter().filter_map(last).min().filter(|_| group.counts_agree).unwrap_or(u64::MAX);
        let mut open: BTreeMap<u64, Vec<Place>> = BTreeMap::new();
        for (&rank, calls) in &group.calls {
            for (&number, &entry) in calls {
                let state = census.entry((rank, entry)).state;
                if state == State::Pending || state == State::Ended && number > shared {
                    open.entry(number).or_default().push((rank, entry));
                }
            }
        }
        open.into_values().for_each(|places| waits.collective(census, &census.groups[name], places));
    }
    waits.messages(census);
    for &(rank, entry) in waits.stuck.iter().flat_map(|stuck| &stuck.waiting) {
        waits.fronts[rank] = Some(waits.fronts[rank].map_or(entry, |front| front.min(entry)));
    }
    // The call that is the oldest on most ranks is the one to name.
    let fronts = &waits.fronts;
    waits.stuck.sort_by_cached_key(|stuck| {
        std::cmp::Reverse(stuck.waiting.iter().filter(|(rank, entry)| fronts[*rank] == Some(*entry)).count())
    });
    waits
}

impl Waits {
    fn collective(&mut self, census: &Census, group: &super::census::Group, waiting: Vec<Place>) {
        let (mut absent, mut unknown, mut states) = (Vec::new(), Vec::new(), Vec::new());
        for &member in &group.members {
            match census.part(member, waiting[0]) {
                Part::Entered(state) if group.counts_agree => states.push(state),
                Part::Absent if group.counts_agree => absent.push(member),
                _ if waiting.binary_search_by_key(&member, |place| place.0).is_err() => unknown.push(member),
                _ => {}
            }
        }
        let kind = census.dumps[waiting[0].0].signature(waiting[0].1).kind;
        let synchronises = matches!(kind, Some(Kind::Collective(collective)) if collective.synchronises());
        let is_pending = waiting.iter().any(|&place| census.entry(place).state == State::Pending);
        if synchronises && states.contains(&State::Finished) {
            for (rank, entry) in
                waiting.into_iter().filter(|&place| census.entry(place).state == State::Pending)
            {
                self.stopped.entry(rank).and_modify(|oldest| *oldest = entry.min(*oldest)).or_insert(entry);
            }
        } else if !absent.is_empty() || is_pending && !states.contains(&State::Ended) {
            // Gloo closes an entry a moment after the rank has gone on, so one that has ended elsewhere is over.
            self.stuck.push(Stuck { waiting, absent, unknown, is_pending });
        }
    }

    /// Messages are not numbered alike at their two ends, so each is matched with any open one that mirrors it.
    fn messages(&mut self, census: &Census) {
        let mut open: HashMap<(usize, Option<usize>, bool), usize> = HashMap::new();
        let mut all = Vec::new();
        for dump in &census.dumps {
            for entry in (0..dump.entries.len()).filter(|&entry| dump.entries[entry].state == State::Pending)
            {
                let (call, place) = (dump.signature(entry), (dump.rank, entry));
                let key = (dump.rank, census.peer(place), call.kind == Some(Kind::Send));
                if call.is_message() && *open.entry(key).or_insert(entry) == entry {
                    all.push((key, place));
                }
            }
        }
        for ((rank, peer, is_send), place) in all {
            let mirror = peer.and_then(|peer| Some((peer, *open.get(&(peer, Some(rank), !is_send))?)));
            let lone = peer.filter(|_| mirror.is_none());
            let (absent, unknown) =
                lone.into_iter().partition(|&peer| census.dumps[peer].source == Some(Source::Record));
            if mirror.is_none() || is_send {
                self.stuck.push(Stuck {
                    waiting: [place].into_iter().chain(mirror).collect(),
                    absent,
                    unknown,
                    is_pending: true,
                });
            }
        }
    }
}
