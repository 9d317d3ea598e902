//! A step as all ranks will play it, whether it came from a workload file or from a trace.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::model::{
    Case, Catalogue, Collective, Error, Grouping, Matmul, MatmulType, Mode, Pattern, Recorded, Result,
    STREAMS, stable_hash,
};
use crate::trace::record::Omission;

/// Each distinct operation holds buffers and a row of the report.
const MOST_DISTINCT_OPERATIONS: usize = 10_000;

/// An operation with the name that a workload file gave it.
pub type Named<T> = (Option<String>, T);

/// Consecutive world ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ranks {
    first: usize,
    end: usize,
}

impl Ranks {
    pub const ALL: Self = Self { first: 0, end: usize::MAX };

    pub fn contains(self, rank: usize) -> bool {
        (self.first..self.end).contains(&rank)
    }

    pub fn within(self, world_size: usize) -> Range<usize> {
        self.first..self.end.min(world_size)
    }
}

impl From<Range<usize>> for Ranks {
    fn from(range: Range<usize>) -> Self {
        Self { first: range.start, end: range.end }
    }
}

impl From<usize> for Ranks {
    fn from(rank: usize) -> Self {
        (rank..rank + 1).into()
    }
}

/// All ranks play their part of one list of events, and wait only for earlier ones. So no list can
/// deadlock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// Starts a collective once the computation and waits before it are done. The calls of one stream
    /// run one at a time.
    Call {
        case: usize,
    },
    /// Holds all later work until the step's `call`th `Call`, counted from 0, is done.
    Wait {
        rank: Ranks,
        call: usize,
    },
    Multiply {
        rank: Ranks,
        matmul: usize,
        count: usize,
    },
    /// Stands for computation that is known only by its length.
    Delay {
        rank: Ranks,
        nanoseconds: u64,
    },
}

#[derive(Debug, Default)]
pub struct Script {
    pub name: String,
    /// The model and the split that the step was built for.
    pub about: Option<String>,
    /// Of all ranks in one step.
    pub tokens: Option<u64>,
    pub cases: Catalogue<Named<Case>>,
    pub matmuls: Catalogue<Named<Matmul>>,
    pub events: Vec<Event>,
    pub omissions: Vec<Omission>,
    /// What the source does not say, and was assumed.
    pub assumptions: Vec<String>,
    pub recorded: Option<Recorded>,
    calls: usize,
}

/// What one rank has running at once.
#[derive(Clone, Copy, Debug, Default)]
pub struct Overlap {
    /// It computes while a call of any stream may be in flight.
    pub any_stream: bool,
    /// It does so during a call of the first stream, whose lane therefore cannot compute too.
    pub first_stream: bool,
    /// Whether it makes calls on each stream.
    streams: [bool; STREAMS],
}

impl Overlap {
    pub fn threads(&self) -> usize {
        1 + usize::from(self.first_stream) + self.streams[1..].iter().filter(|&&is_used| is_used).count()
    }
}

