//! What is known of one rank of a job that stopped: from its flight record, its lines in a log, or both.

use std::collections::HashMap;

use indexmap::IndexMap;

use super::call::{Call, Kind, Trace};
use crate::model::{Catalogue, Collective};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Pending,
    /// It is over, and may have failed. Gloo's records do not say which.
    Ended,
    Finished,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Record,
    /// It shows only the calls that timed out, and perhaps how far the rank came in the default group.
    Log,
}

/// What the ranks of a call must agree on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Signature {
    pub group: String,
    pub operation: String,
    pub kind: Option<Kind>,
    /// The elements of its input, for the calls in which every rank has the same.
    pub elements: Option<usize>,
    pub dtype: Option<String>,
    /// A message's other end, numbered within the group.
    pub peer: Option<usize>,
}

impl Signature {
    pub fn of(call: &Call, group: String) -> Self {
        use Collective::*;
        let is_even = matches!(
            call.kind,
            Some(Kind::Collective(AllReduce | Reduce | Broadcast | AllGather | ReduceScatter))
        );
        let operation = match call.kind {
            Some(Kind::Collective(collective)) => collective.name(),
            _ => call.operation.rsplit(':').next().unwrap_or_default(),
        };
        Self {
            group,
            operation: operation.to_lowercase(),
            kind: call.kind,
            elements: call.input.filter(|_| is_even),
            dtype: call.dtype.clone().filter(|_| is_even),
            peer: call.peer,
        }
    }

    pub fn is_message(&self) -> bool {
        self.kind.is_some_and(Kind::is_message)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Entry {
    /// Indexes [`Dump::calls`].
    pub call: usize,
    /// Its place among its group's collectives.
    pub sequence: Option<u64>,
    pub state: State,
    /// Indexes [`Dump::frames`].
    pub frame: Option<usize>,
}

#[derive(Clone, Debug)]
pub struct KnownGroup {
    pub description: String,
    /// In the group's order. It is empty if they are not given, and for the default group.
    pub members: Vec<usize>,
    /// The rank's own number for it, which is its key in [`Dump::status`].
    pub id: String,
    /// Whether one collective has the same number on all its ranks.
    pub counts_agree: bool,
}

/// How a rank gave up in a call, by its own lines in a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    TimedOut,
    LostPeer,
}

#[derive(Debug, Default)]
pub struct Dump {
    pub rank: usize,
    pub files: Vec<String>,
    pub host: Option<String>,
    /// `None` if nothing is known of its calls.
    pub source: Option<Source>,
    pub is_gloo: bool,
    /// The job had at least so many ranks.
    pub least_ranks: usize,
    pub groups: IndexMap<String, KnownGroup>,
    /// The numbers of the last call that it entered in a group, and of the last that it finished.
    pub status: HashMap<String, [u64; 2]>,
    pub calls: Catalogue<Signature>,
    pub frames: Catalogue<String>,
    /// From the oldest.
    pub entries: Vec<Entry>,
    /// When it made its last call, in nanoseconds since 1970.
    pub last_ns: Option<i64>,
    pub ending: Option<Ending>,
    /// Whether its log says that Gloo aborted some rank, to which a peer had sent more than it expected.
    pub saw_overrun: bool,
    /// An error of its own that the log has, or how its process ended.
    pub last_words: Option<String>,
}

pub const DEFAULT_GROUP: &str = "default_pg";

impl Dump {
    /// What a profiler trace can add to the records of a hang: the rank's host, and the size of the job.
    pub fn of_trace(trace: &Trace) -> Option<Self> {
        let (host, least_ranks) = (trace.profile.as_ref()?.host.clone(), trace.world_size.unwrap_or(0));
        Some(Self { rank: trace.rank?, host, least_ranks, ..Self::default() })
    }

    pub fn add_group(&mut self, name: &str, description: &str, members: Vec<usize>) -> &mut KnownGroup {
        self.groups.entry(name.to_owned()).or_insert_with(|| KnownGroup {
            description: description.to_owned(),
            members: if description == DEFAULT_GROUP { Vec::new() } else { members },
            id: String::new(),
            counts_agree: true,
        })
    }

    pub fn signature(&self, entry: usize) -> &Signature {
        &self.calls.items[self.entries[entry].call]
    }

    pub fn frame(&self, entry: usize) -> Option<&str> {
        self.entries[entry].frame.map(|frame| self.frames.items[frame].as_str())
    }
}

/// Whether a frame in this file is in the job's own code, and not in PyTorch's.
pub fn is_users_file(file: &str) -> bool {
    let is_library =
        file.contains("/torch/") || file.starts_with("torch/") || file.ends_with("/contextlib.py");
    (file.ends_with(".py") || file == "<string>") && !is_library
}

pub fn frame(function: &str, file: &str, line: i64) -> String {
    format!("{function:.100} ({:.100}:{line})", file.rsplit('/').next().unwrap_or(file))
}
