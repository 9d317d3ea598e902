//! Validation: seeded inputs, poisoned outputs and exact expected values, all untimed.

mod encoding;
mod spot;
mod timed;
mod values;

use std::ops::Range;

pub use spot::{spot, too_small};
pub use timed::TimedData;
use values::Values;

use crate::backend::Backend;
use crate::model::{Case, Error, Lane, OperationId, Origin, Program, Progress, Result, Side, Step, Warning};

/// Buffers are written and read in pieces, so that validation needs next to no memory.
const CHUNK_BYTES: usize = 1 << 20;
/// The device fills or checks this many periods at a time, so that a huge buffer still shows progress.
const PERIODS_PER_TICK: usize = 4096;

/// With fewer elements than this for each rank, some rank may give no element a large part of its value.
const LEAST_TELLING_ELEMENTS: u64 = 16;

/// The warning on a result whose data was wrong, but within the tolerance.
pub fn lossy_warning(cases: &[&Case], tolerance: f64) -> Warning {
    let is_too_short = |case: &&Case| {
        case.collective.reduces()
            && case.bytes() < LEAST_TELLING_ELEMENTS * (case.ranks * case.dtype.size()) as u64
    };
    Warning::Lossy { tolerance, may_hide_a_rank: cases.iter().any(is_too_short) }
}

/// One prepared operation, as one rank sees it.
pub struct Validator<'a> {
    pub case: &'a Case,
    pub operation: OperationId,
    pub world_rank: usize,
    pub progress: &'a Progress,
}

/// Only a check of real data makes one of these, so a result cannot claim a check that did not run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Validated {
    /// Zero unless there is a tolerance.
    pub largest_error: f64,
}

/// Which data a check uses, and how close the result must be.
#[derive(Clone, Copy, Debug)]
pub struct Round {
    pub number: u64,
    pub tolerance: Option<f64>,
}

impl Round {
    /// Whole numbers are always held to the exact result.
    pub fn tolerance_of(self, case: &Case) -> Option<f64> {
        self.tolerance.filter(|_| case.collective.has_data() && case.dtype.float_bits().is_some())
    }
}

impl From<u64> for Round {
    fn from(number: u64) -> Self {
        Self { number, tolerance: None }
    }
}

/// A piece of a buffer and where its right contents come from.
struct Chunk {
    offset: usize,
    bytes: usize,
    origin: Origin,
    first_element: usize,
}

