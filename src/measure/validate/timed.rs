//! The data of the timed iterations, which stays finite and non-zero.

use super::encoding::{bias, encode, exact_limit, scale};
use crate::model::{Case, Collective, DType, ReduceOp};

const LARGEST_TILE_BYTES: usize = 64 << 10;
/// How often lossy data may double, which keeps it within the range of every floating-point type.
const LOSSY_DOUBLINGS: u32 = 8;

pub struct TimedData {
    /// Repeated to fill the input.
    pub tile: Vec<u8>,
    /// How many calls the input survives before it must be rewritten; `None` for any number.
    pub safe_calls: Option<usize>,
}

impl TimedData {
    /// An iteration makes `calls` calls, between which the input cannot be rewritten.
    pub fn new(case: &Case, calls: usize) -> Self {
        Self::filled(case, calls, false)
    }

    /// Data that a collective can round to a narrower type without overflowing, or losing it altogether.
    pub fn lossy(case: &Case, calls: usize) -> Self {
        Self::filled(
            case,
            calls,
            case.dtype.float_bits().is_some() && case.reduction() != Some(ReduceOp::Prod),
        )
    }

    fn filled(case: &Case, calls: usize, is_lossy: bool) -> Self {
        let dtype = case.dtype;
        let mut tile = vec![0; (case.bytes() as usize).clamp(dtype.size(), LARGEST_TILE_BYTES)];
        let adds = match case.reduction() {
            Some(ReduceOp::Sum) => true,
            // The others leave partial sums behind on some ranks.
            Some(ReduceOp::Avg) => case.collective != Collective::AllReduce,
            _ => false,
        };
        if adds && case.in_place() && case.ranks > 1 {
            // Each call multiplies the values by up to the rank count, so they start at the bottom.
            let doublings =
                if is_lossy { fill_near_one(dtype, &mut tile) } else { fill_with_smallest(dtype, &mut tile) };
            let safe_calls = ((f64::from(doublings) / (case.ranks as f64).log2()) as usize).max(1);
            if safe_calls < calls {
                // Any sums but those of zeros would overflow within one iteration.
                tile.fill(0);
            }
            return Self { tile, safe_calls: Some(safe_calls).filter(|&safe| safe >= calls) };
        }
        if is_lossy {
            fill_near_one(dtype, &mut tile);
            return Self { tile, safe_calls: None };
        }
        let largest = match case.reduction() {
            Some(ReduceOp::Prod) => 1,
            _ => (exact_limit(dtype) / case.ranks as i64).max(1),
        };
        let mut random = fastrand::Rng::with_seed(0);
        let numbers: Vec<i64> = (0..tile.len() / dtype.size()).map(|_| random.i64(1..=largest)).collect();
        encode(dtype, &mut tile, |index| numbers[index]);
        Self { tile, safe_calls: None }
    }
}

/// Writes random numbers from a half to 1, and returns how often they may double.
fn fill_near_one(dtype: DType, tile: &mut [u8]) -> u32 {
    let (limit, mut random) = (exact_limit(dtype), fastrand::Rng::with_seed(0));
    let numbers = Vec::from_iter((0..tile.len() / dtype.size()).map(|_| random.i64(limit / 2..limit)));
    encode(dtype, tile, |index| numbers[index]);
    scale(dtype, tile, |_| 1.0 / limit as f64);
    LOSSY_DOUBLINGS
}

/// Writes 1, or the smallest normal float, and returns how often that can double.
fn fill_with_smallest(dtype: DType, tile: &mut [u8]) -> u32 {
    let Some((exponent_bits, mantissa_bits)) = dtype.float_bits() else {
        encode(dtype, tile, |_| 1);
        return exact_limit(dtype).ilog2();
    };
    let smallest = (1u64 << mantissa_bits).to_le_bytes();
    tile.chunks_exact_mut(dtype.size())
        .for_each(|element| element.copy_from_slice(&smallest[..dtype.size()]));
    // One short of the whole range, to leave room for rounding up.
    2 * bias(exponent_bits) - 2
}
