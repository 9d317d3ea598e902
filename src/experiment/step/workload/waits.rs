//! Finds the calls that each entry of a workload waits for.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::ops::Range;

use super::item::{Action, Item};
use super::ranks::RankList;
use crate::model::{Error, Result, STREAMS};

/// Of the visits to stretches of ranks. It bounds the work for a file that cuts its ranks very finely.
const MOST_VISITS: usize = 4_000_000;

pub struct Awaited {
    /// Counted from 0 among the step's calls.
    pub call: usize,
    /// Without this, all the ranks of the entry wait.
    pub by: Option<Range<usize>>,
}

/// The named background calls that have not been waited for. Ranks may differ in those, so each stretch
/// of ranks that no entry tells apart has its own.
struct Running<'a> {
    /// Where each stretch starts, and where the last one ends.
    cuts: Vec<usize>,
    calls: Vec<HashMap<&'a str, VecDeque<usize>>>,
    visits: usize,
}

impl Running<'_> {
    fn new(items: &[Item]) -> Self {
        let ranges = items.iter().filter_map(|item| item.ranks.as_ref()).flat_map(RankList::ranges);
        let cuts = ranges.flat_map(|range| [range.start, range.end]).chain([0, usize::MAX]);
        let cuts = Vec::from_iter(BTreeSet::from_iter(cuts));
        Self { calls: vec![HashMap::new(); cuts.len() - 1], cuts, visits: 0 }
    }

    fn stretches(&mut self, item: &Item) -> Result<Vec<usize>> {
        let at = |rank: usize| self.cuts.partition_point(|&cut| cut < rank);
        let stretches: Vec<usize> = match &item.ranks {
            Some(ranks) => ranks.ranges().flat_map(|range| at(range.start)..at(range.end)).collect(),
            None => (0..self.calls.len()).collect(),
        };
        self.visits += stretches.len();
        if self.visits > MOST_VISITS {
            return Err(Error::usage(format!(
                "{}: the background calls and waits cover over {MOST_VISITS} ranges of ranks in all, which is \
                 the limit; lower a `repeat`",
                item.place
            )));
        }
        Ok(stretches)
    }

    /// Takes each rank's oldest call of this name.
    fn take(&mut self, item: &Item, name: &str) -> Result<Vec<Awaited>> {
        let mut awaited = Vec::new();
        for stretch in self.stretches(item)? {
            let Some(call) = self.calls[stretch].get_mut(name).and_then(VecDeque::pop_front) else {
                continue;
            };
            let (first, end) = (self.cuts[stretch], self.cuts[stretch + 1]);
            match awaited.last_mut() {
                Some(Awaited { call: last, by: Some(by) }) if (*last, by.end) == (call, first) => {
                    by.end = end
                }
                _ => awaited.push(Awaited { call, by: Some(first..end) }),
            }
        }
        if awaited.is_empty() {
            let cause = format!("no collective named {name:?} is running in the background");
            return Err(Error::usage(format!("{}: {cause}", item.place)));
        }
        Ok(awaited)
    }
}

/// For each position of `order`, which indexes `items`.
pub fn of(items: &[Item], order: &[usize]) -> Result<Vec<Vec<Awaited>>> {
    let (mut running, mut calls, mut last_of_stream) = (Running::new(items), 0usize, [None; STREAMS]);
    let by_all = |call| Awaited { call, by: None };
    let waits = order.iter().map(|&index| &items[index]).map(|item| match &item.action {
        Action::Call(call) => {
            last_of_stream[call.stream] = Some(calls);
            if let Some(name) = item.name.as_deref().filter(|_| call.background) {
                for stretch in running.stretches(item)? {
                    running.calls[stretch].entry(name).or_default().push_back(calls);
                }
            }
            calls += 1;
            Ok(Vec::from_iter((!call.background).then(|| by_all(calls - 1))))
        }
        Action::Wait(name) if name == "all" => {
            running.stretches(item)?.into_iter().for_each(|stretch| running.calls[stretch] = HashMap::new());
            Ok(last_of_stream.into_iter().flatten().map(by_all).collect())
        }
        Action::Wait(name) => running.take(item, name),
        Action::Multiply(..) | Action::Delay(_) => Ok(Vec::new()),
    });
    waits.collect()
}
