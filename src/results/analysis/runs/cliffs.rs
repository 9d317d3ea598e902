//! Sizes at which a collective is far slower than its other sizes show that it need be.
//!
//! A message need take no longer than a larger one, nor have less bandwidth than a smaller one.

use std::collections::HashMap;

use itertools::Itertools;

use super::cells::{Cell, Member, curve};
use super::digest::{Case, Point, files};
use crate::io::text::{self, figure};
use crate::model::{DeviceKind, Finding, FindingKind, Severity, grouped};

/// How many times too long the worst size of a range must take.
const FACTOR: f64 = 1.5;
/// A CPU's buffers outgrow its caches, so it must lose this much of its bandwidth.
const CPU_FACTOR: f64 = 3.0;
/// A size next to it belongs to the range from this factor.
const EDGE: f64 = 1.1;
/// Less than this is a timer's noise.
const LEAST_LOSS_US: f64 = 2.0;

#[derive(Clone, Copy)]
struct Dip {
    range: [u64; 2],
    worst: Point,
    /// The point that shows that it could be faster.
    witness: Point,
    factor: f64,
}

/// One for each case and group. A dip that many runs show goes before one that may be a single run's bad luck.
pub fn find(cells: &[Cell]) -> Vec<Finding> {
    let (mut found, mut votes) = (Vec::new(), HashMap::<(&Case, u64), usize>::new());
    for cell in cells.iter().filter(|cell| cell.ranks != 1) {
        let quiet = cell.members.iter().filter(|member| !member.sweep.is_disturbed);
        let alike =
            grouped(quiet.map(|m| ((m.sweep.points[0].bytes, m.sweep.largest(), m.sweep.points.len()), *m)));
        for members in alike.into_values() {
            let slow = members.iter().flat_map(|member| slow_sizes(cell, member));
            slow.for_each(|bytes| *votes.entry((cell.case, bytes)).or_default() += 1);
            found.extend(dips(&curve(&members), fall(cell)).into_iter().map(|dip| (dip, cell)));
        }
    }
    let votes = |dip: &Dip, cell: &Cell| votes.get(&(cell.case, dip.worst.bytes)).copied().unwrap_or(0);
    found.sort_by(|a, b| votes(&b.0, b.1).cmp(&votes(&a.0, a.1)).then(b.0.factor.total_cmp(&a.0.factor)));
    let runs = cells.iter().map(|cell| (cell.case, cell.members.len())).into_grouping_map().sum();
    let finding = |(dip, cell): (Dip, &Cell)| {
        let Dip { range, worst, witness, .. } = dip;
        let sizes = text::distinct(range.map(text::size)).join(" to ");
        let [at, other] = [worst, witness].map(|point| text::size(point.bytes));
        let evidence = match worst.busbw.zip(witness.busbw).filter(|_| witness.bytes < worst.bytes) {
            Some((own, its)) => format!("{at} has {} GB/s, where {other} has {}", figure(own), figure(its)),
            None => {
                format!("{at} takes {}, where {other} takes {}", text::time(worst.us), text::time(witness.us))
            }
        };
        let mut message = format!("{} is slow at {sizes}: {evidence}", cell.shape());
        if votes(&dip, cell) > 1 {
            message += &format!(". {} of {} runs are slow at that size", votes(&dip, cell), runs[cell.case]);
        }
        let slow =
            Vec::from_iter(cell.members.iter().filter(|each| slow_sizes(cell, each).contains(&worst.bytes)));
        let files =
            if slow.is_empty() { files(cell.runs()) } else { files(slow.iter().map(|each| each.run)) };
        let finding = Finding { files, ..Finding::new(Severity::Note, FindingKind::Cliff, message) };
        finding
            .with_next("If your job uses the slow sizes, `collbench tune` tries other algorithms for them.")
    };
    found.into_iter().unique_by(|(_, cell)| std::ptr::from_ref(*cell)).map(finding).collect()
}

fn fall(cell: &Cell) -> f64 {
    match cell.members[0].sweep.device {
        Some(DeviceKind::Cpu) if cell.hosts == 1 => f64::INFINITY,
        Some(DeviceKind::Cpu) | None => CPU_FACTOR,
        Some(_) => FACTOR,
    }
}

