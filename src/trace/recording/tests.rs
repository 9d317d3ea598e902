//! The split of the time, on runs whose answers are known. `tests/it/record.rs` has those of real programs.

use std::path::Path;

use bytemuck::Zeroable;

use super::file::{Communicators, Key, Series};
use super::*;
use crate::sys::recorder::layout::{self, Header, MAGIC, Routine, SAMPLES, Sample, Total};

const MS: f64 = 1e6;

fn header(rank: usize) -> Header {
    let mut header = Header::zeroed();
    (header.about.magic, header.about.rank, header.about.world_size) = (MAGIC, rank as u64, 4);
    header.progress.used_bytes = size_of::<Header>() as u64;
    header
}

/// Four ranks make 100 calls, one every 10 ms. `times` gives when a rank enters and leaves a call, in milliseconds.
/// Each rank's calendar is ahead by its number times `skew_ms`.
fn profile(routine: Routine, skew_ms: f64, times: impl Fn(usize, usize) -> [f64; 2]) -> Profile {
    sampled_profile(routine, skew_ms, 1, times)
}

/// Only every `step`th call is sampled.
fn sampled_profile(
    routine: Routine,
    skew_ms: f64,
    step: usize,
    times: impl Fn(usize, usize) -> [f64; 2],
) -> Profile {
    let rank = |index: usize| {
        let mut rank =
            Rank::read(Path::new(""), bytemuck::bytes_of(&header(index)), &mut Communicators::default())
                .unwrap();
        (rank.started_ns, rank.started_unix_ns) =
            (7_777 * index as u64, (index as f64 * skew_ms * MS) as u64);
        rank.progress.last_ns = rank.started_ns + (1000.0 * MS) as u64;
        let sample = |call: usize| {
            let [entry, exit] = times(index, call).map(|ms| ((10.0 * call as f64 + ms) * MS) as u64);
            Sample { number: call as u32, root: 2, began_ns: rank.started_ns + entry, ns: exit - entry }
        };
        let samples = Vec::from_iter((0..100).step_by(step).map(sample));
        let total = Total { calls: 100, bytes: 800, ns: (0..100).map(|call| sample(call).ns).sum() };
        let key = Key { communicator: 0, routine, size_class: 4, is_nonblocking: false };
        rank.series.push(Series { key, marks: 0, types_digest: 1, bytes: [8; 2], total, samples });
        rank
    };
    Profile::of(&Vec::from_iter((0..4).map(rank)), &[vec![0, 1, 2, 3]])
}

fn in_ms(profile: &Profile) -> ([f64; 4], [f64; 4], f64) {
    let of = |time: fn(&profile::RankTimes) -> f64| {
        std::array::from_fn(|rank| (time(&profile.ranks[rank]) / MS).round())
    };
    (of(|rank| rank.waiting), of(|rank| rank.awaited), (profile.most_tuning_saves_ns() / MS).round())
}

#[test]
fn a_late_rank_is_found_whatever_the_calendars_say() {
    for skew_ms in [0.0, 3.0, 5000.0] {
        // All arrive together once in a while, as after any other synchronising call.
        let times = |rank, call| [if rank == 1 || call % 4 == 0 { 8.0 } else { 2.0 }, 9.0];
        let expected = ([450.0, 0.0, 450.0, 450.0], [0.0, 1350.0, 0.0, 0.0], 100.0);
        assert_eq!(in_ms(&profile(Routine::Allreduce, skew_ms, times)), expected, "{skew_ms}");
    }
}

#[test]
fn lateness_that_moves_between_ranks_is_still_waiting() {
    let times = |rank, call| [if rank == call % 4 { 8.0 } else { 0.0 }, 9.0];
    assert_eq!(in_ms(&profile(Routine::Allreduce, 0.0, times)), ([600.0; 4], [600.0; 4], 100.0));
}

