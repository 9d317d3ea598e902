//! Finds each call in the traces of all its ranks.
//!
//! The collectives of a group are matched by their kind and their order within a step, and messages by their order between two
//! ranks. Where the ranks' lists differ, none of their calls is matched, since a wrong match gives wrong times.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use itertools::Itertools;

use super::Traced;
use crate::model::{Catalogue, Collective};
use crate::trace::call::{self, Call, Kind, letters};
use crate::trace::groups::Groups;
use crate::trace::profile::TimedUse;
use crate::trace::span::Span;

pub const UNTIMED: &str = "the traces do not show when they ran; profile the GPU as well as the CPU";
const ALONE: &str = "no other rank of their group has a trace";
const UNEQUAL: &str = "the ranks' traces do not hold the same calls; trace the same steps on every rank";
const UNKNOWN: &str = "they are kernels whose call and group the trace does not show";
const NO_PEER: &str = "the traces lack the peers of messages; profile with record_shapes=True";

/// One rank's part in a call. Its times are by its own clock.
pub struct Party {
    pub place: usize,
    /// Indexes the calls of its profile.
    pub call: usize,
    pub ran: Span,
    /// From the end of its wait to the end of the transfer.
    pub moving: Span,
    /// The party that it waited for, which may be itself.
    pub awaited: usize,
    /// Whether the rank was held up when the transfer ended. If not, that time is only a bound.
    pub saw_end: bool,
}

pub struct Meeting {
    /// A message is a send.
    pub kind: Kind,
    /// Indexes [`Meetings::groups`].
    pub group: usize,
    /// As `run` counts them.
    pub bytes: Option<f64>,
    /// For a message, the sender and then the receiver.
    pub parties: Vec<Party>,
    /// The party that came last.
    pub latest: usize,
}

impl Meeting {
    pub fn synchronises(&self) -> bool {
        matches!(self.kind, Kind::Collective(collective) if collective.synchronises())
    }

    /// The place of the rank that came last, and the others' mean wait, if any of them waited.
    pub fn last(&self) -> Option<(usize, f64)> {
        let waited: f64 = self.parties.iter().map(|party| party.moving.start - party.ran.start).sum();
        (waited > 0.0).then(|| (self.parties[self.latest].place, waited / (self.parties.len() - 1) as f64))
    }
}

#[derive(Default)]
pub struct Meetings {
    pub all: Vec<Meeting>,
    /// World ranks, traced or not. A message's group is its sender and its receiver.
    pub groups: Catalogue<Rc<[usize]>>,
    pub unmatched: BTreeMap<&'static str, usize>,
    pub assumptions: BTreeSet<String>,
}

/// A kernel of a CUDA graph has only its name.
fn kind_of(call: &Call) -> Option<Kind> {
    use Collective::*;
    let words = [
        ("allreduce", AllReduce),
        ("crossdevicereduce", AllReduce),
        ("allgather", AllGather),
        ("reducescatter", ReduceScatter),
    ];
    let named = || words.into_iter().find(|(word, _)| letters(&call.operation).contains(word));
    call.kind.or_else(|| named().map(|(_, collective)| Kind::Collective(collective)))
}

fn bytes(call: &Call, ranks: usize) -> Option<f64> {
    use Collective::*;
    let whole = |share: Option<usize>| share.map(|share| share.saturating_mul(ranks));
    let elements = match call.kind? {
        Kind::Collective(Barrier) => return Some(0.0),
        Kind::Collective(AllGather | Gather) => whole(call.input).or(call.output),
        Kind::Collective(ReduceScatter | Scatter) => whole(call.output).or(call.input),
        _ => call.input.or(call.output),
    };
    Some(elements? as f64 * call::dtype(call.dtype.as_deref()?).ok()?.size() as f64)
}

