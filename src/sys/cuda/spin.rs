//! A one-thread kernel that keeps a stream busy, for a set time or until the host lets it go.

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::module::Module;
use super::{Gpu, Stream};
use crate::model::Result;

/// The module's words: the gates that the host has opened, and those that have opened by themselves.
const OPENED: usize = 0;
const EXPIRED: usize = 1;

pub struct SpinKernel {
    module: Module,
    closed: u64,
}

impl SpinKernel {
    /// A launch may wait for the GPU, to load a kernel or for room in the queue. Behind a gate that
    /// only the host could open, that would be a deadlock, so a gate opens by itself after this long.
    pub const LONGEST_GATE: Duration = Duration::from_millis(100);

    pub fn new(gpu: Gpu) -> Result<Self> {
        Ok(Self { module: Module::load(gpu, concat!(include_str!("spin.ptx"), "\0"), c"spin")?, closed: 0 })
    }

    /// Later work on the stream waits for [`Self::open_gate`].
    pub fn close_gate(&mut self, stream: &Stream) -> Result<()> {
        self.closed += 1;
        self.launch(stream, self.closed, Self::LONGEST_GATE.as_nanos() as u64)
    }

    pub fn open_gate(&self) {
        self.module.words()[OPENED].store(self.closed, Ordering::SeqCst);
    }

    /// Counts the gates that have opened by themselves since the last call. The streams must be idle.
    pub fn take_expired(&self) -> u64 {
        self.module.words()[EXPIRED].swap(0, Ordering::SeqCst)
    }

    pub fn delay(&self, stream: &Stream, nanoseconds: u64) -> Result<()> {
        self.launch(stream, u64::MAX, nanoseconds)
    }

    fn launch(&self, stream: &Stream, ticket: u64, limit_ns: u64) -> Result<()> {
        // SAFETY: these are the parameters in spin.ptx, which touches only the module's own words.
        unsafe { self.module.launch(stream, [1, 1], [self.module.words_on_gpu, ticket, limit_ns]) }
    }
}
