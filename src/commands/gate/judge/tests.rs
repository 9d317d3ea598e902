//! Error rates on seeded synthetic launches.

use super::*;
use crate::model::{CaseResult, Latency, Report};
use crate::results::analysis::rules::Metric;

const CASES: u64 = 3;
const BUDGET: usize = 40;

/// A host whose launches have heavy-tailed noise, and whose speed jumps 2-4x and stays there a while.
struct Host {
    random: fastrand::Rng,
    slowness: f64,
    turn: usize,
}

impl Host {
    fn launch(&mut self, factor: f64) -> SavedLaunch {
        let random = &mut self.random;
        if random.f64() < 0.04 {
            self.slowness = if self.slowness > 1.0 { 1.0 } else { 2.0 + 2.0 * random.f64() };
        }
        let unlucky = if random.f64() < 0.1 { 1.5 + 1.5 * random.f64() } else { 1.0 };
        let mut report = Report::new("run", 2);
        report.status = Status::Complete;
        for bytes in 1..=CASES {
            let laplace = 0.06 * (random.f64().max(1e-12) / random.f64().max(1e-12)).ln();
            let mut result = CaseResult::new("shm", "all_reduce".to_owned().into(), bytes);
            let p50 = 10.0 * factor * self.slowness * unlucky * laplace.exp();
            result.latency_us = Latency { p50: Some(p50), ..Latency::default() };
            report.results.push(result);
        }
        self.turn += 1;
        SavedLaunch { report, origin: self.turn.to_string(), turn: Some(self.turn) }
    }
}

/// The verdicts of one gate that alternates as the command form does, early tests included.
fn alternating_gate(seed: u64, factor: f64) -> Vec<Verdict> {
    let rules = Rules { metric: Metric::P50, threshold: 0.05, ignored: Vec::new() };
    let mut host = Host { random: fastrand::Rng::with_seed(seed), slowness: 1.0, turn: 0 };
    let mut sides = [Vec::new(), Vec::new()];
    for pairs in 1..=BUDGET {
        for side in [pairs % 2, 1 - pairs % 2] {
            sides[side].push(host.launch([1.0, factor][side]));
        }
        let Some(test) = Test::due(pairs, BUDGET) else { continue };
        let gate = Gate::judge([&sides[0], &sides[1]], &rules, test, 0.0).unwrap();
        if test == Test::Final || gate.is_settled() {
            assert!(gate.cases.iter().all(|case| case.change.unwrap().paired));
            return gate.cases.iter().map(|case| case.verdict).collect();
        }
    }
    unreachable!("the last test is due at the budget")
}

fn gates_where(gates: u64, factor: f64, holds: impl Fn(&[Verdict]) -> bool) -> usize {
    (0..gates).filter(|&seed| holds(&alternating_gate(seed, factor))).count()
}

#[test]
fn an_unchanged_program_rarely_fails() {
    let alarms = gates_where(200, 1.0, |verdicts| verdicts.contains(&Verdict::Regressed));
    assert!(alarms <= 5, "{alarms} false alarms in 200");
}

#[test]
fn thirty_percent_is_caught() {
    let caught = gates_where(100, 1.3, |verdicts| verdicts[0] == Verdict::Regressed);
    assert!(caught >= 90, "one given case was caught {caught} times in 100");
}

#[test]
fn a_speed_up_is_called_improved() {
    assert_eq!(gates_where(30, 0.5, |verdicts| verdicts == [Verdict::Improved; CASES as usize]), 30);
}

#[test]
fn the_tests_spend_no_more_than_the_rate() {
    for budget in 1..200 {
        let tests: Vec<_> = (1..=budget).filter_map(|pairs| Test::due(pairs, budget)).collect();
        assert!(matches!(
            tests[..],
            [Test::Final] | [Test::Interim, Test::Final] | [Test::Interim, Test::Interim, Test::Final]
        ));
    }
}
