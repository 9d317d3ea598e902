//! The key-value stores that MPI launchers offer their processes, used to pass one value from the first
//! process to all the others.
//!
//! A launcher counts a process as failed if it connects and then exits without finalizing. None takes a
//! process back reliably once it has, so the connection stays open for a later `MPI_Init`, and is
//! finalized at exit.

mod pmix;
mod wire;

use std::os::fd::RawFd;
use std::sync::OnceLock;
use std::time::Instant;

pub use pmix::hand_over_to_mpi;

use crate::model::Result;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LauncherStore {
    /// Version 1 of PMI's text protocol, on this inherited socket. Hydra and Flux speak it.
    Pmi(RawFd),
    /// The PMIx library of Open MPI's daemon.
    Pmix,
}

impl LauncherStore {
    /// Every process must call this once. The first passes the value, a list with commas and no spaces,
    /// and all get it back, less any items for which the store has no room. It may block past `deadline`.
    pub fn share(self, key: &str, value: Option<&str>, deadline: Instant) -> Result<String> {
        match self {
            Self::Pmi(fd) => wire::share(fd, key, value),
            Self::Pmix => pmix::share(key, value, deadline),
        }
    }
}

/// Exit handlers run last to first, so this one runs after those of an MPI library that is loaded later.
fn at_exit(finalize: impl Fn() + Send + Sync + 'static) {
    static FINALIZE: OnceLock<Box<dyn Fn() + Send + Sync>> = OnceLock::new();
    extern "C" fn run() {
        if let Some(finalize) = FINALIZE.get() {
            finalize();
        }
    }
    if FINALIZE.set(Box::new(finalize)).is_ok() {
        // SAFETY: `run` takes no arguments and stays in memory until the process ends.
        unsafe { libc::atexit(run) };
    }
}
