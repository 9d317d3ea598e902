//! The elements of the calls: where their bytes lie, their values, and how two are combined.

use std::ops::Range;

use super::Data;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Element {
    Byte,
    Integer,
    Double,
    /// `MPI_DOUBLE_INT`
    DoubleAndIndex,
    /// `MPI_2INT`
    IntegerAndIndex,
    /// An integer, and then a gap as long.
    Spaced,
    /// The two halves of an integer, each after a gap as long.
    Holed,
}

/// An element's bytes without its gaps, and then zeros.
pub type Value = [u8; 12];

impl Element {
    /// The bytes of data, which is what a library chooses its algorithm by.
    pub fn bytes(self) -> usize {
        self.parts().iter().map(Range::len).sum()
    }

    /// The distance from one element to the next.
    pub fn extent(self) -> usize {
        match self {
            Self::Byte => 1,
            Self::Integer => 4,
            Self::DoubleAndIndex => 16,
            _ => 8,
        }
    }

    #[allow(clippy::single_range_in_vec_init)]
    fn parts(self) -> &'static [Range<usize>] {
        match self {
            Self::Byte => &[0..1],
            Self::Integer | Self::Spaced => &[0..4],
            Self::Double | Self::IntegerAndIndex => &[0..8],
            Self::DoubleAndIndex => &[0..12],
            Self::Holed => &[2..4, 6..8],
        }
    }

    /// Leaves the gaps of `slot` as they are.
    pub(super) fn store(self, value: &Value, slot: &mut [u8]) {
        assert_eq!(slot.len(), self.extent());
        // SAFETY: the slot is a whole element.
        unsafe { self.write(value, slot.as_mut_ptr()) }
    }

    /// # Safety
    /// The parts of an element at this address can be written.
    unsafe fn write(self, value: &Value, address: *mut u8) {
        let mut at = 0;
        for part in self.parts() {
            // SAFETY: the caller vouches for the part, and all the parts fit in a value.
            unsafe {
                address.wrapping_add(part.start).copy_from(value.as_ptr().add(at), part.end - part.start)
            };
            at += part.end - part.start;
        }
    }

    /// # Safety
    /// The parts of an element at this address can be read.
    unsafe fn read(self, address: *const u8) -> Value {
        let (mut value, mut at) = (Value::default(), 0);
        for part in self.parts() {
            // SAFETY: the caller vouches for the part, and all the parts fit in a value.
            unsafe {
                address.wrapping_add(part.start).copy_to(value.as_mut_ptr().add(at), part.end - part.start)
            };
            at += part.end - part.start;
        }
        value
    }
}

fn join(first: &[u8], second: &[u8]) -> Value {
    let mut value = Value::default();
    value[..first.len()].copy_from_slice(first);
    value[first.len()..][..second.len()].copy_from_slice(second);
    value
}

fn integer(value: &Value, at: usize) -> u32 {
    bytemuck::pod_read_unaligned(&value[at..at + 4])
}

fn double(value: &Value) -> f64 {
    bytemuck::pod_read_unaligned(&value[..8])
}

impl Data {
    /// A value for a rank. Sums are exact and stay in range, and the pairs often tie.
    pub(super) fn value(self, rank: usize, random: u32) -> Value {
        let index = (rank as u32).to_ne_bytes();
        match self {
            Self::Bytes => join(&[random as u8 & 0x7f], &[]),
            Self::Doubles => join(&f64::from(random).to_ne_bytes(), &[]),
            Self::MaxLoc => join(&f64::from(random % 7).to_ne_bytes(), &index),
            Self::MinLoc => join(&(random % 7).to_ne_bytes(), &index),
            // With an odd factor, no rank's map hides those before it.
            Self::NonCommutative => join(&(random | 1 << 16).to_ne_bytes(), &[]),
            _ => join(&(random >> 20).to_ne_bytes(), &[]),
        }
    }

    /// `left` comes from lower ranks than `right`.
    pub(super) fn combine(self, left: Value, right: Value) -> Value {
        let (first, second) = (integer(&left, 0), integer(&right, 0));
        let either = |is_left: bool| if is_left { left } else { right };
        match self {
            Self::Bytes => left.max(right),
            Self::Doubles => join(&(double(&left) + double(&right)).to_ne_bytes(), &[]),
            Self::MaxLoc => {
                either((-double(&left), integer(&left, 8)) < (-double(&right), integer(&right, 8)))
            }
            Self::MinLoc => either((first, integer(&left, 4)) < (second, integer(&right, 4))),
            // A value is the map x -> ax + b on 16 bits, and the result is one map after the other.
            Self::NonCommutative => {
                let [a, b, c, d] = [first >> 16, first & 0xffff, second >> 16, second & 0xffff];
                join(&((a * c) << 16 | (c * b + d) & 0xffff).to_ne_bytes(), &[])
            }
            _ => join(&first.wrapping_add(second).to_ne_bytes(), &[]),
        }
    }

    /// The work of an operator of the program's. It touches no gap, which a library's own buffer may lack.
    ///
    /// # Safety
    /// Each address has the data of `count` elements, which no other thread uses. The addresses may be equal.
    pub(in crate::sys) unsafe fn combine_at(
        self,
        left: *const u8,
        right: *const u8,
        to: *mut u8,
        count: usize,
    ) {
        let element = self.element();
        for at in (0..count).map(|index| index * element.extent()) {
            // SAFETY: the caller vouches for this element.
            unsafe {
                let [left, right] = [left, right].map(|all| element.read(all.wrapping_add(at)));
                element.write(&self.combine(left, right), to.wrapping_add(at));
            }
        }
    }
}
