//! Scaling over the number of ranks, as sentences and tables.

use super::{case, facets_without};
use crate::io::text;
use crate::model::{KeyField, grouped};
use crate::results::analysis::compare::{Comparison, Scaling};
use crate::results::render::document::Document;
use crate::results::render::facets::{Case, Facets};
use crate::results::render::grid::{Grid, Role};

pub fn facets(comparison: &Comparison) -> Facets {
    facets_without(comparison, &[KeyField::WorldSize])
}

/// The case as the smallest job measured it.
pub fn first_case<'a>(scaling: &Scaling<'a>) -> Case<'a> {
    case(scaling.points[0].row)
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

pub fn speed_name(scaling: &Scaling) -> &'static str {
    if scaling.by_bandwidth { "bus bandwidth" } else { "speed" }
}

/// The anomalous rank counts, and then how the largest size of each sweep scales.
pub fn sentences(comparison: &Comparison, scalings: &[Scaling]) -> Vec<String> {
    let facets = facets(comparison);
    let series =
        grouped(scalings.iter().map(|each| ((facets.sweep_name(first_case(each)), &each.name), each)));
    let (mut anomalies, mut efficiencies) = (Vec::new(), Vec::new());
    for ((sweep, name), mut sizes) in series {
        sizes.sort_by_key(|scaling| first_case(scaling).0.bytes);
        let size = |scaling: &Scaling| facets.size(first_case(scaling).0.bytes);
        let anomalous = |scaling: &Scaling| {
            Vec::from_iter(
                scaling.points.iter().filter_map(|point| point.anomaly.map(|_| point.row.world_size)),
            )
        };
        for (counts, sizes) in grouped(sizes.iter().map(|&scaling| (anomalous(scaling), scaling))) {
            let points = || sizes.iter().flat_map(|scaling| &scaling.points).filter(|p| p.anomaly.is_some());
            let shares =
                [f64::min, f64::max].map(|pick| points().filter_map(|point| point.anomaly).reduce(pick));
            let [Some(least), Some(most)] = shares else { continue };
            anomalies.push(format!(
                "{sweep}, {}: {name} is anomalous on {} ranks, with {} of the {} that the other counts suggest{}.",
                text::list(sizes.iter().map(|scaling| size(scaling))),
                text::list(counts),
                text::distinct([least, most].map(percent)).join(" to "),
                speed_name(sizes[0]),
                if points().any(|point| point.cell.launches() == 1) { " (from one launch)" } else { "" },
            ));
        }
        let largest = sizes[sizes.len() - 1];
        let (first, last) = (&largest.points[0], &largest.points[largest.points.len() - 1]);
        efficiencies.push(format!(
            "{sweep}, {}: on {}, {name} has {} of its {} on {}.",
            size(largest),
            text::count(last.row.world_size, "rank"),
            percent(last.efficiency),
            speed_name(largest),
            text::count(first.row.world_size, "rank"),
        ));
    }
    [anomalies, efficiencies].concat()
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
        grid.words("column", scalings.iter().map(|scaling| &scaling.name)).role(Role::Key);
        for ranks in counts {
            let cell = |scaling: &&Scaling| {
                let point = scaling.points.iter().find(|point| point.row.world_size == ranks)?;
                let figure = match by_bandwidth {
                    true => text::figure(point.cell.busbw_gb_per_s?),
                    false => text::time(point.cell.latency_us?),
                };
                let mark = if point.anomaly.is_some() { "! " } else { "" };
                Some(format!("{mark}{figure} {:>6}", format!("({})", percent(point.efficiency))))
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
