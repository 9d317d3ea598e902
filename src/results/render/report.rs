//! One launch's report, for people to read.

use Unit::{Microseconds, Other};

use super::document::{Document, Page};
use super::facets::{Case, Facets};
use super::faults::Launches;
use super::grid::{Grid, Role};
use super::{diagnosis, findings, method, path, replay, soak, warnings};
use crate::io::text;
use crate::model::{CaseResult, DeviceKind, KeyField, Report, Skipped, grouped};

pub fn page(report: &Report) -> Page {
    let facets = facets(&[cases(report, &report.results), cases(report, &report.unfinished)].concat());
    let (mut page, closing) = (Page::default(), closing(report, &facets));
    page.faults = closing.faults;
    if let Some(survey) = &report.diagnosis {
        diagnosis::add(&mut page, report, survey);
        page.details.lines(introduction(report, &facets));
    } else {
        page.verdict.lines(verdict(report).into_iter().chain(introduction(report, &facets)));
        if report.results.is_empty() {
            page.table.lines(["No case was completed."]);
        } else {
            page.table.grid(filled(results(&cases(report, &report.results), &facets)));
        }
    }
    page.verdict.append(closing.verdict);
    page.table.append(closing.table);
    page.details.append(closing.details);
    page
}

/// The outcome of a replay, or of the soak of one case. A sweep's table speaks for itself.
pub fn verdict(report: &Report) -> Vec<String> {
    let soak = if let [only] = &report.results[..] { soak::verdict(only) } else { None };
    report.results.iter().flat_map(replay::verdict).chain(soak).collect()
}

fn cases<'a>(report: &Report, results: &'a [CaseResult]) -> Vec<Case<'a>> {
    results.iter().map(|result| (result, report.world_size)).collect()
}

pub fn facets(cases: &[Case]) -> Facets {
    let mut facets = Facets::of(cases, &[KeyField::Backend, KeyField::WorldSize, KeyField::Statistic]);
    facets.unlike_osu = method::unlike_osu(cases);
    facets
}

/// All but the introduction and the table of finished results.
pub fn closing(report: &Report, facets: &Facets) -> Page {
    let mut page = Page::default();
    page.faults.lines(Launches::new(&[report]).faults(None));
    if report.diagnosis.is_none() {
        findings::add(&mut page, &report.findings);
    }
    let (finished, unfinished) = (cases(report, &report.results), cases(report, &report.unfinished));
    if !unfinished.is_empty() {
        page.table.heading("Unfinished (figures so far)");
        page.table.grid(filled(results(&unfinished, facets)));
    }
    let all = [finished, unfinished].concat();
    page.table.lines(path::of_report(report).into_iter().chain(path::start_up(report)));
    page.details.section("What NCCL chose", path::choices(report));
    soak::add(&mut page.table, &all, facets);
    report.results.iter().for_each(|result| replay::add(&mut page, result));
    page.table.section("Skipped", skipped(&report.skipped));
    page.table.section("Warnings", warnings::once(&[("", report)]));
    add_overlap(&mut page.details, &all, facets);
    let opened = report.backends.iter().map(|backend| (&backend.name, &backend.implementation));
    let used = report.results.iter().filter_map(|each| Some((&each.backend, each.implementation.as_ref()?)));
    let code = text::distinct(opened.chain(used)).into_iter().map(|(name, code)| format!("{name}: {code}"));
    page.details.section("What ran", provenance(report).into_iter().chain(code));
    page
}

/// Where the launch ran, whose code, and the settings that all its cases share.
pub fn introduction(report: &Report, facets: &Facets) -> Vec<String> {
    let mut job = text::count(report.world_size, "rank");
    let hosts = text::distinct(report.ranks.iter().map(|rank| &rank.host));
    if !hosts.is_empty() {
        job += &format!(" on {} ({})", text::count(hosts.len(), "host"), text::some_of(hosts));
    }
    job.extend(report.source.iter().map(|source| format!(", measured by {}", source.tool)));
    job.extend(report.started_at.iter().map(|time| format!(", started {time}")));
    job.extend(report.label.iter().map(|label| format!(", labelled {label}")));
    job.extend(report.variant.iter().map(|(name, value)| format!(", {name}={value}")));
    let opened = report.backends.iter().map(|backend| (&backend.name, backend.library.clone()));
    let used = report.results.iter().filter_map(|each| Some((&each.backend, report.library(each)?)));
    let libraries =
        grouped(text::distinct(opened.chain(used)).into_iter().map(|(name, library)| (library, name)));
    let libraries = libraries.iter().map(|(library, names)| format!("{}: {library}", text::list(names)));
    let mut lines = vec![job];
    lines.extend(Some(Vec::from_iter(libraries).join("; ")).filter(|line| !line.is_empty()));
    lines.extend(injected_delay(report));
    if report.config.get("pages").is_some_and(|pages| pages == "huge")
        && report.backends.iter().any(|each| each.device == DeviceKind::Cpu)
    {
        lines.push("Buffers are on huge pages, which a program gets only if it asks for them".to_owned());
    }
    lines.extend(facets.shared_line());
    lines.extend(facets.unlike_osu.clone().filter(|_| report.source.is_none()));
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

enum Unit {
    Microseconds,
    /// The heading says the unit, if there is one.
    Other,
}

type Figures = &'static [(&'static str, Unit, Role, Figure)];

