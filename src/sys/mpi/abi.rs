//! An MPI loaded at run time, and the constants of the three binary interfaces that it may have.

use std::ffi::{c_int, c_void};

use super::{Abi, describe, search};
use crate::model::{Error, Result};
use crate::sys::vendor::{SharedLibrary, functions};

functions!(AbiQuery { fn MPI_Abi_get_version(*mut c_int, *mut c_int) -> c_int; });

#[derive(Clone, Copy)]
enum Value {
    Number(isize),
    AddressOf(&'static str),
}
use Value::{AddressOf, Number};

/// Each constant's name, and its value in Open MPI, in MPICH and in the MPI-5 standard.
const CONSTANTS: &[(&str, Value, isize, isize)] = &[
    ("MPI_COMM_WORLD", AddressOf("ompi_mpi_comm_world"), 0x4400_0000, 0x101),
    ("MPI_COMM_SELF", AddressOf("ompi_mpi_comm_self"), 0x4400_0001, 0x102),
    ("MPI_ERRORS_RETURN", AddressOf("ompi_mpi_errors_return"), 0x5400_0001, 0x143),
    ("MPI_FLOAT", AddressOf("ompi_mpi_float"), 0x4c00_040a, 0x210),
    ("MPI_DOUBLE", AddressOf("ompi_mpi_double"), 0x4c00_080b, 0x214),
    ("MPI_INT8_T", AddressOf("ompi_mpi_int8_t"), 0x4c00_0137, 0x240),
    ("MPI_UINT8_T", AddressOf("ompi_mpi_uint8_t"), 0x4c00_013b, 0x241),
    ("MPI_UINT16_T", AddressOf("ompi_mpi_uint16_t"), 0x4c00_023c, 0x249),
    ("MPI_INT32_T", AddressOf("ompi_mpi_int32_t"), 0x4c00_0439, 0x250),
    ("MPI_UINT32_T", AddressOf("ompi_mpi_uint32_t"), 0x4c00_043d, 0x251),
    ("MPI_INT64_T", AddressOf("ompi_mpi_int64_t"), 0x4c00_083a, 0x258),
    ("MPI_UINT64_T", AddressOf("ompi_mpi_uint64_t"), 0x4c00_083e, 0x259),
    ("MPI_DOUBLE_INT", AddressOf("ompi_mpi_double_int"), 0x8c00_0001_u32 as i32 as isize, 0x229),
    ("MPI_2INT", AddressOf("ompi_mpi_2int"), 0x4c00_0816, 0x22b),
    ("MPI_DATATYPE_NULL", AddressOf("ompi_mpi_datatype_null"), 0x0c00_0000, 0x200),
    ("MPI_SUM", AddressOf("ompi_mpi_op_sum"), 0x5800_0003, 0x21),
    ("MPI_PROD", AddressOf("ompi_mpi_op_prod"), 0x5800_0004, 0x24),
    ("MPI_MIN", AddressOf("ompi_mpi_op_min"), 0x5800_0002, 0x22),
    ("MPI_MAX", AddressOf("ompi_mpi_op_max"), 0x5800_0001, 0x23),
    ("MPI_MINLOC", AddressOf("ompi_mpi_op_minloc"), 0x5800_000b, 0x38),
    ("MPI_MAXLOC", AddressOf("ompi_mpi_op_maxloc"), 0x5800_000c, 0x39),
    ("MPI_IN_PLACE", Number(1), -1, 1),
    ("MPI_STATUS_IGNORE", Number(0), 1, 0),
    ("MPI_STATUSES_IGNORE", Number(0), 1, 0),
    ("MPI_THREAD_SINGLE", Number(0), 0, 0),
];

/// The libraries that keep MPICH's binary interface, as their version strings name them.
const MPICH_FAMILY: [&str; 4] = ["MPICH", "Intel(R) MPI", "MVAPICH", "ParaStation"];

impl Abi {
    fn of(library: &SharedLibrary, version: &str) -> Option<Self> {
        // MPICH 5's ordinary library has this function too, and answers -1.
        let standard = AbiQuery::bind(|name| library.address(name)).is_ok_and(|query| {
            let (mut major, mut minor) = (-1, -1);
            // SAFETY: this is the standard's signature, and the call is allowed before `MPI_Init`.
            unsafe { (query.MPI_Abi_get_version)(&mut major, &mut minor) == 0 && major == 1 }
        });
        if standard {
            Some(Self::Standard)
        } else if library.address("ompi_mpi_comm_world").is_some() {
            Some(Self::OpenMpi)
        } else {
            MPICH_FAMILY.iter().any(|name| version.contains(name)).then_some(Self::Mpich)
        }
    }

