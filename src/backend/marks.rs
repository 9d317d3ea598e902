//! The host clock's marks, shared by the lanes of a program.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Condvar, Mutex};

use rustix::time::{ClockId, clock_gettime};

use crate::model::{Error, Program, Result, Step, lock};

const NOT_REACHED: u64 = u64::MAX;

/// The clock behind `Instant`, whose checked arithmetic would add to every latency.
#[inline]
fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub struct Marks {
    /// Each time, and whether another lane awaits it.
    slots: Vec<(AtomicU64, bool)>,
    /// A lane sleeps while it waits, because another may need its core.
    lock: Mutex<()>,
    reached: Condvar,
    abandoned: AtomicBool,
}

impl Marks {
    pub fn new(program: &Program, passes: usize) -> Self {
        let mut awaited = vec![false; program.marks()];
        for (_, step) in program.steps() {
            if let Step::Await { slot } = *step {
                awaited[slot] = true;
            }
        }
        let slots = awaited.iter().cycle().take(program.marks() * passes);
        Self {
            // Writing each slot now keeps page faults out of the timed region.
            slots: slots.map(|&awaited| (AtomicU64::new(NOT_REACHED), awaited)).collect(),
            lock: Mutex::new(()),
            reached: Condvar::new(),
            abandoned: AtomicBool::new(false),
        }
    }

    #[inline]
    pub fn mark(&self, slot: usize) {
        let (time, awaited) = &self.slots[slot];
        time.store(now(), Ordering::Release);
        if *awaited {
            self.wake_waiters();
        }
    }

    fn wake_waiters(&self) {
        drop(self.lock.lock());
        self.reached.notify_all();
    }

    pub fn wait_for(&self, slot: usize) {
        let pending = |_: &mut ()| {
            self.slots[slot].0.load(Ordering::Acquire) == NOT_REACHED
                && !self.abandoned.load(Ordering::Acquire)
        };
        drop(self.reached.wait_while(lock(&self.lock), pending));
    }

    pub fn spin(&self, nanoseconds: u64) {
        let end = now().saturating_add(nanoseconds);
        while now() < end {
            std::hint::spin_loop();
        }
    }

    /// Keeps the other lanes from waiting for marks that a failed lane will never reach.
    pub fn abandon_on_error(&self, outcome: Result<()>) -> Result<()> {
        if outcome.is_err() {
            self.abandoned.store(true, Ordering::Release);
            self.wake_waiters();
        }
        outcome
    }

    pub fn into_times(self) -> Result<Vec<u64>> {
        let marks: Vec<u64> = self.slots.into_iter().map(|(time, _)| time.into_inner()).collect();
        if marks.contains(&NOT_REACHED) {
            return Err(Error::failure("the timing loop ended before its last mark"));
        }
        Ok(marks)
    }
}
