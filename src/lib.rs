//! Collective-communication benchmarks. The product is the `collbench` binary; the library offers
//! only [`gloo`], a way for a Rust program to join a PyTorch process group.

mod backend;
mod cli;
mod commands;
mod experiment;
#[cfg(feature = "unstable-internals")]
#[doc(hidden)]
pub mod internals;
mod io;
mod job;
mod measure;
mod model;
#[cfg(test)]
#[path = "../tests/players/mod.rs"]
mod players;
mod results;
mod series;
#[allow(unsafe_code)]
mod sys;
mod trace;

pub use backend::native::process_group as gloo;
#[doc(hidden)]
pub use cli::main;
pub use model::Error;
