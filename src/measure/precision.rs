//! How well one launch knows a case's headline figure, in constant memory.
//!
//! Neighbouring iterations are alike, so an interval over single iterations would be far too narrow.
//! This one is over consecutive batches of them, and so also widens when the time drifts.

use statrs::distribution::{Binomial, DiscreteCDF};

use crate::model::{mean, median, student_t};

const BATCHES: usize = 20;
/// The extremes of five batches hold the median 94% of the time, and fewer say too little.
const FEWEST_BATCHES: usize = 5;
/// The chance that the interval misses on one side.
const TAIL: f64 = 0.025;
/// Once this many times are kept, each two are merged into one.
const MOST_KEPT: usize = 1 << 13;

#[derive(Clone)]
pub struct Batches {
    /// Whether the figure is a mean rather than a median.
    of_means: bool,
    /// Each stands for `stride` consecutive times, as their mean or else as a random one of them. A fixed
    /// one would show only one kind of iteration where slow and quick ones alternate.
    kept: Vec<f64>,
    stride: u64,
    seen: u64,
    random: fastrand::Rng,
}

impl Batches {
    pub fn new(of_means: bool) -> Self {
        Self { of_means, kept: Vec::new(), stride: 1, seen: 0, random: fastrand::Rng::with_seed(0) }
    }

    pub fn record(&mut self, time: f64) {
        let place = self.seen % self.stride;
        self.seen += 1;
        match self.kept.last_mut().filter(|_| place > 0) {
            Some(last) if self.of_means => *last += (time - *last) / (place + 1) as f64,
            Some(last) if self.random.u64(..=place) == 0 => *last = time,
            Some(_) => {}
            None => self.kept.push(time),
        }
        if self.kept.len() == MOST_KEPT && self.seen.is_multiple_of(self.stride) {
            let merge = |pair: &[f64]| if self.of_means { mean(pair) } else { pair[self.random.usize(..2)] };
            self.kept = self.kept.chunks(2).map(merge).collect();
            self.stride *= 2;
        }
    }

    /// The distance from the figure to the further end of its 95% interval, as a percentage of it.
    pub fn percent(&self) -> Option<f64> {
        let (len, count) = (self.kept.len(), self.kept.len().min(BATCHES));
        if count < FEWEST_BATCHES {
            return None;
        }
        let batches = (0..count).map(|index| &self.kept[index * len / count..(index + 1) * len / count]);
        let (figure, distance) = if self.of_means {
            let means = Vec::from_iter(batches.map(mean));
            let (centre, freedom) = (mean(&means), count as f64 - 1.0);
            let variance = means.iter().map(|each| (each - centre).powi(2)).sum::<f64>() / freedom;
            (centre, student_t(freedom, TAIL) * (variance / count as f64).sqrt())
        } else {
            // Each end takes its own side of an even batch's middle two. Their midpoint would be steady
            // where slow and quick iterations alternate, although p50 is then either of the two.
            let middles = |batch: &[f64]| {
                let mut sorted = batch.to_vec();
                sorted.sort_by(f64::total_cmp);
                (sorted[(sorted.len() - 1) / 2], sorted[sorted.len() / 2])
            };
            let (mut lows, mut highs): (Vec<_>, Vec<_>) = batches.map(middles).unzip();
            lows.sort_by(f64::total_cmp);
            highs.sort_by(f64::total_cmp);
            let below = Binomial::new(0.5, count as u64).ok()?;
            let outside = (1..).take_while(|&batches| below.cdf(batches) <= TAIL).count();
            let centre = median(self.kept.iter().copied())?;
            (centre, (centre - lows[outside]).max(highs[count - 1 - outside] - centre))
        };
        Some(if distance > 0.0 { 100.0 * distance / figure } else { 0.0 })
            .filter(|percent| percent.is_finite())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn batches(of_means: bool, times: impl IntoIterator<Item = f64>) -> Batches {
        let mut batches = Batches::new(of_means);
        times.into_iter().for_each(|time| batches.record(time));
        batches
    }

    #[test]
    fn small_samples_give_the_textbook_intervals() {
        assert_eq!(batches(false, [1.0; 4]).percent(), None);
        assert_eq!(batches(false, [99.0, 100.0, 104.0, 98.0, 101.0]).percent(), Some(4.0));
        // Of 20 values, the interval runs from the 6th to the 15th.
        assert_eq!(batches(false, (1..=20).map(|value| f64::from(value) + 89.5)).percent(), Some(4.5));
        // The standard error is 0.7071, and t is 2.776.
        let of_mean = batches(true, [98.0, 99.0, 100.0, 101.0, 102.0]).percent().unwrap();
        assert!((of_mean - 1.963).abs() < 0.001, "{of_mean}");
    }

    #[test]
    fn the_interval_holds_the_truth_although_neighbours_are_alike() {
        let mut random = fastrand::Rng::with_seed(1);
        for of_means in [false, true] {
            let holds = |_: &usize| {
                let times = Vec::from_iter((0..40).flat_map(|_| [90.0 + 20.0 * random.f64(); 10]));
                let figure = if of_means { mean(&times) } else { median(times.iter().copied()).unwrap() };
                100.0 * (figure - 100.0).abs() / figure <= batches(of_means, times).percent().unwrap()
            };
            let held = (0..200).filter(holds).count();
            assert!(held >= 180, "{held} of 200");
        }
    }

    #[test]
    fn alternating_times_never_come_to_look_precise() {
        for count in [1000, 20_000] {
            let alternating =
                batches(false, (0..count).map(|index| [100.0, 200.0][index % 2] + (index % 7) as f64));
            assert!(alternating.percent().unwrap() > 20.0, "{count}: {:?}", alternating.percent());
        }
    }

    #[test]
    fn a_drift_is_not_averaged_away_and_memory_is_bounded() {
        for of_means in [false, true] {
            let drifting = batches(of_means, (0..50_000).map(|index| 100.0 + f64::from(index) / 1000.0));
            assert!(drifting.percent().unwrap() > 5.0 && drifting.kept.len() < MOST_KEPT);
        }
    }
}
