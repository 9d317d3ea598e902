//! Device memory. Every access is checked against the allocation's bounds.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::Arc;

use super::api::CUdeviceptr;
use super::driver::call;
use super::{Gpu, Stream};
use crate::model::{Error, Result};

struct Allocation {
    start: CUdeviceptr,
    /// The function that frees it, if the driver did not allocate it.
    free: Option<unsafe extern "C" fn(*mut c_void) -> c_int>,
}

/// All or part of an allocation, which is freed with its last buffer.
#[derive(Clone)]
pub struct Buffer {
    pub(super) start: CUdeviceptr,
    size: usize,
    allocation: Arc<Allocation>,
}

impl Buffer {
    pub fn zeroed(gpu: Gpu, size: usize, stream: &Stream) -> Result<Self> {
        let buffer = Self::new(gpu, size)?;
        buffer.zero(stream).map(|()| buffer)
    }

    pub fn new(gpu: Gpu, size: usize) -> Result<Self> {
        gpu.make_current()?;
        let mut start = 0;
        // SAFETY: the call writes one address. The driver refuses to allocate nothing.
        unsafe { call!(cuMemAlloc_v2(&mut start, size.max(1))) }
            .map_err(|error| error.context(format_args!("cannot take {size} bytes of GPU memory")))?;
        Ok(Self { start, size, allocation: Arc::new(Allocation { start, free: None }) })
    }

    /// # Safety
    /// `start` must be a new allocation of `size` bytes on the GPU, which `free` frees.
    pub(super) unsafe fn adopt(
        start: *mut c_void,
        size: usize,
        free: unsafe extern "C" fn(*mut c_void) -> c_int,
    ) -> Self {
        let start = start as CUdeviceptr;
        Self { start, size, allocation: Arc::new(Allocation { start, free: Some(free) }) }
    }

    pub fn part(&self, offset: usize, size: usize) -> Result<Self> {
        Ok(Self { start: self.locate(offset, size)?, size, allocation: Arc::clone(&self.allocation) })
    }

    pub fn shares_allocation_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.allocation, &other.allocation)
    }

    /// Waits for the stream.
    pub fn zero(&self, stream: &Stream) -> Result<()> {
        if self.size > 0 {
            // SAFETY: the range is the buffer's own.
            unsafe { call!(cuMemsetD8Async(self.start, 0, self.size, stream.0)) }?;
        }
        stream.synchronize()
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub(super) fn locate(&self, offset: usize, bytes: usize) -> Result<CUdeviceptr> {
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

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: no buffer refers to the allocation any more, and it goes back to where it came from.
        unsafe {
            match self.free {
                Some(free) => _ = free(self.start as *mut c_void),
                None => _ = call!(cuMemFree_v2(self.start)),
            }
        }
    }
}
