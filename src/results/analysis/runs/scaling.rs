//! The number of ranks at which the peak bandwidth falls below what the other numbers lead one to expect.

use super::cells::{Cell, peak};
use super::digest::files;
use crate::io::text::{self, figure};
use crate::model::{Finding, FindingKind, Severity, grouped, median};
use crate::results::analysis::compare::shortfalls;

/// Even the best run of a number of ranks must have less than this share of what is expected.
const SHARE: f64 = 0.67;
/// A sweep whose largest size is this many times below the usual one was cut off, or is another test.
const SHORT: f64 = 64.0;

/// One case of one group, on several numbers of ranks.
pub struct Series<'a> {
    /// The largest size that all of them have.
    pub bytes: u64,
    /// The smallest job comes first.
    pub steps: Vec<Step<'a>>,
}

pub struct Step<'a> {
    pub cell: &'a Cell<'a>,
    pub gb_per_s: f64,
    /// If it falls short, its bandwidth over the expected one.
    pub shortfall: Option<f64>,
    /// Whether even its best run falls far short.
    is_sure: bool,
}

/// Leaving a host costs bandwidth by nature, so runs within one are a series of their own.
pub fn series<'a>(cells: &'a [Cell<'a>]) -> Vec<Series<'a>> {
    let layout = |cell: &Cell| (cell.hosts == 1, if cell.hosts > 1 { cell.ranks / cell.hosts } else { 0 });
    let sized = cells.iter().filter(|cell| cell.ranks > 1);
    let alike = grouped(sized.map(|cell| ((cell.case, &cell.group, layout(cell)), cell)));
    let series = |mut cells: Vec<&'a Cell<'a>>| {
        let usual = median(cells.iter().map(|cell| cell.largest() as f64))?;
        cells.retain(|cell| {
            SHORT * cell.largest() as f64 >= usual && cell.runs().any(|run| run.failure.is_none())
        });
        cells.sort_by_key(|cell| cell.ranks);
        let bytes = cells.iter().map(|cell| cell.largest()).min()?;
        let peaks = Vec::from_iter(cells.into_iter().filter_map(|cell| Some((cell, cell.peak(bytes)?.1))));
        let speeds = Vec::from_iter(peaks.iter().map(|(cell, rate)| (cell.ranks as f64, *rate)));
        let step = |((cell, gb_per_s), shortfall): ((&'a Cell<'a>, f64), Option<f64>)| {
            let own = cell.members.iter().filter_map(|member| peak(&member.sweep.points, bytes));
            let best = own.map(|(_, rate)| rate).fold(gb_per_s, f64::max);
            Step {
                cell,
                gb_per_s,
                shortfall,
                is_sure: shortfall.is_some_and(|share| share * best / gb_per_s < SHARE),
            }
        };
        let steps = Vec::from_iter(peaks.into_iter().zip(shortfalls(&speeds)).map(step));
        (steps.len() > 1).then_some(Series { bytes, steps })
    };
    alike.into_values().filter_map(series).collect()
}

/// The first break of each series, with the deepest first. One that larger jobs recover from may be bad luck, and is last.
pub fn find(series: &[Series]) -> Vec<Finding> {
    let first = |series: &Series| {
        let sure = series.steps.iter().position(|step| step.is_sure)?;
        let at = series.steps[..sure].iter().rposition(|step| step.shortfall.is_none())? + 1;
        let (before, step) = (&series.steps[at - 1], &series.steps[at]);
        let recovery = series.steps[at..].iter().find(|later| later.shortfall.is_none());
        let has_recovered = recovery.is_some();
        let recovery =
            recovery.map(|later| format!(", and has {} on {}", figure(later.gb_per_s), later.cell.ranks));
        let message = format!(
            "{} falls from {} GB/s on {} ranks to {} on {}{}, at sizes up to {}",
            step.cell.case_name,
            figure(before.gb_per_s),
            before.cell.ranks,
            figure(step.gb_per_s),
            step.cell.ranks,
            recovery.unwrap_or_default(),
            text::size(series.bytes)
        );
        let finding = Finding::new(Severity::Note, FindingKind::Scaling, message)
            .with_next("Where scaling breaks, see whether the job first leaves a host or a rack there.");
        Some(((has_recovered, step.shortfall?), Finding { files: files(step.cell.runs()), ..finding }))
    };
    let mut found = Vec::from_iter(series.iter().filter_map(first));
    found.sort_by(|(a, _), (b, _)| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
    found.into_iter().map(|(_, finding)| finding).collect()
}
