//! Where a case's data lies on each rank, and where it has to go. All ranges are in bytes.

use std::ops::Range;

use super::Case;
use super::Collective::*;

/// Out of place, the output starts on a page of its own, as a separate allocation would.
const OUTPUT_ALIGNMENT: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Input,
    Output,
}

/// One rank's input and output inside a single allocation. In place they overlap.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    pub input: Range<usize>,
    pub output: Range<usize>,
}

impl Layout {
    pub fn side(&self, side: Side) -> Range<usize> {
        match side {
            Side::Input => self.input.clone(),
            Side::Output => self.output.clone(),
        }
    }

    /// The size of the allocation.
    pub fn bytes(&self) -> usize {
        self.input.end.max(self.output.end)
    }
}

/// What a stretch of output must equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// That rank's input.
    Rank(usize),
    /// The reduction of every rank's input.
    Reduction,
}

/// A stretch of one rank's output, which comes from `input_offset` onwards in its origin.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segment {
    /// Relative to the start of the output.
    pub output: Range<usize>,
    pub origin: Origin,
    pub input_offset: usize,
}

/// One message. Its range is within the allocation that [`Layout`] describes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    pub peer: usize,
    pub range: Range<usize>,
}

/// Messages that may all be in flight at once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Exchange {
    pub sends: Vec<Part>,
    pub receives: Vec<Part>,
}

impl Case {
    /// The bytes in one share or message.
    pub fn share_bytes(&self) -> usize {
        self.count * self.dtype.size()
    }

    /// How many messages lie side by side in a buffer of a stream.
    pub fn message_buffers(&self) -> usize {
        if self.spread { self.window } else { 1 }
    }

    /// The ranks that this one streams from and to.
    fn stream_peers(&self, rank: usize) -> (Option<usize>, Option<usize>) {
        let pairs = self.pairs();
        let source = pairs.iter().find(|pair| pair.1 == rank).map(|pair| pair.0);
        (source, pairs.iter().find(|pair| pair.0 == rank).map(|pair| pair.1))
    }

    /// The messages in a rank's input. The acknowledgement that it sends, one element, follows them.
    fn streamed_bytes(&self, rank: usize) -> usize {
        self.stream_peers(rank).1.map_or(0, |_| self.share_bytes() * self.message_buffers())
    }

    pub fn input_bytes(&self, rank: usize) -> usize {
        let share = self.share_bytes();
        match self.collective {
            Barrier => 0,
            AllReduce | Reduce | AllGather | Gather => share,
            ReduceScatter => share * self.ranks,
            Broadcast | Scatter if rank != self.root => 0,
            Broadcast => share,
            Scatter => share * self.ranks,
            AllToAll | AllToAllV => self.split_offset(rank, self.ranks),
            SendRecv | PingPong | Incast | Multicast => {
                share * usize::from(self.pairs().iter().any(|&(from, _)| from == rank))
            }
            Stream => self.streamed_bytes(rank) + self.stream_peers(rank).0.map_or(0, |_| self.dtype.size()),
        }
    }

    pub fn output_bytes(&self, rank: usize) -> usize {
        self.segments(rank).last().map_or(0, |last| last.output.end)
    }

    /// Where the part for `to` starts in the input of `from`, in an all_to_all or all_to_allv.
    fn split_offset(&self, from: usize, to: usize) -> usize {
        let elements = match self.pattern {
            super::Pattern::Splits(_) => (0..to).map(|peer| self.split(from, peer)).sum(),
            _ => to * self.count,
        };
        elements * self.dtype.size()
    }

    /// In place, the smaller side is the rank's own share of the larger, as in NCCL.
    pub fn layout(&self, rank: usize) -> Layout {
        let (input, output) = (self.input_bytes(rank), self.output_bytes(rank));
        let own_share = rank * self.share_bytes();
        let (input_start, output_start) = match self.in_place() {
            false => (0, input.next_multiple_of(OUTPUT_ALIGNMENT)),
            true if 0 < input && input < output => (own_share, 0),
            true if 0 < output && output < input => (0, own_share),
            true => (0, 0),
        };
        Layout { input: input_start..input_start + input, output: output_start..output_start + output }
    }

    /// The definition of the collective: where each byte of a rank's output comes from, in order.
    pub fn segments(&self, rank: usize) -> Vec<Segment> {
        let share = self.share_bytes();
        let whole = |from| (Origin::Rank(from), 0, share);
        let pieces: Vec<(Origin, usize, usize)> = match self.collective {
            Barrier => Vec::new(),
            Reduce | Gather if rank != self.root => Vec::new(),
            AllReduce | Reduce => vec![(Origin::Reduction, 0, share)],
            ReduceScatter => vec![(Origin::Reduction, rank * share, share)],
            Broadcast => vec![whole(self.root)],
            AllGather | Gather => (0..self.ranks).map(whole).collect(),
            Scatter => vec![(Origin::Rank(self.root), rank * share, share)],
            AllToAll | AllToAllV => (0..self.ranks)
                .map(|from| {
                    let bytes = self.split(from, rank) * self.dtype.size();
                    (Origin::Rank(from), self.split_offset(from, rank), bytes)
                })
                .collect(),
            SendRecv | PingPong | Incast | Multicast => {
                // The destination of a pingpong sends back what it got.
                let echoes = self.collective == PingPong;
                let pairs = self.pairs().into_iter();
                pairs
                    .filter(|&(from, to)| to == rank || (echoes && from == rank))
                    .map(|(from, _)| whole(from))
                    .collect()
            }
            Stream => {
                let (source, destination) = self.stream_peers(rank);
                let messages = source.map(|from| (Origin::Rank(from), 0, self.streamed_bytes(from)));
                let acknowledgement =
                    destination.map(|to| (Origin::Rank(to), self.streamed_bytes(to), self.dtype.size()));
                messages.into_iter().chain(acknowledgement).collect()
            }
        };
        let mut end = 0;
        let place = |(origin, input_offset, bytes)| {
            end += bytes;
            Segment { output: end - bytes..end, origin, input_offset }
        };
        pieces.into_iter().map(place).collect()
    }

