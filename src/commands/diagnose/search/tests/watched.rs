//! Faults that come and go.

use super::*;

fn at_times(is_touched: bool, ms: f64) -> f64 {
    if is_touched && ms % 5000.0 >= 4000.0 { 1.5 } else { 1.0 }
}

fn watched(ranks: usize, seed: u64, passing_slowdown: fn(Pair, f64) -> f64) -> Findings {
    let random = fastrand::Rng::with_seed(seed);
    let noisy = Simulated { random, outlier_rate: 0.005, outlier_factor: 3.0, ..Simulated::healthy(1) };
    watch_for(Simulated { passing_slowdown, ..noisy }, ranks, 30_000.0)
}

fn watch_for(mut cluster: Simulated, ranks: usize, duration_ms: f64) -> Findings {
    watch::watch(&cluster.setup(ranks, 63), &mut cluster, duration_ms, |_, _| Ok(())).unwrap().1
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

#[test]
fn a_host_that_slows_down_early_and_stays_slow_is_named() {
    for (ranks, kind, culprits) in [(2, Link, vec![0, 1]), (3, Host, vec![1]), (6, Host, vec![1])] {
        let findings = watched(ranks, 1, |(from, _), ms| if from == 1 && ms > 2500.0 { 1.5 } else { 1.0 });
        assert_eq!(named(&findings), [(kind, culprits)]);
    }
}

fn quiet_watch(cluster: Simulated, ranks: usize, duration_ms: f64) -> Findings {
    watch_for(Simulated { outlier_rate: 0.0, ..cluster }, ranks, duration_ms)
}

/// Each spell is then a single sample.
#[test]
fn a_host_that_all_but_stops_at_times_is_named_or_pointed_to() {
    let passing_slowdown = |(from, _), ms| if from == 1 && ms % 4700.0 >= 4450.0 { 13.0 } else { 1.0 };
    let stalling = || Simulated { passing_slowdown, ..Simulated::healthy(1) };
    assert_eq!(named(&quiet_watch(stalling(), 2, 30_000.0)), [(Link, vec![0, 1])]);
    for ranks in [5, 6] {
        assert_eq!(named(&quiet_watch(stalling(), ranks, 30_000.0)), [(Host, vec![1])], "{ranks}");
    }
    let short = quiet_watch(stalling(), 6, 15_000.0);
    assert!(short.suspects.is_empty() && short.doubts[0].contains("lost with node1"), "{short:?}");
}

#[test]
fn stalls_that_mostly_meet_one_partner_still_name_the_host() {
    let passing_slowdown = |(from, to): Pair, ms: f64| {
        let partner = [3, 0, 3, 3, 2, 3, 9][(ms / 5000.0) as usize];
        if (from, to) == (1, partner) && (1000.0..1500.0).contains(&(ms % 5000.0)) { 13.0 } else { 1.0 }
    };
    let findings = quiet_watch(Simulated { passing_slowdown, ..Simulated::healthy(1) }, 6, 30_000.0);
    assert_eq!(named(&findings), [(Host, vec![1])]);
}

#[test]
fn stalls_that_fall_at_random_are_seldom_put_down_to_anyone() {
    let accuses = |&seed: &u64| {
        let random = fastrand::Rng::with_seed(seed);
        let cluster = Simulated { random, outlier_rate: 0.005, ..Simulated::healthy(1) };
        !watch_for(cluster, 5 + seed as usize % 2, 30_000.0).suspects.is_empty()
    };
    assert!((0..100).filter(accuses).count() <= 5);
}

#[test]
fn a_stall_between_two_samples_is_doubted() {
    let pause_ms = |ms| if (3100.0..3200.0).contains(&ms) { 1000.0 } else { 10.0 };
    let findings = quiet_watch(Simulated { pause_ms, ..Simulated::healthy(1) }, 5, 10_000.0);
    assert!(findings.doubts[0].contains("00:00:03Z for 1.1 s"), "{findings:?}");
}

#[test]
fn a_suspect_that_later_noise_drowns_stays_a_doubt() {
    let passing_slowdown = |(from, _): Pair, ms: f64| match ms {
        ..10_000.0 => at_times(from == 2, ms),
        _ => at_times(from == (ms / 5000.0) as usize % 6, ms),
    };
    let findings = quiet_watch(Simulated { passing_slowdown, ..Simulated::healthy(1) }, 6, 70_000.0);
    let is_kept = |doubt: &String| doubt.starts_with("node2 stood out for a part");
    assert!(findings.suspects.is_empty() && findings.doubts.iter().any(is_kept), "{findings:?}");
}

/// Every pair is slow in about one sample in twelve, as where other jobs share the network.
fn busy((from, to): Pair, ms: f64) -> f64 {
    let seed = crate::model::stable_hash([ms.to_bits(), from as u64, to as u64]);
    if fastrand::Rng::with_seed(seed).f64() < 0.04 { 1.6 } else { 1.0 }
}

#[test]
fn one_drop_is_named_however_long_and_noisy_the_watch() {
    let passing_slowdown = |pair: Pair, ms: f64| {
        if pair.0 == 2 && (20_000.0..25_000.0).contains(&ms) { 4.0 } else { busy(pair, ms) }
    };
    for (ranks, duration_ms) in [(4, 60_000.0), (5, 60_000.0), (6, 60_000.0), (6, 600_000.0), (32, 60_000.0)]
    {
        let findings =
            quiet_watch(Simulated { passing_slowdown, ..Simulated::healthy(1) }, ranks, duration_ms);
        assert_eq!(named(&findings), [(Host, vec![2])], "{ranks} ranks for {duration_ms} ms");
    }
    let passing_slowdown = |_, ms: f64| if (20_000.0..30_000.0).contains(&ms) { 2.0 } else { 1.0 };
    let two = quiet_watch(Simulated { passing_slowdown, ..Simulated::healthy(1) }, 2, 600_000.0);
    assert_eq!(named(&two), [(Link, vec![0, 1])]);
}

#[test]
fn a_drop_of_the_whole_network_accuses_nobody() {
    let passing_slowdown =
        |pair: Pair, ms: f64| if (20_000.0..25_000.0).contains(&ms) { 4.0 } else { busy(pair, ms) };
    for ranks in 3..=8 {
        let findings = quiet_watch(Simulated { passing_slowdown, ..Simulated::healthy(1) }, ranks, 120_000.0);
        assert_eq!(named(&findings), [], "{ranks}");
    }
}

#[test]
fn a_drop_with_a_single_partner_names_only_the_link() {
    let passing_slowdown =
        |(from, _): Pair, ms: f64| if from == 5 && (20_000.0..25_000.0).contains(&ms) { 4.0 } else { 1.0 };
    let mut cluster = Simulated { passing_slowdown, outlier_rate: 0.0, ..Simulated::healthy(1) };
    let (_, findings) = watch::watch(&cluster.setup(6, 1), &mut cluster, 60_000.0, |_, _| Ok(())).unwrap();
    assert!(matches!(&named(&findings)[..], [(Link, ends)] if ends.contains(&5)), "{findings:?}");
}
