//! The part of UCC's C interface that is used, as `ucc.h` of version 1.8 declares it.

use std::ffi::{c_char, c_int, c_uint, c_void};

use crate::model::{DType, ReduceOp};
use crate::sys::vendor::functions;

pub type Pointer = *mut c_void;
pub type Status = c_int;
/// A request starts with its status.
pub type Request = *mut Status;

/// Declares each constant under its C name less `UCC_`, and lists them for the header test.
macro_rules! constants {
    ($($type:ty { $($name:ident = $value:expr,)+ })+) => {
        $($(pub const $name: $type = $value;)+)+
        #[cfg(test)]
        const CONSTANTS: &[(&str, i64)] = &[$($((stringify!($name), $name as i64),)+)+];
    };
}

constants! {
    Status { OK = 0, INPROGRESS = 1, ERR_NO_MESSAGE = -6, }
    c_uint {
        THREAD_SINGLE = 0, MEMORY_TYPE_HOST = 0, MEMORY_TYPE_CUDA = 1, COLLECTIVE_EP_RANGE_CONTIG = 0,
        OP_SUM = 0, OP_PROD = 1, OP_MAX = 2, OP_MIN = 3, OP_AVG = 12,
        COLL_TYPE_ALLGATHER = 1 << 0, COLL_TYPE_ALLREDUCE = 1 << 2, COLL_TYPE_ALLTOALL = 1 << 3,
        COLL_TYPE_ALLTOALLV = 1 << 4, COLL_TYPE_BARRIER = 1 << 5, COLL_TYPE_BCAST = 1 << 6,
        COLL_TYPE_GATHER = 1 << 9, COLL_TYPE_REDUCE = 1 << 11, COLL_TYPE_REDUCE_SCATTER = 1 << 12,
        COLL_TYPE_SCATTERV = 1 << 15,
    }
    u64 {
        LIB_PARAM_FIELD_THREAD_MODE = 1 << 0, CONTEXT_PARAM_FIELD_OOB = 1 << 2,
        TEAM_PARAM_FIELD_EP = 1 << 2, TEAM_PARAM_FIELD_EP_RANGE = 1 << 4, TEAM_PARAM_FIELD_OOB = 1 << 7,
        COLL_ARGS_FIELD_FLAGS = 1 << 0, COLL_ARGS_FIELD_TAG = 1 << 1, COLL_ARGS_FIELD_ACTIVE_SET = 1 << 4,
        COLL_ARGS_FLAG_IN_PLACE = 1 << 0, COLL_ARGS_FLAG_PERSISTENT = 1 << 1,
        COLL_ARGS_FLAG_COUNT_64BIT = 1 << 2, COLL_ARGS_FLAG_DISPLACEMENTS_64BIT = 1 << 3,
        GENERIC_DT_OPS_FIELD_FLAGS = 1 << 0, GENERIC_DT_OPS_FLAG_CONTIG = 1 << 0, GENERIC_DT_OPS_FLAG_REDUCE = 1 << 1,
        DT_INT8 = 0, DT_INT32 = 2 << 3, DT_INT64 = 3 << 3, DT_UINT8 = 5 << 3, DT_UINT32 = 7 << 3,
        DT_UINT64 = 8 << 3, DT_FLOAT16 = 10 << 3, DT_FLOAT32 = 11 << 3, DT_FLOAT64 = 12 << 3,
        DT_BFLOAT16 = 13 << 3,
    }
}

/// The float8 types, which are never reduced, travel as bytes.
pub fn datatype(dtype: DType) -> u64 {
    match dtype {
        DType::Float16 => DT_FLOAT16,
        DType::BFloat16 => DT_BFLOAT16,
        DType::Float32 => DT_FLOAT32,
        DType::Float64 => DT_FLOAT64,
        DType::Int8 => DT_INT8,
        DType::UInt8 | DType::Float8E4M3 | DType::Float8E5M2 => DT_UINT8,
        DType::Int32 => DT_INT32,
        DType::UInt32 => DT_UINT32,
        DType::Int64 => DT_INT64,
        DType::UInt64 => DT_UINT64,
    }
}

pub fn operator(op: ReduceOp) -> c_uint {
    match op {
        ReduceOp::Sum => OP_SUM,
        ReduceOp::Prod => OP_PROD,
        ReduceOp::Min => OP_MIN,
        ReduceOp::Max => OP_MAX,
        ReduceOp::Avg => OP_AVG,
    }
}

#[repr(C)]
#[derive(Default)]
pub struct LibParams {
    pub mask: u64,
    pub thread_mode: c_uint,
    pub unused: [u64; 3],
}

#[repr(C)]
#[derive(Default)]
pub struct OobColl {
    pub allgather: Option<unsafe extern "C" fn(Pointer, Pointer, usize, Pointer, *mut Pointer) -> Status>,
    pub req_test: Option<unsafe extern "C" fn(Pointer) -> Status>,
    pub req_free: Option<unsafe extern "C" fn(Pointer) -> Status>,
    pub coll_info: Pointer,
    pub n_oob_eps: u32,
    pub oob_ep: u32,
}

#[repr(C)]
#[derive(Default)]
pub struct ContextParams {
    pub mask: u64,
    pub unused_types: [c_uint; 2],
    pub oob: OobColl,
    pub unused: [u64; 3],
}

