//! Each rank's own mean time in each case, against that of the median rank.

use serde::Serialize;

use crate::io::text;
use crate::model::median;
use crate::results::analysis::compare::{Cell, Comparison, Row};
use crate::results::render::compare::case;
use crate::results::render::facets::Facets;

/// More ranks than this share cells.
pub const MOST_CELLS: usize = 64;
/// More cells than this have no room for a figure.
pub const MOST_FIGURES: usize = 12;
/// The departures from the median at which the colour deepens.
const SHADES: [f64; 4] = [1.05, 1.15, 1.4, 2.0];

#[derive(Serialize)]
pub struct HeatMap {
    name: String,
    with_figures: bool,
    ranks: Vec<String>,
    rows: Vec<HeatRow>,
}

#[derive(Serialize)]
struct HeatRow {
    case: String,
    cells: Vec<HeatCell>,
}

#[derive(Serialize)]
struct HeatCell {
    shade: String,
    us: String,
}

pub fn map(comparison: &Comparison, facets: &Facets, column: usize) -> Option<HeatMap> {
    let rows = comparison.rows.iter().filter_map(|row| Some((row, rank_means(row.cells.get(&column)?))));
    let rows: Vec<_> = rows.filter(|(_, means)| means.len() > 1).collect();
    let ranks = rows.iter().map(|(_, means)| means.len()).max()?;
    let per_cell = ranks.div_ceil(MOST_CELLS);
    let hosts = &comparison.columns[column]
        .launches
        .iter()
        .map(|(_, report)| &report.ranks)
        .max_by_key(|all| all.len())?;
    let span = |first: usize| {
        let last = (first + per_cell).min(ranks) - 1;
        let ends = text::distinct([first, last]);
        let hosts = text::distinct(ends.iter().filter_map(|&rank| Some(hosts.get(rank)?.host.as_str())));
        let numbers = Vec::from_iter(ends.iter().map(usize::to_string));
        text::plain(format!("{} {}", numbers.join("–"), hosts.join("–")).trim_end())
    };
    let row = |(row, means): &(&Row, Vec<f64>)| HeatRow {
        case: text::plain(&facets.case_name(case(row))),
        cells: cells(means, per_cell),
    };
    Some(HeatMap {
        name: text::plain(&comparison.columns[column].name),
        with_figures: ranks <= MOST_FIGURES,
        ranks: (0..ranks).step_by(per_cell).map(span).collect(),
        rows: rows.iter().map(row).collect(),
    })
}

fn rank_means(cell: &Cell) -> Vec<f64> {
    let ranks = cell.results().map(|result| result.rank_mean_us.len()).max().unwrap_or(0);
    (0..ranks).filter_map(|rank| cell.figure(|result| result.rank_mean_us.get(rank).copied())).collect()
}

/// A shared cell shows the rank that strays furthest: a late rank has the shortest time.
fn cells(means: &[f64], per_cell: usize) -> Vec<HeatCell> {
    let median = median(means.iter().copied()).unwrap_or_default();
    let departure = |us: f64| (us / median).max(median / us);
    let cell = |ranks: &[f64]| {
        let us = ranks.iter().copied().max_by(|a, b| departure(*a).total_cmp(&departure(*b)))?;
        let depth = SHADES.iter().filter(|&&shade| departure(us) >= shade).count();
        Some(HeatCell {
            shade: format!("{}{depth}", if us > median { "long" } else { "short" }),
            us: text::figure(us),
        })
    };
    means.chunks(per_cell).filter_map(cell).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_cell_keeps_its_outlier() {
        let cells = cells(&[10.0, 10.0, 10.0, 4.0, 12.0, 10.0], 2);
        let shown: Vec<_> = cells.iter().map(|cell| (&*cell.shade, &*cell.us)).collect();
        assert_eq!(shown, [("short0", "10.0"), ("short4", "4.00"), ("long2", "12.0")]);
    }
}
