//! Schedules in which each rank talks only to its two neighbours.

use std::ops::Range;

use super::builder::Builder;
use super::{pieces, shifted};

/// The most and the least that a chain forwards at a time.
pub const CHAIN_PIECE_BYTES: usize = 256 << 10;
pub const LEAST_CHAIN_PIECE_BYTES: usize = 8 << 10;
/// A chain's last link stands idle until the first piece has come, for one part in this many of the time.
const CHAIN_FILL_SHARE: usize = 32;
/// Each rank's part of a slice, which with the socket's copies of it fits a core's cache.
const SLICE_CHUNK_BYTES: usize = 128 << 10;

/// A buffer cut into one chunk per rank, and each chunk into segments that travel as one message
/// each. The last segments may be short or empty. Chunks move towards lower ranks.
pub struct Ring {
    pub bytes: usize,
    pub ranks: usize,
    pub segment_bytes: usize,
    pub segments_per_chunk: usize,
}

impl Ring {
    /// The first `count` segments of a chunk, whose number is taken modulo the ranks.
    pub fn first_segments(&self, chunk: usize, count: usize) -> impl Iterator<Item = Range<usize>> {
        let first = chunk % self.ranks * self.segments_per_chunk;
        (first..first + count).map(|segment| self.offset(segment)..self.offset(segment + 1))
    }

    fn segments(&self, chunk: usize) -> impl Iterator<Item = Range<usize>> {
        self.first_segments(chunk, self.segments_per_chunk)
    }

    pub fn chunk(&self, chunk: usize) -> Range<usize> {
        self.offset(chunk * self.segments_per_chunk)..self.offset((chunk + 1) * self.segments_per_chunk)
    }

    fn offset(&self, segment: usize) -> usize {
        self.bytes.min(segment * self.segment_bytes)
    }

    /// Leaves the rank's own chunk fully reduced in the buffer that starts at `work`.
    pub fn reduce_scatter(&self, plan: &mut Builder, work: usize) {
        let (rank, input) = (plan.rank, plan.input.start);
        for step in 0..self.ranks - 1 {
            for segment in self.segments(rank + 1 + step) {
                plan.send(plan.behind(1), shifted(&segment, if step == 0 { input } else { work }));
            }
            for segment in self.segments(rank + 2 + step) {
                plan.reduce(rank + 1, shifted(&segment, work), input + segment.start);
            }
            plan.end_round();
        }
    }

    /// Leaves the whole reduction in the buffer that starts at `work`.
    pub fn all_reduce(&self, plan: &mut Builder, work: usize) {
        self.reduce_scatter(plan, work);
        for step in 0..self.ranks - 1 {
            self.pass_on(plan, work, plan.rank + step, self.segments_per_chunk);
        }
    }

    /// One round that sends the first `count` segments of a chunk and stores those of the next.
    pub fn pass_on(&self, plan: &mut Builder, work: usize, chunk: usize, count: usize) {
        for segment in self.first_segments(chunk, count) {
            plan.send(plan.behind(1), shifted(&segment, work));
        }
        for segment in self.first_segments(chunk + 1, count) {
            plan.receive(plan.rank + 1, shifted(&segment, work));
        }
        plan.end_round();
    }
}

pub fn all_reduce(plan: &mut Builder) {
    let (bytes, element_bytes) = (plan.input.len(), plan.case.dtype.size());
    let segment_bytes = bytes.div_ceil(plan.ranks).next_multiple_of(element_bytes);
    let ring = Ring { bytes, ranks: plan.ranks, segment_bytes, segments_per_chunk: 1 };
    ring.all_reduce(plan, plan.output.start);
}

/// A whole ring for one slice after another, so that each sum is sent on while still in the cache.
pub fn sliced_all_reduce(plan: &mut Builder) {
    let (input, output) = (plan.input.clone(), plan.output.clone());
    for slice in pieces(input.len(), plan.ranks * SLICE_CHUNK_BYTES) {
        (plan.input, plan.output) = (shifted(&slice, input.start), shifted(&slice, output.start));
        all_reduce(plan);
    }
    (plan.input, plan.output) = (input, output);
}

/// Shares move towards higher ranks, each as one message per part.
pub fn all_gather(plan: &mut Builder, parts: &[Range<usize>]) {
    let (share, output) = (plan.input.len(), plan.output.start);
    plan.copy(plan.input.clone(), output + plan.rank * share);
    for step in 0..plan.ranks - 1 {
        let source = if step == 0 { plan.input.start } else { output + plan.behind(step) * share };
        for part in parts {
            plan.send(plan.rank + 1, shifted(part, source));
            plan.receive(plan.behind(1), shifted(part, output + plan.behind(step + 1) * share));
        }
        plan.end_round();
    }
}

fn chain_piece_bytes(plan: &Builder) -> usize {
    let piece = plan.case.share_bytes().checked_div(CHAIN_FILL_SHARE * plan.ranks.saturating_sub(2));
    1 << piece.unwrap_or(usize::MAX).clamp(LEAST_CHAIN_PIECE_BYTES, CHAIN_PIECE_BYTES).ilog2()
}

/// A pipeline from the root: each rank forwards one piece while it receives the next.
pub fn broadcast(plan: &mut Builder) {
    let place = plan.places_after_root();
    let source = if place == 0 { plan.input.start } else { plan.output.start };
    plan.copy(plan.input.clone(), plan.output.start);
    for piece in pieces(plan.case.share_bytes(), chain_piece_bytes(plan)) {
        if place > 0 {
            plan.receive(plan.behind(1), shifted(&piece, source));
            plan.end_round();
        }
        if place + 1 < plan.ranks {
            plan.send(plan.rank + 1, shifted(&piece, source));
        }
    }
}

/// A pipeline to the root. Partial results alternate between the first two pieces of any scratch.
pub fn reduce(plan: &mut Builder) {
    let (place, input, piece_bytes) = (plan.places_after_root(), plan.input.start, chain_piece_bytes(plan));
    for (index, piece) in pieces(plan.case.share_bytes(), piece_bytes).enumerate() {
        let mut partial = shifted(&piece, input);
        if place + 1 < plan.ranks {
            if place == 0 {
                partial = shifted(&piece, plan.output.start);
            } else if !plan.scratch.is_empty() {
                partial = shifted(&(0..piece.len()), plan.scratch.start + index % 2 * piece_bytes);
            }
            plan.reduce(plan.rank + 1, partial.clone(), input + piece.start);
            plan.end_round();
        }
        if place > 0 {
            plan.send(plan.behind(1), partial);
        }
    }
}
