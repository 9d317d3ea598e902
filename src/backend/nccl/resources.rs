//! The prepared collectives and matmuls that the steps of a program act on, and how each is enqueued.

use std::collections::{HashMap, HashSet};

use super::calls::CallSequence;
use super::communicators::{Channel, Communicators};
use crate::backend::Context;
use crate::backend::device::cuda::Matmuls;
use crate::model::{OperationId, Result};
use crate::sys::cuda::{Buffer, Graph, Stream};

pub struct Operation {
    pub calls: CallSequence,
    pub channel: Channel,
    /// The size of the case, which is the same on all ranks.
    pub case_bytes: u64,
    /// Holds the memory that the calls use, and after it the tile.
    pub buffer: Buffer,
}

impl Operation {
    pub fn call(&self, communicators: &Communicators, stream: &Stream) -> Result<()> {
        self.calls.enqueue(communicators.get(self.channel)?, &self.buffer, stream)
    }

    pub fn refill(&self, stream: &Stream) -> Result<()> {
        let (tile, input) = (self.calls.bytes..self.buffer.size(), self.calls.layout.input.clone());
        self.buffer.copy_within(tile.clone(), input.start, stream)?;
        self.buffer.repeat(input, tile.len(), stream)
    }
}

pub struct Resources {
    /// The batches that have been captured. This field comes first, so that it is dropped first.
    pub graphs: HashMap<Vec<OperationId>, Graph>,
    pub communicators: Communicators,
    pub operations: Vec<Operation>,
    pub matmuls: Matmuls,
    /// The barrier that aligns the ranks.
    pub align: Operation,
    /// How many calls go into one NCCL group.
    pub aggregate: usize,
}

impl Resources {
    /// Enqueues a batch, as a graph if it has been captured.
    pub fn launch(&self, batch: &[OperationId], stream: &Stream) -> Result<()> {
        if let Some(graph) = self.graphs.get(batch) {
            return stream.replay(graph);
        }
        batch.chunks(self.aggregate).try_for_each(|group| {
            let call_all =
                || group.iter().try_for_each(|&each| self.operations[each].call(&self.communicators, stream));
            if group.len() == 1 { call_all() } else { self.communicators.nccl.group(call_all) }
        })
    }

    /// Captures the batches that have no graph yet. A soak run's bursts vary in length, so the graphs
    /// of earlier bursts are dropped.
    pub fn capture(
        &mut self,
        batches: &[Vec<OperationId>],
        stream: &Stream,
        context: &Context,
    ) -> Result<()> {
        let wanted: HashSet<_> = batches.iter().collect();
        self.graphs.retain(|batch, _| batch.len() == 1 || wanted.contains(batch));
        for batch in batches {
            if !self.graphs.contains_key(batch) {
                let graph = stream.capture(|| self.launch(batch, stream))?;
                self.graphs.insert(batch.clone(), graph);
                context.progress.tick();
            }
        }
        Ok(())
    }
}
