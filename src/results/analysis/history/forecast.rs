//! What earlier nights lead one to expect of the next: a level, and how far from it a night may lie.

use super::changes::{LASTING_NIGHTS, LEAST_SPREAD};
use crate::model::{mean, median, student_t};
use crate::results::analysis::evidence::robust_deviation;

/// With fewer nights than this, their spread is no more than a guess.
pub const FEWEST_NIGHTS: usize = 5;
/// One spike in this many nights may be set aside. More than that is how the host behaves, and a
/// margin that ignored them would fail unchanged programs as often.
const NIGHTS_PER_SPIKE: usize = 40;
/// A night is set aside only if an ordinary one would lie so far out with less than this chance.
const SPIKE_CHANCE: f64 = 0.001;
/// The latest nights need less, since a night that failed the gate must be among them.
const LATEST_CHANCE: f64 = 0.01;

/// All figures are on the scale of log cost.
#[derive(Clone, Debug)]
pub struct Forecast {
    pub level: f64,
    /// The standard deviation from night to night.
    pub spread: f64,
    /// The nights that were set aside as spikes.
    pub spikes: Vec<usize>,
    freedom: f64,
    /// The number of nights that the level comes from.
    pub level_nights: usize,
    /// How far above its level the worst ordinary night lay.
    worst: f64,
}

impl Forecast {
    /// `starts` holds the first night of each stretch between changes, beginning with 0. The last
    /// stretch gives the level, and all of them give the spread.
    pub fn new(values: &[f64], starts: &[usize]) -> Option<Self> {
        if values.len() + 1 < FEWEST_NIGHTS + starts.len() {
            return None;
        }
        let ends = starts[1..].iter().copied().chain([values.len()]);
        let stretches: Vec<Vec<usize>> =
            starts.iter().zip(ends).map(|(&start, end)| (start..end).collect()).collect();
        let off_centre = |stretch: &Vec<usize>| {
            let mut sorted: Vec<_> = stretch.iter().map(|&night| values[night]).collect();
            sorted.sort_by(f64::total_cmp);
            // The centre is one of the nights, so that every stretch keeps at least that one.
            let centre = sorted[(sorted.len() - 1) / 2];
            stretch.iter().map(|&night| values[night] - centre).collect::<Vec<_>>()
        };
        let distances: Vec<_> = stretches.iter().flat_map(off_centre).map(f64::abs).collect();
        let far = 2.5 * robust_deviation(distances.iter().copied(), 0.0)?.max(LEAST_SPREAD);

        // The latest nights may be the start of a change that is not lasting yet. They must not widen
        // the spread, or a slowdown would pass on its second night.
        let latest = (0..values.len()).rev().take(LASTING_NIGHTS - 1);
        let mut suspects: Vec<_> = latest.take_while(|&night| distances[night] > far).collect();
        let first_latest = values.len() - suspects.len();
        let mut earlier: Vec<_> = (0..first_latest).filter(|&night| distances[night] > far).collect();
        earlier.sort_by(|&a, &b| distances[b].total_cmp(&distances[a]));
        for &night in earlier.iter().take((values.len() / NIGHTS_PER_SPIKE).max(1)) {
            // A spike may last two nights.
            suspects.push(night);
            suspects.extend(earlier.iter().find(|other| other.abs_diff(night) == 1));
        }
        suspects.sort_unstable();
        suspects.dedup();
        // Too few other nights could not show that the suspects are odd.
        if values.len() < suspects.len() + starts.len() + LASTING_NIGHTS {
            suspects.retain(|&night| night >= first_latest);
        }

        let others = Self::fit(values, &stretches, suspects.clone());
        let [limit, latest_limit] =
            [SPIKE_CHANCE, LATEST_CHANCE].map(|chance| student_t(others.freedom, chance) * others.spread);
        suspects.retain(|&night| distances[night] > if night < first_latest { limit } else { latest_limit });
        Some(Self::fit(values, &stretches, suspects))
    }

    fn fit(values: &[f64], stretches: &[Vec<usize>], spikes: Vec<usize>) -> Self {
        let (mut deviations, mut level, mut level_nights) = (Vec::new(), 0.0, 0);
        for stretch in stretches {
            let kept: Vec<_> =
                stretch.iter().filter(|night| !spikes.contains(night)).map(|&night| values[night]).collect();
            level_nights = kept.len();
            level = mean(&kept);
            deviations.extend(kept.iter().map(|value| value - level));
        }
        let freedom = (deviations.len() - stretches.len()) as f64;
        let spread =
            (deviations.iter().map(|each| each * each).sum::<f64>() / freedom).sqrt().max(LEAST_SPREAD);
        Self {
            level,
            spread,
            spikes,
            freedom,
            level_nights,
            worst: deviations.into_iter().fold(0.0, f64::max),
        }
    }

    /// The standard deviation of the next night around the estimated level.
    pub fn error(&self) -> f64 {
        self.spread * (1.0 + 1.0 / self.level_nights as f64).sqrt()
    }

    /// How far above the level an unchanged program lands with at most this chance. Real noise has a
    /// longer tail than Student's t allows for, so the margin also clears the worst ordinary night.
    pub fn margin(&self, chance: f64) -> f64 {
        (student_t(self.freedom, chance) * self.error()).max(self.worst + self.spread)
    }
}

/// Draws each case's spread towards that of the others, as far as they are alike. A few nights
/// estimate one spread poorly, and the margin has to pay for that doubt.
pub fn share_spreads(mut forecasts: Vec<&mut Forecast>) {
    /// The cases of one night are not independent, so they add at most this multiple of a case's own evidence.
    const MOST_GAIN: f64 = 3.0;
    let Some(common) = median(forecasts.iter().map(|each| each.spread.powi(2))) else { return };
    let others = (forecasts.len() - 1) as f64;
    // The logarithm of a variance with f degrees of freedom scatters by about 2 / f through chance alone.
    let excess = |each: &Forecast| (each.spread.powi(2) / common).ln().powi(2) - 2.0 / each.freedom;
    let excess = forecasts.iter().map(|each| excess(each)).sum::<f64>() / others.max(1.0);
    for each in forecasts.iter_mut().filter(|each| each.spread.powi(2) <= 2.0 * common) {
        let borrowed = (2.0 / excess.max(0.0)).min(each.freedom * MOST_GAIN.min(others / 3.0));
        let squares = each.freedom * each.spread.powi(2) + borrowed * common;
        each.freedom += borrowed;
        each.spread = (squares / each.freedom).sqrt();
    }
}
