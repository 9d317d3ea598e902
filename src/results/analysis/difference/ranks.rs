//! Exact one-sided rank tests, inverted into bounds on how far one sample lies above another.

use std::cell::RefCell;
use std::collections::HashMap;

use statrs::distribution::{ContinuousCDF, Normal};

/// The highest score of a pair in the signed-rank test.
const TOP_SCORE: usize = 12;
/// A bound on the shift is found to within this much, and errs outwards.
const PRECISION: f64 = 1e-6;
/// Above this many (baseline, candidate) combinations, Mann-Whitney's tail is the normal one.
const MOST_EXACT_COMBINATIONS: usize = 10_000;

/// Logarithms of figures, so that a shift is a ratio.
#[derive(Clone, Debug)]
pub enum Sample {
    /// Candidate minus baseline, for each pair of launches.
    Paired(Vec<f64>),
    /// Each side in ascending order.
    Unpaired { baseline: Vec<f64>, candidate: Vec<f64> },
}

/// The sizes that fix a statistic's distribution when nothing has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Design {
    Paired(usize),
    Unpaired(usize, usize),
}

/// The candidate's shift. Each bound is wrong with at most the chance that was asked for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shift {
    pub low: f64,
    pub estimate: f64,
    pub high: f64,
}

/// Wilcoxon's ranks, levelled off above the smallest third. A pair that straddles a jump in the
/// host's speed has a huge difference of either sign, and plain ranks would trust it most.
fn score(rank: usize, pairs: usize) -> usize {
    (3 * rank * TOP_SCORE).div_ceil(pairs).min(TOP_SCORE)
}

impl Sample {
    pub fn unpaired(mut baseline: Vec<f64>, mut candidate: Vec<f64>) -> Self {
        baseline.sort_by(f64::total_cmp);
        candidate.sort_by(f64::total_cmp);
        Self::Unpaired { baseline, candidate }
    }

    pub fn design(&self) -> Design {
        match self {
            Self::Paired(differences) => Design::Paired(differences.len()),
            Self::Unpaired { baseline, candidate } => Design::Unpaired(baseline.len(), candidate.len()),
        }
    }

    fn mirrored(&self) -> Self {
        let negated = |values: &[f64]| values.iter().map(|value| -value).collect();
        match self {
            Self::Paired(differences) => Self::Paired(negated(differences)),
            Self::Unpaired { baseline, candidate } => Self::unpaired(negated(baseline), negated(candidate)),
        }
    }

    /// The evidence that the shift exceeds `shift`. Ties count against it, which keeps the test valid.
    fn statistic(&self, shift: f64) -> usize {
        match self {
            Self::Paired(differences) => {
                let mut rest: Vec<f64> = differences.iter().map(|difference| difference - shift).collect();
                rest.sort_unstable_by(|a, b| a.abs().total_cmp(&b.abs()).then(b.total_cmp(a)));
                let above = (1..).zip(&rest).filter(|(_, difference)| **difference > 0.0);
                above.map(|(rank, _)| score(rank, rest.len())).sum()
            }
            Self::Unpaired { baseline, candidate } => {
                candidate.iter().map(|value| baseline.partition_point(|&other| other < value - shift)).sum()
            }
        }
    }

    /// The least and greatest difference between a candidate and a baseline that it is set against.
    pub fn span(&self) -> (f64, f64) {
        let extremes = |values: &[f64]| {
            values.iter().fold((f64::MAX, f64::MIN), |(low, high), &value| (low.min(value), high.max(value)))
        };
        match self {
            Self::Paired(differences) => extremes(differences),
            Self::Unpaired { baseline, candidate } => {
                let (baseline, candidate) = (extremes(baseline), extremes(candidate));
                (candidate.0 - baseline.1, candidate.1 - baseline.0)
            }
        }
    }

