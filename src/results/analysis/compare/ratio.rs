//! The ratio of two columns, with a 95% interval from the spread between launches.
//!
//! Noise between launches multiplies times, so the work is done on logarithms: Student's interval
//! where both columns come from the same launches, and Welch's where they do not.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Ratio {
    pub value: f64,
    /// Needs two launches on each side.
    pub interval: Option<[f64; 2]>,
    /// Whether both sides were measured in the same launches.
    pub paired: bool,
}

/// One figure per launch.
pub struct Sample {
    figures: Vec<(usize, f64)>,
    typical: Option<f64>,
    logs: Option<Estimate>,
}

/// The uncertainty of a mean.
#[derive(Clone, Copy)]
struct Estimate {
    variance: f64,
    freedom: f64,
}

impl Estimate {
    fn of(values: impl ExactSizeIterator<Item = f64> + Clone) -> Option<Self> {
        let count = values.len() as f64;
        let mean = values.clone().sum::<f64>() / count;
        let squares: f64 = values.map(|value| (value - mean).powi(2)).sum();
        (count > 1.0).then_some(Self { variance: squares / (count - 1.0) / count, freedom: count - 1.0 })
    }

    /// Of the difference between two independent means (Welch–Satterthwaite).
    fn with(self, other: Self) -> Self {
        let variance = self.variance + other.variance;
        let spread = self.variance.powi(2) / self.freedom + other.variance.powi(2) / other.freedom;
        Self { variance, freedom: if spread > 0.0 { variance.powi(2) / spread } else { self.freedom } }
    }
}

impl Sample {
    /// From (launch number, figure) pairs in launch order.
    pub fn new(figures: Vec<(usize, f64)>) -> Self {
        let values = figures.iter().map(|&(_, figure)| figure);
        Self { typical: geometric_mean(values.clone()), logs: Estimate::of(values.map(f64::ln)), figures }
    }

    pub fn typical(&self) -> Option<f64> {
        self.typical
    }

    pub fn over(&self, base: &Self) -> Option<Ratio> {
        let value = Some(self.typical? / base.typical?).filter(|value| value.is_normal())?;
        let pairs = self.figures.iter().zip(&base.figures);
        let paired = self.figures.len() == base.figures.len() && pairs.clone().all(|(a, b)| a.0 == b.0);
        let estimate = match paired {
            true => Estimate::of(pairs.map(|(a, b)| (a.1 / b.1).ln())),
            false => self.logs.zip(base.logs).map(|(a, b)| a.with(b)),
        };
        let margin = estimate.map(|estimate| (student(estimate.freedom) * estimate.variance.sqrt()).exp());
        Some(Ratio { value, interval: margin.map(|margin| [value / margin, value * margin]), paired })
    }
}

/// Exact where all the values are equal, so that one launch's figure comes back unchanged.
pub fn geometric_mean(mut values: impl Iterator<Item = f64>) -> Option<f64> {
    let first = values.next()?;
    let (count, logs) =
        values.fold((1.0, 0.0), |(count, logs), value| (count + 1.0, logs + (value / first).ln()));
    Some(if first == 0.0 { 0.0 } else { first * (logs / count).exp() })
}

/// The 97.5th percentile of Student's t. The degrees of freedom round down, which only widens it.
fn student(freedom: f64) -> f64 {
    const FEW: [f64; 6] = [12.706, 4.303, 3.182, 2.776, 2.571, 2.447];
    let freedom = (freedom + 1e-9).floor().max(1.0);
    // Beyond the table, the Cornish–Fisher expansion is within 0.001.
    let expansion = 1.959_964 + (2.372_27 + (2.822_5 + 2.555_8 / freedom) / freedom) / freedom;
    FEW.get(freedom as usize - 1).copied().unwrap_or(expansion)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(first_launch: usize, figures: &[f64]) -> Sample {
        Sample::new((first_launch..).zip(figures.iter().copied()).collect())
    }

    #[test]
    fn percentiles_match_the_published_table() {
        for (freedom, expected) in [(1.0, 12.706), (7.0, 2.365), (10.0, 2.228), (30.0, 2.042), (1e6, 1.960)] {
            assert!((student(freedom) - expected).abs() < 0.002, "{freedom}");
        }
    }

    #[test]
    fn pairing_cancels_drift() {
        let (base, slower) = ([10.0, 20.0, 40.0], [12.0, 24.0, 48.0]);
        let [low, high] = sample(0, &slower).over(&sample(0, &base)).unwrap().interval.unwrap();
        assert!((low - 1.2).abs() < 1e-9 && (high - 1.2).abs() < 1e-9);
        // Each side's logs have a deviation of ln 2, so the margin is 2^(2.776 × √(2/3)) = 4.812.
        let [low, high] = sample(3, &slower).over(&sample(0, &base)).unwrap().interval.unwrap();
        assert!((low - 1.2 / 4.812).abs() < 1e-3 && (high - 1.2 * 4.812).abs() < 1e-2, "{low} {high}");
    }

    #[test]
    fn one_launch_gives_no_interval_and_zero_no_ratio() {
        assert_eq!(
            sample(2, &[3.0]).over(&sample(0, &[1.5, 1.5])).map(|r| (r.value, r.interval)),
            Some((2.0, None))
        );
        assert_eq!(sample(1, &[3.0]).over(&sample(0, &[0.0])), None);
    }

    #[test]
    fn the_interval_covers_the_truth_95_times_in_100() {
        let mut random = fastrand::Rng::with_seed(7);
        let mut noisy =
            |first| sample(first, &[(); 5].map(|()| (random.f64() + random.f64() + random.f64()).exp()));
        let intervals = (0..2000).map(|_| noisy(5).over(&noisy(0)).unwrap().interval.unwrap());
        let covered = intervals.filter(|[low, high]| (*low..*high).contains(&1.0)).count();
        assert!((1880..1960).contains(&covered), "{covered}");
    }
}
