//! The timing rules and statistics against hand-computed values, on a fake clock.

use std::time::Duration;

use super::*;
use crate::measure::{Delay, Length, Likeness, Pacer, Pool, Validation};
use crate::model::{Lane, Latency, LatencyHistogram, Like, Matmul, MatmulType, Player, Result, Step, Timing};

const US: u64 = 1000;

/// Each step takes a set time. Barriers and refills are slow, so that timing one would show.
#[derive(Default)]
struct FakeClock {
    now: [u64; 2],
    marks: Vec<u64>,
    /// Used in turn.
    call_times: Vec<u64>,
    matmul_time: u64,
    barrier_time: Option<u64>,
    /// Whether the two lanes share one processor.
    serial: bool,
    calls: usize,
    calls_since_refill: usize,
    most_calls_without_refill: usize,
}

impl Player for FakeClock {
    fn perform(&mut self, lane: Lane, step: Step) -> Result<()> {
        let clock = if self.serial { 0 } else { lane as usize };
        let now = &mut self.now[clock];
        match step {
            Step::Refill { .. } => (*now, self.calls_since_refill) = (*now + 7000 * US, 0),
            Step::Align => *now += self.barrier_time.unwrap_or(9000 * US),
            Step::Delay { nanoseconds } => *now += nanoseconds,
            Step::Mark { .. } => self.marks.push(*now),
            Step::Await { slot } => *now = self.marks[slot].max(*now),
            Step::Compute { count, .. } => *now += count as u64 * self.matmul_time,
            Step::Call { .. } => {
                *now += self.call_times[self.calls % self.call_times.len()];
                self.calls += 1;
                self.calls_since_refill += 1;
                self.most_calls_without_refill = self.most_calls_without_refill.max(self.calls_since_refill);
            }
        }
        Ok(())
    }
}

fn clock(call_times_us: impl IntoIterator<Item = u64>) -> FakeClock {
    let call_times = call_times_us.into_iter().map(|us| us * US).collect();
    FakeClock { call_times, matmul_time: 100 * US, ..FakeClock::default() }
}

/// Measures an all_reduce of a million bytes, with one rank per clock.
fn measure(mode: Mode, method: &Method, clocks: &mut [FakeClock], safe_calls: Option<usize>) -> CaseResult {
    measure_of(Collective::AllReduce, mode, method, clocks, safe_calls)
}

/// A closing barrier is allowed 20 us.
fn measure_of(
    collective: Collective,
    mode: Mode,
    method: &Method,
    clocks: &mut [FakeClock],
    safe_calls: Option<usize>,
) -> CaseResult {
    let compute = Compute { kernel: Kernel::Matmul(Matmul::square(100, MatmulType::Float32)), count: 3 };
    let case = Case::new(collective, clocks.len(), 250_000);
    let point = Point::new(
        Some((case, Size::of(Collective::AllReduce, 1_000_000))),
        Interleaving { mode, compute: (mode != Mode::Comms).then_some(compute) },
    );
    let collectives = vec![Pool { operations: vec![0], safe_calls }];
    let handles = Handles {
        collectives,
        kernels: vec![0],
        delay: None,
        closing_allowance: collective.is_one_way().then_some(20 * US),
        has_streams: false,
    };
    let mut tally = Tally::new(method, point.pass(method, &handles, 1).timers(), clocks.len(), false);
    let mut pacer = Pacer::new(method, 1, safe_calls);
    while let Some(block) = pacer.next_block() {
        let play = |(rank, clock): (usize, &mut FakeClock)| {
            let delay = method.inject_delay.filter(|delay| delay.rank == rank).map(|delay| delay.duration);
            let pass = point.pass(method, &Handles { delay, ..handles.clone() }, block.burst);
            clock.marks.clear();
            pass.program.play(block.lead_in + block.passes, clock).unwrap();
            pass.times(&clock.marks[block.lead_in * pass.program.marks()..])
        };
        tally.add(&clocks.iter_mut().enumerate().map(play).collect::<Vec<_>>(), block);
        pacer.finished(block, Duration::from_millis(30), Duration::from_millis(30));
    }
    let mut result = CaseResult::new("fake", Collective::AllReduce.into(), 1_000_000);
    method.stamp(&mut result);
    tally.fill(&mut result);
    point.summarise(&tally, &mut result);
    result
}

#[track_caller]
fn assert_near(actual: Option<f64>, expected: f64) {
    assert!((actual.unwrap() / expected - 1.0).abs() < 1e-3, "{actual:?} is not {expected}");
}

