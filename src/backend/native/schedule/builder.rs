//! Collects one rank's steps into a schedule.

use std::ops::Range;

use super::{LocalCopy, Receive, Schedule};
use crate::backend::Algorithm;
use crate::model::{Case, Layout, Part};
use crate::sys::reduce::Reducer;

const SCRATCH_ALIGNMENT: usize = 64;

/// Peers are taken modulo the number of ranks.
pub struct Builder<'a> {
    pub case: &'a Case,
    pub rank: usize,
    pub ranks: usize,
    pub input: Range<usize>,
    pub output: Range<usize>,
    pub scratch: Range<usize>,
    /// Whether messages of no bytes are sent or left out.
    pub sends_empty: bool,
    schedule: Schedule,
}

impl<'a> Builder<'a> {
    pub fn new(case: &'a Case, rank: usize, scratch_bytes: usize) -> Self {
        let layout = case.layout(rank);
        let alignment = if scratch_bytes == 0 { 1 } else { SCRATCH_ALIGNMENT };
        let scratch_start = layout.bytes().next_multiple_of(alignment);
        let scratch = scratch_start..scratch_start + scratch_bytes;
        let Layout { input, output } = layout;
        let schedule = Schedule {
            read_in_place: 0..0,
            collective: case.collective,
            algorithm: Algorithm::default(),
            bytes: scratch.end,
            sends: Vec::new(),
            receives: Vec::new(),
            copies: Vec::new(),
            round_ends: Vec::new(),
            element_bytes: case.dtype.size(),
            reducer: case.reduction().and_then(|op| Reducer::new(case.dtype, op)),
            output: output.clone(),
            ranks: case.ranks,
        };
        Self { case, rank, ranks: case.ranks, input, output, scratch, sends_empty: false, schedule }
    }

    /// The rank this many places before this one.
    pub fn behind(&self, places: usize) -> usize {
        (self.rank + self.ranks - places) % self.ranks
    }

    /// How many places this rank is after the root.
    pub fn places_after_root(&self) -> usize {
        self.behind(self.case.root)
    }

    pub fn send(&mut self, peer: usize, range: Range<usize>) {
        if self.sends_empty || !range.is_empty() {
            self.schedule.sends.push(Part { peer: peer % self.ranks, range });
        }
    }

    pub fn receive(&mut self, peer: usize, range: Range<usize>) {
        self.push_receive(Receive { peer, range, operand: None, swap: false });
    }

    /// Sets `range` to the reduction of the message and the bytes from `operand` on.
    pub fn reduce(&mut self, peer: usize, range: Range<usize>, operand: usize) {
        self.push_receive(Receive { peer, range, operand: Some(operand), swap: false });
    }

    /// Sends `range`, and replaces it with the peer's message or the reduction of the two.
    pub fn swap(&mut self, peer: usize, range: Range<usize>) {
        let operand = self.case.collective.reduces().then_some(range.start);
        self.send(peer, range.clone());
        self.push_receive(Receive { peer, range, operand, swap: true });
    }

    fn push_receive(&mut self, receive: Receive) {
        if self.sends_empty || !receive.range.is_empty() {
            self.schedule.receives.push(Receive { peer: receive.peer % self.ranks, ..receive });
        }
    }

    pub fn copy(&mut self, from: Range<usize>, to: usize) {
        if from.start != to && !from.is_empty() {
            self.schedule.copies.push(LocalCopy { from, to });
        }
    }

    pub fn end_round(&mut self) {
        let Schedule { sends, receives, copies, round_ends, .. } = &mut self.schedule;
        let end = [sends.len(), receives.len(), copies.len()];
        if end != *round_ends.last().unwrap_or(&[0; 3]) {
            round_ends.push(end);
        }
    }

    pub fn build(mut self, algorithm: Algorithm) -> Schedule {
        self.end_round();
        Schedule { algorithm, ..self.schedule }
    }
}
