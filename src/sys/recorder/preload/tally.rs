//! Counts each collective in its series and its shape, and keeps the order of the first calls.

use core::ffi::c_int;

use super::c;
use super::layout::{
    LARGEST_BYTES, MOST_ORDERED, ORDERED_PER_ENTRY, Routine, Run, SAMPLES, Sample, Series, Shape, Total, kind,
};
use super::store::Store;

/// Shapes and the order get only this much of the file, since the totals are in the series.
const DETAIL_BYTES: usize = LARGEST_BYTES / 2;
const MOST_SHAPES: usize = 1 << 13;
const MOST_COMMUNICATORS: usize = 1 << 12;
/// This is twice the shapes, communicators and series that there can be.
const SLOTS: usize = 1 << 15;

#[derive(Clone, Copy, Default)]
pub struct Type {
    pub bytes: u64,
    /// It is empty for a derived type.
    pub name: [u8; 32],
    /// The same on every rank. It is 0 for no type.
    pub digest: u64,
    pub marks: u64,
}

pub struct Call<'a> {
    pub routine: Routine,
    pub is_nonblocking: bool,
    pub bytes: u64,
    pub datatype: Type,
    pub operator: u64,
    pub root: u32,
    pub marks: u64,
    /// The bytes for each rank, and then those from each.
    pub shares: &'a [u64],
}

impl Call<'_> {
    pub fn new(routine: Routine) -> Self {
        let datatype = Type::default();
        Self {
            routine,
            is_nonblocking: false,
            bytes: 0,
            datatype,
            operator: 0,
            root: 0,
            marks: 0,
            shares: &[],
        }
    }
}

pub fn mix(digest: u64, word: u64) -> u64 {
    let mixed = (digest ^ word).wrapping_add(0x9e37_79b9_7f4a_7c15).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ mixed >> 32).wrapping_mul(0x94d0_49bb_1331_11eb);
    mixed ^ mixed >> 29
}

fn digest(kind: u32, words: impl IntoIterator<Item = u64>) -> u64 {
    words.into_iter().fold(mix(0, kind.into()), mix)
}

fn count(total: &mut Total, bytes: u64, ns: u64) {
    *total = Total { calls: total.calls + 1, bytes: total.bytes + bytes, ns: total.ns + ns };
}

fn runs(mut members: &[c_int]) -> impl Iterator<Item = Run> {
    core::iter::from_fn(move || {
        let first = *members.first()?;
        let step = members.get(1).map_or(1, |second| second - first);
        let count = 1 + members.windows(2).take_while(|pair| pair[1] - pair[0] == step).count();
        members = &members[count..];
        Some(Run { first: first.into(), step: step.into(), count: count as i64 })
    })
}

pub struct Tally {
    pub store: Store,
    /// Each entry's offset, under a digest of what it stands for. A free slot has the offset 0.
    index: &'static mut [(u64, u32)],
    shapes: usize,
    communicators: usize,
    /// The latest entry of the order.
    order: u32,
    /// A call is missing from the order, so no later one may follow.
    is_order_closed: bool,
}

impl Tally {
    pub fn new(store: Store) -> Option<Self> {
        // SAFETY: zeros are free slots.
        let index = unsafe { c::zeros(SLOTS)? };
        Some(Self { store, index, shapes: 0, communicators: 0, order: 0, is_order_closed: false })
    }

    /// The slot that has this digest, or the free one that would.
    fn slot(&mut self, digest: u64) -> &mut (u64, u32) {
        let mut place = digest as usize % SLOTS;
        while self.index[place].1 != 0 && self.index[place].0 != digest {
            place = (place + 1) % SLOTS;
        }
        &mut self.index[place]
    }

    fn find_or(&mut self, digest: u64, add: impl FnOnce(&mut Self) -> Option<u32>) -> Option<u32> {
        if let offset @ 1.. = self.slot(digest).1 {
            return Some(offset);
        }
        let offset = add(self)?;
        *self.slot(digest) = (digest, offset);
        Some(offset)
    }

    pub fn communicator(&mut self, members: &[c_int]) -> Option<u32> {
        self.find_or(digest(kind::COMMUNICATOR, members.iter().map(|&member| member as u64)), |own| {
            own.communicators = Some(own.communicators + 1).filter(|&count| count <= MOST_COMMUNICATORS)?;
            own.store.add(
                kind::COMMUNICATOR,
                runs(members).count() * size_of::<Run>(),
                LARGEST_BYTES,
                |store, at| {
                    for (run, offset) in runs(members).zip((at..).step_by(size_of::<Run>())) {
                        // SAFETY: the entry has room for every run.
                        *unsafe { store.at(offset) } = run;
                    }
                },
            )
        })
    }

