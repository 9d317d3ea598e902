//! The ratio of two columns, with a 95% interval from the spread between launches.
//!
//! Noise between launches multiplies times, so the work is done on logarithms: Student's interval
//! where both columns come from the same launches, and Welch's where they do not.

use serde::Serialize;
use statrs::distribution::{ContinuousCDF, StudentsT};

use crate::results::analysis::evidence::Readings;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Ratio {
    pub value: f64,
    /// An interval needs two launches on each side.
    pub interval: Option<[f64; 2]>,
    /// Whether both sides were measured in the same launches.
    pub paired: bool,
}

/// The uncertainty of a mean.
#[derive(Clone, Copy)]
struct Estimate {
    variance: f64,
    freedom: f64,
}

impl Estimate {
    fn of(values: impl Iterator<Item = f64> + Clone) -> Option<Self> {
        let count = values.clone().count() as f64;
        let mean = values.clone().sum::<f64>() / count;
        let squares: f64 = values.map(|value| (value - mean).powi(2)).sum();
        (count > 1.0).then_some(Self { variance: squares / (count - 1.0) / count, freedom: count - 1.0 })
    }

    /// Half the width of the 95% interval.
    fn margin(self) -> Option<f64> {
        Some(StudentsT::new(0.0, 1.0, self.freedom).ok()?.inverse_cdf(0.975) * self.variance.sqrt())
    }

    /// The uncertainty of the difference between two independent means, by Welch and Satterthwaite.
    fn with(self, other: Self) -> Self {
        let variance = self.variance + other.variance;
        let spread = self.variance.powi(2) / self.freedom + other.variance.powi(2) / other.freedom;
        Self { variance, freedom: if spread > 0.0 { variance.powi(2) / spread } else { self.freedom } }
    }
}

impl Ratio {
    pub fn of(readings: &Readings, base: &Readings) -> Option<Self> {
        let value = Some(readings.typical()? / base.typical()?).filter(|value| value.is_normal())?;
        let sides = [readings, base].map(Readings::without_outliers);
        let paired = sides[0].clone().map(|each| each.launch).eq(sides[1].clone().map(|each| each.launch));
        let [logs, base_logs] = sides.map(|side| side.map(|reading| reading.value.ln()));
        let estimate = match paired {
            true => Estimate::of(logs.zip(base_logs).map(|(a, b)| a - b)),
            false => Estimate::of(logs).zip(Estimate::of(base_logs)).map(|(a, b)| a.with(b)),
        };
        let margin = estimate.and_then(Estimate::margin).map(f64::exp);
        Some(Self { value, interval: margin.map(|margin| [value / margin, value * margin]), paired })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(first_launch: usize, figures: &[f64]) -> Readings {
        Readings::new((first_launch..).zip(figures.iter().copied()))
    }

    #[test]
    fn margins_match_the_published_table() {
        for (freedom, expected) in [(1.0, 12.706), (7.0, 2.365), (10.0, 2.228), (30.0, 2.042), (1e6, 1.960)] {
            let margin = Estimate { variance: 1.0, freedom }.margin().unwrap();
            assert!((margin - expected).abs() < 0.002, "{freedom}");
        }
    }

    #[test]
    fn pairing_cancels_drift() {
        let (base, slower) = ([10.0, 20.0, 40.0], [12.0, 24.0, 48.0]);
        let [low, high] = Ratio::of(&sample(0, &slower), &sample(0, &base)).unwrap().interval.unwrap();
        assert!((low - 1.2).abs() < 1e-9 && (high - 1.2).abs() < 1e-9);
        // Each side's logs have a deviation of ln 2, so the margin is 2^(2.776 × √(2/3)) = 4.812.
        let [low, high] = Ratio::of(&sample(3, &slower), &sample(0, &base)).unwrap().interval.unwrap();
        assert!((low - 1.2 / 4.812).abs() < 1e-3 && (high - 1.2 * 4.812).abs() < 1e-2, "{low} {high}");
    }

    #[test]
    fn one_launch_gives_no_interval_and_zero_no_ratio() {
        assert_eq!(
            Ratio::of(&sample(2, &[3.0]), &sample(0, &[1.5, 1.5])).map(|r| (r.value, r.interval)),
            Some((2.0, None))
        );
        assert_eq!(Ratio::of(&sample(1, &[3.0]), &sample(0, &[0.0])), None);
    }

    #[test]
    fn the_interval_covers_the_truth_95_times_in_100() {
        let mut random = fastrand::Rng::with_seed(7);
        let mut noisy = |first| {
            sample(first, &[(); 5].map(|()| ((random.f64() + random.f64() + random.f64()) / 9.0).exp()))
        };
        let intervals = (0..2000).map(|_| Ratio::of(&noisy(5), &noisy(0)).unwrap().interval.unwrap());
        let covered = intervals.filter(|[low, high]| (*low..*high).contains(&1.0)).count();
        assert!((1880..1960).contains(&covered), "{covered}");
    }
}
