//! Checks that the ranks of each group make the same calls in the same order, and that messages pair up.

use std::collections::BTreeMap;
use std::sync::Arc;

use indexmap::IndexMap;

use crate::job::ranges::list_ranks;
use crate::model::{Case, Catalogue, Collective, Pattern, Splits};
use crate::trace::call::total;
use crate::trace::record::{Action, Recording, Shape, Shares, TraceEntry};
use crate::trace::resolve::{NO_DATA, NO_TYPE};

/// Of all the distinct all_to_allv calls together.
const MOST_SHARES: usize = 1 << 26;
const FORGOTTEN: &str = "the records of other ranks of its group begin after it";

/// The calls that are replayed.
#[derive(Default)]
pub struct Agreed {
    /// Their groupings and streams are not set yet.
    pub cases: Catalogue<Case>,
    /// For each group, in order of first use, the numbers of its cases in the order of their calls.
    pub sequences: IndexMap<usize, Vec<usize>>,
    shares: usize,
}

/// A rank that takes part in a group, and the positions of its calls there.
type Party = (usize, Vec<usize>);

pub fn check(recording: &mut Recording) -> Result<Agreed, String> {
    let mut agreed = Agreed::default();
    for (group, mut parties) in parties_by_group(recording) {
        if !recording.is_exact() {
            trim(recording, &mut parties);
        }
        let mut sequence = Vec::new();
        // A job repeats its calls, and the same arguments have the same outcome.
        let mut outcomes: BTreeMap<Vec<Option<usize>>, Result<usize, &str>> = BTreeMap::new();
        for index in 0..parties.iter().map(|(_, calls)| calls.len()).max().unwrap_or(0) {
            let matched = MatchedCalls { recording, parties: &parties, group, index };
            let key: Vec<_> = (0..parties.len()).map(|party| matched.shape_number(party)).collect();
            if !outcomes.contains_key(&key) {
                matched.check()?;
                let outcome = matched.case(&mut agreed.shares)?;
                if outcome.is_ok() && matched.is_estimate() {
                    recording.assume(
                        "the trace lacks the splits of all_to_all calls, so each rank's data is shared out \
                         in proportion to what the others receive",
                    );
                }
                outcomes.insert(key.clone(), outcome.map(|case| agreed.cases.number(case)));
            }
            match outcomes[&key] {
                Ok(case) => sequence.push(case),
                Err(reason) => {
                    parties.iter().for_each(|(rank, calls)| recording.leave_out(*rank, calls[index], reason))
                }
            }
        }
        agreed.sequences.insert(group, sequence);
    }
    if !recording.is_exact() {
        pair_messages(recording);
    }
    Ok(agreed)
}

fn parties_by_group(recording: &Recording) -> IndexMap<usize, Vec<Party>> {
    let mut groups: IndexMap<usize, Vec<Party>> = IndexMap::new();
    for (rank, entries) in recording.ranks.iter().enumerate() {
        for (position, entry) in entries.iter().enumerate() {
            let Action::Collective { group, .. } = entry.action else { continue };
            let ranks =
                if recording.alone.is_some() { &[rank][..] } else { &recording.groups.items[group].members };
            let parties =
                groups.entry(group).or_insert_with(|| ranks.iter().map(|&rank| (rank, Vec::new())).collect());
            parties[ranks.partition_point(|&member| member < rank)].1.push(position);
        }
    }
    groups
}

/// Keeps the stretch of calls that every rank recorded. A flight recorder forgets its oldest calls, and
/// a job that hangs or is stopped leaves some ranks ahead of others.
fn trim(recording: &mut Recording, parties: &mut [Party]) {
    let sequence = |rank: usize, position: usize| match recording.ranks[rank][position].action {
        Action::Collective { sequence, .. } => sequence,
        _ => None,
    };
    let first = parties.iter().filter_map(|(rank, calls)| sequence(*rank, *calls.first()?)).max();
    let mut dropped = Vec::new();
    for (rank, calls) in parties.iter_mut() {
        let early = calls
            .iter()
            .take_while(|&&position| sequence(*rank, position).is_some_and(|own| Some(own) < first));
        dropped.extend(calls.drain(..early.count()).map(|position| (*rank, position)));
    }
    dropped.drain(..).for_each(|(rank, position)| recording.leave_out(rank, position, FORGOTTEN));
    let shortest = parties.iter().map(|(_, calls)| calls.len()).min().unwrap_or(0);
    let behind =
        Vec::from_iter(parties.iter().filter(|(_, calls)| calls.len() == shortest).map(|&(rank, _)| rank));
    let reason = format!("{} of its group did not record it", list_ranks(&behind));
    for (rank, calls) in parties {
        dropped.extend(calls.drain(shortest..).map(|position| (*rank, position)));
    }
    dropped.into_iter().for_each(|(rank, position)| recording.leave_out(rank, position, &reason));
}

