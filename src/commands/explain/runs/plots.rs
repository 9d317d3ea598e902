//! The charts of the HTML page: bandwidth against ranks, and against size.

use std::cmp::Reverse;

use itertools::Itertools;

use crate::io::text;
use crate::model::grouped;
use crate::results::analysis::runs::{Cell, Series};
use crate::results::render::document::Document;
use crate::results::render::html::chart::{Axis, Chart, extent};

const SIZE: (f64, f64) = (480.0, 290.0);
const MOST_CHARTS: usize = 8;
/// The page has this many colours.
const MOST_LINES: usize = 10;

pub fn add(document: &mut Document, cells: &[Cell], series: &[Series]) {
    let by_case = grouped(series.iter().map(|each| (&each.steps[0].cell.case_name, each)));
    let scalings = by_case.into_iter().filter_map(|(case, series)| against_ranks(case, series));
    let by_case =
        grouped(cells.iter().filter(|cell| cell.curve.len() > 1).map(|cell| (&cell.case_name, cell)));
    let sweeps = by_case.into_iter().filter_map(|(case, cells)| against_size(case, cells));
    for (heading, charts) in [("Scaling", Vec::from_iter(scalings)), ("Sizes", Vec::from_iter(sweeps))] {
        match charts.len() {
            0 => {}
            1..=MOST_CHARTS => document.heading(heading),
            all => document.heading(&format!("{heading} ({MOST_CHARTS} of {all} cases)")),
        }
        charts.into_iter().take(MOST_CHARTS).for_each(|chart| document.chart(chart));
    }
}

fn title(case: &str, subject: &str, lines: usize) -> String {
    let part = if lines > MOST_LINES { format!(" ({MOST_LINES} of {lines} lines)") } else { String::new() };
    text::plain(&format!("{case}: {subject}{part}"))
}

fn against_ranks(case: &str, mut series: Vec<&Series>) -> Option<Chart> {
    let title = title(case, "peak bus bandwidth against ranks; a ring marks a break", series.len());
    series.sort_by_key(|each| Reverse(each.steps.len()));
    series.truncate(MOST_LINES);
    let steps = || series.iter().flat_map(|each| &each.steps);
    let counts = Vec::from_iter(steps().map(|step| step.cell.ranks).sorted().dedup());
    let ranks = Axis::ranks(counts, extent(steps().map(|step| step.cell.ranks as f64))?);
    let mut chart =
        Chart::new(title, SIZE, ranks, Axis::from_zero("GB/s", extent(steps().map(|step| step.gb_per_s))?.1));
    for (colour, Series { steps, .. }) in series.iter().enumerate() {
        let first = steps[0].cell;
        let name = [first.group_name.as_str(), if first.hosts == 1 { "within one host" } else { "" }];
        chart.name(
            colour,
            &name.into_iter().filter(|words| !words.is_empty()).map(text::short_path).join(", "),
        );
        chart.line(colour, steps.iter().map(|step| (step.cell.ranks as f64, step.gb_per_s)));
        for step in steps {
            let (point, rate) = ((step.cell.ranks as f64, step.gb_per_s), text::figure(step.gb_per_s));
            chart.dot(colour, point, &format!("{}: {rate} GB/s", step.cell.shape()));
            if let Some(share) = step.shortfall {
                chart.cliff(
                    colour,
                    point,
                    &format!("{} of what the other jobs suggest", text::percent(share)),
                );
            }
        }
    }
    Some(chart)
}

fn against_size(case: &str, mut cells: Vec<&Cell>) -> Option<Chart> {
    let title = title(case, "median bus bandwidth against size", cells.len());
    cells.sort_by_key(|cell| Reverse(cell.ranks));
    cells.truncate(MOST_LINES);
    let line = |cell: &Cell| {
        Vec::from_iter(cell.curve.iter().filter_map(|point| Some((point.bytes as f64, point.busbw?))))
    };
    let points = || cells.iter().flat_map(|cell| line(cell));
    let (sizes, rates) = (extent(points().map(|point| point.0))?, extent(points().map(|point| point.1))?);
    let mut chart = Chart::new(title, SIZE, Axis::sizes(sizes), Axis::from_zero("GB/s", rates.1));
    for (colour, cell) in cells.iter().enumerate() {
        chart.name(
            colour,
            format!("{} {}", text::count(cell.ranks, "rank"), text::short_path(&cell.group_name)).trim_end(),
        );
        chart.line(colour, line(cell));
    }
    Some(chart)
}
