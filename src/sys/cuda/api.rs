//! The part of `cuda.h` that is used. A driver for CUDA 12.0 has all of it.

#![allow(non_camel_case_types)]

use std::ffi::{c_char, c_float, c_int, c_uchar, c_uint, c_ulonglong, c_void};

use crate::sys::vendor::functions;

pub type CUresult = c_int;
pub type CUdevice = c_int;
pub type CUdevice_attribute = c_int;
pub type CUstreamCaptureMode = c_int;
pub type CUdeviceptr = u64;
pub type CUuuid = [u8; 16];
pub type CUcontext = *mut c_void;
pub type CUevent = *mut c_void;
pub type CUfunction = *mut c_void;
pub type CUgraph = *mut c_void;
pub type CUgraphExec = *mut c_void;
pub type CUmodule = *mut c_void;
pub type CUstream = *mut c_void;

/// Declares constants, and lists them for the test that compares them with the header.
macro_rules! constants {
    ($($name:ident: $kind:ty = $value:literal;)+) => {
        $(pub const $name: $kind = $value;)+
        #[cfg(test)]
        pub const CONSTANTS: &[&str] = &[$(concat!(stringify!($name), " == ", $value)),+];
    };
}

constants! {
    CUDA_SUCCESS: CUresult = 0;
    CUDA_ERROR_STUB_LIBRARY: CUresult = 34;
    CUDA_ERROR_NO_DEVICE: CUresult = 100;
    CUDA_ERROR_NOT_READY: CUresult = 600;
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: CUdevice_attribute = 75;
    CU_EVENT_DEFAULT: c_uint = 0;
    CU_EVENT_DISABLE_TIMING: c_uint = 2;
    CU_MEMHOSTALLOC_DEVICEMAP: c_uint = 2;
    CU_STREAM_NON_BLOCKING: c_uint = 1;
    CU_STREAM_CAPTURE_MODE_THREAD_LOCAL: CUstreamCaptureMode = 1;
}

functions!(
    /// What even a driver that is too old has.
    Basics {
        fn cuInit(c_uint) -> CUresult;
        fn cuDriverGetVersion(*mut c_int) -> CUresult;
    }
);

functions!(Api {
    fn cuGetErrorString(CUresult, *mut *const c_char) -> CUresult;
    fn cuDeviceGetCount(*mut c_int) -> CUresult;
    fn cuDeviceGet(*mut CUdevice, c_int) -> CUresult;
    fn cuDeviceGetName(*mut c_char, c_int, CUdevice) -> CUresult;
    fn cuDeviceGetPCIBusId(*mut c_char, c_int, CUdevice) -> CUresult;
    fn cuDeviceGetUuid_v2(*mut CUuuid, CUdevice) -> CUresult;
    fn cuDeviceGetAttribute(*mut c_int, CUdevice_attribute, CUdevice) -> CUresult;
    fn cuDeviceTotalMem_v2(*mut usize, CUdevice) -> CUresult;
    fn cuDevicePrimaryCtxRetain(*mut CUcontext, CUdevice) -> CUresult;
    fn cuCtxSetCurrent(CUcontext) -> CUresult;

    fn cuMemGetInfo_v2(*mut usize, *mut usize) -> CUresult;
    fn cuMemAlloc_v2(*mut CUdeviceptr, usize) -> CUresult;
    fn cuMemFree_v2(CUdeviceptr) -> CUresult;
    fn cuMemHostAlloc(*mut *mut c_void, usize, c_uint) -> CUresult;
    fn cuMemHostGetDevicePointer_v2(*mut CUdeviceptr, *mut c_void, c_uint) -> CUresult;
    fn cuMemFreeHost(*mut c_void) -> CUresult;
    fn cuMemsetD8Async(CUdeviceptr, c_uchar, usize, CUstream) -> CUresult;
    fn cuMemcpyHtoDAsync_v2(CUdeviceptr, *const c_void, usize, CUstream) -> CUresult;
    fn cuMemcpyDtoHAsync_v2(*mut c_void, CUdeviceptr, usize, CUstream) -> CUresult;
    fn cuMemcpyDtoDAsync_v2(CUdeviceptr, CUdeviceptr, usize, CUstream) -> CUresult;

    fn cuStreamCreate(*mut CUstream, c_uint) -> CUresult;
    fn cuStreamDestroy_v2(CUstream) -> CUresult;
    fn cuStreamSynchronize(CUstream) -> CUresult;
    fn cuStreamWaitEvent(CUstream, CUevent, c_uint) -> CUresult;
    fn cuEventCreate(*mut CUevent, c_uint) -> CUresult;
    fn cuEventDestroy_v2(CUevent) -> CUresult;
    fn cuEventRecord(CUevent, CUstream) -> CUresult;
    fn cuEventQuery(CUevent) -> CUresult;
    fn cuEventElapsedTime(*mut c_float, CUevent, CUevent) -> CUresult;

    fn cuModuleLoadData(*mut CUmodule, *const c_void) -> CUresult;
    fn cuModuleUnload(CUmodule) -> CUresult;
    fn cuModuleGetFunction(*mut CUfunction, CUmodule, *const c_char) -> CUresult;
    fn cuLaunchKernel(
        CUfunction, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, CUstream,
        *mut *mut c_void, *mut *mut c_void
    ) -> CUresult;

    fn cuStreamBeginCapture_v2(CUstream, CUstreamCaptureMode) -> CUresult;
    fn cuStreamEndCapture(CUstream, *mut CUgraph) -> CUresult;
    fn cuGraphInstantiateWithFlags(*mut CUgraphExec, CUgraph, c_ulonglong) -> CUresult;
    fn cuGraphUpload(CUgraphExec, CUstream) -> CUresult;
    fn cuGraphLaunch(CUgraphExec, CUstream) -> CUresult;
    fn cuGraphDestroy(CUgraph) -> CUresult;
    fn cuGraphExecDestroy(CUgraphExec) -> CUresult;
});