    fn series(&mut self, communicator: u32, call: &Call) -> Option<u32> {
        let size_class =
            if call.routine.has_own_sizes() { 0 } else { u64::BITS - call.bytes.leading_zeros() };
        let key = [communicator, call.routine as u32, size_class, call.is_nonblocking.into()];
        self.find_or(digest(kind::SERIES, key.map(u64::from)), |own| {
            own.store.add(kind::SERIES, size_of::<Series>(), LARGEST_BYTES, |store, at| {
                // SAFETY: the entry is a series.
                let series = unsafe { store.at::<Series>(at) };
                [series.communicator, series.routine, series.size_class, series.is_nonblocking] = key;
                series.least_bytes = call.bytes;
            })
        })
    }

    fn shape(&mut self, series: u32, call: &Call) -> Option<u32> {
        let Call { root, operator, marks, bytes, datatype, shares, .. } = *call;
        let key = [u64::from(series) << 32 | u64::from(root), operator << 32 | marks, bytes, datatype.digest];
        self.find_or(digest(kind::SHAPE, key.into_iter().chain(shares.iter().copied())), |own| {
            own.shapes = Some(own.shapes + 1).filter(|&count| count <= MOST_SHAPES)?;
            let (type_bytes, type_name, total) = (datatype.bytes, datatype.name, Total::default());
            own.store.add(kind::SHAPE, size_of::<Shape>() + size_of_val(shares), DETAIL_BYTES, |store, at| {
                // SAFETY: the entry is a shape, and then the shares.
                unsafe {
                    *store.at(at) =
                        Shape { series, root, operator, marks, bytes, type_bytes, type_name, total };
                    for (&share, offset) in shares.iter().zip((at + size_of::<Shape>() as u32..).step_by(8)) {
                        *store.at(offset) = share;
                    }
                }
            })
        })
    }

    fn keep_order(&mut self, shape: u32) -> Option<()> {
        let place = Some(self.store.progress().ordered).filter(|&count| count < MOST_ORDERED)? as usize
            % ORDERED_PER_ENTRY;
        if place == 0 {
            self.order = self.store.add(kind::ORDER, 4 * ORDERED_PER_ENTRY, DETAIL_BYTES, |_, _| {})?;
        }
        // SAFETY: the entry has this place.
        *unsafe { self.store.at(self.order + 4 * place as u32) } = shape;
        self.store.progress().ordered += 1;
        Some(())
    }

    /// A collective that is in no series.
    pub fn add_unlisted(&mut self, ns: u64) {
        count(&mut self.store.progress().unlisted, 0, ns);
    }

    pub fn add(&mut self, communicator: u32, call: &Call, began_ns: u64, ns: u64) {
        let Some(offset) = self.series(communicator, call) else {
            self.is_order_closed = true;
            return self.add_unlisted(ns);
        };
        // SAFETY: the entry is a series.
        let series = unsafe { self.store.at::<Series>(offset) };
        // A reservoir, whose choices depend only on the call's number.
        let number = series.total.calls;
        let drawn = ((u128::from(mix(mix(0, number), 0)) * u128::from(number + 1)) >> 64) as u64;
        if let Some(sample) =
            series.samples.get_mut(if number < SAMPLES as u64 { number } else { drawn } as usize)
        {
            *sample = Sample { number: number as u32, root: call.root, began_ns, ns };
        }
        series.marks |= call.marks;
        series.types_digest = match call.datatype.digest {
            _ if call.bytes == 0 => series.types_digest,
            // Ranks have data in different calls of these, so only the set of types can be compared.
            digest if call.routine.has_own_sizes() => series.types_digest | 1 << (digest % 64),
            digest => mix(series.types_digest, digest),
        };
        (series.least_bytes, series.most_bytes) =
            (series.least_bytes.min(call.bytes), series.most_bytes.max(call.bytes));
        count(&mut series.total, call.bytes, ns);

        let shape = self.shape(offset, call);
        if let Some(shape) = shape {
            // SAFETY: the entry is a shape.
            count(&mut unsafe { self.store.at::<Shape>(shape) }.total, call.bytes, ns);
        }
        self.is_order_closed =
            self.is_order_closed || shape.and_then(|shape| self.keep_order(shape)).is_none();
    }
}
