//! One HTML file with no script and nothing to fetch.

mod chart;
pub mod heat;
mod plots;

use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior};
use serde::Serialize;

use super::compare::{case, facets};
use super::diagnosis::heat::{self as pairs, PairMap};
use super::document::Page;
use super::{settings, text};
use crate::results::analysis::compare::{Comparison, Sweep};
use crate::results::analysis::grouped;
use chart::Chart;

/// Columns beyond the palette in `style.css` appear only in the tables.
const COLOURS: usize = 10;
/// Longer parts of the page start folded.
const MOST_UNFOLDED: usize = 24;

#[derive(Serialize)]
struct Context<'a> {
    title: &'a str,
    version: &'a str,
    style: &'a str,
    page: &'a Page,
    counts: Vec<String>,
    legend: Vec<String>,
    uncharted_columns: usize,
    most_histograms: usize,
    most_large: usize,
    most_unfolded: usize,
    cases: usize,
    sweeps: Vec<Panel>,
    distributions: Vec<Panel>,
    heat_maps: Vec<heat::HeatMap>,
    pair_maps: Vec<PairMap>,
    runs: Vec<String>,
    unlisted_runs: usize,
    settings: Vec<SettingRow>,
}

#[derive(Serialize)]
struct Panel {
    name: String,
    charts: Vec<Chart>,
}

#[derive(Serialize)]
struct SettingRow {
    name: String,
    values: Vec<String>,
    differs: bool,
}

pub fn render(title: &str, page: &Page, comparison: &Comparison) -> String {
    let Comparison { runs, columns, rows, .. } = comparison;
    let facets = facets(comparison);
    let sweep_name = |sweep: &Sweep| text::plain(&facets.sweep_name(case(&rows[sweep.rows.start])));
    let sweeps = comparison.sweeps.iter();
    let sweeps =
        sweeps.map(|sweep| Panel { name: sweep_name(sweep), charts: plots::against_size(comparison, sweep) });
    let distributions = rows.iter().filter_map(|row| {
        let chart = plots::distribution(comparison, row, text::plain(&facets.case_name(case(row))))?;
        Some((row.example.collective.name(), chart))
    });
    let distributions = grouped(distributions).into_iter();
    let settings = settings::of_runs(runs).into_iter().map(|setting| SettingRow {
        name: text::plain(&setting.name),
        values: setting
            .values
            .iter()
            .take(COLOURS)
            .map(|values| text::plain(&text::some_of(values)))
            .collect(),
        differs: setting.differs,
    });
    let launches = runs.iter().map(|run| run.launches.len()).sum();
    let backends = text::distinct(columns.iter().map(|column| column.backend)).len();
    let context = Context {
        title,
        version: env!("CARGO_PKG_VERSION"),
        style: include_str!("style.css"),
        page,
        counts: vec![
            text::count(rows.len(), "case"),
            text::count(backends, "backend"),
            text::count(launches, "launch"),
        ],
        legend: columns.iter().take(COLOURS).map(|column| text::plain(&column.name)).collect(),
        uncharted_columns: columns.len().saturating_sub(COLOURS),
        most_histograms: plots::MOST_HISTOGRAMS,
        most_large: plots::MOST_LARGE,
        most_unfolded: MOST_UNFOLDED,
        cases: rows.len(),
        sweeps: sweeps.filter(|panel| !panel.charts.is_empty()).collect(),
        distributions: distributions
            .map(|(name, charts)| Panel { name: text::plain(name), charts })
            .collect(),
        pair_maps: pairs::maps(runs.iter().flat_map(|run| run.launches.iter().copied())),
        heat_maps: (0..columns.len().min(COLOURS))
            .filter_map(|column| heat::map(comparison, &facets, column))
            .collect(),
        runs: runs.iter().take(COLOURS).map(|run| text::plain(&run.name)).collect(),
        unlisted_runs: runs.len().saturating_sub(COLOURS),
        settings: settings.collect(),
    };
    let mut templates = Environment::new();
    templates.set_undefined_behavior(UndefinedBehavior::Strict);
    // The name's extension turns escaping on.
    let html = templates.render_named_str("page.html", include_str!("page.html"), Serde(&context));
    html.expect("the template is fixed and matches its context") + "\n"
}