#[test]
fn waits_that_no_sample_saw_go_to_the_ranks_that_can_have_caused_them() {
    let unseen = |late: fn(usize) -> usize| {
        let times =
            |rank, call| [if call % 10 == 0 || call > 44 || rank == late(call) { 8.0 } else { 2.0 }, 9.0];
        in_ms(&sampled_profile(Routine::Allreduce, 0.0, 10, times)).1
    };
    assert_eq!(unseen(|_| 1), [0.0, 720.0, 0.0, 0.0]);
    assert_eq!(unseen(|call| (call - call / 10) % 4), [180.0; 4]);
}

#[test]
fn a_sampled_wait_for_one_rank_does_not_hide_the_waits_for_others() {
    let late = |call| [10, 11, 12, 13].iter().position(|&each| each == call);
    let times = |rank, call| [if late(call).is_none_or(|late| late == rank) { 8.0 } else { 2.0 }, 9.0];
    assert_eq!(
        in_ms(&sampled_profile(Routine::Allreduce, 0.0, 10, times)).1,
        [18.0 + 12.0, 14.0, 14.0, 14.0]
    );
}

#[test]
fn one_interrupted_sample_does_not_stand_for_many_calls() {
    let times = |_, call| [0.0, if call == 50 { 9.0 } else { 1.0 }];
    let times = |rank, call| {
        if call % 10 == 5 { [if rank == 0 { 8.0 } else { 0.0 }, 9.0] } else { times(rank, call) }
    };
    assert_eq!(in_ms(&sampled_profile(Routine::Allreduce, 0.0, 10, times)).2, 108.0);
}

#[test]
fn a_broadcast_waits_only_for_its_root() {
    let times = |rank: usize, _| [[0.0, 9.0], [6.0, 9.0], [4.0, 4.0], [0.0, 5.0]][rank];
    let (waiting, awaited, _) = in_ms(&profile(Routine::Bcast, 0.0, times));
    assert_eq!((waiting, awaited), ([400.0, 0.0, 0.0, 400.0], [0.0, 0.0, 800.0, 0.0]));
}

#[test]
fn no_damage_to_a_file_is_a_panic() {
    let mut series = layout::Series::zeroed();
    (series.communicator, series.total.calls) = (size_of::<Header>() as u32 + 8, SAMPLES as u64);
    let shape = layout::Shape { series: series.communicator + 32, ..Zeroable::zeroed() };
    let order = [shape.series + size_of::<layout::Series>() as u32 + 8; 2];
    let world = layout::Run { first: 0, step: 1, count: 4 };
    let entries = [
        bytemuck::bytes_of(&world),
        bytemuck::bytes_of(&series),
        bytemuck::bytes_of(&shape),
        bytemuck::bytes_of(&order),
    ];
    let entry =
        |(kind, bytes): (u32, &[u8])| [bytemuck::bytes_of(&[kind, bytes.len() as u32]), bytes].concat();
    let (body, mut header) = (Vec::from_iter((1..).zip(entries).flat_map(entry)), header(0));
    header.progress.used_bytes += body.len() as u64;
    header.progress.ordered = 2;
    let whole = [bytemuck::bytes_of(&header), &body].concat();
    let calls = |bytes: &[u8]| {
        let mut communicators = Communicators::default();
        let ranks = [Rank::read(Path::new(""), bytes, &mut communicators).ok()?];
        Profile::of(&ranks, &communicators.members).most_tuning_saves_ns();
        Conduct::of(&ranks, &communicators.members);
        Some(replay::traces(&ranks, &communicators.members)[0].items.len() / 2)
    };
    assert_eq!(calls(&whole), Some(2));
    for place in (0..whole.len()).filter(|place| place % 4 == 0 || place % 8 == 7) {
        assert_eq!(calls(&whole[..place]), None);
        let mut damaged = whole.clone();
        damaged[place] ^= 0xff;
        calls(&damaged);
    }
}
