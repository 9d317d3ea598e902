//! What a reader must know before trusting a comparison.

use super::cells;
use crate::model::{CaseResult, KeyField, Report};
use crate::results::analysis::compare::{Comparison, KeptApart, Row, Winner, kept_apart};
use crate::results::analysis::grouped;
use crate::results::render::document::Document;
use crate::results::render::facets::Facets;
use crate::results::render::{report, settings, text};

/// Keeps a thousand launches from printing a thousand remarks.
const MOST_LINES: usize = 20;

fn limited(lines: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut lines = text::distinct(lines);
    if lines.len() > MOST_LINES {
        let more = lines.drain(MOST_LINES..).count();
        lines.push(format!("and {more} more; `collbench show` prints each launch in full"));
    }
    lines
}

/// What each column is, and what `--ignore` joined.
pub fn summary(comparison: &Comparison) -> Vec<String> {
    let columns = comparison.columns.iter().map(|column| {
        let run = &comparison.runs[column.run];
        let in_column =
            |result: &&CaseResult| result.backend == column.backend && result.device == column.device;
        let firsts: Vec<_> =
            run.launches.iter().filter_map(|report| report.results.iter().find(in_column)).collect();
        let code =
            text::some_of(firsts.iter().map(|first| first.implementation.as_ref().unwrap_or(&first.backend)));
        format!("{}: {code}; {}", column.name, text::count(firsts.len(), "launch"))
    });
    let mut lines = limited(columns);
    lines.extend(ignored(comparison));
    lines
}

fn ignored(comparison: &Comparison) -> Vec<String> {
    let cells = cells(comparison);
    let line = |field: KeyField| {
        let values = cells.iter().flat_map(|(_, column, cell)| {
            cell.results().filter_map(move |(result, ranks)| Some((*column, field.of(result, ranks)?)))
        });
        let by_column = grouped(text::distinct(values)).into_iter().map(|(column, values)| {
            format!("{} has {}", comparison.columns[column].name, text::some_of(values))
        });
        let effect = if field == KeyField::Statistic { ", so means are compared" } else { "" };
        match text::some_of(by_column) {
            found if found.is_empty() => format!("Ignoring {field}, which no result states"),
            found => format!("Ignoring {field}{effect}: {found}"),
        }
    };
    text::distinct(comparison.ignored.iter().copied()).into_iter().map(line).collect()
}

/// How to read the tables.
pub fn legend(comparison: &Comparison) -> Vec<&'static str> {
    let cells = || comparison.rows.iter().flat_map(|row| row.cells.values());
    let winners = || comparison.rows.iter().map(|row| row.winner);
    let lines = [
        (cells().any(|cell| cell.launches() > 1), "Figures are geometric means over launches."),
        (
            cells().any(|cell| cell.ratio.is_some_and(|ratio| ratio.interval.is_some())),
            "A ratio above 1 is slower. In brackets is its 95% interval, from the spread between launches.",
        ),
        (
            winners().any(|winner| winner == Winner::Tie),
            "tie: the lowest figure cannot be told from another.",
        ),
        (
            winners().any(|winner| matches!(winner, Winner::Column { proven: false, .. })),
            "* Lowest, but one launch gives no interval, so this may be noise. Use --repeat and compare folders.",
        ),
    ];
    lines.into_iter().filter_map(|(applies, line)| applies.then_some(line)).collect()
}

/// The remarks, under their headings.
pub fn sections(comparison: &Comparison, facets: &Facets) -> [(&'static str, Vec<String>); 6] {
    let of_launches = |lines: &dyn Fn(&Report) -> Vec<String>| {
        limited(comparison.runs.iter().flat_map(|run| {
            run.launches.iter().flat_map(|report| lines(report)).map(|line| format!("{}: {line}", run.name))
        }))
    };
    let mut warnings = pooling(comparison, facets);
    warnings.extend(of_launches(&|report| {
        let mut lines =
            Vec::from_iter(report::ending(report).into_iter().chain(report::injected_delay(report)));
        lines.extend(report::warnings(report));
        lines
    }));
    [
        ("Kept apart", unjoined(comparison)),
        ("Settings that differ", limited(settings::differences(&comparison.runs))),
        ("Imported", of_launches(&|report| Vec::from_iter(report::provenance(report)))),
        ("Skipped", of_launches(&|report| report::skipped(&report.skipped))),
        ("Warnings", warnings),
        ("Limits missed", of_launches(&|report| report.limit_failures.clone())),
    ]
}

pub fn add(comparison: &Comparison, facets: &Facets, document: &mut Document) {
    for (heading, lines) in sections(comparison, facets) {
        document.section(heading, lines);
    }
}

fn unjoined(comparison: &Comparison) -> Vec<String> {
    let lines = limited(kept_apart(comparison).iter().map(|apart| explain(comparison, apart)));
    if lines.is_empty()
        && comparison.columns.len() > 1
        && comparison.rows.iter().all(|row| row.cells.len() == 1)
    {
        return vec!["No two columns measured the same collective at the same size.".to_owned()];
    }
    lines
}

fn explain(comparison: &Comparison, apart: &KeptApart) -> String {
    let rows = apart.example.map(|row| &comparison.rows[row]);
    let differences = apart.fields.iter().map(|field| {
        let [a, b] =
            rows.map(|row| field.of(row.example, row.world_size).unwrap_or_else(|| "none".to_owned()));
        format!("{field} ({a} against {b})")
    });
    let names = |row: &Row| text::some_of(row.cells.keys().map(|&column| &comparison.columns[column].name));
    let [a, b] = rows.map(names);
    let fields: Vec<_> = apart.fields.iter().map(|field| field.name()).collect();
    format!(
        "{a} and {b} differ in {}; --ignore {} would join them ({})",
        differences.collect::<Vec<_>>().join(", "),
        fields.join(","),
        text::count(apart.cases, "row"),
    )
}

/// Warns of copies, and of cells that average results which were not alike.
fn pooling(comparison: &Comparison, facets: &Facets) -> Vec<String> {
    let mut lines = Vec::new();
    if comparison.copies > 0 {
        let copies = text::count(comparison.copies, "report");
        lines.push(format!("Left out {copies} with the launch_id of another: a copy is no new evidence."));
    }
    let method = |r: &CaseResult| (r.algorithm.clone(), r.cuda_graph, r.wire_dtype.clone(), r.clock);
    let findings = cells(comparison).into_iter().flat_map(|(row, column, cell)| {
        let repeated = cell.results().count() > cell.launches();
        let first = cell.results().next().map(|(result, _)| method(result));
        let mixed = cell.results().any(|(result, _)| Some(method(result)) != first);
        let findings = [
            repeated.then_some("several results of one launch are averaged"),
            mixed.then_some("results that differ in algorithm, clock, CUDA graph or wire type are averaged"),
        ];
        findings.into_iter().flatten().map(move |finding| ((column, finding), row))
    });
    lines.extend(limited(grouped(findings).into_iter().map(|((column, finding), rows)| {
        let (name, example) = (&comparison.columns[column].name, facets.case_name(super::case(rows[0])));
        format!("{name}: {finding} in {}, such as {example}", text::count(rows.len(), "row"))
    })));
    lines
}
