//! Faults that come and go.

use super::*;

fn at_times(is_touched: bool, ms: f64) -> f64 {
    if is_touched && ms % 5000.0 >= 4000.0 { 1.5 } else { 1.0 }
}

fn watched(ranks: usize, seed: u64, passing_slowdown: fn(Pair, f64) -> f64) -> Findings {
    let random = fastrand::Rng::with_seed(seed);
    let mut cluster = Simulated { passing_slowdown, random, outlier_rate: 0.005, ..Simulated::healthy(1) };
    watch::watch(&cluster.setup(ranks, 63), &mut cluster, 30_000.0, |_, _| Ok(())).unwrap().1
}

#[test]
fn a_host_that_is_slow_at_times_is_named_with_the_times() {
    for ranks in [3, 4, 5, 6, 32] {
        let findings = watched(ranks, 1, |(from, _), ms| at_times(from == 2, ms));
        assert_eq!(named(&findings), [(Host, vec![2])], "{ranks}");
        let spells = findings.suspects[0].spells.iter();
        let long = spells.filter(|spell| spell.finished_unix_ms - spell.started_unix_ms > 600.0);
        let starts: Vec<f64> = long.map(|spell| (spell.started_unix_ms / 1e3).round()).collect();
        assert_eq!(starts, [4.0, 9.0, 14.0, 19.0, 24.0, 29.0]);
    }
}

#[test]
fn a_link_is_not_taken_for_one_of_its_ends() {
    assert_eq!(named(&watched(6, 1, |pair, ms| at_times(pair == (4, 1), ms))), [(Link, vec![1, 4])]);
    assert_eq!(named(&watched(2, 1, |_, ms| at_times(true, ms))), [(Link, vec![0, 1])]);
}

#[test]
fn noise_and_spells_of_the_whole_cluster_accuse_nobody() {
    for seed in 0..20 {
        assert_eq!(named(&watched(5 + seed as usize % 2, seed, |_, _| 1.0)), []);
    }
    let findings = watched(6, 1, |_, ms| at_times(true, ms));
    assert_eq!((named(&findings), findings.doubts.len()), (vec![], 1));
}
