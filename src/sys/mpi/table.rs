//! MPI's functions and constants, typed for handles `H` and counts `C` of the library's own widths.

use std::ffi::{c_char, c_int, c_void};

use super::Symbols;
use crate::model::{DType, Error, ReduceOp, Result};
use crate::sys::vendor::functions;

/// A communicator, datatype, operator, request or error handler: an `int` or a pointer.
pub trait Handle: Copy + Default + TryFrom<isize> + 'static {}
impl Handle for c_int {}
impl Handle for isize {}

/// An `int`, or the `MPI_Count` and `MPI_Aint` of the large-count functions.
pub trait Count: Copy + TryFrom<usize> + 'static {}
impl Count for c_int {}
impl Count for i64 {}

pub type Address = *mut c_void;
pub type UserFunction = unsafe extern "C" fn(Address, Address, *mut c_int, Address);

functions!(CudaQuery { fn MPIX_Query_cuda_support() -> c_int; });

functions! {
    /// The functions that never need a large count.
    Basics<H> {
        fn MPI_Init_thread(*mut c_int, Address, c_int, *mut c_int) -> c_int;
        fn MPI_Finalize() -> c_int;
        fn MPI_Error_string(c_int, *mut c_char, *mut c_int) -> c_int;
        fn MPI_Comm_set_errhandler(H, H) -> c_int;
        fn MPI_Comm_rank(H, *mut c_int) -> c_int;
        fn MPI_Comm_size(H, *mut c_int) -> c_int;
        fn MPI_Comm_split(H, c_int, c_int, *mut H) -> c_int;
        fn MPI_Comm_free(*mut H) -> c_int;
        fn MPI_Op_create(UserFunction, c_int, *mut H) -> c_int;
        fn MPI_Op_free(*mut H) -> c_int;
        fn MPI_Reduce_local(Address, Address, c_int, H, H) -> c_int;
        fn MPI_Barrier(H) -> c_int;
        fn MPI_Iprobe(c_int, c_int, H, *mut c_int, Address) -> c_int;
        fn MPI_Waitall(c_int, *mut H, Address) -> c_int;
    }
}

functions! {
    /// The functions that move data. MPI-4 has each again with large counts, as `NAME_c`.
    Transfers<H, C> {
        fn MPI_Allreduce(Address, Address, C, H, H, H) -> c_int;
        fn MPI_Reduce(Address, Address, C, H, H, c_int, H) -> c_int;
        fn MPI_Reduce_scatter_block(Address, Address, C, H, H, H) -> c_int;
        fn MPI_Bcast(Address, C, H, c_int, H) -> c_int;
        fn MPI_Allgather(Address, C, H, Address, C, H, H) -> c_int;
        fn MPI_Gather(Address, C, H, Address, C, H, c_int, H) -> c_int;
        fn MPI_Scatter(Address, C, H, Address, C, H, c_int, H) -> c_int;
        fn MPI_Alltoall(Address, C, H, Address, C, H, H) -> c_int;
        fn MPI_Alltoallv(Address, *const C, *const C, H, Address, *const C, *const C, H, H) -> c_int;
        fn MPI_Send(Address, C, H, c_int, c_int, H) -> c_int;
        fn MPI_Recv(Address, C, H, c_int, c_int, H, Address) -> c_int;
        fn MPI_Sendrecv(Address, C, H, c_int, c_int, Address, C, H, c_int, c_int, H, Address) -> c_int;
        fn MPI_Isend(Address, C, H, c_int, c_int, H, *mut H) -> c_int;
        fn MPI_Irecv(Address, C, H, c_int, c_int, H, *mut H) -> c_int;
    }
}

functions! {
    /// The functions that make derived datatypes.
    Datatypes<H> {
        fn MPI_Type_vector(c_int, c_int, c_int, H, *mut H) -> c_int;
        fn MPI_Type_create_indexed_block(c_int, c_int, *const c_int, H, *mut H) -> c_int;
        fn MPI_Type_create_resized(H, isize, isize, *mut H) -> c_int;
        fn MPI_Type_commit(*mut H) -> c_int;
    }
}

pub struct Table<H> {
    symbols: Symbols,
    pub basics: Basics<H>,
    pub transfers: Transfers<H, c_int>,
    pub large_transfers: Option<Transfers<H, i64>>,
}

impl<H: Handle> Table<H> {
    pub fn new(symbols: Symbols) -> Result<Self> {
        assert_eq!(symbols.handle_bytes(), size_of::<H>());
        let has_wide_addresses = size_of::<isize>() == size_of::<i64>();
        let large = |name: &str| symbols.function(&format!("{name}_c")).filter(|_| has_wide_addresses);
        let too_old = |why| Error::failure(format!("the MPI library does not implement MPI-3: {why}"));
        Ok(Self {
            basics: Basics::bind(|name| symbols.function(name)).map_err(too_old)?,
            transfers: Transfers::bind(|name| symbols.function(name)).map_err(too_old)?,
            large_transfers: Transfers::bind(large).ok(),
            symbols,
        })
    }

    pub fn symbol(&self, name: &str) -> Option<Address> {
        self.symbols.function(name)
    }

    /// The address of every function that may be called.
    pub fn addresses(&self) -> Vec<Address> {
        let large = self.large_transfers.map(|large| large.addresses()).unwrap_or_default();
        [self.basics.addresses(), self.transfers.addresses(), large].concat()
    }

    /// A handle or an `int`.
    pub fn constant<T: TryFrom<isize>>(&self, name: &str) -> Result<T> {
        let value = self.symbols.constant(name).and_then(|value| value.try_into().ok());
        value.ok_or_else(|| Error::failure(format!("the MPI library lacks {name}")))
    }

    /// A constant such as `MPI_IN_PLACE`.
    pub fn pointer(&self, name: &str) -> Result<Address> {
        self.constant::<isize>(name).map(|value| value as Address)
    }

    /// The types that MPI lacks travel as unsigned integers of their size.
    pub fn datatype(&self, dtype: DType) -> Result<H> {
        self.constant(match dtype {
            DType::Float16 | DType::BFloat16 => "MPI_UINT16_T",
            DType::Float32 => "MPI_FLOAT",
            DType::Float64 => "MPI_DOUBLE",
            DType::Int8 => "MPI_INT8_T",
            DType::UInt8 | DType::Float8E4M3 | DType::Float8E5M2 => "MPI_UINT8_T",
            DType::Int32 => "MPI_INT32_T",
            DType::UInt32 => "MPI_UINT32_T",
            DType::Int64 => "MPI_INT64_T",
            DType::UInt64 => "MPI_UINT64_T",
        })
    }

    /// An average starts as a sum.
    pub fn builtin_operator(&self, op: ReduceOp) -> Result<H> {
        self.constant(match op {
            ReduceOp::Sum | ReduceOp::Avg => "MPI_SUM",
            ReduceOp::Prod => "MPI_PROD",
            ReduceOp::Min => "MPI_MIN",
            ReduceOp::Max => "MPI_MAX",
        })
    }
}