const FIGURES: Figures = &[
    ("p50", Microseconds, Role::Figure, |r| r.latency_us.p50),
    ("p95", Microseconds, Role::Extra(2), |r| r.latency_us.p95),
    ("p99", Microseconds, Role::Extra(7), |r| r.latency_us.p99),
    ("max", Microseconds, Role::Extra(1), |r| r.latency_us.max),
    ("mean", Microseconds, Role::Extra(4), |r| r.latency_us.mean),
    ("algbw GB/s", Other, Role::Extra(3), |r| r.algbw_gb_per_s),
    ("busbw GB/s", Other, Role::Figure, |r| r.busbw_gb_per_s),
    ("messages/s", Other, Role::Figure, |r| r.messages_per_s),
    ("tokens/s", Other, Role::Figure, |r| r.tokens_per_s),
    ("busiest rank %", Other, Role::Figure, |r| Some(100.0 * r.load?.busiest_share)),
    ("largest error", Other, Role::Figure, |r| r.largest_error),
    ("matmul", Microseconds, Role::Extra(6), |r| r.compute.as_ref()?.latency_us.typical()),
    ("GFLOP/s", Other, Role::Figure, |r| r.compute.as_ref()?.gflop_per_s),
    ("together", Microseconds, Role::Figure, |r| Some(r.overlap.as_ref()?.together_us)),
    ("overlap %", Other, Role::Figure, |r| r.overlap.as_ref()?.overlap_percent),
];

const OVERLAP_FIGURES: Figures = &[
    ("comm alone", Microseconds, Role::Figure, |r| Some(r.overlap.as_ref()?.communication_alone_us)),
    ("matmul alone", Microseconds, Role::Figure, |r| Some(r.overlap.as_ref()?.compute_alone_us)),
    ("together", Microseconds, Role::Figure, |r| Some(r.overlap.as_ref()?.together_us)),
    ("overlap %", Other, Role::Figure, |r| r.overlap.as_ref()?.overlap_percent),
    ("comm slowdown", Other, Role::Extra(1), |r| r.overlap.as_ref()?.communication_slowdown),
    ("matmul slowdown", Other, Role::Extra(1), |r| r.overlap.as_ref()?.compute_slowdown),
];

fn add_overlap(document: &mut Document, cases: &[Case], facets: &Facets) {
    let overlapped: Vec<_> = cases.iter().copied().filter(|(result, _)| result.overlap.is_some()).collect();
    if !overlapped.is_empty() {
        document.heading("Overlap");
        document.grid(filled(figures(&overlapped, facets, OVERLAP_FIGURES)));
    }
}

fn figures(cases: &[Case], facets: &Facets, figures: Figures) -> Grid {
    let mut grid = Grid::default();
    grid.words("backend", cases.iter().map(|(result, _)| &result.backend)).role(Role::Key);
    facets.add_columns(&mut grid, cases);
    let shares = cases.iter().map(|&case| text::optional(method::share_bytes(case).map(text::size)));
    grid.numbers("size per rank", shares).role(Role::Key);
    for (heading, unit, role, figure) in figures {
        let values = cases.iter().map(|(result, _)| figure(result));
        // A pipelined case has only its mean, which must then stay in view.
        let is_only_time = |(r, _): &Case| r.latency_us.p50.is_none() && figure(r).is_some();
        match unit {
            Microseconds if cases.iter().any(is_only_time) => grid.times(heading, values),
            Microseconds => grid.times(heading, values).role(*role),
            Other => grid.numbers(heading, values.map(text::optional_figure)).role(*role),
        };
    }
    grid
}

/// The main table, with every column that it can have.
pub fn results(cases: &[Case], facets: &Facets) -> Grid {
    let results = || cases.iter().map(|(result, _)| *result);
    let yes = |is_so: bool| if is_so { "yes" } else { "" };
    let mut grid = figures(cases, facets, FIGURES);
    grid.numbers("iters", results().map(|r| text::optional(r.iterations))).role(Role::Extra(0));
    let precision = |r: &CaseResult| Some(format!("{:.1}%", r.precision?.within_launch_percent?));
    grid.numbers("± in launch", results().map(|r| text::optional(precision(r)))).role(Role::Extra(5));
    grid.words("validated", results().map(|r| if r.validated { "yes" } else { "no" })).role(Role::Extra(6));
    grid.words("wire dtype", results().map(|r| text::optional(r.wire_dtype.as_ref()))).role(Role::Extra(8));
    grid.words("cuda graph", results().map(|r| yes(r.cuda_graph))).role(Role::Extra(8));
    grid.words("algorithm", results().map(|r| text::optional(r.algorithm.as_ref()))).role(Role::Extra(3));
    grid
}

fn filled(mut grid: Grid) -> Grid {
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
