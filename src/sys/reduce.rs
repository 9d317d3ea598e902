//! Element-wise reductions, compiled for several instruction sets and chosen at run time.

use bytemuck::{Pod, Zeroable, bytes_of, cast_slice, cast_slice_mut, pod_read_unaligned};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use crate::model::{DType, ReduceOp};

/// `target = left op right`, where no `left` means the target itself.
type Combine = unsafe fn(target: &mut [u8], left: Option<&[u8]>, right: &[u8]);

/// The reduction of one type and operator, over byte slices of any alignment.
#[derive(Clone, Copy)]
pub struct Reducer {
    combine: Combine,
    divide: Option<fn(&mut [u8], usize)>,
}

impl Reducer {
    /// `None` for the float8 types, which only GPUs reduce.
    pub fn new(dtype: DType, op: ReduceOp) -> Option<Self> {
        Some(match dtype {
            DType::Float16 => Self::of::<f16>(op),
            DType::BFloat16 => Self::of::<bf16>(op),
            DType::Float32 => Self::of::<f32>(op),
            DType::Float64 => Self::of::<f64>(op),
            DType::Int8 => Self::of::<i8>(op),
            DType::UInt8 => Self::of::<u8>(op),
            DType::Int32 => Self::of::<i32>(op),
            DType::UInt32 => Self::of::<u32>(op),
            DType::Int64 => Self::of::<i64>(op),
            DType::UInt64 => Self::of::<u64>(op),
            DType::Float8E4M3 | DType::Float8E5M2 => return None,
        })
    }

    fn of<T: Element>(op: ReduceOp) -> Self {
        let combine = match op {
            ReduceOp::Sum | ReduceOp::Avg => widest::<T, SUM>(),
            ReduceOp::Prod => widest::<T, PROD>(),
            ReduceOp::Min => widest::<T, MIN>(),
            ReduceOp::Max => widest::<T, MAX>(),
        };
        Self { combine, divide: (op == ReduceOp::Avg).then_some(divide_all::<T>) }
    }

    /// `target = target op source`. An average is summed here and divided by `finish`.
    #[inline]
    pub fn combine(&self, target: &mut [u8], source: &[u8]) {
        assert_eq!(target.len(), source.len());
        // SAFETY: `widest` chose a function whose instructions this CPU has.
        unsafe { (self.combine)(target, None, source) }
    }

    /// `target = left op right`.
    #[inline]
    pub fn combine_into(&self, target: &mut [u8], left: &[u8], right: &[u8]) {
        assert!(target.len() == left.len() && target.len() == right.len());
        // SAFETY: `widest` chose a function whose instructions this CPU has.
        unsafe { (self.combine)(target, Some(left), right) }
    }

    /// Turns the sum over `ranks` into an average; does nothing for the other operators.
    #[inline]
    pub fn finish(&self, target: &mut [u8], ranks: usize) {
        if let Some(divide) = self.divide {
            divide(target, ranks);
        }
    }
}

const SUM: u8 = 0;
const PROD: u8 = 1;
const MIN: u8 = 2;
const MAX: u8 = 3;

fn widest<T: Element, const OP: u8>() -> Combine {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_avx2<T: Element, const OP: u8>(target: &mut [u8], left: Option<&[u8]>, right: &[u8]) {
            T::combine_all::<OP>(target, left, right);
        }
        return with_avx2::<T, OP>;
    }
    T::combine_all::<OP>
}

fn divide_all<T: Element>(target: &mut [u8], ranks: usize) {
    for element in target.chunks_exact_mut(size_of::<T>()) {
        element.copy_from_slice(bytes_of(&pod_read_unaligned::<T>(element).divide(ranks)));
    }
}

#[derive(Clone, Copy)]
#[repr(C, packed)]
struct Unaligned<T>(T);

// SAFETY: it has exactly the bytes of a `T`.
unsafe impl<T: Pod> Zeroable for Unaligned<T> {}
// SAFETY: likewise.
unsafe impl<T: Pod> Pod for Unaligned<T> {}

trait Element: Pod {
    fn combine<const OP: u8>(self, other: Self) -> Self;
    fn divide(self, ranks: usize) -> Self;

    #[inline(always)]
    fn combine_all<const OP: u8>(target: &mut [u8], left: Option<&[u8]>, right: &[u8]) {
        let target: &mut [Unaligned<Self>] = cast_slice_mut(target);
        let (count, mut at) = (target.len(), 0);
        let right: &[Unaligned<Self>] = &cast_slice(right)[..count];
        // In the tests' build, which inlines little, iterators would make these loops thirty times slower.
        if let Some(left) = left {
            let left: &[Unaligned<Self>] = &cast_slice(left)[..count];
            while at < count {
                target[at].0 = left[at].0.combine::<OP>(right[at].0);
                at += 1;
            }
        } else {
            while at < count {
                target[at].0 = target[at].0.combine::<OP>(right[at].0);
                at += 1;
            }
        }
    }
}

