//! A gate's verdicts, in every format.

pub mod junit;

use serde_json::{Map, Value, json};

use super::Format;
use super::document::Page;
use super::facets::{Case, Facets};
use super::grid::Grid;
use super::{html, launch, settings, text};
use crate::model::{KeyField, Report};
use crate::results::analysis::compare::{Comparison, Input, Run};
use crate::results::analysis::gate::{FALSE_ALARM_RATE, Gate, Judged, Launch, Verdict};

pub fn verdicts(gate: &Gate, format: Format) -> String {
    match format {
        Format::Table => page(gate).into_document().text(),
        Format::Markdown => page(gate).into_document().markdown(),
        Format::Html => charted(gate),
        Format::Json => super::json(&data(gate)),
        Format::Csv => csv_rows(gate).csv(),
    }
}

fn cases<'a>(gate: &Gate<'a>) -> Vec<Case<'a>> {
    gate.cases.iter().map(|judged| judged.case).collect()
}

fn unit(gate: &Gate) -> &'static str {
    if gate.rules.metric.is_bandwidth() { "GB/s" } else { "us" }
}

fn threshold_percent(gate: &Gate) -> f64 {
    (gate.rules.threshold * 1e8).round() / 1e6
}

fn change(judged: &Judged) -> Option<String> {
    judged.change.map(|change| format!("{:+.1}%", change.percent).replace("-0.0%", "+0.0%"))
}

fn interval(judged: &Judged) -> Option<String> {
    Some(match judged.change?.interval_percent {
        Some([low, high]) => format!("{low:+.1}% to {high:+.1}%"),
        None => "too few launches".to_owned(),
    })
}

fn launches(judged: &Judged) -> String {
    match judged.change {
        Some(change) if change.paired => text::count(judged.baseline.launches, "pair"),
        _ => format!("{} vs {}", judged.baseline.launches, judged.candidate.launches),
    }
}

fn page(gate: &Gate) -> Page {
    let (cases, judged) = (cases(gate), || gate.cases.iter());
    let facets = Facets::of(&cases, &gate.rules.ignored);
    let rule = format!(
        "metric {}, threshold {}%, false alarms at most {}% over {}",
        gate.rules.metric,
        threshold_percent(gate),
        FALSE_ALARM_RATE * 100.0,
        text::count(cases.len(), "case"),
    );
    let mut grid = Grid::default();
    facets.add_columns(&mut grid, &cases);
    let unit = unit(gate);
    grid.numbers(
        &format!("baseline {unit}"),
        judged().map(|each| text::optional_figure(each.baseline.median)),
    )
    .numbers(&format!("candidate {unit}"), judged().map(|each| text::optional_figure(each.candidate.median)))
    .numbers("change", judged().map(|each| text::optional(change(each))))
    .numbers("interval", judged().map(|each| text::optional(interval(each))))
    .numbers("launches", judged().map(launches))
    .words("verdict", judged().map(|each| each.verdict));

    let mut page = Page::default();
    page.summary.heading(&summary(gate));
    page.summary.lines([Some(rule), facets.shared_line()].into_iter().flatten());
    page.tables.grid(grid);
    page.tables
        .lines(["Each side is its median launch. The change is the rank test's estimate, not their ratio."]);
    page.remarks.section("Incomplete reports", incomplete(gate));
    page.remarks.section("Settings that differ", differences(gate));
    page.remarks.section("Notes", notes(gate));
    page
}

/// The verdicts above a comparison's charts of the two sides.
fn charted(gate: &Gate) -> String {
    let unlabelled = |launch: &Launch| Report { label: None, ..launch.report.clone() };
    let sides =
        gate.sides().map(|(name, launches)| (name, launches.iter().map(unlabelled).collect::<Vec<_>>()));
    let inputs = sides.each_ref().map(|(name, reports)| Input { path: (*name).to_owned(), reports });
    html::render("Collective benchmark gate", &page(gate), &Comparison::new(&inputs, &gate.rules.ignored))
}

