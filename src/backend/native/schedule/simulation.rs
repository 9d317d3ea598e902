//! Steps every rank's schedule on one thread, where a send completes only once its receive is
//! posted. That exposes deadlocks which socket buffers would hide.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::{Chooser, Receive, Round, Schedule, ScheduleKind};
use crate::model::{Case, Collective, DType, Origin, Pattern, Placement, ReduceOp, Splits};

const ELEMENT: usize = size_of::<u64>();

/// Differs by rank and position, so that a wrapping sum shows lost, doubled and misplaced data.
fn input_element(rank: usize, index: usize) -> u64 {
    let mixed = ((rank as u64) << 40 | (index as u64 + 1)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (mixed ^ mixed >> 29).wrapping_mul(0xBF58_476D_1CE4_E5B9)
}

fn to_bytes(elements: impl Iterator<Item = u64>) -> Vec<u8> {
    bytemuck::cast_slice(&elements.collect::<Vec<_>>()).to_vec()
}

/// The inputs of a uint64 sum or average, and the outputs that they must give.
pub struct Oracle<'a> {
    case: &'a Case,
    inputs: Vec<Vec<u8>>,
    reduction: Vec<u8>,
}

impl<'a> Oracle<'a> {
    pub fn new(case: &'a Case) -> Self {
        let indices = |rank| 0..case.input_bytes(rank) / ELEMENT;
        let input = |rank| to_bytes(indices(rank).map(|index| input_element(rank, index)));
        let divisor = if case.op == ReduceOp::Avg { case.ranks as u64 } else { 1 };
        let sum = |index| (0..case.ranks).map(|rank| input_element(rank, index)).fold(0, u64::wrapping_add);
        let reduction = case.reduction().map(|_| to_bytes(indices(0).map(|index| sum(index) / divisor)));
        Self { case, inputs: (0..case.ranks).map(input).collect(), reduction: reduction.unwrap_or_default() }
    }

    pub fn load(&self, rank: usize, memory: &mut [u8]) {
        memory.fill(0xAB);
        memory[self.case.layout(rank).input].copy_from_slice(&self.inputs[rank]);
    }

    pub fn is_right(&self, rank: usize, memory: &[u8]) -> bool {
        let layout = self.case.layout(rank);
        let input_is_kept = self.case.in_place() || memory[layout.input] == self.inputs[rank];
        let output = &memory[layout.output];
        input_is_kept
            && self.case.segments(rank).into_iter().all(|segment| {
                let origin = match segment.origin {
                    Origin::Rank(from) => &self.inputs[from],
                    Origin::Reduction => &self.reduction,
                };
                origin[segment.input_offset..][..segment.output.len()] == output[segment.output]
            })
    }
}

/// Each collective in each placement, with a seeded root, operator and uneven splits.
pub fn cases(ranks: usize, count: usize) -> Vec<Case> {
    let mut random = fastrand::Rng::with_seed((ranks + 1000 * count) as u64);
    let mut cases = Vec::new();
    for &collective in Collective::ALL {
        for &placement in Placement::ALL {
            let mut case = Case { dtype: DType::UInt64, placement, ..Case::new(collective, ranks, count) };
            case.root = random.usize(..ranks);
            case.op = if random.bool() { ReduceOp::Sum } else { ReduceOp::Avg };
            if collective == Collective::Stream {
                (case.window, case.spread) = (3, true);
            }
            if collective == Collective::AllToAllV {
                let splits = Splits::from_fn(ranks, String::new(), |_, _| random.usize(..=count));
                case.pattern = Pattern::Splits(Arc::new(splits));
            }
            cases.push(case);
        }
    }
    cases.retain(|case| case.undefined().is_none());
    cases
}

/// Every algorithm that can run the case.
pub fn algorithms(case: &Case) -> impl Iterator<Item = Chooser> {
    let forced = ScheduleKind::ALL.iter().map(|&algorithm| Chooser::Forced(algorithm));
    forced.filter(|chooser| chooser.declines(case).is_none())
}

