//! Finds, untimed, whether a case's messages arrive sooner through the ring or read in place.
//!
//! The size from which reading wins is sixteen times larger on some processors than on others, and it
//! depends on the collective too. So the case itself is run both ways.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::SharedMemory;
use super::direct::Direct;
use crate::backend::native::schedule::Schedule;
use crate::backend::native::transport::Transport;
use crate::model::Result;

/// The lengths of a case's longest message that are worth a trial. The ring carries a shorter one sooner
/// than a system call returns, and trying a longer one would lengthen a sweep.
const TRIED_BYTES: RangeInclusive<usize> = 8 << 10..=2 << 20;
/// These runs only put the buffers in the caches where this route leaves them.
const WARM_RUNS: usize = 2;
const TIMED_RUNS: usize = 4;

impl SharedMemory {
    /// The lengths of message to read in place, if a trial could tell. All ranks call this together, and all
    /// get the same answer. It overwrites `memory`.
    pub(super) fn try_both_routes(
        &mut self,
        schedule: &mut Schedule,
        memory: &mut [u8],
    ) -> Result<Option<Range<usize>>> {
        if matches!(self.routes.direct, Direct::Forbidden) {
            return Ok(None);
        }
        let lengths =
            schedule.receives.iter().filter(|receive| !receive.swap).map(|receive| receive.range.len());
        let longest = self.control.all_gather(lengths.max().unwrap_or(0))?.into_iter().max().unwrap_or(0);
        if !TRIED_BYTES.contains(&longest) {
            return Ok(None);
        }
        // A page lands near the core that touches it first, which must not be a peer's.
        memory.fill(0);
        let (ring, read) = (0..0, *TRIED_BYTES.start()..usize::MAX);
        let through_ring = self.time_route(schedule, &ring, memory)?;
        let in_place = self.time_route(schedule, &read, memory)?;
        Ok(Some(if in_place < through_ring { read } else { ring }))
    }

    fn time_route(
        &mut self,
        schedule: &mut Schedule,
        read: &Range<usize>,
        memory: &mut [u8],
    ) -> Result<Duration> {
        schedule.read_in_place = read.clone();
        let (barrier, mut times) = (Arc::clone(&self.barrier), Vec::new());
        for _ in 0..WARM_RUNS + TIMED_RUNS {
            if self.rewrites_inputs {
                schedule.sends.iter().for_each(|send| memory[send.range.clone()].fill(0));
            }
            self.run(&barrier, &mut [])?;
            let started = Instant::now();
            self.run(schedule, memory)?;
            times.push(started.elapsed());
        }
        Ok(quickest_run(&self.control.all_gather(times)?))
    }
}

/// A run lasts until its slowest rank is done, and a disturbance can only lengthen it.
fn quickest_run(ranks: &[Vec<Duration>]) -> Duration {
    let runs =
        (WARM_RUNS..WARM_RUNS + TIMED_RUNS).filter_map(|run| ranks.iter().map(|times| times[run]).max());
    runs.min().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_route_is_judged_by_the_slowest_rank_of_its_best_warm_run() {
        let ranks =
            [[1, 1, 2, 9, 6, 900], [1, 1, 8, 3, 7, 4]].map(|us| us.map(Duration::from_micros).to_vec());
        assert_eq!(quickest_run(&ranks), Duration::from_micros(7));
    }
}
