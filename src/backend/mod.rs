//! What a backend must supply. The registry lists them.

mod algorithm;
mod align;
pub mod blocking;
pub mod device;
mod entry;
mod marks;
mod mpi;
pub mod native;
mod nccl;
mod python;
mod registry;
mod spot;
#[cfg(test)]
mod tests;
mod ucc;
mod vendor;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

pub use algorithm::Algorithm;
pub use entry::{Entry, Switch};
pub use python::plugin::{Loading, PluginSource};
pub use registry::BackendKind;
pub use spot::Spot;

use crate::job::control::Control;
use crate::model::{
    BackendInfo, Case, DeviceKind, Kernel, KernelId, OperationId, Pages, Place, Program, Progress, Register,
    Result, Side,
};

/// An open backend on one rank. Every rank makes the same calls in the same order, apart from
/// those that access a buffer, which are local.
pub trait Backend {
    fn info(&self) -> BackendInfo;

    /// Why the library that was loaded cannot run a case that [`Entry::declines`] let through.
    fn declines(&self, _case: &Case) -> Option<String> {
        None
    }

    /// Memory that a prepared case needs on this rank beyond its layout.
    fn scratch_bytes(&self, _case: &Case) -> usize {
        0
    }

    /// Whether programs may give each [`Case::stream`] a lane of its own.
    fn has_streams(&self) -> bool {
        false
    }

    /// Free memory of this rank's GPU; `None` on the CPU.
    fn free_device_bytes(&mut self) -> Result<Option<u64>> {
        Ok(None)
    }

    /// Comes once, before the first `prepare`, with the most that any experiment's buffers will hold.
    fn reserve(&mut self, _bytes: usize) -> Result<()> {
        Ok(())
    }

    /// Allocates the buffers and does all set-up. `Step::Refill` covers the input with copies of
    /// `tile`, which is a whole number of elements.
    fn prepare(&mut self, case: &Case, tile: &[u8]) -> Result<Prepared>;
    fn prepare_kernel(&mut self, kernel: &Kernel) -> Result<KernelId>;

    /// Untimed access to an operation's buffers. In place, the two sides overlap.
    fn write(&mut self, operation: OperationId, side: Side, offset: usize, bytes: &[u8]) -> Result<()>;
    fn read(&mut self, operation: OperationId, side: Side, offset: usize, bytes: &mut [u8]) -> Result<()>;

    /// Copies the first `period` bytes of a range over the rest of it, if the device can do that itself.
    fn repeat(&mut self, _: OperationId, _: Side, _: Range<usize>, _period: usize) -> Result<bool> {
        Ok(false)
    }

    /// Whether the device has itself found a range to consist of copies of its first `period` bytes.
    fn repeats(&mut self, _: OperationId, _: Side, _: Range<usize>, _period: usize) -> Result<bool> {
        Ok(false)
    }

    /// Plays the program, waits for all of it, and returns the time of each mark of each pass, in
    /// nanoseconds. Only differences within one pass have a meaning.
    fn execute(&mut self, program: &Program, passes: usize) -> Result<Vec<u64>>;

    /// Executes the program with spot checks, which are in ascending order of operation. Here they
    /// come once, around all the passes. A backend that can reach its buffers between passes makes
    /// them around each.
    fn execute_checked(&mut self, program: &Program, passes: usize, spots: &[Spot]) -> Result<Vec<u64>> {
        spot::around_all_passes(self, program, passes, spots)
    }

    /// What a reader should know about the programs executed since this was last asked.
    fn take_warnings(&mut self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// The host's mean time to queue one call of the last program, where calls return before they are done.
    fn launch_time(&self) -> Option<Duration> {
        None
    }

    /// The process that does this rank's timed work, if it is not the rank itself.
    fn worker_pid(&self) -> Option<u32> {
        None
    }

    /// What the library has said of itself so far.
    fn disclosure(&self) -> Option<Disclosure> {
        None
    }

    /// Frees every operation and matmul. Their numbering starts again.
    fn release(&mut self) -> Result<()>;

    /// An orderly end. After a fault the backend is leaked instead, as its buffers may be in flight.
    fn close(self: Box<Self>) -> Result<()>;
}

/// NCCL's log on one rank, and the variables that are in force there.
#[derive(Default)]
pub struct Disclosure {
    pub log: String,
    pub settings: std::collections::BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Prepared {
    pub operation: OperationId,
    pub algorithm: Algorithm,
    /// The element type that crosses the wire, where it is not the case's own.
    pub wire_dtype: Option<String>,
    /// What a reader of the result should know about how the case runs.
    pub warnings: Vec<String>,
}

impl Prepared {
    pub fn new(operation: OperationId, algorithm: Algorithm) -> Self {
        Self { operation, algorithm, wire_dtype: None, warnings: Vec::new() }
    }
}

/// The settings that only some backends act on.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Tuning {
    /// Forces one of [`Entry::algorithms`].
    pub algorithm: Option<String>,
    pub cuda_graph: bool,
    /// Puts the buffers being measured in shared memory.
    pub shared_buffers: bool,
    pub register: Option<Register>,
    pub pages: Pages,
    /// The bytes between the start of a page and each host buffer, which follow from `--like`.
    #[serde(skip)]
    pub host_offset: usize,
    /// Whether every timed call finds its input newly written, which follows from the method.
    #[serde(skip)]
    pub rewrites_inputs: bool,
    /// Whether a GPU's stream is held while each timed call is queued, so that the host's time is not counted.
    #[serde(skip)]
    pub hides_launches: bool,
    /// The most calls in one graph. This field and those below are set only by `nccl-tests`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub graph_calls: Option<usize>,
    /// How many consecutive calls are made as one group.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub aggregate: Option<usize>,
    /// The GPUs that the ranks of a host take in turn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpus: Option<Range<usize>>,
    /// Whether the host waits for each call and times it, which follows from `-z`.
    #[serde(skip)]
    pub blocking: bool,
    /// Whether a mark follows each call of a burst, which follows from `-I`.
    #[serde(skip)]
    pub marks_each_call: bool,
    /// Whether the host's time to queue each call is taken, which follows from `-C`.
    #[serde(skip)]
    pub times_launches: bool,
    /// The elements by which every buffer is moved off its alignment.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unalign: Option<usize>,
    /// Whether a sum first multiplies each input, by one.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub premultiplied: bool,
    /// Whether an all_gather is made of messages along the edges of a hypercube.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub hypercube: bool,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            algorithm: None,
            cuda_graph: false,
            shared_buffers: false,
            register: None,
            pages: Pages::Normal,
            host_offset: 0,
            rewrites_inputs: false,
            hides_launches: false,
            graph_calls: None,
            aggregate: None,
            gpus: None,
            blocking: false,
            marks_each_call: false,
            times_launches: false,
            unalign: None,
            premultiplied: false,
            hypercube: false,
        }
    }
}

/// What a backend is opened with.
#[derive(Clone)]
pub struct Context {
    /// That of its [`Entry`].
    pub name: &'static str,
    pub loading: Loading,
    pub place: Place,
    /// It serves the set-up, and is never on the measured path.
    pub control: Arc<Control>,
    pub progress: Arc<Progress>,
    /// One of [`Entry::devices`].
    pub device: DeviceKind,
    pub timeout: Duration,
    /// This host has more busy threads than cores, so a waiting rank must give up its CPU.
    pub crowded: bool,
    pub tuning: Tuning,
}