fn differences(gate: &Gate) -> Vec<String> {
    settings::differences(&gate.sides().map(|(name, launches)| Run {
        name: name.to_owned(),
        labelled: true,
        launches: launches.iter().map(|launch| &launch.report).collect(),
    }))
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

fn incomplete(gate: &Gate) -> Vec<String> {
    let describe = |(side, launch): (&str, &Launch)| {
        let report = &launch.report;
        let id = report.launch_id.as_ref().map_or(String::new(), |id| format!(", launch {id}"));
        let cause = report.fault.as_ref().map_or(String::new(), |fault| format!(": {}", fault.cause));
        format!("{side} {}{id} has status {}{cause}", launch.origin, report.status)
    };
    gate.incomplete().map(describe).collect()
}

fn notes(gate: &Gate) -> Vec<String> {
    let rules = gate.rules;
    let names = |cases: &[Case]| {
        let facets = Facets::of(cases, &rules.ignored);
        text::some_of(cases.iter().map(|&case| format!("[{}]", facets.case_name(case))))
    };
    let mut notes = Vec::new();
    if !rules.ignored.is_empty() {
        notes.push(format!("cases were joined ignoring {}", text::some_of(&rules.ignored)));
    }
    if !gate.added.is_empty() {
        notes.push(format!("not judged, since only the candidate has them: {}", names(&gate.added)));
    }
    notes.extend(near_miss(gate));
    if !gate.unmeasured.is_empty() {
        notes.push(format!(
            "not judged, since the baseline has no {}: {}",
            rules.metric,
            names(&gate.unmeasured)
        ));
    }
    if gate.copies > 0 {
        notes.push(format!(
            "not counted, being copies of other launches: {}",
            text::count(gate.copies, "report")
        ));
    }
    if gate.on_both_sides > 0 {
        let shared = text::count(gate.on_both_sides, "launch");
        notes.push(format!("both sides hold the same {shared}, which can hide a change; check the paths"));
    }
    let mut changes = gate.cases.iter().filter_map(|judged| judged.change);
    if changes.clone().any(|change| change.interval_percent.is_none()) {
        notes.push(format!("a verdict needs {} launches on each side", gate.launches_needed));
    }
    if changes.any(|change| !change.paired) {
        let has_alternated = gate.sides()[0].1.iter().any(|launch| launch.turn.is_some());
        notes.push(match has_alternated {
            true => "too few pairs for the paired test, so they were judged unpaired; raise --pairs".into(),
            false => {
                "unpaired launches cannot tell a change from the host's drift; pairs of launches can".into()
            }
        });
    }
    for (side, launches) in gate.sides() {
        let skipped = text::distinct(launches.iter().flat_map(|each| launch::skipped(&each.report.skipped)));
        notes.extend(skipped.iter().map(|cases| format!("the {side} skipped {cases}")));
        let warnings = launches.iter().flat_map(|launch| &launch.report.warnings);
        let warnings = text::some_of(warnings);
        notes.extend((!warnings.is_empty()).then(|| format!("the {side} warns: {warnings}")));
    }
    notes
}

/// Says how a missing case differs from the candidate's nearest one, which is often why it is missing.
fn near_miss(gate: &Gate) -> Option<String> {
    let (missing, ranks) = gate.cases.iter().find(|judged| judged.verdict == Verdict::Missing)?.case;
    let differing = |&(added, added_ranks): &Case| {
        let differs = |field: &&KeyField| field.of(missing, ranks) != field.of(added, added_ranks);
        KeyField::ALL
            .iter()
            .filter(differs)
            .filter(|field| !gate.rules.ignored.contains(field))
            .collect::<Vec<_>>()
    };
    let alike = gate
        .added
        .iter()
        .filter(|(added, _)| (&added.collective, added.bytes) == (&missing.collective, missing.bytes));
    let fields: Vec<_> =
        alike.map(differing).min_by_key(Vec::len)?.iter().map(|field| field.name()).collect();
    Some(format!(
        "the sides differ in {}; to compare them anyway, add --ignore {}",
        fields.join(", "),
        fields.join(",")
    ))
}

fn csv_rows(gate: &Gate) -> Grid {
    let judged = || gate.cases.iter();
    let mut grid = Grid::default();
    for field in KeyField::ALL.iter().filter(|field| !gate.rules.ignored.contains(field)) {
        grid.words(field.name(), judged().map(|each| text::optional(field.of(each.case.0, each.case.1))));
    }
    let bound = |end: usize| {
        judged().map(move |each| {
            text::optional(each.change.and_then(|change| Some(change.interval_percent?[end])))
        })
    };
    grid.words("metric", judged().map(|_| gate.rules.metric))
        .words("unit", judged().map(|_| unit(gate)))
        .numbers("baseline", judged().map(|each| text::optional(each.baseline.median)))
        .numbers("candidate", judged().map(|each| text::optional(each.candidate.median)))
        .numbers(
            "change_percent",
            judged().map(|each| text::optional(each.change.map(|change| change.percent))),
        )
        .numbers("low_percent", bound(0))
        .numbers("high_percent", bound(1))
        .numbers("baseline_launches", judged().map(|each| each.baseline.launches))
        .numbers("candidate_launches", judged().map(|each| each.candidate.launches))
        .words("paired", judged().map(|each| text::optional(each.change.map(|change| change.paired))))
        .words("verdict", judged().map(|each| each.verdict));
    grid
}

fn data(gate: &Gate) -> Value {
    let case = |judged: &Judged| {
        let (result, world_size) = judged.case;
        let fields = KeyField::ALL.iter().filter(|field| !gate.rules.ignored.contains(field));
        let value = |field: KeyField| match field {
            KeyField::Bytes => json!(result.bytes),
            KeyField::Root => json!(result.root),
            KeyField::WorldSize => json!(world_size),
            _ => json!(field.of(result, world_size)),
        };
        let mut case: Map<_, _> = fields.map(|&field| (field.to_string(), value(field))).collect();
        let figures = [
            ("verdict", json!(judged.verdict)),
            ("baseline", json!(judged.baseline)),
            ("candidate", json!(judged.candidate)),
            ("change", json!(judged.change)),
        ];
        case.extend(figures.map(|(name, value)| (name.to_owned(), value)));
        case
    };
    json!({
        "format": "collbench-gate",
        "version": 1,
        "passed": !gate.failed(),
        "metric": gate.rules.metric,
        "unit": unit(gate),
        "threshold_percent": threshold_percent(gate),
        "false_alarm_rate": FALSE_ALARM_RATE,
        "strict": gate.rules.strict,
        "ignored": gate.rules.ignored,
        "cases": gate.cases.iter().map(case).collect::<Vec<_>>(),
        "incomplete": incomplete(gate),
        "differences": differences(gate),
        "notes": notes(gate),
    })
}
