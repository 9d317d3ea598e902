use std::sync::Arc;

use super::encoding::{decode_float, encode, exact_limit};
use super::*;
use crate::backend::blocking::{Blocking, Library, Operation};
use crate::backend::device::Memory;
use crate::backend::device::host::Host;
use crate::model::{BackendInfo, Collective, DType, ErrorKind, Layout, Pages, Placement, ReduceOp};
use crate::sys::buffer::HostBuffer;
use crate::sys::reduce::Reducer;

const RANKS: usize = 3;
const SHARE: usize = 400;

/// Gets the buffer, the output's range and what the output should be.
type Delivery = fn(&mut [u8], std::ops::Range<usize>, Vec<u8>);

/// Rank 1 of an all_to_all, which works out its peers' messages and delivers them as it is told.
struct Courier(Delivery);
struct Parcel(Case, HostBuffer);

impl Operation for Parcel {
    fn memory(&mut self) -> &mut dyn Memory {
        &mut self.1
    }
    fn layout(&self) -> Layout {
        self.0.layout(1)
    }
}

impl Library for Courier {
    type Operation = Parcel;
    fn info(&self) -> BackendInfo {
        unreachable!()
    }
    fn prepare(&mut self, case: &Case) -> Result<Parcel> {
        Ok(Parcel(case.clone(), HostBuffer::new(case.layout(1).bytes())?))
    }
    fn call(&mut self, parcel: &mut Parcel) -> Result<()> {
        let mut right = vec![0; RANKS * SHARE];
        for (from, block) in right.chunks_mut(SHARE).enumerate() {
            Values::new(&parcel.0, 0, 0).write(Origin::Rank(from), SHARE / 4, block);
        }
        let output = parcel.layout().output;
        self.0(&mut parcel.1, output, right);
        Ok(())
    }
    fn barrier(&mut self) -> Result<()> {
        Ok(())
    }
    fn close(self) -> Result<()> {
        Ok(())
    }
}

fn validate(delivery: Delivery, round: u64) -> Result<()> {
    let (case, progress) = (Case::new(Collective::AllToAll, RANKS, SHARE / 4), Arc::default());
    let mut backend =
        Blocking::boxed(Courier(delivery), Arc::new(Host { pages: Pages::Huge, offset: 0 }), &progress);
    let operation = backend.prepare(&case, &[1; 4])?.operation;
    Validator { case: &case, operation, world_rank: 1, progress: &progress }
        .validate(&mut *backend, round)
        .map(drop)
}

#[track_caller]
fn assert_caught(delivery: Delivery, place: &str) {
    let error = validate(delivery, 0).unwrap_err();
    assert_eq!(error.kind, ErrorKind::WrongData);
    assert!(error.message.contains(place) && error.message.contains(", actual "), "{error}");
}

#[test]
fn right_data_passes_and_an_earlier_rounds_does_not() {
    let faithful: Delivery = |buffer, output, right| buffer[output].copy_from_slice(&right);
    assert_eq!(validate(faithful, 0), Ok(()));
    assert!(validate(faithful, 1).is_err());
}

#[test]
fn a_corrupted_bit_is_caught() {
    let delivery: Delivery = |buffer, output, mut right| {
        right[4 * 123] ^= 1;
        buffer[output].copy_from_slice(&right);
    };
    assert_caught(delivery, "rank 1's output at index 123: expected ");
}

#[test]
fn swapped_blocks_are_caught() {
    let delivery: Delivery = |buffer, output, mut right| {
        right[SHARE..].rotate_left(SHARE);
        buffer[output].copy_from_slice(&right);
    };
    assert_caught(delivery, "output at index 100:");
}

#[test]
fn an_unwritten_block_is_caught() {
    let delivery: Delivery =
        |buffer, output, right| buffer[output][..2 * SHARE].copy_from_slice(&right[..2 * SHARE]);
    assert_caught(delivery, "output at index 200:");
}

#[test]
fn a_changed_input_is_caught() {
    let delivery: Delivery = |buffer, output, right| {
        buffer[output].copy_from_slice(&right);
        buffer[8..12].fill(0);
    };
    assert_caught(delivery, "input, which must not change, at index 2:");
}

