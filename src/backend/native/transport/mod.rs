//! Ways to carry out a schedule between processes.

pub mod shm;
pub mod socket;

use std::ops::Range;

use crate::backend::native::schedule::{LocalCopy, Round, Schedule};
use crate::model::{Pages, Result};
use crate::sys::buffer::HostBuffer;
use crate::sys::cache::copy_past_cache;

/// Peers are world ranks. All ranks prepare and run the same collectives in the same order.
pub trait Transport {
    /// Allocates [`Schedule::bytes`], and does any set-up that spares `run` an allocation.
    fn prepare(&mut self, schedule: &mut Schedule, pages: Pages) -> Result<HostBuffer>;

    /// Frees a buffer that `prepare` returned, and whatever was kept for it.
    fn release(&mut self, _buffer: HostBuffer) {}

    /// Starts one run of the schedule.
    fn begin(&mut self, _schedule: &Schedule) {}

    /// Returns when every message of the round has left or been delivered, and its copies are made.
    fn exchange(&mut self, schedule: &Schedule, round: Round, memory: &mut [u8]) -> Result<()>;

    /// Carries out the whole schedule.
    #[inline]
    fn run(&mut self, schedule: &Schedule, memory: &mut [u8]) -> Result<()> {
        self.begin(schedule);
        for round in schedule.rounds() {
            self.exchange(schedule, round, memory)?;
        }
        schedule.finish(memory);
        Ok(())
    }
}

/// A round's local copies, which are made piece by piece between the work on its messages.
struct Copies<'a> {
    left: &'a [LocalCopy],
    /// The bytes of the first copy that have been copied.
    done: usize,
    streams: bool,
}

impl<'a> Copies<'a> {
    #[inline]
    fn new(round: Round<'a>, streams: bool) -> Self {
        Self { left: round.copies, done: 0, streams }
    }

    /// Copies up to `limit` bytes, and returns whether there were any.
    #[inline]
    fn advance(&mut self, memory: &mut [u8], limit: usize) -> bool {
        let Some((copy, rest)) = self.left.split_first() else { return false };
        let (start, count) = (copy.from.start + self.done, limit.min(copy.from.len() - self.done));
        copy_within(memory, start..start + count, copy.to + self.done, self.streams);
        self.done += count;
        if self.done == copy.from.len() {
            (self.left, self.done) = (rest, 0);
        }
        true
    }
}

/// A local copy, with streaming stores if asked and the ranges lie apart.
#[inline]
fn copy_within(memory: &mut [u8], from: Range<usize>, to: usize, streams: bool) {
    match memory.get_disjoint_mut([to..to + from.len(), from.clone()]) {
        Ok([target, source]) if streams => copy_past_cache(target, source),
        _ => memory.copy_within(from, to),
    }
}
