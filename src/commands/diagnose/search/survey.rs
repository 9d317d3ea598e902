//! The measurement of every pair and rank, before anything is suspected.

use super::retest::{Bar, GREATEST_FACTOR, MOST_RETESTS};
use super::tiers::Tiers;
use super::{Cluster, Pair, Setup, Transfer, lateness, links, median, quantile, rounds};
use crate::model::{Diagnosis, PairFigures, RankFigures, Result};

/// So many pairs can each be given the network to themselves.
const MOST_ALONE: usize = 64;

pub struct Survey {
    pub diagnosis: Diagnosis,
    /// Pairs across hosts, measured with one rank at work on each, so that none shared its host's
    /// link. It is empty if no host has more ranks than that.
    one_per_host: Vec<PairFigures>,
    pub(super) tiers: Tiers,
}

impl Survey {
    /// The pairs that hosts and the links between them are judged by, and those of the ranks if
    /// they are others.
    pub(super) fn host_and_rank_pairs(&self) -> [&[PairFigures]; 2] {
        match self.one_per_host.is_empty() {
            true => [&self.diagnosis.pairs, &[]],
            false => [&self.one_per_host, &self.diagnosis.pairs],
        }
    }
}

/// Measures the pairs, and every rank. There must be at least two ranks.
pub fn survey(setup: &Setup, cluster: &mut dyn Cluster) -> Result<Survey> {
    let plan = rounds::plan(&setup.host_of_rank, setup.most_rounds);
    let rounds = plan.len();
    let (mut within, mut across): (Vec<_>, Vec<_>) =
        both_ways(setup, cluster, plan)?.into_iter().partition(|pair| pair.same_host);
    let mut one_per_host = Vec::new();
    if (2..setup.world_size()).contains(&setup.host_count()) {
        one_per_host = both_ways(setup, cluster, host_rounds(setup))?;
        settle(setup, cluster, &mut one_per_host)?;
        thin_out(setup, cluster, &mut across, Bar::times(GREATEST_FACTOR))?;
    } else {
        settle(setup, cluster, &mut across)?;
    }
    thin_out(setup, cluster, &mut within, links::mildest_bar(setup, true))?;

    let tiers = Tiers::learn(setup, &within, if one_per_host.is_empty() { &across } else { &one_per_host });
    let mut pairs = [within, across].concat();
    pairs.sort_by_key(|pair| (pair.from, pair.to));
    for pair in pairs.iter_mut().chain(&mut one_per_host) {
        pair.class = Some(tiers.class_of(setup, (pair.from, pair.to)));
    }

    let everyone: Vec<usize> = (0..setup.world_size()).collect();
    let matmul_us = cluster.matmul_us(&everyone)?;
    let lateness_us = lateness::leads(&cluster.arrivals(&everyone)?).into_iter().map(median);
    let figures = |(matmul_us, lateness_us): (f64, f64)| RankFigures {
        gflop_per_s: setup.matmul_flops / matmul_us / 1e3,
        lateness_us,
    };
    let diagnosis = Diagnosis {
        message_bytes: setup.message_bytes,
        rounds,
        pairs,
        ranks: matmul_us.into_iter().zip(lateness_us).map(figures).collect(),
        classes: tiers.classes(setup),
        ..Diagnosis::default()
    };
    Ok(Survey { diagnosis, one_per_host, tiers })
}

/// Rounds of pairs of hosts. A host's ranks take turns to stand for it, so that one slow rank is not
/// taken for a slow host.
fn host_rounds(setup: &Setup) -> Vec<Vec<Pair>> {
    let hosts = setup.ranks_by_host();
    let of_round = |(turn, round): (usize, Vec<Pair>)| {
        let rank = |host: usize| hosts[host][turn % hosts[host].len()];
        round.into_iter().map(|(a, b)| (rank(a), rank(b))).collect()
    };
    let mut rounds = rounds::random(hosts.len(), setup.most_rounds);
    if hosts.len() <= 4 {
        // With so few rounds, the same rank would stand for its host in most of them.
        rounds.extend(rounds.clone());
    }
    rounds.into_iter().enumerate().map(of_round).collect()
}

