//! One launch's report, for people to read.

use super::document::{Document, Page};
use super::facets::{Case, Facets};
use super::grid::Grid;
use super::{diagnosis, replay, text};
use crate::model::{CaseResult, Fault, KeyField, Report, Skipped, Status};
use crate::results::analysis::grouped;

pub fn page(report: &Report) -> Page {
    let cases: Vec<Case> =
        report.results.iter().chain(&report.unfinished).map(|result| (result, report.world_size)).collect();
    let facets = Facets::of(&cases, &[KeyField::Backend, KeyField::WorldSize, KeyField::Statistic]);
    let (finished, unfinished) = cases.split_at(report.results.len());

    let mut page = Page::default();
    page.summary.lines(introduction(report).into_iter().chain(facets.shared_line()));
    if let Some(survey) = &report.diagnosis {
        diagnosis::add(&mut page, report, survey);
    } else if finished.is_empty() {
        page.tables.lines(["No case was completed."]);
    } else {
        add_tables(&mut page.tables, finished, &facets);
        report.results.iter().for_each(|result| replay::add(&mut page.tables, result));
    }
    if !unfinished.is_empty() {
        page.tables.heading("Unfinished (figures so far)");
        add_tables(&mut page.tables, unfinished, &facets);
    }
    page.remarks.section("Skipped", skipped(&report.skipped));
    page.remarks.section("Warnings", warnings(report));
    page.remarks.section("Limits missed", &report.limit_failures);
    page.remarks.section("Incomplete", ending(report));
    page
}

/// Where the launch ran, and whose code.
fn introduction(report: &Report) -> Vec<String> {
    let mut job = text::count(report.world_size, "rank");
    let hosts = text::distinct(report.ranks.iter().map(|rank| &rank.host));
    if !hosts.is_empty() {
        job += &format!(" on {} ({})", text::count(hosts.len(), "host"), text::some_of(hosts));
    }
    job.extend(report.started_at.iter().map(|time| format!(", started {time}")));
    job.extend(report.label.iter().map(|label| format!(", labelled {label}")));
    let mut lines = vec![job];
    lines.extend(provenance(report));
    let opened = report.backends.iter().map(|backend| (&backend.name, &backend.implementation));
    let used = report.results.iter().filter_map(|each| Some((&each.backend, each.implementation.as_ref()?)));
    lines.extend(text::distinct(opened.chain(used)).iter().map(|(name, code)| format!("{name}: {code}")));
    lines.extend(injected_delay(report));
    lines
}

/// The tool and its method, if the figures were imported.
pub fn provenance(report: &Report) -> Option<String> {
    let source = report.source.as_ref()?;
    let version = source.version.as_ref().map_or(String::new(), |version| format!(" {version}"));
    Some(format!("Measured by {}{version}: {}", source.tool, source.method))
}

pub fn injected_delay(report: &Report) -> Option<String> {
    let delay = report.config.get("inject_delay").filter(|delay| !delay.is_null())?;
    Some(format!("Slowed on purpose: --inject-delay {}", text::setting(delay)))
}

pub type Figure = fn(&CaseResult) -> Option<f64>;

const FIGURES: &[(&str, Figure)] = &[
    ("p50 us", |r| r.latency_us.p50),
    ("p95 us", |r| r.latency_us.p95),
    ("p99 us", |r| r.latency_us.p99),
    ("max us", |r| r.latency_us.max),
    ("mean us", |r| r.latency_us.mean),
    ("algbw GB/s", |r| r.algbw_gb_per_s),
    ("busbw GB/s", |r| r.busbw_gb_per_s),
    ("matmul us", |r| r.compute.as_ref()?.latency_us.typical()),
    ("GFLOP/s", |r| r.compute.as_ref()?.gflop_per_s),
];

const OVERLAP_FIGURES: &[(&str, Figure)] = &[
    ("comm alone us", |r| Some(r.overlap.as_ref()?.communication_alone_us)),
    ("matmul alone us", |r| Some(r.overlap.as_ref()?.compute_alone_us)),
    ("together us", |r| Some(r.overlap.as_ref()?.together_us)),
    ("overlap %", |r| r.overlap.as_ref()?.overlap_percent.into()),
    ("comm slowdown", |r| r.overlap.as_ref()?.communication_slowdown),
    ("matmul slowdown", |r| r.overlap.as_ref()?.compute_slowdown),
];