#[repr(C)]
#[derive(Default)]
pub struct TeamParams {
    pub mask: u64,
    pub unused_ordering: [u64; 3],
    pub ep: u64,
    pub ep_list: Pointer,
    pub ep_range: c_uint,
    pub unused_sizes: [u64; 2],
    pub oob: OobColl,
    pub unused: [u64; 12],
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct BufferInfo {
    pub buffer: Pointer,
    pub count: u64,
    pub datatype: u64,
    pub mem_type: c_uint,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct BufferInfoV {
    pub buffer: Pointer,
    pub counts: *const u64,
    pub displacements: *const u64,
    pub datatype: u64,
    pub mem_type: c_uint,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub union Buffer {
    pub info: BufferInfo,
    pub info_v: BufferInfoV,
}

impl Default for Buffer {
    fn default() -> Self {
        Self { info_v: BufferInfoV::default() }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ActiveSet {
    pub start: u64,
    pub stride: i64,
    pub size: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct CollArgs {
    pub mask: u64,
    pub coll_type: c_uint,
    pub src: Buffer,
    pub dst: Buffer,
    pub op: c_uint,
    pub flags: u64,
    pub root: u64,
    pub error_type: c_uint,
    pub tag: u16,
    pub unused_callback: [u64; 4],
    pub active_set: ActiveSet,
    pub unused: [u64; 2],
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct ReduceParams {
    pub mask: u64,
    pub src1: Pointer,
    pub src2: Pointer,
    pub dst: Pointer,
    pub n_vectors: usize,
    pub count: usize,
    pub stride: usize,
    pub unused: [Pointer; 2],
}

#[repr(C)]
#[derive(Default)]
pub struct Reduce {
    pub cb: Option<unsafe extern "C" fn(*const ReduceParams) -> Status>,
    pub cb_ctx: Pointer,
}

#[repr(C)]
#[derive(Default)]
pub struct GenericOps {
    pub mask: u64,
    pub flags: u64,
    pub contig_size: usize,
    pub unused_packing: [usize; 6],
    pub reduce: Reduce,
}

functions!(GenericTypes { fn ucc_dt_create_generic(*const GenericOps, Pointer, *mut u64) -> Status; });

functions! {
    Functions {
        fn ucc_get_version(*mut c_uint, *mut c_uint, *mut c_uint) -> ();
        fn ucc_status_string(Status) -> *const c_char;
        fn ucc_lib_config_release(Pointer) -> ();
        fn ucc_context_config_release(Pointer) -> ();
        fn ucc_lib_config_read(*const c_char, *const c_char, *mut Pointer) -> Status;
        fn ucc_init_version(c_uint, c_uint, *const LibParams, Pointer, *mut Pointer) -> Status;
        fn ucc_finalize(Pointer) -> Status;
        fn ucc_context_config_read(Pointer, *const c_char, *mut Pointer) -> Status;
        fn ucc_context_create(Pointer, *const ContextParams, Pointer, *mut Pointer) -> Status;
        fn ucc_context_progress(Pointer) -> Status;
        fn ucc_context_destroy(Pointer) -> Status;
        fn ucc_team_create_post(*mut Pointer, u32, *const TeamParams, *mut Pointer) -> Status;
        fn ucc_team_create_test(Pointer) -> Status;
        fn ucc_team_destroy(Pointer) -> Status;
        fn ucc_collective_init(*mut CollArgs, *mut Request, Pointer) -> Status;
        fn ucc_collective_post(Request) -> Status;
        fn ucc_collective_finalize(Request) -> Status;
    }
}

functions! {
    /// UCC exports this for its own tools.
    MemoryQuery { fn ucc_mc_available(c_uint) -> Status; }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::vendor::header_check::{assert_in_c, peer};

    #[test]
    #[ignore = "needs UCC's header and a C compiler"]
    fn layouts_and_constants_match_the_header() {
        let mut conditions: Vec<_> =
            CONSTANTS.iter().map(|(name, value)| format!("UCC_{name} == {value}")).collect();
        fn field_size<T, F>(_: fn(&T) -> &F) -> usize {
            size_of::<F>()
        }
        macro_rules! layout {
            ($rust:ty = $c:literal: $($($field:ident).+),+) => {
                conditions.push(format!("sizeof({}) == {}", $c, size_of::<$rust>()));
                $(
                    let (field, offset) = (stringify!($($field).+), std::mem::offset_of!($rust, $($field).+));
                    let size = field_size(|value: &$rust| &value.$($field).+);
                    conditions.push(format!("offsetof({}, {field}) == {offset}", $c));
                    conditions.push(format!("sizeof((({} *)0)->{field}) == {size}", $c));
                )+
            };
        }
        layout!(LibParams = "ucc_lib_params_t": mask, thread_mode);
        layout!(OobColl = "ucc_oob_coll_t": allgather, req_test, req_free, coll_info, n_oob_eps, oob_ep);
        layout!(ContextParams = "ucc_context_params_t": mask, oob);
        layout!(TeamParams = "ucc_team_params_t": mask, ep, ep_range, oob);
        layout!(BufferInfo = "ucc_coll_buffer_info_t": buffer, count, datatype, mem_type);
        layout!(BufferInfoV = "ucc_coll_buffer_info_v_t": buffer, counts, displacements, datatype, mem_type);
        layout!(CollArgs = "ucc_coll_args_t": mask, coll_type, src, dst, op, flags, root, tag,
            active_set.start, active_set.stride, active_set.size);
        layout!(ReduceParams = "ucc_reduce_cb_params_t": src1, src2, dst, n_vectors, count, stride);
        layout!(GenericOps = "ucc_generic_dt_ops_t": mask, flags, contig_size, reduce.cb, reduce.cb_ctx);
        conditions.push("offsetof(ucc_coll_req_t, status) == 0".to_owned());
        conditions.push(format!("sizeof(ucc_status_t) == {}", size_of::<Status>()));
        assert_in_c(
            std::process::Command::new("cc").arg("-I").arg(peer("ucc/include")),
            &["ucc/api/ucc.h"],
            &conditions,
        );
    }
}
