//! One lane: its stream, the steps that wait to be enqueued, and how far ahead of the GPU the host is.

use std::collections::VecDeque;

use crate::model::{Result, Step};
use crate::sys::cuda::{Event, Gpu, Stream};

/// Work is counted in units of one small kernel. A checkpoint is an event that follows this much
/// work, and shows that the GPU is making progress.
const WORK_PER_CHECKPOINT: usize = 32;
const CHECKPOINTS_IN_FLIGHT: usize = 4;

pub struct Queue {
    pub stream: Stream,
    pub waiting: VecDeque<Step>,
    checkpoints: Vec<Event>,
    recorded: usize,
    reached: usize,
    work_since_checkpoint: usize,
}

impl Queue {
    pub fn new(gpu: Gpu) -> Result<Self> {
        Ok(Self {
            stream: Stream::new(gpu)?,
            waiting: VecDeque::new(),
            checkpoints: (0..CHECKPOINTS_IN_FLIGHT).map(|_| Event::untimed(gpu)).collect::<Result<_>>()?,
            recorded: 0,
            reached: 0,
            work_since_checkpoint: 0,
        })
    }

    /// Counts work that has been enqueued.
    pub fn add_work(&mut self, units: usize) {
        self.work_since_checkpoint += units;
    }

    /// Whether the stream may take more work now.
    pub fn make_room(&mut self) -> Result<bool> {
        if self.work_since_checkpoint >= WORK_PER_CHECKPOINT {
            if self.recorded - self.reached == CHECKPOINTS_IN_FLIGHT {
                return Ok(false);
            }
            self.stream.record(&self.checkpoints[self.recorded % CHECKPOINTS_IN_FLIGHT])?;
            self.recorded += 1;
            self.work_since_checkpoint = 0;
        }
        Ok(true)
    }

    /// Whether the GPU has passed another checkpoint.
    pub fn has_moved(&mut self) -> Result<bool> {
        let oldest = &self.checkpoints[self.reached % CHECKPOINTS_IN_FLIGHT];
        let moved = self.reached < self.recorded && oldest.is_reached()?;
        self.reached += usize::from(moved);
        Ok(moved)
    }

    pub fn forget_checkpoints(&mut self) {
        (self.reached, self.work_since_checkpoint) = (self.recorded, 0);
    }
}
