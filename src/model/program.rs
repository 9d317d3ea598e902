//! What to run and where to read the clock, as data, and the one loop that plays it.
//!
//! Every timing rule is expressed as a [`Program`], so the host, a CUDA stream and a Python worker
//! all follow the same rules and supply only the meaning of each [`Step`].

use serde::Serialize;

use super::Result;

/// A prepared collective, numbered from 0 in the order of preparation.
pub type OperationId = usize;
/// A prepared kernel, numbered from 0 in the order of preparation.
pub type KernelId = usize;

/// A thread or a CUDA stream. Steps on one lane run in order; only `Await` orders two lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Lane {
    Main,
    /// For kernels that overlap collectives. It takes only `Mark`, `Await`, `Delay` and `Compute`.
    Side,
    /// This lane and those below take the calls of one stream, with their `Mark`s and `Await`s.
    Stream1,
    Stream2,
    Stream3,
    Stream4,
    Stream5,
    Stream6,
    Stream7,
}

/// The most calls that a rank can have in flight.
pub const STREAMS: usize = 8;

impl Lane {
    pub const ALL: [Self; STREAMS + 1] = {
        use Lane::*;
        [Main, Side, Stream1, Stream2, Stream3, Stream4, Stream5, Stream6, Stream7]
    };

    pub fn of_stream(stream: usize) -> Self {
        if stream == 0 { Self::Main } else { Self::ALL[stream + 1] }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "step", rename_all = "snake_case")]
pub enum Step {
    /// Rewrites the operation's input with its tile, in passes whose index `every` divides.
    Refill { operation: OperationId, every: usize },
    /// A barrier over the whole world, on the backend being measured.
    Align,
    /// Keeps the lane busy.
    Delay { nanoseconds: u64 },
    /// Records when all earlier steps of the lane had finished. Slots count from 0 in each pass.
    Mark { slot: usize },
    /// Holds the lane until an earlier `Mark` of another lane, in this pass, is reached.
    Await { slot: usize },
    /// One collective.
    Call { operation: OperationId },
    /// `count` runs of a kernel.
    Compute { kernel: KernelId, count: usize },
}

/// The steps of one pass. Every other lane that it uses begins by awaiting the main lane,
/// and the main lane awaits each one's last mark before the pass ends.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Program {
    steps: Vec<(Lane, Step)>,
    marks: usize,
}

/// Carries out steps, or queues them on a device.
pub trait Player {
    /// `Mark` and `Await` arrive with their slot counted from the first pass, and a `Refill`
    /// arrives only when it is due.
    fn perform(&mut self, lane: Lane, step: Step) -> Result<()>;

    /// Comes after the last step of each pass, outside all its marks.
    fn end_pass(&mut self) -> Result<()> {
        Ok(())
    }
}

impl Program {
    pub fn push(&mut self, lane: Lane, step: Step) {
        self.steps.push((lane, step));
    }

    /// Appends a `Mark` and returns its slot.
    pub fn mark(&mut self, lane: Lane) -> usize {
        self.push(lane, Step::Mark { slot: self.marks });
        self.marks += 1;
        self.marks - 1
    }

    pub fn steps(&self) -> &[(Lane, Step)] {
        &self.steps
    }

    /// Marks per pass.
    pub fn marks(&self) -> usize {
        self.marks
    }

    /// The steps of one lane, for a thread of its own.
    pub fn only(&self, lane: Lane) -> Self {
        let steps = self.steps.iter().copied().filter(|&(each, _)| each == lane).collect();
        Self { steps, marks: self.marks }
    }

    /// The same program with each step replaced, or left out.
    pub fn map(&self, mut replace: impl FnMut(Step) -> Option<Step>) -> Self {
        let steps = self.steps.iter().filter_map(|&(lane, step)| Some((lane, replace(step)?))).collect();
        Self { steps, marks: self.marks }
    }

    /// The operation of each `Call`, in order.
    pub fn calls(&self) -> impl Iterator<Item = OperationId> {
        self.steps
            .iter()
            .filter_map(|step| if let (_, Step::Call { operation }) = step { Some(*operation) } else { None })
    }

    /// The timing loop. It allocates nothing and makes no system call of its own.
    pub fn play(&self, passes: usize, player: &mut impl Player) -> Result<()> {
        for pass in 0..passes {
            let first_slot = pass * self.marks;
            for &(lane, step) in &self.steps {
                let step = match step {
                    Step::Mark { slot } => Step::Mark { slot: first_slot + slot },
                    Step::Await { slot } => Step::Await { slot: first_slot + slot },
                    Step::Refill { every, .. } if !pass.is_multiple_of(every) => continue,
                    step => step,
                };
                player.perform(lane, step)?;
            }
            player.end_pass()?;
        }
        Ok(())
    }
}
