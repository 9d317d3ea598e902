//! A double of a cluster, for the tests of the analysis.

use super::*;
use crate::model::stable_hash;

/// Pairs within a host are ten times faster, every time has seeded noise, and now and then a figure
/// taken side by side with others is far off.
pub struct Simulated {
    pub ranks_per_host: usize,
    pub random: fastrand::Rng,
    pub transfer_slowdown: fn(Pair) -> f64,
    /// By the milliseconds since the start.
    pub passing_slowdown: fn(Pair, f64) -> f64,
    /// How long the ranks take to meet after an exchange that began at this time.
    pub pause_ms: fn(f64) -> f64,
    pub latency_slowdown: fn(Pair) -> f64,
    pub matmul_slowdown: fn(usize) -> f64,
    pub delay_us: fn(usize) -> f64,
    pub is_lossy: fn(Pair) -> bool,
    /// The pairs that cross a trunk, and share it equally.
    pub shares_trunk: fn(Pair) -> bool,
    pub outlier_rate: f64,
    pub outlier_factor: f64,
    /// By how much each host and each pair lastingly differ from the others, as a standard deviation.
    pub spread: f64,
    pub link_factor: Option<f64>,
    pub now_ms: f64,
}

impl Simulated {
    pub fn healthy(ranks_per_host: usize) -> Self {
        Self {
            ranks_per_host,
            random: fastrand::Rng::with_seed(7),
            transfer_slowdown: |_| 1.0,
            passing_slowdown: |_, _| 1.0,
            pause_ms: |_| 0.0,
            latency_slowdown: |_| 1.0,
            matmul_slowdown: |_| 1.0,
            delay_us: |_| 0.0,
            is_lossy: |_| false,
            shares_trunk: |_| false,
            outlier_rate: 0.05,
            outlier_factor: 20.0,
            spread: 0.0,
            link_factor: None,
            now_ms: 0.0,
        }
    }

    pub fn setup(&self, ranks: usize, most_rounds: usize) -> Setup {
        let host_of_rank: Vec<usize> = (0..ranks).map(|rank| rank / self.ranks_per_host).collect();
        Setup {
            host_names: host_of_rank.iter().map(|host| format!("node{host}")).collect(),
            place_of_rank: places(&host_of_rank),
            host_of_rank,
            racks: None,
            rate_unit: RateUnit::GByte,
            crowded: false,
            message_bytes: 1_000_000,
            matmul_flops: 1e8,
            most_rounds,
            on_cpu: false,
            link_factor: self.link_factor,
            matmul_factor: 1.5,
        }
    }

    pub fn survey_and_findings(&mut self, ranks: usize, most_rounds: usize) -> (Survey, Findings) {
        let setup = self.setup(ranks, most_rounds);
        let mut survey = survey(&setup, self).unwrap();
        let findings = investigate(&setup, &mut survey, self, Findings::default()).unwrap();
        (survey, findings)
    }

    pub fn diagnose(mut self, ranks: usize, most_rounds: usize) -> Findings {
        self.survey_and_findings(ranks, most_rounds).1
    }

    fn noisy(&mut self, us: f64, side_by_side: usize) -> f64 {
        let is_outlier = side_by_side > 1 && self.random.f64() < self.outlier_rate;
        us * (1.0 + 0.04 * self.random.f64()) * if is_outlier { self.outlier_factor } else { 1.0 }
    }

    /// A factor near 1 that is always the same for these numbers, and is about normally distributed.
    fn lasting(&self, numbers: [usize; 2]) -> f64 {
        if self.spread == 0.0 {
            return 1.0;
        }
        let mut random = fastrand::Rng::with_seed(stable_hash([
            numbers[0] as u64,
            numbers[1] as u64,
            self.spread.to_bits(),
        ]));
        (self.spread * ((0..12).map(|_| random.f64()).sum::<f64>() - 6.0)).exp()
    }

    fn pair_us(&mut self, (from, to): Pair, across_us: f64, side_by_side: usize) -> f64 {
        let hosts = [from, to].map(|rank| rank / self.ranks_per_host);
        let share = if hosts[0] == hosts[1] { 0.1 } else { 1.0 };
        self.noisy(
            across_us * share * self.lasting([hosts[0], usize::MAX]) * self.lasting([from, to]),
            side_by_side,
        )
    }
}

impl Cluster for Simulated {
    fn latency_us(&mut self, pairs: &[Pair]) -> Result<Vec<f64>> {
        Ok(pairs
            .iter()
            .map(|&pair| self.pair_us(pair, 10.0 * (self.latency_slowdown)(pair), pairs.len()))
            .collect())
    }

    fn transfers(&mut self, pairs: &[Pair]) -> Result<Vec<Transfer>> {
        let on_trunk = pairs.iter().filter(|&&pair| (self.shares_trunk)(pair)).count();
        let transfer = |&pair: &Pair| {
            let sharing = if (self.shares_trunk)(pair) { on_trunk as f64 } else { 1.0 };
            let slowdown =
                sharing * (self.transfer_slowdown)(pair) * (self.passing_slowdown)(pair, self.now_ms);
            let us = self.pair_us(pair, 1000.0 * slowdown, pairs.len());
            let lost = if (self.is_lossy)(pair) {
                self.random.u64(1..20)
            } else {
                u64::from(self.random.u16(..500) == 0)
            };
            Transfer { best_us: us, median_us: us, mean_us: us, retransmissions: Some(lost) }
        };
        Ok(pairs.iter().map(transfer).collect())
    }

    fn streams(&mut self, pairs: &[Pair], passes: usize) -> Result<Vec<Transfer>> {
        let transfers = self.transfers(pairs)?;
        let slowest_ms = transfers.iter().map(|each| each.mean_us / 1e3).fold(0.0, f64::max);
        self.now_ms += passes as f64 * slowest_ms + (self.pause_ms)(self.now_ms);
        Ok(transfers)
    }

    fn all_reduce_us(&mut self) -> Result<f64> {
        Ok(2000.0)
    }

    fn unix_ms(&mut self) -> f64 {
        self.now_ms
    }

    fn matmul_us(&mut self, ranks: &[usize]) -> Result<Vec<f64>> {
        Ok(ranks.iter().map(|&rank| self.noisy(1000.0 * (self.matmul_slowdown)(rank), ranks.len())).collect())
    }

    fn arrivals(&mut self, ranks: &[usize]) -> Result<Vec<Vec<Arrival>>> {
        let delay_us = self.delay_us;
        let last_us = ranks.iter().map(|&rank| delay_us(rank)).fold(0.0, f64::max);
        let mut arrival = |rank| Arrival {
            settled_us: self.noisy(30.0, ranks.len()),
            inside_us: last_us - delay_us(rank) + self.noisy(30.0, ranks.len()),
        };
        Ok(ranks.iter().map(|&rank| (0..20).map(|_| arrival(rank)).collect()).collect())
    }
}
