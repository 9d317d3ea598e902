//! One HTML file with no script and nothing to fetch.

pub mod chart;
pub mod heat;
mod palette;
mod plots;

use chart::Chart;
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior};
use palette::Palette;
use plots::{Bar, Plots, Quantity};
use serde::Serialize;

use super::compare::{case, facets, measure, scaling};
use super::diagnosis::heat::{self as pairs, PairMap};
use super::document::Page;
use super::facets::Facets;
use super::settings;
use crate::io::text;
use crate::model::grouped;
use crate::results::analysis::compare::{self, Comparison, Run, Sweep};

/// The table of settings has room for this many runs.
const MOST_RUNS: usize = 10;

#[derive(Serialize)]
struct Context<'a> {
    title: &'a str,
    version: &'a str,
    style: &'a str,
    page: Page,
    counts: Vec<String>,
    palette: &'a Palette,
    headline: Option<Headline>,
    has_bands: bool,
    most_histograms: usize,
    most_large: usize,
    cases: usize,
    sweeps: Vec<Panel>,
    scalings: Vec<Panel>,
    distributions: Vec<Panel>,
    heat_maps: Vec<heat::HeatMap>,
    pair_maps: Vec<PairMap>,
    runs: Vec<String>,
    unlisted_runs: usize,
    settings: Vec<SettingRow>,
}

/// The one plot that the page opens with.
#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Headline {
    Sizes { chart: Chart },
    Ranks { chart: Chart },
    Bars { title: String, bars: Vec<Bar> },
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
    let launches = comparison.runs.iter().flat_map(|run| run.launches.iter().copied());
    whole(title, page, comparison, pairs::maps(launches))
}

/// A page that rests on no comparison.
pub fn with_pair_maps(title: &str, page: &Page, pair_maps: Vec<PairMap>) -> String {
    whole(title, page, &Comparison::new(&[], &[]), pair_maps)
}

fn whole(title: &str, page: &Page, comparison: &Comparison, pair_maps: Vec<PairMap>) -> String {
    let Comparison { columns, rows, .. } = comparison;
    let (facets, palette) = (facets(comparison), Palette::new(comparison));
    let plots = Plots { comparison, palette: &palette };
    let distributions = rows.iter().filter_map(|row| {
        let chart = plots.distribution(row, text::plain(&facets.case_name(case(row))))?;
        Some((row.example.collective.to_string(), chart))
    });
    let scalings = against_ranks(&plots);
    let variants = comparison.variants();
    let runs = if variants.is_empty() { &comparison.runs } else { &variants };
    let launches = || comparison.runs.iter().flat_map(|run| run.launches.iter().copied());
    let context = Context {
        title,
        version: env!("CARGO_PKG_VERSION"),
        style: include_str!("style.css"),
        page: page.clone(),
        counts: vec![
            text::count(rows.len(), "case"),
            text::count(columns.len(), "column"),
            text::count(launches().count(), "launch"),
        ],
        palette: &palette,
        // A soak has its timeline instead.
        headline: headline(&plots, &facets, &scalings).filter(|_| !page.table.has_charts()),
        has_bands: rows.iter().flat_map(|row| row.cells.values()).any(|cell| cell.launches() > 1),
        most_histograms: plots::MOST_HISTOGRAMS,
        most_large: plots::MOST_LARGE,
        cases: rows.len(),
        sweeps: panels(comparison.sweeps.iter().flat_map(|sweep| against_size(&plots, &facets, sweep))),
        scalings,
        distributions: panels(distributions),
        pair_maps,
        heat_maps: palette
            .legend
            .iter()
            .filter_map(|each| heat::map(comparison, &facets, each.column))
            .collect(),
        runs: runs.iter().take(MOST_RUNS).map(|run| text::plain(&run.name)).collect(),
        unlisted_runs: runs.len().saturating_sub(MOST_RUNS),
        settings: setting_rows(runs),
    };
    let mut templates = Environment::new();
    templates.set_undefined_behavior(UndefinedBehavior::Strict);
    // The name's extension turns escaping on.
    let html = templates.render_named_str("page.html", include_str!("page.html"), Serde(&context));
    html.expect("the template is fixed and matches its context") + "\n"
}

fn panels(charts: impl Iterator<Item = (String, Chart)>) -> Vec<Panel> {
    grouped(charts).into_iter().map(|(name, charts)| Panel { name: text::plain(&name), charts }).collect()
}

fn against_size(plots: &Plots, facets: &Facets, sweep: &Sweep) -> Vec<(String, Chart)> {
    let first = &plots.comparison.rows[sweep.rows.start];
    let latency = measure(plots.comparison, [first]);
    let charts = [(Quantity::Latency, latency), (Quantity::Bandwidth, "Bus bandwidth".to_owned())];
    let charts =
        charts.into_iter().filter_map(|(quantity, title)| plots.against_size(sweep, quantity, title));
    charts.map(|chart| (facets.sweep_name(case(first)), chart)).collect()
}

/// Each panel starts with its largest size.
fn against_ranks(plots: &Plots) -> Vec<Panel> {
    let (scalings, facets) = (compare::scaling(plots.comparison), scaling::facets(plots.comparison));
    let mut cases = grouped(scalings.iter().map(|each| {
        let case = scaling::first_case(each);
        ((facets.sweep_name(case), case.0.requested_bytes), each)
    }));
    cases.sort_by(|a, _, b, _| b.1.cmp(&a.1));
    panels(cases.into_iter().filter_map(|((sweep, _), scalings)| {
        let (case, speed) =
            (facets.case_name(scaling::first_case(scalings[0])), scaling::speed_name(scalings[0]));
        let title = text::plain(&format!("{case}: {speed} against the smallest job's"));
        Some((sweep, plots.against_ranks(&scalings, title)?))
    }))
}

/// A scaling study shows its largest size, and any other comparison its fullest sweep.
fn headline(plots: &Plots, facets: &Facets, scalings: &[Panel]) -> Option<Headline> {
    if let Some(panel) = scalings.first() {
        return Some(Headline::Ranks { chart: panel.charts[0].clone() });
    }
    let comparison = plots.comparison;
    let cells = |sweep: &&Sweep| comparison.rows_of(sweep).iter().map(|row| row.cells.len()).sum::<usize>();
    let sweep = comparison.sweeps.iter().rev().max_by_key(cells)?;
    let last = comparison.rows_of(sweep).last()?;
    let is_contested = comparison.rows_of(sweep).iter().any(|row| row.cells.len() > 1);
    let (quantity, subject) = match is_contested {
        true => (Quantity::Relative, "time against the fastest at each size (lower is better)"),
        false => (Quantity::Latency, "latency"),
    };
    let title = text::plain(&format!("{}: {subject}", facets.sweep_name(case(last))));
    let bars = || {
        let title = text::plain(&format!("{}: time (shorter is better)", facets.case_name(case(last))));
        is_contested.then(|| Headline::Bars { title, bars: plots.bars(last) })
    };
    plots.against_size(sweep, quantity, title).map(|chart| Headline::Sizes { chart }).or_else(bars)
}

fn setting_rows(runs: &[Run]) -> Vec<SettingRow> {
    let row = |setting: settings::Setting| SettingRow {
        name: text::plain(&setting.name),
        values: setting.values.iter().take(MOST_RUNS).map(|each| text::plain(&text::some_of(each))).collect(),
        differs: setting.differs,
    };
    settings::of_runs(runs).into_iter().map(row).collect()
}