fn reduce_inputs(
    case: &Case,
    values: &Values,
    reducer: Reducer,
    ranks: impl Iterator<Item = usize>,
) -> Vec<u8> {
    let input = |rank| {
        let mut bytes = vec![0; case.share_bytes()];
        values.write(Origin::Rank(rank), 0, &mut bytes);
        bytes
    };
    let combine = |mut total: Vec<u8>, next: Vec<u8>| {
        reducer.combine(&mut total, &next);
        total
    };
    let mut total = ranks.map(input).reduce(combine).unwrap();
    reducer.finish(&mut total, case.ranks);
    total
}

#[test]
fn expected_reductions_match_real_ones_in_either_order_and_miss_no_doubled_rank() {
    for &dtype in DType::ALL {
        for &op in ReduceOp::ALL {
            let Some(reducer) = Reducer::new(dtype, op) else { continue };
            for ranks in [1, 2, 3, 7, 300] {
                let case = Case { dtype, op, ..Case::new(Collective::AllReduce, ranks, 64) };
                let values = Values::new(&case, 0, 5);
                let is_right = |total: Vec<u8>| values.first_wrong(Origin::Reduction, 0, &total).is_none();
                let context = format!("{case} on {ranks} ranks");
                assert!(is_right(reduce_inputs(&case, &values, reducer, 0..ranks)), "{context}");
                assert!(is_right(reduce_inputs(&case, &values, reducer, (0..ranks).rev())), "{context}");
                if (2..=7).contains(&ranks) {
                    let rank_1_twice = (0..ranks).map(|rank| rank.max(1));
                    assert!(!is_right(reduce_inputs(&case, &values, reducer, rank_1_twice)), "{context}");
                }
            }
        }
    }
}

#[test]
fn floats_round_trip_up_to_their_exact_limit() {
    for &dtype in DType::ALL.iter().filter(|dtype| dtype.float_bits().is_some()) {
        for number in [0, 1, -3, 7, exact_limit(dtype) - 1, -exact_limit(dtype)] {
            let mut element = vec![0; dtype.size()];
            encode(dtype, &mut element, |_| number);
            assert_eq!(decode_float(dtype, &element), number as f64, "{dtype}");
        }
    }
    let mut one = [0];
    encode(DType::Float8E4M3, &mut one, |_| 1);
    assert_eq!(one, [0x38]);
}

#[test]
fn timed_data_stays_finite_and_non_zero_for_its_safe_calls() {
    for &dtype in DType::ALL {
        for &op in ReduceOp::ALL {
            let Some(reducer) = Reducer::new(dtype, op) else { continue };
            for ranks in [2, 3, 64] {
                let case = Case { dtype, op, ..Case::new(Collective::AllReduce, ranks, 4) };
                let TimedData { mut tile, safe_calls } = TimedData::new(&case, 1);
                for _ in 0..safe_calls.unwrap_or(20) {
                    let each = tile.clone();
                    (1..ranks).for_each(|_| reducer.combine(&mut tile, &each));
                    reducer.finish(&mut tile, ranks);
                }
                for element in tile.chunks(dtype.size()) {
                    let value: f64 = encoding::show(dtype, element).parse().unwrap();
                    assert!(value.is_finite() && value > 0.0, "{case} on {ranks} ranks: {value}");
                }
            }
        }
    }
}

#[test]
fn an_idle_timed_call_is_caught_in_the_pass_that_makes_it() {
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::Relaxed;
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    let idle_once: Delivery = |buffer, output, right| {
        if CALLS.fetch_add(1, Relaxed) != 12 {
            buffer[output].copy_from_slice(&right);
        }
    };
    let case = Case::new(Collective::AllToAll, RANKS, SHARE / 4);
    let mut backend = Blocking::boxed(
        Courier(idle_once),
        Arc::new(Host { pages: Pages::Huge, offset: 0 }),
        &Arc::default(),
    );
    let operation = backend.prepare(&case, &[1; 4]).unwrap().operation;
    let mut program = Program::default();
    program.push(Lane::Main, Step::Call { operation });
    let spots = Vec::from_iter(spot(&case, operation, 1, &[1; 4]));
    assert!(backend.execute_checked(&program, 10, &spots).is_ok());
    assert_eq!(backend.execute_checked(&program, 10, &spots).unwrap_err().kind, ErrorKind::WrongData);
    assert_eq!(CALLS.load(Relaxed), 13);
}

