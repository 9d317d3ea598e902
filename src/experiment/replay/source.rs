//! Where a step comes from.

use std::path::Path;

use super::{Script, Transformer, Workload, trace};
use crate::model::{Error, Result};

pub enum Source {
    Workload(Workload),
    Model(Box<Transformer>),
    /// With the number of ranks that recorded it.
    Trace(Box<Script>, usize),
}

impl Source {
    /// A name is a shipped workload, unless a file of that name exists; `ddp/` is a folder.
    pub fn load(path: &Path) -> Result<Self> {
        let is_name = !path.is_file() && !path.to_string_lossy().ends_with('/');
        if let Some(workload) = Workload::shipped(path).filter(|_| is_name) {
            workload.map(Self::Workload)
        } else if path.is_dir() {
            trace::load(path).map(|(script, ranks)| Self::Trace(Box::new(script), ranks))
        } else if path.extension().is_some_and(|extension| extension == "json" || extension == "gz") {
            Err(Error::usage(format!(
                "{}: a trace is one file per rank, so give their folder",
                path.display()
            )))
        } else {
            Workload::load(path).map(Self::Workload)
        }
    }

    /// The number of ranks that it needs, if it does not suit any number.
    pub fn world_size(&self) -> Option<usize> {
        match self {
            Self::Workload(workload) => workload.world_size,
            Self::Model(model) => model.world_size(),
            Self::Trace(_, ranks) => Some(*ranks),
        }
    }

    /// The most threads that a rank keeps busy, in a job that is likely to have this many ranks.
    pub fn threads(&self, world_size: usize) -> usize {
        match self {
            Self::Workload(workload) => workload.threads(),
            Self::Model(model) => model.threads(world_size),
            Self::Trace(script, ranks) => {
                script.overlaps(*ranks, true).iter().map(|overlap| overlap.threads()).max().unwrap_or(1)
            }
        }
    }

    pub fn into_script(self, world_size: usize) -> Result<Script> {
        match self {
            Self::Workload(workload) => workload.script(world_size),
            Self::Model(model) => model.script(world_size),
            Self::Trace(script, ranks) if ranks == world_size => Ok(*script),
            Self::Trace(_, ranks) => Err(Error::usage(format!(
                "the trace has {ranks} ranks and this job {world_size}; start {ranks}"
            ))),
        }
    }
}
