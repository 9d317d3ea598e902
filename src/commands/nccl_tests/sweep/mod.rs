//! The rows of an nccl-tests program: its sizes, how it rounds them, and how it fits them to memory.

mod split;
mod traffic;

use std::ops::{Range, RangeInclusive};
use std::path::Path;

use serde::Serialize;
pub use traffic::Traffic;

use crate::backend::device::cuda;
use crate::experiment::spec::List;
use crate::experiment::sweep::Point;
use crate::job::Session;
use crate::measure::{Interleaving, Method, OpenBackend, Validation};
use crate::model::{
    Case, Collective, DType, DeviceKind, Error, Grouping, Pattern, Placement, ReduceOp, Result, Size,
};
use crate::sys::cgroup::free_host_bytes;

const MOST_ROWS: usize = 50_000;
const GIB: u64 = 1 << 30;
/// nccl-tests rounds each share down to a multiple of this many bytes.
const SHARE_BYTES: usize = 16;

/// What `nccl-tests` adds to the spec.
#[derive(Serialize)]
pub struct Test {
    pub collective: [Collective; 1],
    /// The first size, the last, the step and the factor.
    pub sweep: [u64; 4],
    pub dtype: Vec<DType>,
    pub op: Vec<ReduceOp>,
    pub root: List<usize>,
    pub run_cycles: usize,
    pub blocking: u32,
    pub split: Option<String>,
    #[serde(skip)]
    pub ranks_per_process: usize,
    /// Only an alltoallv has this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traffic: Option<Traffic>,
    #[serde(flatten)]
    pub method: Method,
}

impl Test {
    pub fn grouping(&self, world_size: usize) -> Result<Grouping> {
        self.split
            .as_ref()
            .map_or(Ok(Grouping::World), |split| split::grouping(split, world_size, self.ranks_per_process))
    }

    /// Lowers the ends of the sweep to fit every rank's memory. Also returns each rank's device number.
    pub fn fit_memory(
        &self,
        session: &Session,
        open: &mut OpenBackend,
        gpus: Option<Range<usize>>,
    ) -> Result<(RangeInclusive<u64>, Vec<usize>)> {
        let place = session.place;
        let (device, for_both_ends, for_last) = if open.info.device == DeviceKind::Cpu {
            // An input and an output, and as much again as one of them for the library.
            let share =
                free_host_bytes(Path::new("/")).map_or(u64::MAX, |free| free / place.local_size as u64 / 3);
            (place.local_rank, share, share)
        } else {
            let driver = cuda::driver()?;
            let ordinal = cuda::ordinal(driver, place, gpus)?;
            // Memory that another process holds never lowers the first size, so that a health check
            // of one size fails there, as it does with nccl-tests.
            let free = open.backend.free_device_bytes()?.map_or(u64::MAX, |free| (free - free / 64) / 2);
            (
                ordinal,
                largest_size(driver.total_bytes(ordinal)?, self.method.validate != Validation::Off),
                free,
            )
        };
        let ranks = session.control.all_gather((device, for_both_ends, for_last))?;
        let [mut first, mut last, ..] = self.sweep;
        for &(_, for_both_ends, for_last) in &ranks {
            first = first.min(for_both_ends);
            last = last.min(for_both_ends).min(for_last);
        }
        Ok((first..=last.max(first), ranks.into_iter().map(|(device, ..)| device).collect()))
    }

    /// The number in the table's `count` column for a size that was asked for.
    pub fn count(&self, bytes: u64, dtype: DType, ranks: usize) -> usize {
        let (elements, unit) = (bytes as usize / dtype.size(), SHARE_BYTES / dtype.size());
        match (&self.traffic, self.collective[0]) {
            (Some(Traffic::Matrix { .. }), _) => 0,
            (None, collective) if !collective.divides_size() => elements,
            _ => elements / ranks / unit * unit,
        }
    }

