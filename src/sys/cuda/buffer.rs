//! Device memory. Every access is checked against the allocation's bounds.

use std::ffi::c_void;
use std::ops::Range;

use cudarc::driver::sys;

use super::driver::call;
use super::{Gpu, Stream};
use crate::model::{Error, Result};
use crate::sys::device::Memory;

pub struct Buffer {
    start: sys::CUdeviceptr,
    size: usize,
}

impl Buffer {
    pub fn zeroed(gpu: Gpu, size: usize, stream: &Stream) -> Result<Self> {
        gpu.make_current()?;
        // The driver refuses to allocate nothing.
        let (mut start, allocated) = (0, size.max(1));
        // SAFETY: the call writes one address.
        unsafe { call!(cuMemAlloc_v2(&mut start, allocated)) }
            .map_err(|error| error.context(format_args!("cannot take {size} bytes of GPU memory")))?;
        let buffer = Self { start, size };
        // SAFETY: the range is the allocation just made.
        unsafe { call!(cuMemsetD8Async(start, 0, allocated, stream.0)) }?;
        stream.synchronize().map(|()| buffer)
    }

    pub fn size(&self) -> usize {
        self.size
    }

    fn locate(&self, offset: usize, bytes: usize) -> Result<sys::CUdeviceptr> {
        match offset.checked_add(bytes) {
            Some(end) if end <= self.size => Ok(self.start + offset as u64),
            _ => Err(Error::failure(format!(
                "{bytes} bytes at {offset} overrun a GPU buffer of {}",
                self.size
            ))),
        }
    }

    pub(super) fn pointer(&self, offset: usize, bytes: usize) -> Result<*mut c_void> {
        self.locate(offset, bytes).map(|address| address as *mut c_void)
    }

    /// Waits for the stream.
    pub fn write(&self, offset: usize, bytes: &[u8], stream: &Stream) -> Result<()> {
        let target = self.locate(offset, bytes.len())?;
        if !bytes.is_empty() {
            // SAFETY: both ranges are in bounds, and `bytes` is borrowed until the copy has ended.
            unsafe { call!(cuMemcpyHtoDAsync_v2(target, bytes.as_ptr().cast(), bytes.len(), stream.0)) }?;
        }
        stream.synchronize()
    }

    /// Waits for the stream.
    pub fn read(&self, offset: usize, bytes: &mut [u8], stream: &Stream) -> Result<()> {
        let source = self.locate(offset, bytes.len())?;
        if !bytes.is_empty() {
            // SAFETY: as in `write`.
            unsafe { call!(cuMemcpyDtoHAsync_v2(bytes.as_mut_ptr().cast(), source, bytes.len(), stream.0)) }?;
        }
        stream.synchronize()
    }

    /// Enqueues a copy between two ranges that do not overlap.
    pub fn copy_within(&self, source: Range<usize>, offset: usize, stream: &Stream) -> Result<()> {
        let bytes = source.len();
        let (source, target) = (self.locate(source.start, bytes)?, self.locate(offset, bytes)?);
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: both ranges are in bounds.
        unsafe { call!(cuMemcpyDtoDAsync_v2(target, source, bytes, stream.0)) }
    }

    /// Enqueues copies that repeat the first `period` bytes of `range` over the rest of it.
    pub fn repeat(&self, range: Range<usize>, period: usize, stream: &Stream) -> Result<()> {
        let mut done = period;
        while 0 < done && done < range.len() {
            let bytes = done.min(range.len() - done);
            self.copy_within(range.start..range.start + bytes, range.start + done, stream)?;
            done += bytes;
        }
        Ok(())
    }

    /// Covers `range` with copies of `tile`, and waits for the stream.
    pub fn fill(&self, range: Range<usize>, tile: &[u8], stream: &Stream) -> Result<()> {
        self.write(range.start, &tile[..tile.len().min(range.len())], stream)?;
        self.repeat(range, tile.len(), stream)?;
        stream.synchronize()
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the allocation is owned by `self`, and the host holds no reference into it.
        unsafe { sys::cuMemFree_v2(self.start) };
    }
}

/// A buffer with a stream of its own, for the libraries whose calls block.
pub struct CudaMemory {
    buffer: Buffer,
    stream: Stream,
}

impl CudaMemory {
    pub fn new(gpu: Gpu, bytes: usize) -> Result<Self> {
        let stream = Stream::new(gpu)?;
        Ok(Self { buffer: Buffer::zeroed(gpu, bytes, &stream)?, stream })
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
}
