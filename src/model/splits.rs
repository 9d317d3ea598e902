//! Who sends how much to whom in an all_to_allv.

/// Elements sent from each rank to each rank.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Splits {
    ranks: usize,
    counts: Vec<usize>,
    /// Tells unlike matrices apart in reports.
    pub label: String,
}

impl Splits {
    pub fn from_fn(ranks: usize, label: String, mut count: impl FnMut(usize, usize) -> usize) -> Self {
        let counts = (0..ranks * ranks).map(|cell| count(cell / ranks, cell % ranks)).collect();
        Self { ranks, counts, label }
    }

    /// Uneven shares in which the busiest rank sends or receives about `elements`. Each receiver's
    /// popularity, and each message, is scaled by a seeded factor within `1 ± skew`.
    pub fn skewed(ranks: usize, elements: usize, skew: f64, seed: u64, label: String) -> Self {
        // SplitMix64, spelt out because a seed must give the same shares in every release.
        let mut state = seed;
        let mut factor = || {
            state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
            let mixed = (state ^ state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
            let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
            1.0 + skew * ((mixed ^ mixed >> 31) as f64 / (1u64 << 63) as f64 - 1.0)
        };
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

    /// The largest send or receive total of any rank.
    pub fn busiest(&self) -> usize {
        (0..self.ranks).map(|rank| self.total(rank)).max().unwrap_or(0)
    }

    /// The most that any rank sends to the others, or receives from them.
    pub fn busiest_link(&self) -> usize {
        (0..self.ranks).map(|rank| self.total(rank) - self.count(rank, rank)).max().unwrap_or(0)
    }

    fn total(&self, rank: usize) -> usize {
        let sent: usize = (0..self.ranks).map(|to| self.count(rank, to)).sum();
        sent.max((0..self.ranks).map(|from| self.count(from, rank)).sum())
    }
}
