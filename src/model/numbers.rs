//! Small calculations that several layers need.

use statrs::distribution::{ContinuousCDF, StudentsT};

/// The mean of no values is NaN.
pub fn mean(values: impl IntoIterator<Item = impl std::borrow::Borrow<f64>>) -> f64 {
    let (sum, count) =
        values.into_iter().fold((0.0, 0.0), |(sum, count), each| (sum + each.borrow(), count + 1.0));
    sum / count
}

/// The median of an even count is the midpoint of the middle two.
pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    let upper = *values.get(values.len() / 2)?;
    Some(upper.midpoint(values[(values.len() - 1) / 2]))
}

/// The value that Student's t exceeds with this chance. It is infinite with no degrees of freedom.
pub fn student_t(freedom: f64, chance: f64) -> f64 {
    StudentsT::new(0.0, 1.0, freedom).map_or(f64::INFINITY, |t| -t.inverse_cdf(chance))
}

/// FNV-1a, which unlike the standard hasher is the same in every build and release.
pub fn stable_hash(words: impl IntoIterator<Item = impl Into<u64>>) -> u64 {
    words
        .into_iter()
        .fold(0xcbf2_9ce4_8422_2325, |hash, word| (hash ^ word.into()).wrapping_mul(0x100_0000_01b3))
}

/// At least three significant digits, and every digit before the point.
pub fn figure(value: f64) -> String {
    if value == 0.0 || !value.is_finite() {
        return value.to_string();
    }
    // A value such as 9.996 rounds up into the next decade.
    let magnitude = (value.abs() / 0.9995).log10().floor();
    if !(-6.0..15.0).contains(&magnitude) {
        return format!("{value:.2e}");
    }
    format!("{value:.*}", (2.0 - magnitude).max(0.0) as usize)
}