    fn value(self, name: &str) -> Option<Value> {
        let &(_, open_mpi, mpich, standard) = CONSTANTS.iter().find(|row| row.0 == name)?;
        Some(match self {
            Self::OpenMpi => open_mpi,
            Self::Mpich => Number(mpich),
            Self::Standard => Number(standard),
            Self::Linked => return None,
        })
    }

    fn handle_bytes(self) -> usize {
        if self == Self::Mpich { size_of::<c_int>() } else { size_of::<isize>() }
    }
}

/// Where the functions and constants come from.
pub struct Symbols {
    library: SharedLibrary,
    pub abi: Abi,
}

impl Symbols {
    /// Returns the warnings of the search too.
    pub fn find() -> Result<(Self, Vec<String>)> {
        search::load(|library| {
            let version = describe::library_version(|name| library.address(name))
                .ok_or_else(|| Error::failure("it is not an MPI-3 library"))?;
            let abi = Abi::of(&library, &version).ok_or_else(|| {
                Error::failure(format!(
                    "it is {}, whose ABI is unknown and needs a collbench built with --features linked-mpi",
                    describe::headline(&version)
                ))
            })?;
            Ok(Self { library, abi })
        })
    }

    pub fn handle_bytes(&self) -> usize {
        self.abi.handle_bytes()
    }

    pub fn function(&self, name: &str) -> Option<*mut c_void> {
        self.library.address(name)
    }

    pub fn constant(&self, name: &str) -> Option<isize> {
        match self.abi.value(name)? {
            Number(number) => Some(number),
            AddressOf(symbol) => self.library.address(symbol).map(|address| address as isize),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::sys::vendor::header_check::{assert_in_c, peer};

    fn check(abi: Abi, compiler: &mut Command, header: &str) {
        let constant = |&(name, ..): &(&str, _, _, _)| match abi.value(name).unwrap() {
            Number(number) => format!("(long){name} == {number}"),
            AddressOf(symbol) => format!("(void *){name} == (void *)&{symbol}"),
        };
        let mut conditions: Vec<String> = CONSTANTS.iter().map(constant).collect();
        for handle in ["Comm", "Datatype", "Op", "Request", "Errhandler"] {
            conditions.push(format!("sizeof(MPI_{handle}) == {}", abi.handle_bytes()));
        }
        for integer in ["Count", "Aint"] {
            conditions.push(format!("sizeof(MPI_{integer}) == {}", size_of::<i64>()));
        }
        for text in ["LIBRARY_VERSION", "ERROR"] {
            conditions.push(format!("MPI_MAX_{text}_STRING < {}", describe::TEXT_BYTES));
        }
        assert_in_c(compiler, &[header], &conditions);
    }

    #[test]
    #[ignore = "needs the headers of Open MPI, MPICH and MPICH 5"]
    fn constants_match_the_headers() {
        check(Abi::OpenMpi, &mut Command::new("mpicc.openmpi"), "mpi.h");
        check(Abi::Mpich, &mut Command::new("mpicc.mpich"), "mpi.h");
        for (abi, header) in [(Abi::Mpich, "mpi.h"), (Abi::Standard, "mpi_abi.h")] {
            check(abi, Command::new("cc").arg("-I").arg(peer("mpich5/include")), header);
        }
    }
}
