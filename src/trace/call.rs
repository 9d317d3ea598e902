//! What one rank's file says, in one form for all formats. Any detail may be missing.

use std::collections::BTreeSet;

use indexmap::IndexMap;

use super::profile::Profile;
use crate::model::{Catalogue, Collective, DType, Matmul, MatmulType};

/// Of all ranks together.
pub const MOST_ENTRIES: usize = 8_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// Never all_to_allv: that is an all_to_all with splits.
    Collective(Collective),
    Send,
    Receive,
}

impl Kind {
    /// From any of the spellings of PyTorch, NCCL and PARAM, without a namespace.
    pub fn named(name: &str) -> Option<Self> {
        use Collective::*;
        let letters = letters(name);
        let collective = match letters.trim_end_matches("coalesced").trim_end_matches("out") {
            "send" | "isend" => return Some(Self::Send),
            "recv" | "irecv" => return Some(Self::Receive),
            "barrier" | "monitoredbarrier" | "allreducebarrier" => Barrier,
            "allreduce" => AllReduce,
            "reduce" | "reduceoop" => Reduce,
            "broadcast" | "broadcastoop" => Broadcast,
            "allgather" | "allgatherbase" | "allgatherintotensor" | "allgathersingle" => AllGather,
            "reducescatter" | "reducescatterbase" | "reducescattertensor" | "reducescattersingle" => {
                ReduceScatter
            }
            "gather" => Gather,
            "scatter" => Scatter,
            "alltoall" | "alltoallv" | "alltoallbase" | "alltoallsingle" => AllToAll,
            _ => return None,
        };
        Some(Self::Collective(collective))
    }

    pub fn is_message(self) -> bool {
        matches!(self, Self::Send | Self::Receive)
    }

    /// What the backend records for a call of this kind. Gloo makes a reduce_scatter out of all_reduce.
    pub fn family(self) -> Self {
        match self {
            Self::Collective(Collective::ReduceScatter) => Self::Collective(Collective::AllReduce),
            other => other,
        }
    }
}

pub fn letters(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphabetic).map(|letter| letter.to_ascii_lowercase()).collect()
}

/// What a call says of its group.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Group {
    pub name: Option<String>,
    pub size: Option<usize>,
    /// The caller's rank within it.
    pub place: Option<usize>,
}

/// Sizes are in elements.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Call {
    /// As the trace spells it.
    pub operation: String,
    pub kind: Option<Kind>,
    /// Why it cannot be replayed, if its reader already knows.
    pub obstacle: Option<&'static str>,
    pub dtype: Option<String>,
    /// As the `count` of a [`crate::model::Case`]. Without it, `input` and `output` decide.
    pub share: Option<usize>,
    pub input: Option<usize>,
    pub output: Option<usize>,
    /// What an all_to_all sends to each rank and receives from it. An empty list means even shares.
    pub splits: Option<[Vec<usize>; 2]>,
    /// A collective's root or a message's other end, numbered within the group.
    pub peer: Option<usize>,
    pub group: Group,
}

impl Call {
    pub fn new(operation: &str, kind: Option<Kind>) -> Self {
        Self { operation: operation.chars().take(80).collect(), kind, ..Self::default() }
    }

    /// The size of the group, where the call's own sizes show it.
    pub fn implied_group_size(&self) -> Option<usize> {
        let ratio = |whole: Option<usize>, part: Option<usize>| {
            let (whole, part) = whole.zip(part).filter(|&(whole, part)| part > 0 && whole > part)?;
            whole.is_multiple_of(part).then(|| whole / part)
        };
        match self.kind? {
            Kind::Collective(Collective::AllGather) => ratio(self.output, self.input),
            Kind::Collective(Collective::ReduceScatter) => ratio(self.input, self.output),
            _ => self.splits.iter().flatten().map(Vec::len).max().filter(|&ranks| ranks > 0),
        }
    }
}

#[derive(Clone, Debug)]
pub enum Content {
    /// The first number indexes [`Trace::calls`]. The second is the call's place among those of its
    /// group since the job began.
    Call(usize, Option<u64>),
    /// For the item at this position, or else for all so far.
    Wait(Option<usize>),
    Multiply(Matmul, usize),
    /// In nanoseconds.
    Delay(u64),
    /// Something other than communication that cannot be replayed, and why.
    Skipped(Box<(String, String)>),
}

