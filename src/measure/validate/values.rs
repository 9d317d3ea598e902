//! Inputs that differ by rank and position, and whose reduction is exact in any order.
//!
//! At each position the ranks are dealt roles by a seeded rotation. Role 0 contributes a number
//! drawn for that position and the other roles contribute fixed numbers, so the expected result
//! costs the same for two ranks as for a thousand.
//!
//! For a lossy collective the same numbers are scaled to lie within 1 of zero, with both signs. Role 0
//! then still gives half of a sum's range, so a rank that is left out shows however many there are.

use super::Round;
use super::encoding::{decode_float, encode, exact_limit, scale, show};
use crate::model::{Case, DType, Origin, ReduceOp};

/// Values repeat after one of these many elements, so that most of a large buffer is only copied.
/// They are primes, and successive rounds take turns, so no real misplacement hides in both.
const PERIODS: [usize; 2] = [16_381, 16_411];
/// A lossy product cannot be scaled, so its factors are kept this small.
const LOSSY_PRODUCT_LIMIT: i64 = 256;

pub struct Values {
    period: usize,
    dtype: DType,
    op: Option<ReduceOp>,
    seed: u64,
    /// Drawn numbers lie in `1..=largest_draw`, times `draw_sign`.
    largest_draw: i64,
    draw_sign: i64,
    /// By role. Role 0's entry is unused.
    fixed: Vec<i64>,
    /// With a tolerance, what every number is multiplied by.
    unit: Option<f64>,
}

pub struct Mismatch {
    pub index: usize,
    pub expected: String,
    pub actual: String,
}