#[test]
fn some_rank_watches_every_case_that_moves_data() {
    for &collective in Collective::ALL.iter().filter(|collective| collective.has_data()) {
        for (&op, &placement) in
            ReduceOp::ALL.iter().flat_map(|op| Placement::ALL.iter().map(move |each| (op, each)))
        {
            let case = Case { op, placement, root: 1, ..Case::new(collective, RANKS, 5) };
            let tile = TimedData::new(&case, 1).tile;
            let mut spots = (0..RANKS).filter_map(|rank| spot(&case, 0, rank, &tile));
            assert!(
                case.undefined().is_some() || spots.any(|spot| spot.failure.is_some()),
                "{case} {placement}"
            );
        }
    }
}

#[test]
fn a_burst_of_sums_with_one_idle_call_stays_too_small() {
    for ranks in [2, 4, 8] {
        let case = Case::new(Collective::AllReduce, ranks, 1);
        let after = |calls| u64::from((f32::MIN_POSITIVE * (ranks as f32).powi(calls)).to_bits());
        assert!((after(19)..after(20)).contains(&too_small(&case, 20).unwrap()), "{ranks}");
    }
}

const LOSSY: Round = Round { number: 1, tolerance: Some(0.01) };

fn floats(dtype: DType, bytes: &[u8]) -> Vec<f64> {
    bytes.chunks(dtype.size()).map(|element| decode_float(dtype, element)).collect()
}

#[test]
fn lossy_inputs_reduce_exactly_and_a_missing_rank_is_beyond_any_tolerance() {
    for &dtype in DType::ALL.iter().filter(|dtype| dtype.float_bits().is_some()) {
        for &op in ReduceOp::ALL {
            let Some(reducer) = Reducer::new(dtype, op) else { continue };
            for ranks in [2, 8, 32] {
                let case = Case { dtype, op, ..Case::new(Collective::AllReduce, ranks, 500) };
                let values = Values::new(&case, LOSSY, 0);
                let error = |total: &[u8]| values.largest_error(Origin::Reduction, 0, total).unwrap().0;
                let total = reduce_inputs(&case, &values, reducer, 0..ranks);
                assert_eq!(error(&total), 0.0, "{case} on {ranks} ranks");
                assert!(error(&vec![0; total.len()]) > 0.9, "{case} on {ranks} ranks");
                assert_eq!(error(&vec![0xff; total.len()]), f64::INFINITY, "{case} on {ranks} ranks");
                if op == ReduceOp::Sum {
                    let sums = floats(dtype, &total);
                    assert!(sums.iter().all(|sum| sum.abs() <= 1.0) && sums.iter().any(|&sum| sum < 0.0));
                    let without_rank_0 = reduce_inputs(&case, &values, reducer, 1..ranks);
                    assert!(error(&without_rank_0) > 0.4, "{case} on {ranks} ranks");
                }
            }
        }
    }
}

#[test]
fn lossy_timed_data_stays_within_the_narrowest_type() {
    for &dtype in DType::ALL.iter().filter(|dtype| dtype.float_bits().is_some()) {
        for ranks in [2, 3, 64] {
            let case = Case { dtype, ..Case::new(Collective::AllReduce, ranks, 100) };
            let TimedData { tile, safe_calls } = TimedData::lossy(&case, 1);
            let growth = (ranks as f64).powi(safe_calls.unwrap() as i32);
            assert!(
                floats(dtype, &tile).iter().all(|&value| value >= 0.5 && value * growth < 256.0),
                "{case}"
            );
        }
    }
}

#[test]
fn a_missing_rank_is_beyond_the_tolerance_unless_the_warning_says_that_it_can_hide() {
    let reducer = Reducer::new(DType::Float32, ReduceOp::Sum).unwrap();
    for ranks in [2, 5, 32] {
        for elements in [1, ranks, 16 * ranks] {
            let case = Case::new(Collective::AllReduce, ranks, elements);
            let hides = (0..20).any(|number| {
                let values = Values::new(&case, Round { number, ..LOSSY }, 0);
                let total = reduce_inputs(&case, &values, reducer, 1..ranks);
                values.largest_error(Origin::Reduction, 0, &total).unwrap().0 <= 0.25
            });
            assert_eq!(
                hides,
                lossy_warning(&[&case], 0.25).to_string().contains("could hide"),
                "{case} on {ranks} ranks"
            );
        }
    }
}
