//! The ratio of two columns, and how sure it is from the spread between launches.
//!
//! Noise between launches multiplies times, so the work is done on logarithms. Student's test serves
//! where both columns come from the same launches, and Welch's where they do not.

use statrs::distribution::{ContinuousCDF, StudentsT};

use crate::model::{mean, median, student_t};
use crate::results::analysis::evidence::{Reading, Readings};

/// A coarse clock can give every launch the same figure, so tests assume at least this much noise.
const LEAST_DEVIATION: f64 = 0.005;
/// An outlier within this factor of the other column's figure shows that the two overlap.
const OVERLAP_FACTOR: f64 = 1.25;
/// A gap of this factor between all the launches of two columns needs no test.
const PLAIN_GAP: f64 = 10.0;
/// The noise of a case is judged among this many cases around it.
const NEIGHBOURS: usize = 5;
/// No estimate of the launches that would settle a question goes beyond this.
pub const MOST_LAUNCHES: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ratio {
    pub value: f64,
    /// Whether both sides were measured in the same launches.
    pub paired: bool,
    /// The logarithm of the ratio. It needs two launches on each side.
    estimate: Option<Estimate>,
    is_plain: bool,
}

/// A mean and its uncertainty.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Estimate {
    mean: f64,
    variance: f64,
    freedom: f64,
    launches: f64,
}

impl Estimate {
    fn of(values: impl Iterator<Item = f64> + Clone) -> Option<Self> {
        let launches = values.clone().count() as f64;
        let mean = mean(values.clone());
        let squares: f64 = values.map(|value| (value - mean).powi(2)).sum();
        let (variance, freedom) = (squares / (launches - 1.0) / launches, launches - 1.0);
        (launches > 1.0 && variance.is_finite()).then_some(Self { mean, variance, freedom, launches })
    }

    /// The difference between two independent means, by Welch and Satterthwaite.
    fn minus(self, other: Self) -> Self {
        let variance = self.variance + other.variance;
        let spread = self.variance.powi(2) / self.freedom + other.variance.powi(2) / other.freedom;
        let freedom = if spread > 0.0 { variance.powi(2) / spread } else { self.freedom + other.freedom };
        Self { mean: self.mean - other.mean, variance, freedom, launches: self.launches.min(other.launches) }
    }

    /// What this many launches would give, if they had the same mean and spread.
    fn with_launches(self, launches: f64) -> Self {
        let variance = self.variance * self.launches / launches;
        Self { variance, freedom: self.freedom * (launches - 1.0) / (self.launches - 1.0), launches, ..self }
    }

    /// The 95% interval of the value whose logarithm this is.
    fn interval(self) -> [f64; 2] {
        let margin = student_t(self.freedom.max(1.0), 0.025) * self.variance.sqrt();
        [self.mean - margin, self.mean + margin].map(f64::exp)
    }

    fn p_value(self) -> f64 {
        let variance = self.variance.max(LEAST_DEVIATION.powi(2) / self.launches);
        let t = StudentsT::new(0.0, 1.0, self.freedom.max(1.0)).expect("the degrees of freedom are positive");
        2.0 * t.sf(self.mean.abs() / variance.sqrt())
    }
}

/// The 95% interval of a typical figure.
pub fn interval(readings: &Readings) -> Option<[f64; 2]> {
    Some(Estimate::of(readings.without_outliers().map(|reading| reading.value.ln()))?.interval())
}

/// For each ratio of two columns in neighbouring cases, the chance that equal columns would lie as
/// far apart. A few launches often agree by luck, so no case counts as much quieter than its neighbours.
pub fn p_values(ratios: &[Ratio]) -> Vec<f64> {
    let p_value = |(index, ratio): (usize, &Ratio)| {
        let first = index.saturating_sub(NEIGHBOURS / 2).min(ratios.len().saturating_sub(NEIGHBOURS));
        let near = ratios[first..].iter().take(NEIGHBOURS).filter_map(|near| Some(near.estimate?.variance));
        match (ratio.estimate, median(near)) {
            (Some(_), _) if ratio.is_plain => 0.0,
            (Some(own), Some(usual)) => Estimate { variance: own.variance.max(usual / 2.0), ..own }.p_value(),
            _ => 1.0,
        }
    };
    ratios.iter().enumerate().map(p_value).collect()
}

impl Ratio {
    pub fn of(readings: &Readings, base: &Readings) -> Option<Self> {
        let (typical, base_typical) = (readings.typical()?, base.typical()?);
        let value = Some(typical / base_typical).filter(|value| value.is_normal())?;
        let sides = [(readings, base_typical), (base, typical)].map(|(side, other)| {
            let overlaps = move |value: f64| (value / other).max(other / value) < OVERLAP_FACTOR;
            side.all().iter().filter(move |reading| !reading.is_outlier || overlaps(reading.value))
        });
        let [numbers, base_numbers] = sides.clone().map(|side| side.map(|reading| reading.launch));
        let paired = numbers.eq(base_numbers);
        let [logs, base_logs] = sides.map(|side| side.map(|reading: &Reading| reading.value.ln()));
        let is_above = |high: f64, low: f64| high - low > PLAIN_GAP.ln();
        let [[least, most], [base_least, base_most]] = [&logs, &base_logs].map(|logs| {
            [logs.clone().fold(f64::INFINITY, f64::min), logs.clone().fold(f64::NEG_INFINITY, f64::max)]
        });
        let estimate = match paired {
            true => Estimate::of(logs.zip(base_logs).map(|(a, b)| a - b)),
            false => Estimate::of(logs).zip(Estimate::of(base_logs)).map(|(a, b)| a.minus(b)),
        };
        let is_plain = is_above(least, base_most) || is_above(base_least, most);
        Some(Self { value, paired, estimate, is_plain })
    }

