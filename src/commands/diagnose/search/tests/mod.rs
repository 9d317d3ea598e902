mod adapters;
mod hosts;
mod mild;
mod watched;

use super::simulated::Simulated;
use super::*;
use crate::model::SuspectKind::{self, Host, Link, Rank};

fn named(findings: &Findings) -> Vec<(SuspectKind, Vec<usize>)> {
    let mut named: Vec<_> = findings.suspects.iter().map(|each| (each.kind, each.ranks.clone())).collect();
    named.sort();
    named
}

fn slowed(is_slow: bool) -> f64 {
    if is_slow { 4.0 } else { 1.0 }
}

#[test]
fn outliers_of_a_healthy_cluster_are_cleared() {
    for (ranks, ranks_per_host) in [(2, 1), (3, 3), (6, 1), (16, 8), (33, 4)] {
        let findings = Simulated::healthy(ranks_per_host).diagnose(ranks, 63);
        assert_eq!(named(&findings), []);
        assert!(ranks < 16 || findings.cleared > 0);
    }
}

#[test]
fn a_link_a_host_and_a_rank_are_told_apart() {
    let check = |ranks, ranks_per_host, transfer_slowdown, kind, culprits: &[usize]| {
        let findings =
            Simulated { transfer_slowdown, ..Simulated::healthy(ranks_per_host) }.diagnose(ranks, 63);
        assert_eq!(named(&findings), [(kind, culprits.to_vec())]);
    };
    check(6, 1, |pair| slowed(pair == (4, 1)), Link, &[1, 4]);
    check(6, 1, |pair| slowed(pair == (4, 1) || pair == (1, 4)), Link, &[1, 4]);
    check(6, 1, |(from, _)| slowed(from == 2), Host, &[2]);
    check(6, 1, |(_, to)| slowed(to == 0), Host, &[0]);
    check(3, 1, |(from, to)| slowed(from == 2 || to == 2), Host, &[2]);
    check(2, 1, |(from, _)| slowed(from == 1), Link, &[0, 1]);
    check(4, 2, |(from, to)| slowed(from / 2 == 1 && to / 2 == 0), Link, &[0, 1, 2, 3]);
    check(8, 2, |(from, to)| slowed(from / 2 + to / 2 == 1), Link, &[0, 1, 2, 3]);
    check(8, 4, |(from, to)| slowed(from == 5 && to < 4), Rank, &[5]);
    check(8, 8, |(from, to)| slowed(from == 3 || to == 3), Rank, &[3]);
    check(12, 4, |(from, to)| slowed(from / 4 == 2 && to / 4 == 2), Host, &[8, 9, 10, 11]);
    // Still faster than every pair across hosts.
    check(12, 4, |pair| slowed(pair == (5, 6)), Link, &[5, 6]);
}

#[test]
fn a_second_slow_host_is_not_taken_for_slow_links() {
    let transfer_slowdown = |(from, _)| slowed(from < 2);
    let cluster = Simulated { transfer_slowdown, outlier_rate: 0.0, ..Simulated::healthy(1) };
    assert_eq!(named(&cluster.diagnose(4, 63)), [(Host, vec![0]), (Host, vec![1])]);
}

#[test]
fn a_fault_that_shows_in_both_metrics_is_named_once() {
    let latency_slowdown = |(from, to)| if from == 2 || to == 2 { 30.0 } else { 1.0 };
    let slow = || Simulated { latency_slowdown, ..Simulated::healthy(1) };
    assert!(slow().diagnose(6, 63).suspects[0].evidence.contains("the latency from"));
    let findings = Simulated { transfer_slowdown: |(from, _)| slowed(from == 2), ..slow() }.diagnose(6, 63);
    assert_eq!(named(&findings), [(Host, vec![2])]);
}

#[test]
fn two_late_ranks_do_not_hide_each_other() {
    let delay_us = |rank| if rank % 3 == 1 { 200.0 } else { 0.0 };
    let findings = Simulated { delay_us, ..Simulated::healthy(1) }.diagnose(6, 63);
    assert_eq!(named(&findings), [(Rank, vec![1]), (Rank, vec![4])]);
}

fn faulty_cluster() -> Simulated {
    Simulated {
        transfer_slowdown: |(from, to)| {
            slowed(from / 8 == 40 && to / 8 != 40 || to == 900 || (from, to) == (17, 600))
        },
        matmul_slowdown: |rank| slowed(rank == 77 || rank / 8 == 100),
        delay_us: |rank| if rank == 1000 { 300.0 } else { 0.0 },
        outlier_rate: 0.01,
        ..Simulated::healthy(8)
    }
}

fn faults_of_ranks_and_hosts() -> Vec<(SuspectKind, Vec<usize>)> {
    let hosts = [(Host, (320..328).collect()), (Host, (800..808).collect())];
    [77, 900, 1000].map(|rank| (Rank, vec![rank])).into_iter().chain(hosts).collect()
}

#[test]
fn planted_faults_are_found_in_a_full_matrix_of_1024_ranks() {
    let findings = faulty_cluster().diagnose(1024, 1023);
    assert_eq!(named(&findings), [faults_of_ranks_and_hosts(), vec![(Link, vec![17, 600])]].concat());
    assert_eq!(findings.warnings, [""; 0]);
}

#[test]
fn a_sample_of_1024_ranks_finds_slow_ranks_and_hosts_and_says_that_it_is_one() {
    let mut findings = faulty_cluster().diagnose(1024, 63);
    findings.suspects.retain(|suspect| suspect.ranks != [17, 600]);
    assert_eq!(named(&findings), faults_of_ranks_and_hosts());
    assert!(findings.warnings[0].contains("sampled"));
}
