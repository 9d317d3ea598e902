//! Finds where a series of nightly logarithms moves to another level and stays there.
//!
//! Spikes are levelled first. Seeded binary segmentation then
//! proposes changes in O(n log n), and each must pass a t test between the stretches on its two sides.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::model::{median, student_t};
use crate::results::analysis::evidence::robust_deviation;

/// A level must hold for this many nights to be a change and not a spike.
pub const LASTING_NIGHTS: usize = 3;
/// No series is taken to be steadier than this, so that rounded figures do not look exact.
pub(super) const LEAST_SPREAD: f64 = 0.002;
/// A night is a spike if it lies this many standard deviations from the nights around it.
const SPIKE_DEVIATIONS: f64 = 4.0;
/// Levelling spikes makes a series look steadier than it is, so the tests spend only this share of their chance.
const CHANCE_SHARE: f64 = 0.2;
/// A split is worth testing from this many standard errors on.
const PROPOSAL_ERRORS: f64 = 3.0;

/// The stretches of nights between lasting changes, each with its level.
#[derive(Debug, Default)]
pub struct Levels {
    /// The first night of each stretch, beginning with 0.
    pub starts: Vec<usize>,
    pub levels: Vec<f64>,
    /// The nights that lie far from those around them.
    pub spikes: Vec<usize>,
    /// The standard deviation from night to night, without spikes and changes.
    pub spread: Option<f64>,
}

/// Shifts below `least_shift` are passed over. A steady series gets a change with at most the given chance.
pub fn lasting_changes(values: &[f64], least_shift: f64, chance: f64) -> Levels {
    let count = values.len();
    if count < 2 * LASTING_NIGHTS {
        let levels = Vec::from_iter(median(values.iter().copied()));
        return Levels { starts: vec![0], levels, ..Levels::default() };
    }
    let spread = spread_between_neighbours(values);
    let levelled = without_spikes(values, spread);
    let sums = Sums::new(&levelled);
    let mut bounds = propose(&sums, count, spread);
    // Any night could have been chosen, and either direction, so the chance is split over them all.
    let critical =
        student_t((count - 2) as f64, CHANCE_SHARE * chance / (2 * (count + 1 - 2 * LASTING_NIGHTS)) as f64);
    let strength = |around: &[usize]| {
        let (before, after) = (around[0]..around[1], around[1]..around[2]);
        let variance = (sums.squares(&before) + sums.squares(&after)) / (around[2] - around[0] - 2) as f64;
        let errors = (sums.gain(&before, &after) / variance.max(spread * spread)).sqrt();
        let is_lasting = both_last(&values[before.clone()], &values[after.clone()]);
        let errors = if is_lasting { errors } else { 0.0 };
        (errors / critical).min((sums.mean(&after) - sums.mean(&before)).abs() / least_shift)
    };
    // Removing a change lengthens its neighbours' stretches, so only the weakest of each run goes at once.
    loop {
        for index in 1..bounds.len() - 1 {
            bounds[index] = sums.best_split(bounds[index - 1]..bounds[index + 1]).0;
        }
        let strengths: Vec<_> =
            [f64::MAX].into_iter().chain(bounds.windows(3).map(strength)).chain([f64::MAX]).collect();
        let is_weakest = |index: usize| {
            let own = strengths[index];
            own < 1.0 && own <= strengths[index - 1] && own < strengths[index + 1]
        };
        let kept: Vec<_> =
            (0..bounds.len()).filter(|&index| !is_weakest(index)).map(|index| bounds[index]).collect();
        if kept.len() == bounds.len() {
            break;
        }
        bounds = kept;
    }
    for index in 1..bounds.len() - 1 {
        let (first, end) = (bounds[index - 1], bounds[index + 1]);
        let levels = [first..bounds[index], bounds[index]..end].map(|stretch| sums.mean(&stretch));
        bounds[index] = first + first_changed(&values[first..end], levels, spread);
    }
    let stretches = || bounds.windows(2).map(|ends| ends[0]..ends[1]);
    let squares: f64 = stretches().map(|stretch| sums.squares(&stretch)).sum();
    Levels {
        starts: stretches().map(|stretch| stretch.start).collect(),
        levels: stretches().map(|stretch| sums.mean(&stretch)).collect(),
        spikes: (0..count).filter(|&night| (values[night] - levelled[night]).abs() > least_shift).collect(),
        spread: Some((squares / (count + 1 - bounds.len()) as f64).sqrt()),
    }
}

/// Dates a change between two levels by the median of its likelihood over the nights. Where several
/// nights are about equally likely, that is the middle one. A spike counts for neither level.
fn first_changed(values: &[f64], [old, new]: [f64; 2], spread: f64) -> usize {
    // Beside a large change, a night that is only a little odd still belongs to the nearer level.
    let reach = SPIKE_DEVIATIONS.max((new - old).abs() / spread / 2.0);
    let misfit = |value: f64, level: f64| ((value - level) / spread).abs().min(reach).powi(2) / 2.0;
    let running = values.iter().scan(0.0, |sum, &value| {
        *sum += misfit(value, new) - misfit(value, old);
        Some(*sum)
    });
    let logs: Vec<f64> = running.take(values.len() - LASTING_NIGHTS).skip(LASTING_NIGHTS - 1).collect();
    let highest = logs.iter().copied().fold(f64::MIN, f64::max);
    let weights = || logs.iter().map(|log| (log - highest).exp());
    let mut rest = weights().sum::<f64>() / 2.0;
    let middle = weights().position(|weight| {
        rest -= weight;
        rest <= 0.0
    });
    LASTING_NIGHTS + middle.unwrap_or_default()
}

