//! Joins a `torch.distributed` process group whose backend is `gloo`, as one of its ranks.
//!
//! This is collbench's own implementation of the protocol; it needs neither PyTorch nor libgloo.
//!
//! ```no_run
//! let mut group = collbench::gloo::Group::from_env()?;
//! let mut gradients = vec![1.0; 1000];
//! group.all_reduce_f32(&mut gradients)?;
//! assert_eq!(gradients[0], group.world_size() as f32);
//! # Ok::<(), collbench::Error>(())
//! ```

mod rendezvous;
#[cfg(test)]
mod torch_tests;

use std::time::Duration;

use rendezvous::{OpenStore, Rendezvous};

use crate::backend::native::schedule::{Chooser, Schedule};
use crate::backend::native::transport::Transport;
use crate::backend::native::transport::socket::Mesh;
use crate::model::{Case, Collective, Error, Result};
use crate::sys::buffer::HostBuffer;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);

/// This process's membership of a group. All ranks must make the same calls in the same order,
/// with the same lengths. Once a call has failed, every later one fails too.
pub struct Group {
    rank: usize,
    world_size: usize,
    /// After a failure, its cause. The connections are then closed, so that the peers notice.
    mesh: Result<Mesh>,
    _store: OpenStore,
}

impl std::fmt::Debug for Group {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Group")
            .field("rank", &self.rank)
            .field("world_size", &self.world_size)
            .finish_non_exhaustive()
    }
}

impl Group {
    /// Joins the group that `RANK`, `WORLD_SIZE`, `MASTER_ADDR` and `MASTER_PORT` describe, as
    /// `torchrun` sets them, with a timeout of five minutes.
    pub fn from_env() -> Result<Self, Error> {
        let (rank, world_size) = (rendezvous::variable("RANK")?, rendezvous::variable("WORLD_SIZE")?);
        Self::join("env://", rank, world_size, DEFAULT_TIMEOUT)
    }

    /// Joins by one of PyTorch's methods: `env://`, `tcp://HOST:PORT` or `file://PATH`. Joining and
    /// every later call fail once they have waited for `timeout` with nothing moving.
    pub fn join(init_method: &str, rank: usize, world_size: usize, timeout: Duration) -> Result<Self, Error> {
        Self::form(&Rendezvous::new(init_method, rank, world_size, timeout)?)
    }

    fn form(rendezvous: &Rendezvous) -> Result<Self> {
        let (opened, mesh) = rendezvous.meet()?;
        Ok(Self { rank: rendezvous.rank, world_size: rendezvous.world_size, mesh: Ok(mesh), _store: opened })
    }

    /// This process's number in the group, from 0.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of ranks in the group.
    pub fn world_size(&self) -> usize {
        self.world_size
    }

    /// Returns once every rank has called it.
    pub fn barrier(&mut self) -> Result<(), Error> {
        let schedule = self.schedule(&Case::new(Collective::Barrier, self.world_size, 0))?;
        self.run(&schedule, &mut [])
    }

    /// Replaces each value with its sum over all ranks.
    pub fn all_reduce_f32(&mut self, values: &mut [f32]) -> Result<(), Error> {
        let schedule = self.schedule(&Case::new(Collective::AllReduce, self.world_size, values.len()))?;
        self.run(&schedule, bytemuck::cast_slice_mut(values))
    }

    /// PyTorch's `all_to_all_single`: sends each rank an equal share of `input`, and returns the
    /// shares sent to this one, in rank order.
    pub fn all_to_all_f32(&mut self, input: &[f32]) -> Result<Vec<f32>, Error> {
        let (count, ranks) = (input.len(), self.world_size);
        if !count.is_multiple_of(ranks) {
            return Err(Error::usage(format!("{count} values do not make {ranks} equal shares")));
        }
        let case = Case::new(Collective::AllToAll, ranks, count / ranks);
        let (schedule, layout) = (self.schedule(&case)?, case.layout(self.rank));
        let mut memory = HostBuffer::new(schedule.bytes)?;
        memory[layout.input].copy_from_slice(bytemuck::cast_slice(input));
        self.run(&schedule, &mut memory)?;
        Ok(bytemuck::cast_slice(&memory[layout.output]).to_vec())
    }

    fn schedule(&self, case: &Case) -> Result<Schedule> {
        Chooser::Gloo.schedule(case, self.rank)
    }

    fn run(&mut self, schedule: &Schedule, memory: &mut [u8]) -> Result<()> {
        let mesh = self.mesh.as_mut().map_err(|error| error.clone().context("an earlier call failed"))?;
        let outcome = mesh.run(schedule, memory).map_err(|error| error.context(schedule.collective));
        outcome.inspect_err(|error| self.mesh = Err(error.clone()))
    }
}