fn add_tables(document: &mut Document, cases: &[Case], facets: &Facets) {
    document.grid(results(cases, facets));
    let overlapped: Vec<_> = cases.iter().copied().filter(|(result, _)| result.overlap.is_some()).collect();
    if !overlapped.is_empty() {
        document.heading("Overlap");
        document.grid(figures(&overlapped, facets, OVERLAP_FIGURES));
    }
}

fn figures(cases: &[Case], facets: &Facets, figures: &[(&str, Figure)]) -> Grid {
    let mut grid = Grid::default();
    grid.words("backend", cases.iter().map(|(result, _)| &result.backend));
    facets.add_columns(&mut grid, cases);
    for (heading, figure) in figures {
        grid.numbers(heading, cases.iter().map(|(result, _)| text::optional_figure(figure(result))));
    }
    grid
}

fn results(cases: &[Case], facets: &Facets) -> Grid {
    let results = || cases.iter().map(|(result, _)| *result);
    let mut grid = figures(cases, facets, FIGURES);
    grid.numbers("iters", results().map(|result| text::optional(result.iterations)));
    grid.words("validated", results().map(|result| if result.validated { "yes" } else { "no" }));
    grid.words("wire dtype", results().map(|result| text::optional(result.wire_dtype.as_ref())));
    grid.words("cuda graph", results().map(|result| if result.cuda_graph { "yes" } else { "" }));
    grid.words("algorithm", results().map(|result| text::optional(result.algorithm.as_ref())));
    grid.drop_empty_columns();
    grid
}

/// One line per backend and reason.
pub fn skipped(skipped: &[Skipped]) -> Vec<String> {
    let groups = grouped(skipped.iter().map(|case| ((&case.backend, &case.reason), case)));
    let line = |((backend, reason), cases): (_, Vec<&Skipped>)| {
        let settings = [
            text::some_of(cases.iter().map(|case| &case.collective)),
            text::some_of(cases.iter().filter_map(|case| case.dtype)),
            text::some_of(cases.iter().filter_map(|case| case.op)),
        ];
        let settings: Vec<_> = settings.into_iter().filter(|list| !list.is_empty()).collect();
        format!("{backend}, {} ({}): {reason}", text::count(cases.len(), "case"), settings.join("; "))
    };
    groups.into_iter().map(line).collect()
}

/// Each warning once, with the cases that it is about.
pub fn warnings(report: &Report) -> Vec<String> {
    let results = || report.results.iter().chain(&report.unfinished);
    let total = results().count();
    let of_cases = results().flat_map(|result| result.warnings.iter().map(move |warning| (warning, result)));
    let of_cases = grouped(of_cases).into_iter().map(|(warning, cases)| {
        if cases.len() == total || report.warnings.contains(warning) {
            return warning.clone();
        }
        let name = |r: &&CaseResult| format!("{} {} {}", r.backend, r.collective, text::bytes(r.bytes));
        format!("{warning} ({})", text::some_of(cases.iter().map(name)))
    });
    text::distinct(report.warnings.iter().cloned().chain(of_cases))
}

/// Why the launch did not complete, if it did not.
pub fn ending(report: &Report) -> Option<String> {
    let what = match report.status {
        Status::Complete => return None,
        Status::Failed => "The run failed",
        Status::Interrupted => "The run was interrupted",
        Status::Running => "This is a checkpoint of a run that had not ended",
    };
    Some(report.fault.as_ref().map_or_else(|| format!("{what}."), |fault| format!("{what} {}", blame(fault))))
}

fn blame(fault: &Fault) -> String {
    let mut text = format!("in phase {}", fault.phase);
    text.extend(fault.case.iter().map(|case| format!(" of {case}")));
    text.extend(fault.rank.iter().map(|rank| format!(", at rank {rank}")));
    text.extend(fault.host.iter().map(|host| format!(" on {host}")));
    format!("{text}: {}", fault.cause)
}