#[derive(Clone, Debug)]
pub struct Item {
    /// Its place in the file, from 1.
    pub number: usize,
    pub content: Content,
    /// Of a call: whether the rank waits for it at once. Of a wait: whether the trace is sure of it.
    pub blocks: bool,
}

/// One rank's trace.
#[derive(Debug, Default)]
pub struct Trace {
    /// For messages.
    pub file: String,
    pub rank: Option<usize>,
    pub world_size: Option<usize>,
    /// The world ranks of each named group, in the group's order. An empty list is the whole world.
    pub groups: IndexMap<String, Vec<usize>>,
    /// Whether it has a sub-group whose ranks it does not give.
    pub has_unlisted_group: bool,
    pub calls: Catalogue<Call>,
    pub items: Vec<Item>,
    /// Calls that the file shows to have been made but does not describe: their operation, why they are
    /// missing, and their number.
    pub unrecorded: Vec<(String, &'static str, u64)>,
    pub step_us: Option<f64>,
    /// Of a profiler trace.
    pub profile: Option<Profile>,
    pub assumptions: BTreeSet<String>,
}

impl Trace {
    /// Returns the position by which a wait names the item.
    pub fn push(&mut self, number: usize, content: Content, blocks: bool) -> Result<usize, String> {
        if self.items.len() >= MOST_ENTRIES {
            return Err(too_many_entries());
        }
        self.items.push(Item { number, content, blocks });
        Ok(self.items.len() - 1)
    }

    pub fn call(&mut self, call: Call, sequence: Option<u64>) -> Content {
        Content::Call(self.calls.number(call), sequence)
    }

    /// For formats that record no waits, whose calls are taken to follow one another.
    pub fn call_and_wait(&mut self, number: usize, call: Call, sequence: Option<u64>) -> Result<(), String> {
        let call = self.call(call, sequence);
        let position = self.push(number, call, false)?;
        self.push(number, Content::Wait(Some(position)), false).map(drop)
    }

    pub fn assume(&mut self, text: &str) {
        if !self.assumptions.contains(text) {
            self.assumptions.insert(text.to_owned());
        }
    }

    /// The fewest ranks that the job can have had, going by this file's groups.
    pub fn least_world_size(&self) -> usize {
        let members = self.groups.values().flatten().map(|rank| rank.saturating_add(1));
        let sizes = self.calls.items.iter().filter_map(|call| call.group.size);
        members.chain(sizes).max().unwrap_or(1)
    }
}

pub fn too_many_entries() -> String {
    format!("over {MOST_ENTRIES} entries, which is the limit for all ranks together; record fewer steps")
}

/// From PyTorch's names for a type, in Python and in C++.
pub fn dtype(name: &str) -> Result<DType, String> {
    let lower = name.to_ascii_lowercase();
    match lower.trim_start_matches("torch.").trim_start_matches("c10::") {
        "long int" | "long long" | "long long int" => Ok(DType::Int64),
        "long unsigned int" | "unsigned long" => Ok(DType::UInt64),
        "unsigned int" => Ok(DType::UInt32),
        "bool" => Ok(DType::UInt8),
        "float8_e4m3fn" | "float8_e4m3fnuz" => Ok(DType::Float8E4M3),
        "float8_e5m2fnuz" => Ok(DType::Float8E5M2),
        other => other.parse().map_err(|_| format!("the data type {name:.40} is not supported")),
    }
}

pub fn matmul_type(name: &str) -> Result<MatmulType, String> {
    match dtype(name)? {
        DType::Float32 => Ok(MatmulType::Float32),
        DType::Float16 => Ok(MatmulType::Float16),
        DType::BFloat16 => Ok(MatmulType::BFloat16),
        other => Err(format!("there are no {other} matmuls")),
    }
}

pub fn product(sides: &[usize]) -> usize {
    sides.iter().copied().fold(1, usize::saturating_mul)
}

pub fn total(counts: &[usize]) -> usize {
    counts.iter().copied().fold(0, usize::saturating_add)
}