    /// Makes two points of each row, out of place and in place. Where one is skipped, so is the other.
    pub fn points(
        &self,
        sizes: RangeInclusive<u64>,
        world_size: usize,
        open: &OpenBackend,
        notes: &mut Vec<String>,
    ) -> Result<Vec<Point>> {
        let mut points = Vec::new();
        for (first, size) in self.rows(sizes, world_size)? {
            let second = Case { placement: Placement::In, ..first.clone() };
            // nccl-tests passes one buffer twice and ignores the garbage. A true in-place run would
            // have to time a copy of the input as well.
            let is_all_to_all = matches!(first.collective, Collective::AllToAll | Collective::AllToAllV);
            let no_second =
                is_all_to_all.then(|| "nccl-tests makes no copy, and one would be needed".to_owned());
            let note = match (open.declines(&first), no_second.or_else(|| open.declines(&second))) {
                (None, None) => None,
                (Some(reason), _) => Some(format!("Skipped: {reason}")),
                (None, Some(reason)) => {
                    Some(format!("The in-place columns are a second run out of place: {reason}"))
                }
            };
            let second = if note.is_some() { first.clone() } else { second };
            let point = |case| Point::new(Some((case, size.clone())), Interleaving::NONE);
            points.extend([first, second].map(point));
            notes.extend(note.filter(|note| !notes.contains(note)));
        }
        Ok(points)
    }

    /// The out-of-place case of each row.
    fn rows(&self, sizes: RangeInclusive<u64>, world_size: usize) -> Result<Vec<(Case, Size)>> {
        let ([collective], [.., step, factor]) = (self.collective, self.sweep);
        let grouping = self.grouping(world_size)?;
        let ranks = grouping.ranks_per_group(world_size).map_err(Error::usage)?;
        let ops = if collective.reduces() { &self.op[..] } else { &[ReduceOp::Sum] };
        let roots = if collective.has_root() { self.root.or_all(&Vec::from_iter(0..ranks)) } else { vec![0] };
        if let Some(root) = roots.iter().find(|&&root| root >= ranks) {
            return Err(Error::usage(format!("-r {root} is not one of the {ranks} ranks")));
        }
        let next = |&size: &u64| match factor {
            0 | 1 => size.checked_add(step).filter(|_| step > 0),
            factor => size.checked_mul(factor).map(|next| next.max(1)),
        };
        let sweep = std::iter::successors(Some(*sizes.start()), next).take_while(|size| sizes.contains(size));
        let sweep: Vec<u64> = sweep.take(MOST_ROWS + 1).collect();
        let each = [sweep.len(), self.dtype.len(), ops.len(), roots.len()]
            .into_iter()
            .fold(1, usize::saturating_mul);
        let cycles = if self.run_cycles == 0 { (MOST_ROWS / each.max(1)).max(1) } else { self.run_cycles };
        if each.saturating_mul(cycles) > MOST_ROWS {
            return Err(Error::usage(format!(
                "the sweep has over {MOST_ROWS} rows; use -f 2 or a larger -i"
            )));
        }
        let mut rows = Vec::new();
        for &dtype in &self.dtype {
            for (&op, &root) in ops.iter().flat_map(|op| roots.iter().map(move |root| (op, root))) {
                let row = |&bytes: &u64| {
                    let plain = Case::new(collective, ranks, self.count(bytes, dtype, ranks));
                    let mut case = Case { dtype, op, root, grouping, placement: Placement::Out, ..plain };
                    if let Some(traffic) = &self.traffic {
                        case.pattern = Pattern::Splits(traffic.splits(&case, bytes)?.into());
                    }
                    Ok((case, Size::of(collective, bytes)))
                };
                let cycle = sweep.iter().map(row).collect::<Result<Vec<_>>>()?;
                rows.extend(std::iter::repeat_n(cycle, cycles).flatten());
            }
        }
        Ok(rows)
    }
}

/// The largest size that nccl-tests runs on a GPU with this much memory. It keeps a reserve, and has
/// a third buffer for the expected values when it validates.
fn largest_size(total_bytes: u64, validates: bool) -> u64 {
    let reserve = (total_bytes.div_ceil(16 * GIB).min(4) + 1) * GIB;
    total_bytes.checked_sub(reserve).map_or(u64::MAX, |left| left / if validates { 3 } else { 2 })
}

#[test]
fn the_largest_size_is_that_of_nccl_tests() {
    assert_eq!(largest_size(80 * GIB, true), 25 * GIB);
    assert_eq!(largest_size(40 * GIB, false), 18 * GIB);
    assert_eq!(largest_size(17 * GIB, false), 7 * GIB);
}
