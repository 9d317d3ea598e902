//! The events of a PyTorch trace that matter here, and their arguments.

use serde::Deserialize;
use serde_json::Value;

use crate::trace::call::{letters, product, total};
use crate::trace::read::json;
use crate::trace::span::Span;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// An operator that communicates by itself or through calls: a functional collective, one on symmetric
    /// memory, or an inference engine's own.
    Wrapper,
    /// A call to `torch.distributed`.
    Call,
    /// NCCL's record inside a call, which has its group. It also records waits.
    Details,
    /// The backend's record of running a call, which has the size and type that the call's may lack.
    Work,
    /// The wait for a functional collective.
    Wait,
    /// A point of a training step that needs the collectives before it.
    Boundary,
    Matmul,
}

pub struct Event {
    /// Its place in the file's list, from 1.
    pub number: usize,
    pub role: Role,
    pub name: String,
    pub thread: usize,
    pub span: Span,
    pub args: Arguments,
}

/// The aliases are the names in an execution trace.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Arguments {
    #[serde(rename = "Input Dims", alias = "Input dims")]
    pub dims: Value,
    #[serde(rename = "Input type")]
    pub types: Value,
    #[serde(rename = "Concrete Inputs")]
    pub values: Value,
    #[serde(rename = "Collective name", alias = "collective_name")]
    pub collective: Value,
    pub dtype: Value,
    #[serde(rename = "In msg nelems", alias = "in_msg_nelems")]
    pub input: Value,
    #[serde(rename = "Out msg nelems", alias = "out_msg_nelems")]
    pub output: Value,
    #[serde(rename = "In split size", alias = "in_split_size")]
    pub input_splits: Value,
    #[serde(rename = "Out split size", alias = "out_split_size")]
    pub output_splits: Value,
    #[serde(rename = "Group size", alias = "pg_size")]
    pub group_size: Value,
    #[serde(rename = "Process Group Name", alias = "pg_name")]
    pub group_name: Value,
    #[serde(rename = "Process Group Ranks")]
    pub group_ranks: Value,
    #[serde(rename = "Global rank start", alias = "global_rank_start")]
    pub group_start: Value,
    #[serde(rename = "Global rank stride", alias = "global_rank_stride")]
    pub group_stride: Value,
    #[serde(rename = "Src Rank")]
    pub source: Value,
    #[serde(rename = "Dst Rank")]
    pub destination: Value,
    #[serde(rename = "Seq")]
    pub sequence: Value,
}

/// Of the events that are kept from one file, each of which takes about a kilobyte.
const MOST_EVENTS: usize = 2_000_000;

pub fn check_count(events: &[Event]) -> Result<(), String> {
    if events.len() > MOST_EVENTS {
        return Err(format!(
            "over {MOST_EVENTS} events of communication and matmuls, which is the limit for one file; record fewer steps"
        ));
    }
    Ok(())
}

pub const STEP: &str = "ProfilerStep#";

pub fn role(name: &str) -> Option<Role> {
    const BOUNDARIES: [&str; 5] = [
        STEP,
        "Optimizer.step#",
        "DistributedDataParallel.forward",
        "torch.distributed.ddp.reducer::copy_bucket_to_grad",
        "FSDP::all_gather_copy_out",
    ];
    /// These only prepare, wrap or copy.
    const LOCAL: [&str; 8] =
        ["wrap", "copy_in", "get_remote", "memset", "stream_write", "async_input", "rendezvous", "empty"];
    const FRAMEWORK: [&str; 6] = ["aten", "autograd", "torch", "fsdp", "FSDP", "prims"];
    if BOUNDARIES.iter().any(|prefix| name.starts_with(prefix)) {
        return Some(Role::Boundary);
    }
    match name.split_once("::") {
        Some(("aten", "mm" | "addmm" | "bmm" | "baddbmm")) => Some(Role::Matmul),
        Some(("c10d", "check_for_nan")) => None,
        Some(("c10d", _)) => Some(Role::Call),
        Some((space, _)) if FRAMEWORK.contains(&space) => None,
        Some((space, operator)) if space.contains("c10d_functional") || space == "symm_mem" => match operator
        {
            "wait_tensor" => Some(Role::Wait),
            _ => (!LOCAL.iter().any(|word| operator.contains(word))).then_some(Role::Wrapper),
        },
        Some((_, operator)) => names_a_collective(operator).then_some(Role::Wrapper),
        None if name == "record_param_comms" => Some(Role::Details),
        None => {
            let (backend, _) = name.split_once(':')?;
            (matches!(backend, "gloo" | "mpi" | "ucc") || backend.ends_with("ccl")).then_some(Role::Work)
        }
    }
}

pub fn names_a_collective(name: &str) -> bool {
    let letters = letters(name);
    ["allreduce", "allgather", "reducescatter", "alltoall"].iter().any(|word| letters.contains(word))
}

impl Event {
    /// The name without its namespace.
    pub fn operator(&self) -> &str {
        self.name.rsplit(':').next().unwrap_or_default()
    }

    pub fn holds(&self, inner: &Self) -> bool {
        self.thread == inner.thread && self.span.holds(inner.span.start)
    }

    /// The sides of the tensor that is this argument.
    pub fn sides(&self, argument: usize) -> Option<Vec<usize>> {
        self.dtype(argument).and_then(|_| Vec::deserialize(&self.args.dims[argument]).ok())
    }

    /// The elements of each tensor of this argument, which is a tensor or a list of them.
    pub fn tensors(&self, argument: usize) -> Option<Vec<usize>> {
        let list =
            Vec::<Vec<usize>>::deserialize(&self.args.dims[argument]).ok().filter(|all| !all.is_empty());
        let tensors = list
            .filter(|_| self.args.types[argument] != "ScalarList")
            .or_else(|| Some(vec![self.sides(argument)?]))?;
        Some(tensors.iter().map(|sides| product(sides)).collect())
    }

    pub fn elements(&self, argument: usize) -> Option<usize> {
        self.tensors(argument).map(|each| total(&each))
    }

    /// Of all its arguments together.
    pub fn all_elements(&self) -> Option<usize> {
        (0..self.args.types.as_array()?.len())
            .filter_map(|argument| self.elements(argument))
            .reduce(usize::saturating_add)
    }

    /// The data type of this argument, if it is a tensor.
    pub fn dtype(&self, argument: usize) -> Option<&str> {
        self.args.types[argument]
            .as_str()
            .filter(|name| !matches!(*name, "" | "Scalar") && !name.ends_with("List"))
    }

    /// An argument other than a tensor.
    pub fn value<T: serde::de::DeserializeOwned>(&self, argument: usize) -> Option<T> {
        json::loose(&self.args.values[argument])
    }

    pub fn values(&self) -> &[Value] {
        self.args.values.as_array().map_or(&[], Vec::as_slice)
    }
}
