//! Faults of a fifth, and networks whose tiers are no fault.

use super::*;

fn at(share: f64, is_slow: bool) -> f64 {
    if is_slow { 1.0 / share } else { 1.0 }
}

fn with(transfer_slowdown: fn(Pair) -> f64) -> Simulated {
    Simulated { transfer_slowdown, ..Simulated::healthy(1) }
}

fn crosses((from, to): Pair) -> bool {
    (from < 3) != (to < 3)
}

#[test]
fn a_host_or_a_link_at_four_fifths_is_named_with_its_cost() {
    let findings = with(|(from, _)| at(0.79, from == 3)).diagnose(5, 63);
    assert_eq!(named(&findings), [(Host, vec![3])]);
    assert!((findings.suspects[0].all_reduce_loss_percent.unwrap() - 21.0).abs() < 3.0);
    assert_eq!(named(&with(|pair| at(0.79, pair == (0, 4))).diagnose(5, 63)), [(Link, vec![0, 4])]);
    let two = with(|(from, to)| at(0.7, from < 2 || to < 2));
    assert_eq!(named(&two.diagnose(6, 63)), [(Host, vec![0]), (Host, vec![1])]);
}

#[test]
fn what_stays_slow_below_the_bar_is_doubted_and_not_cleared() {
    let lenient = Simulated { link_factor: Some(2.0), ..with(|(from, _)| at(0.6, from == 3)) };
    for cluster in [lenient, with(|(from, _)| at(0.86, from == 3))] {
        let findings = Simulated { outlier_rate: 0.0, ..cluster }.diagnose(5, 63);
        assert_eq!((named(&findings), findings.cleared, findings.doubts.len()), (vec![], 0, 1));
        assert!(findings.doubts[0].starts_with("node3 sends at"), "{:?}", findings.doubts);
    }
}

#[test]
fn half_or_most_of_the_hosts_cannot_be_slow_and_pass() {
    let findings = with(|(from, to)| at(0.7, from > 2 || to > 2)).diagnose(6, 63);
    assert_eq!(named(&findings), [3, 4, 5].map(|host| (Host, vec![host])));
    assert!(findings.suspects[0].evidence.contains("sends and receives at 0.6"), "{findings:?}");
    let both_ways = |(from, to)| at(0.5, from > 1 || to > 1);
    for slowdown in [both_ways, |(from, _)| at(0.7, from > 1), |(_, to)| at(0.5, to > 1)] {
        assert_eq!(named(&with(slowdown).diagnose(6, 63)), [2, 3, 4, 5].map(|host| (Host, vec![host])));
    }
    assert_eq!(Simulated::healthy(1).diagnose(6, 63).doubts, [""; 0]);
}

#[test]
fn a_few_faster_links_accuse_no_host() {
    let findings = with(|(from, to)| at(0.5, from / 2 != to / 2 || from > 3)).diagnose(12, 63);
    assert_eq!((named(&findings), findings.doubts.len()), (vec![], 1));
    assert_eq!(named(&with(|pair| at(0.5, pair != (0, 1))).diagnose(6, 63)), []);
}

#[test]
fn most_ranks_cannot_multiply_slowly_or_come_late_and_pass() {
    let most = [2, 3, 4, 5].map(|rank| (Rank, vec![rank]));
    let healthy = || Simulated { outlier_rate: 0.0, ..Simulated::healthy(1) };
    let findings = Simulated { matmul_slowdown: |rank| at(0.5, rank > 1), ..healthy() }.diagnose(6, 63);
    assert_eq!(named(&findings), most);
    assert!(findings.suspects[0].evidence.contains("(rank 0 on node0, rank 1 on node1)"), "{findings:?}");
    let delay_us = |rank| if rank > 1 { 300.0 } else { 0.0 };
    assert_eq!(named(&Simulated { delay_us, ..healthy() }.diagnose(6, 63)), most);
}