impl Script {
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }

    /// Returns the number by which a `Wait` names this call.
    pub fn call(&mut self, case: usize) -> usize {
        self.events.push(Event::Call { case });
        self.calls += 1;
        self.calls - 1
    }

    pub fn check_size(&self) -> Result<()> {
        if self.cases.items.len() + self.matmuls.items.len() > MOST_DISTINCT_OPERATIONS {
            return Err(Error::usage(format!(
                "{} has over {MOST_DISTINCT_OPERATIONS} distinct operations, which is the limit; replay \
                 fewer steps",
                self.name
            )));
        }
        Ok(())
    }

    pub fn set_matmul_type(&mut self, dtype: MatmulType) {
        self.matmuls.items.iter_mut().for_each(|(_, matmul)| matmul.dtype = dtype);
    }

    /// The events that concern one rank.
    pub fn events_of(&self, own: usize) -> impl Iterator<Item = Event> {
        self.events.iter().copied().filter(move |event| match *event {
            Event::Call { .. } => true,
            Event::Wait { rank, .. } | Event::Multiply { rank, .. } | Event::Delay { rank, .. } => {
                rank.contains(own)
            }
        })
    }

    /// By rank. Without `has_streams`, every call is taken to be on the first stream.
    pub fn overlaps(&self, world_size: usize, has_streams: bool) -> Vec<Overlap> {
        // For each rank and stream, the calls up to the last that it takes part in, and up to the last
        // that it has waited for.
        let (mut own, mut done) = (vec![[0; STREAMS]; world_size], vec![[0; STREAMS]; world_size]);
        let (mut streams, mut overlaps) = (Vec::new(), vec![Overlap::default(); world_size]);
        for &event in &self.events {
            match event {
                Event::Call { case } => {
                    let case = &self.cases.items[case].1;
                    let stream = if has_streams { case.stream } else { 0 };
                    streams.push(stream);
                    let mut join = |rank: usize| {
                        (own[rank][stream], overlaps[rank].streams[stream]) = (streams.len(), true);
                    };
                    match (&case.pattern, case.grouping) {
                        (Pattern::Pairs(pairs), Grouping::World) => {
                            pairs.iter().flat_map(|&(from, to)| [from, to]).for_each(&mut join)
                        }
                        (_, Grouping::Listed(groups)) => groups.members().iter().copied().for_each(&mut join),
                        _ => (0..world_size).for_each(&mut join),
                    }
                }
                Event::Wait { rank, call } => {
                    for rank in rank.within(world_size) {
                        let done = &mut done[rank][streams[call]];
                        *done = (call + 1).max(*done);
                    }
                }
                Event::Multiply { rank, .. } | Event::Delay { rank, .. } => {
                    for rank in rank.within(world_size) {
                        let is_busy = |stream: usize| done[rank][stream] < own[rank][stream];
                        overlaps[rank].first_stream |= is_busy(0);
                        overlaps[rank].any_stream |= (0..STREAMS).any(is_busy);
                    }
                }
            }
        }
        overlaps
    }

    pub fn mode(&self, world_size: usize) -> Mode {
        match (self.cases.items.is_empty(), self.matmuls.items.is_empty() && self.delays() == 0) {
            (true, _) => Mode::Compute,
            (_, true) => Mode::Comms,
            _ if self.overlaps(world_size, true).iter().any(|each| each.any_stream) => Mode::Overlap,
            _ => Mode::CommsCompute,
        }
    }

    /// How often each collective is called in a step.
    pub fn calls_by_case(&self) -> Vec<usize> {
        let mut calls = vec![0; self.cases.items.len()];
        for event in &self.events {
            if let Event::Call { case } = *event {
                calls[case] += 1;
            }
        }
        calls
    }

    /// How often each matmul runs in a step, on the rank that runs it most.
    pub fn calls_by_matmul(&self) -> Vec<usize> {
        self.most_on_any_rank(self.matmuls.items.len(), |event| match event {
            Event::Multiply { rank, matmul, count } => Some((matmul, rank, count)),
            _ => None,
        })
    }

    /// The number of delays on the rank that has most.
    pub fn delays(&self) -> usize {
        self.most_on_any_rank(1, |event| match event {
            Event::Delay { rank, .. } => Some((0, rank, 1)),
            _ => None,
        })[0]
    }

    /// `counted` gives the kind of thing that an event does, its ranks, and how often it does it.
    fn most_on_any_rank(
        &self,
        kinds: usize,
        counted: impl Fn(Event) -> Option<(usize, Ranks, usize)>,
    ) -> Vec<usize> {
        // How each kind's count differs from that of the rank before.
        let mut changes = BTreeMap::new();
        for (kind, Ranks { first, end }, count) in self.events.iter().copied().filter_map(counted) {
            *changes.entry((kind, first)).or_insert(0) += count as isize;
            *changes.entry((kind, end)).or_insert(0) -= count as isize;
        }
        let (mut most, mut count) = (vec![0; kinds], 0);
        for ((kind, _), change) in changes {
            count += change;
            most[kind] = most[kind].max(count as usize);
        }
        most
    }

    /// Equal only for steps that do the same work in the same order. Saved reports are joined on
    /// it, so it must stay the same from release to release.
    pub fn digest(&self) -> String {
        let words = |text: String| text.into_bytes().into_iter().map(usize::from);
        let cases = self.cases.items.iter().flat_map(|(_, case)| {
            let Case { collective, dtype, op, placement, grouping, stream, .. } = case;
            let members = if let Grouping::Listed(groups) = grouping { groups.members() } else { &[] };
            let cells = if *collective == Collective::AllToAllV { case.ranks * case.ranks } else { 0 };
            words(format!("{collective} {dtype} {op} {placement} {grouping};"))
                .chain([case.root, case.ranks, case.count])
                .chain(case.pairs().into_iter().flat_map(|(from, to)| [from, to]))
                .chain((0..cells).map(|cell| case.split(cell / case.ranks, cell % case.ranks)))
                .chain(members.iter().copied())
                .chain((*stream > 0).then_some(*stream))
        });
        let matmuls = self.matmuls.items.iter();
        let matmuls =
            matmuls.flat_map(|(_, Matmul { m, n, k, dtype })| words(format!("{m} {n} {k} {dtype};")));
        let code = |ranks: Ranks| match ranks {
            Ranks::ALL => 0,
            Ranks { first, end } => (end - first - 1) << 32 | (first + 1),
        };
        let events = self.events.iter().flat_map(|&event| match event {
            Event::Call { case } => [0, case, 0, 0],
            Event::Wait { rank, call } => [1, code(rank), call, 0],
            Event::Multiply { rank, matmul, count } => [2, code(rank), matmul, count],
            Event::Delay { rank, nanoseconds } => [3, code(rank), nanoseconds as usize, 0],
        });
        format!("{:016x}", stable_hash(cases.chain(matmuls).chain(events).map(|word| word as u64)))
    }
}