    /// The largest shift at which the statistic still reaches `needed`, approached from below.
    fn last_shift_reaching(&self, needed: usize) -> f64 {
        let (mut reached, mut missed) = self.span();
        reached -= PRECISION;
        while missed - reached > PRECISION {
            let middle = (reached + missed) / 2.0;
            *(if self.statistic(middle) >= needed { &mut reached } else { &mut missed }) = middle;
        }
        reached
    }

    /// The lowest and highest shift at which the statistic reaches `needed` from neither side.
    fn range(&self, needed: usize) -> [f64; 2] {
        [self.last_shift_reaching(needed), -self.mirrored().last_shift_reaching(needed)]
    }

    /// There are none if the sample is too small to decide anything at this risk.
    pub fn bounds(&self, risk: f64) -> Option<[f64; 2]> {
        let design = self.design();
        (design.least_p_value() <= risk).then(|| self.range(design.critical(risk)))
    }

    pub fn shift(&self, risk: f64) -> Shift {
        let [below, above] = self.range(self.design().greatest() / 2 + 1);
        let [low, high] = self.bounds(risk).unwrap_or([f64::NEG_INFINITY, f64::INFINITY]);
        Shift { low, estimate: (below + above) / 2.0, high }
    }

    /// The lower of the one-sided p-values for a shift beyond `least`, and whether none could be lower.
    pub fn p_value(&self, least: f64) -> (f64, bool) {
        let (design, statistic) =
            (self.design(), self.statistic(least).max(self.mirrored().statistic(least)));
        (design.tail(statistic), statistic == design.greatest())
    }
}

impl Design {
    /// The chance of the most extreme outcome: no p-value can be lower.
    pub fn least_p_value(self) -> f64 {
        match self {
            Self::Paired(pairs) => 0.5f64.powf(pairs as f64),
            Self::Unpaired(m, n) => (1..=m).map(|i| i as f64 / (n + i) as f64).product(),
        }
    }

    fn greatest(self) -> usize {
        match self {
            Self::Paired(pairs) => (1..=pairs).map(|rank| score(rank, pairs)).sum(),
            Self::Unpaired(m, n) => m * n,
        }
    }

    /// The chance of at least this statistic when nothing has changed.
    fn tail(self, statistic: usize) -> f64 {
        thread_local!(static TAILS: RefCell<HashMap<Design, Vec<f64>>> = RefCell::default());
        let tails = || {
            let mut tails = match self {
                Self::Paired(pairs) => signed_rank_chances(pairs),
                Self::Unpaired(m, n) => mann_whitney_chances(m, n),
            };
            (1..tails.len()).rev().for_each(|index| tails[index - 1] += tails[index]);
            tails
        };
        match self {
            _ if statistic == self.greatest() => self.least_p_value(),
            Self::Unpaired(m, n) if m * n > MOST_EXACT_COMBINATIONS => normal_tail(m, n, statistic),
            _ => TAILS.with_borrow_mut(|known| known.entry(self).or_insert_with(tails)[statistic]),
        }
    }

    /// The least statistic that chance alone reaches at most `risk` of the time.
    fn critical(self, risk: f64) -> usize {
        let (mut likely, mut rare) = (0, self.greatest());
        while rare - likely > 1 {
            let middle = likely.midpoint(rare);
            *(if self.tail(middle) <= risk { &mut rare } else { &mut likely }) = middle;
        }
        rare
    }
}

/// Each score counts or not, by the toss of a coin.
fn signed_rank_chances(pairs: usize) -> Vec<f64> {
    (1..=pairs).fold(vec![1.0], |chances, rank| mix(&chances, &chances, score(rank, pairs), 0.5))
}

/// The largest of all launches is a candidate's, which beats every baseline, or else a baseline's.
fn mann_whitney_chances(baselines: usize, candidates: usize) -> Vec<f64> {
    let mut by_candidates = vec![vec![1.0]; candidates + 1];
    for m in 1..=baselines {
        for n in 1..=candidates {
            by_candidates[n] = mix(&by_candidates[n], &by_candidates[n - 1], m, n as f64 / (m + n) as f64);
        }
    }
    by_candidates.swap_remove(candidates)
}