/// Whether anything in the round writes what something else in it reads or writes.
fn has_hazard(round: Round) -> bool {
    let shifted = |start: usize, like: &Range<usize>| start..start + like.len();
    let mut reads: Vec<_> = round.copies.iter().map(|copy| copy.from.clone()).collect();
    let mut writes: Vec<_> = round.copies.iter().map(|copy| shifted(copy.to, &copy.from)).collect();
    let mut swaps = Vec::new();
    for receive in round.receives {
        writes.push(receive.range.clone());
        let operand = receive.operand.filter(|&operand| operand != receive.range.start);
        reads.extend(operand.map(|operand| shifted(operand, &receive.range)));
        swaps.extend(receive.swap.then_some(receive));
    }
    swaps.sort_by_key(|swap| swap.peer);
    let mut swapped = 0;
    for send in round.sends {
        match swaps.binary_search_by_key(&send.peer, |swap| swap.peer) {
            Ok(index) if swaps[index].range == send.range => swapped += 1,
            Ok(_) => return true,
            Err(_) => reads.push(send.range.clone()),
        }
    }
    writes.retain(|write| !write.is_empty());
    writes.sort_by_key(|write| write.start);
    let is_written = |read: &Range<usize>| {
        let next = writes.get(writes.partition_point(|write| write.end <= read.start));
        !read.is_empty() && next.is_some_and(|write| write.start < read.end)
    };
    swapped != swaps.len()
        || writes.windows(2).any(|pair| pair[0].end > pair[1].start)
        || reads.iter().any(is_written)
}

/// The messages from one rank to another that only one side has posted.
#[derive(Default)]
struct Unmatched<'a> {
    sent: VecDeque<Vec<u8>>,
    awaited: VecDeque<&'a Receive>,
}

fn simulate(case: &Case, schedules: &[Schedule]) -> Result<(), &'static str> {
    let (ranks, oracle) = (case.ranks, Oracle::new(case));
    let mut memories: Vec<_> = schedules.iter().map(|schedule| vec![0; schedule.bytes]).collect();
    memories.iter_mut().enumerate().for_each(|(rank, memory)| oracle.load(rank, memory));
    let mut rounds: Vec<_> = schedules.iter().map(Schedule::rounds).collect();
    let mut unmatched: Vec<Unmatched> = (0..ranks * ranks).map(|_| Unmatched::default()).collect();
    let (mut unfinished, mut ready) = (vec![0; ranks], Vec::from_iter(0..ranks));
    // The ranks that each one has heard from, directly or not.
    let mut heard: Vec<u128> = (0..ranks).map(|rank| 1 << (rank % 128)).collect();
    while let Some(rank) = ready.pop() {
        let Some(round) = rounds[rank].next() else { continue };
        if has_hazard(round) {
            return Err("writes to a range in flight");
        }
        round.copies.iter().for_each(|copy| memories[rank].copy_within(copy.from.clone(), copy.to));
        for send in round.sends {
            let message = [&heard[rank].to_le_bytes(), &memories[rank][send.range.clone()]].concat();
            unmatched[rank * ranks + send.peer].sent.push_back(message);
        }
        round.receives.iter().for_each(|each| unmatched[each.peer * ranks + rank].awaited.push_back(each));
        unfinished[rank] = round.sends.len() + round.receives.len();
        ready.extend((unfinished[rank] == 0).then_some(rank));

        let outward = round.sends.iter().map(|send| (rank, send.peer));
        for (from, to) in outward.chain(round.receives.iter().map(|receive| (receive.peer, rank))) {
            let Unmatched { sent, awaited } = &mut unmatched[from * ranks + to];
            let matched = sent.len().min(awaited.len());
            for (message, receive) in sent.drain(..matched).zip(awaited.drain(..matched)) {
                let (news, bytes) = message.split_first_chunk().unwrap();
                if from == to || bytes.len() != receive.range.len() {
                    return Err("mismatched message");
                }
                heard[to] |= u128::from_le_bytes(*news);
                schedules[to].deliver(receive, 0, bytes, &mut memories[to]);
                for end in [from, to] {
                    unfinished[end] -= 1;
                    ready.extend((unfinished[end] == 0).then_some(end));
                }
            }
        }
    }
    schedules.iter().zip(&mut memories).for_each(|(schedule, memory)| schedule.finish(memory));
    let heard_from_all = heard.iter().all(|each| each.count_ones() as usize == ranks.min(128));
    if unfinished.iter().any(|&count| count > 0) {
        Err("deadlock")
    } else if case.collective.synchronises() && !heard_from_all {
        Err("finishes before every rank has started")
    } else if !(0..ranks).all(|rank| oracle.is_right(rank, &memories[rank])) {
        Err("wrong data")
    } else {
        Ok(())
    }
}

fn schedules(chooser: Chooser, case: &Case) -> Vec<Schedule> {
    (0..case.ranks).map(|rank| chooser.schedule(case, rank).unwrap()).collect()
}

