//! The NCCL calls that make up a case on one rank.

use std::ops::Range;

use crate::backend::Algorithm;
use crate::model::Collective::*;
use crate::model::{Case, DType, Exchange, Layout, Part, Placement, ReduceOp, Result};
use crate::sys::cuda::nccl::{CollectiveArguments, Communicator, Version};
use crate::sys::cuda::{Buffer, Stream};

#[derive(Debug, PartialEq, Eq)]
enum Action {
    Copy { source: Range<usize>, offset: usize },
    Collective(CollectiveArguments),
    Exchange(Exchange),
}

pub struct CallSequence {
    actions: Vec<Action>,
    dtype: DType,
    pub layout: Layout,
    /// The size of the allocation, with its scratch space.
    pub bytes: usize,
    pub algorithm: Algorithm,
}

impl CallSequence {
    /// With registered memory NCCL finds a peer's buffers by the offsets of the rank's own, so the
    /// ranks must then be `alike`: each has room for both sides, as if it were the root.
    pub fn new(case: &Case, rank: usize, version: Version, alike: bool) -> Self {
        match case.collective {
            Barrier => {
                let sum = Case { grouping: case.grouping, ..Case::new(AllReduce, case.ranks, 1) };
                let algorithm = Algorithm::composed("ncclAllReduce of one element");
                Self { layout: case.layout(rank), algorithm, ..Self::new(&sum, rank, version, alike) }
            }
            // NCCL's messages would overwrite data that has not been sent yet. So this runs out of
            // place, with the two sides swapped, from a copy of the input.
            AllToAll if case.in_place() => {
                let apart = Case { placement: Placement::Out, ..case.clone() };
                let Layout { input: data, output: copy } = apart.layout(rank);
                let swapped = Layout { input: copy.clone(), output: data.clone() };
                let mut calls = Self::over(&apart, rank, version, swapped);
                calls.actions.insert(0, Action::Copy { source: data, offset: copy.start });
                let algorithm = Algorithm::composed(format!("a copy, then {}", calls.algorithm.name));
                Self { layout: case.layout(rank), algorithm, ..calls }
            }
            _ if alike && function_name(case, version).is_some() => {
                let (own, as_root) = (case.layout(rank), Case { root: rank, ..case.clone() }.layout(rank));
                let moved = |own: Range<usize>, to: &Range<usize>| to.start..to.start + own.len();
                let layout = Layout {
                    input: moved(own.input, &as_root.input),
                    output: moved(own.output, &as_root.output),
                };
                Self { layout, ..Self::over(case, rank, version, as_root) }
            }
            _ => Self::over(case, rank, version, case.layout(rank)),
        }
    }

    /// Has a sum multiply its inputs first, with an operator of the communicator's own.
    pub fn premultiplied(mut self, is_on: bool) -> Self {
        for action in &mut self.actions {
            if let Action::Collective(arguments) = action {
                arguments.premultiplied = is_on && arguments.collective.reduces();
            }
        }
        self
    }

    /// An all_gather in which a rank trades all that it has with one neighbour after another. The number
    /// of ranks must be a power of two.
    pub fn hypercube(case: &Case, rank: usize) -> Self {
        let (layout, share) = (case.layout(rank), case.share_bytes());
        let held = |holder: usize, shares: usize| {
            let start = layout.output.start + holder / shares * shares * share;
            start..start + shares * share
        };
        let copy = Action::Copy { source: layout.input.clone(), offset: held(rank, 1).start };
        let trades = (0..case.ranks.ilog2()).map(|dimension| {
            let (shares, peer) = (1 << dimension, rank ^ (1 << dimension));
            let [sends, receives] =
                [rank, peer].map(|holder| vec![Part { peer, range: held(holder, shares) }]);
            Action::Exchange(Exchange { sends, receives })
        });
        let actions = Vec::from_iter((!case.in_place()).then_some(copy).into_iter().chain(trades));
        let algorithm = Algorithm::composed("ncclSend/ncclRecv along a hypercube");
        Self { actions, dtype: case.dtype, bytes: layout.bytes(), layout, algorithm }
    }

    /// Rounds of messages that belong to no case, in a buffer of this many bytes.
    pub fn of_messages(rounds: Vec<Exchange>, bytes: usize) -> Self {
        let (actions, layout) =
            (rounds.into_iter().map(Action::Exchange).collect(), Layout { input: 0..0, output: 0..0 });
        Self { actions, dtype: DType::UInt8, layout, bytes, algorithm: Algorithm::default() }
    }

