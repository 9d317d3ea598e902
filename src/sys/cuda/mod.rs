//! The CUDA driver, cuBLAS and NCCL, all loaded at run time.

#[cfg(test)]
mod abi;
mod buffer;
pub mod cublas;
mod driver;
mod library;
pub mod nccl;
mod spin;
mod stream;

pub use buffer::{Buffer, CudaMemory};
pub use driver::{Driver, Gpu, Startup};
pub use spin::SpinKernel;
pub use stream::{Event, Graph, Stream};
