//! A gate's verdicts, in every format.

mod advice;
mod data;
pub mod junit;
mod nightly;
mod notes;
mod summary;

pub use summary::headline;

use super::judge::{Gate, Judged, Verdict};
use crate::io::text;
use crate::model::Report;
use crate::results::analysis::compare::{Comparison, Input};
use crate::results::analysis::series::SavedLaunch;
use crate::results::render::cases::{self, Cases, signed_percent};
use crate::results::render::document::Page;
use crate::results::render::grid::Grid;
use crate::results::render::{self, Format, Style, html};

const TITLE: &str = "Collective benchmark gate";
/// The first table has at most this many rows.
const MOST_ROWS: usize = 12;

pub fn verdicts(gate: &Gate, style: Style) -> String {
    let cases = &cases_of(gate);
    match style.format {
        Format::Html if gate.history.is_some() => {
            let mut page = page(gate, cases);
            nightly::add_charts(&mut page, gate, cases);
            html::render(TITLE, &page, &Comparison::new(&[], &[]))
        }
        Format::Html => charted(gate, cases),
        Format::Json => render::json(&data::json(gate, cases)),
        Format::Csv => data::csv(gate, cases).csv(),
        _ => style.text(page(gate, cases)),
    }
}

fn cases_of<'a>(gate: &'a Gate) -> Cases<'a> {
    Cases::new(
        gate.cases.iter().map(|judged| (judged.sides.case(), judged.sides.variant.as_str())),
        gate.rules,
    )
}

/// The indices of the cases that pass `keep`, with the worst first.
fn worst_first(gate: &Gate, keep: impl Fn(&Judged) -> bool) -> Vec<usize> {
    let kind = |case: &Judged| (case.verdict, case.no_verdict.is_none());
    let cost = |case: &Judged| case.change.map_or(f64::MAX, |x| x.percent * gate.rules.metric.direction());
    let mut order = Vec::from_iter((0..gate.cases.len()).filter(|&index| keep(&gate.cases[index])));
    order.sort_by(|&a, &b| {
        let (a, b) = (&gate.cases[a], &gate.cases[b]);
        kind(a).cmp(&kind(b)).then(cost(b).total_cmp(&cost(a)))
    });
    order
}

/// The figure that the candidate is set against.
fn baseline(judged: &Judged) -> Option<f64> {
    judged.expected.as_ref().map(|expected| expected.level).or(judged.sides.baseline.readings.typical())
}

fn change(judged: &Judged) -> Option<String> {
    judged.change.map(|change| signed_percent(change.percent))
}

fn interval(judged: &Judged) -> Option<String> {
    Some(match judged.change?.interval_percent {
        Some([low, high]) => format!("{low:+.1}% to {high:+.1}%"),
        None if judged.expected.is_some() => "too few nights".to_owned(),
        None => "too few launches".to_owned(),
    })
}

fn evidence(judged: &Judged) -> String {
    let (baseline, candidate) = (judged.sides.baseline.launches(), judged.sides.candidate.launches());
    match (&judged.expected, judged.change) {
        (Some(expected), _) => text::count(expected.level_nights, "night"),
        (None, Some(change)) if change.paired => text::count(baseline, "pair"),
        _ => format!("{baseline} vs {candidate}"),
    }
}

/// The verdict as people read it.
fn word(judged: &Judged) -> &'static str {
    match judged.verdict {
        _ if judged.no_verdict.is_some() => "no verdict",
        Verdict::Inconclusive => "undecided",
        verdict => verdict.name(),
    }
}

fn table(gate: &Gate, cases: &Cases, rows: &[usize], is_detailed: bool) -> Grid {
    let judged = || rows.iter().map(|&row| &gate.cases[row]);
    let figure = |value: Option<f64>| text::optional(value.map(|value| cases::figure(gate.rules, value)));
    let mut grid = cases.table(rows.iter().copied());
    grid.numbers(gate.sides()[0].0, judged().map(|each| figure(baseline(each))))
        .numbers("candidate", judged().map(|each| figure(each.sides.candidate.readings.typical())))
        .numbers("change", judged().map(|each| text::optional(change(each))))
        .numbers("interval", judged().map(|each| text::optional(interval(each))));
    if is_detailed && gate.history.is_some() {
        grid.numbers("detectable slowdown", judged().map(nightly::detectable));
    }
    grid.numbers("from", judged().map(evidence)).words("verdict", judged().map(word));
    grid
}

fn page(gate: &Gate, cases: &Cases) -> Page {
    let mut page = Page::default();
    page.faults.lines(summary::faults(gate));
    page.verdict.heading(&headline(gate));
    let changes = gate
        .cases
        .iter()
        .filter_map(|each| render::path::change(&each.sides.baseline.entries, &each.sides.candidate.entries));
    let changes = text::distinct(changes)
        .into_iter()
        .map(|[old, new]| format!("The path changed, so suspect it first: from {old} to {new}."));
    let candidates = Vec::from_iter(gate.sides()[1].1.iter().map(|launch| &launch.report));
    page.faults.lines(render::path::slow(&candidates));
    page.verdict.lines(changes.chain(summary::findings(gate, cases)));
    page.next.lines(advice::steps(gate));

    let all = Vec::from_iter(0..gate.cases.len());
    let mut rows = worst_first(gate, |_| true);
    rows.truncate(MOST_ROWS);
    if !rows.is_empty() {
        page.table.grid(table(gate, cases, &rows, false));
    }
    if all.len() > rows.len() {
        page.table.lines([format!("These are the worst {} of {} cases.", rows.len(), all.len())]);
    }
    let backends =
        candidates.iter().flat_map(|report| &report.backends).filter(|each| each.path.name().is_some());
    page.table.lines(render::path::line(backends.map(|each| (each.name.as_str(), &each.path))));

    let history =
        gate.history.as_ref().map(|each| format!("the history has {}", render::history::extent_line(each)));
    let how = [cases::rule_line(gate.rules)].into_iter().chain(cases.shared_line()).chain(history);
    page.details.section("What was judged", how);
    if all.len() > rows.len() || gate.history.is_some() && !all.is_empty() {
        page.details.heading("Every case");
        page.details.grid(table(gate, cases, &all, true));
    }
    page.details.section("Settings that differ", notes::differences(gate));
    page.details.section("Notes", notes::notes(gate, cases));
    page
}

/// The verdicts above a comparison's charts of the two sides.
fn charted(gate: &Gate, cases: &Cases) -> String {
    let unlabelled = |launch: &&SavedLaunch| Report { label: None, ..launch.report.clone() };
    let sides =
        gate.sides().map(|(name, launches)| (name, launches.iter().map(unlabelled).collect::<Vec<_>>()));
    let inputs = sides.each_ref().map(|(name, reports)| Input { path: (*name).to_owned(), reports });
    html::render(TITLE, &page(gate, cases), &Comparison::new(&inputs, &gate.rules.ignored))
}