    /// Makes the calls of the case, with its input and output moved to `layout`.
    fn over(case: &Case, rank: usize, version: Version, layout: Layout) -> Self {
        let (algorithm, actions) = match function_name(case, version) {
            Some(name) => (Algorithm::single(name), vec![Action::Collective(arguments(case, &layout))]),
            None if case.collective.is_point_to_point() => {
                (Algorithm::single("ncclSend/ncclRecv"), exchanges(case, rank, &layout))
            }
            None => (Algorithm::composed("grouped ncclSend/ncclRecv"), exchanges(case, rank, &layout)),
        };
        Self { actions, dtype: case.dtype, bytes: layout.bytes(), layout, algorithm }
    }

    pub fn enqueue(&self, communicator: &Communicator, buffer: &Buffer, stream: &Stream) -> Result<()> {
        self.actions.iter().try_for_each(|action| match action {
            Action::Copy { source, offset } => buffer.copy_within(source.clone(), *offset, stream),
            Action::Collective(arguments) => communicator.enqueue(arguments, buffer, stream),
            Action::Exchange(exchange) => communicator.exchange(exchange, self.dtype, buffer, stream),
        })
    }
}

fn function_name(case: &Case, version: Version) -> Option<&'static str> {
    let recent = version >= Version::ALL_TO_ALL;
    match case.collective {
        AllReduce => Some("ncclAllReduce"),
        Reduce => Some("ncclReduce"),
        Broadcast => Some("ncclBroadcast"),
        AllGather => Some("ncclAllGather"),
        ReduceScatter => Some("ncclReduceScatter"),
        AllToAll if recent => Some("ncclAlltoAll"),
        Gather if recent => Some("ncclGather"),
        Scatter if recent => Some("ncclScatter"),
        _ => None,
    }
}

fn arguments(case: &Case, Layout { input, output }: &Layout) -> CollectiveArguments {
    // NCCL ignores the side that a rank lacks, but may check that it points to the GPU.
    let start =
        |side: &Range<usize>, other: &Range<usize>| if side.is_empty() { other.start } else { side.start };
    CollectiveArguments {
        collective: case.collective,
        dtype: case.dtype,
        op: case.reduction().unwrap_or(ReduceOp::Sum),
        premultiplied: false,
        root: case.root,
        count: case.count,
        input: start(input, output),
        output: start(output, input),
    }
}

fn exchanges(case: &Case, rank: usize, layout: &Layout) -> Vec<Action> {
    let usual = case.layout(rank);
    let own = |parts: &[Part]| parts.iter().find(|part| part.peer == rank).map(|part| part.range.clone());
    let action = |Exchange { sends, receives }| {
        let already_in_place = own(&sends) == own(&receives);
        let keep = |parts: Vec<Part>, from: usize, to: usize| {
            let needed = |part: &Part| !(part.range.is_empty() || (already_in_place && part.peer == rank));
            let moved =
                |Part { peer, range }| Part { peer, range: range.start + to - from..range.end + to - from };
            parts.into_iter().filter(needed).map(moved).collect()
        };
        Action::Exchange(Exchange {
            sends: keep(sends, usual.input.start, layout.input.start),
            receives: keep(receives, usual.output.start, layout.output.start),
        })
    };
    case.exchanges(rank).into_iter().map(action).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_in_place_all_to_all_sends_from_a_copy() {
        let case = Case { placement: Placement::In, ..Case::new(AllToAll, 2, 1) };
        let calls = CallSequence::new(&case, 0, Version::OLDEST, false);
        let parts =
            |start| [0, 1].map(|peer| Part { peer, range: start + 4 * peer..start + 4 * peer + 4 }).into();
        let exchange = Exchange { sends: parts(4096), receives: parts(0) };
        assert_eq!(calls.actions, [Action::Copy { source: 0..8, offset: 4096 }, Action::Exchange(exchange)]);
        assert_eq!((calls.bytes, calls.layout), (4104, case.layout(0)));
        assert_eq!(calls.algorithm.to_string(), "composed: a copy, then grouped ncclSend/ncclRecv");
    }

    #[test]
    fn a_root_does_not_send_itself_a_share_that_is_in_place() {
        let case = Case { placement: Placement::In, ..Case::new(Gather, 2, 1) };
        let exchange = Exchange { sends: Vec::new(), receives: vec![Part { peer: 1, range: 4..8 }] };
        assert_eq!(CallSequence::new(&case, 0, Version::OLDEST, false).actions, [Action::Exchange(exchange)]);
    }
}
