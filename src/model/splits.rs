//! Who sends how much to whom in an all_to_allv.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::stable_hash;

/// SplitMix64, spelt out because a seed must give the same shares in every release.
pub(super) struct SplitMix(pub u64);

impl SplitMix {
    pub fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }
}

/// How unevenly an all_to_allv loads its ranks.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Load {
    pub busiest_rank: usize,
    /// What that rank sends or receives, whichever is more, as a fraction of all the data.
    pub busiest_share: f64,
    /// The same over the mean rank's.
    pub busiest_over_mean: f64,
}

/// Elements sent from each rank to each rank.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Splits {
    ranks: usize,
    counts: Vec<usize>,
    /// Tells unlike matrices apart in reports.
    pub label: String,
    /// Whether the case is known by the mean rank's size, which no skew changes, and not by the busiest's.
    pub is_routed: bool,
    /// The tokens that each rank routes, where their size is known.
    pub tokens: Option<usize>,
}

impl Splits {
    pub fn from_fn(ranks: usize, label: String, mut count: impl FnMut(usize, usize) -> usize) -> Self {
        let counts = (0..ranks * ranks).map(|cell| count(cell / ranks, cell % ranks)).collect();
        Self { ranks, counts, label, is_routed: false, tokens: None }
    }

    /// Counts that a user gave. Their label is a digest.
    pub fn matrix(ranks: usize, count: impl Fn(usize, usize) -> usize) -> Self {
        let cells = (0..ranks * ranks).map(|cell| count(cell / ranks, cell % ranks) as u64);
        Self::from_fn(ranks, format!("matrix {:016x}", stable_hash(cells)), count)
    }

    /// From a row of counts for each sender.
    pub fn of_rows(rows: &[Vec<usize>]) -> Result<Self, String> {
        let ranks = rows.len();
        if let Some(row) = rows.iter().position(|row| row.len() != ranks) {
            let counts = rows[row].len();
            return Err(format!(
                "row {} has {counts} counts, but a square matrix of {ranks} rows needs {ranks}",
                row + 1
            ));
        }
        if rows.iter().flatten().all(|&count| count == 0) {
            return Err("the matrix sends nothing; give a row of element counts for each rank".to_owned());
        }
        Ok(Self::matrix(ranks, |from, to| rows[from][to]))
    }

    /// Uneven shares in which the busiest rank sends or receives about `elements`. Each receiver's
    /// popularity, and each message, is scaled by a seeded factor within `1 ± skew`.
    pub fn skewed(ranks: usize, elements: usize, skew: f64, seed: u64, label: String) -> Self {
        let mut random = SplitMix(seed);
        let mut factor = || 1.0 + skew * (random.next() as f64 / (1u64 << 63) as f64 - 1.0);
        let popularity: Vec<f64> = (0..ranks).map(|_| factor()).collect();
        let row = |_| popularity.iter().map(|popularity| popularity * factor()).collect();
        let weights: Vec<Vec<f64>> = (0..ranks).map(row).collect();
        let sent = weights.iter().map(|row| row.iter().sum::<f64>());
        let received = (0..ranks).map(|to| weights.iter().map(|row| row[to]).sum::<f64>());
        let busiest = sent.chain(received).fold(0.0, f64::max);
        Self::from_fn(ranks, label, |from, to| {
            ((weights[from][to] * elements as f64 / busiest) as usize).max(1)
        })
    }

    pub fn count(&self, from: usize, to: usize) -> usize {
        self.counts[from * self.ranks + to]
    }

    /// The same shares, sent the other way.
    pub fn reversed(&self) -> Self {
        let label = format!("{} reversed", self.label);
        let Self { counts, label, .. } = Self::from_fn(self.ranks, label, |from, to| self.count(to, from));
        Self { counts, label, ..*self }
    }

    pub fn ranks(&self) -> usize {
        self.ranks
    }

    pub fn sent(&self, rank: usize) -> usize {
        (0..self.ranks).map(|to| self.count(rank, to)).sum()
    }

    pub fn received(&self, rank: usize) -> usize {
        (0..self.ranks).map(|from| self.count(from, rank)).sum()
    }

    /// The largest send or receive total of any rank.
    pub fn busiest(&self) -> usize {
        (0..self.ranks).map(|rank| self.sent(rank).max(self.received(rank))).max().unwrap_or(0)
    }

    /// What the mean rank sends, and so receives.
    pub fn mean(&self) -> f64 {
        self.counts.iter().map(|&count| count as f64).sum::<f64>() / self.ranks as f64
    }

    /// The part of the data that leaves its sender.
    pub fn share_moved(&self) -> f64 {
        let moved = (0..self.ranks).map(|rank| (self.sent(rank) - self.count(rank, rank)) as f64);
        moved.sum::<f64>() / self.ranks as f64 / self.mean()
    }

    pub fn load(&self) -> Load {
        let total = |rank: &usize| self.sent(*rank).max(self.received(*rank));
        let busiest_rank = (0..self.ranks).rev().max_by_key(total).unwrap_or(0);
        let busiest_over_mean = total(&busiest_rank) as f64 / self.mean();
        Load { busiest_rank, busiest_share: busiest_over_mean / self.ranks as f64, busiest_over_mean }
    }
}
