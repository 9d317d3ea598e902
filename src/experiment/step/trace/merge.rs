//! Puts the ranks' entries into one order by simulating them, which also finds deadlocks.

use std::collections::{HashMap, HashSet};

use super::layout::Arrangement;
use crate::experiment::step::script::{Event, Ranks, Script};
use crate::model::{Case, Collective, DType, Error, Pattern, Result};
use crate::trace::record::{Action, Message, Recording, TraceEntry};

/// Calls that meet in the order in which each party makes them.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Channel {
    /// Those of a family of groups.
    Collectives(usize),
    /// From one rank to another. Only those of a PARAM trace must keep their order whatever their size.
    Messages(usize, usize, Option<(DType, usize)>),
}

#[derive(Default)]
struct Queue {
    /// For each party, the positions of its entries.
    posted: Vec<Vec<usize>>,
    /// For each call, how many parties have made it.
    arrived: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Not reached yet, or nothing to wait for.
    Idle,
    Posted,
    /// With its number among the script's calls.
    Issued(usize),
}

/// What may go ahead of calls that are not issued yet. Each is tried only if the one before fails.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Overtaking {
    Nothing,
    /// It is otherwise held back, so that it can overlap those calls.
    Computation,
    AssumedWait,
}

struct Rank<'a> {
    entries: &'a [TraceEntry],
    states: Vec<State>,
    next: usize,
    /// Entries that are posted, and wait for other ranks.
    unmatched: usize,
    last_call: Option<usize>,
}

struct Merger<'a> {
    recording: &'a Recording,
    layout: &'a Arrangement,
    script: &'a mut Script,
    ranks: Vec<Rank<'a>>,
    queues: HashMap<Channel, Queue>,
    /// Calls that all their parties have made.
    ready: Vec<(Channel, usize)>,
    waits_dropped: usize,
}

/// Returns how many assumed waits had to give way.
pub fn merge(recording: &Recording, layout: &Arrangement, script: &mut Script) -> Result<usize> {
    let ranks = recording.ranks.iter().map(|entries| Rank {
        entries,
        states: vec![State::Idle; entries.len()],
        next: 0,
        unmatched: 0,
        last_call: None,
    });
    let mut merger = Merger {
        recording,
        layout,
        script,
        ranks: ranks.collect(),
        queues: HashMap::new(),
        ready: Vec::new(),
        waits_dropped: 0,
    };
    use Overtaking::*;
    while merger.sweep(Nothing)? || merger.sweep(Computation)? || merger.sweep(AssumedWait)? {}
    merger.deadlock().map_or(Ok(merger.waits_dropped), Err)
}

