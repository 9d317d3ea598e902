//! One NCCL kernel: a collective, or a group of messages.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::fabric::{Channel, Fabric, Link, Message};
use super::memory::Memory;
use super::number::Element;
use super::{Outcome, require};

const SYSTEM_ERROR: i32 = 2;
const REMOTE_ERROR: i32 = 6;

#[derive(Clone, Copy)]
pub struct Part {
    pub peer: usize,
    pub address: usize,
    pub bytes: usize,
}

impl Part {
    pub fn within(self, memory: &mut Memory) -> Outcome<&mut [u8]> {
        if self.bytes == 0 { Ok(&mut []) } else { memory.at(self.address, self.bytes) }
    }
}

#[derive(Clone, Default)]
pub struct Transfer {
    pub communicator: usize,
    /// Equal on all ranks that take part.
    pub signature: u64,
    pub sends: Vec<Part>,
    pub receives: Vec<Part>,
    /// Combines the receives, which then all have one address.
    pub reduction: Option<(Element, i32)>,
    /// How long it takes once all its ranks have begun it.
    pub nanoseconds: u64,
    /// Shared with its copies in graphs.
    pub alive: Arc<()>,
    /// Set when it starts: the fault that it suffers, or an empty string.
    pub fault: Option<String>,
}

fn next_fault(world_rank: usize) -> String {
    static STARTED: AtomicUsize = AtomicUsize::new(0);
    let started = STARTED.fetch_add(1, Ordering::Relaxed) + 1;
    match std::env::var("CUDA_DOUBLE_FAULT").unwrap_or_default().split(':').collect::<Vec<_>>()[..] {
        [rank, kind, first] if rank.parse() == Ok(world_rank) && started >= first.parse().unwrap() => {
            kind.into()
        }
        _ => String::new(),
    }
}

impl Transfer {
    /// When the transfer ends, or `None` while it waits. As on a GPU, a send does not end before its
    /// receive has begun.
    pub fn advance(&mut self, fabric: &mut Fabric, memory: &mut Memory, clock: u64) -> Outcome<Option<u64>> {
        let is_new = self.fault.is_none();
        let fault = self.fault.get_or_insert_with(|| next_fault(fabric.world_rank)).clone();
        if fault == "error" {
            fabric.async_error = SYSTEM_ERROR;
        }
        if fault == "error" || fault == "hang" {
            return Ok(None);
        }
        if is_new {
            let message = |payload| Message { clock, signature: self.signature, payload };
            for part in &self.sends {
                fabric.links[part.peer].send(Channel::Data, message(part.within(memory)?.to_vec()));
            }
            for part in &self.receives {
                fabric.links[part.peer].send(Channel::Ready, message(Vec::new()));
            }
        }
        fabric.links.iter_mut().for_each(Link::pump);
        if !self.has_arrived(fabric) {
            return Ok(None);
        }
        let mut start = clock;
        let mut take = |channel: Channel, part: &Part| {
            let message = fabric.links[part.peer].inboxes[channel as usize].pop_front().unwrap();
            start = start.max(message.clock);
            require(message.signature == self.signature, "ranks made different calls")
                .map(|()| message.payload)
        };
        self.sends.iter().try_for_each(|part| take(Channel::Ready, part).map(drop))?;
        let payloads =
            self.receives.iter().map(|part| take(Channel::Data, part)).collect::<Outcome<Vec<_>>>()?;
        self.deliver(&payloads, memory, fault == "corrupt")?;
        Ok(Some(start + self.nanoseconds))
    }

    fn has_arrived(&self, fabric: &mut Fabric) -> bool {
        let mut arrived = true;
        for (peer, link) in fabric.links.iter().enumerate() {
            let has = |channel: Channel, parts: &[Part]| {
                link.inboxes[channel as usize].len() >= parts.iter().filter(|part| part.peer == peer).count()
            };
            if !(link.is_flushed() && has(Channel::Data, &self.receives) && has(Channel::Ready, &self.sends))
            {
                arrived = false;
                if link.closed {
                    fabric.async_error = REMOTE_ERROR;
                }
            }
        }
        arrived
    }

    fn deliver(&self, payloads: &[Vec<u8>], memory: &mut Memory, corrupt: bool) -> Outcome {
        for (part, payload) in self.receives.iter().zip(payloads) {
            require(payload.len() == part.bytes, "a send and its receive differ in size")?;
            part.within(memory)?.copy_from_slice(payload);
        }
        let Some(last) = self.receives.last() else { return Ok(()) };
        let output = last.within(memory)?;
        if let Some((element, op)) = self.reduction {
            element.reduce(op, payloads, output);
        }
        if let Some(byte) = output.last_mut().filter(|_| corrupt) {
            *byte ^= 0x40;
        }
        Ok(())
    }
}
