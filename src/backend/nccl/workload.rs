//! The prepared collectives and matmuls, and how each is enqueued.

use super::plan::Plan;
use super::team::Team;
use crate::backend::device::cuda::Matrices;
use crate::model::{Grouping, Result};
use crate::sys::cuda::cublas::Blas;
use crate::sys::cuda::{Buffer, Gpu, Graph, Stream};

pub struct Operation {
    pub plan: Plan,
    grouping: Grouping,
    /// Declared before the buffer, so that it is dropped first.
    pub graph: Option<Graph>,
    /// The plan's bytes, then the tile.
    pub buffer: Buffer,
}

impl Operation {
    pub fn new(plan: Plan, grouping: Grouping, tile: &[u8], gpu: Gpu, stream: &Stream) -> Result<Self> {
        let tile = &tile[..tile.len().min(plan.layout.input.len())];
        let buffer = Buffer::zeroed(gpu, plan.bytes + tile.len(), stream)?;
        buffer.write(plan.bytes, tile, stream)?;
        Ok(Self { plan, grouping, graph: None, buffer })
    }

    pub fn call(&self, team: &Team, stream: &Stream) -> Result<()> {
        match &self.graph {
            Some(graph) => stream.replay(graph),
            None => self.plan.enqueue(team.communicator(self.grouping)?, &self.buffer, stream),
        }
    }

    pub fn refill(&self, stream: &Stream) -> Result<()> {
        let (tile, input) = (self.plan.bytes..self.buffer.size(), self.plan.layout.input.clone());
        self.buffer.copy_within(tile.clone(), input.start, stream)?;
        self.buffer.repeat(input, tile.len(), stream)
    }
}

pub struct Workload {
    pub operations: Vec<Operation>,
    pub matmuls: Vec<Matrices>,
    /// One handle for each lane, made with the first matmul: collectives alone need no cuBLAS.
    pub blas: Vec<Blas>,
    /// The barrier that aligns the ranks.
    pub align: Operation,
}
