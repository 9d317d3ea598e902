//! The test of one outlier alone.

use super::median;
use crate::model::Result;

const TURNS: usize = 3;
/// The survey is noisier than a test alone, so a little less than the factor earns that test.
pub const SCREENING: f64 = 0.8;
/// Tests alone run one after another, so each kind is bounded.
pub const MOST_RETESTS: usize = 256;

/// When a time counts as slow beside a normal one.
#[derive(Clone, Copy)]
pub struct Bar {
    pub factor: f64,
    pub least_excess_us: f64,
}

impl Bar {
    pub fn above(self, normal_us: f64) -> f64 {
        (self.factor * normal_us).max(normal_us + self.least_excess_us)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Confirmed {
    pub suspect_us: f64,
    pub control_us: f64,
}

/// Times the suspect in turns with the controls, so that a busy spell touches both. It stays a
/// suspect only if its best time is slow beside the controls' median.
pub fn alone<T: Copy>(
    suspect: T,
    controls: &[T],
    bar: Bar,
    mut time_us: impl FnMut(T) -> Result<f64>,
) -> Result<Option<Confirmed>> {
    let (mut suspect_us, mut controls_us) = (f64::INFINITY, Vec::new());
    for &control in controls.iter().cycle().take(TURNS) {
        suspect_us = suspect_us.min(time_us(suspect)?);
        controls_us.push(time_us(control)?);
        // One disturbed control must not clear a suspect, but two are a majority.
        if controls_us.iter().filter(|&&us| suspect_us < bar.above(us)).count() > TURNS / 2 {
            return Ok(None);
        }
    }
    Ok(Some(Confirmed { suspect_us, control_us: median(controls_us) }))
}

/// Up to one control per turn, from the middle of those that are normal.
pub fn controls<T: Copy>(mut normal: Vec<(T, f64)>) -> Vec<T> {
    let first = normal.len().saturating_sub(TURNS) / 2;
    normal.select_nth_unstable_by(first, |a, b| a.1.total_cmp(&b.1));
    let upper = &mut normal[first..];
    let count = TURNS.min(upper.len());
    upper.select_nth_unstable_by(count - 1, |a, b| a.1.total_cmp(&b.1));
    upper[..count].iter().map(|(control, _)| *control).collect()
}

pub fn untested(count: usize, what: &str) -> String {
    format!(
        "{count} more {what} stood out but were not tested alone, so a fault may be among them; run again on a quiet cluster, after fixing any that are named"
    )
}
