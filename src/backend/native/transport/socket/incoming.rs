//! The receiving half of a connection.

use std::collections::VecDeque;
use std::ops::Range;

use super::Protocol;
use super::frame::{HEADER_BYTES, Header, Opcode};
use super::outgoing::Outgoing;
use crate::backend::native::schedule::{Receive, Schedule};

/// From this size on, a system call of its own is cheaper than a copy out of the inbox.
const DIRECT_BYTES: usize = 32 << 10;
/// What is read in search of the header of such a message.
const PEEK_BYTES: usize = 1 << 10;

pub struct Incoming {
    protocol: Protocol,
    slot: u64,
    /// Receives of this call that the peer has been told of and has not started on.
    announced: usize,
    /// The round's unfinished receives.
    receives: VecDeque<Receive>,
    /// How much of the first receive has been delivered, once its prefix has been read.
    delivered: Option<usize>,
    inbox: Box<[u8]>,
    unread: Range<usize>,
}

impl Incoming {
    pub fn new(protocol: Protocol, inbox_bytes: usize) -> Self {
        let (receives, inbox) = (VecDeque::new(), vec![0; inbox_bytes].into());
        Self { protocol, slot: 0, announced: 0, receives, delivered: None, inbox, unread: 0..0 }
    }

    pub fn reserve(&mut self, receives: usize) {
        self.receives.reserve(receives);
    }

    pub fn is_done(&self) -> bool {
        self.receives.is_empty()
    }

    pub fn announce(&mut self, slot: u64) {
        (self.slot, self.announced) = (slot, self.announced + 1);
    }

    pub fn post(&mut self, receive: &Receive) {
        self.receives.push_back(receive.clone());
    }

    /// Acts on what is in the inbox, as far as the round allows. Returns whether there was any.
    pub fn digest(
        &mut self,
        outgoing: &mut Outgoing,
        schedule: &Schedule,
        memory: &mut [u8],
    ) -> Result<bool, String> {
        let before = (self.unread.start, self.receives.len());
        while self.delivered.is_some() || self.take_prefix(outgoing)? {
            let (Some(receive), Some(delivered)) = (self.receives.front(), self.delivered) else { continue };
            let mut count = self.unread.len().min(room(receive, delivered, outgoing));
            if receive.operand.is_some() {
                count &= !(schedule.element_bytes - 1);
            }
            schedule.deliver(receive, delivered, &self.inbox[self.unread.start..][..count], memory);
            self.unread.start += count;
            if !self.advance(count) {
                break;
            }
        }
        Ok(before != (self.unread.start, self.receives.len()))
    }

    /// Counts bytes as delivered, and returns whether they complete the first receive.
    fn advance(&mut self, count: usize) -> bool {
        self.delivered = self.delivered.map(|delivered| delivered + count);
        let complete = self.delivered == self.receives.front().map(|receive| receive.range.len());
        if complete {
            self.receives.pop_front();
            self.delivered = None;
        }
        complete
    }

    /// Takes a notice, or what precedes the next message's data, if that has arrived.
    fn take_prefix(&mut self, outgoing: &mut Outgoing) -> Result<bool, String> {
        if self.protocol == Protocol::Eager {
            let prefix = self.receives.front().map(|receive| self.protocol.prefix_bytes(&receive.range));
            let Some(prefix) = prefix.filter(|&prefix| prefix <= self.unread.len()) else { return Ok(false) };
            self.unread.start += prefix;
            self.delivered = Some(0);
            return Ok(true);
        }
        let Some(bytes) = self.inbox[self.unread.clone()].first_chunk() else { return Ok(false) };
        let header = Header::decode(bytes).ok_or("it sent something that is not a Gloo frame")?;
        match (header.opcode, self.receives.front()) {
            (Opcode::SendReady, _) => {}
            (Opcode::ReceiveReady, _) => outgoing.invite(header)?,
            (Opcode::Data, _) if self.announced == 0 || header.slot != self.slot => {
                return Err("it sent data that was not asked for".into());
            }
            // It belongs to a later round, and waits until its memory is free.
            (Opcode::Data, None) => return Ok(false),
            (Opcode::Data, Some(receive)) if header.length != receive.range.len() => {
                return Err(super::mismatch(header.length, receive.range.len()));
            }
            (Opcode::Data, Some(_)) => (self.announced, self.delivered) = (self.announced - 1, Some(0)),
        }
        self.unread.start += HEADER_BYTES;
        Ok(true)
    }

    /// After `digest`: lets `read` fill the best place for the next bytes, if any are of use now.
    pub fn read_with<E>(
        &mut self,
        outgoing: &Outgoing,
        memory: &mut [u8],
        read: impl FnOnce(&mut [u8]) -> Result<usize, E>,
    ) -> Result<usize, E> {
        let eager = self.protocol == Protocol::Eager;
        let is_direct = |receive: &Receive, delivered: usize| {
            receive.operand.is_none() && (eager || receive.range.len() - delivered >= DIRECT_BYTES)
        };
        // Eager bytes beyond the message may be the next iteration's, and must wait for its clock.
        let wanted = match (self.receives.front(), self.delivered) {
            _ if self.unread.len() >= HEADER_BYTES => 0,
            (None, _) if !outgoing.awaits_invitation() => 0,
            (Some(receive), Some(delivered)) if is_direct(receive, delivered) && self.unread.is_empty() => {
                let target =
                    &mut memory[receive.range.start + delivered..][..room(receive, delivered, outgoing)];
                let count = if target.is_empty() { 0 } else { read(target)? };
                self.advance(count);
                return Ok(count);
            }
            (Some(receive), Some(delivered)) if eager => receive.range.len() - delivered - self.unread.len(),
            (Some(receive), None) if eager => self.protocol.prefix_bytes(&receive.range) - self.unread.len(),
            (Some(receive), None) if is_direct(receive, 0) => PEEK_BYTES,
            _ => usize::MAX,
        };
        if wanted == 0 {
            return Ok(0);
        }
        self.inbox.copy_within(self.unread.clone(), 0);
        self.unread = 0..self.unread.len();
        let free = &mut self.inbox[self.unread.end..];
        let wanted = wanted.min(free.len());
        read(&mut free[..wanted]).inspect(|count| self.unread.end += count)
    }
}

/// How many more bytes of a message may land now.
fn room(receive: &Receive, delivered: usize, outgoing: &Outgoing) -> usize {
    let limit = if receive.swap { outgoing.swapped_bytes() } else { usize::MAX };
    receive.range.len().min(limit) - delivered
}
