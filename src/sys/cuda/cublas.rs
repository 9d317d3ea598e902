//! Matrix products through cuBLAS.

#![allow(non_camel_case_types)]

use std::ffi::{c_char, c_int, c_void};

use super::api::CUstream;
use super::driver::text;
use super::library::{OPEN_FLAGS, candidates};
use super::{Buffer, Gpu, Stream};
use crate::model::{Error, Matmul, MatmulType, Result};
use crate::sys::vendor::{Search, functions};

type cublasHandle_t = *mut c_void;
type cublasStatus_t = c_int;
type cublasOperation_t = c_int;
type cudaDataType = c_int;
type cublasComputeType_t = c_int;
type cublasGemmAlgo_t = c_int;

pub(super) const SUCCESS: cublasStatus_t = 0;
pub(super) const NOT_TRANSPOSED: cublasOperation_t = 0;
pub(super) const DEFAULT_ALGORITHM: cublasGemmAlgo_t = -1;

/// How the matrices are stored and multiplied. Sums are always float32, as in PyTorch.
pub(super) fn formats(dtype: MatmulType) -> (cudaDataType, cublasComputeType_t) {
    match dtype {
        MatmulType::Float32 => (0, 68),
        MatmulType::Tf32 => (0, 77),
        MatmulType::Float16 => (2, 68),
        MatmulType::BFloat16 => (14, 68),
    }
}

functions!(Api {
    fn cublasCreate_v2(*mut cublasHandle_t) -> cublasStatus_t;
    fn cublasDestroy_v2(cublasHandle_t) -> cublasStatus_t;
    fn cublasSetStream_v2(cublasHandle_t, CUstream) -> cublasStatus_t;
    fn cublasGetStatusString(cublasStatus_t) -> *const c_char;
    fn cublasGemmEx(
        cublasHandle_t, cublasOperation_t, cublasOperation_t, c_int, c_int, c_int,
        *const c_void, *const c_void, cudaDataType, c_int, *const c_void, cudaDataType, c_int,
        *const c_void, *mut c_void, cudaDataType, c_int, cublasComputeType_t, cublasGemmAlgo_t
    ) -> cublasStatus_t;
});

impl Api {
    fn check(&self, call: &str, status: cublasStatus_t) -> Result<()> {
        if status == SUCCESS {
            return Ok(());
        }
        // SAFETY: the call returns a static string.
        let description = unsafe { text((self.cublasGetStatusString)(status)) };
        Err(Error::failure(format!("{call} failed: {description} (cuBLAS status {status})")))
    }
}

/// A cuBLAS handle that enqueues on one stream, which must outlive its products.
pub struct Blas {
    api: Api,
    handle: cublasHandle_t,
}

// SAFETY: a handle may move between threads, and this type is not `Sync`.
unsafe impl Send for Blas {}

impl Blas {
    pub fn new(gpu: Gpu, stream: &Stream) -> Result<Self> {
        let wheel_files = ["nvidia/cu13/lib/libcublas.so.13", "nvidia/cublas/lib/libcublas.so.12"];
        let search = Search {
            title: "cuBLAS",
            setting: "COLLBENCH_CUBLAS_LIB",
            flags: OPEN_FLAGS,
            remedy: "install the CUDA toolkit, or nvidia-cublas-cu12 with pip",
        };
        // cuBLAS 13 loads under a CUDA 12 driver, but cannot run.
        let usable = &wheel_files[usize::from(gpu.driver.cuda_major() < 13)..];
        let api = search.find(candidates(usable), |library| Api::bind(|name| library.address(name)))?;
        gpu.make_current()?;
        let mut handle = std::ptr::null_mut();
        // SAFETY: the call writes one handle.
        api.check("cublasCreate", unsafe { (api.cublasCreate_v2)(&mut handle) })?;
        let blas = Self { api, handle };
        // SAFETY: both handles are alive.
        blas.api.check("cublasSetStream", unsafe { (blas.api.cublasSetStream_v2)(handle, stream.0) })?;
        Ok(blas)
    }

    /// Enqueues `product = left × right`, all column-major.
    pub fn multiply(&self, shape: &Matmul, [left, right, product]: &[Buffer; 3]) -> Result<()> {
        let [Ok(m), Ok(n), Ok(k)] = [shape.m, shape.n, shape.k].map(c_int::try_from) else {
            return Err(Error::usage(format!("a side of a matrix can be at most {}", c_int::MAX)));
        };
        let element = if matches!(shape.dtype, MatmulType::Float32 | MatmulType::Tf32) { 4 } else { 2 };
        let left = left.pointer(0, shape.m * shape.k * element)?;
        let right = right.pointer(0, shape.k * shape.n * element)?;
        let product = product.pointer(0, shape.m * shape.n * element)?;
        let (stored, computed) = formats(shape.dtype);
        let (alpha, beta) = (1.0f32, 0.0f32);
        // SAFETY: each matrix was checked to lie in its buffer. The scalars are float32, as both
        // compute types require, and are read before the call returns.
        let status = unsafe {
            (self.api.cublasGemmEx)(
                self.handle,
                NOT_TRANSPOSED,
                NOT_TRANSPOSED,
                m,
                n,
                k,
                (&raw const alpha).cast(),
                left,
                stored,
                m,
                right,
                stored,
                k,
                (&raw const beta).cast(),
                product,
                stored,
                m,
                computed,
                DEFAULT_ALGORITHM,
            )
        };
        self.api.check("cublasGemmEx", status)
    }
}

impl Drop for Blas {
    fn drop(&mut self) {
        // SAFETY: the handle is not used again, and the call waits for the GPU first.
        unsafe { (self.api.cublasDestroy_v2)(self.handle) };
    }
}