#[inline(always)]
fn mix(key: u64, index: usize) -> u64 {
    let spread = key.wrapping_add(index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (spread ^ spread >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93)
}

/// Maps a hash evenly onto `1..=largest`.
#[inline(always)]
fn draw(hash: u64, largest: i64) -> i64 {
    ((u128::from(hash) * largest as u128) >> 64) as i64 + 1
}

impl Values {
    pub fn new(case: &Case, round: impl Into<Round>, group: u64) -> Self {
        let round = round.into();
        let (is_lossy, round) = (round.tolerance_of(case).is_some(), round.number);
        let (dtype, op, seed) = (case.dtype, case.reduction(), mix(round << 32 | group, 1));
        let period = PERIODS[round as usize % PERIODS.len()];
        // Small totals keep an error of 1 well outside an average's rounding allowance.
        let limit = exact_limit(dtype).min(if op == Some(ReduceOp::Avg) { 1 << 14 } else { i64::MAX });
        let (limit, unit) = match op {
            Some(ReduceOp::Prod) if is_lossy => (limit.min(LOSSY_PRODUCT_LIMIT), Some(1.0)),
            _ => (limit, is_lossy.then_some(1.0 / limit as f64)),
        };
        let half = limit / 2;
        // Role 0 wins a min or max, by its sign. Negative numbers wrap to the top of an unsigned
        // type, so a comparison of the wrong signedness picks a loser.
        let wins_negative = op == Some(if dtype.is_unsigned() { ReduceOp::Max } else { ReduceOp::Min });
        let draw_sign = if wins_negative { -1 } else { 1 };
        let share = half / (case.ranks as i64 - 1).max(1);
        let fixed = |role: usize| match op {
            Some(ReduceOp::Min | ReduceOp::Max) => -draw_sign * draw(mix(!seed, role), half),
            Some(ReduceOp::Prod) => 1 + i64::from(role == 1),
            // With more ranks than the type can count, only some of them add anything.
            _ if share == 0 => i64::from(role as i64 <= half),
            _ => draw(mix(!seed, role), share),
        };
        let largest_draw = if op.is_some() { half } else { limit };
        Self {
            period,
            dtype,
            op,
            seed,
            largest_draw,
            draw_sign,
            fixed: (0..case.ranks).map(fixed).collect(),
            unit,
        }
    }

    /// Every stretch of values repeats after this many bytes.
    pub fn period_bytes(&self) -> usize {
        self.period * self.dtype.size()
    }

    /// Writes the elements from `first` onwards of a rank's input or of the reduction. A
    /// floating-point average, which may not be representable, is written as its sum.
    pub fn write(&self, origin: Origin, first: usize, bytes: &mut [u8]) {
        let (size, phase) = (self.dtype.size(), first % self.period);
        let (once, rest) = bytes.split_at_mut(bytes.len().min(self.period * size));
        let (head, tail) = once.split_at_mut(once.len().min((self.period - phase) * size));
        self.compute(origin, phase, head);
        self.compute(origin, 0, tail);
        for repeat in rest.chunks_mut(self.period * size) {
            repeat.copy_from_slice(&once[..repeat.len()]);
        }
    }

    fn compute(&self, origin: Origin, first: usize, bytes: &mut [u8]) {
        let ranks = self.fixed.len();
        let drawn = |hash| self.draw_sign * draw(hash, self.largest_draw);
        match (origin, self.op) {
            (Origin::Rank(rank), None) => {
                let key = mix(self.seed, rank);
                encode(self.dtype, bytes, |index| drawn(mix(key, first + index)));
            }
            (Origin::Rank(rank), Some(_)) => encode(self.dtype, bytes, |index| {
                let hash = mix(self.seed, first + index);
                let turned = rank + (((hash >> 8 & 0xffff_ffff) * ranks as u64) >> 32) as usize;
                let role = if turned >= ranks { turned - ranks } else { turned };
                std::hint::select_unpredictable(role == 0, drawn(hash), self.fixed[role])
            }),
            (Origin::Reduction, op) => {
                let others = self.fixed[1..].iter();
                let (factor, addend) = match op {
                    Some(ReduceOp::Min | ReduceOp::Max) => (1, 0),
                    Some(ReduceOp::Prod) => (others.product(), 0),
                    _ => (1, others.sum()),
                };
                let total = |index| drawn(mix(self.seed, first + index)) * factor + addend;
                if op == Some(ReduceOp::Avg) && self.dtype.float_bits().is_none() {
                    encode(self.dtype, bytes, |index| total(index) / ranks as i64);
                } else {
                    encode(self.dtype, bytes, total);
                }
            }
        }
        if let Some(unit) = self.unit {
            // Every rank flips the same positions, so that a sum flips with them.
            let can_flip = matches!(self.op, None | Some(ReduceOp::Sum | ReduceOp::Avg));
            let flips = |index| can_flip && mix(self.seed ^ 1 << 63, first + index) >> 63 == 1;
            scale(self.dtype, bytes, |index| if flips(index) { -unit } else { unit });
        }
    }

    /// The element that is furthest from its value, and how far, as a fraction of the largest
    /// magnitude that a right one can have. A NaN is infinitely far.
    pub fn largest_error(&self, origin: Origin, first: usize, actual: &[u8]) -> Option<(f64, Mismatch)> {
        let mut expected = vec![0; actual.len()];
        self.write(origin, first, &mut expected);
        let others = self.fixed[1..].iter();
        let largest = match self.op {
            None | Some(ReduceOp::Min | ReduceOp::Max) => self.largest_draw,
            Some(ReduceOp::Prod) => self.largest_draw * others.product::<i64>(),
            _ => self.largest_draw + others.sum::<i64>(),
        };
        let divisor = if self.op == Some(ReduceOp::Avg) { self.fixed.len() as f64 } else { 1.0 };
        let (size, full_scale) = (self.dtype.size(), largest as f64 * self.unit? / divisor);
        let right = |index| decode_float(self.dtype, &expected[index * size..][..size]) / divisor;
        let found = |index| decode_float(self.dtype, &actual[index * size..][..size]);
        // The least of a NaN and infinity is infinity.
        let errors = (0..actual.len() / size)
            .map(|index| ((found(index) - right(index)).abs().min(f64::INFINITY), index));
        let (error, index) =
            errors.max_by(|one, other| one.0.total_cmp(&other.0).then(other.1.cmp(&one.1)))?;
        Some((
            error / full_scale,
            Mismatch { index, expected: right(index).to_string(), actual: found(index).to_string() },
        ))
    }

    pub fn first_wrong(&self, origin: Origin, first: usize, actual: &[u8]) -> Option<Mismatch> {
        let mut expected = vec![0; actual.len()];
        self.write(origin, first, &mut expected);
        let (dtype, size) = (self.dtype, self.dtype.size());
        let mut pairs = expected.chunks_exact(size).zip(actual.chunks_exact(size)).enumerate();
        let is_average = origin == Origin::Reduction && self.op == Some(ReduceOp::Avg);
        if let Some((_, mantissa_bits)) = dtype.float_bits().filter(|_| is_average) {
            let ranks = self.fixed.len();
            // NCCL and UCC scale before they add, which rounds unless 1/ranks is exact.
            let roundings = if ranks.is_power_of_two() { 0 } else { ranks + 1 };
            let allowance = (roundings as f64 / (2u64 << mantissa_bits) as f64).min(0.5);
            return pairs.find_map(|(index, (sum, actual))| {
                let average = decode_float(dtype, sum) / ranks as f64;
                let close = (decode_float(dtype, actual) - average).abs() <= allowance * average.abs();
                (!close).then(|| Mismatch {
                    index,
                    expected: average.to_string(),
                    actual: show(dtype, actual),
                })
            });
        }
        if expected == actual {
            return None;
        }
        let (index, (expected, actual)) = pairs.find(|(_, (expected, actual))| expected != actual)?;
        Some(Mismatch { index, expected: show(dtype, expected), actual: show(dtype, actual) })
    }
}