/// Each send goes with the oldest free receive of its size, since groups and tags may have let messages
/// overtake one another. A message that has only one end is left out.
fn pair_messages(recording: &mut Recording) {
    let mut ends: BTreeMap<_, [Vec<usize>; 2]> = BTreeMap::new();
    for (rank, entries) in recording.ranks.iter().enumerate() {
        for (position, entry) in entries.iter().enumerate() {
            if let Action::Transfer(message) = entry.action {
                let key = (message.from, message.to, message.dtype.name(), message.count);
                ends.entry(key).or_default()[usize::from(rank == message.to)].push(position);
            }
        }
    }
    for ((from, to, ..), sides) in ends {
        let paired = sides[0].len().min(sides[1].len());
        for (rank, side) in [from, to].into_iter().zip(&sides) {
            for &position in &side[paired..] {
                recording.leave_out(rank, position, "the rank at its other end did not record it");
            }
        }
    }
}

/// The `index`th call of each rank of a group.
struct MatchedCalls<'a> {
    recording: &'a Recording,
    parties: &'a [Party],
    group: usize,
    index: usize,
}

impl MatchedCalls<'_> {
    fn entry(&self, party: usize) -> Option<&TraceEntry> {
        let (rank, calls) = &self.parties[party];
        calls.get(self.index).map(|&position| &self.recording.ranks[*rank][position])
    }

    fn shape_number(&self, party: usize) -> Option<usize> {
        match self.entry(party)?.action {
            Action::Collective { shape, .. } => Some(shape),
            _ => None,
        }
    }

    fn shape(&self, party: usize) -> Option<&Shape> {
        self.shape_number(party).map(|shape| &self.recording.shapes.items[shape])
    }

    fn shapes(&self) -> impl Iterator<Item = &Shape> {
        (0..self.parties.len()).filter_map(|party| self.shape(party))
    }

    fn place(&self, party: usize) -> String {
        self.recording.place(self.parties[party].0, self.entry(party).map(|entry| entry.number))
    }

    fn is_estimate(&self) -> bool {
        self.shapes().any(|shape| matches!(shape.shares, Shares::Totals(_)))
    }

    fn check(&self) -> Result<(), String> {
        let agree = |a, b| match (self.shape(a), self.shape(b)) {
            (Some(a), Some(b)) => {
                let sizes_differ =
                    matches!((&a.shares, &b.shares), (Shares::Even(a), Shares::Even(b)) if a != b);
                // A live job may gather or scatter unequal shares.
                let may_differ = a.collective.divides_size() && !self.recording.is_exact();
                (a.collective, a.root) == (b.collective, b.root)
                    && a.dtype.zip(b.dtype).is_none_or(|(a, b)| a == b)
                    && (may_differ || !sizes_differ)
            }
            (a, b) => a == b,
        };
        let Some(other) = (1..self.parties.len()).find(|&party| !agree(0, party)) else { return Ok(()) };
        // The one that has less company is named first.
        let company = |of| (0..self.parties.len()).filter(|&party| agree(of, party)).count();
        let [odd, usual] = if company(0) < company(other) { [0, other] } else { [other, 0] };
        let [odd, usual] = [odd, usual].map(|party| match self.shape(party) {
            Some(shape) => format!("{} is {shape}", self.place(party)),
            None => format!("{} has no further collective", self.place(party)),
        });
        Err(match self.recording.is_exact() {
            true => format!("the ranks would deadlock: {odd}, where {usual}"),
            false => format!(
                "the files do not hold the same calls, so the ranks would deadlock: {odd}, where {usual}; give \
                 whole traces of the same steps, or only one rank's file"
            ),
        })
    }

    /// The inner error is the reason why the call is left out. Only for calls that have passed `check`.
    fn case(&self, shares_so_far: &mut usize) -> Result<Result<Case, &'static str>, String> {
        let members = &self.recording.groups.items[self.group].members;
        let (ranks, shapes) = (members.len(), self.shapes().collect::<Vec<_>>());
        let Some(dtype) = shapes.iter().find_map(|shape| shape.dtype) else { return Ok(Err(NO_TYPE)) };
        let Shape { collective, root, ref shares, .. } = *shapes[0];
        let even = |count| Case { dtype, root, ..Case::new(collective, ranks, count) };
        let all_alike = shapes.iter().all(|shape| shape.shares == *shares);
        match *shares {
            Shares::Even(count) if all_alike => return Ok(Ok(even(count))),
            _ if collective != Collective::AllToAll => {
                return Ok(Err("its ranks have shares of different sizes"));
            }
            Shares::Totals([0, 0]) if all_alike => return Ok(Err(NO_DATA)),
            // A rank that stands for the others may only have received.
            Shares::Totals([0, whole] | [whole, _]) if all_alike => {
                return Ok(Ok(even((whole / ranks).max(1))));
            }
            _ => {}
        }
        *shares_so_far += ranks * ranks;
        if *shares_so_far > MOST_SHARES {
            return Err(format!(
                "its uneven all_to_all calls have over {MOST_SHARES} shares, which is the limit; record fewer steps"
            ));
        }
        let of_member = |member: usize| &shapes[member.min(shapes.len() - 1)].shares;
        let splits =
            if self.is_estimate() { estimate(ranks, of_member) } else { self.splits(members, of_member)? };
        let first = splits.count(0, 0);
        let is_even = (0..ranks * ranks).all(|cell| splits.count(cell / ranks, cell % ranks) == first);
        Ok(match is_even {
            true if first == 0 => Err(NO_DATA),
            true if !self.recording.is_exact() => Ok(even(first)),
            _ => Ok(Case {
                dtype,
                pattern: Pattern::Splits(Arc::new(splits)),
                ..Case::new(Collective::AllToAllV, ranks, 0)
            }),
        })
    }

    /// A rank that has a file knows what it sent and received better than a copy does.
    fn splits<'a>(
        &self,
        members: &[usize],
        of_member: impl Fn(usize) -> &'a Shares,
    ) -> Result<Splits, String> {
        let share = |member: usize, side: usize, peer: usize| match of_member(member) {
            Shares::Even(count) => *count,
            Shares::Listed(sides) => sides[side][peer],
            Shares::Totals(totals) => totals[side] / members.len(),
        };
        let mut mismatch = None;
        let splits = Splits::from_fn(members.len(), "as recorded".to_owned(), |from, to| {
            let (sent, expected) = (share(from, 0, to), share(to, 1, from));
            match [from, to].map(|member| self.recording.has_file(members[member])) {
                [true, true] if sent != expected && from != to => {
                    _ = mismatch.get_or_insert((from, to, sent, expected))
                }
                [false, true] => return expected,
                _ => {}
            }
            sent
        });
        mismatch.map_or(Ok(splits), |(from, to, sent, expected)| {
            Err(format!(
                "the ranks would deadlock: the all_to_allv of {} sends {sent} elements, where {} expects \
                 {expected} from it",
                self.place(from),
                self.place(to)
            ))
        })
    }
}

/// Shares out what each rank sends in proportion to what each receives.
fn estimate<'a>(ranks: usize, of_member: impl Fn(usize) -> &'a Shares) -> Splits {
    let totals = |member| match of_member(member) {
        Shares::Even(count) => [count * ranks; 2],
        Shares::Listed(sides) => [total(&sides[0]), total(&sides[1])],
        Shares::Totals(totals) => *totals,
    };
    let totals: Vec<[u128; 2]> = (0..ranks).map(|member| totals(member).map(|each| each as u128)).collect();
    let received = totals.iter().map(|each| each[1]).sum::<u128>().max(1);
    Splits::from_fn(ranks, "estimated".to_owned(), |from, to| {
        (totals[from][0] * totals[to][1] / received) as usize
    })
}
