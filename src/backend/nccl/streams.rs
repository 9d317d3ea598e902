//! Plays a program on two streams, one pass at a time.
//!
//! A barrier and the timed steps after it are enqueued behind a closed gate, so that the GPU finds
//! each step waiting and the host's launch time stays out of the marks. The lanes are fed in turn,
//! and neither gets far ahead of the GPU: a launch into a full queue would block, and nothing would
//! watch for errors.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::Resources;
use crate::backend::Context;
use crate::model::{Error, Lane, Player, Program, Result, Step};
use crate::sys::cuda::nccl::AsyncError;
use crate::sys::cuda::{Event, Gpu, SpinKernel, Stream};

/// Work is counted in units of one small kernel. A checkpoint is an event that follows this much
/// work, and shows that the GPU is making progress.
const WORK_PER_CHECKPOINT: usize = 32;
const CHECKPOINTS_IN_FLIGHT: usize = 4;
const BYTES_PER_LAUNCH: usize = 1 << 20;
const FLOPS_PER_LAUNCH: f64 = 1e10;
/// A refill is a run of copies that double in size.
const LAUNCHES_PER_REFILL: usize = 16;

/// A sleep could let a queue of short launches run dry, so short waits for room spin.
const LONGEST_SPIN: Duration = Duration::from_millis(1);
const POLL_INTERVAL: Duration = Duration::from_micros(50);
/// An asynchronous error may only be the result of another rank's death. Reporting it late lets the job
/// hear of the cause first, and so name the right rank.
const OWN_ERROR_GRACE: Duration = Duration::from_millis(500);
const REMOTE_ERROR_GRACE: Duration = Duration::from_secs(5);

struct Queue {
    stream: Stream,
    waiting: VecDeque<Step>,
    checkpoints: Vec<Event>,
    recorded: usize,
    reached: usize,
    work_since_checkpoint: usize,
}

impl Queue {
    fn new(gpu: Gpu) -> Result<Self> {
        Ok(Self {
            stream: Stream::new(gpu)?,
            waiting: VecDeque::new(),
            checkpoints: (0..CHECKPOINTS_IN_FLIGHT).map(|_| Event::untimed(gpu)).collect::<Result<_>>()?,
            recorded: 0,
            reached: 0,
            work_since_checkpoint: 0,
        })
    }

    /// Whether the stream may take more work now.
    fn make_room(&mut self) -> Result<bool> {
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
    fn has_moved(&mut self) -> Result<bool> {
        let oldest = &self.checkpoints[self.reached % CHECKPOINTS_IN_FLIGHT];
        let moved = self.reached < self.recorded && oldest.is_reached()?;
        self.reached += usize::from(moved);
        Ok(moved)
    }

    fn forget_checkpoints(&mut self) {
        (self.reached, self.work_since_checkpoint) = (self.recorded, 0);
    }
}

pub struct Streams {
    gpu: Gpu,
    /// Indexed by lane.
    queues: [Queue; 2],
    spin: SpinKernel,
    marks: Vec<Event>,
    end_of_pass: Event,
}

impl Streams {
    pub fn new(gpu: Gpu) -> Result<Self> {
        let queues = [Queue::new(gpu)?, Queue::new(gpu)?];
        let spin = SpinKernel::new(gpu)?;
        // The first launch loads the kernel.
        spin.delay(&queues[0].stream, 0)?;
        queues[0].stream.synchronize()?;
        Ok(Self { gpu, queues, spin, marks: Vec::new(), end_of_pass: Event::untimed(gpu)? })
    }

    pub fn of(&self, lane: Lane) -> &Stream {
        &self.queues[lane as usize].stream
    }

