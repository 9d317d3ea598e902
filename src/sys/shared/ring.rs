//! The protocol between two ranks: a ring of slots each way, and a few spare buffers. It is generic
//! over the storage so that loom can check its memory ordering.
//!
//! A rank that receives a message in a spare buffer keeps that buffer. It has just read it, and so
//! writes its next message into lines that its own cache holds. Where both ranks send, that halves
//! the traffic between their cores. A rank that holds no spare uses the slot's own buffer.

use std::sync::atomic::Ordering::{self, Acquire, Release};

/// Two ranks have this many spare buffers between them, and each starts with half.
pub const SPARES: usize = 4;
/// A flag holds one more than its message's number, times this, plus the message's spare or else
/// `SPARES`.
const FLAG_BASE: u64 = 8;

#[derive(Clone, Copy)]
pub enum Counter {
    /// The flag of this slot.
    Filled(usize),
    /// Messages that the receiver has finished with.
    Consumed,
}

#[derive(Clone, Copy)]
pub enum Payload {
    Slot(usize),
    /// The same buffer in both of a pair's rings.
    Spare(usize),
}

/// One ring. Counters start at 0.
pub trait Slots {
    /// The most that a slot carries in its flag's own cache line, where no spare could be faster.
    const SHORT_BYTES: usize;

    /// A power of two.
    fn count(&self) -> usize;
    fn load(&self, counter: Counter, order: Ordering) -> u64;
    fn store(&self, counter: Counter, value: u64, order: Ordering);

    /// With `streams`, the stores bypass the cache.
    ///
    /// # Safety
    /// Nothing else may read or write the payload meanwhile.
    unsafe fn write(&self, payload: Payload, bytes: &[u8], streams: bool);

    /// # Safety
    /// Nothing may write the payload meanwhile.
    unsafe fn read(&self, payload: Payload, len: usize, take: impl FnOnce(&[u8]));
}

/// The address of a long message in its sender's memory. The sender does not write the message
/// until the receiver has released the offer, and only a ring makes one.
pub struct Offer(usize);

impl Offer {
    pub fn address(&self) -> usize {
        self.0
    }
}

/// One rank's end of a pair of rings.
pub struct RingEnd<S> {
    outgoing: S,
    incoming: S,
    sent: u64,
    /// This is looked up only when the ring seems full, which keeps that cache line with the peer.
    consumed: u64,
    received: u64,
    /// The spares that this rank holds, with the last one read on top. It has room for all.
    spares: Vec<usize>,
}

impl<S: Slots> RingEnd<S> {
    /// Exactly one of the two ends is the `first`.
    pub(super) fn new(outgoing: S, incoming: S, first: bool) -> Self {
        let mut spares = Vec::with_capacity(SPARES);
        spares.extend((usize::from(first)..SPARES).step_by(2));
        Self { outgoing, incoming, sent: 0, consumed: 0, received: 0, spares }
    }

    /// Returns false if the ring is full. With `streams`, a slot is written past the cache, which spares
    /// the sender from winning its lines back from the receiver. A spare's lines are the sender's already.
    #[inline]
    pub fn try_send(&mut self, bytes: &[u8], streams: bool) -> bool {
        self.try_write(bytes, streams, bytes.len() > S::SHORT_BYTES)
    }

    /// Sends as a rank does that holds no spare.
    pub fn try_send_in_slot(&mut self, bytes: &[u8], streams: bool) -> bool {
        self.try_write(bytes, streams, false)
    }

    #[inline]
    fn try_write(&mut self, bytes: &[u8], streams: bool, wants_spare: bool) -> bool {
        let count = self.outgoing.count();
        if self.in_flight_at_least(count as u64) {
            return false;
        }
        let slot = self.sent as usize & (count - 1);
        let spare = self.spares.pop_if(|_| wants_spare);
        let payload = spare.map_or(Payload::Slot(slot), Payload::Spare);
        // SAFETY: the peer has released the slot's last message and any spare held here, and waits
        // for the store below.
        unsafe { self.outgoing.write(payload, bytes, streams && spare.is_none()) };
        self.sent += 1;
        let flag = self.sent * FLAG_BASE + spare.unwrap_or(SPARES) as u64;
        self.outgoing.store(Counter::Filled(slot), flag, Release);
        true
    }

    /// Whether the peer has finished with everything sent.
    pub fn is_drained(&mut self) -> bool {
        !self.in_flight_at_least(1)
    }

    #[inline]
    fn in_flight_at_least(&mut self, messages: u64) -> bool {
        if self.sent - self.consumed >= messages {
            self.consumed = self.outgoing.load(Counter::Consumed, Acquire);
        }
        self.sent - self.consumed >= messages
    }

    /// Hands the first `len` bytes of the next message to `take`. Returns false if none has come.
    #[inline]
    pub fn try_receive(&mut self, len: usize, take: impl FnOnce(&[u8])) -> bool {
        self.try_receive_if(len, |bytes| {
            take(bytes);
            true
        })
    }

    /// Tells the peer where it can read a long message, or with `None` that the message will come in
    /// pieces. The message must stay as it is until [`Self::is_drained`].
    pub fn try_offer(&mut self, message: Option<&[u8]>) -> bool {
        // Exposing the address makes the compiler finish its writes to the message before the send.
        self.try_send(&message.map_or(0, |message| message.as_ptr().expose_provenance()).to_ne_bytes(), false)
    }

