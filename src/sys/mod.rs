//! All of the crate's unsafe code, behind safe interfaces.

pub mod buffer;
pub mod cache;
pub mod cgroup;
pub mod cuda;
pub mod device;
pub mod environment;
pub mod gemm;
pub mod host;
pub mod legal;
pub mod mpi;
pub mod pmi;
pub mod polls;
pub mod process;
pub mod recorder;
pub mod reduce;
pub mod shared;
pub mod ucc;
pub mod vendor;