impl Validator<'_> {
    /// Runs the collective once and checks it. All ranks call this together. Each `round` has its
    /// own data, so that a stale result cannot pass.
    pub fn validate(&self, backend: &mut dyn Backend, round: impl Into<Round>) -> Result<Option<Validated>> {
        let round = round.into();
        self.load(backend, round)?;
        let mut program = Program::default();
        // Ranks finish loading at different times, and the barrier keeps that out of the call.
        program.push(Lane::Main, Step::Align);
        program.push(Lane::Main, Step::Call { operation: self.operation });
        backend.execute(&program, 1)?;

        self.check(backend, round)
    }

    fn values(&self, round: Round) -> Values {
        Values::new(self.case, round, self.case.grouping.group_of(self.world_rank) as u64)
    }

    /// Checks the buffers after one call on what `load` gave them for the same round.
    pub fn check(&self, backend: &mut dyn Backend, round: Round) -> Result<Option<Validated>> {
        let values = self.values(round);
        let largest_error = self.check_side(backend, &values, Side::Output, round.tolerance_of(self.case))?;
        if !self.case.in_place() {
            self.check_side(backend, &values, Side::Input, None)?;
        }
        Ok(self.case.collective.has_data().then_some(Validated { largest_error }))
    }

    /// Each stretch of the side, in pieces. The first piece is one period, from which the device can fill
    /// or check the others itself.
    fn stretches(&self, side: Side, period: usize) -> Vec<(Range<usize>, impl Iterator<Item = Chunk>)> {
        let rank = self.case.grouping.rank_in_group(self.world_rank);
        let stretches = match side {
            Side::Input => vec![(0..self.case.input_bytes(rank), Origin::Rank(rank), 0)],
            Side::Output => {
                let segments = self.case.segments(rank).into_iter();
                segments.map(|each| (each.output, each.origin, each.input_offset)).collect()
            }
        };
        let element = self.case.dtype.size();
        let in_pieces = |(range, origin, input_offset): (Range<usize>, Origin, usize)| {
            let Range { start, end } = range;
            let first = (start < end).then_some((start, period));
            let rest = (start + period..end).step_by(CHUNK_BYTES).map(|offset| (offset, CHUNK_BYTES));
            let chunks = first.into_iter().chain(rest).map(move |(offset, bytes)| Chunk {
                offset,
                bytes: bytes.min(end - offset),
                origin,
                first_element: (input_offset + offset - start) / element,
            });
            (range, chunks)
        };
        stretches.into_iter().map(in_pieces).collect()
    }

    /// Whether `step` succeeds on all of a range, in windows that each start with the last period of the
    /// one before.
    fn in_windows(
        &self,
        range: &Range<usize>,
        period: usize,
        mut step: impl FnMut(Range<usize>) -> Result<bool>,
    ) -> Result<bool> {
        let stride = PERIODS_PER_TICK * period;
        for start in (range.start..range.end - period).step_by(stride) {
            if !step(start..range.end.min(start + stride + period))? {
                return Ok(false);
            }
            self.progress.tick();
        }
        Ok(true)
    }

    /// Writes a round's inputs and poisons the output, which goes first, because in place the input is
    /// written over part of it, or over all of it, which leaves nothing to poison.
    pub fn load(&self, backend: &mut dyn Backend, round: Round) -> Result<()> {
        let values = self.values(round);
        let mut bytes = Vec::new();
        let period = values.period_bytes();
        let layout = self.case.layout(self.case.grouping.rank_in_group(self.world_rank));
        let sides = [Side::Output, Side::Input];
        for side in sides.into_iter().skip(usize::from(layout.input == layout.output)) {
            for (range, chunks) in self.stretches(side, period) {
                for (index, chunk) in chunks.enumerate() {
                    let repeat = |window| backend.repeat(self.operation, side, window, period);
                    if index == 1 && self.in_windows(&range, period, repeat)? {
                        break;
                    }
                    bytes.resize(chunk.bytes, 0);
                    values.write(chunk.origin, chunk.first_element, &mut bytes);
                    if side == Side::Output {
                        // The complement is wrong at every position, whatever the type.
                        bytes.iter_mut().for_each(|byte| *byte = !*byte);
                    }
                    backend.write(self.operation, side, chunk.offset, &bytes)?;
                    self.progress.tick();
                }
            }
        }
        Ok(())
    }

    /// Returns the largest error that the tolerance let through.
    fn check_side(
        &self,
        backend: &mut dyn Backend,
        values: &Values,
        side: Side,
        tolerance: Option<f64>,
    ) -> Result<f64> {
        let mut largest_error = 0.0;
        let mut actual = Vec::new();
        let period = values.period_bytes();
        for (range, chunks) in self.stretches(side, period) {
            for (index, chunk) in chunks.enumerate() {
                let repeats = |window| backend.repeats(self.operation, side, window, period);
                if index == 1 && self.in_windows(&range, period, repeats)? {
                    break;
                }
                actual.resize(chunk.bytes, 0);
                backend.read(self.operation, side, chunk.offset, &mut actual)?;
                let (mut wrong, mut excess) =
                    (values.first_wrong(chunk.origin, chunk.first_element, &actual), String::new());
                if let Some(tolerance) = tolerance.filter(|_| wrong.is_some())
                    && let Some((error, worst)) =
                        values.largest_error(chunk.origin, chunk.first_element, &actual)
                {
                    largest_error = error.max(largest_error);
                    wrong = (error > tolerance).then_some(worst);
                    excess = format!(", an error of {error:.2e} where --tolerance is {tolerance}");
                }
                if let Some(wrong) = wrong {
                    let index = chunk.offset / self.case.dtype.size() + wrong.index;
                    let buffer =
                        if side == Side::Output { "output" } else { "input, which must not change," };
                    return Err(Error::wrong_data(format!(
                        "{} returned wrong data: rank {}'s {buffer} at index {index}: expected {}, actual {}{excess}",
                        self.case, self.world_rank, wrong.expected, wrong.actual
                    )));
                }
                self.progress.tick();
            }
        }
        Ok(largest_error)
    }
}

#[cfg(test)]
mod tests;
