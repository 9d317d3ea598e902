//! A ring for each ordered pair of ranks, laid out in one shared mapping.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};

use super::RingEnd;
use super::file::{FileLocator, OpenFile, failed};
use super::ring::{Counter, Payload, SPARES, Slots};
use crate::model::{Pages, Result};
use crate::sys::buffer::Mapping;
use crate::sys::cache::copy_past_cache;

/// Counters lie two cache lines apart, because processors fetch lines in pairs.
const APART: usize = 128;
const LINE: usize = 64;
const FLAG: usize = size_of::<u64>();

/// A ring is its receiver's counter, its slots, and half of the pair's spare buffers. A slot starts
/// with its flag. A short message shares the flag's cache line, so that one transfer carries both. A
/// longer one starts on lines of its own, which the receiver's polling does not pull away.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Geometry {
    pub ranks: usize,
    /// This must be a power of two.
    pub slots: usize,
    /// This must be a multiple of 128.
    pub slot_bytes: usize,
}

impl Geometry {
    /// Where a slot starts in its ring. The spares are laid out as further slots.
    #[inline]
    fn offset(&self, slot: usize) -> usize {
        APART + slot * (APART + self.slot_bytes)
    }

    fn ring_bytes(&self) -> usize {
        self.offset(self.slots + SPARES / 2)
    }

    /// Makes the rings of all ranks.
    pub fn create(self) -> Result<(OpenFile, RingsLocator)> {
        let geometry = Checked::try_from(self).map_err(failed)?;
        let (open, file) = FileLocator::create(self.ranks * self.ranks * self.ring_bytes(), Pages::Huge)?;
        Ok((open, RingsLocator { file, geometry }))
    }
}

/// Lets each rank find the rings, in a file that started out zeroed and serves no other purpose.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RingsLocator {
    file: FileLocator,
    geometry: Checked,
}

/// A geometry that aligns every counter, and whose offsets cannot overflow.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(try_from = "Geometry")]
struct Checked(Geometry);

impl TryFrom<Geometry> for Checked {
    type Error = &'static str;

    fn try_from(geometry: Geometry) -> Result<Self, Self::Error> {
        let Geometry { ranks, slots, slot_bytes } = geometry;
        let factors = [ranks, ranks, slots.saturating_add(SPARES), slot_bytes.saturating_add(2 * APART)];
        let fits = factors.into_iter().try_fold(1, usize::checked_mul).is_some_and(|bytes| bytes > 0);
        let is_sound = fits && slots.is_power_of_two() && slot_bytes.is_multiple_of(APART);
        is_sound.then_some(Self(geometry)).ok_or("the rings' geometry is impossible")
    }
}

impl RingsLocator {
    /// One rank's ends of its rings with every rank. They are handed out only once.
    pub fn ends(&self, rank: usize) -> Result<Vec<RingEnd<SharedSlots>>> {
        let (geometry, mapping) = (self.geometry.0, Arc::new(self.file.map()?));
        let ring = |from: usize, to: usize| {
            let start = (from * geometry.ranks + to) * geometry.ring_bytes();
            mapping.at(start..start + geometry.ring_bytes())
        };
        // SAFETY: the second line of a rank's ring to itself is aligned, and holds only this flag.
        if unsafe { AtomicU64::from_ptr(ring(rank, rank).add(LINE).cast()) }.swap(1, Ordering::Relaxed) != 0 {
            return Err(failed(format_args!("two of them are rank {rank}")));
        }
        let end = |peer: usize| {
            let (outgoing, incoming) = (ring(rank, peer), ring(peer, rank));
            let homes = if rank < peer { [outgoing, incoming] } else { [incoming, outgoing] };
            let pages = (0..geometry.ring_bytes()).step_by(rustix::param::page_size());
            for offset in pages.chain([geometry.ring_bytes() - 1]).filter(|_| peer != rank) {
                // SAFETY: the offset lies in the ring. The read faults its page in before anything is
                // timed, forms no reference to what the peer may be writing, and its value is not used.
                let _ = homes.map(|ring| unsafe { ring.add(offset).read_volatile() });
            }
            let spare = |index: usize| geometry.offset(geometry.slots + index / 2) + APART;
            let spares = std::array::from_fn(|index| homes[index % 2].wrapping_add(spare(index)));
            let slots = |start| SharedSlots { start, spares, geometry, _mapping: Arc::clone(&mapping) };
            RingEnd::new(slots(outgoing), slots(incoming), rank < peer)
        };
        Ok((0..geometry.ranks).map(end).collect())
    }
}

