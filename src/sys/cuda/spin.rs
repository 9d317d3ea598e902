//! A one-thread kernel that keeps a stream busy, for a set time or until the host lets it go.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use cudarc::driver::sys;

use super::driver::call;
use super::{Gpu, Stream};
use crate::model::Result;

const PTX: &str = concat!(include_str!("spin.ptx"), "\0");

/// A launch may wait for the GPU, to load a kernel or for room in the queue. Behind a gate that
/// only the host could open, that would be a deadlock, so a gate opens by itself after this long.
const LONGEST_GATE: Duration = Duration::from_millis(100);

pub struct SpinKernel {
    module: sys::CUmodule,
    kernel: sys::CUfunction,
    /// The number of gates opened, in host memory that the GPU reads at `opened_on_gpu`.
    opened: *mut c_void,
    opened_on_gpu: sys::CUdeviceptr,
    closed: u64,
}

impl SpinKernel {
    pub fn new(gpu: Gpu) -> Result<Self> {
        gpu.make_current()?;
        let (mut module, mut kernel, mut opened, mut opened_on_gpu) = (null_mut(), null_mut(), null_mut(), 0);
        // SAFETY: both strings are terminated, and each call writes one handle, which is used only
        // if that call succeeded.
        unsafe {
            call!(cuModuleLoadData(&mut module, PTX.as_ptr().cast()))?;
            call!(cuModuleGetFunction(&mut kernel, module, c"spin".as_ptr()))?;
            call!(cuMemHostAlloc(&mut opened, size_of::<u64>(), sys::CU_MEMHOSTALLOC_DEVICEMAP))?;
            call!(cuMemHostGetDevicePointer_v2(&mut opened_on_gpu, opened, 0))?;
        }
        let spin = Self { module, kernel, opened, opened_on_gpu, closed: 0 };
        spin.open_gate();
        Ok(spin)
    }

    /// Later work on the stream waits for [`Self::open_gate`].
    pub fn close_gate(&mut self, stream: &Stream) -> Result<()> {
        self.closed += 1;
        self.launch(stream, self.closed, LONGEST_GATE.as_nanos() as u64)
    }

    pub fn open_gate(&self) {
        // SAFETY: the allocation is aligned, lives as long as `self`, and is only read elsewhere.
        unsafe { AtomicU64::from_ptr(self.opened.cast()) }.store(self.closed, Ordering::SeqCst);
    }

    pub fn delay(&self, stream: &Stream, nanoseconds: u64) -> Result<()> {
        self.launch(stream, u64::MAX, nanoseconds)
    }

    fn launch(&self, stream: &Stream, ticket: u64, limit_ns: u64) -> Result<()> {
        let mut values = [self.opened_on_gpu, ticket, limit_ns];
        let mut parameters = values.each_mut().map(|value| std::ptr::from_mut(value).cast::<c_void>());
        let parameters = parameters.as_mut_ptr();
        // SAFETY: the kernel takes three 64-bit parameters, which the driver copies before it returns.
        unsafe { call!(cuLaunchKernel(self.kernel, 1, 1, 1, 1, 1, 1, 0, stream.0, parameters, null_mut())) }
    }
}

impl Drop for SpinKernel {
    fn drop(&mut self) {
        // SAFETY: neither is used again by the host, and the GPU never writes to the allocation.
        unsafe {
            sys::cuMemFreeHost(self.opened);
            sys::cuModuleUnload(self.module);
        }
    }
}