#[test]
fn percentiles_are_nearest_rank_over_each_iterations_slowest_rank() {
    // The slowest of 1..=100 and 100..=1 takes each of 51..=100 twice.
    let mut clocks = [clock(1..=100), clock((1..=100).rev()), clock([2]), clock([3])];
    let result = measure(Mode::Comms, &Method::plain(Timing::Isolated), &mut clocks, Some(4));
    let Latency { min, p50, p75, p95, p99, max, mean } = result.latency_us;
    assert_eq!((min, max, mean), (Some(51.0), Some(100.0), Some(75.5)));
    for (actual, expected) in [(p50, 75.0), (p75, 88.0), (p95, 98.0), (p99, 100.0)] {
        assert_near(actual, expected);
    }
    assert_eq!(result.rank_mean_us, [50.5, 50.5, 2.0, 3.0]);
    assert_near(result.algbw_gb_per_s, 13.333);
    assert_near(result.busbw_gb_per_s, 20.0);
    let buckets = LatencyHistogram::decode(&result.histogram.unwrap()).unwrap();
    assert_eq!(buckets.iter().map(|bucket| bucket.1).collect::<Vec<_>>(), [2; 50]);
}

#[test]
fn warm_up_is_not_counted_and_one_rank_has_no_bandwidth() {
    let method = Method { warmup: 5, ..Method::plain(Timing::Isolated) };
    let result = measure(Mode::Comms, &method, &mut [clock([900; 5].into_iter().chain([10; 1000]))], None);
    assert_eq!((result.iterations, result.latency_us.max), (Some(100), Some(10.0)));
    assert_eq!((result.algbw_gb_per_s, result.busbw_gb_per_s), (None, None));
}

#[test]
fn pipelined_gives_the_slowest_ranks_mean_and_no_percentiles() {
    let result =
        measure(Mode::Comms, &Method::plain(Timing::Pipelined), &mut [clock([10, 30]), clock([25])], None);
    assert_eq!(result.latency_us, Latency::mean_only(25.0));
    assert_eq!((result.longest_burst, result.histogram), (Some(100), None));
    assert_near(result.algbw_gb_per_s, 40.0);
}

#[test]
fn matmuls_are_timed_apart_from_the_collective() {
    for &timing in Timing::ALL {
        let result =
            measure(Mode::CommsCompute, &Method::plain(timing), &mut [clock([10]), clock([10])], None);
        assert_near(result.latency_us.typical(), 10.0);
        // 3 × 2 × 100³ operations in 300 us.
        assert_near(result.compute.unwrap().gflop_per_s, 20.0);
    }
}

#[test]
fn overlap_is_0_for_serial_work_and_100_for_parallel_work() {
    for &timing in Timing::ALL {
        for (serial, percent, together) in [(true, 0.0, 500.0), (false, 100.0, 300.0)] {
            let mut clocks = [FakeClock { serial, ..clock([200]) }];
            let overlap = measure(Mode::Overlap, &Method::plain(timing), &mut clocks, None).overlap.unwrap();
            assert_eq!((overlap.communication_alone_us, overlap.compute_alone_us), (200.0, 300.0));
            assert_eq!((overlap.overlap_percent, overlap.together_us), (Some(percent), together));
            assert_eq!(
                (overlap.communication_slowdown, overlap.compute_slowdown),
                (Some(1.0), Some(together / 300.0))
            );
        }
    }
}

#[test]
fn inputs_are_restored_before_they_overflow() {
    for mode in [Mode::Comms, Mode::CommsCompute, Mode::Overlap] {
        for &timing in Timing::ALL {
            let mut clocks = [clock([10])];
            let result = measure(mode, &Method::plain(timing), &mut clocks, Some(7));
            assert_eq!(result.iterations, Some(100));
            assert!((2..=7).contains(&clocks[0].most_calls_without_refill), "{mode} {timing}");
        }
    }
}

#[test]
fn backends_alternate_and_each_gets_every_iteration() {
    let method = Method::plain(Timing::Isolated);
    let mut pacer = Pacer::new(&method, 2, None);
    let (mut order, mut iterations) = (Vec::new(), [0, 0]);
    while let Some(block) = pacer.next_block() {
        order.push(block.backend);
        iterations[block.backend] += block.passes;
        pacer.finished(block, Duration::from_micros(10), Duration::from_micros(10));
    }
    assert_eq!((&order[..8], iterations), (&[0, 1, 1, 0, 0, 1, 1, 0][..], [100, 100]));
}

