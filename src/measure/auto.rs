//! The rules of `--iters auto`: when a case has warmed up, and when it has been timed enough.

use std::time::Duration;

/// No budget ends a case before this many timed iterations.
pub const FEWEST_ITERATIONS: u64 = 5;
/// Ten of this many iterations lie beyond p99.
const TAIL_ITERATIONS: u64 = 1000;
/// A pipelined burst is as long as the default `--iters`, if the budget has room for ten of them.
const LONGEST_BURST: u64 = 100;
/// A warm-up block shows that the time is still falling if it beats the best before it by this factor.
const FALLING: f64 = 1.05;
/// The time has settled after this many blocks in a row that did not fall.
const LEVEL_BLOCKS: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Auto {
    pub precision_percent: f64,
    /// The time for one case's timed iterations on one backend.
    pub budget: Duration,
}

/// The course of one backend's warm-up.
#[derive(Clone, Copy, Default)]
pub struct Settling {
    spent: Duration,
    /// The least time of a call, and of an iteration with all else that it holds.
    fastest: Option<Duration>,
    cheapest: Option<Duration>,
    level_blocks: u32,
}

impl Settling {
    pub fn observe(&mut self, running: Duration, iterations: u32, call: Duration) {
        let is_falling = self.fastest.is_none_or(|fastest| call.mul_f64(FALLING) < fastest);
        self.level_blocks = if is_falling { 0 } else { self.level_blocks + 1 };
        self.fastest = self.fastest.into_iter().chain([call]).min();
        self.cheapest = self.cheapest.into_iter().chain([running / iterations]).min();
        self.spent += running;
    }
}

impl Auto {
    pub const PRECISION_PERCENT: f64 = 2.0;
    pub const BUDGET: Duration = Duration::from_millis(50);
    /// With `--samples`, a case ends here at the latest, because its raw times are kept.
    pub const MOST_SAMPLES: u64 = 10_000;

    /// The length of the next warm-up block, or `None` if the time has settled or a quarter of the
    /// budget has gone into it. Each block is as long as all those before it.
    pub fn warm_up(&self, settling: &Settling) -> Option<Duration> {
        let left = (self.budget / 4).checked_sub(settling.spent)?;
        (settling.level_blocks < LEVEL_BLOCKS).then(|| settling.spent.max(self.budget / 200).min(left))
    }

    /// Whether a backend has had all the time that it may get.
    pub fn is_spent(&self, iterations: u64, spent: Duration) -> bool {
        iterations >= FEWEST_ITERATIONS && spent >= self.budget
    }

    /// Whether the figure is precise, and the tail has its iterations or a quarter of the budget.
    pub fn is_satisfied(&self, iterations: u64, spent: Duration, reached_percent: Option<f64>) -> bool {
        reached_percent.is_some_and(|reached| reached <= self.precision_percent)
            && (iterations >= TAIL_ITERATIONS || spent >= self.budget / 4)
    }

    /// The iterations of the next block. `fitting` says how many fit in a time. Several backends take
    /// `turns` blocks where one would take a single one.
    pub fn block(
        &self,
        iterations: u64,
        spent: Duration,
        turns: u64,
        fitting: impl Fn(Duration) -> u64,
    ) -> u64 {
        let affordable = fitting((self.budget / 8).min(self.budget.saturating_sub(spent)));
        let wanted = affordable.min(iterations.max(TAIL_ITERATIONS));
        wanted.max(FEWEST_ITERATIONS.saturating_sub(iterations)).div_ceil(turns).max(1)
    }

