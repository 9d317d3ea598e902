//! The sending half of a connection.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::ops::Range;

use super::Protocol;
use super::frame::{HEADER_BYTES, Header, Opcode};

/// One system call takes at most this many messages.
const BATCH: usize = 8;
/// One system call takes few enough bytes that reading gets its turn while the data is in cache.
const WRITE_LIMIT: usize = 256 << 10;
/// No real peer announces this many ahead. The limit bounds what a broken one can cost.
const MAX_INVITATIONS: usize = 1 << 22;

pub struct Outgoing {
    protocol: Protocol,
    slot: u64,
    /// Frames without data, which go out ahead of the messages.
    notices: Vec<u8>,
    /// The round's unsent messages, of which the peer is ready for the first `cleared`.
    messages: VecDeque<Range<usize>>,
    cleared: usize,
    /// How much of the first message has left, its prefix included.
    written: usize,
    /// Receives that the peer has announced and no message has used yet.
    invitations: VecDeque<Header>,
}

impl Outgoing {
    pub fn new(protocol: Protocol) -> Self {
        let (notices, messages, invitations) = Default::default();
        Self { protocol, slot: 0, notices, messages, cleared: 0, written: 0, invitations }
    }

    pub fn reserve(&mut self, sends: usize, receives: usize) {
        self.messages.reserve(sends);
        if self.protocol == Protocol::Gloo {
            self.notices.reserve((sends + receives) * HEADER_BYTES);
            self.invitations.reserve(2 * sends);
        }
    }

    pub fn is_done(&self) -> bool {
        self.messages.is_empty()
    }

    pub fn can_write(&self) -> bool {
        self.cleared > 0 || !self.notices.is_empty()
    }

    pub fn awaits_invitation(&self) -> bool {
        self.cleared < self.messages.len()
    }

    /// How much of the round's one message has left.
    pub fn swapped_bytes(&self) -> usize {
        let sent = |message: &Range<usize>| self.written.saturating_sub(self.protocol.prefix_bytes(message));
        self.messages.front().map_or(usize::MAX, sent)
    }

    /// This is called only between rounds, when no message is half written.
    pub fn notify(&mut self, opcode: Opcode, slot: u64, length: usize) {
        self.notices.extend(Header { opcode, slot, length }.encode());
    }

    pub fn post(&mut self, slot: u64, message: Range<usize>) -> Result<(), String> {
        self.slot = slot;
        match self.protocol {
            Protocol::Gloo => self.notify(Opcode::SendReady, slot, message.len()),
            Protocol::Eager => self.cleared += 1,
        }
        self.messages.push_back(message);
        self.use_invitation()
    }

    pub fn invite(&mut self, invitation: Header) -> Result<(), String> {
        if self.invitations.len() == MAX_INVITATIONS {
            return Err("it announces receives without end".into());
        }
        self.invitations.push_back(invitation);
        if invitation.slot == self.slot { self.use_invitation() } else { Ok(()) }
    }

    fn use_invitation(&mut self) -> Result<(), String> {
        if let Some(message) = self.messages.get(self.cleared)
            && let Some(index) = self.invitations.iter().position(|each| each.slot == self.slot)
            && let Some(invitation) = self.invitations.remove(index)
        {
            if invitation.length != message.len() {
                return Err(super::mismatch(invitation.length, message.len()));
            }
            self.cleared += 1;
        }
        Ok(())
    }

    /// Offers `write` everything that may go out now, and returns how much it took.
    pub fn write_with<E>(
        &mut self,
        memory: &[u8],
        write: impl FnOnce(&[IoSlice]) -> Result<usize, E>,
    ) -> Result<usize, E> {
        let mut prefixes = [[0; HEADER_BYTES]; BATCH];
        let mut slices = [IoSlice::new(&[]); 1 + 2 * BATCH];
        slices[0] = IoSlice::new(&self.notices);
        let mut used = usize::from(!self.notices.is_empty());
        let (mut skip, mut room) = (self.written, WRITE_LIMIT);
        for (message, prefix) in self.messages.iter().take(self.cleared).zip(&mut prefixes) {
            if self.protocol == Protocol::Gloo {
                *prefix = Header { opcode: Opcode::Data, slot: self.slot, length: message.len() }.encode();
            }
            for whole in [&prefix[..self.protocol.prefix_bytes(message)], &memory[message.clone()]] {
                let unsent = &whole[skip.min(whole.len())..];
                let offered = &unsent[..room.min(unsent.len())];
                (skip, room) = (skip.saturating_sub(whole.len()), room - offered.len());
                if !offered.is_empty() {
                    slices[used] = IoSlice::new(offered);
                    used += 1;
                }
            }
        }
        write(&slices[..used]).inspect(|&count| self.consume(count))
    }

    fn consume(&mut self, count: usize) {
        let of_notices = count.min(self.notices.len());
        self.notices.drain(..of_notices);
        self.written += count - of_notices;
        while let Some(message) = self.messages.front()
            && let Some(rest) = self.written.checked_sub(self.protocol.prefix_bytes(message) + message.len())
        {
            self.messages.pop_front();
            (self.written, self.cleared) = (rest, self.cleared - 1);
        }
    }
}
