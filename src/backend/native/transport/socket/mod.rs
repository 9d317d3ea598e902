//! A TCP connection between every two ranks, all served by the calling thread.

mod connect;
mod connection;
mod frame;
#[cfg(feature = "unstable-internals")]
pub mod fuzz;
mod incoming;
mod outgoing;
mod record;
#[cfg(test)]
mod tests;

use std::net::TcpStream;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use connect::Listener;
use connection::Connection;
use frame::Opcode;
use rustix::event::{PollFd, Timespec, poll};

use super::{Copies, Transport};
use crate::backend::native::schedule::{Round, Schedule};
use crate::model::{Error, Pages, Progress, Result};
use crate::sys::buffer::HostBuffer;
use crate::sys::cache::last_level_cache_bytes;

/// The longest sleep, and so how soon a cancellation is noticed.
const NAP: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };
/// The sleep when there are more busy connections than one `poll` watches.
const SHORT_NAP: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000 };
const MAX_WATCHED: usize = 256;
/// After this long, the cost of waking up no longer shows.
const LONGEST_SPIN: Duration = Duration::from_millis(50);
const SPINS_PER_CLOCK_READ: u32 = 256;

const ALL_INBOXES_BYTES: usize = 8 << 20;
const INBOX_BYTES: Range<usize> = 4 << 10..256 << 10;
/// What is copied locally before the sockets get another turn.
const COPY_BYTES: usize = 256 << 10;
/// One byte would do, but would misalign the data after it in the kernel's buffer, which halves
/// the speed of the kernel's copies on some processors.
const SIGNAL_BYTES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// Messages are framed, and no data is sent before the receiver has asked for it.
    Gloo,
    /// Bare data is sent at once, as both sides know every length. An empty message is a few zeros.
    Eager,
}

impl Protocol {
    /// What precedes a message's data on the wire.
    fn prefix_bytes(self, message: &Range<usize>) -> usize {
        match self {
            Self::Gloo => frame::HEADER_BYTES,
            Self::Eager if message.is_empty() => SIGNAL_BYTES,
            Self::Eager => 0,
        }
    }
}

/// How a rank waits for its peers.
pub struct Waiting {
    pub progress: Arc<Progress>,
    /// Whether it has a core to itself, and may spin before it sleeps.
    pub spins: bool,
    /// `None` where a watchdog cancels `progress` instead.
    pub timeout: Option<Duration>,
}

/// A mesh must not be run again after an error.
pub struct Mesh {
    protocol: Protocol,
    rank: usize,
    /// The connection to each other rank, in order.
    peers: Vec<Connection>,
    /// Indices of the connections that have something to do.
    busy: Vec<usize>,
    tag: u32,
    slot: u64,
    waiting: Waiting,
    cache_bytes: usize,
}

impl Mesh {
    /// `sockets` is what [`Listener::connect`] returned.
    pub fn new(rank: usize, sockets: Vec<Option<TcpStream>>, protocol: Protocol, waiting: Waiting) -> Self {
        let inbox_bytes = (ALL_INBOXES_BYTES / sockets.len()).clamp(INBOX_BYTES.start, INBOX_BYTES.end);
        let link =
            |(peer, socket): (usize, Option<_>)| Some(Connection::new(peer, socket?, protocol, inbox_bytes));
        let peers: Vec<Connection> = sockets.into_iter().enumerate().filter_map(link).collect();
        let (busy, cache_bytes) = (Vec::with_capacity(peers.len()), last_level_cache_bytes());
        Self { protocol, rank, busy, peers, tag: 0, slot: 0, waiting, cache_bytes }
    }

    /// The connection to a peer, which is put on the busy list.
    fn enlist(&mut self, peer: usize) -> &mut Connection {
        let index = peer - usize::from(peer > self.rank);
        if !std::mem::replace(&mut self.peers[index].is_listed, true) {
            self.busy.push(index);
        }
        &mut self.peers[index]
    }

    /// Gives every busy connection a turn, and returns whether anything moved.
    fn serve(&mut self, schedule: &Schedule, memory: &mut [u8]) -> Result<bool> {
        let mut moved = false;
        for &index in &self.busy {
            let link = &mut self.peers[index];
            moved |= link.advance(schedule, memory).map_err(|cause| broken(link.peer, &cause))?;
        }
        self.busy.retain(|&index| {
            let link = &mut self.peers[index];
            link.is_listed = !link.is_done() || link.outgoing.can_write();
            link.is_listed
        });
        Ok(moved)
    }