/// The figures come sorted, and a pair that is met twice is listed once.
fn both_ways(setup: &Setup, cluster: &mut dyn Cluster, plan: Vec<Vec<Pair>>) -> Result<Vec<PairFigures>> {
    let mut pairs = Vec::new();
    for mut round in plan {
        rounds::balance(&mut round, &setup.host_of_rank);
        pairs.extend(measure(setup, cluster, &round)?);
        round.iter_mut().for_each(|pair| *pair = (pair.1, pair.0));
        pairs.extend(measure(setup, cluster, &round)?);
    }
    pairs.sort_unstable_by_key(|pair| (pair.from, pair.to));
    pairs.dedup_by_key(|pair| (pair.from, pair.to));
    Ok(pairs)
}

fn measure(setup: &Setup, cluster: &mut dyn Cluster, round: &[Pair]) -> Result<Vec<PairFigures>> {
    let times = cluster.latency_us(round)?.into_iter().zip(cluster.transfers(round)?);
    let figures = |(&(from, to), (latency_us, transfer)): (&Pair, (f64, Transfer))| PairFigures {
        from,
        to,
        same_host: setup.host_of_rank[from] == setup.host_of_rank[to],
        latency_us,
        gb_per_s: setup.convert(transfer.best_us),
        median_gb_per_s: Some(setup.convert(transfer.median_us)),
        retransmissions: transfer.retransmissions,
        class: None,
    };
    Ok(round.iter().zip(times).map(figures).collect())
}

/// Measures a round again, and keeps each pair's better figures. `pairs` is sorted.
fn repeat(setup: &Setup, cluster: &mut dyn Cluster, round: &[Pair], pairs: &mut [PairFigures]) -> Result<()> {
    for again in measure(setup, cluster, round)? {
        let index = pairs.partition_point(|pair| (pair.from, pair.to) < (again.from, again.to));
        let pair = &mut pairs[index];
        pair.latency_us = pair.latency_us.min(again.latency_us);
        pair.gb_per_s = pair.gb_per_s.max(again.gb_per_s);
        pair.median_gb_per_s = Some(pair.typical_gb_per_s().max(again.typical_gb_per_s()));
        pair.retransmissions = pair.retransmissions.max(again.retransmissions);
    }
    Ok(())
}

/// Pairs that share a trunk slow each other by chance amounts, which would hide a fault among them.
/// So in a small cluster, each pair that lags behind the fastest is measured again by itself.
fn settle(setup: &Setup, cluster: &mut dyn Cluster, pairs: &mut [PairFigures]) -> Result<()> {
    if pairs.is_empty() {
        return Ok(());
    }
    let fast = quantile(pairs.iter().map(PairFigures::typical_gb_per_s).collect(), 0.9);
    let lags = |pair: &&PairFigures| Bar::MILDEST.screen().above(pair.typical_gb_per_s()) < fast;
    let lagging: Vec<Pair> = pairs.iter().filter(lags).map(|pair| (pair.from, pair.to)).collect();
    if lagging.len() > MOST_ALONE {
        return thin_out(setup, cluster, pairs, links::mildest_bar(setup, false));
    }
    lagging.into_iter().try_for_each(|pair| repeat(setup, cluster, &[pair], pairs))
}

/// Chance outliers would use up the tests alone, so where there are many they are measured again
/// side by side.
fn thin_out(setup: &Setup, cluster: &mut dyn Cluster, pairs: &mut [PairFigures], bar: Bar) -> Result<()> {
    const MOST_REPEATS: usize = 3;
    if pairs.is_empty() {
        return Ok(());
    }
    let mut before = usize::MAX;
    for _ in 0..MOST_REPEATS {
        let typical = |figure: fn(&PairFigures) -> f64| median(pairs.iter().map(figure).collect());
        let least_gb_per_s = typical(PairFigures::typical_gb_per_s) / bar.screen().factor;
        let most_us = links::latency_bar(setup).screen().above(typical(|pair| pair.latency_us));
        let stands_out =
            |pair: &&PairFigures| pair.typical_gb_per_s() < least_gb_per_s || pair.latency_us > most_us;
        let outliers: Vec<Pair> = pairs.iter().filter(stands_out).map(|pair| (pair.from, pair.to)).collect();
        // Those that a repeat does not thin out are lasting faults, or a slower tier.
        if outliers.len() <= MOST_RETESTS / 4 || outliers.len() > before / 4 * 3 {
            break;
        }
        before = outliers.len();
        for round in rounds::pack(&outliers, setup.world_size()) {
            repeat(setup, cluster, &round, pairs)?;
        }
    }
    Ok(())
}
