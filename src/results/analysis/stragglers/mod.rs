//! Finds slow ranks, hosts and links: a survey of the whole cluster, and then a test of each
//! outlier alone, in turns with a normal peer.

mod lateness;
mod links;
mod matmul;
mod retest;
mod rounds;

use crate::model::{Diagnosis, PairFigures, RankFigures, Result, Suspect};

/// From one world rank to another.
pub type Pair = (usize, usize);

/// Takes the measurements. Ranks that a call does not name are idle during it.
pub trait Cluster {
    /// The best one-way time of a tiny message, in microseconds, for disjoint pairs side by side.
    fn latency_us(&mut self, pairs: &[Pair]) -> Result<Vec<f64>>;
    /// Likewise for a message of [`Setup::message_bytes`].
    fn transfer_us(&mut self, pairs: &[Pair]) -> Result<Vec<f64>>;
    /// The best time of one matmul on each of these ranks.
    fn matmul_us(&mut self, ranks: &[usize]) -> Result<Vec<f64>>;
    /// For each of these ranks, which are two or all, its times in a series of small collectives.
    fn arrivals(&mut self, ranks: &[usize]) -> Result<Vec<Vec<Arrival>>>;
}

/// One rank's time inside two collectives that follow one another.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    /// The first, which starts straight after the ranks have met.
    pub settled_us: f64,
    /// The second, which starts where a step's collective would, after any injected delay.
    pub inside_us: f64,
}

impl Arrival {
    /// A late rank that holds a shared core keeps the others in the first call, not the second.
    fn total_us(&self) -> f64 {
        self.settled_us + self.inside_us
    }
}

pub struct Setup {
    /// By world rank, numbered from 0.
    pub host_of_rank: Vec<usize>,
    /// By world rank.
    pub host_names: Vec<String>,
    /// Some host has more ranks than cores, so its ranks take turns.
    pub crowded: bool,
    pub message_bytes: u64,
    pub matmul_flops: f64,
    /// With more ranks than this plus one, the pairs are sampled.
    pub most_rounds: usize,
    /// How many times slower than its peers a link or a matmul must be.
    pub link_factor: f64,
    pub matmul_factor: f64,
}

impl Setup {
    fn world_size(&self) -> usize {
        self.host_of_rank.len()
    }

    fn ranks_on(&self, host: usize) -> Vec<usize> {
        (0..self.world_size()).filter(|&rank| self.host_of_rank[rank] == host).collect()
    }

    fn rank_name(&self, rank: usize) -> String {
        format!("rank {rank} on {}", self.host_names[rank])
    }

    fn host_name(&self, host: usize) -> String {
        let ranks = self.ranks_on(host);
        let name = &self.host_names[ranks[0]];
        match ranks[..] {
            [rank] => format!("host {name} (rank {rank})"),
            _ => format!("host {name} ({} ranks, from rank {})", ranks.len(), ranks[0]),
        }
    }
}

#[derive(Debug, Default)]
pub struct Findings {
    pub suspects: Vec<Suspect>,
    /// See [`Diagnosis::cleared`].
    pub cleared: usize,
    /// What could not be checked.
    pub warnings: Vec<String>,
}

/// Measures the pairs, and every rank. There must be at least two ranks.
pub fn survey(setup: &Setup, cluster: &mut dyn Cluster) -> Result<Diagnosis> {
    let rounds = rounds::plan(&setup.host_of_rank, setup.most_rounds);
    let mut pairs = Vec::new();
    for round in &rounds {
        let reversed: Vec<Pair> = round.iter().map(|&(from, to)| (to, from)).collect();
        for round in [round, &reversed] {
            pairs.extend(measure(setup, cluster, round)?);
        }
    }
    pairs.sort_unstable_by_key(|pair| (pair.from, pair.to));
    thin_out(setup, cluster, &mut pairs)?;

    let everyone: Vec<usize> = (0..setup.world_size()).collect();
    let matmul_us = cluster.matmul_us(&everyone)?;
    let lateness_us = lateness::leads(&cluster.arrivals(&everyone)?).into_iter().map(median);
    let figures = |(matmul_us, lateness_us): (f64, f64)| RankFigures {
        gflop_per_s: setup.matmul_flops / matmul_us / 1e3,
        lateness_us,
    };
    let ranks = matmul_us.into_iter().zip(lateness_us).map(figures).collect();
    Ok(Diagnosis { message_bytes: setup.message_bytes, rounds: rounds.len(), pairs, ranks, cleared: 0 })
}

