//! Device memory as the backends that block see it.

use std::ops::Range;

use super::{Buffer, CompareKernel, Gpu, Stream};
use crate::model::Result;
use crate::sys::device::Memory;

/// A buffer with a stream of its own, for the libraries whose calls block.
pub struct CudaMemory {
    gpu: Gpu,
    /// It is loaded on first use, as most buffers are never validated.
    compare: Option<CompareKernel>,
    buffer: Buffer,
    stream: Stream,
}

impl CudaMemory {
    pub fn new(gpu: Gpu, bytes: usize) -> Result<Self> {
        let stream = Stream::new(gpu)?;
        Ok(Self { gpu, compare: None, buffer: Buffer::zeroed(gpu, bytes, &stream)?, stream })
    }
}

// SAFETY: the buffer owns its allocation, which never moves.
unsafe impl Memory for CudaMemory {
    fn address(&mut self) -> *mut u8 {
        self.buffer.start as *mut u8
    }

    fn size(&self) -> usize {
        self.buffer.size()
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.buffer.write(offset, bytes, &self.stream)
    }

    fn read(&mut self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        self.buffer.read(offset, bytes, &self.stream)
    }

    fn fill(&mut self, range: Range<usize>, tile: &[u8]) -> Result<()> {
        self.buffer.fill(range, tile, &self.stream)
    }

    fn repeat(&mut self, range: Range<usize>, period: usize) -> Result<bool> {
        self.buffer.repeat(range, period, &self.stream)?;
        self.stream.synchronize().map(|()| true)
    }

    fn repeats(&mut self, range: Range<usize>, period: usize) -> Result<bool> {
        if self.compare.is_none() {
            self.compare = CompareKernel::new(self.gpu, &self.stream)?;
        }
        self.compare
            .as_ref()
            .map_or(Ok(false), |compare| compare.repeats(&self.buffer, range, period, &self.stream))
    }
}