macro_rules! native_elements {
    ($add:path, $multiply:path, $wide:ty: $($type:ty),+) => {$(
        impl Element for $type {
            #[inline(always)]
            fn combine<const OP: u8>(self, other: Self) -> Self {
                match OP {
                    SUM => $add(self, other),
                    PROD => $multiply(self, other),
                    MIN if other < self => other,
                    MAX if other > self => other,
                    _ => self,
                }
            }

            fn divide(self, ranks: usize) -> Self {
                (self as $wide / ranks as $wide) as Self
            }
        }
    )+};
}

native_elements!(std::ops::Add::add, std::ops::Mul::mul, Self: f32, f64);
native_elements!(Self::wrapping_add, Self::wrapping_mul, i64: i8, i32, i64);
native_elements!(Self::wrapping_add, Self::wrapping_mul, u64: u8, u32, u64);

impl Element for bf16 {
    /// In plain bit operations, which vectorise where `half`'s conversions would not.
    #[inline(always)]
    fn combine<const OP: u8>(self, other: Self) -> Self {
        let widen = |value: Self| f32::from_bits(u32::from(value.to_bits()) << 16);
        let bits = widen(self).combine::<OP>(widen(other)).to_bits();
        let nearest_even = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
        Self::from_bits((nearest_even >> 16) as u16)
    }

    fn divide(self, ranks: usize) -> Self {
        Self::from_f32(self.to_f32().divide(ranks))
    }
}

impl Element for f16 {
    fn combine<const OP: u8>(self, other: Self) -> Self {
        Self::from_f32(self.to_f32().combine::<OP>(other.to_f32()))
    }

    fn divide(self, ranks: usize) -> Self {
        Self::from_f32(self.to_f32().divide(ranks))
    }

    /// Works in batches, because only `half`'s slice conversions use the vector instructions.
    #[inline(always)]
    fn combine_all<const OP: u8>(target: &mut [u8], left: Option<&[u8]>, right: &[u8]) {
        const BATCH: usize = 256;
        let (mut narrow, mut a, mut b) = ([Self::ZERO; BATCH], [0.0; BATCH], [0.0; BATCH]);
        for (index, out) in target.chunks_mut(2 * BATCH).enumerate() {
            let bytes = index * 2 * BATCH..index * 2 * BATCH + out.len();
            let count = out.len() / 2;
            let (narrow, a, b) = (&mut narrow[..count], &mut a[..count], &mut b[..count]);
            let first = left.map_or(&*out, |left| &left[bytes.clone()]);
            for (source, wide) in [(first, &mut *a), (&right[bytes.clone()], &mut *b)] {
                cast_slice_mut(narrow).copy_from_slice(source);
                narrow.convert_to_f32_slice(wide);
            }
            a.iter_mut().zip(&*b).for_each(|(a, &b): (&mut f32, _)| *a = a.combine::<OP>(b));
            narrow.convert_from_f32_slice(a);
            out.copy_from_slice(cast_slice(narrow));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check_against_scalar<T: Element>(dtype: DType, make: impl Fn(f32) -> T, scalar: impl Fn(T, T) -> T) {
        let mut random = fastrand::Rng::with_seed(1);
        let mut values = || (0..1003).map(|_| make(random.f32() * 200.0 - 100.0)).collect::<Vec<T>>();
        let (left, right) = (values(), values());
        let expected: Vec<T> = left.iter().zip(&right).map(|(&a, &b)| scalar(a, b)).collect();
        let [left, right, expected] = [&left, &right, &expected].map(|each| cast_slice::<T, u8>(each));
        let reducer = Reducer::new(dtype, ReduceOp::Sum).unwrap();

        let mut misaligned = [&[0], left].concat();
        reducer.combine(&mut misaligned[1..], right);
        assert_eq!(&misaligned[1..], expected, "{dtype}");

        let (mut chosen, mut portable) = (vec![0; left.len()], vec![0; left.len()]);
        reducer.combine_into(&mut chosen, left, right);
        T::combine_all::<SUM>(&mut portable, Some(left), right);
        assert_eq!((&chosen[..], &portable[..]), (expected, expected), "{dtype}");
    }

    #[test]
    fn vector_and_portable_sums_match_scalar_arithmetic() {
        check_against_scalar(DType::Float32, |x| x, |a, b| a + b);
        check_against_scalar(DType::Float16, f16::from_f32, |a, b| a + b);
        check_against_scalar(DType::BFloat16, bf16::from_f32, |a, b| a + b);
        check_against_scalar(DType::Int8, |x| x as i8, i8::wrapping_add);
    }

    #[test]
    fn every_operator_gives_its_hand_computed_value() {
        let expected = [[4, 11], [-21, 18], [-3, 2], [7, 9], [2, 5]];
        for (&op, expected) in ReduceOp::ALL.iter().zip(expected) {
            let reducer = Reducer::new(DType::Int32, op).unwrap();
            let mut values = [7, 2];
            reducer.combine(cast_slice_mut(&mut values), cast_slice(&[-3, 9]));
            reducer.finish(cast_slice_mut(&mut values), 2);
            assert_eq!(values, expected, "{op}");
        }
    }
}
