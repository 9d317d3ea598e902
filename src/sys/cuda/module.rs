//! A kernel of our own, with the host memory through which it talks to us.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU64, Ordering};

use super::api::{CU_MEMHOSTALLOC_DEVICEMAP, CUdeviceptr, CUfunction, CUmodule};
use super::driver::call;
use super::{Gpu, Stream};
use crate::model::Result;

type Words = [AtomicU64; 2];

pub(super) struct Module {
    module: CUmodule,
    kernel: CUfunction,
    words: *mut c_void,
    /// Where the kernel finds [`Self::words`].
    pub words_on_gpu: CUdeviceptr,
}

impl Module {
    /// The driver compiles the PTX, which must end in a zero byte.
    pub fn load(gpu: Gpu, ptx: &'static str, entry: &CStr) -> Result<Self> {
        assert!(ptx.ends_with('\0'));
        gpu.make_current()?;
        let (mut module, mut kernel, mut words, mut words_on_gpu) = (null_mut(), null_mut(), null_mut(), 0);
        // SAFETY: both strings are terminated, and each call writes one handle, which is used only
        // if that call succeeded. The new allocation is aligned, and as large as what is written to it.
        unsafe {
            call!(cuModuleLoadData(&mut module, ptx.as_ptr().cast()))?;
            call!(cuModuleGetFunction(&mut kernel, module, entry.as_ptr()))?;
            call!(cuMemHostAlloc(&mut words, size_of::<Words>(), CU_MEMHOSTALLOC_DEVICEMAP))?;
            call!(cuMemHostGetDevicePointer_v2(&mut words_on_gpu, words, 0))?;
            words.cast::<Words>().write(Words::default());
        }
        std::sync::atomic::fence(Ordering::SeqCst);
        Ok(Self { module, kernel, words, words_on_gpu })
    }

    /// Two words of host memory that the GPU can read and write. They start at zero.
    pub fn words(&self) -> &Words {
        // SAFETY: the allocation was initialised, and lives as long as `self`.
        unsafe { &*self.words.cast() }
    }

    /// # Safety
    /// These must be the kernel's parameters, and the memory that they name must outlive its run.
    pub unsafe fn launch<const N: usize>(
        &self,
        stream: &Stream,
        [blocks, threads]: [u32; 2],
        mut values: [u64; N],
    ) -> Result<()> {
        let mut parameters = values.each_mut().map(|value| std::ptr::from_mut(value).cast::<c_void>());
        let (kernel, parameters) = (self.kernel, parameters.as_mut_ptr());
        // SAFETY: by the caller's promise; the driver copies the parameters before it returns.
        unsafe {
            call!(cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, stream.0, parameters, null_mut()))
        }
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: the host uses neither again, and freeing mapped memory waits for the GPU.
        let _ = unsafe { call!(cuMemFreeHost(self.words)).and(call!(cuModuleUnload(self.module))) };
    }
}
