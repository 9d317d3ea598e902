//! The measurement of every pair and rank, before anything is suspected.

use super::retest::{Bar, GREATEST_FACTOR, MOST_RETESTS, latency_bar, mildest_bar};
use super::tiers::Tiers;
use super::{Cluster, Pair, Setup, Transfer, lateness, median, quantile, rounds};
use crate::model::{Diagnosis, PairFigures, RankFigures, Result};
use crate::results::analysis::pairs::{Fit, Measured};

/// So many pairs can each be given the network to themselves.
const MOST_ALONE: usize = 64;

pub struct Survey {
    pub diagnosis: Diagnosis,
    /// Of the diagnosis's pairs of hosts, in their order.
    pub(super) fit: Fit,
    pub(super) tiers: Tiers,
}

impl Survey {
    /// Takes in the GB/s that these pairs of hosts reached alone, where that is more.
    pub(super) fn raise(&mut self, setup: &Setup, reached: &[(Pair, f64)]) {
        if reached.is_empty() {
            return;
        }
        let Diagnosis { pairs, host_pairs, .. } = &mut self.diagnosis;
        let pairs = if host_pairs.is_empty() { pairs } else { host_pairs };
        for &(pair, gb_per_s) in reached {
            let index = pairs.partition_point(|each| (each.from, each.to) < pair);
            pairs[index].gb_per_s = pairs[index].gb_per_s.max(gb_per_s);
            pairs[index].median_gb_per_s = Some(pairs[index].typical_gb_per_s().max(gb_per_s));
        }
        self.fit = fit(setup, self.diagnosis.pairs_of_hosts());
    }
}

/// A rank stands for its adapter, which holds where both ranks have the same place on their hosts.
fn fit<'a>(setup: &Setup, pairs: impl Iterator<Item = &'a PairFigures>) -> Fit {
    let has_neighbours = setup.world_size() > setup.host_count();
    let measured = |pair: &PairFigures| Measured {
        hosts: [pair.from, pair.to].map(|rank| setup.host_of_rank[rank]),
        adapters: has_neighbours.then(|| [pair.from, pair.to].map(|rank| setup.place_of_rank[rank])),
        gb_per_s: pair.typical_gb_per_s(),
    };
    // A lenient --link-factor still leaves doubts, so the model looks at least as closely as by default.
    let factor = setup.link_factor.map(|factor| factor.min(Bar::MILDEST.factor));
    let mut fit =
        Fit::new(setup.host_count(), &Vec::from_iter(pairs.map(measured)), setup.racks.as_deref(), factor);
    fit.lagging.iter_mut().for_each(|end| end.factor = setup.link_factor.unwrap_or(end.factor));
    fit
}

/// Measures the pairs, and every rank. There must be at least two ranks.
pub fn survey(setup: &Setup, cluster: &mut dyn Cluster) -> Result<Survey> {
    let mut plan = rounds::plan(&setup.host_of_rank, setup.most_rounds);
    if setup.host_count() == setup.world_size() && setup.host_count() > setup.most_rounds + 1 {
        plan.extend(rounds::neighbours(setup.host_count()));
    }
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
    thin_out(setup, cluster, &mut within, mildest_bar(setup, true))?;

    let of_hosts = if one_per_host.is_empty() { &across } else { &one_per_host };
    let fit = fit(setup, of_hosts.iter());
    let tiers = Tiers::learn(setup, &within, of_hosts, &fit);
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
        host_pairs: one_per_host,
        rate_unit: setup.rate_unit,
        ranks: matmul_us.into_iter().zip(lateness_us).map(figures).collect(),
        classes: tiers.classes(setup),
        ..Diagnosis::default()
    };
    Ok(Survey { diagnosis, fit, tiers })
}

/// Rounds of pairs of hosts. Each rank stands for its host with several partners, which have the same
/// place on theirs, so that its own adapter carries the data and one slow adapter is not taken for its host.
pub(super) fn host_rounds(setup: &Setup) -> Vec<Vec<Pair>> {
    const PARTNERS: usize = 3;
    const MOST_ADAPTERS: usize = 16;
    let hosts = setup.ranks_by_host();
    let places = hosts.iter().map(Vec::len).max().unwrap_or(1);
    let at = |place: usize, round: &Vec<Pair>| {
        let rank = |host: usize| hosts[host][place % hosts[host].len()];
        Vec::from_iter(round.iter().map(|&(a, b)| (rank(a), rank(b))))
    };
    let drawn = rounds::random(hosts.len(), setup.most_rounds);
    let count = (PARTNERS.min(drawn.len()) * places).clamp(drawn.len(), setup.most_rounds);
    let turns = drawn.iter().cycle().take(count).enumerate();
    let mut plan = Vec::from_iter(turns.map(|(turn, round)| at(turn * places / count, round)));
    if hosts.len() > PARTNERS + 1 {
        let neighbours = rounds::neighbours(hosts.len());
        for place in 0..places.min(MOST_ADAPTERS) {
            plan.extend(neighbours.iter().map(|round| at(place, round)));
        }
    }
    plan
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
        return thin_out(setup, cluster, pairs, mildest_bar(setup, false));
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
        let most_us = latency_bar(setup).screen().above(typical(|pair| pair.latency_us));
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
