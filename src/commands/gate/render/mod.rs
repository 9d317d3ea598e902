//! A gate's verdicts, in every format.

mod data;
pub mod junit;
mod nightly;
mod notes;

pub use nightly::too_short;

use super::judge::{Gate, Judged, Verdict};
use crate::io::text;
use crate::model::Report;
use crate::results::analysis::compare::{Comparison, Input};
use crate::results::analysis::series::Launch;
use crate::results::render::cases::{Cases, signed_percent, unit};
use crate::results::render::document::Page;
use crate::results::render::{Format, cases, html};

const TITLE: &str = "Collective benchmark gate";

pub fn verdicts(gate: &Gate, format: Format) -> String {
    let cases = &cases_of(gate);
    match format {
        Format::Html if gate.history.is_some() => {
            let mut page = page(gate, cases);
            nightly::add_charts(&mut page, gate, cases);
            html::render(TITLE, &page, &Comparison::new(&[], &[]))
        }
        Format::Html => charted(gate, cases),
        Format::Json => crate::results::render::json(&data::json(gate, cases)),
        Format::Csv => data::csv(gate, cases).csv(),
        Format::Markdown => page(gate, cases).into_document(true).markdown(),
        _ => page(gate, cases).into_document(true).text(),
    }
}

fn cases_of<'a>(gate: &'a Gate) -> Cases<'a> {
    Cases::new(
        gate.cases.iter().map(|judged| (judged.sides.case(), judged.sides.variant.as_str())),
        gate.rules,
    )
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
        (Some(expected), _) => text::count(expected.nights.len() - expected.since, "night"),
        (None, Some(change)) if change.paired => text::count(baseline, "pair"),
        _ => format!("{baseline} vs {candidate}"),
    }
}

fn page(gate: &Gate, cases: &Cases) -> Page {
    let (judged, unit) = (|| gate.cases.iter(), unit(gate.rules));
    let [(first_side, _), _] = gate.sides();
    let candidate = |each: &Judged| text::optional_figure(each.sides.candidate.readings.typical());
    let mut grid = cases.table(0..gate.cases.len());
    grid.numbers(&format!("{first_side} {unit}"), judged().map(|each| text::optional_figure(baseline(each))))
        .numbers(&format!("candidate {unit}"), judged().map(candidate))
        .numbers("change", judged().map(|each| text::optional(change(each))));
    let legend = if gate.history.is_some() {
        grid.numbers("could see", judged().map(nightly::detectable)).numbers("from", judged().map(evidence));
        "'could see' is the least slowdown that would have failed the case 9 times in 10."
    } else {
        grid.numbers("interval", judged().map(|each| text::optional(interval(each))))
            .numbers("launches", judged().map(evidence));
        "Each side is its typical launch. The change is the rank test's estimate, not their ratio."
    };
    grid.words("verdict", judged().map(|each| each.verdict));

    let mut page = Page::default();
    page.verdict.heading(&summary(gate));
    let rule = cases::rule_line(gate.rules, gate.cases.len());
    page.verdict.lines(nightly::summary(gate).into_iter().chain([rule]).chain(cases.shared_line()));
    page.table.grid(grid);
    page.table.lines([legend]);
    page.table.section("Incomplete reports", notes::incomplete(gate));
    page.table.section("Settings that differ", notes::differences(gate));
    page.table.section("Notes", notes::notes(gate, cases));
    page
}

/// The verdicts above a comparison's charts of the two sides.
fn charted(gate: &Gate, cases: &Cases) -> String {
    let unlabelled = |launch: &&Launch| Report { label: None, ..launch.report.clone() };
    let sides =
        gate.sides().map(|(name, launches)| (name, launches.iter().map(unlabelled).collect::<Vec<_>>()));
    let inputs = sides.each_ref().map(|(name, reports)| Input { path: (*name).to_owned(), reports });
    html::render(TITLE, &page(gate, cases), &Comparison::new(&inputs, &gate.rules.ignored))
}

/// As in `Gate failed: 1 regressed, 2 unchanged`.
fn summary(gate: &Gate) -> String {
    let tally = Verdict::ALL.iter().filter_map(|&verdict| {
        let count = gate.cases.iter().filter(|judged| judged.verdict == verdict).count();
        (count > 0).then(|| format!("{count} {verdict}"))
    });
    let unfinished = Some(gate.incomplete().count()).filter(|&count| count > 0);
    let tally: Vec<_> =
        tally.chain(unfinished.map(|count| text::count(count, "incomplete report"))).collect();
    format!("Gate {}: {}", if gate.failed() { "failed" } else { "passed" }, tally.join(", "))
}