impl Merger<'_> {
    /// Returns whether anything moved.
    fn sweep(&mut self, overtaking: Overtaking) -> Result<bool> {
        let mut moved = false;
        for rank in self.recording.alone.map_or(0..self.ranks.len(), |rank| rank..rank + 1) {
            moved |= self.step(rank, overtaking);
            while self.step(rank, Overtaking::Nothing) {}
        }
        moved |= !self.ready.is_empty();
        self.issue_ready()?;
        self.script.check_size().map(|()| moved)
    }

    fn step(&mut self, rank: usize, overtaking: Overtaking) -> bool {
        let Rank { entries, next, unmatched, last_call, .. } = self.ranks[rank];
        let Some(entry) = entries.get(next) else { return false };
        let played_by = if self.recording.alone.is_some() { Ranks::ALL } else { rank.into() };
        let awaited = match entry.action {
            Action::Multiply(..) | Action::Delay(_) if unmatched > 0 && overtaking == Overtaking::Nothing => {
                return false;
            }
            Action::Multiply(matmul, count) => {
                let matmul = self.script.matmuls.number((None, matmul));
                self.script.events.push(Event::Multiply { rank: played_by, matmul, count });
                State::Idle
            }
            Action::Delay(nanoseconds) => {
                self.script.events.push(Event::Delay { rank: played_by, nanoseconds });
                State::Idle
            }
            Action::Nothing => State::Idle,
            Action::Wait(Some(position)) => self.ranks[rank].states[position],
            Action::Wait(None) if unmatched > 0 => State::Posted,
            Action::Wait(None) => last_call.map_or(State::Idle, State::Issued),
            Action::Collective { .. } | Action::Transfer(_) => {
                if self.ranks[rank].states[next] == State::Idle && self.post(rank, entry.action) {
                    return true;
                }
                if entry.blocks { self.ranks[rank].states[next] } else { State::Idle }
            }
        };
        match awaited {
            State::Posted if overtaking == Overtaking::AssumedWait && !entry.blocks => {
                self.waits_dropped += 1
            }
            State::Posted => return false,
            State::Issued(call) => self.script.events.push(Event::Wait { rank: played_by, call }),
            State::Idle => {}
        }
        self.ranks[rank].next += 1;
        true
    }

    /// Returns false for an action that is not a call.
    fn post(&mut self, rank: usize, action: Action) -> bool {
        let (channel, party, parties) = match action {
            Action::Transfer(Message { from, to, dtype, count }) => {
                let size = (!self.recording.is_exact()).then_some((dtype, count));
                (Channel::Messages(from, to, size), usize::from(rank == to), 2)
            }
            Action::Collective { group, .. } => {
                let family = self.layout.family_of[&group];
                let parties = &self.layout.families[family].parties;
                (Channel::Collectives(family), parties.partition_point(|&party| party < rank), parties.len())
            }
            _ => return false,
        };
        let (queue, own) = (self.queues.entry(channel).or_default(), &mut self.ranks[rank]);
        queue.posted.resize(parties, Vec::new());
        let call = queue.posted[party].len();
        queue.posted[party].push(own.next);
        queue.arrived.resize(queue.arrived.len().max(call + 1), 0);
        queue.arrived[call] += 1;
        if queue.arrived[call] == parties {
            self.ready.push((channel, call));
        }
        own.states[own.next] = State::Posted;
        own.unmatched += 1;
        true
    }

    /// Messages of one size that become ready together are sent together, as in a ring.
    fn issue_ready(&mut self) -> Result<()> {
        let ready = std::mem::take(&mut self.ready);
        let mut rest = &ready[..];
        while let [(channel, index), ..] = *rest {
            let (case, taken) = match channel {
                Channel::Collectives(family) => (self.layout.families[family].cases[index], 1),
                Channel::Messages(..) => self.batch(rest)?,
            };
            let call = self.script.call(case);
            for &(channel, index) in &rest[..taken] {
                for (party, posted) in self.queues[&channel].posted.iter().enumerate() {
                    let rank = match channel {
                        Channel::Collectives(family) => {
                            &mut self.ranks[self.layout.families[family].parties[party]]
                        }
                        Channel::Messages(from, to, _) => &mut self.ranks[[from, to][party]],
                    };
                    rank.states[posted[index]] = State::Issued(call);
                    (rank.unmatched, rank.last_call) = (rank.unmatched - 1, Some(call));
                }
            }
            rest = &rest[taken..];
        }
        Ok(())
    }

    /// The case that sends the first of these messages and those that can go with it, and their number.
    fn batch(&mut self, ready: &[(Channel, usize)]) -> Result<(usize, usize)> {
        let (mut messages, mut sources, mut destinations) =
            (Vec::<Message>::new(), HashSet::new(), HashSet::new());
        for &(channel, index) in ready {
            let Channel::Messages(from, to, _) = channel else { break };
            let posted = &self.queues[&channel].posted;
            let [send, receive] =
                [(from, 0), (to, 1)].map(|(rank, party)| self.ranks[rank].entries[posted[party][index]]);
            let message = match (send.action, receive.action) {
                (Action::Transfer(sent), Action::Transfer(expected)) if sent == expected => sent,
                _ => {
                    let (send, receive) = (self.describe(from, &send), self.describe(to, &receive));
                    return Err(Error::usage(format!(
                        "the ranks would deadlock: {send} does not fit {receive}"
                    )));
                }
            };
            let is_alike = messages
                .first()
                .is_none_or(|first| (first.dtype, first.count) == (message.dtype, message.count));
            if !(is_alike && sources.insert(from) && destinations.insert(to)) {
                break;
            }
            messages.push(message);
        }
        let mut pairs: Vec<_> = messages.iter().map(|message| (message.from, message.to)).collect();
        pairs.sort_unstable();
        let base = Case::new(Collective::SendRecv, self.ranks.len(), messages[0].count);
        let (dtype, stream) = (messages[0].dtype, self.layout.stream_of_messages);
        let case = Case { dtype, stream, pattern: Pattern::Pairs(pairs.into()), ..base };
        Ok((self.script.cases.number((None, case)), messages.len()))
    }

    fn describe(&self, rank: usize, entry: &TraceEntry) -> String {
        let action = match entry.action {
            Action::Collective { shape, .. } => self.recording.shapes.items[shape].to_string(),
            Action::Transfer(Message { from, to, dtype, count }) if from == rank => {
                format!("send of {count} {dtype} to rank {to}")
            }
            Action::Transfer(Message { from, dtype, count, .. }) => {
                format!("receive of {count} {dtype} from rank {from}")
            }
            _ => "a local step".to_owned(),
        };
        format!("{} ({action})", self.recording.place(rank, Some(entry.number)))
    }

    fn deadlock(&self) -> Option<Error> {
        let stuck = self.ranks.iter().enumerate().filter_map(|(rank, own)| {
            Some((rank, &own.entries[own.states.iter().position(|&state| state == State::Posted)?]))
        });
        let stuck: Vec<(usize, &TraceEntry)> = stuck.collect();
        let places: Vec<String> =
            stuck.iter().take(4).map(|(rank, entry)| self.describe(*rank, entry)).collect();
        (!stuck.is_empty()).then(|| {
            Error::usage(format!("the ranks would deadlock: nothing answers {}", places.join(" or ")))
        })
    }
}
