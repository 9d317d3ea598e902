//! What a rank inherits from the collbench that started it.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde::{Deserialize, Serialize};

use super::channel::ParentAddress;
use crate::job::Job;
use crate::job::control::JoinConfig;
use crate::job::launcher::{self, Launcher};
use crate::model::{Error, Result};

pub const VARIABLE: &str = "COLLBENCH_INTERNAL_CHILD";

#[derive(Clone, Serialize, Deserialize)]
pub struct ChildConfig {
    pub join: JoinConfig,
    /// mpirun gives all ranks the same config, so each takes its rank from mpirun's variables.
    pub through_mpirun: bool,
    pub launcher: Launcher,
    pub settings_digest: u64,
    pub parent: ParentAddress,
    pub launch_id: Option<String>,
    pub started_at: Option<String>,
    pub warnings: Vec<String>,
    /// The lowest of the ranks that this parent starts.
    pub first_rank: usize,
    /// The CPUs to run on: one share, or through mpirun one for each rank. It is empty if not pinned.
    pub shares: Vec<Vec<usize>>,
    /// The parent runs under `nohup`, whose setting mpirun does not pass on.
    pub ignores_hangup: bool,
}

impl ChildConfig {
    pub fn inherited() -> Result<Option<Self>> {
        let Ok(text) = std::env::var(VARIABLE) else { return Ok(None) };
        let mut config: Self = serde_json::from_str(&text)
            .map_err(|_| Error::usage(format!("{VARIABLE} is not for users; unset it")))?;
        if config.through_mpirun {
            let unknown =
                "the mpirun on PATH set no rank variable that collbench knows; see docs/launching.md";
            config.join.rank = launcher::mpi_rank()?.ok_or_else(|| Error::failure(unknown))?;
            config.shares = config.shares.into_iter().skip(config.join.rank).collect();
        }
        Ok(Some(config))
    }

    /// Each rank reads the input files again, and must find what the parent found.
    pub fn check_settings(&self, job: &Job) -> Result<()> {
        if settings_digest(job) == self.settings_digest {
            return Ok(());
        }
        Err(Error::usage("an input file changed as the ranks started; it must be a regular file, not a pipe"))
    }
}

pub fn settings_digest(job: &Job) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(&job.config)
}
