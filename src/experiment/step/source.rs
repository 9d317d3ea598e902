//! Where a step comes from.

use std::path::{Path, PathBuf};

use super::{Script, Transformer, Workload, trace};
use crate::model::{Error, Result};
use crate::trace::read::is_trace;

pub enum StepSource {
    Workload(Workload),
    Model(Box<Transformer>),
    /// With the number of ranks that recorded it, and where it lies.
    Trace(Box<Script>, usize, PathBuf),
}

impl StepSource {
    /// A shipped workload's name always means that workload; `./ddp` and `ddp/` are paths.
    pub fn load(path: &Path) -> Result<Self> {
        if let Some(workload) = Workload::shipped(path) {
            workload.map(Self::Workload)
        } else if path.is_dir() || is_trace(path) {
            trace::load(path, None)
                .map(|(script, ranks)| Self::Trace(Box::new(script), ranks, path.to_owned()))
        } else {
            Workload::load(path).map(Self::Workload)
        }
    }

    /// The number of ranks that it needs, if it does not suit any number.
    pub fn world_size(&self) -> Option<usize> {
        match self {
            Self::Workload(workload) => workload.world_size,
            Self::Model(model) => model.world_size(),
            Self::Trace(_, ranks, _) => Some(*ranks),
        }
    }

    /// The most threads that a rank keeps busy, in a job that is likely to have this many ranks.
    pub fn threads(&self, world_size: usize) -> usize {
        match self {
            Self::Workload(workload) => workload.threads(),
            Self::Model(model) => model.threads(world_size),
            Self::Trace(script, ranks, _) => {
                script.overlaps(*ranks, true).iter().map(|overlap| overlap.threads()).max().unwrap_or(1)
            }
        }
    }

    pub fn into_script(self, world_size: usize) -> Result<Script> {
        match self {
            Self::Workload(workload) => workload.script(world_size),
            Self::Model(model) => model.script(world_size),
            Self::Trace(script, ranks, _) if ranks == world_size => Ok(*script),
            // A trace that does not say how many ranks its job had can be played by more.
            Self::Trace(_, ranks, path) => match trace::load(&path, Some(world_size))? {
                (script, found) if found == world_size => Ok(script),
                _ => Err(Error::usage(format!(
                    "the trace has {ranks} ranks and this job {world_size}; start {ranks}"
                ))),
            },
        }
    }
}
