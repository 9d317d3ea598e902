//! Finds, untimed, the faster way to write the ring to a peer.
//!
//! Between cores that share a cache, ordinary stores are several times faster than streaming ones. Between
//! others they are several times slower, as each line must first be taken from the peer. A virtual machine
//! does not show which is the case, and its cores may move, so every experiment tries both.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::{SLOTS, SharedMemory};
use crate::backend::native::schedule::Schedule;
use crate::model::Result;

/// Streaming a shorter piece gains less than its fence costs.
pub const LEAST_STREAMED_BYTES: usize = 1 << 10;
const PIECE_BYTES: usize = 16 << 10;
/// The fastest of this many laps of the ring counts, in each way.
const LAPS: usize = 3;

impl SharedMemory {
    /// Every rank of the schedule calls this. They all take their pairs in one order, so none waits in a circle.
    pub(super) fn try_both_stores(&mut self, schedule: &Schedule) -> Result<()> {
        let sends = schedule.sends.iter().map(|send| ((self.rank, send.peer), send.range.len()));
        let receives =
            schedule.receives.iter().map(|receive| ((receive.peer, self.rank), receive.range.len()));
        let long = sends.chain(receives).filter(|&(_, bytes)| bytes >= LEAST_STREAMED_BYTES);
        for (from, to) in BTreeSet::from_iter(long.map(|(pair, _)| pair)) {
            if self.tried.insert((from, to)) {
                let mut piece = vec![1; PIECE_BYTES.min(self.routes.slot_bytes)];
                if from == self.rank {
                    self.send_laps(to, &piece)
                } else {
                    self.receive_laps(from, &mut piece)
                }?;
            }
        }
        Ok(())
    }

    fn send_laps(&mut self, peer: usize, piece: &[u8]) -> Result<()> {
        let mut fastest = [Duration::MAX; 2];
        // The first lap finds the lines in neither cache, and waits for the peer to arrive.
        for lap in 0..=2 * LAPS {
            let (streams, started) = (lap % 2 == 1, Instant::now());
            for _ in 0..SLOTS {
                self.until(|own| own.routes.peers[peer].ring.try_send_in_slot(piece, streams))?;
            }
            self.until(|own| own.routes.peers[peer].ring.is_drained())?;
            if lap > 0 {
                fastest[lap % 2] = fastest[lap % 2].min(started.elapsed());
            }
        }
        self.routes.peers[peer].is_far = fastest[1] < fastest[0];
        Ok(())
    }

    fn receive_laps(&mut self, peer: usize, piece: &mut [u8]) -> Result<()> {
        for _ in 0..(2 * LAPS + 1) * SLOTS {
            self.until(|own| {
                own.routes.peers[peer].ring.try_receive(piece.len(), |bytes| piece.copy_from_slice(bytes))
            })?;
            std::hint::black_box(&mut *piece);
        }
        Ok(())
    }

    fn until(&mut self, mut is_done: impl FnMut(&mut Self) -> bool) -> Result<()> {
        let mut idle_polls = 0u32;
        while !is_done(self) {
            self.wait(idle_polls)?;
            idle_polls = idle_polls.saturating_add(1);
        }
        Ok(())
    }
}
