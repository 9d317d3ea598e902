//! Streams, events and graphs.

use std::ffi::c_uint;
use std::ptr::null_mut;

use super::Gpu;
use super::api::*;
use super::driver::{api, call, check};
use crate::model::Result;

/// A queue of GPU work that never waits for the default stream.
pub struct Stream(pub(super) CUstream);

// SAFETY: a stream belongs to its context, not to a thread.
unsafe impl Send for Stream {}

impl Stream {
    pub fn new(gpu: Gpu) -> Result<Self> {
        gpu.make_current()?;
        let mut stream = null_mut();
        // SAFETY: the call writes one handle.
        unsafe { call!(cuStreamCreate(&mut stream, CU_STREAM_NON_BLOCKING)) }?;
        Ok(Self(stream))
    }

    /// This cannot be interrupted, so it is only for work that does not depend on another rank.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the handle lives as long as `self`.
        unsafe { call!(cuStreamSynchronize(self.0)) }
    }

    pub fn record(&self, event: &Event) -> Result<()> {
        // SAFETY: both handles are alive.
        unsafe { call!(cuEventRecord(event.0, self.0)) }
    }

    /// Holds later work until the event's latest recording is reached.
    pub fn wait_for(&self, event: &Event) -> Result<()> {
        // SAFETY: both handles are alive.
        unsafe { call!(cuStreamWaitEvent(self.0, event.0, 0)) }
    }

    /// Turns what `enqueue` puts on this stream into a graph, without running it. The graph is uploaded
    /// now, which would otherwise slow its first launch.
    pub fn capture(&self, enqueue: impl FnOnce() -> Result<()>) -> Result<Graph> {
        // NCCL's own threads make calls that a global capture would forbid.
        let mode = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: the handle is alive.
        unsafe { call!(cuStreamBeginCapture_v2(self.0, mode)) }?;
        let enqueued = enqueue();
        let (mut template, mut graph) = (null_mut(), null_mut());
        // SAFETY: each handle is used only after the call that makes it has succeeded, and an
        // instantiated graph does not need its template.
        unsafe {
            enqueued.and(call!(cuStreamEndCapture(self.0, &mut template)))?;
            let instantiated = call!(cuGraphInstantiateWithFlags(&mut graph, template, 0));
            instantiated.and(call!(cuGraphDestroy(template)))?;
        }
        let graph = Graph(graph);
        // SAFETY: both handles are alive.
        unsafe { call!(cuGraphUpload(graph.0, self.0)) }.map(|()| graph)
    }

    pub fn replay(&self, graph: &Graph) -> Result<()> {
        // SAFETY: both handles are alive.
        unsafe { call!(cuGraphLaunch(graph.0, self.0)) }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: the handle is not used again, and the driver lets queued work finish.
        let _ = unsafe { call!(cuStreamDestroy_v2(self.0)) };
    }
}

pub struct Event(CUevent);

impl Event {
    pub fn timed(gpu: Gpu) -> Result<Self> {
        Self::new(gpu, CU_EVENT_DEFAULT)
    }

    /// Such an event is cheaper for the stream, as it takes no time stamp.
    pub fn untimed(gpu: Gpu) -> Result<Self> {
        Self::new(gpu, CU_EVENT_DISABLE_TIMING)
    }

    fn new(gpu: Gpu, flags: c_uint) -> Result<Self> {
        gpu.make_current()?;
        let mut event = null_mut();
        // SAFETY: the call writes one handle.
        unsafe { call!(cuEventCreate(&mut event, flags)) }.map(|()| Self(event))
    }

    /// An event that was never recorded counts as reached.
    pub fn is_reached(&self) -> Result<bool> {
        // SAFETY: the handle is alive.
        match unsafe { (api().cuEventQuery)(self.0) } {
            CUDA_ERROR_NOT_READY => Ok(false),
            status => check("work on the GPU", status).map(|()| true),
        }
    }

    /// The driver gives a float32, so this has seven significant digits.
    pub fn nanoseconds_since(&self, earlier: &Self) -> Result<u64> {
        let mut milliseconds = 0.0;
        // SAFETY: both handles are alive, and the call writes one float.
        unsafe { call!(cuEventElapsedTime(&mut milliseconds, earlier.0, self.0)) }?;
        Ok((f64::from(milliseconds) * 1e6).round() as u64)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the handle is not used again, and a pending event is freed once it is reached.
        let _ = unsafe { call!(cuEventDestroy_v2(self.0)) };
    }
}

/// Captured launches. NCCL cannot free a communicator while a graph refers to it.
pub struct Graph(CUgraphExec);

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: the handle is not used again, and a running graph is freed once it ends.
        let _ = unsafe { call!(cuGraphExecDestroy(self.0)) };
    }
}
