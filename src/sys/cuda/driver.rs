//! Starts the driver and opens a GPU.

use std::ffi::{CStr, c_char, c_int};
use std::path::PathBuf;
use std::sync::OnceLock;

use super::api::*;
use super::library::OPEN_FLAGS;
use crate::model::{Error, Result};
use crate::sys::vendor::{SharedLibrary, file_of};

/// The name that the CUDA runtime loads. A bare `libcuda.so` is often the toolkit's stub.
const LIBRARY: &str = "libcuda.so.1";
const OLDEST_DRIVER: c_int = 12000;

static API: OnceLock<Api> = OnceLock::new();

pub(super) fn api() -> &'static Api {
    API.get().expect("only a started driver makes the handles that calls need")
}

pub(super) fn check(call: &str, status: CUresult) -> Result<()> {
    if status == CUDA_SUCCESS {
        return Ok(());
    }
    let mut description = std::ptr::null();
    // SAFETY: the driver stores a static string, or null for a code that it does not know.
    let description = unsafe {
        (api().cuGetErrorString)(status, &mut description);
        text(description)
    };
    Err(Error::failure(format!("{call} failed: {description} (CUDA error {status})")))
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
        $crate::sys::cuda::driver::check(
            stringify!($function),
            ($crate::sys::cuda::driver::api().$function)($($argument),*),
        )
    };
}
pub(super) use call;

pub enum Startup {
    NoDriver,
    /// The loader found this file, which is the toolkit's stub, in place of a driver.
    Stub(PathBuf),
    NoDevice,
    Ready(Driver),
}

/// A value of this type proves that the driver is loaded.
#[derive(Clone, Copy)]
pub struct Driver {
    version: c_int,
    gpu_count: usize,
}

impl Driver {
    pub fn start() -> Result<Startup> {
        match SharedLibrary::open(LIBRARY, OPEN_FLAGS) {
            Ok(library) => Self::start_in(&library),
            Err(_) => Ok(Startup::NoDriver),
        }
    }

    fn start_in(library: &SharedLibrary) -> Result<Startup> {
        let find = |name: &str| library.address(name);
        let Basics { cuInit: init, cuDriverGetVersion: get_version } = Basics::bind(find)?;
        let (mut version, mut gpu_count) = (0, 0);
        // SAFETY: 0 is the only valid flag, and the second call writes one integer.
        let (status, _) = unsafe { (init(0), get_version(&mut version)) };
        match status {
            CUDA_ERROR_STUB_LIBRARY => return Ok(Startup::Stub(file_of(init as _).unwrap_or_default())),
            CUDA_ERROR_NO_DEVICE => return Ok(Startup::NoDevice),
            _ => {}
        }
        if (1..OLDEST_DRIVER).contains(&version) {
            let version = Self { version, gpu_count: 0 }.cuda_version();
            return Err(Error::failure(format!("the driver supports CUDA {version}, and 12.0 is needed")));
        }
        let bound = Api::bind(find).map_err(|error| error.context(LIBRARY))?;
        API.get_or_init(|| bound);
        check("cuInit", status)?;
        // SAFETY: the call writes one integer.
        unsafe { call!(cuDeviceGetCount(&mut gpu_count)) }?;
        let driver = Self { version, gpu_count: gpu_count as usize };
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

    fn device(self, ordinal: usize) -> Result<CUdevice> {
        let mut device = 0;
        // SAFETY: the call writes one handle, and the driver checks the ordinal.
        unsafe { call!(cuDeviceGet(&mut device, ordinal as c_int)) }.map(|()| device)
    }

    /// All the memory of a GPU, which need not be open.
    pub fn total_bytes(self, ordinal: usize) -> Result<u64> {
        let (mut total, device) = (0, self.device(ordinal)?);
        // SAFETY: the call writes one size.
        unsafe { call!(cuDeviceTotalMem_v2(&mut total, device)) }.map(|()| total as u64)
    }

    /// Makes the GPU current on this thread. Its primary context, which is the one that NCCL,
    /// cuBLAS and MPI use, is kept until the process ends.
    pub fn open(self, ordinal: usize) -> Result<Gpu> {
        let mut gpu = Gpu { driver: self, device: self.device(ordinal)?, context: std::ptr::null_mut() };
        // SAFETY: the call writes one handle.
        unsafe { call!(cuDevicePrimaryCtxRetain(&mut gpu.context, gpu.device)) }?;
        gpu.make_current().map(|()| gpu)
    }
}

#[derive(Clone, Copy)]
pub struct Gpu {
    pub driver: Driver,
    device: CUdevice,
    context: CUcontext,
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

    /// Unlike the bus id, this differs between the partitions of one card.
    pub fn uuid(self) -> Result<[u8; 16]> {
        let mut uuid = [0; 16];
        // SAFETY: the call writes one UUID.
        unsafe { call!(cuDeviceGetUuid_v2(&mut uuid, self.device)) }.map(|()| uuid)
    }

    /// The major compute capability: 8 for Ampere, 9 for Hopper.
    pub fn compute_major(self) -> Result<u32> {
        let (mut major, attribute) = (0, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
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