/// Those that lie in the dips of one run.
fn slow_sizes(cell: &Cell, member: &Member) -> Vec<u64> {
    let points = &member.sweep.points;
    let place = |bytes| points.partition_point(|point| point.bytes < bytes);
    let ranges = dips(points, fall(cell)).into_iter().map(|dip| dip.range.map(place));
    ranges.flat_map(|[first, last]| &points[first..=last]).map(|point| point.bytes).collect()
}

/// `fall` is how many times less bandwidth than a smaller size counts.
fn dips(points: &[Point], fall: f64) -> Vec<Dip> {
    let rate = |point: &Point| point.bytes as f64 / point.us;
    let best_so_far = |better: &dyn Fn(&Point, &Point) -> bool, order: &mut dyn Iterator<Item = &Point>| {
        let best = order.scan(None::<Point>, |best, point| {
            *best = best.filter(|best| !better(point, best)).or(Some(*point));
            *best
        });
        Vec::from_iter(best)
    };
    let mut larger = best_so_far(&|a, b| a.us < b.us, &mut points.iter().rev());
    larger.reverse();
    let smaller = best_so_far(&|a, b| rate(a) > rate(b), &mut points.iter());
    let dip = |at: usize| {
        let worst = points[at];
        let [late, low] = [worst.us / larger[at].us, rate(&smaller[at]) / rate(&worst)];
        let (factor, witness) =
            if low >= fall && low > late { (low, smaller[at]) } else { (late, larger[at]) };
        Dip { range: [worst.bytes; 2], worst, witness, factor }
    };
    // The first size pays for whatever the warm-up left undone.
    let dips = Vec::from_iter((1..points.len()).map(dip));
    let ranges = dips.chunk_by(|a, b| a.factor >= EDGE && b.factor >= EDGE).filter_map(|range| {
        let is_deep =
            |dip: &&Dip| dip.factor >= FACTOR && dip.worst.us * (1.0 - 1.0 / dip.factor) >= LEAST_LOSS_US;
        let deep = Vec::from_iter(range.iter().filter(is_deep));
        let is_sure = deep.len() > 1 || deep.iter().any(|dip| dip.worst.is_sure);
        let worst = deep.into_iter().max_by(|a, b| a.factor.total_cmp(&b.factor)).filter(|_| is_sure)?;
        Some(Dip { range: [range[0].worst.bytes, range[range.len() - 1].worst.bytes], ..*worst })
    });
    ranges.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The range of the dip in a sweep from 1 KiB to 1 GiB, whose times are these multiples of a sound one's.
    fn range(is_sure: bool, fall: f64, factor: impl Fn(u32) -> f64) -> Option<[u32; 2]> {
        let point = |power| {
            let bytes = 1u64 << power;
            Point { bytes, us: (20.0 + bytes as f64 / 5e4) * factor(power), busbw: None, is_sure }
        };
        dips(&Vec::from_iter((10..=30).map(point)), fall)
            .into_iter()
            .at_most_one()
            .ok()?
            .map(|dip| dip.range.map(u64::ilog2))
    }

    #[test]
    fn sizes_that_a_larger_one_beats_are_one_range() {
        assert_eq!(
            range(false, FACTOR, |power| if (16..=18).contains(&power) { 4.0 } else { 1.0 }),
            Some([16, 18])
        );
    }

    #[test]
    fn a_loss_of_bandwidth_counts_where_no_cache_explains_it() {
        let halved = |power| if power >= 27 { 2.0 } else { 1.0 };
        assert_eq!([FACTOR, CPU_FACTOR].map(|fall| range(true, fall, halved)), [Some([27, 30]), None]);
    }

    #[test]
    fn noise_a_cold_start_and_one_stall_are_no_cliff() {
        assert_eq!(range(true, FACTOR, |power| if power % 2 == 0 { 1.15 } else { 0.9 }), None);
        assert_eq!(range(true, FACTOR, |power| if power == 10 { 50.0 } else { 1.0 }), None);
        let stall = |power| if power == 14 { 9.0 } else { 1.0 };
        assert_eq!([false, true].map(|is_sure| range(is_sure, FACTOR, stall)), [None, Some([14, 14])]);
    }
}
