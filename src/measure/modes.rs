//! The timing rules of one collective, with or without computation: each mode as a pass.

use serde::Serialize;

use super::{Handles, Method, Pass, Timer};
use crate::model::Lane::{Main, Side};
use crate::model::{Buffers, Kernel, Mode, Step, Timing};

/// How a collective is combined with computation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interleaving {
    pub mode: Mode,
    /// Every mode but comms has this.
    pub compute: Option<Compute>,
}

/// The computation of one iteration.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Compute {
    pub kernel: Kernel,
    pub count: usize,
}

impl Serialize for Interleaving {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { mode, compute } = *self;
        let saved = compute.map(|Compute { kernel: Kernel::Matmul(matmul), count }| (count, matmul));
        let (count, matmul) = saved.unzip();
        let sides = |matmul: crate::model::Matmul| {
            matmul.shape().map_or(serde_json::json!(matmul.m), |shape| serde_json::json!(shape))
        };
        let (side, dtype) = matmul.map(|matmul| (sides(matmul), matmul.dtype)).unzip();
        serde_json::json!({"mode": mode, "num_compute": count, "mm_dim": side, "mm_dtype": dtype})
            .serialize(serializer)
    }
}

impl Interleaving {
    pub const NONE: Self = Self { mode: Mode::Comms, compute: None };

    /// Builds `burst` iterations with no barrier between them. Isolated timing is a burst of one.
    pub fn pass(&self, method: &Method, handles: &Handles, burst: usize) -> Pass {
        let mut builder = Builder { interleaving: self, method, handles, burst, pass: Pass::default() };
        match self.mode {
            Mode::Comms if method.samples && method.timing == Timing::Pipelined => builder.each_call(),
            Mode::Comms => builder.collectives_alone(Timer::Collective),
            Mode::CommsCompute => builder.in_turn(),
            Mode::Compute => builder.compute_only(),
            Mode::Overlap => {
                builder.overlapped();
                builder.collectives_alone(Timer::CollectiveAlone);
                builder.side_compute_alone();
            }
        }
        builder.pass
    }
}

struct Builder<'a> {
    interleaving: &'a Interleaving,
    method: &'a Method,
    handles: &'a Handles,
    burst: usize,
    pass: Pass,
}

impl Builder<'_> {
    fn collectives_alone(&mut self, timer: Timer) {
        self.refill();
        self.pass.align(self.handles);
        let start = self.pass.program.mark(Main);
        (0..self.burst).for_each(|iteration| self.call(iteration));
        let end = self.pass.program.mark(Main);
        let closed = self.pass.close(self.handles);
        self.pass.count_aligned(timer, self.handles, start, [end; 2], closed);
    }

    /// A burst with a mark after each call, as nccl-tests makes for `-I`.
    fn each_call(&mut self) {
        self.refill();
        self.pass.align(self.handles);
        self.pass.row_per_span = true;
        let mut start = self.pass.program.mark(Main);
        for iteration in 0..self.burst {
            self.call(iteration);
            let end = self.pass.program.mark(Main);
            self.pass.count(Timer::Collective, start, end);
            start = end;
        }
    }

    fn in_turn(&mut self) {
        self.refill();
        self.pass.align(self.handles);
        // Ranks drift apart during the computation and take turns to be late, so no one rank's total
        // covers every transfer. Each iteration therefore has its own slowest rank.
        self.pass.row_per_span = true;
        let mut start = self.pass.program.mark(Main);
        for iteration in 0..self.burst {
            self.call(iteration);
            let called = self.pass.program.mark(Main);
            let closed =
                (self.method.timing == Timing::Isolated).then(|| self.pass.close(self.handles)).flatten();
            self.pass.program.push(Main, self.compute(1));
            let end = self.pass.program.mark(Main);
            match iteration {
                0 => self.pass.count_aligned(Timer::Collective, self.handles, start, [called; 2], closed),
                _ => self.pass.count(Timer::Collective, start, called),
            }
            self.pass.count(Timer::Compute, closed.unwrap_or(called), end);
            start = end;
        }
    }

    fn compute_only(&mut self) {
        self.pass.align(self.handles);
        let start = self.pass.program.mark(Main);
        self.pass.program.push(Main, self.compute(self.burst));
        let end = self.pass.program.mark(Main);
        self.pass.count(Timer::Compute, start, end);
    }

    fn overlapped(&mut self) {
        self.refill();
        self.pass.align(self.handles);
        let fork = self.pass.program.mark(Main);
        // The collective is queued first, so that on a GPU the matmuls cannot hold it back.
        let start = self.pass.program.mark(Main);
        (0..self.burst).for_each(|iteration| self.call(iteration));
        let communicated = self.pass.program.mark(Main);
        let closed = self.pass.close(self.handles);
        let computed = self.side_compute(fork);
        self.pass.count_aligned(Timer::Collective, self.handles, start, [communicated; 2], closed);
        self.pass.count(Timer::Compute, fork, computed);
        self.pass.count_aligned(Timer::Together, self.handles, fork, [communicated, computed], closed);
    }

    /// This runs on the side lane too, so that waking that lane weighs the same alone and together.
    fn side_compute_alone(&mut self) {
        self.pass.align(self.handles);
        let fork = self.pass.program.mark(Main);
        let computed = self.side_compute(fork);
        self.pass.count(Timer::ComputeAlone, fork, computed);
    }

    fn side_compute(&mut self, fork: usize) -> usize {
        self.pass.program.push(Side, Step::Await { slot: fork });
        self.pass.program.push(Side, self.compute(self.burst));
        let computed = self.pass.program.mark(Side);
        self.pass.program.push(Main, Step::Await { slot: computed });
        computed
    }

    fn refill(&mut self) {
        let operations = &self.handles.collectives[0].operations;
        let sections = if self.interleaving.mode == Mode::Overlap { 2 } else { 1 };
        let calls_per_pass = sections * self.burst.div_ceil(operations.len());
        let every = match (self.method.buffers, self.handles.collectives[0].safe_calls) {
            (Buffers::Fresh, _) => 1,
            (Buffers::Hot, Some(safe_calls)) => (safe_calls / calls_per_pass).max(1),
            (Buffers::Hot, None) => return,
        };
        for &operation in operations.iter().take(self.burst) {
            self.pass.program.push(Main, Step::Refill { operation, every });
        }
    }

    fn call(&mut self, iteration: usize) {
        let operations = &self.handles.collectives[0].operations;
        self.pass.program.push(Main, Step::Call { operation: operations[iteration % operations.len()] });
    }

    fn compute(&self, iterations: usize) -> Step {
        let count = iterations * self.interleaving.compute.map_or(0, |compute| compute.count);
        Step::Compute { kernel: self.handles.kernels[0], count }
    }
}
