//! One rank's buffers for a call, and what they must hold afterwards.

use std::ffi::c_void;
use std::ops::Range;

use super::element::Value;
use super::{Call, Element};
use crate::model::Collective::*;

/// The values of a share repeat after this many, so that a large one is only copied. It is prime, so that
/// no library's segments are a multiple of it.
const PERIOD: usize = 509;
/// These bytes before and after a buffer must stay as they are.
const MARGIN: usize = 64;

/// What one share of a buffer holds.
#[derive(Clone, Copy)]
enum Content {
    Blank,
    /// This rank's input, and the number of the share.
    Input(usize, usize),
    /// This share of every rank's input, reduced.
    Reduced(usize),
}
use Content::*;

pub struct Buffer {
    bytes: Vec<u8>,
    expected: Vec<u8>,
    /// A library may use the rest of this range as it likes.
    scratch: Option<(Range<usize>, Range<usize>)>,
    element: Element,
}

/// Each is `None` where the library must not look at it, or is given the marker for "in place".
pub struct Buffers {
    pub send: Option<Buffer>,
    /// A broadcast has only this one.
    pub receive: Option<Buffer>,
}

impl Buffers {
    /// An in-place reduce_scatter leaves its result in share number `result_share`.
    pub fn new(call: &Call, rank: usize, result_share: usize) -> Self {
        let (root, is_root, in_place) = (call.root, rank == call.root, call.is_in_place_on(rank));
        let each = |content: &dyn Fn(usize) -> Content| Vec::from_iter((0..call.ranks).map(content));
        let (one, all) = (vec![Input(rank, 0)], each(&|share| Input(rank, share)));
        let gathered = each(&|from| Input(from, 0));
        let (input, output) = match call.collective {
            AllReduce => (Some(one), Some(vec![Reduced(0)])),
            Reduce => (Some(one), is_root.then(|| vec![Reduced(0)])),
            ReduceScatter => (Some(all), Some(vec![Reduced(rank)])),
            Broadcast => (None, Some(vec![Input(root, 0)])),
            AllGather => (Some(one), Some(gathered)),
            Gather => (Some(one), is_root.then_some(gathered)),
            Scatter => (is_root.then_some(all), (!in_place).then(|| vec![Input(root, rank)])),
            AllToAll => (Some(all), Some(each(&|from| Input(from, rank)))),
            _ => (None, None),
        };
        let [sent, received] = call.shares(rank).map(|share| share.element);
        // No two buffers have the same bytes in their gaps.
        let buffer = |element, side: usize, before: &[Content], after: &[Content]| {
            let lay_out = |contents| lay_out(call, element, 0x80 | (2 * rank + side) as u8, contents);
            Buffer { bytes: lay_out(before), expected: lay_out(after), scratch: None, element }
        };
        let receive = output.map(|after| match (call.collective, input.as_deref().filter(|_| in_place)) {
            (Broadcast, _) if is_root => buffer(received, 1, &after, &after),
            (_, None) => buffer(received, 1, &vec![Blank; after.len()], &after),
            (AllGather | Gather, Some(own)) => {
                buffer(received, 1, &each(&|from| if from == rank { own[0] } else { Blank }), &after)
            }
            (ReduceScatter, Some(own)) => {
                let start = |share: usize| MARGIN + share * call.count as usize * received.extent();
                let scratch =
                    Some((start(0)..start(call.ranks), start(result_share)..start(result_share + 1)));
                let after = each(&|share| if share == result_share { after[0] } else { Blank });
                Buffer { scratch, ..buffer(received, 1, own, &after) }
            }
            (_, Some(own)) => buffer(received, 1, own, &after),
        });
        let input = input.filter(|_| !in_place || call.collective == Scatter);
        Self { send: input.map(|own| buffer(sent, 0, &own, &own)), receive }
    }

    /// Whether the results are right, and the input, the gaps and the margins are untouched.
    pub fn are_right(self) -> bool {
        [self.send, self.receive].into_iter().flatten().all(Buffer::came_out_right)
    }
}

