//! A step as all ranks will play it, whether it came from a workload file or from a trace.

use std::collections::HashMap;
use std::hash::Hash;

use crate::model::{Case, Collective, Error, Matmul, MatmulType, Mode, Pattern, Result, stable_hash};

/// Each distinct operation holds buffers and a row of the report.
const MOST_DISTINCT_OPERATIONS: usize = 10_000;
/// Beyond any buffer, and small enough that sums and products of sizes cannot overflow.
pub const MOST_ELEMENTS: usize = 1 << 36;
const LONGEST_MATRIX_SIDE: usize = 1 << 26;
const MOST_MATMULS_IN_A_ROW: usize = 1_000_000;

/// Distinct values, numbered in order of first use.
#[derive(Debug)]
pub struct Catalogue<T> {
    pub items: Vec<T>,
    numbers: HashMap<T, usize>,
}

impl<T> Default for Catalogue<T> {
    fn default() -> Self {
        Self { items: Vec::new(), numbers: HashMap::new() }
    }
}

impl<T: Clone + Eq + Hash> Catalogue<T> {
    pub fn number(&mut self, item: T) -> usize {
        *self.numbers.entry(item).or_insert_with_key(|item| {
            self.items.push(item.clone());
            self.items.len() - 1
        })
    }
}

/// An operation with the name that a workload file gave it.
pub type Named<T> = (Option<String>, T);

/// A `rank` of `None` means every rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// Starts a collective once the matmuls before it are done. Collectives run one at a time.
    Call {
        case: usize,
    },
    /// Holds later matmuls until the step's `call`th `Call`, counted from 0, is done.
    Wait {
        rank: Option<usize>,
        call: usize,
    },
    Multiply {
        rank: Option<usize>,
        matmul: usize,
        count: usize,
    },
}

/// Entries of a trace that are left out for one reason.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Omission {
    pub operation: String,
    pub reason: String,
}

#[derive(Debug, Default)]
pub struct Script {
    pub name: String,
    pub cases: Catalogue<Named<Case>>,
    pub matmuls: Catalogue<Named<Matmul>>,
    pub events: Vec<Event>,
    pub omissions: Vec<Omission>,
    /// What the source does not say, and was assumed.
    pub assumptions: Vec<String>,
    calls: usize,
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
            Event::Wait { rank, .. } | Event::Multiply { rank, .. } => rank.is_none_or(|rank| rank == own),
        })
    }

    /// By rank: whether it multiplies while a collective of its own may still be running.
    pub fn overlaps(&self, world_size: usize) -> Vec<bool> {
        // Counts of calls: up to the last that a rank takes part in, and up to the last that it has
        // waited for. The final place is for what all ranks do.
        let (mut own, mut done) = (vec![0; world_size + 1], vec![0; world_size + 1]);
        let (all, mut started, mut overlaps) = (world_size, 0, vec![false; world_size]);
        for &event in &self.events {
            match event {
                Event::Call { case } => {
                    started += 1;
                    match &self.cases.items[case].1.pattern {
                        Pattern::Pairs(pairs) => {
                            pairs.iter().for_each(|&(from, to)| (own[from], own[to]) = (started, started));
                        }
                        _ => own[all] = started,
                    }
                }
                Event::Wait { rank, call } => {
                    let done = &mut done[rank.unwrap_or(all)];
                    *done = (call + 1).max(*done);
                }
                Event::Multiply { rank, .. } => {
                    for rank in rank.map_or(0..world_size, |rank| rank..rank + 1) {
                        overlaps[rank] |= done[rank].max(done[all]) < own[rank].max(own[all]);
                    }
                }
            }
        }
        overlaps
    }

    pub fn mode(&self, world_size: usize) -> Mode {
        match (self.cases.items.is_empty(), self.matmuls.items.is_empty()) {
            (true, _) => Mode::Compute,
            (_, true) => Mode::Comms,
            _ if self.overlaps(world_size).contains(&true) => Mode::Overlap,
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
        let mut by_rank = HashMap::new();
        for event in &self.events {
            if let Event::Multiply { rank, matmul, count } = *event {
                *by_rank.entry((rank, matmul)).or_insert(0) += count;
            }
        }
        let mut calls = vec![0; self.matmuls.items.len()];
        by_rank.into_iter().for_each(|((_, matmul), count)| calls[matmul] = count.max(calls[matmul]));
        calls
    }

    /// Equal only for steps that do the same work in the same order. Saved reports are joined on
    /// it, so it must stay the same from release to release.
    pub fn digest(&self) -> String {
        let words = |text: String| text.into_bytes().into_iter().map(usize::from);
        let cases = self.cases.items.iter().flat_map(|(_, case)| {
            let Case { collective, dtype, op, placement, grouping, .. } = case;
            let cells = if *collective == Collective::AllToAllV { case.ranks * case.ranks } else { 0 };
            words(format!("{collective} {dtype} {op} {placement} {grouping};"))
                .chain([case.root, case.ranks, case.count])
                .chain(case.pairs().into_iter().flat_map(|(from, to)| [from, to]))
                .chain((0..cells).map(|cell| case.split(cell / case.ranks, cell % case.ranks)))
        });
        let matmuls = self.matmuls.items.iter();
        let matmuls =
            matmuls.flat_map(|(_, Matmul { m, n, k, dtype })| words(format!("{m} {n} {k} {dtype};")));
        let code = |rank: Option<usize>| rank.map_or(0, |rank| rank + 1);
        let events = self.events.iter().flat_map(|&event| match event {
            Event::Call { case } => [0, case, 0, 0],
            Event::Wait { rank, call } => [1, code(rank), call, 0],
            Event::Multiply { rank, matmul, count } => [2, code(rank), matmul, count],
        });
        format!("{:016x}", stable_hash(cases.chain(matmuls).chain(events).map(|word| word as u64)))
    }
}

/// Checks `count` products of an `m` × `k` and a `k` × `n` matrix.
pub fn checked_matmul([m, k, n]: [usize; 3], dtype: MatmulType, count: usize) -> Result<Matmul, String> {
    if [m, k, n].iter().any(|side| !(1..=LONGEST_MATRIX_SIDE).contains(side)) {
        Err(format!("the sides of a matmul must be from 1 to {LONGEST_MATRIX_SIDE}"))
    } else if !(1..=MOST_MATMULS_IN_A_ROW).contains(&count) {
        Err(format!("the count of a matmul must be from 1 to {MOST_MATMULS_IN_A_ROW}"))
    } else {
        Ok(Matmul { m, n, k, dtype })
    }
}
