use super::*;
use crate::model::{Latency, RankInfo};

/// An all_gather of 20 µs plus 10 GB/s of bus bandwidth, from 1 KiB to 64 MiB.
fn sweep(hosts: usize, ranks_per_host: usize) -> Report {
    let ranks = hosts * ranks_per_host;
    let result = |power: u32| {
        let mut result = CaseResult::new("nccl", Collective::AllGather.into(), 1 << power);
        result.latency_us = Latency::mean_only(truth(ranks, result.bytes));
        result.derive_bandwidths(Collective::AllGather, ranks);
        result
    };
    let rank = |rank| RankInfo { host: format!("n{}", rank / ranks_per_host), ..RankInfo::default() };
    Report {
        results: (10..=26).step_by(2).map(result).collect(),
        ranks: (0..ranks).map(rank).collect(),
        ..Report::new("run", ranks)
    }
}

fn truth(ranks: usize, bytes: u64) -> f64 {
    20.0 + bytes as f64 * Collective::AllGather.bus_factor(ranks) / 1e4
}

fn estimate(reports: &[Report], ranks: usize, grouping: Grouping, bytes: u64) -> Result<Estimate, String> {
    let case = Case { grouping, ..Case::new(Collective::AllGather, grouping.ranks_per_group(ranks)?, 0) };
    let measurements = Measurements::new(&Vec::from_iter(reports), &[], None)?;
    measurements.estimate(&case, bytes as f64, case.spread(ranks, |rank| rank / 8))
}

#[test]
fn each_time_says_where_it_comes_from_and_its_range_holds_the_truth() {
    let reports = [sweep(1, 8), sweep(2, 8), sweep(8, 8)];
    for (ranks, bytes, basis) in [
        (16, 1 << 20, Basis::Measured),
        (16, 3 << 20, Basis::Interpolated),
        (32, 1 << 26, Basis::Interpolated),
        (16, 1 << 28, Basis::Extrapolated),
        (16, 8, Basis::Extrapolated),
        (256, 1 << 26, Basis::Extrapolated),
    ] {
        let (found, truth) =
            (estimate(&reports, ranks, Grouping::World, bytes).unwrap(), truth(ranks, bytes));
        assert_eq!(found.basis, basis, "{ranks} {bytes}");
        assert!((found.us / truth - 1.0).abs() < 0.01, "{found:?} against {truth}");
        assert!(
            found.range_us[0] <= truth + 1e-6 && truth <= found.range_us[1] + 1e-6,
            "{found:?} against {truth}"
        );
    }
}

#[test]
fn groups_that_share_a_host_share_its_link() {
    let found = estimate(&[sweep(8, 8)], 64, Grouping::Stride(8), 1 << 22).unwrap();
    assert_eq!(found.basis, Basis::Extrapolated);
    assert!((found.us / truth(8, 8 << 22) - 1.0).abs() < 0.01, "{found:?}");
}

#[test]
fn what_has_no_basis_is_refused() {
    let why = |reports: &[Report], ranks| estimate(reports, ranks, Grouping::World, 1 << 26).unwrap_err();
    assert!(why(&[sweep(1, 8)], 16).contains("nothing like all_gather of 16 ranks on 2 hosts"));
    assert!(why(&[sweep(2, 8)], 8).contains("nothing like all_gather of 8 ranks within a host"));
    assert!(why(&[sweep(2, 8)], 128).contains("too far from 16"));
    let mut changed = [sweep(2, 8), sweep(4, 8)];
    changed[0].results.truncate(2);
    assert!(why(&changed[..1], 16).contains("only at sizes far from 64 MiB"));
    changed[1].results[0].backend = "mpi".to_owned();
    assert!(why(&changed, 16).contains("choose one with --backend"));
    changed[0].wrong_data.push(Default::default());
    assert!(why(&changed[..1], 16).contains("with wrong data"));
}
