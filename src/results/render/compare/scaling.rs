//! Scaling over the number of ranks, as sentences and tables.

use super::{case, facets_without};
use crate::io::text;
use crate::model::{KeyField, grouped};
use crate::results::analysis::compare::{Comparison, Scaling};
use crate::results::render::document::Document;
use crate::results::render::facets::{Case, Facets};
use crate::results::render::faults::few;
use crate::results::render::grid::{Grid, Role};

pub fn facets(comparison: &Comparison) -> Facets {
    facets_without(comparison, &[KeyField::WorldSize])
}

/// The case as the smallest job measured it.
pub fn first_case<'a>(scaling: &Scaling<'a>) -> Case<'a> {
    case(scaling.points[0].row)
}

pub fn speed_name(scaling: &Scaling) -> &'static str {
    if scaling.by_bandwidth { "bus bandwidth" } else { "speed" }
}

/// For each sweep, how its largest size scales in each column. The sweep that falls furthest comes first.
fn largest_sizes<'a>(comparison: &Comparison, scalings: &'a [Scaling<'a>]) -> Vec<Vec<&'a Scaling<'a>>> {
    let facets = facets_without(comparison, &[KeyField::WorldSize, KeyField::Placement]);
    let size = |scaling: &Scaling| first_case(scaling).0.requested_bytes;
    let mut sweeps = Vec::from_iter(
        grouped(scalings.iter().map(|each| (facets.sweep_name(first_case(each)), each))).into_values(),
    );
    for sweep in &mut sweeps {
        let largest = sweep.iter().map(|scaling| size(scaling)).max();
        sweep.retain(|scaling| Some(size(scaling)) == largest);
        sweep.sort_by(|a, b| kept(a).total_cmp(&kept(b)));
        // Of a column's two placements, the worse one stands for both.
        *sweep =
            grouped(sweep.iter().map(|&each| (&each.name, each))).into_values().map(|same| same[0]).collect();
    }
    sweeps.sort_by(|a, b| kept(a[0]).total_cmp(&kept(b[0])));
    sweeps
}

/// The largest job's speed over the smallest's.
fn kept(scaling: &Scaling) -> f64 {
    scaling.points[scaling.points.len() - 1].efficiency
}

pub fn sentences(comparison: &Comparison, scalings: &[Scaling]) -> Vec<String> {
    let facets = facets_without(comparison, &[KeyField::WorldSize, KeyField::Placement]);
    let ends = |scaling: &Scaling| [0, scaling.points.len() - 1].map(|at| scaling.points[at].row.world_size);
    let sentence = |sweep: Vec<&Scaling>| {
        let [from, to] = ends(sweep[0]);
        let alike = sweep.iter().filter(|each| ends(each) == [from, to]);
        let shares = few(alike.map(|each| format!("{} {}", each.name, text::percent(kept(each)))));
        let (case, speed) = (facets.case_name(first_case(sweep[0])), speed_name(sweep[0]));
        format!("{case}, {speed} on {to} ranks against {from}: {shares}.")
    };
    largest_sizes(comparison, scalings).into_iter().map(sentence).collect()
}

/// A dip at some numbers of ranks is usually a library's poor choice of algorithm.
pub fn advice(comparison: &Comparison, scalings: &[Scaling]) -> Option<String> {
    let dips = |scaling: &Scaling| {
        Vec::from_iter(scaling.points.iter().filter_map(|point| point.anomaly.map(|_| point.row.world_size)))
    };
    let scaling =
        largest_sizes(comparison, scalings).into_iter().flatten().find(|each| !dips(each).is_empty())?;
    let (name, collective, ranks) =
        (&scaling.name, &first_case(scaling).0.collective, text::list(dips(scaling)));
    Some(format!(
        "{name} dips in {collective} on {ranks} ranks. `collbench tune` looks for a better algorithm there."
    ))
}

/// One row per case and column, with the rank counts across.
pub fn add_tables(document: &mut Document, comparison: &Comparison, scalings: &[Scaling]) {
    let facets = facets(comparison);
    for (by_bandwidth, scalings) in grouped(scalings.iter().map(|scaling| (scaling.by_bandwidth, scaling))) {
        let mut counts =
            text::distinct(scalings.iter().flat_map(|each| &each.points).map(|p| p.row.world_size));
        counts.sort_unstable();
        let mut grid = Grid::default();
        facets.add_columns(&mut grid, &Vec::from_iter(scalings.iter().map(|scaling| first_case(scaling))));
        grid.words("name", scalings.iter().map(|scaling| &scaling.name)).role(Role::Key);
        for ranks in counts {
            let cell = |scaling: &&Scaling| {
                let point = scaling.points.iter().find(|point| point.row.world_size == ranks)?;
                let figure = match by_bandwidth {
                    true => text::figure(point.cell.busbw_gb_per_s?),
                    false => text::time(point.cell.latency_us?),
                };
                let mark = if point.anomaly.is_some() { "! " } else { "" };
                Some(format!("{mark}{figure} {:>6}", format!("({})", text::percent(point.efficiency))))
            };
            grid.numbers(&text::count(ranks, "rank"), scalings.iter().map(cell).map(text::optional));
        }
        let figure = if by_bandwidth { "bus bandwidth in GB/s" } else { "latency" };
        document.heading(&format!("Scaling: {figure}, and efficiency against the smallest job"));
        document.grid(grid);
    }
    let has_anomaly = scalings.iter().flat_map(|each| &each.points).any(|point| point.anomaly.is_some());
    document.lines(has_anomaly.then_some("! marks a rank count that is far slower than the others suggest."));
}