    /// See [`crate::backend::Backend::execute`].
    pub fn play(
        &mut self,
        program: &Program,
        passes: usize,
        context: &Context,
        resources: &Resources,
    ) -> Result<Vec<u64>> {
        while self.marks.len() < program.marks() {
            self.marks.push(Event::timed(self.gpu)?);
        }
        let mut player = StreamPlayer {
            streams: self,
            context,
            resources,
            steps_per_pass: program.steps().iter().filter(|(_, step)| !is_refill(step)).count(),
            steps_taken: 0,
            marked: vec![false; program.marks()],
            unreached_marks: [None; 2],
            calls_since_mark: 0,
            times: Vec::with_capacity(program.marks() * passes),
        };
        let played = program.play(passes, &mut player).and_then(|()| player.run_waiting_steps());
        player.streams.spin.open_gate();
        played.map(|()| player.times)
    }
}

fn is_refill(step: &Step) -> bool {
    matches!(step, Step::Refill { .. })
}

struct StreamPlayer<'a> {
    streams: &'a mut Streams,
    context: &'a Context,
    resources: &'a Resources,
    /// Refills are not counted, as they come in some passes only.
    steps_per_pass: usize,
    steps_taken: usize,
    /// The marks of this pass that have been enqueued.
    marked: Vec<bool>,
    /// Each lane's latest mark, until the GPU is seen to have passed it.
    unreached_marks: [Option<usize>; 2],
    calls_since_mark: usize,
    times: Vec<u64>,
}

impl Player for StreamPlayer<'_> {
    fn perform(&mut self, lane: Lane, step: Step) -> Result<()> {
        self.streams.queues[lane as usize].waiting.push_back(step);
        if is_refill(&step) {
            return Ok(());
        }
        self.steps_taken += 1;
        if self.steps_taken.is_multiple_of(self.steps_per_pass) { self.run_pass() } else { Ok(()) }
    }
}

