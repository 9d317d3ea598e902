//! One rank's step as a program, and the times that its marks give.

use std::time::Duration;

use super::script::{Event, Script};
use crate::model::Lane::{self, Main, Side};
use crate::model::{KernelId, OperationId, Program, Step};

/// The first columns of a step's times. Each collective and then each matmul has a further one.
pub const WHOLE_STEP: usize = 0;
pub const COMMUNICATION: usize = 1;
pub const COMPUTE: usize = 2;
pub const EXPOSED: usize = 3;
pub const FIRST_OPERATION: usize = 4;

/// A script's operations as one backend has prepared them.
#[derive(Default)]
pub struct Handles {
    /// Each with the number of steps after which its input must be rewritten.
    pub operations: Vec<(OperationId, Option<usize>)>,
    pub matmuls: Vec<KernelId>,
}

#[derive(Clone, Copy)]
struct Span {
    column: usize,
    start: usize,
    end: usize,
}

pub struct StepPass {
    pub program: Program,
    whole: Span,
    calls: Vec<Span>,
    products: Vec<Span>,
    columns: usize,
}

impl StepPass {
    /// Collectives run on the main lane. Matmuls run on the side lane if any overlaps a collective.
    pub fn new(
        script: &Script,
        rank: usize,
        world_size: usize,
        handles: &Handles,
        delay: Option<Duration>,
    ) -> Self {
        let mut program = Program::default();
        for &(operation, every) in &handles.operations {
            every.into_iter().for_each(|every| program.push(Main, Step::Refill { operation, every }));
        }
        program.push(Main, Step::Align);
        if let Some(delay) = delay {
            program.push(Main, Step::Delay { nanoseconds: delay.as_nanos() as u64 });
        }
        let start = program.mark(Main);
        let matmul_lane = if script.overlaps(world_size)[rank] { Side } else { Main };
        let mut lanes = Lanes { program, last_mark: [start, start], owed: [None, Some(start)] };
        let first_matmul = FIRST_OPERATION + handles.operations.len();
        let (mut calls, mut products) = (Vec::<Span>::new(), Vec::new());
        for event in script.events_of(rank) {
            match event {
                Event::Call { case } => {
                    let step = Step::Call { operation: handles.operations[case].0 };
                    calls.push(lanes.timed(Main, step, FIRST_OPERATION + case));
                }
                Event::Wait { call, .. } => lanes.owe(Side, calls[call].end),
                Event::Multiply { matmul, count, .. } => {
                    let step = Step::Compute { kernel: handles.matmuls[matmul], count };
                    let span = lanes.timed(matmul_lane, step, first_matmul + matmul);
                    if matmul_lane == Side {
                        lanes.owe(Main, span.end);
                    }
                    products.push(span);
                }
            }
        }
        let whole = Span { column: WHOLE_STEP, start, end: lanes.catch_up(Main) };
        Self { program: lanes.program, whole, calls, products, columns: first_matmul + handles.matmuls.len() }
    }

    /// The nanoseconds of every column, step after step.
    pub fn times(&self, marks: &[u64]) -> Vec<u64> {
        let mut times = Vec::new();
        for marks in marks.chunks_exact(self.program.marks()) {
            let mut row = vec![0; self.columns];
            let length = |span: &Span| marks[span.end].saturating_sub(marks[span.start]);
            row[self.whole.column] = length(&self.whole);
            for (total, spans) in [(COMMUNICATION, &self.calls), (COMPUTE, &self.products)] {
                for span in spans {
                    row[span.column] += length(span);
                    row[total] += length(span);
                }
            }
            row[EXPOSED] = row[COMMUNICATION].saturating_sub(self.hidden(marks));
            times.extend(row);
        }
        times
    }

    /// The time during which a collective and a matmul both ran.
    fn hidden(&self, marks: &[u64]) -> u64 {
        let (mut calls, mut products) = (self.calls.iter().peekable(), self.products.iter().peekable());
        let mut hidden = 0;
        while let (Some(call), Some(product)) = (calls.peek(), products.peek()) {
            let start = marks[call.start].max(marks[product.start]);
            hidden += marks[call.end].min(marks[product.end]).saturating_sub(start);
            if marks[call.end] <= marks[product.end] {
                calls.next()
            } else {
                products.next()
            };
        }
        hidden
    }
}

/// Each array has an entry per lane.
struct Lanes {
    program: Program,
    last_mark: [usize; 2],
    /// The mark of the other lane that a lane must await before its next operation.
    owed: [Option<usize>; 2],
}

impl Lanes {
    fn owe(&mut self, lane: Lane, slot: usize) {
        self.owed[lane as usize] = self.owed[lane as usize].max(Some(slot));
    }

    /// Returns a mark at the end of all that the lane has to do or await so far.
    fn catch_up(&mut self, lane: Lane) -> usize {
        if let Some(slot) = self.owed[lane as usize].take() {
            self.program.push(lane, Step::Await { slot });
            self.last_mark[lane as usize] = self.program.mark(lane);
        }
        self.last_mark[lane as usize]
    }

    fn timed(&mut self, lane: Lane, step: Step, column: usize) -> Span {
        let start = self.catch_up(lane);
        self.program.push(lane, step);
        self.last_mark[lane as usize] = self.program.mark(lane);
        Span { column, start, end: self.last_mark[lane as usize] }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::experiment::replay::Workload;

    /// Plays a step on an ideal clock, where a collective takes 100 and a product 30.
    fn times(steps: &str) -> Vec<u64> {
        let script = Workload::parse("test", &format!("step = [{steps}]")).unwrap().script(2).unwrap();
        let handles = Handles { operations: vec![(0, None)], matmuls: vec![0] };
        let pass = StepPass::new(&script, 0, 2, &handles, None);
        let (mut clocks, mut marks) = ([0, 0], vec![0; pass.program.marks()]);
        for &(lane, step) in pass.program.steps() {
            let clock = &mut clocks[lane as usize];
            match step {
                Step::Mark { slot } => marks[slot] = *clock,
                Step::Await { slot } => *clock = marks[slot].max(*clock),
                Step::Call { .. } => *clock += 100,
                Step::Compute { count, .. } => *clock += 30 * count as u64,
                _ => *clock += 1000,
            }
        }
        pass.times(&marks)
    }

    const BLOCKING: &str = "{ collective = 'all_reduce', size = 8 }";
    const BACKGROUND: &str = "{ collective = 'all_reduce', size = 8, background = true }";
    const MATMULS: &str = "{ matmul = [4, 4, 4], repeat = 2 }";

    #[test]
    fn only_communication_under_a_matmul_is_hidden() {
        let of = |steps: &[&str]| times(&steps.join(", "));
        assert_eq!(of(&[BLOCKING, MATMULS]), [160, 100, 60, 100, 100, 60]);
        assert_eq!(of(&[MATMULS, BACKGROUND]), [160, 100, 60, 100, 100, 60]);
        assert_eq!(of(&[BACKGROUND, MATMULS]), [100, 100, 60, 40, 100, 60]);
        assert_eq!(of(&[BACKGROUND, MATMULS, MATMULS]), [120, 100, 120, 0, 100, 120]);
        assert_eq!(of(&[BACKGROUND, MATMULS, "{ wait = 'all' }", MATMULS]), [160, 100, 120, 40, 100, 120]);
        assert_eq!(of(&[MATMULS, BACKGROUND, MATMULS, BLOCKING, MATMULS]), [320, 200, 180, 140, 200, 180]);
    }
}
