//! The part of `nccl.h` that is used.

#![allow(non_camel_case_types)]

use std::ffi::{c_char, c_int, c_void};

use crate::model::{DType, ReduceOp};
use crate::sys::cuda::api::CUstream;
use crate::sys::vendor::functions;

pub type ncclResult_t = c_int;
pub type ncclDataType_t = c_int;
pub type ncclRedOp_t = c_int;
pub type ncclScalarResidence_t = c_int;
pub type ncclComm_t = *mut c_void;
pub type ncclWindow_t = *mut c_void;
type ncclConfig_t = c_void;

pub const SUCCESS: ncclResult_t = 0;
pub const REMOTE_ERROR: ncclResult_t = 6;
pub const IN_PROGRESS: ncclResult_t = 7;
pub const SYMMETRIC_WINDOW: c_int = 1;
pub const SCALAR_HOST_IMMEDIATE: ncclScalarResidence_t = 1;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct ncclUniqueId(pub [u8; 128]);

pub fn data_type(dtype: DType) -> ncclDataType_t {
    match dtype {
        DType::Int8 => 0,
        DType::UInt8 => 1,
        DType::Int32 => 2,
        DType::UInt32 => 3,
        DType::Int64 => 4,
        DType::UInt64 => 5,
        DType::Float16 => 6,
        DType::Float32 => 7,
        DType::Float64 => 8,
        DType::BFloat16 => 9,
        DType::Float8E4M3 => 10,
        DType::Float8E5M2 => 11,
    }
}

/// The number one in this type, in the low bytes.
pub fn one(dtype: DType) -> u64 {
    match dtype {
        DType::Float8E4M3 => 0x38,
        DType::Float8E5M2 => 0x3c,
        DType::Float16 => half::f16::ONE.to_bits().into(),
        DType::BFloat16 => half::bf16::ONE.to_bits().into(),
        DType::Float32 => 1f32.to_bits().into(),
        DType::Float64 => 1f64.to_bits(),
        _ => 1,
    }
}

pub fn operator(op: ReduceOp) -> ncclRedOp_t {
    match op {
        ReduceOp::Sum => 0,
        ReduceOp::Prod => 1,
        ReduceOp::Max => 2,
        ReduceOp::Min => 3,
        ReduceOp::Avg => 4,
    }
}

functions!(Version {
    fn ncclGetVersion(*mut c_int) -> ncclResult_t;
});

functions!(Since218 {
    fn ncclGetErrorString(ncclResult_t) -> *const c_char;
    fn ncclGetLastError(ncclComm_t) -> *const c_char;
    fn ncclGetUniqueId(*mut ncclUniqueId) -> ncclResult_t;
    fn ncclCommInitRank(*mut ncclComm_t, c_int, ncclUniqueId, c_int) -> ncclResult_t;
    fn ncclCommSplit(ncclComm_t, c_int, c_int, *mut ncclComm_t, *mut ncclConfig_t) -> ncclResult_t;
    fn ncclCommGetAsyncError(ncclComm_t, *mut ncclResult_t) -> ncclResult_t;
    fn ncclCommDestroy(ncclComm_t) -> ncclResult_t;
    fn ncclCommAbort(ncclComm_t) -> ncclResult_t;
    fn ncclRedOpCreatePreMulSum(*mut ncclRedOp_t, *mut c_void, ncclDataType_t, ncclScalarResidence_t, ncclComm_t) -> ncclResult_t;
    fn ncclRedOpDestroy(ncclRedOp_t, ncclComm_t) -> ncclResult_t;
    fn ncclGroupStart() -> ncclResult_t;
    fn ncclGroupEnd() -> ncclResult_t;
    fn ncclSend(*const c_void, usize, ncclDataType_t, c_int, ncclComm_t, CUstream) -> ncclResult_t;
    fn ncclRecv(*mut c_void, usize, ncclDataType_t, c_int, ncclComm_t, CUstream) -> ncclResult_t;
    fn ncclAllGather(*const c_void, *mut c_void, usize, ncclDataType_t, ncclComm_t, CUstream) -> ncclResult_t;
    fn ncclBroadcast(
        *const c_void, *mut c_void, usize, ncclDataType_t, c_int, ncclComm_t, CUstream
    ) -> ncclResult_t;
    fn ncclAllReduce(
        *const c_void, *mut c_void, usize, ncclDataType_t, ncclRedOp_t, ncclComm_t, CUstream
    ) -> ncclResult_t;
    fn ncclReduceScatter(
        *const c_void, *mut c_void, usize, ncclDataType_t, ncclRedOp_t, ncclComm_t, CUstream
    ) -> ncclResult_t;
    fn ncclReduce(
        *const c_void, *mut c_void, usize, ncclDataType_t, ncclRedOp_t, c_int, ncclComm_t, CUstream
    ) -> ncclResult_t;
});

functions!(Since219 {
    fn ncclMemAlloc(*mut *mut c_void, usize) -> ncclResult_t;
    fn ncclMemFree(*mut c_void) -> ncclResult_t;
    fn ncclCommRegister(ncclComm_t, *mut c_void, usize, *mut *mut c_void) -> ncclResult_t;
    fn ncclCommDeregister(ncclComm_t, *mut c_void) -> ncclResult_t;
});

functions!(Since227 {
    fn ncclCommWindowRegister(ncclComm_t, *mut c_void, usize, *mut ncclWindow_t, c_int) -> ncclResult_t;
    fn ncclCommWindowDeregister(ncclComm_t, ncclWindow_t) -> ncclResult_t;
});

functions!(Since228 {
    fn ncclAlltoAll(*const c_void, *mut c_void, usize, ncclDataType_t, ncclComm_t, CUstream) -> ncclResult_t;
    fn ncclGather(
        *const c_void, *mut c_void, usize, ncclDataType_t, c_int, ncclComm_t, CUstream
    ) -> ncclResult_t;
    fn ncclScatter(
        *const c_void, *mut c_void, usize, ncclDataType_t, c_int, ncclComm_t, CUstream
    ) -> ncclResult_t;
});
