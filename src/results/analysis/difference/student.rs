//! Student's and Welch's tests, for launches that are too few for a rank test.

use statrs::distribution::{ContinuousCDF, StudentsT};

use super::RESOLUTION;
use crate::model::{mean, student_t};

/// A mean and its uncertainty.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    mean: f64,
    pub variance: f64,
    freedom: f64,
    launches: f64,
}

impl Estimate {
    pub fn of(values: &[f64]) -> Option<Self> {
        let (launches, mean) = (values.len() as f64, mean(values));
        let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
        let (variance, freedom) = (squares / (launches - 1.0) / launches, launches - 1.0);
        (launches > 1.0 && variance.is_finite()).then_some(Self { mean, variance, freedom, launches })
    }

    /// The difference between two independent means, by Welch and Satterthwaite.
    pub fn minus(self, other: Self) -> Self {
        let variance = self.variance + other.variance;
        let spread = self.variance.powi(2) / self.freedom + other.variance.powi(2) / other.freedom;
        let freedom = if spread > 0.0 { variance.powi(2) / spread } else { self.freedom + other.freedom };
        Self { mean: self.mean - other.mean, variance, freedom, launches: self.launches.min(other.launches) }
    }

    /// The 95% interval.
    pub fn interval(self) -> [f64; 2] {
        let margin = student_t(self.freedom.max(1.0), 0.025) * self.variance.sqrt();
        [self.mean - margin, self.mean + margin]
    }

    /// The two-sided p-value, if the variance is at least this.
    pub fn p_value(self, least_variance: f64) -> f64 {
        let variance = self.variance.max(least_variance).max(RESOLUTION.powi(2) / self.launches);
        let t = StudentsT::new(0.0, 1.0, self.freedom.max(1.0)).expect("the degrees of freedom are positive");
        2.0 * t.sf(self.mean.abs() / variance.sqrt())
    }
}