impl StreamPlayer<'_> {
    fn run_pass(&mut self) -> Result<()> {
        self.marked.fill(false);
        self.unreached_marks = [None; 2];
        self.calls_since_mark = 0;
        self.run_waiting_steps()?;
        let marks = &self.streams.marks[..self.marked.len()];
        for mark in marks {
            self.times.push(mark.nanoseconds_since(&marks[0])?);
        }
        Ok(())
    }

    fn run_waiting_steps(&mut self) -> Result<()> {
        self.streams.queues.iter_mut().for_each(Queue::forget_checkpoints);
        let (mut all_enqueued, mut last_move) = (false, Instant::now());
        loop {
            self.feed_both_lanes()?;
            let Streams { queues: [main, side], spin, end_of_pass, .. } = &mut *self.streams;
            if !all_enqueued && main.waiting.is_empty() && side.waiting.is_empty() {
                // The main lane has awaited the side lane by now.
                main.stream.record(end_of_pass)?;
                all_enqueued = true;
            }
            spin.open_gate();
            if all_enqueued && end_of_pass.is_reached()? {
                self.context.progress.tick();
                return Ok(());
            }
            if main.has_moved()? | side.has_moved()? | (!all_enqueued && self.has_drained()?) {
                self.context.progress.tick();
                last_move = Instant::now();
            } else {
                self.pause(last_move.elapsed(), all_enqueued)?;
            }
        }
    }

    /// Enqueues all that can be now. Two streams may share a hardware queue, so a collective goes
    /// in before the matmuls that overlap it.
    fn feed_both_lanes(&mut self) -> Result<()> {
        loop {
            let fed_main = self.feed(Lane::Main)?;
            let fed_side = (!fed_main || self.calls_since_mark > 0) && self.feed(Lane::Side)?;
            if !fed_main && !fed_side {
                return Ok(());
            }
        }
    }

    /// A section that was queued while the one before it ran would have a head start on its launches
    /// that the others lack. So each one, with its refills, starts on idle streams.
    fn must_drain_first(&self, lane: Lane) -> bool {
        let next = self.streams.queues[lane as usize].waiting.iter().find(|step| !is_refill(step));
        matches!(next, Some(Step::Align)) && self.unreached_marks != [None; 2]
    }

    /// Whether the GPU has just passed every mark so far. The gate must be open.
    fn has_drained(&mut self) -> Result<bool> {
        for &slot in self.unreached_marks.iter().flatten() {
            if !self.streams.marks[slot].is_reached()? {
                return Ok(false);
            }
        }
        Ok(std::mem::take(&mut self.unreached_marks) != [None; 2])
    }

    /// Enqueues the lane's next launch, unless it has none or must wait.
    fn feed(&mut self, lane: Lane) -> Result<bool> {
        if self.must_drain_first(lane) {
            return Ok(false);
        }
        let Streams { queues, spin, marks, .. } = &mut *self.streams;
        let queue = &mut queues[lane as usize];
        let Resources { communicators, operations, matmuls, align } = self.resources;
        let Some(&step) = queue.waiting.front() else { return Ok(false) };
        let per_pass = self.marked.len();
        let ready = match step {
            // A stream waits for the event's latest recording, which must be this pass's.
            Step::Await { slot } => self.marked[slot % per_pass],
            Step::Mark { .. } | Step::Align => true,
            _ => queue.make_room()?,
        };
        if !ready {
            return Ok(false);
        }
        queue.waiting.pop_front();
        let stream = &queue.stream;
        match step {
            Step::Mark { slot } => {
                stream.record(&marks[slot % per_pass])?;
                self.marked[slot % per_pass] = true;
                self.unreached_marks[lane as usize] = Some(slot % per_pass);
                if lane == Lane::Main {
                    self.calls_since_mark = 0;
                }
            }
            Step::Await { slot } => stream.wait_for(&marks[slot % per_pass])?,
            Step::Delay { nanoseconds } => spin.delay(stream, nanoseconds)?,
            Step::Align => {
                if per_pass > 0 {
                    spin.close_gate(stream)?;
                }
                self.context.progress.enter_calls(1);
                align.call(communicators, stream)?;
                // Waiting for older checkpoints would open the gate early.
                queue.forget_checkpoints();
            }
            Step::Refill { operation, .. } => {
                operations[operation].refill(stream)?;
                queue.work_since_checkpoint += LAUNCHES_PER_REFILL;
            }
            Step::Call { operation } => {
                // Calls timed together are a test of throughput, which the rate of launches limits
                // too. A head start would hide that in short runs only.
                self.calls_since_mark += 1;
                if self.calls_since_mark == 2 {
                    spin.open_gate();
                }
                let operation = &operations[operation];
                self.context.progress.enter_calls(1);
                operation.call(communicators, stream)?;
                queue.work_since_checkpoint += 1 + operation.calls.bytes / BYTES_PER_LAUNCH;
            }
            Step::Compute { count: 0, .. } => {}
            Step::Compute { kernel, count } => {
                let flops = matmuls.enqueue(kernel, lane as usize)?;
                queue.work_since_checkpoint += 1 + (flops / FLOPS_PER_LAUNCH) as usize;
                queue.waiting.push_front(Step::Compute { kernel, count: count - 1 });
            }
        }
        Ok(true)
    }

    /// Checks for errors, then waits a little for a GPU that has shown no progress for `stalled`.
    fn pause(&self, stalled: Duration, all_enqueued: bool) -> Result<()> {
        let Context { progress, timeout, crowded, .. } = self.context;
        if let Some(AsyncError { error, is_remote }) = self.resources.communicators.async_error() {
            let grace = if is_remote { REMOTE_ERROR_GRACE } else { OWN_ERROR_GRACE };
            let noticed = Instant::now();
            while !progress.is_cancelled() && noticed.elapsed() < grace {
                std::thread::sleep(Duration::from_millis(5));
            }
            return Err(error);
        }
        if progress.is_cancelled() {
            return Err(Error::failure("the job ended while the GPU was still working"));
        }
        // The watchdog, which can tell which rank is stuck, normally cancels first.
        if stalled > timeout.saturating_mul(2) {
            return Err(Error::failure(format!("the GPU made no progress for {stalled:.0?}; see --timeout")));
        }
        if all_enqueued || *crowded || stalled > LONGEST_SPIN {
            std::thread::sleep(POLL_INTERVAL);
        } else {
            // NCCL's proxy thread may need this core.
            std::thread::yield_now();
        }
        Ok(())
    }
}