impl Buffer {
    /// There is room here for all the shares of the call.
    pub fn address(&mut self) -> *mut c_void {
        self.bytes.as_mut_ptr().wrapping_add(MARGIN).cast()
    }

    fn came_out_right(mut self) -> bool {
        if let Some((all, result)) = self.scratch {
            for unused in [all.start..result.start, result.end..all.end] {
                self.bytes[unused.clone()].copy_from_slice(&self.expected[unused]);
            }
        }
        // The end of this pair is a C struct's padding, which no program reads.
        if self.element == Element::DoubleAndIndex && self.bytes != self.expected {
            for end in (MARGIN + 16..=self.bytes.len() - MARGIN).step_by(16) {
                self.bytes[end - 4..end].copy_from_slice(&self.expected[end - 4..end]);
            }
        }
        self.bytes == self.expected
    }
}

fn lay_out(call: &Call, element: Element, filler: u8, contents: &[Content]) -> Vec<u8> {
    let (count, extent) = (call.count as usize, element.extent());
    let mut bytes = vec![filler; 2 * MARGIN + contents.len() * count * extent];
    for (share, &content) in bytes[MARGIN..].chunks_mut((count * extent).max(1)).zip(contents) {
        let period = count.min(PERIOD) * extent;
        for (index, slot) in share[..period].chunks_mut(extent).enumerate() {
            value(call, content, index).inspect(|value| element.store(value, slot));
        }
        let (first, rest) = share[..count * extent].split_at_mut(period);
        rest.chunks_mut(period.max(1)).for_each(|copy| copy.copy_from_slice(&first[..copy.len()]));
    }
    bytes
}

fn value(call: &Call, content: Content, index: usize) -> Option<Value> {
    let input = |rank: usize, share: usize| {
        let seed = (rank * call.ranks + share) * PERIOD + index;
        call.data.value(rank, fastrand::Rng::with_seed(seed as u64).u32(..))
    };
    match content {
        Blank => None,
        Input(rank, share) => Some(input(rank, share)),
        Reduced(share) => (0..call.ranks)
            .map(|rank| input(rank, share))
            .reduce(|left, right| call.data.combine(left, right)),
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Data, Ignored};
    use super::*;

    /// An all_reduce on rank 0 of three, which combines the ranks' inputs in this order.
    fn all_reduce(data: Data, order: [usize; 3], copies_gaps: bool) -> bool {
        let (collective, ignored) = (AllReduce, Ignored::Usual);
        let call = Call {
            collective,
            ranks: 3,
            reordered: false,
            root: 0,
            count: 600,
            data,
            in_place: false,
            ignored,
        };
        let [mut first, mut second, mut third] = order.map(|rank| Buffers::new(&call, rank, 0).send.unwrap());
        let mut buffers = Buffers::new(&call, 0, 0);
        let output = buffers.receive.as_mut().unwrap();
        if copies_gaps {
            let inside = MARGIN..third.bytes.len() - MARGIN;
            output.bytes[inside.clone()].copy_from_slice(&third.bytes[inside]);
        }
        let [first, second, third, to] =
            [&mut first, &mut second, &mut third, output].map(|each| each.address().cast::<u8>());
        // SAFETY: each buffer holds 600 elements.
        unsafe {
            data.combine_at(second, third, to, 600);
            data.combine_at(first, to, to, 600);
        }
        buffers.are_right()
    }

    #[test]
    fn only_the_non_commutative_operator_shows_another_order() {
        for &data in Data::ALL {
            assert!(all_reduce(data, [0, 1, 2], false), "{data}");
            assert_eq!(all_reduce(data, [1, 0, 2], false), data != Data::NonCommutative, "{data}");
            assert!(!all_reduce(data, [0, 1, 1], false), "{data}");
        }
    }

    #[test]
    fn a_gap_must_stay_as_it_was_and_padding_need_not() {
        assert!(!all_reduce(Data::Spaced, [0, 1, 2], true) && !all_reduce(Data::Holed, [0, 1, 2], true));
        assert!(all_reduce(Data::MaxLoc, [0, 1, 2], true));
    }
}
