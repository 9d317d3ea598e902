//! The MPI that the `mpi` crate was built against, in place of one loaded at run time.

use std::ffi::{c_long, c_void};

use mpi::ffi;

use super::Abi;
use crate::model::{Error, Result};
use crate::sys::environment;
use crate::sys::vendor::{SharedLibrary, protect_output_and_signals};

unsafe extern "C" {
    safe fn collbench_mpi_in_place() -> *mut c_void;
    safe fn collbench_mpi_double_int() -> c_long;
    safe fn collbench_mpi_2int() -> c_long;
    safe fn collbench_mpi_minloc() -> c_long;
    safe fn collbench_mpi_maxloc() -> c_long;
}

const HANDLE_BYTES: usize = size_of::<ffi::MPI_Comm>();
const _: () = assert!(
    (HANDLE_BYTES == size_of::<i32>() || HANDLE_BYTES == size_of::<isize>())
        && HANDLE_BYTES == size_of::<ffi::MPI_Datatype>()
        && HANDLE_BYTES == size_of::<ffi::MPI_Op>()
        && HANDLE_BYTES == size_of::<ffi::MPI_Request>()
        && HANDLE_BYTES == size_of::<ffi::MPI_Errhandler>(),
    "this MPI's handles must all be ints or all be pointers"
);

/// Where the functions and constants come from.
pub struct Symbols {
    program: SharedLibrary,
    pub abi: Abi,
}

impl Symbols {
    pub fn find() -> Result<(Self, Vec<String>)> {
        if environment::variable("COLLBENCH_MPI_LIB").is_some() {
            return Err(Error::failure(
                "this collbench was built with linked-mpi and cannot load another MPI; unset COLLBENCH_MPI_LIB",
            ));
        }
        protect_output_and_signals();
        Ok((Self { program: SharedLibrary::program(), abi: Abi::Linked }, Vec::new()))
    }

    pub fn handle_bytes(&self) -> usize {
        HANDLE_BYTES
    }

    /// The functions that not every MPI has cannot be linked by name, so they are looked up.
    pub fn function(&self, name: &str) -> Option<*mut c_void> {
        macro_rules! linked {
            ($($function:ident)+) => {
                [$((stringify!($function), ffi::$function as *mut c_void)),+]
            };
        }
        let linked = linked! {
            MPI_Get_library_version MPI_Init_thread MPI_Finalize MPI_Error_string MPI_Comm_set_errhandler
            MPI_Comm_rank MPI_Comm_size MPI_Comm_split MPI_Comm_free MPI_Op_create MPI_Op_free MPI_Barrier
            MPI_Waitall MPI_Allreduce MPI_Reduce MPI_Reduce_scatter_block MPI_Bcast MPI_Allgather MPI_Gather
            MPI_Scatter MPI_Alltoall MPI_Alltoallv MPI_Send MPI_Recv MPI_Sendrecv MPI_Isend MPI_Irecv
            MPI_Reduce_local MPI_Iprobe MPI_Type_vector MPI_Type_create_indexed_block MPI_Type_create_resized
            MPI_Type_commit
        };
        linked.iter().find(|row| row.0 == name).map(|row| row.1).or_else(|| self.program.address(name))
    }

    pub fn constant(&self, name: &str) -> Option<isize> {
        // SAFETY: these statics are constants that the crate's own C code initialises.
        Some(unsafe {
            match name {
                "MPI_COMM_WORLD" => ffi::RSMPI_COMM_WORLD.0 as isize,
                "MPI_COMM_SELF" => ffi::RSMPI_COMM_SELF.0 as isize,
                "MPI_ERRORS_RETURN" => ffi::RSMPI_ERRORS_RETURN.0 as isize,
                "MPI_FLOAT" => ffi::RSMPI_FLOAT.0 as isize,
                "MPI_DOUBLE" => ffi::RSMPI_DOUBLE.0 as isize,
                "MPI_INT8_T" => ffi::RSMPI_INT8_T.0 as isize,
                "MPI_UINT8_T" => ffi::RSMPI_UINT8_T.0 as isize,
                "MPI_UINT16_T" => ffi::RSMPI_UINT16_T.0 as isize,
                "MPI_INT32_T" => ffi::RSMPI_INT32_T.0 as isize,
                "MPI_UINT32_T" => ffi::RSMPI_UINT32_T.0 as isize,
                "MPI_INT64_T" => ffi::RSMPI_INT64_T.0 as isize,
                "MPI_UINT64_T" => ffi::RSMPI_UINT64_T.0 as isize,
                "MPI_SUM" => ffi::RSMPI_SUM.0 as isize,
                "MPI_PROD" => ffi::RSMPI_PROD.0 as isize,
                "MPI_MIN" => ffi::RSMPI_MIN.0 as isize,
                "MPI_MAX" => ffi::RSMPI_MAX.0 as isize,
                "MPI_DATATYPE_NULL" => ffi::RSMPI_DATATYPE_NULL.0 as isize,
                "MPI_DOUBLE_INT" => collbench_mpi_double_int() as isize,
                "MPI_2INT" => collbench_mpi_2int() as isize,
                "MPI_MINLOC" => collbench_mpi_minloc() as isize,
                "MPI_MAXLOC" => collbench_mpi_maxloc() as isize,
                "MPI_IN_PLACE" => collbench_mpi_in_place() as isize,
                "MPI_STATUS_IGNORE" => ffi::RSMPI_STATUS_IGNORE as isize,
                "MPI_STATUSES_IGNORE" => ffi::RSMPI_STATUSES_IGNORE as isize,
                "MPI_THREAD_SINGLE" => ffi::RSMPI_THREAD_SINGLE as isize,
                _ => return None,
            }
        })
    }
}
