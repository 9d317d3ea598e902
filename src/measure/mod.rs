//! Measurement in bounded blocks. Between blocks, untimed, rank 0 merges the ranks' times and
//! decides whether to go on.

mod doubts;
mod harness;
mod method;
mod pacer;
mod pass;
mod tally;
pub mod validate;

pub use harness::harness_cost_us;
pub use method::{Delay, Length, Method};
pub use pacer::{Block, Pacer};
pub use pass::{Pass, Series, Workload};
pub use tally::Tally;

use std::time::{Duration, Instant};

use crate::job::control::Control;
use crate::model::Result;

/// What rank 0 learns from one block.
pub struct Measured<'a> {
    pub block: Block,
    /// For each rank, the times of the counted passes. Empty for a block of warm-up.
    pub times_by_rank: &'a [Vec<u64>],
    /// An estimate for the blocks still to come.
    pub remaining: Duration,
}

/// Runs blocks until rank 0's pacer is satisfied. On every rank, `run` plays one block and returns
/// the times of its counted passes; `merge` is called on rank 0 alone.
pub fn in_blocks(
    control: &Control,
    mut pacer: Option<Pacer>,
    mut run: impl FnMut(Block) -> Result<Vec<u64>>,
    mut merge: impl FnMut(Measured) -> Result<()>,
) -> Result<()> {
    let mut last_ended = Instant::now();
    while let Some(block) = control.broadcast(pacer.as_mut().map(Pacer::next_block))? {
        let started = Instant::now();
        let times = run(block)?;
        let running = started.elapsed();
        let gathered = control.gather_bytes(bytemuck::cast_slice(&times))?;
        if let (Some(pacer), Some(gathered)) = (&mut pacer, gathered) {
            let decode =
                |bytes: Vec<u8>| bytes.as_chunks().0.iter().map(|&time| u64::from_ne_bytes(time)).collect();
            let times_by_rank: Vec<Vec<u64>> = gathered.into_iter().map(decode).collect();
            let ended = Instant::now();
            pacer.finished(block, running, ended - std::mem::replace(&mut last_ended, ended));
            merge(Measured { block, times_by_rank: &times_by_rank, remaining: pacer.remaining() })?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests;
