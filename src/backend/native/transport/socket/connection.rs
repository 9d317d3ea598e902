//! The connection to one peer: the system calls between its two halves and a non-blocking socket.

use std::io::IoSlice;
use std::net::TcpStream;

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendAncillaryBuffer, SendFlags, recv, send, sendmsg};

use super::Protocol;
use super::incoming::Incoming;
use super::outgoing::Outgoing;
use crate::backend::native::schedule::Schedule;

pub struct Connection {
    pub peer: usize,
    pub outgoing: Outgoing,
    pub incoming: Incoming,
    /// Whether the mesh has it on its list of connections to serve.
    pub is_listed: bool,
    socket: TcpStream,
    /// What the last `advance` found the socket not ready for.
    blocked: PollFlags,
}

impl Connection {
    pub fn new(peer: usize, socket: TcpStream, protocol: Protocol, inbox_bytes: usize) -> Self {
        let (outgoing, incoming) = (Outgoing::new(protocol), Incoming::new(protocol, inbox_bytes));
        Self { peer, outgoing, incoming, is_listed: false, socket, blocked: PollFlags::empty() }
    }

    /// Whether its part of the round is over. Notices for later rounds may still be unsent.
    pub fn is_done(&self) -> bool {
        self.outgoing.is_done() && self.incoming.is_done()
    }

    pub fn poll_entry(&self) -> PollFd<'_> {
        PollFd::new(&self.socket, self.blocked)
    }

    /// Tries each direction once, and returns whether anything moved.
    #[inline]
    pub fn advance(&mut self, schedule: &Schedule, memory: &mut [u8]) -> Result<bool, String> {
        self.blocked = PollFlags::empty();
        // Reading first may find the invitation that lets the data share a write with its notice.
        let reads_first = self.outgoing.awaits_invitation();
        let mut moved = reads_first && self.read(schedule, memory)?;
        moved |= self.outgoing.can_write() && self.write(memory)?;
        moved |= !reads_first && !self.incoming.is_done() && self.read(schedule, memory)?;
        Ok(moved)
    }

    fn write(&mut self, memory: &[u8]) -> Result<bool, String> {
        let write = |slices: &[IoSlice]| match slices {
            [only] => send(&self.socket, only, SendFlags::NOSIGNAL),
            _ => sendmsg(&self.socket, slices, &mut SendAncillaryBuffer::default(), SendFlags::NOSIGNAL),
        };
        let outcome = self.outgoing.write_with(memory, write);
        self.moved(outcome, PollFlags::OUT)
    }

    fn read(&mut self, schedule: &Schedule, memory: &mut [u8]) -> Result<bool, String> {
        if self.incoming.digest(&mut self.outgoing, schedule, memory)? {
            return Ok(true);
        }
        let read = |target: &mut [u8]| match recv(&self.socket, target, RecvFlags::empty())? {
            (0, _) => Err(Errno::CONNRESET),
            (count, _) => Ok(count),
        };
        let outcome = self.incoming.read_with(&self.outgoing, memory, read);
        let moved = self.moved(outcome, PollFlags::IN)?;
        if moved {
            self.incoming.digest(&mut self.outgoing, schedule, memory)?;
        }
        Ok(moved)
    }

    fn moved(&mut self, outcome: Result<usize, Errno>, direction: PollFlags) -> Result<bool, String> {
        match outcome {
            Ok(count) => Ok(count > 0),
            Err(Errno::AGAIN | Errno::INTR) => {
                self.blocked |= direction;
                Ok(false)
            }
            Err(Errno::CONNRESET | Errno::PIPE) => Err("it closed the connection".into()),
            Err(error) => Err(error.to_string()),
        }
    }
}
