//! Starts the driver and opens a GPU.

use std::ffi::{CStr, c_char, c_int};

use cudarc::driver::sys::{self, CUdevice_attribute, CUresult};

use crate::model::{Error, Result};

const OLDEST_DRIVER: c_int = 12000;

pub(super) fn check(call: &str, status: CUresult) -> Result<()> {
    if status == CUresult::CUDA_SUCCESS {
        return Ok(());
    }
    let mut description = std::ptr::null();
    // SAFETY: the driver stores a static string, or null for a code that it does not know.
    let description = unsafe {
        sys::cuGetErrorString(status, &mut description);
        text(description)
    };
    Err(Error::failure(format!("{call} failed: {description} (CUDA error {})", status as u32)))
}

/// # Safety
/// `start` must be null or point to a C string.
pub(super) unsafe fn text(start: *const c_char) -> String {
    if start.is_null() {
        return String::new();
    }
    // SAFETY: by the caller's promise.
    unsafe { CStr::from_ptr(start) }.to_string_lossy().into_owned()
}

/// Calls a driver function and turns its status into an error that names it.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::sys::cuda::driver::check(stringify!($function), cudarc::driver::sys::$function($($argument),*))
    };
}
pub(super) use call;

pub enum Startup {
    /// No driver library, or only the toolkit's stub.
    NoDriver,
    NoDevice,
    Ready(Driver),
}

/// Proof that the driver is loaded, without which cudarc's functions panic.
#[derive(Clone, Copy)]
pub struct Driver {
    version: c_int,
    gpu_count: usize,
}

impl Driver {
    pub fn start() -> Result<Startup> {
        // SAFETY: this only loads the driver library, which is trusted like any system library.
        if !unsafe { sys::is_culib_present() } {
            return Ok(Startup::NoDriver);
        }
        // SAFETY: the library is present, and 0 is the only valid flag.
        match unsafe { sys::cuInit(0) } {
            CUresult::CUDA_ERROR_STUB_LIBRARY => return Ok(Startup::NoDriver),
            CUresult::CUDA_ERROR_NO_DEVICE => return Ok(Startup::NoDevice),
            status => check("cuInit", status)?,
        }
        let (mut version, mut gpu_count) = (0, 0);
        // SAFETY: each call writes one integer.
        unsafe {
            call!(cuDriverGetVersion(&mut version))?;
            call!(cuDeviceGetCount(&mut gpu_count))?;
        }
        let driver = Self { version, gpu_count: gpu_count as usize };
        if version < OLDEST_DRIVER {
            let version = driver.cuda_version();
            return Err(Error::failure(format!("the driver supports CUDA {version}, and 12.0 is needed")));
        }
        Ok(if gpu_count == 0 { Startup::NoDevice } else { Startup::Ready(driver) })
    }

    pub fn gpu_count(self) -> usize {
        self.gpu_count
    }

    pub(super) fn cuda_major(self) -> c_int {
        self.version / 1000
    }

    /// The newest CUDA that the driver supports.
    pub fn cuda_version(self) -> String {
        format!("{}.{}", self.cuda_major(), self.version % 1000 / 10)
    }

    /// Makes the GPU current on this thread. Its primary context, which is the one that NCCL,
    /// cuBLAS and MPI use, is kept until the process ends.
    pub fn open(self, ordinal: usize) -> Result<Gpu> {
        let mut gpu = Gpu { driver: self, device: 0, context: std::ptr::null_mut() };
        // SAFETY: each call writes one handle, and the driver checks the ordinal.
        unsafe {
            call!(cuDeviceGet(&mut gpu.device, ordinal as c_int))?;
            call!(cuDevicePrimaryCtxRetain(&mut gpu.context, gpu.device))?;
        }
        gpu.make_current().map(|()| gpu)
    }
}

#[derive(Clone, Copy)]
pub struct Gpu {
    pub driver: Driver,
    device: sys::CUdevice,
    context: sys::CUcontext,
}

// SAFETY: a context may be current on any number of threads, and this one is never destroyed.
unsafe impl Send for Gpu {}
// SAFETY: as above; the driver's functions are thread-safe.
unsafe impl Sync for Gpu {}

impl Gpu {
    /// Each thread must call this before it uses the GPU.
    pub fn make_current(self) -> Result<()> {
        // SAFETY: the context is never destroyed.
        unsafe { call!(cuCtxSetCurrent(self.context)) }
    }

    pub fn name(self) -> Result<String> {
        let mut name = [0; 256];
        // SAFETY: the last byte is not offered to the driver, so the string stays terminated.
        unsafe { call!(cuDeviceGetName(name.as_mut_ptr(), 255, self.device)).map(|()| text(name.as_ptr())) }
    }

    pub fn bus_id(self) -> Result<String> {
        let mut id = [0; 32];
        // SAFETY: as in `name`.
        unsafe { call!(cuDeviceGetPCIBusId(id.as_mut_ptr(), 31, self.device)).map(|()| text(id.as_ptr())) }
    }

    /// The major compute capability: 8 for Ampere, 9 for Hopper.
    pub fn compute_major(self) -> Result<u32> {
        let (mut major, attribute) = (0, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
        // SAFETY: the call writes one integer.
        unsafe { call!(cuDeviceGetAttribute(&mut major, attribute, self.device)) }.map(|()| major as u32)
    }

    pub fn free_bytes(self) -> Result<u64> {
        self.make_current()?;
        let (mut free, mut total) = (0, 0);
        // SAFETY: the call writes two sizes.
        unsafe { call!(cuMemGetInfo_v2(&mut free, &mut total)) }.map(|()| free as u64)
    }
}
