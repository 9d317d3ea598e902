//! Hosts with an adapter for each rank, on a tapered network, with NCCL's relaying.

use super::*;
use crate::results::analysis::pairs::{Fit, Measured};

/// NCCL sends through the adapter at the receiver's place, so adapter 5 of host 11 slows what any of
/// that host's ranks send to place 5 elsewhere. Pairs beyond a leaf of eight hosts have half the rate.
fn relayed((from, to): Pair) -> f64 {
    let is_through = from / 8 != to / 8 && to % 8 == 5 && (from / 8 == 11 || to / 8 == 11);
    f64::max(if is_through { 1.0 / 0.4 } else { 1.0 }, if from / 64 == to / 64 { 1.0 } else { 2.0 })
}

#[test]
fn a_slow_adapter_is_named_alone_although_other_ranks_relay_through_it() {
    let cluster = Simulated { transfer_slowdown: relayed, outlier_rate: 0.01, ..Simulated::healthy(8) };
    let findings = cluster.diagnose(256, 63);
    assert_eq!(named(&findings), [(Rank, vec![93])]);
    assert!(findings.suspects[0].evidence.starts_with("the adapter of local rank 5 on node11"));
}

/// The slow ends that the model finds once those that lag have been measured again. Adapters differ by up to
/// 6%, a pair beyond its leaf of 32 hosts has 45% to 60% of the rate, and one figure in 100 is far off.
fn found_among_8192(seed: u64, plan: &[Vec<Pair>], slow: Option<usize>) -> Vec<usize> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut rates = Vec::from_iter((0..8192).map(|_| 0.94 + 0.12 * random.f64()));
    slow.into_iter().for_each(|adapter| rates[adapter] *= 0.7);
    let mut measure = |(from, to): Pair| {
        let (hosts, relay) = ([from / 8, to / 8], from / 8 * 8 + to % 8);
        let spine = if from / 256 == to / 256 { f64::INFINITY } else { 0.45 + 0.15 * random.f64() };
        let noise = if random.u8(..100) == 0 { 0.2 } else { 1.0 - 0.03 * random.f64() };
        let gb_per_s = rates[relay].min(rates[to]).min(spine) * noise;
        Measured { hosts, adapters: Some([from % 8, to % 8]), gb_per_s }
    };
    let planned = Vec::from_iter(plan.iter().flatten().flat_map(|&(a, b)| [(a, b), (b, a)]));
    let mut pairs = Vec::from_iter(planned.iter().copied().map(&mut measure));
    let doubtful = Fit::new(1024, &pairs, None, None).lagging.into_iter().flat_map(|end| end.witnesses);
    pairs.extend(doubtful.map(|index| measure(planned[index])));
    let fit = Fit::new(1024, &pairs, None, None);
    let slow = fit.lagging.iter().filter(|end| fit.is_slow(end));
    text::distinct(slow.map(|end| 8 * end.host + end.adapter.unwrap_or(0)))
}

/// `COLLBENCH_TRIALS=200` tries that many healthy clusters.
#[test]
fn one_slow_adapter_of_8192_is_found_in_79_rounds() {
    let trials = std::env::var("COLLBENCH_TRIALS").map_or(1, |count| count.parse().unwrap());
    let plan = survey::host_rounds(&Simulated::healthy(8).setup(8192, 63));
    assert_eq!(plan.len(), 79);
    let accused = (0..trials).filter(|&seed| !found_among_8192(seed, &plan, None).is_empty()).count();
    let planted = |seed: u64| Some(fastrand::Rng::with_seed(seed).usize(..8192));
    let tries = trials.div_ceil(10);
    let is_found =
        |&seed: &u64| found_among_8192(seed, &plan, planted(seed)) == Vec::from_iter(planted(seed));
    let found = (0..tries).filter(is_found).count() as u64;
    println!("{accused} of {trials} healthy clusters accused; {found} of {tries} slow adapters named alone");
    assert!(100 * accused as u64 <= trials && 20 * found >= 19 * tries);
}
