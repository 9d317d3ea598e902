//! A program together with the spans between its marks that count.

use std::time::Duration;

use indexmap::IndexMap;

use crate::model::{KernelId, Lane, OperationId, Program, Step};

/// A quantity that is measured in every pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Timer {
    Collective,
    Compute,
    CollectiveAlone,
    ComputeAlone,
    Together,
    /// The part of `Collective` during which no `Compute` ran.
    Exposed,
    /// One operation of a replayed step.
    Operation(usize),
    /// The headline as this rank's own clock saw it, with no correction for a late start.
    Own,
}

#[derive(Clone, Copy)]
struct Span {
    start: usize,
    /// The later of these marks counts.
    ends: [usize; 2],
    /// The nanoseconds for which this rank was delayed just before the start.
    delay: u64,
    /// The mark after a closing barrier, and the nanoseconds allowed for that barrier.
    closed: Option<(usize, u64)>,
}

impl Span {
    fn interval(&self, marks: &[u64]) -> (u64, u64) {
        (marks[self.start], marks[self.ends[0]].max(marks[self.ends[1]]))
    }

    fn own(&self, marks: &[u64]) -> u64 {
        let (start, end) = self.interval(marks);
        end.saturating_sub(start)
    }

    /// A rank that starts late may find its data already there, and then no rank's own time covers
    /// the transfer. But the rank that started first cannot leave the closing barrier before it is over.
    fn corrected(&self, marks: &[u64]) -> u64 {
        let closed = self
            .closed
            .map_or(0, |(mark, allowance)| marks[mark].saturating_sub(marks[self.start] + allowance));
        self.delay + self.own(marks).max(closed)
    }
}

#[derive(Default)]
pub struct Pass {
    pub program: Program,
    /// The first is the headline latency. A timer is the sum of its spans.
    timers: IndexMap<Timer, Vec<Span>>,
    /// Whether each iteration of a burst is reported apart, having one span in every timer.
    pub row_per_span: bool,
}

impl Pass {
    /// Fixes the order of these timers, and measures them even where this rank gives them no span.
    pub fn of(timers: impl IntoIterator<Item = Timer>) -> Self {
        Self { timers: timers.into_iter().map(|each| (each, Vec::new())).collect(), ..Self::default() }
    }

    /// Appends the barrier that starts an iteration, and this rank's injected delay.
    pub fn align(&mut self, handles: &Handles) {
        // The last rank to enter a barrier leaves it first, so each one reverses the order of two ranks.
        // This one undoes what the closing barrier did to that order, on which a small latency depends.
        if handles.closing_allowance.is_some() {
            self.program.push(Lane::Main, Step::Align);
        }
        self.program.push(Lane::Main, Step::Align);
        if let Some(delay) = handles.delay {
            self.program.push(Lane::Main, Step::Delay { nanoseconds: delay.as_nanos() as u64 });
        }
    }

    /// Appends the closing barrier, if the calls need one, and returns the mark after it.
    pub fn close(&mut self, handles: &Handles) -> Option<usize> {
        handles.closing_allowance?;
        self.program.push(Lane::Main, Step::Align);
        Some(self.program.mark(Lane::Main))
    }

    pub fn count(&mut self, timer: Timer, start: usize, end: usize) {
        self.timers.entry(timer).or_default().push(Span { start, ends: [end; 2], delay: 0, closed: None });
    }

    /// Counts the communication that follows an `align`, up to the later of two marks.
    pub fn count_aligned(
        &mut self,
        timer: Timer,
        handles: &Handles,
        start: usize,
        ends: [usize; 2],
        closed: Option<usize>,
    ) {
        let delay = handles.delay.map_or(0, |delay| delay.as_nanos() as u64);
        self.timers.entry(timer).or_default().push(Span {
            start,
            ends,
            delay,
            closed: closed.zip(handles.closing_allowance),
        });
    }

    pub fn timers(&self) -> impl Iterator<Item = Timer> {
        self.timers.keys().copied().chain([Timer::Own])
    }

    /// The nanoseconds of every timer, row after row. A pass has one row, unless `row_per_span` is set.
    pub fn times(&self, marks: &[u64]) -> Vec<u64> {
        let rows = if self.row_per_span { self.timers[0].len() } else { 1 };
        let (mut times, is_step) = (Vec::new(), self.timers.contains_key(&Timer::Exposed));
        for (marks, row) in
            marks.chunks_exact(self.program.marks()).flat_map(|marks| (0..rows).map(move |row| (marks, row)))
        {
            let spans = |index: usize| {
                if self.row_per_span { &self.timers[index][row..=row] } else { &self.timers[index] }
            };
            let intervals = |timer| self.timers[&timer].iter().map(|span| span.interval(marks));
            let in_flight = if is_step { union(intervals(Timer::Collective)) } else { Default::default() };
            let communication: u64 = in_flight.iter().map(|(start, end)| end.saturating_sub(*start)).sum();
            times.extend(self.timers.keys().enumerate().map(|(index, timer)| {
                match timer {
                    Timer::Collective if is_step => communication,
                    Timer::Exposed => communication
                        .saturating_sub(shared_time(in_flight.iter().copied(), intervals(Timer::Compute))),
                    _ => spans(index).iter().map(|span| span.corrected(marks)).sum(),
                }
            }));
            times.push(spans(0).iter().map(|span| span.own(marks)).sum());
        }
        times
    }
}

/// The stretches that the intervals cover, in ascending order.
fn union(intervals: impl Iterator<Item = (u64, u64)>) -> Vec<(u64, u64)> {
    let mut intervals = Vec::from_iter(intervals);
    intervals.sort_unstable();
    intervals.dedup_by(|next, kept| {
        let joins = next.0 <= kept.1;
        if joins {
            kept.1 = kept.1.max(next.1);
        }
        joins
    });
    intervals
}

/// The time that two ascending lists of intervals have in common.
fn shared_time(left: impl Iterator<Item = (u64, u64)>, right: impl Iterator<Item = (u64, u64)>) -> u64 {
    let (mut left, mut right, mut shared) = (left.peekable(), right.peekable(), 0);
    while let (Some(&(left_start, left_end)), Some(&(right_start, right_end))) = (left.peek(), right.peek()) {
        shared += left_end.min(right_end).saturating_sub(left_start.max(right_start));
        if left_end <= right_end {
            left.next()
        } else {
            right.next()
        };
    }
    shared
}

/// An experiment as one backend has prepared it on this rank.
#[derive(Clone, Debug, Default)]
pub struct Handles {
    pub collectives: Vec<Pool>,
    pub kernels: Vec<KernelId>,
    /// This rank's wait after each barrier.
    pub delay: Option<Duration>,
    /// Set where a barrier must follow the calls, to show when all their data had arrived. It is
    /// the nanoseconds that are allowed for that barrier itself.
    pub closing_allowance: Option<u64>,
    /// Whether each stream's calls may have a lane of their own.
    pub has_streams: bool,
}

/// The sets of buffers that the calls of one collective rotate through.
#[derive(Clone, Debug)]
pub struct Pool {
    pub operations: Vec<OperationId>,
    /// How many calls each input survives before it must be rewritten; `None` for any number.
    pub safe_calls: Option<usize>,
}