    /// Hands what [`Self::try_offer`] sent to `take`, and releases it if that returns true.
    pub fn try_accept(&mut self, take: impl FnOnce(Option<&Offer>) -> bool) {
        self.try_receive_if(size_of::<usize>(), |bytes| {
            take(Some(&Offer(bytemuck::pod_read_unaligned(bytes))).filter(|offer| offer.0 != 0))
        });
    }

    /// The message stays in the ring unless `take` returns true.
    #[inline]
    fn try_receive_if(&mut self, len: usize, take: impl FnOnce(&[u8]) -> bool) -> bool {
        let slot = self.received as usize & (self.incoming.count() - 1);
        let flag = self.incoming.load(Counter::Filled(slot), Acquire);
        if flag / FLAG_BASE != self.received + 1 {
            return false;
        }
        let spare = Some((flag % FLAG_BASE) as usize).filter(|&spare| spare < SPARES);
        let (payload, mut is_taken) = (spare.map_or(Payload::Slot(slot), Payload::Spare), false);
        // SAFETY: the peer has released the payload. It reuses a slot only after the store below, and
        // a spare only once this end has sent it back.
        unsafe { self.incoming.read(payload, len, |bytes| is_taken = take(bytes)) };
        if is_taken {
            self.spares.extend(spare);
            self.received += 1;
            self.incoming.store(Counter::Consumed, self.received, Release);
        }
        is_taken
    }
}

#[cfg(test)]
mod tests {
    use loom::cell::UnsafeCell;
    use loom::sync::atomic::AtomicU64;
    use std::sync::Arc;

    use super::*;

    #[derive(Default)]
    struct Ring {
        filled: [AtomicU64; 2],
        consumed: AtomicU64,
        payloads: [UnsafeCell<u8>; 2],
    }

    /// loom's cells panic on any access that the orderings leave unsynchronised.
    #[derive(Clone)]
    struct Checked {
        ring: Arc<Ring>,
        spares: Arc<[UnsafeCell<u8>; SPARES]>,
        ignores_orderings: bool,
    }

    impl Checked {
        fn counter(&self, counter: Counter, order: Ordering) -> (&AtomicU64, Ordering) {
            let order = if self.ignores_orderings { Ordering::Relaxed } else { order };
            match counter {
                Counter::Filled(slot) => (&self.ring.filled[slot], order),
                Counter::Consumed => (&self.ring.consumed, order),
            }
        }

        fn cell(&self, payload: Payload) -> &UnsafeCell<u8> {
            match payload {
                Payload::Slot(slot) => &self.ring.payloads[slot],
                Payload::Spare(spare) => &self.spares[spare],
            }
        }
    }

    impl Slots for Checked {
        const SHORT_BYTES: usize = 1;

        fn count(&self) -> usize {
            2
        }

        fn load(&self, counter: Counter, order: Ordering) -> u64 {
            let (counter, order) = self.counter(counter, order);
            counter.load(order)
        }

        fn store(&self, counter: Counter, value: u64, order: Ordering) {
            let (counter, order) = self.counter(counter, order);
            counter.store(value, order);
        }

        unsafe fn write(&self, payload: Payload, bytes: &[u8], _: bool) {
            // SAFETY: loom runs one thread at a time.
            self.cell(payload).with_mut(|byte| unsafe { *byte = bytes[0] });
        }

        unsafe fn read(&self, payload: Payload, _: usize, take: impl FnOnce(&[u8])) {
            // SAFETY: loom runs one thread at a time.
            self.cell(payload).with(|byte| take(&[unsafe { *byte }]));
        }
    }

    /// The steps are `s` and `S` for a short and a long send, and `r` for a receive.
    fn play(mut end: RingEnd<Checked>, steps: &str) {
        let (mut sent, mut received) = (0, 0);
        for step in steps.chars() {
            *(if step == 'r' { &mut received } else { &mut sent }) += 1;
            while !match step {
                'r' => end.try_receive(1, |bytes| assert_eq!(bytes, [received])),
                's' => end.try_send(&[sent], false),
                _ => end.try_send(&[sent; 2], false),
            } {
                loom::thread::yield_now();
            }
        }
    }

    fn check(first: &'static str, second: &'static str, ignores_orderings: bool) {
        let mut model = loom::model::Builder::new();
        model.preemption_bound = Some(3);
        model.check(move || {
            let there = Checked { ring: Arc::default(), spares: Arc::default(), ignores_orderings };
            let back = Checked { ring: Arc::default(), ..there.clone() };
            let end = RingEnd::new(there.clone(), back.clone(), true);
            let peer = loom::thread::spawn(move || play(end, first));
            play(RingEnd::new(back, there, false), second);
            peer.join().unwrap();
        });
    }

    #[test]
    fn no_interleaving_races_or_reorders() {
        check("sss", "rrr", false);
        check("SSS", "rrr", false);
        check("SrSr", "SrSr", false);
        check("SrS", "rSr", false);
    }

    #[test]
    #[should_panic(expected = "Causality violation")]
    fn the_model_notices_relaxed_orderings() {
        check("SrS", "rSr", true);
    }
}