#[test]
fn doubtful_runs_are_named_and_a_steady_one_is_not() {
    let isolated = Method::plain(Timing::Isolated);
    let doubts = |method: &Method, mut clocks: [FakeClock; 2]| {
        measure(Mode::Comms, method, &mut clocks, None)
            .warnings
            .iter()
            .map(|warning| format!("{warning}\n"))
            .collect::<String>()
    };
    assert_eq!(doubts(&isolated, [clock([100, 110]), clock([105])]), "");
    assert!(doubts(&isolated, [clock(1..=100), clock([1])]).contains("drifted"));
    assert!(doubts(&isolated, [clock([210]), clock([10])]).starts_with("rank 1 was late in 100 of 100"));
    let short = Method { length: Length::Iterations(30), ..isolated };
    assert!(doubts(&short, [clock([10]), clock([10])]).contains("p99 is just the maximum"));
}

#[test]
fn a_transfer_that_only_the_closing_barrier_saw_is_counted() {
    for mode in [Mode::Comms, Mode::CommsCompute, Mode::Overlap] {
        // The root hands its data to the kernel, and a receiver that started late finds it there.
        let latency = |barrier_us| {
            let mut clocks =
                [barrier_us, 10].map(|us| FakeClock { barrier_time: Some(us * US), ..clock([5]) });
            measure_of(Collective::Broadcast, mode, &Method::plain(Timing::Isolated), &mut clocks, None)
        };
        assert_near(latency(15).latency_us.p50, 5.0);
        assert_near(latency(2015).latency_us.p50, 2000.0);
        assert_eq!(latency(2015).rank_mean_us, [5.0, 5.0]);
    }
}

#[test]
fn an_injected_delay_is_part_of_the_latency() {
    let inject_delay = Some(Delay { rank: 1, duration: Duration::from_micros(400) });
    let method = Method { inject_delay, ..Method::plain(Timing::Isolated) };
    let result = measure(Mode::Comms, &method, &mut [clock([10]), clock([10])], None);
    assert_eq!((result.latency_us.min, result.rank_mean_us), (Some(410.0), vec![10.0, 10.0]));
}

#[test]
fn bytes_that_move_during_the_matmuls_give_no_false_bandwidth() {
    let method = Method::plain(Timing::Pipelined);
    let in_turns = |collective| {
        measure_of(collective, Mode::CommsCompute, &method, &mut [clock([100, 2]), clock([2, 100])], None)
    };
    assert_near(in_turns(Collective::AllReduce).latency_us.mean, 100.0);
    let one_way = in_turns(Collective::Broadcast);
    assert!(
        one_way.busbw_gb_per_s.is_none()
            && one_way.warnings[0].to_string().contains("moves during the matmuls")
    );
}

#[test]
fn a_side_that_is_lost_in_the_noise_gives_no_overlap() {
    let result =
        measure(Mode::Overlap, &Method::plain(Timing::Isolated), &mut [clock([3]), clock([3])], None);
    assert!(
        result.overlap.unwrap().overlap_percent.is_none()
            && result.warnings[0].to_string().contains("no overlap")
    );
}

#[test]
fn another_tools_statistic_is_over_the_ranks_own_means() {
    for (like, expected) in [(Like::Imb, 30.0), (Like::Param, 20.0)] {
        let like = Likeness { like: Some(like), ..Likeness::default() };
        let method = Method { like, ..Method::plain(Timing::Isolated) };
        let result = measure(Mode::Comms, &method, &mut [clock([5, 15]), clock([20]), clock([60])], None);
        assert_eq!(result.latency_us, Latency::mean_only(expected));
    }
}

#[test]
fn a_soak_spends_a_tenth_of_its_time_on_full_checks() {
    let length = Length::Duration { total: Duration::from_secs(10), interval: Duration::from_secs(1) };
    let method = Method { length, validate: Validation::On, ..Method::plain(Timing::Isolated) };
    let (mut pacer, mut checks) = (Pacer::new(&method, 1, None), 0);
    while let Some(block) = pacer.next_block() {
        checks += block.checks;
        pacer.checked(block, Duration::from_millis(block.checks as u64));
        pacer.finished(block, Duration::from_millis(100), Duration::from_millis(100));
    }
    assert_eq!(checks, 990);
}