pub struct SharedSlots {
    start: *mut u8,
    spares: [*mut u8; SPARES],
    geometry: Geometry,
    _mapping: Arc<Mapping>,
}

// SAFETY: the addresses lie in the mapping that the value keeps alive, which belongs to no thread.
unsafe impl Send for SharedSlots {}

impl SharedSlots {
    #[inline]
    fn slot(&self, slot: usize) -> *mut u8 {
        assert!(slot < self.geometry.slots);
        self.start.wrapping_add(self.geometry.offset(slot))
    }

    #[inline]
    fn payload(&self, payload: Payload, len: usize) -> *mut u8 {
        assert!(len <= self.geometry.slot_bytes);
        match payload {
            Payload::Slot(slot) => {
                self.slot(slot).wrapping_add(if len <= Self::SHORT_BYTES { FLAG } else { APART })
            }
            Payload::Spare(spare) => self.spares[spare],
        }
    }

    #[inline]
    fn counter(&self, counter: Counter) -> &AtomicU64 {
        let address = match counter {
            Counter::Consumed => self.start,
            Counter::Filled(slot) => self.slot(slot),
        };
        // SAFETY: the address is aligned, lies in the mapping that `self` keeps alive, and is only
        // ever accessed atomically.
        unsafe { AtomicU64::from_ptr(address.cast()) }
    }
}

impl Slots for SharedSlots {
    const SHORT_BYTES: usize = LINE - FLAG;

    #[inline]
    fn count(&self) -> usize {
        self.geometry.slots
    }

    #[inline]
    fn load(&self, counter: Counter, order: Ordering) -> u64 {
        self.counter(counter).load(order)
    }

    #[inline]
    fn store(&self, counter: Counter, value: u64, order: Ordering) {
        self.counter(counter).store(value, order);
    }

    #[inline]
    unsafe fn write(&self, payload: Payload, bytes: &[u8], streams: bool) {
        // SAFETY: `payload` checks the bounds, and the caller has the payload to itself.
        let target =
            unsafe { std::slice::from_raw_parts_mut(self.payload(payload, bytes.len()), bytes.len()) };
        if streams { copy_past_cache(target, bytes) } else { target.copy_from_slice(bytes) }
    }

    #[inline]
    unsafe fn read(&self, payload: Payload, len: usize, take: impl FnOnce(&[u8])) {
        // SAFETY: `payload` checks the bounds, and the caller keeps writers out.
        take(unsafe { std::slice::from_raw_parts(self.payload(payload, len), len) });
    }
}

#[test]
fn a_ranks_ends_are_handed_out_once() {
    let (_file, rings) = Geometry { ranks: 2, slots: 2, slot_bytes: APART }.create().unwrap();
    assert_eq!([0, 1, 0].map(|rank| rings.ends(rank).is_ok()), [true, true, false]);
}

#[test]
fn a_geometry_that_arrives_is_checked() {
    let (_file, rings) = Geometry { ranks: 2, slots: 2, slot_bytes: APART }.create().unwrap();
    let arrives = |field: &str, value: usize| {
        let mut sent = serde_json::json!(rings);
        sent["geometry"][field] = value.into();
        serde_json::from_value::<RingsLocator>(sent).is_ok()
    };
    assert!(arrives("slots", 2));
    for (field, value) in [("slot_bytes", APART + 1), ("slots", 3), ("slots", 1 << 62), ("ranks", 0)] {
        assert!(!arrives(field, value), "{field} {value}");
    }
}