/// The distribution that is `raised` plus `step` with chance `weight`, and otherwise `plain`.
fn mix(plain: &[f64], raised: &[f64], step: usize, weight: f64) -> Vec<f64> {
    let mut mixed: Vec<f64> = plain.iter().map(|chance| chance * (1.0 - weight)).collect();
    mixed.resize(plain.len().max(raised.len() + step), 0.0);
    mixed[step..].iter_mut().zip(raised).for_each(|(sum, chance)| *sum += chance * weight);
    mixed
}

/// This errs on the safe side, since the far tail of Mann-Whitney's U is lighter than the normal one.
fn normal_tail(m: usize, n: usize, statistic: usize) -> f64 {
    let (m, n) = (m as f64, n as f64);
    Normal::standard().sf((statistic as f64 - 0.5 - m * n / 2.0) / (m * n * (m + n + 1.0) / 12.0).sqrt())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The chance of each statistic over the given equally likely samples.
    fn enumerated(samples: Vec<Sample>) -> Vec<f64> {
        let statistics: Vec<_> = samples.iter().map(|sample| sample.statistic(0.0)).collect();
        let mut chances = vec![0.0; statistics.iter().max().unwrap() + 1];
        statistics.iter().for_each(|&statistic| chances[statistic] += 1.0 / samples.len() as f64);
        chances
    }

    fn assert_close(a: &[f64], b: &[f64]) {
        assert!(a.len() == b.len() && a.iter().zip(b).all(|(a, b)| (a - b).abs() < 1e-12), "{a:?}\n{b:?}");
    }

    #[test]
    fn the_distributions_equal_a_count_of_every_outcome() {
        let signed =
            |signs: u32| (0..11).map(move |i| f64::from(i + 1) * [1.0, -1.0][(signs >> i & 1) as usize]);
        let paired = (0..1 << 11).map(|signs| Sample::Paired(signed(signs).collect()));
        assert_close(&enumerated(paired.collect()), &signed_rank_chances(11));

        let unpaired = (0..1u32 << 11).filter(|sides| sides.count_ones() == 4).map(|sides| {
            let side = |bit| (0..11).filter(|i| sides >> i & 1 == bit).map(f64::from).collect();
            Sample::unpaired(side(1), side(0))
        });
        assert_close(&enumerated(unpaired.collect()), &mann_whitney_chances(4, 7));
    }

    #[test]
    fn the_critical_value_is_the_tabulated_one() {
        // For 10 against 10 at a one-sided 1%, the tables reject at U <= 19.
        assert_eq!(Design::Unpaired(10, 10).critical(0.01), 100 - 19);
    }

    #[test]
    fn the_normal_tail_is_close_and_cautious() {
        for (m, n, level) in [(50, 50, 0.01), (50, 50, 1e-4), (5, 400, 0.003)] {
            let exact = Design::Unpaired(m, n).critical(level);
            let normal = (0..).find(|&statistic| normal_tail(m, n, statistic) <= level).unwrap();
            assert!((exact..exact + m * n / 40).contains(&normal), "{m} {n} {level}");
        }
    }

    #[test]
    fn the_fewest_launches_bound_the_shift_by_their_extremes() {
        let Shift { low, estimate, high } = Sample::Paired((1..=7).map(f64::from).collect()).shift(0.01);
        assert!([low - 1.0, estimate - 4.0, high - 7.0].iter().all(|error| error.abs() <= 2.0 * PRECISION));
        assert_eq!(Sample::Paired(vec![1.0; 6]).shift(0.01).low, f64::NEG_INFINITY);
    }

    #[test]
    fn ties_are_no_evidence() {
        for sample in [Sample::Paired(vec![0.0; 30]), Sample::unpaired(vec![1.0; 30], vec![1.0; 30])] {
            let shift = sample.shift(0.01);
            assert!(shift.low <= 0.0 && shift.high >= 0.0, "{shift:?}");
        }
    }
}