/// Whether each stretch has enough nights on its own side of the midpoint between the two. Two odd
/// nights beside an ordinary one could otherwise pass for a level.
fn both_last(before: &[f64], after: &[f64]) -> bool {
    let [old, new] = [before, after].map(|stretch| median(stretch.iter().copied()).unwrap_or_default());
    let lasts = |stretch: &[f64], own: f64, other: f64| {
        stretch.iter().filter(|&value| (value - own).abs() < (value - other).abs()).count() >= LASTING_NIGHTS
    };
    lasts(before, old, new) && lasts(after, new, old)
}

/// A change moves only one difference between neighbours and a spike two, so they can be trimmed away.
fn spread_between_neighbours(values: &[f64]) -> f64 {
    let steps = || values.windows(2).map(|pair| pair[1] - pair[0]);
    let limit = SPIKE_DEVIATIONS * robust_deviation(steps(), 0.0).unwrap_or_default();
    let squares: Vec<_> = steps().filter(|step| step.abs() <= limit).map(|step| step * step).collect();
    (squares.iter().sum::<f64>() / (2 * squares.len()) as f64).sqrt().max(LEAST_SPREAD)
}

/// Hampel's filter. The median of the window follows a level that lasts, and ignores one that does not.
fn without_spikes(values: &[f64], spread: f64) -> Vec<f64> {
    let width = 2 * LASTING_NIGHTS - 1;
    let levelled = |(night, &value): (usize, &f64)| {
        let first = night.saturating_sub(width / 2).min(values.len() - width);
        let around = median(values[first..first + width].iter().copied()).unwrap_or(value);
        if (value - around).abs() > SPIKE_DEVIATIONS * spread { around } else { value }
    };
    values.iter().enumerate().map(levelled).collect()
}

/// The bounds of the proposed stretches, with 0 and `count`. Intervals of every scale each offer
/// their best split, and the strongest are taken while their interval holds no other.
fn propose(sums: &Sums, count: usize, spread: f64) -> Vec<usize> {
    let halved = |&length: &usize| Some(length / 2).filter(|&half| half >= 2 * LASTING_NIGHTS);
    let intervals = std::iter::successors(Some(count), halved).flat_map(|length| {
        let starts = (0..count - length).step_by(length / 2).chain([count - length]);
        starts.map(move |start| start..start + length)
    });
    let splits = intervals.map(|interval| (sums.best_split(interval.clone()), interval));
    let mut splits: Vec<_> = splits.filter(|((_, gain), _)| gain.sqrt() > PROPOSAL_ERRORS * spread).collect();
    splits.sort_by(|((_, a), _), ((_, b), _)| b.total_cmp(a));
    let mut bounds = BTreeSet::from([0, count]);
    for ((night, _), interval) in splits {
        if bounds.range(interval.start + 1..interval.end).next().is_none() {
            bounds.insert(night);
        }
    }
    bounds.into_iter().collect()
}

/// Running sums of the values and of their squares, which give any stretch's mean and variance at once.
struct Sums(Vec<[f64; 2]>);

impl Sums {
    fn new(values: &[f64]) -> Self {
        let running = values.iter().scan([0.0; 2], |sums, value| {
            *sums = [sums[0] + value, sums[1] + value * value];
            Some(*sums)
        });
        Self([[0.0; 2]].into_iter().chain(running).collect())
    }

    fn mean(&self, stretch: &Range<usize>) -> f64 {
        (self.0[stretch.end][0] - self.0[stretch.start][0]) / stretch.len() as f64
    }

    /// The sum of squared deviations from the stretch's mean.
    fn squares(&self, stretch: &Range<usize>) -> f64 {
        let total = self.0[stretch.end][1] - self.0[stretch.start][1];
        (total - stretch.len() as f64 * self.mean(stretch).powi(2)).max(0.0)
    }

    /// How much smaller the squares are with a mean for each stretch than with one for both.
    fn gain(&self, before: &Range<usize>, after: &Range<usize>) -> f64 {
        let weight = (before.len() * after.len()) as f64 / (before.len() + after.len()) as f64;
        weight * (self.mean(after) - self.mean(before)).powi(2)
    }

    /// The night with the greatest gain that leaves a lasting stretch on both sides, and that gain.
    fn best_split(&self, Range { start, end }: Range<usize>) -> (usize, f64) {
        let nights = start + LASTING_NIGHTS..=end - LASTING_NIGHTS;
        let gains = nights.map(|night| (night, self.gain(&(start..night), &(night..end))));
        gains.max_by(|a, b| a.1.total_cmp(&b.1)).expect("every interval has room for two lasting stretches")
    }
}
