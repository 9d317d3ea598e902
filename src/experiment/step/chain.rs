//! How long a step's calls take together, given the time of each.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::rc::Rc;

use super::script::{Event, Ranks, Script};
use crate::io::text::distinct;
use crate::model::{Case, Grouping, Pattern, STREAMS};

/// The time until the last call has ended, given each case's. Calls keep the order of their stream and follow the
/// waits before them, and one starts once all its ranks are ready. A rank's calls also share its link, so where every
/// rank makes every call, this is their sum. The sender of a message of up to `buffered_bytes` goes on at once.
pub fn longest_chain(script: &Script, world_size: usize, times: &[f64], buffered_bytes: u64) -> f64 {
    let Classes { count, of_case, of_range } = Classes::new(script, world_size);
    let (mut clocks, mut calls) = (vec![Clocks::default(); count], Vec::new());
    for event in &script.events {
        match *event {
            Event::Call { case: number } => {
                let (case, [senders, receivers]) = (&script.cases.items[number].1, &of_case[number]);
                let ready = |&class: &usize| clocks[class].due.max(clocks[class].streams[case.stream]);
                let start = senders.iter().chain(receivers.iter()).map(ready).fold(0.0, f64::max);
                let is_message = matches!(case.pattern, Pattern::Pairs(_));
                let queued = senders.iter().filter(|_| is_message).map(|&class| clocks[class].messages);
                let end = queued.fold(start, f64::max) + times[number];
                let sent = if is_message && case.bytes() <= buffered_bytes { start } else { end };
                for (side, classes) in [senders, receivers].into_iter().enumerate() {
                    for &class in classes.iter() {
                        let own = &mut clocks[class];
                        own.streams[case.stream] = [sent, end][side];
                        own.link[side] = start.max(own.link[side]) + times[number];
                        own.messages = if is_message && side == 0 { end } else { own.messages };
                    }
                }
                calls.push((case.stream, end));
            }
            // A rank that had no part in the call waits only for its own on that stream.
            Event::Wait { rank, call } => {
                let (stream, end) = calls[call];
                for &class in of_range[&rank].iter() {
                    clocks[class].due = end.min(clocks[class].streams[stream]).max(clocks[class].due);
                }
            }
            Event::Multiply { .. } | Event::Delay { .. } => {}
        }
    }
    clocks.into_iter().flat_map(|own| own.link.into_iter().chain(own.streams)).fold(0.0, f64::max)
}

/// Each is the time at which something of one class of ranks ends.
#[derive(Clone, Copy, Default)]
struct Clocks {
    /// All that it has waited for.
    due: f64,
    streams: [f64; STREAMS],
    /// The work of its link, outwards and inwards.
    link: [f64; 2],
    /// The messages that it has sent.
    messages: f64,
}

/// Ranks that make the same calls and waits, so that the work grows with the stages and not with the ranks.
struct Classes {
    count: usize,
    /// Those that send, and those that receive.
    of_case: Vec<[Rc<[usize]>; 2]>,
    of_range: HashMap<Ranks, Rc<[usize]>>,
}

impl Classes {
    fn new(script: &Script, world_size: usize) -> Self {
        let (mut sets, mut numbers) = (Vec::new(), HashMap::new());
        let set_of_case = Vec::from_iter(script.cases.items.iter().map(|(_, case)| {
            let pairs = if let Pattern::Pairs(pairs) = &case.pattern { Some(pairs) } else { None };
            *numbers.entry((case.grouping, pairs)).or_insert_with(|| {
                sets.extend(members(case, world_size));
                sets.len() - 2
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
            of_case: set_of_case
                .into_iter()
                .map(|set| [set, set + 1].map(|side| Rc::clone(&classes[side])))
                .collect(),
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

/// The world ranks that send in a call, and those that receive, each of them once.
fn members(case: &Case, world_size: usize) -> [Vec<usize>; 2] {
    [0, 1].map(|side| match (&case.pattern, case.grouping) {
        (Pattern::Pairs(pairs), Grouping::World) => {
            distinct(pairs.iter().map(|&(from, to)| [from, to][side]))
        }
        (_, Grouping::Listed(groups)) => groups.members().to_vec(),
        _ => (0..world_size).collect(),
    })
}

#[test]
fn stages_work_side_by_side_and_wait_for_each_other() {
    let sum = |ranks| format!("{{ ranks = '{ranks}', collective = 'all_reduce', size = 8 }}");
    let (first, last, send) =
        (sum("0-1"), sum("2-3"), "{ collective = 'sendrecv', size = 8, from = '0-1', to = '2-3' }");
    let text = format!("step = [{first}, {send}, {first}, {last}, {send}, {last}]");
    let script = super::Workload::parse("test", &text).unwrap().script(4).unwrap();
    assert_eq!(longest_chain(&script, 4, &[10.0, 1.0, 30.0], 0), 10.0 + 1.0 + 30.0 + 1.0 + 30.0);
    assert_eq!(busiest_rank(&script), 0);

    // A message does not wait for a call that runs in the background.
    let [first, last] = [first, last].map(|call| call.replace(" }", ", background = true, stream = 1 }"));
    let script = super::Workload::parse("test", &format!("step = [{first}, {send}, {last}]"))
        .unwrap()
        .script(4)
        .unwrap();
    assert_eq!(longest_chain(&script, 4, &[10.0, 1.0, 30.0], 0), 1.0 + 30.0);
}

#[test]
fn a_rank_can_receive_while_a_buffer_holds_what_it_sent() {
    let send =
        |from: usize| format!("{{ collective = 'sendrecv', size = 8, from = {from}, to = {} }}", from + 1);
    let text = format!("step = [{{ repeat = 2, step = [{}, {}] }}]", send(0), send(1));
    let script = super::Workload::parse("test", &text).unwrap().script(3).unwrap();
    assert_eq!([0, 8].map(|buffered| longest_chain(&script, 3, &[5.0, 5.0], buffered)), [20.0, 15.0]);
}