#[test]
fn a_matmul_of_microseconds_accuses_nobody_and_says_so() {
    let matmul_slowdown = |rank| if rank == 3 { 0.0008 } else { 0.0004 };
    let findings = Simulated { matmul_slowdown, ..Simulated::healthy(1) }.diagnose(6, 63);
    assert_eq!(named(&findings), []);
    assert!(findings.warnings[0].ends_with("raise --mm-dim"), "{findings:?}");
}

#[test]
fn a_host_as_slow_as_the_trunk_does_not_pass_for_a_rack() {
    let findings = with(|pair| at(0.5, crosses(pair) || pair.0 == 4 || pair.1 == 4)).diagnose(6, 63);
    assert!(findings.doubts[0].starts_with("node4 reached only the rate of a trunk"), "{findings:?}");
}

#[test]
fn lost_packets_name_a_link_or_a_host_that_is_no_slower() {
    let lossy = |is_lossy| Simulated { is_lossy, ..Simulated::healthy(1) }.diagnose(6, 63);
    let findings = lossy(|(from, to)| from + to == 9);
    assert_eq!(named(&findings), [(Link, vec![4, 5])]);
    assert!(findings.suspects[0].evidence.contains("retransmissions"));
    assert_eq!(named(&lossy(|(from, to)| from == 2 || to == 2)), [(Host, vec![2])]);
    assert_eq!(named(&lossy(|_| true)), []);
}

#[test]
fn a_slower_trunk_is_reported_and_faults_beside_it_are_still_named() {
    let diagnose = |transfer_slowdown| {
        let (survey, findings) =
            Simulated { shares_trunk: crosses, ..with(transfer_slowdown) }.survey_and_findings(6, 63);
        let trunk = &survey.diagnosis.classes[1];
        assert_eq!(trunk.groups, [["node0", "node1", "node2"], ["node3", "node4", "node5"]]);
        assert!((trunk.alone_gb_per_s.unwrap() - 0.5).abs() < 0.03);
        named(&findings)
    };
    assert_eq!(diagnose(|pair| at(0.5, crosses(pair))), []);
    assert_eq!(diagnose(|pair| at(0.5, crosses(pair)).max(at(0.7, pair.0 == 4))), [(Host, vec![4])]);
    assert_eq!(diagnose(|pair| at(0.5, crosses(pair)) * at(0.7, pair == (1, 5))), [(Link, vec![1, 5])]);
}

#[test]
fn a_fault_costs_only_what_a_slower_link_does_not_cost_already() {
    let cost =
        |cluster: Simulated, ranks| cluster.diagnose(ranks, 63).suspects[0].all_reduce_loss_percent.unwrap();
    assert_eq!(cost(with(|pair| at(0.5, crosses(pair)).max(at(0.7, pair.0 == 4))), 6), 0.0);
    assert!((cost(with(|pair| at(0.5, crosses(pair)).max(at(0.25, pair.0 == 4))), 6) - 50.0).abs() < 3.0);
    assert_eq!(cost(Simulated { ranks_per_host: 2, ..with(|pair| at(0.25, pair == (2, 3))) }, 8), 0.0);
}

#[test]
fn ranks_that_may_share_a_core_are_doubted_rather_than_named() {
    let mut cluster = Simulated { ranks_per_host: 2, ..with(|pair| at(0.3, pair == (2, 3))) };
    let setup = Setup { on_cpu: true, crowded: true, ..cluster.setup(8, 63) };
    let mut survey = survey(&setup, &mut cluster).unwrap();
    let findings = investigate(&setup, &mut survey, &mut cluster, Findings::default()).unwrap();
    assert_eq!((named(&findings), findings.doubts.len()), (vec![], 1));
}

#[test]
fn racks_a_spine_and_sockets_are_told_apart() {
    let transfer_slowdown = |(from, to): Pair| {
        let apart = |ranks: usize| from / ranks != to / ranks;
        if apart(4) { at(0.7, apart(16)) * at(0.7, apart(64)) } else { at(0.5, apart(2)) }
    };
    let mut cluster = Simulated { transfer_slowdown, outlier_rate: 0.01, ..Simulated::healthy(4) };
    let (survey, findings) = cluster.survey_and_findings(128, 63);
    let groups: Vec<usize> = survey.diagnosis.classes.iter().map(|class| class.groups.len()).collect();
    assert_eq!((groups, named(&findings)), (vec![0, 0, 0, 8, 2], vec![]));
}

