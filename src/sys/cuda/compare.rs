//! A kernel that checks on the GPU that a buffer is periodic, so that the host need read only one period.

use std::ops::Range;
use std::sync::atomic::Ordering;

use super::module::Module;
use super::{Buffer, Gpu, Stream};
use crate::model::Result;

const BLOCKS: u32 = 1024;
const THREADS: u32 = 256;

pub struct CompareKernel(Module);

impl CompareKernel {
    /// A kernel that missed differences would pass wrong data, so it must first find planted ones.
    /// The result is `None` if it does not.
    pub fn new(gpu: Gpu, stream: &Stream) -> Result<Option<Self>> {
        let kernel = Self(Module::load(gpu, concat!(include_str!("compare.ptx"), "\0"), c"compare")?);
        let bytes = 2 * (BLOCKS * THREADS) as usize + 3;
        let buffer = Buffer::zeroed(gpu, bytes, stream)?;
        let mut works = kernel.repeats(&buffer, 0..bytes, 1, stream)?;
        for position in [0, bytes / 3, bytes - 1] {
            buffer.write(position, &[0x80], stream)?;
            works &= !kernel.repeats(&buffer, 0..bytes, 1, stream)?;
            buffer.write(position, &[0], stream)?;
        }
        Ok(works.then_some(kernel))
    }

    /// Whether `range` consists of copies of its first `period` bytes. It waits for the stream.
    pub fn repeats(
        &self,
        buffer: &Buffer,
        range: Range<usize>,
        period: usize,
        stream: &Stream,
    ) -> Result<bool> {
        let Some(bytes) = range.len().checked_sub(period) else { return Ok(true) };
        let (first, second) =
            (buffer.locate(range.start, bytes)?, buffer.locate(range.start + period, bytes)?);
        let parameters = [first, second, bytes as u64, self.0.words_on_gpu];
        // SAFETY: these are the parameters in compare.ptx. Both ranges lie in the buffer, which is
        // borrowed until the kernel has ended.
        unsafe { self.0.launch(stream, [BLOCKS, THREADS], parameters) }?;
        stream.synchronize()?;
        Ok(self.0.words()[0].swap(0, Ordering::SeqCst) == 0)
    }
}
