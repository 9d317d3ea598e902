//! The timing rules: each mode as a program, and the spans between its marks that count.

use std::time::Duration;

use super::Method;
use crate::model::Lane::{Main, Side};
use crate::model::{Buffers, KernelId, Mode, OperationId, Program, Step};

/// A quantity that is measured in every pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Series {
    Collective,
    Matmuls,
    CollectiveAlone,
    MatmulsAlone,
    Together,
}

/// What has been prepared on one backend for one case.
#[derive(Clone, Debug)]
pub struct Workload {
    /// Calls rotate through these.
    pub operations: Vec<OperationId>,
    pub matmul: KernelId,
    pub safe_calls: Option<usize>,
    pub delay: Option<Duration>,
}

/// From a start mark to the later of two end marks.
#[derive(Clone, Copy, Debug)]
struct Span(usize, [usize; 2]);

/// `burst` iterations with no barrier between them; isolated timing is a burst of one.
pub struct Pass {
    pub program: Program,
    /// The first is the headline latency. A series is the sum of its spans.
    series: Vec<(Series, Vec<Span>)>,
}

impl Pass {
    pub fn new(method: &Method, workload: &Workload, burst: usize) -> Self {
        let pass = Self { program: Program::default(), series: Vec::new() };
        let mut builder = Builder { method, workload, burst, pass };
        match method.mode {
            Mode::Comms => builder.collectives_alone(Series::Collective),
            Mode::CommsCompute => builder.in_turn(),
            Mode::Compute => builder.matmuls_only(),
            Mode::Overlap => {
                builder.overlapped();
                builder.collectives_alone(Series::CollectiveAlone);
                builder.side_matmuls_alone();
            }
        }
        builder.pass
    }

    pub fn series(&self) -> impl Iterator<Item = Series> {
        self.series.iter().map(|(series, _)| *series)
    }

    /// The nanoseconds of every series, pass after pass.
    pub fn times(&self, marks: &[u64]) -> Vec<u64> {
        let length = |marks: &[u64], &Span(start, [first, second]): &Span| {
            marks[first].max(marks[second]).saturating_sub(marks[start])
        };
        let mut times = Vec::new();
        for marks in marks.chunks_exact(self.program.marks()) {
            let total = |spans: &[Span]| spans.iter().map(|span| length(marks, span)).sum::<u64>();
            times.extend(self.series.iter().map(|(_, spans)| total(spans)));
        }
        times
    }
}

struct Builder<'a> {
    method: &'a Method,
    workload: &'a Workload,
    burst: usize,
    pass: Pass,
}

impl Builder<'_> {
    fn collectives_alone(&mut self, series: Series) {
        self.refill();
        self.align();
        let start = self.pass.program.mark(Main);
        (0..self.burst).for_each(|iteration| self.call(iteration));
        let end = self.pass.program.mark(Main);
        self.count(series, Span(start, [end; 2]));
    }

    fn in_turn(&mut self) {
        self.refill();
        self.align();
        let mut start = self.pass.program.mark(Main);
        for iteration in 0..self.burst {
            self.call(iteration);
            let between = self.pass.program.mark(Main);
            self.pass.program.push(Main, self.multiply(1));
            let end = self.pass.program.mark(Main);
            self.count(Series::Collective, Span(start, [between; 2]));
            self.count(Series::Matmuls, Span(between, [end; 2]));
            start = end;
        }
    }

    fn matmuls_only(&mut self) {
        self.align();
        let start = self.pass.program.mark(Main);
        self.pass.program.push(Main, self.multiply(self.burst));
        let end = self.pass.program.mark(Main);
        self.count(Series::Matmuls, Span(start, [end; 2]));
    }

    fn overlapped(&mut self) {
        self.refill();
        self.align();
        let fork = self.pass.program.mark(Main);
        // The collective is queued first, so that on a GPU the matmuls cannot hold it back.
        let start = self.pass.program.mark(Main);
        (0..self.burst).for_each(|iteration| self.call(iteration));
        let communicated = self.pass.program.mark(Main);
        let computed = self.side_matmuls(fork);
        self.count(Series::Collective, Span(start, [communicated; 2]));
        self.count(Series::Matmuls, Span(fork, [computed; 2]));
        self.count(Series::Together, Span(fork, [communicated, computed]));
    }

    /// On the side lane too, so that waking that lane weighs the same alone and together.
    fn side_matmuls_alone(&mut self) {
        self.align();
        let fork = self.pass.program.mark(Main);
        let computed = self.side_matmuls(fork);
        self.count(Series::MatmulsAlone, Span(fork, [computed; 2]));
    }

    fn side_matmuls(&mut self, fork: usize) -> usize {
        self.pass.program.push(Side, Step::Await { slot: fork });
        self.pass.program.push(Side, self.multiply(self.burst));
        let computed = self.pass.program.mark(Side);
        self.pass.program.push(Main, Step::Await { slot: computed });
        computed
    }

    fn refill(&mut self) {
        let operations = &self.workload.operations;
        let sections = if self.method.mode == Mode::Overlap { 2 } else { 1 };
        let calls_per_pass = sections * self.burst.div_ceil(operations.len());
        let every = match (self.method.buffers, self.workload.safe_calls) {
            (Buffers::Fresh, _) => 1,
            (Buffers::Hot, Some(safe_calls)) => (safe_calls / calls_per_pass).max(1),
            (Buffers::Hot, None) => return,
        };
        for &operation in operations.iter().take(self.burst) {
            self.pass.program.push(Main, Step::Refill { operation, every });
        }
    }

    fn align(&mut self) {
        self.pass.program.push(Main, Step::Align);
        if let Some(delay) = self.workload.delay {
            self.pass.program.push(Main, Step::Delay { nanoseconds: delay.as_nanos() as u64 });
        }
    }

    fn call(&mut self, iteration: usize) {
        let operations = &self.workload.operations;
        self.pass.program.push(Main, Step::Call { operation: operations[iteration % operations.len()] });
    }

    fn multiply(&self, iterations: usize) -> Step {
        Step::Compute { kernel: self.workload.matmul, count: iterations * self.method.num_compute }
    }

    fn count(&mut self, series: Series, span: Span) {
        match self.pass.series.iter_mut().find(|(each, _)| *each == series) {
            Some((_, spans)) => spans.push(span),
            None => self.pass.series.push((series, vec![span])),
        }
    }
}
