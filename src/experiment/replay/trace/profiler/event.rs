//! The events of a profiler trace that matter here, and their arguments.

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::experiment::replay::trace::record::each_element;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A call to `torch.distributed`.
    Call,
    /// The backend's record of running a call, which has the data type that the call's may lack.
    Work,
    /// NCCL's record inside a call, which has its group.
    Details,
    /// For the oldest collective that is still running.
    Wait,
    /// A point of a training step at which every gradient has arrived.
    Boundary,
    Matmul,
}

#[derive(Deserialize)]
pub struct Event {
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    cat: String,
    #[serde(default)]
    pub tid: Value,
    #[serde(default)]
    ts: Value,
    #[serde(default)]
    dur: Value,
    #[serde(default)]
    pub args: Arguments,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Arguments {
    #[serde(rename = "Input Dims", alias = "Input dims")]
    pub dims: Value,
    #[serde(rename = "Input type")]
    pub types: Value,
    #[serde(rename = "Concrete Inputs")]
    pub values: Value,
    #[serde(rename = "Collective name")]
    collective: Value,
    pub dtype: Value,
    #[serde(rename = "Group size")]
    pub group_size: Value,
    #[serde(rename = "Process Group Name")]
    pub group_name: Value,
    #[serde(rename = "Process Group Ranks")]
    pub group_ranks: Value,
}

pub struct Relevant {
    /// Its place in the file's list of events, from 1.
    pub number: usize,
    pub role: Role,
    pub event: Event,
}

/// Drops the other events as it reads, since they are most of a file.
pub fn relevant<'de, D: Deserializer<'de>>(list: D) -> Result<Vec<Relevant>, D::Error> {
    let mut events = Vec::new();
    each_element(list, |number, event: Event| {
        events.extend(event.role().map(|role| Relevant { number, role, event }));
        Ok(())
    })?;
    events.sort_by(|a, b| a.event.start().total_cmp(&b.event.start()));
    Ok(events)
}

impl Event {
    fn role(&self) -> Option<Role> {
        const BOUNDARIES: [&str; 3] = ["ProfilerStep#", "Optimizer.step#", "DistributedDataParallel.forward"];
        // The GPU's timeline repeats some of the host's names.
        if self.cat.starts_with("gpu_") || self.cat.eq_ignore_ascii_case("kernel") {
            return None;
        }
        match self.name.as_str() {
            "aten::mm" | "aten::addmm" | "aten::bmm" | "aten::baddbmm" => Some(Role::Matmul),
            "record_param_comms" if self.args.collective == "wait" => Some(Role::Wait),
            "record_param_comms" => Some(Role::Details),
            name if name.starts_with("c10d::") => Some(Role::Call),
            name if BOUNDARIES.iter().any(|prefix| name.starts_with(prefix)) => Some(Role::Boundary),
            name => matches!(name.split_once(':'), Some(("gloo" | "nccl" | "mpi" | "ucc", _)))
                .then_some(Role::Work),
        }
    }

    pub fn start(&self) -> f64 {
        self.ts.as_f64().unwrap_or(0.0)
    }

    pub fn end(&self) -> f64 {
        self.start() + self.dur.as_f64().unwrap_or(0.0)
    }

    /// The sides of the tensor that is this argument.
    pub fn sides(&self, argument: usize) -> Option<Vec<usize>> {
        Vec::deserialize(&self.args.dims[argument]).ok()
    }

    /// The elements of each tensor of this argument, which is a tensor or a list of them.
    pub fn tensors(&self, argument: usize) -> Option<Vec<usize>> {
        let tensors = match self.args.types[argument].as_str()? {
            "" => return None,
            "TensorList" => {
                Vec::deserialize(&self.args.dims[argument]).ok().filter(|all| !Vec::is_empty(all))?
            }
            _ => vec![self.sides(argument)?],
        };
        Some(tensors.iter().map(|sides| product(sides)).collect())
    }

    pub fn elements(&self, argument: usize) -> Option<usize> {
        Some(self.tensors(argument)?.into_iter().fold(0, usize::saturating_add))
    }

    /// The data type of this argument, unless it is a list.
    pub fn dtype(&self, argument: usize) -> Option<&str> {
        self.args.types[argument].as_str().filter(|name| !name.is_empty() && !name.ends_with("List"))
    }

    /// An argument that the profiler wrote out as text.
    pub fn value<T: serde::de::DeserializeOwned>(&self, argument: usize) -> Option<T> {
        serde_json::from_str(self.args.values[argument].as_str()?).ok()
    }

    /// Whether a call says that it waited. Its `async_op` comes just before its timeout.
    pub fn is_synchronous(&self) -> bool {
        self.args
            .values
            .as_array()
            .is_some_and(|values| values.iter().rev().nth(1).is_some_and(|flag| flag == "False"))
    }
}

pub fn product(sides: &[usize]) -> usize {
    sides.iter().copied().fold(1, usize::saturating_mul)
}