    /// The iterations of every pipelined burst. They follow from the fastest warm-up block, because the
    /// last one may be the stall that ended the warm-up.
    pub fn burst(&self, settling: &Settling) -> u64 {
        let fitting = settling.cheapest.map_or(0.0, |each| (self.budget / 10).div_duration_f64(each));
        (fitting as u64).clamp(FEWEST_ITERATIONS, LONGEST_BURST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::measure::{Length, Method, Pacer, Tally, Timer};
    use crate::model::{CaseResult, Collective, Timing};

    const AUTO: Auto = Auto { precision_percent: 2.0, budget: Duration::from_millis(100) };

    /// Each backend's result and warm-up iterations. `us` gives the time of a backend's nth call.
    fn measure(
        timing: Timing,
        backends: usize,
        mut us: impl FnMut(usize, u64) -> f64,
    ) -> Vec<(CaseResult, u64)> {
        let method = Method { length: Length::Auto(AUTO), warmup: 1, ..Method::plain(timing) };
        let tally = Tally::new(&method, [Timer::Collective, Timer::Own].into_iter(), 1, false);
        let (mut pacer, mut totals) = (Pacer::new(&method, backends, None), vec![(tally, 0, 0); backends]);
        while let Some(block) = pacer.next_block() {
            let (tally, calls, warmed) = &mut totals[block.backend];
            let mut call = |_| (1e3 * us(block.backend, std::mem::replace(calls, *calls + 1))) as u64;
            let passes = (0..block.lead_in + block.passes).map(|_| (0..block.burst).map(&mut call).sum());
            let passes: Vec<u64> = passes.collect();
            let running = Duration::from_nanos(passes.iter().sum());
            *warmed += if block.passes == 0 { block.lead_in as u64 } else { 0 };
            pacer.warmed(block, running, running / passes.len() as u32);
            pacer.finished(block, running, running);
            tally.add(&[passes[block.lead_in..].iter().flat_map(|&time| [time; 2]).collect()], block);
            pacer.reached(block, tally.precision_percent());
        }
        let result = |(tally, _, warmed): (Tally, u64, u64)| {
            let mut result = CaseResult::new("fake", Collective::AllReduce.into(), 8);
            tally.fill(&mut result);
            (result, warmed)
        };
        totals.into_iter().map(result).collect()
    }

    fn alone(mut us: impl FnMut(u64) -> f64) -> (CaseResult, u64) {
        measure(Timing::Isolated, 1, |_, call| us(call)).remove(0)
    }

    #[test]
    fn a_quick_case_gets_a_real_tail_and_a_slow_one_five_iterations() {
        let (quick, _) = alone(|_| 2.0);
        assert_eq!((quick.iterations, quick.warnings), (Some(1000), vec![]));
        assert_eq!(quick.precision.unwrap().within_launch_percent, Some(0.0));
        let (slow, warmed) = alone(|_| 3e6);
        assert_eq!((slow.iterations, warmed), (Some(5), 1));
        assert!(
            slow.warnings[0].to_string().ends_with("raise --budget, or give --iters 100"),
            "{:?}",
            slow.warnings
        );
    }

    #[test]
    fn noise_takes_more_iterations_until_the_budget_is_spent() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut noisy = |us: f64, spread: f64| alone(|_| us * (1.0 + spread * (random.f64() - 0.5))).0;
        let (calm, rough, hopeless) = (noisy(1.0, 0.05), noisy(1.0, 1.5), noisy(2000.0, 1.0));
        assert!(
            rough.iterations > calm.iterations && rough.precision.unwrap().within_launch_percent <= Some(2.0)
        );
        assert!(hopeless.precision.unwrap().within_launch_percent > Some(2.0));
        assert!((35..=55).contains(&hopeless.iterations.unwrap()), "{:?}", hopeless.iterations);
        assert!(hopeless.warnings.contains(&crate::model::Warning::Imprecise { asked_percent: 2.0 }));
    }

    #[test]
    fn the_warm_up_outlasts_a_falling_time() {
        let (result, warmed) = alone(|call| 10.0 + 200.0 * 0.97f64.powi(call as i32));
        assert!(warmed > 200 && result.latency_us.max < Some(10.5), "{warmed}: {:?}", result.latency_us);
    }

    #[test]
    fn the_wait_for_a_block_to_begin_does_not_prolong_the_warm_up() {
        let method = Method { length: Length::Auto(AUTO), warmup: 1, ..Method::plain(Timing::Isolated) };
        let (mut pacer, each, mut blocks) = (Pacer::new(&method, 1, None), Duration::from_micros(1), 0);
        while let Some(block) = pacer.next_block().filter(|block| block.passes == 0) {
            let running = each * (200 + block.lead_in as u32);
            pacer.warmed(block, running, each);
            pacer.finished(block, running, running);
            blocks += 1;
        }
        assert_eq!(blocks, 1 + LEVEL_BLOCKS);
    }

    #[test]
    fn a_burst_is_sized_by_the_whole_iteration_and_not_by_its_collective() {
        let mut settling = Settling::default();
        settling.observe(Duration::from_millis(400), 1, Duration::from_micros(20));
        assert_eq!(AUTO.burst(&settling), FEWEST_ITERATIONS);
    }

    #[test]
    fn a_stall_in_the_warm_up_does_not_shorten_the_bursts() {
        let results = measure(Timing::Pipelined, 1, |_, call| if call == 3 { 50_000.0 } else { 90.0 });
        assert_eq!(results[0].0.longest_burst, Some(100));
    }

    #[test]
    fn backends_share_one_burst_and_go_on_together() {
        let results = measure(Timing::Pipelined, 2, |backend, _| [1.0, 500.0][backend]);
        assert!(results.iter().all(|(result, _)| result.longest_burst == Some(20)));
        let mut random = fastrand::Rng::with_seed(1);
        let results = measure(Timing::Isolated, 2, |backend, _| 1.0 + backend as f64 * 9.0 * random.f64());
        assert!(results[0].0.iterations > Some(2000), "{:?}", results[0].0.iterations);
    }
}
