//! One rank's step as a pass.

use super::script::{Event, Script};
use crate::measure::{Handles, Pass, Timer};
use crate::model::Lane::{self, Main, Side};
use crate::model::{Buffers, Place, Step};

const LANES: usize = Lane::ALL.len();
/// A longer delay is played in pieces, so that the watchdog sees progress.
const LONGEST_DELAY_NANOSECONDS: u64 = 100_000_000;

/// Each stream's calls run on a lane of their own. Computation shares the main lane with the first
/// stream, unless it overlaps one of that stream's calls.
pub fn of_step(script: &Script, place: Place, buffers: Buffers, handles: &Handles) -> Pass {
    let first_kernel = handles.collectives.len();
    let delays = first_kernel + handles.kernels.len();
    let totals = [Timer::Together, Timer::Collective, Timer::Compute, Timer::Exposed];
    let mut pass = Pass::of(totals.into_iter().chain((0..=delays).map(Timer::Operation)));
    for (pool, calls) in handles.collectives.iter().zip(script.calls_by_case()) {
        let every =
            if buffers == Buffers::Fresh { Some(1) } else { pool.safe_calls.map(|safe| safe / calls) };
        if let Some(every) = every {
            pass.program.push(Main, Step::Refill { operation: pool.operations[0], every });
        }
    }
    pass.align(handles);
    let start = pass.program.mark(Main);
    let overlap = script.overlaps(place.world_size, handles.has_streams)[place.rank];
    let kernel_lane = if overlap.first_stream { Side } else { Main };
    let mut lanes = Lanes { pass, last: [None; LANES], due: [None; LANES], awaited: [[None; LANES]; LANES] };
    lanes.last[Main as usize] = Some(start);
    lanes.hold(Main, Some(start));
    let involved = Vec::from_iter(script.cases.items.iter().map(|(_, case)| case.involves(place.rank)));
    let mut ends_of_calls = Vec::new();
    for event in script.events_of(place.rank) {
        let mut compute = |step, row| {
            lanes.timed(kernel_lane, step, [Timer::Compute, Timer::Operation(row)]);
            lanes.hold(kernel_lane, lanes.last[kernel_lane as usize]);
        };
        match event {
            Event::Call { case } => {
                let step = Step::Call { operation: handles.collectives[case].operations[0] };
                let lane =
                    Lane::of_stream(if handles.has_streams { script.cases.items[case].1.stream } else { 0 });
                if involved[case] {
                    lanes.timed(lane, step, [Timer::Collective, Timer::Operation(case)]);
                } else {
                    // This does nothing, and keeps the count of calls the same on all ranks.
                    lanes.pass.program.push(Main, step);
                }
                ends_of_calls.push((lane, lanes.last[lane as usize]));
            }
            Event::Wait { call, .. } => lanes.hold(ends_of_calls[call].0, ends_of_calls[call].1),
            Event::Multiply { matmul, count, .. } => {
                compute(Step::Compute { kernel: handles.kernels[matmul], count }, first_kernel + matmul)
            }
            Event::Delay { nanoseconds: whole, .. } => {
                for done in (0..whole).step_by(LONGEST_DELAY_NANOSECONDS as usize) {
                    compute(Step::Delay { nanoseconds: LONGEST_DELAY_NANOSECONDS.min(whole - done) }, delays);
                }
            }
        }
    }
    lanes.due = lanes.last;
    let end = lanes.catch_up(Main);
    let closed = lanes.pass.close(handles);
    lanes.pass.count_aligned(Timer::Together, handles, start, [end; 2], closed);
    lanes.pass
}

/// Each array holds a mark for each lane.
struct Lanes {
    pass: Pass,
    last: [Option<usize>; LANES],
    /// The marks that all later work must follow.
    due: [Option<usize>; LANES],
    /// The marks that each lane has already awaited.
    awaited: [[Option<usize>; LANES]; LANES],
}

impl Lanes {
    fn hold(&mut self, lane: Lane, slot: Option<usize>) {
        self.due[lane as usize] = self.due[lane as usize].max(slot);
    }

    /// Returns a mark at the end of all that the lane has to do or await so far.
    fn catch_up(&mut self, lane: Lane) -> usize {
        let own = lane as usize;
        for other in (0..LANES).filter(|&other| other != own) {
            if let Some(slot) = self.due[other].filter(|&slot| Some(slot) > self.awaited[own][other]) {
                self.pass.program.push(lane, Step::Await { slot });
                (self.awaited[own][other], self.last[own]) = (Some(slot), None);
            }
        }
        *self.last[own].get_or_insert_with(|| self.pass.program.mark(lane))
    }

    fn timed(&mut self, lane: Lane, step: Step, timers: [Timer; 2]) {
        let start = self.catch_up(lane);
        self.pass.program.push(lane, step);
        let end = self.pass.program.mark(lane);
        timers.into_iter().for_each(|timer| self.pass.count(timer, start, end));
        self.last[lane as usize] = Some(end);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::experiment::step::Workload;

    /// Plays a step on an ideal clock, where a collective takes 100 and a product 30.
    fn times(steps: &str) -> Vec<u64> {
        let script = Workload::parse("test", &format!("step = [{steps}]")).unwrap().script(2).unwrap();
        let pool = |number| crate::measure::Pool { operations: vec![number], safe_calls: None };
        let collectives = (0..script.cases.items.len()).map(pool).collect();
        let handles = Handles { collectives, kernels: vec![0], has_streams: true, ..Handles::default() };
        let place = Place { rank: 0, world_size: 2, local_rank: 0, local_size: 2 };
        let pass = of_step(&script, place, Buffers::Hot, &handles);
        let (mut clocks, mut marks) = ([0; LANES], vec![0; pass.program.marks()]);
        for &(lane, step) in pass.program.steps() {
            let clock = &mut clocks[lane as usize];
            match step {
                Step::Mark { slot } => marks[slot] = *clock,
                Step::Await { slot } => *clock = marks[slot].max(*clock),
                Step::Call { operation } => {
                    *clock += 100 * u64::from(script.cases.items[operation].1.involves(0))
                }
                Step::Delay { nanoseconds } => *clock += nanoseconds,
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

    #[test]
    fn streams_run_together_and_other_ranks_work_costs_nothing() {
        let of = |steps: &[&str]| times(&steps.join(", "))[..4].to_vec();
        let second = "{ name = 'b', collective = 'all_reduce', size = 8, background = true, stream = 1 }";
        assert_eq!(of(&[second, BLOCKING]), [100, 100, 0, 100]);
        assert_eq!(of(&[BLOCKING, second]), [200, 200, 0, 200]);
        assert_eq!(of(&[second, MATMULS, BLOCKING]), [160, 160, 60, 100]);
        assert_eq!(of(&[second, "{ wait = 'b' }", BLOCKING]), [200, 200, 0, 200]);
        assert_eq!(of(&[second, BACKGROUND, second, "{ wait = 'all' }", MATMULS]), [260, 200, 60, 200]);
        assert_eq!(of(&[BACKGROUND, "{ delay = '70ns' }"]), [100, 100, 70, 30]);
        assert_eq!(of(&["{ delay = '250ms' }"]), [250_000_000, 0, 250_000_000, 0]);
        let elsewhere = "{ ranks = [1], step = [{ collective = 'barrier' }, { delay = '1s' }] }";
        assert_eq!(of(&[BACKGROUND, elsewhere, MATMULS]), [100, 100, 60, 40]);
    }
}
