//! One message's way to a peer: which route it takes, and each step along it.

use std::ops::Range;

use super::direct::Direct;
use super::store_trial::LEAST_STREAMED_BYTES;
use crate::backend::native::schedule::{Receive, Round, Schedule};
use crate::model::{Collective, Part, Result};
use crate::sys::shared::{RingEnd, SharedSlots};

/// A message that only goes one way is cut into at least this many pieces, so that both ends work at once.
const ONE_WAY_PIECES: usize = 4;
const LEAST_ONE_WAY_PIECE_BYTES: usize = 4 << 10;

/// How far a message has come.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// The message is long, and its offer is still to cross.
    Unannounced,
    /// The receiver is to read it, and the sender waits for that.
    Offered,
    Moved(usize),
    Done,
}

impl Stage {
    pub fn first(is_announced: bool) -> Self {
        if is_announced { Self::Unannounced } else { Self::Moved(0) }
    }

    fn after(moved: usize, bytes: usize) -> Self {
        if moved == bytes { Self::Done } else { Self::Moved(moved) }
    }
}

pub struct Peer {
    pub ring: RingEnd<SharedSlots>,
    /// Whether streaming stores reach it faster than ordinary ones.
    pub is_far: bool,
    /// The stage of the latest send, which a swap may not overtake.
    pub sent: Stage,
    /// The last sweeps that left a send or a receive unfinished. Later ones wait behind it.
    pub send_stalled: u64,
    pub receive_stalled: u64,
}

/// The ways to each peer: its ring, and direct reads of its buffers.
pub struct Routes {
    pub peers: Vec<Peer>,
    pub direct: Direct,
    pub slot_bytes: usize,
    pub cache_bytes: usize,
}

impl Routes {
    /// Whether the ranks' buffers together fill the cache, so that stores should bypass it.
    #[inline]
    pub fn streams(&self, schedule: &Schedule) -> bool {
        schedule.bytes * self.peers.len() >= self.cache_bytes
    }

    /// The lengths of message to read in place where there was no trial.
    ///
    /// The kernel's copy is slower than either of the ring's two, but takes none of the sender's time. So it
    /// wins where the sender has other work, or where the receiver still has the message in its cache.
    pub fn usually_read(&self, schedule: &Schedule, rewrites_inputs: bool) -> Range<usize> {
        let least = self.direct.least_bytes(rewrites_inputs);
        match (&self.direct, schedule.collective) {
            // What the kernel fetches for a reduction is staged, which is a second copy like the ring's.
            (Direct::Kernel { .. }, _) if schedule.reducer.is_some() => 0..0,
            (Direct::Kernel { .. }, Collective::Gather | Collective::Incast | Collective::PingPong) => 0..0,
            (Direct::Kernel { .. }, Collective::Broadcast | Collective::Stream) => {
                least..self.cache_bytes / 4
            }
            _ => least..usize::MAX,
        }
    }

    #[inline]
    fn piece_bytes(&self, schedule: &Schedule, bytes: usize) -> usize {
        let piece = match schedule.collective.synchronises() {
            true => bytes,
            false => (bytes / ONE_WAY_PIECES).next_power_of_two().max(LEAST_ONE_WAY_PIECE_BYTES),
        };
        piece.min(self.slot_bytes)
    }

    /// Takes a send one step further, if the ring allows.
    #[inline]
    pub fn send(
        &mut self,
        schedule: &Schedule,
        send: &Part,
        stage: Stage,
        round: Round,
        memory: &[u8],
    ) -> Stage {
        let next = match stage {
            Stage::Moved(sent) => {
                let message = &memory[send.range.clone()];
                let end = message.len().min(sent + self.piece_bytes(schedule, message.len()));
                let peer = &mut self.peers[send.peer];
                let streams = peer.is_far && end - sent >= LEAST_STREAMED_BYTES;
                peer.ring.try_send(&message[sent..end], streams).then(|| Stage::after(end, message.len()))
            }
            Stage::Unannounced => {
                let is_swap = round.receives.iter().any(|receive| receive.swap && receive.peer == send.peer);
                let offer = (!is_swap).then(|| &memory[send.range.clone()]);
                let is_sent = self.peers[send.peer].ring.try_offer(offer);
                is_sent.then_some(if offer.is_some() { Stage::Offered } else { Stage::Moved(0) })
            }
            Stage::Offered | Stage::Done => self.peers[send.peer].ring.is_drained().then_some(Stage::Done),
        };
        self.peers[send.peer].sent = next.unwrap_or(stage);
        next.unwrap_or(stage)
    }

    /// Takes a receive one step further, if something has come.
    #[inline]
    pub fn receive(
        &mut self,
        schedule: &Schedule,
        receive: &Receive,
        stage: Stage,
        memory: &mut [u8],
    ) -> Result<Stage> {
        let bytes = receive.range.len();
        let (streams, piece_bytes) = (self.streams(schedule), self.piece_bytes(schedule, bytes));
        let peer = &mut self.peers[receive.peer];
        let may_land = |end| !receive.swap || peer.sent >= Stage::Moved(end);
        let mut next = Ok(stage);
        if let Stage::Moved(received) = stage {
            let end = bytes.min(received + piece_bytes);
            let deliver = |piece: &[u8]| match streams {
                true => schedule.deliver_past_cache(receive, received, piece, memory),
                false => schedule.deliver(receive, received, piece, memory),
            };
            if may_land(end) && peer.ring.try_receive(end - received, deliver) {
                next = Ok(Stage::after(end, bytes));
            }
        } else {
            let is_free = may_land(bytes);
            // Releasing the offer tells the sender that its message has been read.
            peer.ring.try_accept(|offer| {
                next = match offer {
                    None => Ok(Stage::Moved(0)),
                    _ if !is_free => return false,
                    Some(offer) => {
                        self.direct.fetch(schedule, receive, offer, streams, memory).map(|()| Stage::Done)
                    }
                };
                true
            });
        }
        next
    }
}