    /// A collective that only moves data, as rounds of direct messages; none for a reduction or a
    /// barrier. A rank's message to itself is listed too, and in place its two ranges are equal.
    /// In an in-place all_to_all each receive overlaps the send to the same peer.
    pub fn exchanges(&self, rank: usize) -> Vec<Exchange> {
        let Layout { input, output } = self.layout(rank);
        let share = self.share_bytes();
        let part =
            |peer, offset, bytes| Part { peer, range: input.start + offset..input.start + offset + bytes };
        let everyone = 0..self.ranks;
        let sends = match self.collective {
            AllReduce | Reduce | ReduceScatter | Barrier => return Vec::new(),
            PingPong => return self.ping_pong(rank, input, output),
            Stream => return self.window_then_acknowledgement(rank, input, output),
            Broadcast | Scatter if rank != self.root => Vec::new(),
            Broadcast | AllGather => everyone.map(|to| part(to, 0, share)).collect(),
            Scatter => everyone.map(|to| part(to, to * share, share)).collect(),
            Gather => vec![part(self.root, 0, share)],
            AllToAll | AllToAllV => everyone
                .map(|to| part(to, self.split_offset(rank, to), self.split(rank, to) * self.dtype.size()))
                .collect(),
            SendRecv | Incast | Multicast => {
                let own = self.pairs().into_iter().filter(|&(from, _)| from == rank);
                own.map(|(_, to)| part(to, 0, share)).collect()
            }
        };
        let receive = |segment: Segment| match segment.origin {
            Origin::Rank(peer) => Some(Part {
                peer,
                range: output.start + segment.output.start..output.start + segment.output.end,
            }),
            Origin::Reduction => None,
        };
        vec![Exchange { sends, receives: self.segments(rank).into_iter().filter_map(receive).collect() }]
    }

    fn ping_pong(&self, rank: usize, input: Range<usize>, output: Range<usize>) -> Vec<Exchange> {
        let send = |peer, range| Exchange { sends: vec![Part { peer, range }], receives: Vec::new() };
        let receive = |peer, range| Exchange { sends: Vec::new(), receives: vec![Part { peer, range }] };
        match self.pairs().into_iter().find(|&(from, to)| from == rank || to == rank) {
            Some((from, to)) if from == rank => vec![send(to, input), receive(to, output)],
            Some((from, _)) => vec![receive(from, output.clone()), send(from, output)],
            None => Vec::new(),
        }
    }

    /// Without the acknowledgement, a sender would stop its clock while data was still on its way.
    fn window_then_acknowledgement(
        &self,
        rank: usize,
        input: Range<usize>,
        output: Range<usize>,
    ) -> Vec<Exchange> {
        let (share, (source, destination)) = (self.share_bytes(), self.stream_peers(rank));
        let window = |peer: Option<usize>, side: &Range<usize>| {
            let starts = (0..self.window).map(|index| side.start + index % self.message_buffers() * share);
            starts.filter_map(|start| Some(Part { peer: peer?, range: start..start + share })).collect()
        };
        let last_element = |peer: Option<usize>, side: &Range<usize>| {
            Vec::from_iter(peer.map(|peer| Part { peer, range: side.end - self.dtype.size()..side.end }))
        };
        if source.or(destination).is_none() {
            return Vec::new();
        }
        vec![
            Exchange { sends: window(destination, &input), receives: window(source, &output) },
            Exchange { sends: last_element(source, &input), receives: last_element(destination, &output) },
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Collective, Placement};

    #[test]
    fn in_place_the_smaller_side_is_the_ranks_own_share() {
        let layout = |collective| Case { placement: Placement::In, ..Case::new(collective, 4, 10) }.layout(2);
        assert_eq!(layout(AllGather), Layout { input: 80..120, output: 0..160 });
        assert_eq!(layout(ReduceScatter), Layout { input: 0..160, output: 80..120 });
        assert_eq!(layout(Scatter), Layout { input: 0..0, output: 0..40 });
    }

    #[test]
    fn every_send_has_a_receive_of_its_length() {
        for &collective in Collective::ALL {
            let case = Case { root: 1, ..Case::new(collective, 3, 5) };
            let (mut sent, mut received) = (Vec::new(), Vec::new());
            for rank in 0..3 {
                for round in case.exchanges(rank) {
                    sent.extend(round.sends.iter().map(|part| (rank, part.peer, part.range.len())));
                    received.extend(round.receives.iter().map(|part| (part.peer, rank, part.range.len())));
                }
            }
            sent.sort();
            received.sort();
            assert_eq!(sent, received, "{collective}");
            assert_eq!(sent.is_empty(), collective.reduces() || collective == Barrier);
        }
    }
}