pub fn find(ranks: &[Traced], groups: &Groups) -> Meetings {
    let mut found = Meetings::default();
    // By group, collective and step, and then by place: the calls. Messages may cross steps, and are told apart by size.
    let mut lists: BTreeMap<(usize, &str, u64), BTreeMap<usize, Vec<usize>>> = BTreeMap::new();
    for (place, traced) in ranks.iter().enumerate() {
        let mut known = HashMap::new();
        let resolved = traced.trace.calls.items.iter().map(|call| {
            let kind = kind_of(call).ok_or(UNKNOWN)?;
            let key = (call.group.clone(), kind.is_message().then_some((kind, call.peer)));
            *known.entry(key).or_insert_with(|| found.group(traced, groups, call, kind))
        });
        let resolved = resolved.collect_vec();
        for (index, each) in traced.profile.calls.iter().enumerate() {
            let call = &traced.trace.calls.items[each.call];
            let is_message = call.kind.is_some_and(Kind::is_message);
            let name = match kind_of(call) {
                Some(Kind::Collective(collective)) => collective.name(),
                _ => "",
            };
            let part = if is_message {
                call.input.or(call.output).unwrap_or(0) as u64
            } else {
                traced.profile.steps[each.step].0
            };
            match resolved[each.call] {
                Ok(group) => {
                    lists.entry((group, name, part)).or_default().entry(place).or_default().push(index)
                }
                Err(_) if each.ran.is_none() => found.pass_over(UNTIMED, 1),
                Err(reason) => found.pass_over(if call.kind.is_none() { UNKNOWN } else { reason }, 1),
            }
        }
    }
    for ((group, _, _), mut calls) in lists {
        let members = found.groups.items[group].clone();
        let places =
            members.iter().filter_map(|member| ranks.binary_search_by_key(member, |each| each.rank).ok());
        let lists = places.map(|place| (place, calls.remove(&place).unwrap_or_default())).collect_vec();
        if members.len() > 1 {
            found.pair_up(ranks, group, lists);
        }
    }
    found
}

impl Meetings {
    fn pass_over(&mut self, reason: &'static str, calls: usize) {
        if calls > 0 {
            *self.unmatched.entry(reason).or_default() += calls;
        }
    }

    fn group(
        &mut self,
        traced: &Traced,
        groups: &Groups,
        call: &Call,
        kind: Kind,
    ) -> Result<usize, &'static str> {
        let (mut members, assumed) = groups.members(traced.trace, &call.group, kind.is_message())?;
        if !members.contains(&traced.rank) {
            return Err("the rank is not in their group");
        }
        self.assumptions.extend(assumed);
        if kind.is_message() {
            let peer = *call
                .peer
                .and_then(|peer| members.get(peer))
                .filter(|&&peer| peer != traced.rank)
                .ok_or(NO_PEER)?;
            members = if kind == Kind::Send { vec![traced.rank, peer] } else { vec![peer, traced.rank] };
        } else {
            members.sort_unstable();
            members.dedup();
        }
        Ok(self.groups.number(members.into()))
    }

    /// `lists` has the calls of each traced member, by its place.
    fn pair_up(&mut self, ranks: &[Traced], group: usize, mut lists: Vec<(usize, Vec<usize>)>) {
        let used = |place: usize, call: usize| -> &TimedUse { &ranks[place].profile.calls[call] };
        let described = |place: usize, call: usize| &ranks[place].trace.calls.items[used(place, call).call];
        let kind = |place, call| {
            kind_of(described(place, call)).map(|kind| if kind.is_message() { Kind::Send } else { kind })
        };
        let agree = |lists: &[(usize, Vec<usize>)]| lists.iter().map(|(_, calls)| calls.len()).all_equal();
        let count = |lists: &[(usize, Vec<usize>)]| lists.iter().map(|(_, calls)| calls.len()).sum::<usize>();
        let all = count(&lists);
        if lists.len() < 2 {
            return self.pass_over(ALONE, all);
        }
        if !agree(&lists) {
            lists.iter_mut().for_each(|(place, calls)| calls.retain(|&call| !used(*place, call).is_leftover));
        }
        if !agree(&lists) {
            return self.pass_over(UNEQUAL, all);
        }
        self.pass_over("they were launched before the traces began", all - count(&lists));
        let size = self.groups.items[group].len();
        for index in 0..lists[0].1.len() {
            let calls = || lists.iter().map(|(place, calls)| (*place, calls[index]));
            let party = |(place, call)| {
                let ran = used(place, call).ran?;
                Some(Party { place, call, ran, moving: ran, awaited: 0, saw_end: true })
            };
            let sizes = calls().filter_map(|(place, call)| bytes(described(place, call), size)).collect_vec();
            let bytes = (!sizes.is_empty()).then(|| crate::model::mean(&sizes));
            match calls().map(party).collect::<Option<Vec<_>>>().zip(kind(lists[0].0, lists[0].1[index])) {
                Some((parties, kind)) => self.all.push(Meeting { kind, group, bytes, parties, latest: 0 }),
                // NCCL starts no kernel for a call that carries nothing.
                None if bytes == Some(0.0) => {}
                None => self.pass_over(UNTIMED, lists.len()),
            }
        }
    }
}
