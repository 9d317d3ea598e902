//! Collective algorithms as data. A [`Schedule`] is one rank's part in one case: rounds of messages
//! and copies over byte ranges of a single allocation, which is the case's layout and then scratch.

mod bruck;
mod builder;
mod choice;
mod direct;
mod doubling;
mod gloo;
mod ring;
#[cfg(test)]
pub mod simulation;
mod tree;

use std::ops::Range;

pub use choice::{Chooser, ScheduleKind};

use crate::backend::Algorithm;
use crate::model::{Collective, Part};
use crate::sys::cache::{copy_past_cache, make_past_cache};
use crate::sys::reduce::Reducer;

/// A message to take in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Receive {
    pub peer: usize,
    pub range: Range<usize>,
    /// Where the local operand starts, if the message is reduced. It may be `range` itself.
    pub operand: Option<usize>,
    /// `range` is also the round's only send to `peer`, so no byte may land before it has left.
    pub swap: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LocalCopy {
    pub from: Range<usize>,
    pub to: usize,
}

/// Work that may all be in flight at once, and is finished before the next round starts. Apart
/// from swaps, nothing in it writes what anything else in it reads or writes. Messages between two
/// ranks match in order. An empty message is a signal, and must arrive too.
#[derive(Clone, Copy, Debug)]
pub struct Round<'a> {
    pub sends: &'a [Part],
    pub receives: &'a [Receive],
    pub copies: &'a [LocalCopy],
}

pub struct Schedule {
    pub collective: Collective,
    pub algorithm: Algorithm,
    /// The size of the allocation, scratch included.
    pub bytes: usize,
    /// These three lists hold the work of every round, in order.
    pub sends: Vec<Part>,
    pub receives: Vec<Receive>,
    copies: Vec<LocalCopy>,
    /// Where each round ends in those three lists.
    round_ends: Vec<[usize; 3]>,
    pub element_bytes: usize,
    /// There is a reducer if the collective reduces.
    pub reducer: Option<Reducer>,
    /// The lengths of message that a sender offers to be read from its buffer, unless they are swaps.
    /// The transport sets this, alike on every rank.
    pub read_in_place: Range<usize>,
    output: Range<usize>,
    ranks: usize,
}

impl Schedule {
    pub fn rounds(&self) -> impl Iterator<Item = Round<'_>> {
        self.round_ends.iter().scan([0; 3], |previous, &end| {
            let start = std::mem::replace(previous, end);
            Some(Round {
                sends: &self.sends[start[0]..end[0]],
                receives: &self.receives[start[1]..end[1]],
                copies: &self.copies[start[2]..end[2]],
            })
        })
    }

    /// Renumbers the peers, as from a group's ranks to the world's.
    pub fn map_peers(&mut self, map: impl Fn(usize) -> usize) {
        self.sends.iter_mut().for_each(|send| send.peer = map(send.peer));
        self.receives.iter_mut().for_each(|receive| receive.peer = map(receive.peer));
    }

    /// Stores or reduces `bytes`, which start at `offset` in the message. A reduction takes whole
    /// elements only.
    #[inline]
    pub fn deliver(&self, receive: &Receive, offset: usize, bytes: &[u8], memory: &mut [u8]) {
        let piece = |start: usize| start + offset..start + offset + bytes.len();
        let target = piece(receive.range.start);
        match receive.operand.zip(self.reducer.as_ref()) {
            None => memory[target].copy_from_slice(bytes),
            Some((operand, reducer)) if operand == receive.range.start => {
                reducer.combine(&mut memory[target], bytes);
            }
            Some((operand, reducer)) => {
                let both = memory.get_disjoint_mut([target, piece(operand)]);
                let [target, operand] = both.expect("an operand is its target or lies apart from it");
                reducer.combine_into(target, operand, bytes);
            }
        }
    }

    /// Delivers with streaming stores, unless the target is being read anyway.
    pub fn deliver_past_cache(&self, receive: &Receive, offset: usize, bytes: &[u8], memory: &mut [u8]) {
        let piece = |start: usize| start + offset..start + offset + bytes.len();
        let target = piece(receive.range.start);
        match receive.operand.zip(self.reducer.as_ref()) {
            None if !receive.swap => copy_past_cache(&mut memory[target], bytes),
            Some((operand, reducer)) if operand != receive.range.start => {
                let both = memory.get_disjoint_mut([target, piece(operand)]);
                let [target, operand] = both.expect("an operand is its target or lies apart from it");
                make_past_cache(target, |start, sum| {
                    let part = start..start + sum.len();
                    reducer.combine_into(sum, &operand[part.clone()], &bytes[part]);
                });
            }
            _ => self.deliver(receive, offset, bytes, memory),
        }
    }

    /// What is left to do after the last round: the division of an average.
    #[inline]
    pub fn finish(&self, memory: &mut [u8]) {
        if let Some(reducer) = &self.reducer {
            reducer.finish(&mut memory[self.output.clone()], self.ranks);
        }
    }
}

/// `range`, counted from `start`.
fn shifted(range: &Range<usize>, start: usize) -> Range<usize> {
    start + range.start..start + range.end
}

/// `0..bytes` in pieces of at most `size`.
fn pieces(bytes: usize, size: usize) -> impl Iterator<Item = Range<usize>> {
    (0..bytes).step_by(size).map(move |start| start..bytes.min(start + size))
}

/// 1, 2, 4 and so on, below `limit`.
fn distances(limit: usize) -> impl DoubleEndedIterator<Item = usize> {
    (0..limit.next_power_of_two().ilog2()).map(|bit| 1 << bit)
}
