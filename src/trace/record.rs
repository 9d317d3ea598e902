//! What every rank of a job did, with all groups and sizes settled.

use std::collections::{BTreeMap, BTreeSet};

use super::read::Format;
use crate::model::{Catalogue, Collective, DType, Matmul, Recorded};

const MOST_REASONS: usize = 100;
/// Of all distinct groups together.
const MOST_MEMBERS: usize = 1 << 24;

/// One rank's arguments to a collective.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    /// Never all_to_allv: that is an all_to_all with uneven `shares`.
    pub collective: Collective,
    /// Another rank of the group may know it, as the root of a scatter does.
    pub dtype: Option<DType>,
    pub root: usize,
    pub shares: Shares,
}

/// In elements. Each pair is what the rank sends and what it receives.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Shares {
    /// As the `count` of a [`crate::model::Case`].
    Even(usize),
    /// For each rank of the group.
    Listed([Vec<usize>; 2]),
    /// Of an all_to_all whose splits were not recorded.
    Totals([usize; 2]),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Communicator {
    /// World ranks in ascending order.
    pub members: Vec<usize>,
    /// Tells apart the communicators that have the same members.
    pub twin: usize,
}

impl Communicator {
    /// The distance between its first two members.
    pub fn stride(&self) -> usize {
        self.members.get(1).map_or(1, |second| second - self.members[0])
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message {
    pub from: usize,
    pub to: usize,
    pub dtype: DType,
    pub count: usize,
}

#[derive(Clone, Copy, Debug)]
pub enum Action {
    /// The numbers index [`Recording::shapes`] and [`Recording::groups`].
    Collective {
        shape: usize,
        group: usize,
        sequence: Option<u64>,
    },
    /// The rank's end of a message.
    Transfer(Message),
    /// For the entry at this position in the rank's list, or else for all so far.
    Wait(Option<usize>),
    Multiply(Matmul, usize),
    /// In nanoseconds.
    Delay(u64),
    /// The entry is left out.
    Nothing,
}

#[derive(Clone, Copy, Debug)]
pub struct TraceEntry {
    /// Its place in the file, from 1.
    pub number: usize,
    pub action: Action,
    /// Of a wait: whether the trace is sure of it. One that is only assumed gives way to a deadlock.
    pub blocks: bool,
    /// What a call adds to the trace's total.
    pub bytes: u64,
}

#[derive(Default)]
pub struct Recording {
    pub format: Format,
    pub world_size: usize,
    /// By world rank. Where one rank stands for all, only that one has entries.
    pub ranks: Vec<Vec<TraceEntry>>,
    /// For each rank, the rank whose file it plays.
    pub sources: Vec<usize>,
    /// The rank that stands for all the others, if there is only one file.
    pub alone: Option<usize>,
    pub shapes: Catalogue<Shape>,
    pub groups: Catalogue<Communicator>,
    pub assumptions: BTreeSet<String>,
    pub recorded: Recorded,
    members: usize,
    /// By operation and reason: how many entries, and where the first is.
    left_out: BTreeMap<(String, String), (u64, String)>,
}

impl Recording {
    pub fn new(format: Format, world_size: usize) -> Self {
        let (ranks, sources) = (vec![Vec::new(); world_size], (0..world_size).collect());
        Self { format, world_size, ranks, sources, ..Self::default() }
    }

    /// A PARAM trace is written to be replayed, so ranks that disagree are an error in it. A recording
    /// of a live job may simply have stopped sooner on one rank than on another.
    pub fn is_exact(&self) -> bool {
        self.format == Format::Param
    }

    pub fn has_file(&self, rank: usize) -> bool {
        self.sources[rank] == rank
    }

    pub fn assume(&mut self, text: impl Into<String>) {
        self.assumptions.insert(text.into());
    }

    pub fn group(&mut self, group: Communicator) -> Result<usize, String> {
        let (known, size) = (self.groups.items.len(), group.members.len());
        let number = self.groups.number(group);
        self.members += if number == known { size } else { 0 };
        if self.members > MOST_MEMBERS {
            return Err(format!("its groups have over {MOST_MEMBERS} members in all, which is the limit"));
        }
        Ok(number)
    }

    /// Notes `count` entries that are not replayed. `number` is that of the first in the rank's file.
    pub fn note(&mut self, operation: &str, reason: &str, count: u64, rank: usize, number: Option<usize>) {
        let mut key = (operation.chars().take(80).collect(), reason.to_owned());
        if self.left_out.len() >= MOST_REASONS && !self.left_out.contains_key(&key) {
            key = ("others".to_owned(), "too many kinds to list".to_owned());
        }
        let first = || number.map_or(format!("rank {rank}"), |number| format!("rank {rank} entry {number}"));
        let (sum, _) = self.left_out.entry(key).or_insert_with(|| (0, first()));
        *sum = sum.saturating_add(count);
    }

    /// Takes back a call that had seemed fit to replay.
    pub fn leave_out(&mut self, rank: usize, position: usize, reason: &str) {
        let TraceEntry { number, action, bytes, .. } = self.ranks[rank][position];
        self.ranks[rank][position].action = Action::Nothing;
        let operation = match action {
            Action::Collective { shape, .. } => self.shapes.items[shape].collective.name(),
            Action::Transfer(message) if message.from == rank => "send",
            _ => "recv",
        };
        if self.has_file(rank) {
            self.recorded.replayed_calls -= 1;
            self.recorded.replayed_bytes = self.recorded.replayed_bytes.saturating_sub(bytes);
            self.note(operation, reason, 1, rank, Some(number));
        }
    }

    pub fn omissions(&self) -> Vec<Omission> {
        let omission =
            |((operation, reason), (count, first)): (&(String, String), &(u64, String))| Omission {
                operation: operation.clone(),
                reason: format!("not replayed ({count} in all, from {first}): {reason}"),
            };
        self.left_out.iter().map(omission).collect()
    }

    /// Names an entry for a message to the user.
    pub fn place(&self, rank: usize, number: Option<usize>) -> String {
        let copy = (!self.has_file(rank)).then(|| format!(" (a copy of rank {})", self.sources[rank]));
        let entry = number.map(|number| format!(" entry {number}"));
        format!("rank {rank}{}{}", copy.unwrap_or_default(), entry.unwrap_or_default())
    }
}

impl std::fmt::Display for Shape {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { collective, root, .. } = self;
        let dtype = self.dtype.map_or("elements", DType::name);
        let each = if collective.divides_size() { " per rank" } else { "" };
        match self.shares {
            _ if *collective == Collective::Barrier => f.write_str("a barrier"),
            Shares::Even(count) if collective.has_root() => {
                write!(f, "{collective} of {count} {dtype}{each} with root {root}")
            }
            Shares::Even(count) => write!(f, "{collective} of {count} {dtype}{each}"),
            Shares::Listed(_) | Shares::Totals(_) => write!(f, "all_to_allv of {dtype}"),
        }
    }
}

/// Entries of a trace that are left out for one reason.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Omission {
    pub operation: String,
    pub reason: String,
}
