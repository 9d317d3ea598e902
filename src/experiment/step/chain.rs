//! How long a step's calls take together, given the time of each.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::rc::Rc;

use super::script::{Event, Ranks, Script};
use crate::io::text::distinct;
use crate::model::{Case, Grouping, Pattern, STREAMS};

/// The time until the last call has ended, given each case's. Calls keep the order of their stream and follow the
/// waits before them, and one starts once all its ranks are ready. A rank's calls also share its link, so where every
/// rank makes every call, this is their sum.
pub fn longest_chain(script: &Script, world_size: usize, times: &[f64]) -> f64 {
    let Classes { count, of_case, of_range } = Classes::new(script, world_size);
    // For each class: the end of what it has waited for, of each stream's last call, and of its link's work.
    let (mut due, mut streams, mut links) = (vec![0.0; count], vec![[0.0; STREAMS]; count], vec![0.0; count]);
    let mut calls = Vec::new();
    for event in &script.events {
        match *event {
            Event::Call { case } => {
                let stream = script.cases.items[case].1.stream;
                let ready = of_case[case].iter().map(|&class| f64::max(due[class], streams[class][stream]));
                let start = ready.fold(0.0, f64::max);
                for &class in of_case[case].iter() {
                    streams[class][stream] = start + times[case];
                    links[class] = start.max(links[class]) + times[case];
                }
                calls.push((stream, start + times[case]));
            }
            // A rank that had no part in the call waits only for its own on that stream.
            Event::Wait { rank, call } => {
                let (stream, end) = calls[call];
                of_range[&rank]
                    .iter()
                    .for_each(|&class| due[class] = end.min(streams[class][stream]).max(due[class]));
            }
            Event::Multiply { .. } | Event::Delay { .. } => {}
        }
    }
    links.into_iter().fold(0.0, f64::max)
}

/// Ranks that make the same calls and waits, so that the work grows with the stages and not with the ranks.
struct Classes {
    count: usize,
    of_case: Vec<Rc<[usize]>>,
    of_range: HashMap<Ranks, Rc<[usize]>>,
}

impl Classes {
    fn new(script: &Script, world_size: usize) -> Self {
        let (mut sets, mut numbers) = (Vec::new(), HashMap::new());
        let set_of_case = Vec::from_iter(script.cases.items.iter().map(|(_, case)| {
            let pairs = if let Pattern::Pairs(pairs) = &case.pattern { Some(pairs) } else { None };
            *numbers.entry((case.grouping, pairs)).or_insert_with(|| {
                sets.push(members(case, world_size));
                sets.len() - 1
            })
        }));
        let waits = script
            .events
            .iter()
            .filter_map(|event| if let Event::Wait { rank, .. } = event { Some(*rank) } else { None });
        let (ranges, first_range) = (distinct(waits), sets.len());
        sets.extend(ranges.iter().map(|range| range.within(world_size).collect()));
        let (mut class_of_rank, mut made) = (vec![0; world_size], 1);
        for ranks in &sets {
            let mut split = HashMap::new();
            for &rank in ranks {
                let next = made + split.len();
                class_of_rank[rank] = *split.entry(class_of_rank[rank]).or_insert(next);
            }
            made += split.len();
        }
        let of_set = |ranks: &Vec<usize>| distinct(ranks.iter().map(|&rank| class_of_rank[rank])).into();
        let classes: Vec<Rc<[usize]>> = sets.iter().map(of_set).collect();
        Self {
            count: made,
            of_case: set_of_case.into_iter().map(|set| Rc::clone(&classes[set])).collect(),
            of_range: ranges.into_iter().zip(classes[first_range..].iter().cloned()).collect(),
        }
    }
}

/// The first of the ranks that have most bytes in their calls.
pub fn busiest_rank(script: &Script) -> usize {
    let cases = Vec::from_iter(script.cases.items.iter().map(|(_, case)| case).zip(script.calls_by_case()));
    let first = |case: &Case| case.grouping.world_rank(0, case.pairs().first().map_or(0, |pair| pair.0));
    let sizes = Vec::from_iter(cases.iter().map(|(case, calls)| case.mean_bytes() * *calls as f64));
    let bytes = |rank: usize| {
        cases
            .iter()
            .zip(&sizes)
            .filter(|((case, _), _)| case.involves(rank))
            .map(|(_, bytes)| bytes)
            .sum::<f64>()
    };
    let candidates = distinct(cases.iter().map(|(case, _)| first(case))).into_iter();
    candidates.max_by_key(|&rank| (bytes(rank) as u64, Reverse(rank))).unwrap_or(0)
}

/// The world ranks that take part in a call, each of them once.
fn members(case: &Case, world_size: usize) -> Vec<usize> {
    match (&case.pattern, case.grouping) {
        (Pattern::Pairs(pairs), Grouping::World) => distinct(pairs.iter().flat_map(|&(from, to)| [from, to])),
        (_, Grouping::Listed(groups)) => groups.members().to_vec(),
        _ => (0..world_size).collect(),
    }
}

#[test]
fn stages_work_side_by_side_and_wait_for_each_other() {
    let sum = |ranks| format!("{{ ranks = '{ranks}', collective = 'all_reduce', size = 8 }}");
    let (first, last, send) =
        (sum("0-1"), sum("2-3"), "{ collective = 'sendrecv', size = 8, from = '0-1', to = '2-3' }");
    let text = format!("step = [{first}, {send}, {first}, {last}, {send}, {last}]");
    let script = super::Workload::parse("test", &text).unwrap().script(4).unwrap();
    assert_eq!(longest_chain(&script, 4, &[10.0, 1.0, 30.0]), 10.0 + 1.0 + 30.0 + 1.0 + 30.0);
    assert_eq!(busiest_rank(&script), 0);

    // A message does not wait for a call that runs in the background.
    let [first, last] = [first, last].map(|call| call.replace(" }", ", background = true, stream = 1 }"));
    let script = super::Workload::parse("test", &format!("step = [{first}, {send}, {last}]"))
        .unwrap()
        .script(4)
        .unwrap();
    assert_eq!(longest_chain(&script, 4, &[10.0, 1.0, 30.0]), 1.0 + 30.0);
}
