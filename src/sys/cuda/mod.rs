//! The CUDA driver, cuBLAS and NCCL, all loaded at run time.

#[cfg(test)]
mod abi;
mod api;
mod buffer;
mod compare;
pub mod cublas;
mod driver;
mod library;
mod memory;
mod module;
pub mod nccl;
mod spin;
mod stream;

pub use buffer::Buffer;
pub use compare::CompareKernel;
pub use driver::{Driver, Gpu, Startup};
pub use memory::CudaMemory;
pub use spin::SpinKernel;
pub use stream::{Event, Graph, Stream};
