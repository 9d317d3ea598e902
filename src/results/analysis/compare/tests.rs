//! How often a winner is named, on seeded synthetic launches.

use super::*;
use crate::model::{CaseResult, Collective, Latency, Report};

const TRIALS: usize = 200;
const SIZES: u32 = 12;

/// The deviations of a launch as a whole and of each of its cases, and the chance that a launch is spoilt.
#[derive(Clone, Copy, Debug)]
struct Noise {
    launch: f64,
    case: f64,
    spoilt: f64,
}

const NOISES: [Noise; 3] = [
    Noise { launch: 0.0, case: 0.1, spoilt: 0.0 },
    Noise { launch: 0.04, case: 0.02, spoilt: 0.0 },
    Noise { launch: 0.02, case: 0.03, spoilt: 0.04 },
];

fn launch(random: &mut fastrand::Rng, slowness: f64, noise: Noise) -> Report {
    let spoilt = if random.f64() < noise.spoilt { 3.0 + 500.0 * random.f64() } else { 1.0 };
    let mut normal =
        || (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos();
    let luck = noise.launch * normal();
    let result = |bytes: u64| {
        let us = (5.0 + bytes as f64 / 1e3) * slowness * spoilt * (luck + noise.case * normal()).exp();
        let blank = CaseResult::new("mpi", Collective::AllReduce.into(), bytes);
        CaseResult { latency_us: Latency::mean_only(us), ..blank }
    };
    Report { results: (0..SIZES).map(|step| 8 << (2 * step)).map(result).collect(), ..Report::new("run", 2) }
}

/// In how many of `trials` comparisons of columns with this `slowness` the `claim` is made.
fn count(
    trials: usize,
    slowness: &[f64],
    launches: usize,
    noise: Noise,
    claim: fn(&Comparison) -> bool,
) -> usize {
    let mut random = fastrand::Rng::with_seed(16);
    let trial = |_: &usize| {
        let run = |&slowness| Vec::from_iter((0..launches).map(|_| launch(&mut random, slowness, noise)));
        let runs: Vec<_> = slowness.iter().map(run).collect();
        let inputs = runs.iter().enumerate().map(|(at, reports)| Input { path: at.to_string(), reports });
        claim(&Comparison::new(&inputs.collect::<Vec<_>>(), &[]))
    };
    (0..trials).filter(trial).count()
}

fn winners(comparison: &Comparison) -> Vec<usize> {
    let order = Vec::from_iter(comparison.standings().iter().map(|standing| standing.column));
    let overall = comparison.gaps([[order[1], order[0]]]).into_iter().filter(|each| each.2 == Gap::Clear);
    let of_cases =
        comparison.rows.iter().filter(|row| row.gap() == Gap::Clear).map(|row| row.ranking.best[0]);
    crate::io::text::distinct(of_cases.chain(overall.map(|_| order[0])))
}

#[test]
fn equal_columns_have_a_winner_at_most_5_times_in_100() {
    for noise in NOISES {
        for launches in [3, 6] {
            let named = count(TRIALS, &[1.0, 1.0], launches, noise, |found| !winners(found).is_empty());
            assert!(named <= TRIALS / 20, "{named} of {TRIALS} with {launches} launches and {noise:?}");
        }
    }
}

#[test]
fn a_slow_column_loses_and_does_not_divide_the_equal_ones() {
    let is_right =
        |found: &Comparison| found.rows.iter().all(|row| row.ranking.best.iter().sum::<usize>() == 3);
    let right = count(TRIALS, &[120.0, 1.0, 1.0], 3, NOISES[0], is_right);
    assert!(right >= TRIALS * 19 / 20, "{right} of {TRIALS}");
}

#[test]
fn a_difference_of_20_percent_is_named_at_least_90_times_in_100() {
    for noise in NOISES {
        let named = count(TRIALS, &[1.2, 1.0], 6, noise, |found| winners(found) == [1]);
        assert!(named >= TRIALS * 9 / 10, "{named} of {TRIALS} with {noise:?}");
    }
}

/// The launches of each column that a series makes before it stops, and whether it then names a winner.
fn until_settled(random: &mut fastrand::Rng, slowness: f64) -> (usize, bool) {
    const MOST_LAUNCHES: usize = 15;
    let mut runs = [Vec::new(), Vec::new()];
    loop {
        for (run, slowness) in runs.iter_mut().zip([slowness, 1.0]) {
            run.push(launch(random, slowness, NOISES[1]));
        }
        let inputs = [0, 1].map(|at| Input { path: at.to_string(), reports: &runs[at] });
        let comparison = Comparison::new(&inputs, &[]);
        if comparison.undecided().is_empty() || runs[0].len() == MOST_LAUNCHES {
            return (runs[0].len(), !winners(&comparison).is_empty());
        }
    }
}

#[test]
fn launching_until_it_is_settled_names_a_gap_and_rarely_invents_one() {
    let mut random = fastrand::Rng::with_seed(16);
    let [equal, apart, doubled] =
        [1.0, 1.2, 2.0].map(|slowness| Vec::from_iter((0..60).map(|_| until_settled(&mut random, slowness))));
    let named = |trials: &[(usize, bool)]| trials.iter().filter(|trial| trial.1).count();
    assert!(named(&equal) <= 3 && named(&apart) >= 57, "{equal:?} {apart:?}");
    assert!(doubled.iter().all(|&(launches, is_named)| is_named && launches <= 5), "{doubled:?}");
}