fn measure(setup: &Setup, cluster: &mut dyn Cluster, round: &[Pair]) -> Result<Vec<PairFigures>> {
    let times = cluster.latency_us(round)?.into_iter().zip(cluster.transfer_us(round)?);
    let figures = |(&(from, to), (latency_us, transfer_us)): (&Pair, (f64, f64))| PairFigures {
        from,
        to,
        same_host: setup.host_of_rank[from] == setup.host_of_rank[to],
        latency_us,
        gb_per_s: setup.message_bytes as f64 / transfer_us / 1e3,
    };
    Ok(round.iter().zip(times).map(figures).collect())
}

/// Chance outliers would use up the tests alone, so where there are many they are measured again
/// side by side, and keep their better figures. `pairs` is sorted.
fn thin_out(setup: &Setup, cluster: &mut dyn Cluster, pairs: &mut [PairFigures]) -> Result<()> {
    const MOST_REPEATS: usize = 3;
    let mut before = usize::MAX;
    for _ in 0..MOST_REPEATS {
        let outliers = links::outliers(setup, pairs);
        // Those that a repeat does not thin out are lasting faults.
        if outliers.len() <= retest::MOST_RETESTS / 4 || outliers.len() > before / 4 * 3 {
            break;
        }
        before = outliers.len();
        for round in rounds::pack(&outliers, setup.world_size()) {
            for again in measure(setup, cluster, &round)? {
                let index = pairs.partition_point(|pair| (pair.from, pair.to) < (again.from, again.to));
                let pair = &mut pairs[index];
                (pair.latency_us, pair.gb_per_s) =
                    (pair.latency_us.min(again.latency_us), pair.gb_per_s.max(again.gb_per_s));
            }
        }
    }
    Ok(())
}

/// Tests the survey's outliers alone, and names those that stay slow.
pub fn investigate(setup: &Setup, survey: &Diagnosis, cluster: &mut dyn Cluster) -> Result<Findings> {
    let mut findings = Findings::default();
    let all_pairs = setup.world_size() * (setup.world_size() - 1);
    if survey.pairs.len() < all_pairs {
        findings.warnings.push(format!(
            "only {} of the {all_pairs} directed pairs were sampled, so a single slow link can be \
             missed; --rounds {} measures them all",
            survey.pairs.len(),
            setup.world_size()
        ));
    }
    if setup.host_of_rank.iter().max() == Some(&1) || setup.world_size() == 2 {
        findings.warnings.push(
            "a path with only two ends has no peer to be compared with, so it is named only if one \
             direction is slower than the other"
                .to_owned(),
        );
    }
    links::investigate(setup, survey, cluster, &mut findings)?;
    matmul::investigate(setup, survey, cluster, &mut findings)?;
    lateness::investigate(setup, survey, cluster, &mut findings)?;
    Ok(findings)
}

/// The value that `share` of the others lie below, rounding down. There must be one.
fn quantile(mut values: Vec<f64>, share: f64) -> f64 {
    let index = ((values.len() - 1) as f64 * share) as usize;
    *values.select_nth_unstable_by(index, f64::total_cmp).1
}

/// Of an even count, the lower of the middle two: a slow suspect must not raise its own yardstick.
fn median(values: Vec<f64>) -> f64 {
    quantile(values, 0.5)
}

/// Three significant digits, for a sentence.
fn rounded(value: f64) -> String {
    let decimals = (2.0 - value.abs().log10().floor()).clamp(0.0, 9.0) as usize;
    format!("{value:.decimals$}")
}

#[cfg(test)]
mod tests;
