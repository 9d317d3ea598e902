//! A prepared collective, and how it is enqueued.

use super::calls::CallSequence;
use super::communicators::Communicators;
use crate::model::{Grouping, Result};
use crate::sys::cuda::{Buffer, Gpu, Graph, Stream};

pub struct Operation {
    pub calls: CallSequence,
    grouping: Grouping,
    /// This field comes before the buffer, so that it is dropped first.
    pub graph: Option<Graph>,
    /// Holds the memory that the calls use, and after it the tile.
    pub buffer: Buffer,
}

impl Operation {
    pub fn new(
        calls: CallSequence,
        grouping: Grouping,
        tile: &[u8],
        gpu: Gpu,
        stream: &Stream,
    ) -> Result<Self> {
        let tile = &tile[..tile.len().min(calls.layout.input.len())];
        let buffer = Buffer::zeroed(gpu, calls.bytes + tile.len(), stream)?;
        buffer.write(calls.bytes, tile, stream)?;
        Ok(Self { calls, grouping, graph: None, buffer })
    }

    pub fn call(&self, communicators: &Communicators, stream: &Stream) -> Result<()> {
        match &self.graph {
            Some(graph) => stream.replay(graph),
            None => self.calls.enqueue(communicators.get(self.grouping)?, &self.buffer, stream),
        }
    }

    pub fn refill(&self, stream: &Stream) -> Result<()> {
        let (tile, input) = (self.calls.bytes..self.buffer.size(), self.calls.layout.input.clone());
        self.buffer.copy_within(tile.clone(), input.start, stream)?;
        self.buffer.repeat(input, tile.len(), stream)
    }
}
