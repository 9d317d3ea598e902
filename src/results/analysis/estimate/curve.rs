//! The times of one collective on one kind of group, by size.

use crate::model::{Basis, Estimate, grouped, median};

/// A size this close to a measured one counts as measured.
const SAME_SIZE: f64 = 1.02;
/// Sizes further apart than this may have another algorithm between them.
const WIDEST_GAP: f64 = 16.0;
/// A size beyond the measured ones gets no time if its range would be wider than this.
const WIDEST_RANGE: f64 = 4.0;
/// What is allowed for all that a rule leaves out, wherever a time is not read off a curve.
pub const MARGIN: f64 = 1.1;

/// Each point has its bytes, and the fastest, the median and the slowest launch.
pub struct Curve(Vec<(f64, [f64; 3])>);

impl Curve {
    /// From bytes and microseconds.
    pub fn new(times: impl Iterator<Item = (u64, f64)>) -> Self {
        let point = |(bytes, times): (u64, Vec<f64>)| {
            let [low, high] = [f64::min, f64::max].map(|pick| times.iter().copied().fold(times[0], pick));
            (bytes as f64, [low, median(times).unwrap_or(low), high])
        };
        Self(grouped(times).sorted_by(|a, _, b, _| a.cmp(b)).map(point).collect())
    }

    pub fn at(&self, bytes: f64) -> Option<Estimate> {
        let estimate = |[low, us, high]: [f64; 3], basis| {
            Some(Estimate { us, range_us: [low, high], basis, is_of_other_type: false })
        };
        let distance = |at: usize| (self.0[at].0.max(1.0) / bytes.max(1.0)).ln().abs();
        let above = self.0.partition_point(|point| point.0 < bytes);
        let sides = [above.checked_sub(1), (above < self.0.len()).then_some(above)];
        let nearest = sides.into_iter().flatten().min_by(|&a, &b| distance(a).total_cmp(&distance(b)))?;
        let line = |[a, b]: [usize; 2]| {
            let ((from, first), (to, last)) = (self.0[a], self.0[b]);
            std::array::from_fn(|each| {
                first[each] + (last[each] - first[each]) * (bytes - from) / (to - from)
            })
        };
        let (size, [low, us, high]) = self.0[nearest];
        match sides {
            _ if distance(nearest) <= SAME_SIZE.ln() => return estimate([low, us, high], Basis::Measured),
            [Some(a), Some(b)] if self.0[b].0 <= WIDEST_GAP * self.0[a].0 => {
                return estimate(line([a, b]), Basis::Interpolated);
            }
            _ => {}
        }
        // The time lies between staying as it is and following the size. The nearest two sizes narrow that.
        let (ratio, is_larger) = (bytes / size.max(1.0), bytes > size);
        let next = if is_larger {
            nearest.checked_sub(1)
        } else {
            Some(nearest + 1).filter(|&at| at < self.0.len())
        };
        let [least, most] = [ratio.min(1.0), ratio.max(1.0)];
        let growth = next.map_or(ratio.sqrt(), |next| (line([next, nearest])[1] / us).clamp(least, most));
        let [least, most] = match next {
            // The bandwidth may still rise, and the more so the further off the size is.
            Some(_) if is_larger => [(growth / ratio.sqrt()).max(1.0), most],
            Some(_) => [growth, most],
            None => [least, most],
        };
        estimate([low * least / MARGIN, us * growth, high * most * MARGIN], Basis::Extrapolated)
            .filter(|_| most <= WIDEST_RANGE * least)
    }
}
