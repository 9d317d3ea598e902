//! How the host waits for the GPU, and notices that it never will finish.

use std::time::{Duration, Instant};

use super::communicators::Communicators;
use crate::backend::Context;
use crate::job::output_is_paused;
use crate::model::{Error, Result};
use crate::sys::cuda::nccl::AsyncError;

/// A sleep could let a queue of short launches run dry, and would start the ranks' next pass at
/// different times. So a wait begins by spinning.
const LONGEST_SPIN: Duration = Duration::from_millis(1);
const POLL_INTERVAL: Duration = Duration::from_micros(50);
/// A longer gap between two polls means that this process was stopped, which is not the GPU's fault.
const LONGEST_COUNTED_GAP: Duration = Duration::from_millis(100);
/// An asynchronous error may only be the result of another rank's death. Reporting it late lets the
/// job hear of the cause first, and so name the right rank.
const OWN_ERROR_GRACE: Duration = Duration::from_millis(500);
const REMOTE_ERROR_GRACE: Duration = Duration::from_secs(5);

/// One wait, which lasts until the GPU shows progress.
pub struct Waiter<'a> {
    context: &'a Context,
    last_poll: Instant,
    stalled: Duration,
}

impl<'a> Waiter<'a> {
    pub fn new(context: &'a Context) -> Self {
        Self { context, last_poll: Instant::now(), stalled: Duration::ZERO }
    }

    /// Checks for errors, then waits a little.
    pub fn pause(&mut self, communicators: &Communicators) -> Result<()> {
        let Context { progress, timeout, crowded, tuning, .. } = self.context;
        if let Some(AsyncError { error, is_remote }) = communicators.async_error() {
            let grace = if is_remote { REMOTE_ERROR_GRACE } else { OWN_ERROR_GRACE };
            let noticed = Instant::now();
            while !progress.is_cancelled() && noticed.elapsed() < grace {
                std::thread::sleep(Duration::from_millis(5));
            }
            return Err(error);
        }
        if progress.is_cancelled() {
            return Err(Error::failure("the job ended while the GPU was still working"));
        }
        let gap = std::mem::replace(&mut self.last_poll, Instant::now()).elapsed();
        self.stalled += gap.min(LONGEST_COUNTED_GAP);
        // The watchdog, which can tell which rank is stuck, normally cancels first.
        if self.stalled > progress.allowance(*timeout).saturating_mul(2) && !output_is_paused() {
            let stalled = self.stalled;
            return Err(Error::failure(format!("the GPU made no progress for {stalled:.0?}; see --timeout")));
        }
        // Blocking calls are timed on the host, where a sleep would be part of the time.
        if !tuning.blocking && (*crowded || self.stalled > LONGEST_SPIN) {
            std::thread::sleep(POLL_INTERVAL);
        } else {
            // NCCL's proxy thread may need this core.
            std::thread::yield_now();
        }
        Ok(())
    }
}