#[test]
fn a_trunk_as_fast_as_one_host_shows_only_under_load() {
    let groups = |shares_trunk| {
        let mut cluster = Simulated { shares_trunk, ..Simulated::healthy(1) };
        let (survey, findings) = cluster.survey_and_findings(6, 63);
        assert_eq!((named(&findings), survey.diagnosis.classes.len()), (vec![], 1));
        congestion::measure(&cluster.setup(6, 63), &survey, &mut cluster, &mut Findings::default())
            .unwrap()
            .unwrap()
            .groups
    };
    assert_eq!(groups(crosses), [["node0", "node1", "node2"], ["node3", "node4", "node5"]]);
    assert!(groups(|_| false).is_empty() && groups(|_| true).is_empty());
}

#[test]
fn hosts_that_share_cpus_are_not_said_to_be_congested() {
    let mut cluster = Simulated { shares_trunk: |_| true, ..Simulated::healthy(1) };
    let (survey, mut findings) = cluster.survey_and_findings(6, 63);
    let setup = Setup { crowded: true, ..cluster.setup(6, 63) };
    assert_eq!(congestion::measure(&setup, &survey, &mut cluster, &mut findings).unwrap(), None);
    assert!(findings.warnings[0].starts_with("congestion was not checked"));
}

#[test]
fn slow_hosts_are_named_in_racks_behind_a_trunk_that_is_slower_still() {
    let racked = |pair: Pair| at(0.625, (pair.0 < 4) != (pair.1 < 4));
    let one = |pair: Pair| at(0.625, (pair.0 < 4) != (pair.1 < 4)).max(at(0.7, pair.0 == 5 || pair.1 == 5));
    let half = |pair: Pair| at(0.625, (pair.0 < 4) != (pair.1 < 4)).max(at(0.7, (pair.0 | pair.1) % 2 == 1));
    for (slowdown, slow) in [(racked as fn(Pair) -> f64, &[][..]), (one, &[5]), (half, &[1, 3, 5, 7])] {
        let (survey, findings) = with(slowdown).survey_and_findings(8, 63);
        assert_eq!(named(&findings), Vec::from_iter(slow.iter().map(|&host| (Host, vec![host]))));
        assert_eq!(Vec::from_iter(survey.diagnosis.classes[1].groups.iter().map(Vec::len)), [4, 4]);
    }
}

#[test]
fn links_that_differ_by_six_percent_seldom_accuse_anyone() {
    let accuses = |&trial: &u32| {
        let spread = 0.06 + 1e-9 * f64::from(trial);
        !Simulated { spread, ..Simulated::healthy(1) }.diagnose(6, 63).suspects.is_empty()
    };
    let accused = (0..200).filter(accuses).count();
    assert!(accused <= 10, "{accused}");
}

/// The hosts and pairs differ lastingly, so a bar that ignored their number would name the slowest.
#[test]
fn a_thousand_healthy_ranks_raise_no_more_alarms_than_six() {
    let alarms = |ranks, ranks_per_host| -> usize {
        let of_spread = |spread| {
            Simulated { spread, outlier_rate: 0.01, ..Simulated::healthy(ranks_per_host) }.diagnose(ranks, 63)
        };
        [0.02, 0.04].map(|spread| of_spread(spread).suspects.len()).iter().sum()
    };
    assert_eq!([alarms(6, 1), alarms(1024, 8), alarms(1024, 1)], [0; 3]);
}

#[test]
fn a_host_at_seven_tenths_is_found_among_a_thousand_ranks_that_differ() {
    let transfer_slowdown = |(from, to): Pair| at(0.7, from / 8 == 77 && to / 8 != 77);
    let cluster = Simulated { transfer_slowdown, spread: 0.02, outlier_rate: 0.01, ..Simulated::healthy(8) };
    assert_eq!(named(&cluster.diagnose(1024, 63)), [(Host, (616..624).collect())]);
}