fn check(cases: impl IntoIterator<Item = Case>) {
    for case in cases {
        for chooser in algorithms(&case).chain([Chooser::Gloo]) {
            let (ranks, root, placement) = (case.ranks, case.root, case.placement);
            let outcome = simulate(&case, &schedules(chooser, &case));
            assert_eq!(outcome, Ok(()), "{chooser:?}: {case} {placement} on {ranks} ranks from {root}");
        }
    }
}

#[test]
fn every_schedule_is_right_at_1_to_33_ranks() {
    check((1..=33).flat_map(|ranks| cases(ranks, 1 + ranks * 7 % 10)));
}

#[test]
fn every_schedule_is_right_for_every_root_and_awkward_count() {
    for (ranks, count) in (1..=6).flat_map(|ranks| [1, 2, 11, 67].map(|count| (ranks, count))) {
        for case in cases(ranks, count) {
            let roots = if case.collective.has_root() { ranks } else { 1 };
            check((0..roots).map(|root| Case { root, ..case.clone() }));
        }
    }
}

#[test]
fn schedules_that_are_just_cut_into_pieces_are_right() {
    check([(3, 1025), (3, 3100), (5, 2049)].into_iter().flat_map(|(ranks, count)| cases(ranks, count)));
}

/// Building a schedule needs no memory, so this reaches the sizes between those that are simulated.
#[test]
fn every_schedule_stays_within_its_allocation_at_every_size() {
    for (ranks, count) in
        [2, 3, 6].into_iter().flat_map(|ranks| (8..22).map(move |power| (ranks, 1 << power)))
    {
        for case in cases(ranks, count + 1) {
            let choosers = algorithms(&case).chain([Chooser::Gloo]);
            for schedule in choosers.flat_map(|chooser| schedules(chooser, &case)) {
                let sends = schedule.sends.iter().map(|send| send.range.end);
                let receives = schedule.receives.iter().map(|receive| receive.range.end);
                let copies = schedule.copies.iter().map(|copy| copy.to + copy.from.len());
                let end = sends.chain(receives).chain(copies).max();
                assert!(end <= Some(schedule.bytes), "{}: {case} on {ranks} ranks", schedule.algorithm);
            }
        }
    }
}

#[test]
#[ignore = "slow"]
fn schedules_of_many_segments_are_right() {
    let is_cut = |case: &Case| case.collective.reduces() || case.collective == Collective::Broadcast;
    check(
        [(2, 700_001), (3, 1_200_001), (4, 300_001)]
            .into_iter()
            .flat_map(|(r, c)| cases(r, c))
            .filter(is_cut),
    );
}

#[test]
#[ignore = "slow"]
fn every_schedule_is_right_at_hundreds_of_ranks() {
    // `SIMULATED_RANKS=1024` takes minutes, which is too long for CI.
    let most = std::env::var("SIMULATED_RANKS").map_or(256, |ranks| ranks.parse().unwrap());
    for (ranks, placement) in [(most - 24, Placement::In), (most, Placement::Out)] {
        // A ring has work for every rank only if the buffer has an element for each.
        let count = |case: &Case| match case.collective {
            Collective::AllReduce | Collective::Reduce => most + 76,
            _ => case.count,
        };
        let cases = cases(ranks, 1).into_iter().filter(|case| case.placement == placement);
        check(cases.map(|case| Case { count: count(&case), ..case }));
    }
}

#[test]
fn the_simulation_catches_broken_schedules() {
    let outcome = |collective, damage: fn(&mut Schedule)| {
        let case = Case { dtype: DType::UInt64, ..Case::new(collective, 2, 4) };
        let mut schedules = schedules(Chooser::Rule(ScheduleKind::fastest), &case);
        schedules.iter_mut().for_each(damage);
        simulate(&case, &schedules).unwrap_err()
    };
    let all_reduce = |damage| outcome(Collective::AllReduce, damage);
    assert_eq!(all_reduce(|each| each.receives[0].operand = None), "wrong data");
    assert_eq!(all_reduce(|each| each.receives[0].swap = false), "writes to a range in flight");
    assert_eq!(outcome(Collective::AllToAll, |each| each.sends[0].range.end -= 8), "mismatched message");
    assert_eq!(outcome(Collective::Barrier, |each| each.round_ends.insert(0, [1, 0, 0])), "deadlock");
    let hasty = outcome(Collective::Barrier, |each| each.round_ends.clear());
    assert_eq!(hasty, "finishes before every rank has started");
}
