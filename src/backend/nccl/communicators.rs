//! This rank's communicators, and what all ranks' GPUs have in common.

use std::collections::HashMap;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::backend::Context;
use crate::backend::device::cuda;
use crate::model::{Case, Error, GpuInfo, Grouping, Register, Result, grouped};
use crate::sys::cuda::nccl::{AsyncError, Communicator, Nccl, Version};
use crate::sys::cuda::{Buffer, Gpu};
use crate::sys::process::{host_name, machine_id};

const LONGEST_ABORT: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
pub struct RankGpu {
    pub gpu: GpuInfo,
    pub compute_major: u32,
    uuid: [u8; 16],
    version: Version,
    host: String,
    /// NCCL takes ranks with different values of NCCL_HOSTID to be on different hosts.
    host_id: Option<String>,
}

impl RankGpu {
    fn host_for_nccl(&self) -> &str {
        self.host_id.as_ref().unwrap_or(&self.host)
    }
}

/// The groups and the stream that one communicator serves.
pub type Channel = (Grouping, usize);
pub const WORLD: Channel = (Grouping::World, 0);

pub struct Communicators {
    pub nccl: Arc<Nccl>,
    /// The index is the world rank.
    pub members: Vec<RankGpu>,
    rank: usize,
    /// These are in the order of their making, which is the same on all ranks.
    made: IndexMap<Channel, Communicator>,
}

impl Communicators {
    /// `advise` adds to NCCL's own errors.
    pub fn join(
        context: &Context,
        nccl: Arc<Nccl>,
        gpu: Gpu,
        advise: impl Fn(Error) -> Error,
    ) -> Result<Self> {
        let members = context.control.all_gather(RankGpu {
            gpu: cuda::describe(gpu)?,
            compute_major: gpu.compute_major()?,
            uuid: gpu.uuid()?,
            version: nccl.version,
            host: format!("{} {}", host_name(), machine_id()),
            host_id: std::env::var("NCCL_HOSTID").ok(),
        })?;
        check(&members)?;
        let rank = context.place.rank;
        let id = context.control.broadcast((rank == 0).then(|| nccl.unique_id()).transpose()?)?;
        context.progress.enter_calls(1);
        let world = Communicator::join(&nccl, &id, rank, members.len()).map_err(advise)?;
        Ok(Self { nccl, members, rank, made: IndexMap::from([(WORLD, world)]) })
    }

    /// Whether some ranks take turns on one GPU.
    pub fn shares_a_gpu(&self) -> bool {
        first_duplicate(&self.members, |member| (&member.host, member.uuid)).is_some()
    }

    /// Lists the ranks on each host.
    pub fn hosts(&self) -> Vec<Vec<usize>> {
        grouped(self.members.iter().map(RankGpu::host_for_nccl).zip(0..)).into_values().collect()
    }

    /// Makes the communicator of this rank's group, unless an earlier case has.
    pub fn form_groups(&mut self, case: &Case) -> Result<()> {
        let grouping = case.grouping;
        if !self.made.contains_key(&(grouping, case.stream)) {
            let (group, rank) = (grouping.group_of(self.rank), grouping.rank_in_group(self.rank));
            let communicator = self.get(WORLD)?.split(group, rank, case.ranks)?;
            self.made.insert((grouping, case.stream), communicator);
        }
        Ok(())
    }

    pub fn get(&self, channel: Channel) -> Result<&Communicator> {
        self.made.get(&channel).ok_or_else(aborted)
    }

    /// See [`Communicator::register`].
    pub fn register(&mut self, channel: Channel, buffer: &Buffer, register: Register) -> Result<bool> {
        self.made.get_mut(&channel).ok_or_else(aborted)?.register(buffer, register)
    }

    pub fn async_error(&self) -> Option<AsyncError> {
        self.made.values().find_map(Communicator::async_error)
    }

    /// An abort can block, and the fault that led to it must still be reported, so each gets a
    /// thread that is not waited for long.
    pub fn abort(&mut self, gpu: Gpu) {
        let (done, outcomes) = mpsc::channel();
        for (_, communicator) in self.made.drain(..) {
            let done = done.clone();
            let abort = move || done.send(gpu.make_current().and_then(|()| communicator.abort()));
            drop(std::thread::Builder::new().spawn(abort));
        }
        drop(done);
        let deadline = Instant::now() + LONGEST_ABORT;
        while outcomes.recv_timeout(deadline.saturating_duration_since(Instant::now())).is_ok() {}
    }

    /// Freeing a communicator may wait for its other ranks, so all ranks use the same order.
    pub fn destroy(self) -> Result<()> {
        self.made.into_values().rev().try_for_each(Communicator::destroy)
    }
}

fn aborted() -> Error {
    Error::failure("the NCCL communicator was aborted")
}

/// Finds mixed versions and shared GPUs, for which NCCL's own messages name neither the cause nor the remedy.
fn check(members: &[RankGpu]) -> Result<()> {
    let version = members[0].version;
    if let Some(rank) = members.iter().position(|member| member.version != version) {
        return Err(Error::failure(format!(
            "rank 0 has NCCL {version} but rank {rank} has {}; set COLLBENCH_NCCL_LIB to one version",
            members[rank].version
        )));
    }
    let sharing_allowed = std::env::var("NCCL_MULTI_RANK_GPU_ENABLE").is_ok_and(|value| value == "1");
    match first_duplicate(members, |member| (member.host_for_nccl(), member.uuid)) {
        Some((first, second)) if !sharing_allowed => Err(Error::failure(format!(
            "ranks {first} and {second} have the same GPU, and NCCL needs one each; \
             start fewer ranks on that host, or check CUDA_VISIBLE_DEVICES"
        ))),
        _ => Ok(()),
    }
}

fn first_duplicate<'a, K: Eq + std::hash::Hash>(
    members: &'a [RankGpu],
    key: impl Fn(&'a RankGpu) -> K,
) -> Option<(usize, usize)> {
    let mut seen = HashMap::new();
    members.iter().enumerate().find_map(|(rank, member)| Some((seen.insert(key(member), rank)?, rank)))
}
