//! What the watchdog sleeps on, and the pace it keeps.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use rustix::buffer::spare_capacity;
use rustix::event::{EventfdFlags, epoll, eventfd};

use super::connection::timespec;

/// Wakes the watchdog from another thread, and remembers the first signal.
pub struct Waker {
    event: OwnedFd,
    signal: OnceLock<i32>,
}

impl Waker {
    pub fn new() -> std::io::Result<Self> {
        Ok(Self {
            event: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            signal: OnceLock::new(),
        })
    }

    pub fn interrupt(&self, signal: i32) {
        let _ = self.signal.set(signal);
        self.wake();
    }

    pub fn wake(&self) {
        let _ = rustix::io::write(&self.event, &1u64.to_ne_bytes());
    }

    /// Returns whether a wake-up was pending.
    pub fn reset(&self) -> bool {
        rustix::io::read(&self.event, &mut [0u8; 8]).is_ok()
    }

    pub(super) fn signal(&self) -> Option<i32> {
        self.signal.get().copied()
    }
}

impl AsFd for Waker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}

/// Waits on many connections at a cost that depends only on the ready ones.
pub struct Poller(OwnedFd);

impl Poller {
    /// This number is for a descriptor that only needs to end the wait.
    pub const UNNUMBERED: usize = usize::MAX;

    pub fn new(waker: &Waker) -> std::io::Result<Self> {
        let poller = Self(epoll::create(epoll::CreateFlags::CLOEXEC)?);
        poller.add(waker, Self::UNNUMBERED)?;
        Ok(poller)
    }

    pub fn add(&self, fd: impl AsFd, number: usize) -> std::io::Result<()> {
        Ok(epoll::add(&self.0, fd, epoll::EventData::new_u64(number as u64), epoll::EventFlags::IN)?)
    }

    /// Reports the descriptor once, when its other end has closed.
    pub fn add_hangup(&self, fd: impl AsFd, number: usize) -> std::io::Result<()> {
        let flags = epoll::EventFlags::HUP | epoll::EventFlags::ONESHOT;
        Ok(epoll::add(&self.0, fd, epoll::EventData::new_u64(number as u64), flags)?)
    }

    /// The numbers of the readable descriptors, in the order in which they became so.
    pub fn wait(&self, until: Instant) -> Vec<usize> {
        let mut events = Vec::with_capacity(256);
        let longest = timespec(until.saturating_duration_since(Instant::now()));
        let _ = epoll::wait(&self.0, spare_capacity(&mut events), Some(&longest));
        let numbers = events.iter().map(|event| { event.data }.u64() as usize);
        numbers.filter(|&number| number != Self::UNNUMBERED).collect()
    }
}

/// Times the heartbeats. They are rare, as each takes a core from the measured loop for a moment.
pub struct Heartbeat {
    period: Duration,
    longest_delay: Duration,
    pub next: Instant,
}

impl Heartbeat {
    pub fn new(timeout: Duration) -> Self {
        let period = (timeout / 10).clamp(Duration::from_millis(10), Duration::from_secs(1));
        let longest_delay = (period * 3 + Duration::from_millis(500)).min(timeout / 2);
        Self { period, longest_delay, next: Instant::now() + period }
    }

    /// This process was itself stopped, as by Ctrl-Z, so the silence of others proves nothing.
    pub fn was_stopped(&self) -> bool {
        self.next.elapsed() > self.longest_delay
    }

    pub fn is_due(&mut self) -> bool {
        let now = Instant::now();
        let due = now >= self.next;
        if due {
            self.next = now + self.period;
        }
        due
    }
}
