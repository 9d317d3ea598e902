//! Finds slow ranks, hosts and links: a survey of the whole cluster, and then a test of each
//! outlier alone, in turns with a normal peer. What the hosts say of themselves gives the causes.

pub mod causes;
pub mod congestion;
mod ends;
mod lateness;
mod links;
mod matmul;
pub mod rates;
mod retest;
mod rounds;
mod scope;
mod survey;
mod tiers;
pub mod watch;

use scope::Scope;
pub use survey::{Survey, survey};

use crate::io::text;
use crate::model::{RateUnit, Result, Suspect};

/// From one world rank to another.
pub type Pair = (usize, usize);

/// Takes the measurements. Ranks that a call does not name are idle during it.
pub trait Cluster {
    /// The best one-way time of a tiny message, in microseconds, for disjoint pairs side by side.
    fn latency_us(&mut self, pairs: &[Pair]) -> Result<Vec<f64>>;
    /// Likewise for a few messages of [`Setup::message_bytes`].
    fn transfers(&mut self, pairs: &[Pair]) -> Result<Vec<Transfer>>;
    /// Likewise for `passes` messages that are not validated, with all pairs starting together.
    ///
    /// No measurement sends both ways at once. MPI holds a large message back until the receiver has
    /// replied, and that reply may or may not queue behind the receiver's own message, so the time of
    /// such an exchange doubles at random.
    fn streams(&mut self, pairs: &[Pair], passes: usize) -> Result<Vec<Transfer>>;
    /// The median time of an all_reduce of such a message among all ranks.
    fn all_reduce_us(&mut self) -> Result<f64>;
    /// The time of day, on a clock that is never set back.
    fn unix_ms(&mut self) -> f64;
    /// The best time of one matmul on each of these ranks.
    fn matmul_us(&mut self, ranks: &[usize]) -> Result<Vec<f64>>;
    /// For each of these ranks, which are two or all, its times in a series of small collectives.
    fn arrivals(&mut self, ranks: &[usize]) -> Result<Vec<Vec<Arrival>>>;
}

/// The times of a few messages between two ranks.
#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    pub best_us: f64,
    pub median_us: f64,
    pub mean_us: f64,
    /// What the sender's host had to send again meanwhile, if that is known.
    pub retransmissions: Option<u64>,
}

impl Transfer {
    /// There must be at least one time.
    pub fn of(times_us: Vec<f64>, retransmissions: Option<u64>) -> Self {
        let best_us = times_us.iter().copied().fold(f64::INFINITY, f64::min);
        let mean_us = times_us.iter().sum::<f64>() / times_us.len() as f64;
        Self { best_us, mean_us, median_us: median(times_us), retransmissions }
    }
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
    /// By world rank, its index among the ranks of its host.
    pub place_of_rank: Vec<usize>,
    /// By host, from `--racks`.
    pub racks: Option<Vec<usize>>,
    pub rate_unit: RateUnit,
    /// By world rank.
    pub host_names: Vec<String>,
    /// Some host has more ranks than cores, so its ranks take turns.
    pub crowded: bool,
    pub message_bytes: u64,
    pub matmul_flops: f64,
    /// With more ranks than this plus one, the pairs are sampled.
    pub most_rounds: usize,
    pub on_cpu: bool,
    /// How many times slower than its peers a link must be. Without it, their spread decides.
    pub link_factor: Option<f64>,
    pub matmul_factor: f64,
}

pub fn places(host_of_rank: &[usize]) -> Vec<usize> {
    let mut counts = vec![0..; host_of_rank.len()];
    host_of_rank.iter().filter_map(|&host| counts[host].next()).collect()
}

impl Setup {
    fn world_size(&self) -> usize {
        self.host_of_rank.len()
    }

    fn host_count(&self) -> usize {
        self.host_of_rank.iter().max().map_or(0, |last| last + 1)
    }

    fn ranks_by_host(&self) -> Vec<Vec<usize>> {
        let mut hosts = vec![Vec::new(); self.host_count()];
        self.host_of_rank.iter().enumerate().for_each(|(rank, &host)| hosts[host].push(rank));
        hosts
    }

    /// The names of the hosts in each group, from the group of each host. A lone host is no rack unless
    /// the user says so.
    fn named_groups(&self, group_of_host: &[usize]) -> Vec<Vec<String>> {
        let names = self.ranks_by_host().into_iter().map(|ranks| self.host_names[ranks[0]].clone());
        let groups = crate::model::grouped(group_of_host.iter().zip(names)).into_values();
        groups.filter(|hosts| hosts.len() > 1 || self.racks.is_some()).collect()
    }

    /// GB/s from the microseconds of one message, and the reverse.
    fn convert(&self, figure: f64) -> f64 {
        self.message_bytes as f64 / figure / 1e3
    }

    /// The bandwidth of a message that takes this long, in words.
    fn rate(&self, us: f64) -> String {
        self.rate_unit.show(self.convert(us))
    }

    fn ranks_on(&self, host: usize) -> Vec<usize> {
        (0..self.world_size()).filter(|&rank| self.host_of_rank[rank] == host).collect()
    }

    fn rank_name(&self, rank: usize) -> String {
        format!("rank {rank} on {}", self.host_names[rank])
    }

    fn host_name(&self, host: usize) -> String {
        self.host_names[self.ranks_on(host)[0]].clone()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Findings {
    pub suspects: Vec<Suspect>,
    /// The figures that stood out in the survey and were normal when tested alone.
    pub cleared: usize,
    /// What was neither normal nor slow enough to be named.
    pub doubts: Vec<String>,
    /// What could not be checked.
    pub warnings: Vec<String>,
    /// The parts of the network that are among the suspects already.
    named: Vec<Scope>,
}

/// Tests the survey's outliers alone, and adds those that stay slow to what a watch has found.
pub fn investigate(
    setup: &Setup,
    survey: &mut Survey,
    cluster: &mut dyn Cluster,
    mut findings: Findings,
) -> Result<Findings> {
    let all_pairs = setup.world_size() * (setup.world_size() - 1);
    if survey.diagnosis.pairs.len() < all_pairs {
        findings.warnings.push(format!(
            "only {} of the {all_pairs} directed pairs were sampled, so a single slow link can be \
             missed; --rounds {} measures them all",
            survey.diagnosis.pairs.len(),
            setup.world_size()
        ));
    }
    if setup.host_count() == 2 || setup.world_size() == 2 {
        findings.warnings.push(
            "a path with only two ends has no peer to be compared with, so it is named only if one \
             direction is slower than the other; --link-rate holds it to a rate"
                .to_owned(),
        );
    }
    ends::investigate(setup, survey, cluster, &mut findings)?;
    links::investigate(setup, survey, cluster, &mut findings)?;
    matmul::investigate(setup, &survey.diagnosis, cluster, &mut findings)?;
    lateness::investigate(setup, &survey.diagnosis, cluster, &mut findings)?;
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

#[cfg(test)]
mod simulated;
#[cfg(test)]
mod tests;
