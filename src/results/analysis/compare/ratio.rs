//! The ratio of two columns, and how sure it is from the spread between launches.

use crate::results::analysis::difference::{Difference, Evidence, Order};
use crate::results::analysis::evidence::Readings;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ratio {
    pub value: f64,
    /// Whether both sides were measured in the same launches, or in launches that alternated.
    pub paired: bool,
    pub evidence: Evidence,
    interval: Option<[f64; 2]>,
}

impl Ratio {
    pub fn of(readings: &Readings, base: &Readings) -> Option<Self> {
        let value = Some(readings.typical()? / base.typical()?).filter(|value| value.is_normal())?;
        let difference = Difference::of_columns(base, readings);
        let paired = matches!(difference.order, Order::Together | Order::Alternating);
        Some(Self { value, paired, evidence: difference.evidence(), interval: difference.interval() })
    }

    /// The 95% interval. It needs two launches on each side.
    pub fn interval(&self) -> Option<[f64; 2]> {
        self.interval
    }
}
