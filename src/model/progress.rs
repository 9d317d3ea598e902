//! What a rank is doing, where the watchdog thread can see it.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{lock, named_enum};

named_enum! {
    /// A stage in a rank's life.
    Phase as "phase" {
        Rendezvous = "rendezvous",
        Connect = "connect",
        Prepare = "prepare",
        Validate = "validate",
        Warmup = "warmup",
        Measure = "measure",
        Shutdown = "shutdown",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    pub phase: Phase,
    /// The backend and case in hand.
    pub case: Option<String>,
    /// Changes whenever anything moves.
    pub ticks: u64,
    /// Collectives and barriers entered. A rank behind the others never entered theirs.
    pub calls: u64,
}

type Observer = Box<dyn Fn(Phase, Option<&str>) + Send + Sync>;

pub struct Progress {
    stage: Mutex<(Phase, Option<String>)>,
    location: Mutex<Option<String>>,
    ticks: AtomicU64,
    calls: AtomicU64,
    /// Set once a rank's count of calls no longer shows how far it has come.
    unordered: AtomicBool,
    cancelled: AtomicBool,
    starting: AtomicBool,
    startup_timeout: OnceLock<Duration>,
    observer: OnceLock<Observer>,
}

impl Default for Progress {
    fn default() -> Self {
        Self {
            stage: Mutex::new((Phase::Rendezvous, None)),
            location: Mutex::new(None),
            ticks: AtomicU64::new(0),
            calls: AtomicU64::new(0),
            unordered: AtomicBool::new(false),
            cancelled: AtomicBool::new(false),
            starting: AtomicBool::new(false),
            startup_timeout: OnceLock::new(),
            observer: OnceLock::new(),
        }
    }
}

impl Progress {
    pub fn enter(&self, phase: Phase, case: Option<String>) {
        if let Some(observer) = self.observer.get() {
            observer(phase, case.as_deref());
        }
        // A validation is start-up only before the timing, where it makes the case's first call.
        if phase != Phase::Validate {
            self.starting.store(matches!(phase, Phase::Connect | Phase::Prepare | Phase::Warmup), Relaxed);
        }
        *lock(&self.stage) = (phase, case);
        self.tick();
    }

    /// Has `observer` called on the way into each phase.
    pub fn on_enter(&self, observer: impl Fn(Phase, Option<&str>) + Send + Sync + 'static) {
        let _ = self.observer.set(Box::new(observer));
    }

    /// Lets start-up go for this long without progress.
    pub fn allow_startup(&self, timeout: Duration) {
        let _ = self.startup_timeout.set(timeout);
    }

    /// The longest wait without progress that is allowed just now, where the job's own is `timeout`.
    pub fn allowance(&self, timeout: Duration) -> Duration {
        let startup = self.startup_timeout.get().filter(|_| self.starting.load(Relaxed));
        startup.map_or(timeout, |&startup| startup.max(timeout))
    }

    /// Shows that work is moving. Cheap enough for a timed region: a lost update does no harm, so
    /// it needs no locked instruction.
    #[inline]
    pub fn tick(&self) {
        self.ticks.store(self.ticks.load(Relaxed).wrapping_add(1), Relaxed);
    }

    /// Counts collectives or barriers as entered. Only the main thread calls this.
    #[inline]
    pub fn enter_calls(&self, calls: u64) {
        self.calls.store(self.calls.load(Relaxed) + calls, Relaxed);
        self.tick();
    }

    /// With several calls in flight, a rank that has entered fewer may only be waiting for another.
    pub fn stop_counting_calls(&self) {
        self.unordered.store(true, Relaxed);
    }

    /// Notes the line of a user's own code that the rank is in, for the message if it stays there.
    pub fn set_location(&self, location: Option<String>) {
        *lock(&self.location) = location;
    }

    pub fn location(&self) -> Option<String> {
        lock(&self.location).clone()
    }

    pub fn snapshot(&self) -> Snapshot {
        let (phase, case) = lock(&self.stage).clone();
        let calls = if self.unordered.load(Relaxed) { 0 } else { self.calls.load(Relaxed) };
        Snapshot { phase, case, ticks: self.ticks.load(Relaxed), calls }
    }

    /// Tells polling loops that the job has failed, so that they abort and return an error.
    pub fn cancel(&self) {
        self.cancelled.store(true, Relaxed);
    }

    #[inline]
    pub fn is_cancelled(&self) -> bool {
        self.cancelled.load(Relaxed)
    }
}