    /// The 95% interval.
    pub fn interval(&self) -> Option<[f64; 2]> {
        self.estimate.map(Estimate::interval)
    }

    /// A test needs two launches on each side.
    pub fn is_testable(&self) -> bool {
        self.estimate.is_some()
    }

    /// Whether all the launches of one side lie tenfold beyond all those of the other.
    pub fn is_plain(&self) -> bool {
        self.is_plain
    }

    /// How many more launches of each side would bring the p-value under `risk`, if the gap stayed.
    pub fn launches_to_settle(&self, risk: f64) -> Option<usize> {
        let estimate = self.estimate?;
        let settles =
            |more: &usize| estimate.with_launches(estimate.launches + *more as f64).p_value() <= risk;
        (1..=MOST_LAUNCHES).find(settles)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(first_launch: usize, figures: &[f64]) -> Readings {
        Readings::new((first_launch..).zip(figures.iter().copied()))
    }

    fn independent(figures: &[f64], base: &[f64]) -> Option<Ratio> {
        Ratio::of(&sample(base.len(), figures), &sample(0, base))
    }

    #[test]
    fn margins_match_the_published_table() {
        for (freedom, expected) in [(1.0, 12.706), (7.0, 2.365), (10.0, 2.228), (30.0, 2.042), (1e6, 1.960)] {
            let [_, high] = Estimate { mean: 0.0, variance: 1.0, freedom, launches: 2.0 }.interval();
            assert!((high.ln() - expected).abs() < 0.002, "{freedom}");
        }
    }

    #[test]
    fn pairing_cancels_drift() {
        let (base, slower) = ([10.0, 20.0, 40.0], [12.0, 24.0, 48.0]);
        let [low, high] = Ratio::of(&sample(0, &slower), &sample(0, &base)).unwrap().interval().unwrap();
        assert!((low - 1.2).abs() < 1e-9 && (high - 1.2).abs() < 1e-9);
        // Each side's logs have a deviation of ln 2, so the margin is 2^(2.776 × √(2/3)) = 4.813.
        let [low, high] = independent(&slower, &base).unwrap().interval().unwrap();
        assert!((low - 1.2 / 4.813).abs() < 1e-3 && (high - 1.2 * 4.813).abs() < 1e-2, "{low} {high}");
    }

    #[test]
    fn one_launch_gives_no_interval_and_zero_no_ratio() {
        let ratio = independent(&[300.0], &[1.5, 1.5]).unwrap();
        assert_eq!((ratio.value, ratio.interval(), ratio.is_testable()), (200.0, None, false));
        assert_eq!(independent(&[3.0], &[0.0]), None);
    }

    #[test]
    fn two_modes_that_both_columns_show_are_no_difference() {
        let ratio = independent(&[7.0, 7.1, 7.0, 6.9, 3.0], &[3.0, 3.1, 2.9, 3.0, 7.0]).unwrap();
        assert!(ratio.value > 2.0 && p_values(&[ratio])[0] > 0.05, "{ratio:?}");
    }

    #[test]
    fn a_case_that_is_quiet_by_luck_takes_on_the_noise_of_its_neighbours() {
        let noisy = independent(&[24.0, 33.0, 24.5], &[32.0, 24.2, 33.0]).unwrap();
        let lucky = independent(&[24.0, 24.1, 24.5], &[32.0, 32.2, 33.0]).unwrap();
        assert!(p_values(&[lucky])[0] < 1e-4 && p_values(&[noisy, lucky, noisy])[1] > 0.05);
    }

    #[test]
    fn one_tick_of_the_clock_is_no_difference() {
        assert!(p_values(&[independent(&[10.01; 3], &[10.0; 3]).unwrap()])[0] > 0.5);
    }

    #[test]
    fn the_launches_that_are_said_to_settle_a_gap_do() {
        let ratio = |launches: usize| {
            let base = Vec::from_iter([10.0, 11.0].into_iter().cycle().take(launches));
            independent(&Vec::from_iter(base.iter().map(|us| us * 1.05)), &base).unwrap()
        };
        let needed = 4 + ratio(4).launches_to_settle(0.01).unwrap();
        assert!(p_values(&[ratio(needed)])[0] < 0.01 && p_values(&[ratio(needed / 2)])[0] > 0.01);
    }

    #[test]
    fn the_interval_covers_the_truth_95_times_in_100() {
        let mut random = fastrand::Rng::with_seed(7);
        let mut noisy = || [(); 5].map(|()| ((random.f64() + random.f64() + random.f64()) / 9.0).exp());
        let intervals = (0..2000).map(|_| independent(&noisy(), &noisy()).unwrap().interval().unwrap());
        let covered = intervals.filter(|[low, high]| (*low..*high).contains(&1.0)).count();
        assert!((1880..1960).contains(&covered), "{covered}");
    }
}