    fn awaited_peer(&self) -> Option<usize> {
        self.busy.iter().map(|&index| &self.peers[index]).find(|link| !link.is_done()).map(|link| link.peer)
    }

    /// Waits a little, after a turn in which nothing could move.
    fn pause(&self, stall: &mut Stall, peer: usize) -> Result<()> {
        stall.turns = stall.turns.wrapping_add(1);
        let spinning = self.waiting.spins && stall.length < LONGEST_SPIN;
        if spinning && !stall.turns.is_multiple_of(SPINS_PER_CLOCK_READ) {
            return Ok(());
        }
        stall.length = stall.since.get_or_insert_with(Instant::now).elapsed();
        if self.waiting.progress.is_cancelled() {
            return Err(cancelled());
        }
        if let Some(timeout) = self.waiting.timeout.filter(|&timeout| stall.length > timeout) {
            let timeout = humantime::format_duration(timeout);
            return Err(broken(peer, &format!("nothing moved for {timeout}; {SAME_CALLS}")));
        }
        if !spinning {
            match self.busy.len() {
                ..=4 => self.sleep::<4>(),
                _ => self.sleep::<MAX_WATCHED>(),
            }
        }
        Ok(())
    }

    /// Sleeps until one of the first `N` busy connections is ready. The array spares an allocation.
    fn sleep<const N: usize>(&self) {
        let watched = self.busy.len().min(N);
        let mut entries: [PollFd; N] =
            std::array::from_fn(|index| self.peers[self.busy[index.min(watched - 1)]].poll_entry());
        let _ =
            poll(&mut entries[..watched], Some(if watched < self.busy.len() { &SHORT_NAP } else { &NAP }));
    }
}

impl Transport for Mesh {
    fn prepare(&mut self, schedule: &mut Schedule, pages: Pages) -> Result<HostBuffer> {
        let mut messages = vec![(0, 0); self.peers.len() + 1];
        schedule.sends.iter().for_each(|send| messages[send.peer].0 += 1);
        schedule.receives.iter().for_each(|receive| messages[receive.peer].1 += 1);
        for link in &mut self.peers {
            let (sends, receives) = messages[link.peer];
            link.outgoing.reserve(sends, receives);
            link.incoming.reserve(receives);
        }
        HostBuffer::with_pages(schedule.bytes, pages)
    }

    /// Gloo's receives are all announced now, so that only the first round waits for a notice.
    fn begin(&mut self, schedule: &Schedule) {
        if self.protocol == Protocol::Gloo {
            let slot = frame::next_slot(schedule.collective, &mut self.tag);
            self.slot = slot;
            for receive in &schedule.receives {
                let link = self.enlist(receive.peer);
                link.outgoing.notify(Opcode::ReceiveReady, slot, receive.range.len());
                link.incoming.announce(slot);
            }
        }
    }

    fn exchange(&mut self, schedule: &Schedule, round: Round, memory: &mut [u8]) -> Result<()> {
        let slot = self.slot;
        for send in round.sends {
            let posted = self.enlist(send.peer).outgoing.post(slot, send.range.clone());
            posted.map_err(|cause| broken(send.peer, &cause))?;
        }
        for receive in round.receives {
            self.enlist(receive.peer).incoming.post(receive);
        }
        let mut copies = Copies::new(round, schedule.bytes > self.cache_bytes);
        let mut stall = Stall::default();
        while let Some(peer) = self.awaited_peer() {
            if self.serve(schedule, memory)? || copies.advance(memory, COPY_BYTES) {
                self.waiting.progress.tick();
                stall = Stall::default();
            } else {
                self.pause(&mut stall, peer)?;
            }
        }
        while copies.advance(memory, usize::MAX) {}
        Ok(())
    }
}

/// A stretch of time in which nothing has moved.
#[derive(Default)]
struct Stall {
    turns: u32,
    since: Option<Instant>,
    length: Duration,
}

const SAME_CALLS: &str = "all ranks must make the same calls, with the same sizes and types";

fn mismatch(theirs: usize, ours: usize) -> String {
    format!("its message has {theirs} bytes where this rank's has {ours}; {SAME_CALLS}")
}

fn broken(peer: usize, cause: &str) -> Error {
    Error::from_peer(peer, format!("lost rank {peer}: {cause}"))
}

fn cancelled() -> Error {
    Error::failure("stopped because the job has failed")
}
