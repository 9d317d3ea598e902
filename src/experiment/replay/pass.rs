//! One rank's step as a pass.

use super::script::{Event, Script};
use crate::measure::{Handles, Pass, Series};
use crate::model::Lane::{self, Main, Side};
use crate::model::{Buffers, Place, Step};

/// Collectives run on the main lane. Matmuls run on the side lane if any overlaps a collective.
pub fn of_step(script: &Script, place: Place, buffers: Buffers, handles: &Handles) -> Pass {
    let first_kernel = handles.collectives.len();
    let operations = (0..first_kernel + handles.kernels.len()).map(Series::Operation);
    let totals = [Series::Together, Series::Collective, Series::Compute, Series::Exposed];
    let mut pass = Pass::of(totals.into_iter().chain(operations));
    for (pool, calls) in handles.collectives.iter().zip(script.calls_by_case()) {
        let every =
            if buffers == Buffers::Fresh { Some(1) } else { pool.safe_calls.map(|safe| safe / calls) };
        if let Some(every) = every {
            pass.program.push(Main, Step::Refill { operation: pool.operations[0], every });
        }
    }
    pass.align(handles);
    let start = pass.program.mark(Main);
    let kernel_lane = if script.overlaps(place.world_size)[place.rank] { Side } else { Main };
    let mut lanes = Lanes { pass, last_mark: [start, start], owed: [None, Some(start)] };
    let mut ends_of_calls = Vec::new();
    for event in script.events_of(place.rank) {
        match event {
            Event::Call { case } => {
                let step = Step::Call { operation: handles.collectives[case].operations[0] };
                ends_of_calls.push(lanes.timed(Main, step, [Series::Collective, Series::Operation(case)]));
            }
            Event::Wait { call, .. } => lanes.owe(Side, ends_of_calls[call]),
            Event::Multiply { matmul, count, .. } => {
                let step = Step::Compute { kernel: handles.kernels[matmul], count };
                let end = lanes.timed(
                    kernel_lane,
                    step,
                    [Series::Compute, Series::Operation(first_kernel + matmul)],
                );
                if kernel_lane == Side {
                    lanes.owe(Main, end);
                }
            }
        }
    }
    let end = lanes.catch_up(Main);
    let closed = lanes.pass.close(handles);
    lanes.pass.count_aligned(Series::Together, handles, start, [end; 2], closed);
    lanes.pass
}

/// Each array has an entry per lane.
struct Lanes {
    pass: Pass,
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
            self.pass.program.push(lane, Step::Await { slot });
            self.last_mark[lane as usize] = self.pass.program.mark(lane);
        }
        self.last_mark[lane as usize]
    }

    /// Returns the mark at the end of the step.
    fn timed(&mut self, lane: Lane, step: Step, series: [Series; 2]) -> usize {
        let start = self.catch_up(lane);
        self.pass.program.push(lane, step);
        let end = self.pass.program.mark(lane);
        series.into_iter().for_each(|series| self.pass.count(series, start, end));
        self.last_mark[lane as usize] = end;
        end
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::experiment::replay::Workload;

    /// Plays a step on an ideal clock, where a collective takes 100 and a product 30.
    fn times(steps: &str) -> Vec<u64> {
        let script = Workload::parse("test", &format!("step = [{steps}]")).unwrap().script(2).unwrap();
        let collectives = vec![crate::measure::Pool { operations: vec![0], safe_calls: None }];
        let handles = Handles { collectives, kernels: vec![0], ..Handles::default() };
        let place = Place { rank: 0, world_size: 2, local_rank: 0, local_size: 2 };
        let pass = of_step(&script, place, Buffers::Hot, &handles);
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
        pass.times(&marks)[..6].to_vec()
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
