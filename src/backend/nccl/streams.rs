//! Plays a program on a stream for each lane, one pass at a time.
//!
//! A barrier and the timed steps after it are enqueued behind a closed gate, so that the GPU finds
//! each step waiting and the host's launch time stays out of the marks. The lanes are fed in turn,
//! and none gets far ahead of the GPU: a launch into a full queue would block, and nothing would
//! watch for errors.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::batch::Batched;
use super::queue::Queue;
use super::resources::Resources;
use super::wait::Waiter;
use crate::backend::Context;
use crate::model::{Lane, OperationId, Player, Result, Step};
use crate::sys::cuda::{Event, Gpu, SpinKernel, Stream};

/// These weigh large work in the units of [`Queue::add_work`].
const BYTES_PER_LAUNCH: usize = 1 << 20;
const FLOPS_PER_LAUNCH: f64 = 1e10;
/// A refill is a run of copies that double in size.
const LAUNCHES_PER_REFILL: usize = 16;
const NO_MARKS: [Option<usize>; Lane::ALL.len()] = [None; Lane::ALL.len()];

pub struct Streams {
    gpu: Gpu,
    /// The index is the lane. Those after the side lane are made when a case needs them.
    queues: Vec<Queue>,
    spin: SpinKernel,
    marks: Vec<Event>,
    end_of_pass: Event,
    /// The host's time in the launches of the last program, and the calls in them.
    launched: (Duration, u32),
}

impl Streams {
    pub fn new(gpu: Gpu) -> Result<Self> {
        let queues = vec![Queue::new(gpu)?, Queue::new(gpu)?];
        let spin = SpinKernel::new(gpu)?;
        // The first launch loads the kernel.
        spin.delay(&queues[0].stream, 0)?;
        queues[0].stream.synchronize()?;
        Ok(Self {
            gpu,
            queues,
            spin,
            marks: Vec::new(),
            end_of_pass: Event::untimed(gpu)?,
            launched: Default::default(),
        })
    }

    pub fn open(&mut self, lane: Lane) -> Result<()> {
        while self.queues.len() <= lane as usize {
            self.queues.push(Queue::new(self.gpu)?);
        }
        Ok(())
    }

    pub fn of(&self, lane: Lane) -> &Stream {
        &self.queues[lane as usize].stream
    }

    /// Counts the gates that have opened by themselves since the last call.
    pub fn take_expired_gates(&self) -> u64 {
        self.spin.take_expired()
    }

    /// See [`crate::backend::Backend::launch_time`].
    pub fn launch_time(&self) -> Option<Duration> {
        self.launched.0.checked_div(self.launched.1)
    }

    /// See [`crate::backend::Backend::execute`].
    pub fn play(
        &mut self,
        Batched { program, batches }: &Batched,
        passes: usize,
        context: &Context,
        resources: &Resources,
    ) -> Result<Vec<u64>> {
        while self.marks.len() < program.marks() {
            self.marks.push(Event::timed(self.gpu)?);
        }
        self.launched = Default::default();
        let has_streams = program.steps().iter().any(|(lane, _)| !matches!(lane, Lane::Main | Lane::Side));
        let mut player = StreamPlayer {
            order: has_streams.then(VecDeque::new),
            streams: self,
            context,
            resources,
            batches,
            steps_per_pass: program.steps().iter().filter(|(_, step)| !is_refill(step)).count(),
            steps_taken: 0,
            marked: vec![false; if context.tuning.blocking { 0 } else { program.marks() }],
            began: Instant::now(),
            unreached_marks: NO_MARKS,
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
    batches: &'a [Vec<OperationId>],
    /// The lane of each waiting step, where several lanes make calls. Those are launched in the
    /// program's order, because NCCL can deadlock if ranks use communicators in different orders.
    order: Option<VecDeque<Lane>>,
    /// Refills are not counted, as they come in some passes only.
    steps_per_pass: usize,
    steps_taken: usize,
    /// The marks of this pass that have been enqueued.
    marked: Vec<bool>,
    /// Each lane's latest mark, until the GPU is seen to have passed it.
    unreached_marks: [Option<usize>; Lane::ALL.len()],
    calls_since_mark: usize,
    began: Instant,
    times: Vec<u64>,
}

impl Player for StreamPlayer<'_> {
    fn perform(&mut self, lane: Lane, step: Step) -> Result<()> {
        if self.context.tuning.blocking {
            return self.perform_and_wait(step);
        }
        self.streams.queues[lane as usize].waiting.push_back(step);
        self.order.iter_mut().for_each(|order| order.push_back(lane));
        if is_refill(&step) {
            return Ok(());
        }
        self.steps_taken += 1;
        if self.steps_taken.is_multiple_of(self.steps_per_pass) { self.run_pass() } else { Ok(()) }
    }
}

impl StreamPlayer<'_> {
    /// With blocking calls there is no gate, and the marks are the host's.
    fn perform_and_wait(&mut self, step: Step) -> Result<()> {
        match step {
            Step::Mark { .. } => self.times.push(self.began.elapsed().as_nanos() as u64),
            Step::Await { .. } => {}
            step => {
                self.streams.queues[Lane::Main as usize].waiting.push_back(step);
                self.run_waiting_steps()?;
            }
        }
        Ok(())
    }

    fn run_pass(&mut self) -> Result<()> {
        self.marked.fill(false);
        self.unreached_marks = NO_MARKS;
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
        let (mut all_enqueued, mut waiter) = (false, Waiter::new(self.context));
        loop {
            if self.order.is_some() { self.feed_in_order() } else { self.feed_both_lanes() }?;
            let Streams { queues, spin, end_of_pass, .. } = &mut *self.streams;
            if !all_enqueued && queues.iter().all(|queue| queue.waiting.is_empty()) {
                // The main lane has awaited the others by now.
                queues[Lane::Main as usize].stream.record(end_of_pass)?;
                all_enqueued = true;
            }
            spin.open_gate();
            if all_enqueued && end_of_pass.is_reached()? {
                self.context.progress.tick();
                return Ok(());
            }
            let moved =
                queues.iter_mut().try_fold(false, |moved, queue| queue.has_moved().map(|own| moved | own))?;
            if moved | (!all_enqueued && self.has_drained()?) {
                self.context.progress.tick();
                waiter = Waiter::new(self.context);
            } else {
                waiter.pause(&self.resources.communicators)?;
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

    fn feed_in_order(&mut self) -> Result<()> {
        while let Some(&lane) = self.order.as_ref().and_then(VecDeque::front) {
            let waiting = self.streams.queues[lane as usize].waiting.len();
            if !self.feed(lane)? {
                break;
            }
            // A run of matmuls stays in its queue until the last has been launched.
            if self.streams.queues[lane as usize].waiting.len() < waiting {
                self.order.as_mut().and_then(VecDeque::pop_front);
            }
        }
        Ok(())
    }

    /// A section that was queued while the one before it ran would have a head start on its launches
    /// that the others lack. So each one, with its refills, starts on idle streams.
    fn must_drain_first(&self, lane: Lane) -> bool {
        let next = self.streams.queues[lane as usize].waiting.iter().find(|step| !is_refill(step));
        matches!(next, Some(Step::Align)) && self.unreached_marks != NO_MARKS
    }

    /// Whether the GPU has just passed every mark so far. The gate must be open.
    fn has_drained(&mut self) -> Result<bool> {
        for &slot in self.unreached_marks.iter().flatten() {
            if !self.streams.marks[slot].is_reached()? {
                return Ok(false);
            }
        }
        Ok(std::mem::take(&mut self.unreached_marks) != NO_MARKS)
    }

    /// Enqueues the lane's next launch, unless it has none or must wait.
    fn feed(&mut self, lane: Lane) -> Result<bool> {
        if self.must_drain_first(lane) {
            return Ok(false);
        }
        let Streams { queues, spin, marks, launched, .. } = &mut *self.streams;
        let queue = &mut queues[lane as usize];
        let Resources { communicators, operations, matmuls, align, .. } = self.resources;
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
                if lane == Lane::Main && !self.context.tuning.marks_each_call {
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
                queue.add_work(LAUNCHES_PER_REFILL);
            }
            Step::Call { operation: batch } => {
                // Calls timed together are a test of throughput, which the rate of launches limits
                // too. A head start would hide that in short runs only.
                self.calls_since_mark += 1;
                if self.calls_since_mark == 2 {
                    spin.open_gate();
                }
                let batch = &self.batches[batch];
                self.context.progress.enter_calls(batch.len() as u64);
                let began = self.context.tuning.times_launches.then(Instant::now);
                self.resources.launch(batch, stream)?;
                if let Some(began) = began {
                    *launched = (launched.0 + began.elapsed(), launched.1.saturating_add(batch.len() as u32));
                }
                queue.add_work(
                    batch.iter().map(|&each| 1 + operations[each].calls.bytes / BYTES_PER_LAUNCH).sum(),
                );
            }
            Step::Compute { count: 0, .. } => {}
            Step::Compute { kernel, count } => {
                let flops = matmuls.enqueue(kernel, lane as usize)?;
                queue.add_work(1 + (flops / FLOPS_PER_LAUNCH) as usize);
                queue.waiting.push_front(Step::Compute { kernel, count: count - 1 });
            }
        }
        Ok(true)
    }
}
