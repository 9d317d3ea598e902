//! What a reader must know before trusting a comparison.

use super::{case, cells};
use crate::io::text;
use crate::model::{KeyField, Report, Status, Subject, grouped};
use crate::results::analysis::compare::{
    Aspect, Column, Comparison, KeptApart, Reference, Row, Run, kept_apart,
};
use crate::results::render::facets::Facets;
use crate::results::render::faults;
use crate::results::render::faults::{Fault, Launches, few};
use crate::results::render::{report, settings, warnings};

/// Keeps a thousand launches from printing a thousand remarks.
const MOST_LINES: usize = 20;

pub fn limited(lines: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut lines = text::distinct(lines);
    if lines.len() > MOST_LINES {
        let more = lines.drain(MOST_LINES..).count();
        lines.push(format!("and {more} more; `collbench show --details` prints each launch in full"));
    }
    lines
}

/// What each column is, and what `--ignore` joined.
pub fn columns(comparison: &Comparison) -> Vec<String> {
    let describe = |column: &Column| {
        let code = column.setup.get(&Aspect::Library).map_or(column.backend, String::as_str);
        let via = text::optional(column.setup.get(&Aspect::Via).map(|command| format!(" via {command}")));
        let code = if column.variant.contains(code) { String::new() } else { format!("{code}; ") };
        (format!("{code}{}", text::count(column.launches.len(), "launch")), via)
    };
    // The variants of one backend share a line where they have nothing else to say.
    let columns = comparison.columns.iter();
    let groups = grouped(columns.map(|c| (((c.run, c.backend, c.device), describe(c)), c.name.as_str())));
    let mut lines = limited(groups.into_iter().map(|((_, (description, via)), names)| {
        let each = if names.len() > 1 { " each" } else { "" };
        format!("{}: {description}{each}{via}", text::without_repeated_setting(names).join(", "))
    }));
    lines.extend(ignored(comparison));
    lines
}

fn ignored(comparison: &Comparison) -> Vec<String> {
    let cells = cells(comparison);
    let line = |field: KeyField| {
        let values = cells.iter().flat_map(|(_, column, cell)| {
            cell.entries
                .iter()
                .filter_map(move |each| Some((*column, field.of(each.result, each.report.world_size)?)))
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

/// What the figures rest on, and each reason to doubt them in a line.
pub fn caveats(comparison: &Comparison, is_ranked: bool) -> Vec<String> {
    let Comparison { columns, rows, reports, varied, .. } = comparison;
    let mut lines = Vec::new();
    let counts = || columns.iter().map(|column| column.launches.len());
    if let Some((least, most)) = counts().min().zip(counts().max()).filter(|_| is_ranked) {
        let from = if least < most { format!("{least} to ") } else { String::new() };
        lines.push(format!(
            "From {from}{} of each. A loss is the time over that of the fastest.",
            text::count(most, "launch")
        ));
    }
    let ignored = comparison.ignored.iter().map(ToString::to_string);
    lines.extend(
        (ignored.len() > 0).then(|| format!("Cases that differ in {} were joined.", text::list(ignored))),
    );
    if varied.contains(&KeyField::Statistic) {
        lines.push("Some variants have no percentiles, so means are compared.".to_owned());
    }
    if varied.contains(&KeyField::Pattern)
        && rows.iter().any(|row| row.example.collective == Subject::Step && !row.is_per_token)
    {
        lines.push(
            "These steps make different calls. Check that each handles the same number of tokens.".to_owned(),
        );
    }
    let alone = rows.iter().filter(|row| !row.is_contested()).count();
    if is_ranked && alone > 0 {
        let why = kept_apart(comparison).first().map(|apart| format!(": {}", why_apart(comparison, apart)));
        lines.push(format!(
            "Not ranked, for want of a rival: {}{}.",
            text::count(alone, "case"),
            text::optional(why)
        ));
    }
    lines.extend(
        beaten_reference(comparison)
            .filter(|_| matches!(comparison.reference, Some(Reference::LinkGbPerS(_)))),
    );
    lines.extend(reports.iter().find_map(|report| report::injected_delay(report)));
    let idle =
        comparison.without_results().into_iter().filter(|run| run.launches[0].status == Status::Complete);
    lines.extend(
        Some(few(idle.map(|run| run.name)))
            .filter(|names| !names.is_empty())
            .map(|names| format!("No results from {names}.")),
    );
    if let Some(first) = reports.iter().find(|report| !report.warnings.is_empty()) {
        let warned = reports.iter().filter(|report| !report.warnings.is_empty()).count();
        let name = if warned < reports.len() {
            format!(" for {}", Launches::new(reports).name(first))
        } else {
            String::new()
        };
        lines.push(format!("Warning{name}: {}", first.warnings[0]));
    }

    let cells = cells(comparison);
    let launches = |numbers: Vec<usize>| text::distinct(numbers).len();
    let outliers = launches(
        cells.iter().flat_map(|(.., cell)| cell.latencies.outliers()).map(|each| each.launch).collect(),
    );
    let entries = || cells.iter().flat_map(|(.., cell)| &cell.entries);
    let disturbed =
        launches(entries().filter(|entry| entry.result.disturbed).map(|entry| entry.launch).collect());
    let warned = launches(
        entries()
            .filter(|each| {
                !each.result.disturbed && !each.result.warnings.is_empty() || each.report.warnings.len() > 1
            })
            .map(|entry| entry.launch)
            .collect(),
    );
    let skipping = reports.iter().filter(|report| !report.skipped.is_empty()).count();
    let doubts = [
        (outliers, "had outliers, which are left out"),
        (disturbed, "had disturbed cases"),
        (warned, "had further warnings"),
        (skipping, "skipped cases"),
        (comparison.copies, "only copied another"),
    ];
    let doubts = Vec::from_iter(
        doubts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}")),
    );
    lines.extend(
        (!doubts.is_empty())
            .then(|| format!("Of {}, {}.", text::count(reports.len(), "launch"), doubts.join("; "))),
    );
    lines
}

fn beaten_reference(comparison: &Comparison) -> Option<String> {
    let over =
        cells(comparison).into_iter().filter_map(|(_, column, cell)| Some((cell.over_reference?, column)));
    let (factors, columns): (Vec<f64>, Vec<usize>) = over.unzip();
    let factor = text::factor(factors.into_iter().reduce(f64::max)?);
    let names = few(columns.into_iter().map(|column| comparison.columns[column].name.clone()));
    Some(match comparison.reference.as_ref()? {
        Reference::Column(name) => {
            format!(
                "The reference, {name}, is beaten by {names}, by up to {factor}×. There, shares are of the fastest."
            )
        }
        link => format!(
            "{} is exceeded by {names}, by up to {factor}×, so that link is not what bounds them.",
            link.name()
        ),
    })
}

/// Says why each variant that has no results has none.
pub fn without_results(comparison: &Comparison) -> Vec<String> {
    let line = |Run { name, launches, .. }: &Run| {
        let skipped =
            || report::skipped(&launches[0].skipped).into_iter().next().map(|why| format!("Skipped {why}"));
        let cause = faults::ending(launches[0]).or_else(skipped).unwrap_or_default();
        let line = format!("{name} gave no results in {}. {cause}", text::count(launches.len(), "launch"));
        format!("{}.", line.trim_end_matches([' ', '.']))
    };
    comparison.without_results().iter().map(line).collect()
}

/// The remarks, under their headings.
pub fn sections(comparison: &Comparison, facets: &Facets) -> [(&'static str, Vec<String>); 9] {
    let (variants, failed) = (comparison.variants(), comparison.without_results());
    let runs = variants.iter().chain(&failed);
    let launches = runs.flat_map(|run| run.launches.iter().map(|&report| (run.name.as_str(), report)));
    // A launch of several backends may belong to several variants, and counts under the first.
    let launches = grouped(launches.map(|launch| (std::ptr::from_ref(launch.1), launch)));
    let launches: Vec<_> = launches.into_values().map(|same| same[0]).collect();
    let of_launches = |lines: &dyn Fn(&Report) -> Vec<String>| {
        let lines =
            launches.iter().flat_map(|&(name, report)| lines(report).into_iter().map(move |l| (l, name)));
        limited(grouped(lines).into_iter().map(|(line, names)| format!("{}: {line}", text::some_of(names))))
    };
    let mut doubts = pooling(comparison, facets);
    doubts.extend(beaten_reference(comparison));
    doubts.extend(of_launches(&|report| {
        Vec::from_iter(faults::ending(report).into_iter().chain(report::injected_delay(report)))
    }));
    doubts.extend(limited(warnings::once(&launches)));
    [
        ("No results", limited(without_results(comparison))),
        ("Kept apart", limited(kept_apart(comparison).iter().map(|apart| why_apart(comparison, apart)))),
        ("Outliers", outliers(comparison, facets)),
        ("Disturbed", limited(disturbed(comparison, facets))),
        ("Settings that differ", limited(settings::differences(&variants))),
        ("Imported", of_launches(&|report| Vec::from_iter(report::provenance(report)))),
        ("Skipped", of_launches(&|report| report::skipped(&report.skipped))),
        ("Warnings", doubts),
        ("Limits missed", of_launches(&|report| report.limit_failures.clone())),
    ]
}

fn hosts(report: &Report) -> Vec<&str> {
    text::distinct(report.ranks.iter().map(|rank| rank.host.as_str()))
}

fn report_of<'a>(column: &Column<'a>, launch: usize) -> &'a Report {
    column.launches[column.launches.partition_point(|&(number, _)| number < launch)].1
}

/// As in `a.log (elm, oak)`.
fn with_hosts(launches: &Launches, report: &Report) -> String {
    match few(hosts(report).into_iter().map(str::to_owned)) {
        hosts if hosts.is_empty() => launches.name(report),
        hosts => format!("{} ({hosts})", launches.name(report)),
    }
}

/// Where a column's launches ran on different hosts, one that is slow at the largest size is no noise.
pub fn slow_hosts(comparison: &Comparison, launches: &Launches) -> Option<Fault> {
    let mut slow = Vec::new();
    for row in comparison.sweeps.iter().filter_map(|sweep| comparison.rows_of(sweep).last()) {
        for (&column, cell) in &row.cells {
            let has_moved =
                cell.entries.iter().any(|entry| hosts(entry.report) != hosts(cell.entries[0].report));
            let factors = cell
                .latencies
                .outliers()
                .filter_map(|each| Some((each.value / cell.latency_us?, each.launch)));
            let factors = factors.filter(|&(factor, _)| has_moved && factor > 1.0);
            slow.extend(
                factors
                    .map(|(factor, launch)| (factor, launch, report_of(&comparison.columns[column], launch))),
            );
        }
    }
    slow.sort_by(|a, b| b.0.total_cmp(&a.0));
    let worst = text::factor(slow.first()?.0);
    let reports = Vec::from_iter(
        grouped(slow.iter().map(|&(_, launch, report)| (launch, report))).into_values().map(|same| same[0]),
    );
    let by_host = grouped(reports.iter().flat_map(|report| hosts(report)).map(|host| (host, ())));
    let by_host = by_host.sorted_by(|_, a, _, b| b.len().cmp(&a.len())).filter(|(_, all)| all.len() > 1);
    let common = Vec::from_iter(by_host.take(3).map(|(host, all)| format!("{host} is in {}", all.len())));
    let common =
        if common.is_empty() { String::new() } else { format!(" Of these, {}.", text::list(common)) };
    let share = launches.share(reports.len());
    let names = few(reports.iter().map(|report| with_hosts(launches, report)));
    Some(Fault {
        brief: format!("{share} ran slowly"),
        sentence: format!(
            "SLOW: {share} took up to {worst}× as long as on other hosts, and are left out as outliers: {names}.{common}"
        ),
    })
}

/// One line per column and launch, with its worst case. The worst launch comes first.
fn outliers(comparison: &Comparison, facets: &Facets) -> Vec<String> {
    let found = cells(comparison).into_iter().flat_map(|(row, column, cell)| {
        cell.latencies.outliers().filter_map(move |outlier| {
            let typical = cell.latency_us?;
            let distance = (outlier.value / typical).ln().abs();
            Some((distance, (column, outlier.launch), (row, outlier.value, typical)))
        })
    });
    let mut found: Vec<_> = found.collect();
    found.sort_by(|a, b| b.0.total_cmp(&a.0));
    let launches = Launches::new(&comparison.reports);
    let line = |((column, launch), cases): ((usize, usize), Vec<_>)| {
        let (column, (row, us, typical)): (_, (&Row, f64, f64)) = (&comparison.columns[column], cases[0]);
        format!(
            "{} in {}: {}, such as {}, with {} against {}",
            column.name,
            with_hosts(&launches, report_of(column, launch)),
            text::count(cases.len(), "case"),
            facets.case_name(case(row)),
            text::time(us),
            text::time(typical),
        )
    };
    grouped(found.into_iter().map(|(_, launch, case)| (launch, case))).into_iter().map(line).collect()
}

/// One line per column.
fn disturbed(comparison: &Comparison, facets: &Facets) -> Vec<String> {
    let found = cells(comparison).into_iter().flat_map(|(row, column, cell)| {
        let entries = cell.entries.iter().filter(|entry| entry.result.disturbed);
        entries.map(move |entry| (column, (entry.report, row)))
    });
    let launches = Launches::new(&comparison.reports);
    let line = |(column, found): (usize, Vec<(&Report, &Row)>)| {
        let names = few(found.iter().map(|(report, _)| launches.name(report)));
        let cases = few(found.iter().map(|(_, row)| facets.case_name(case(row))));
        format!("{} in {names}: {cases}", comparison.columns[column].name)
    };
    grouped(found).into_iter().map(line).collect()
}

/// The columns of the two rows.
pub fn sides(comparison: &Comparison, apart: &KeptApart) -> [String; 2] {
    apart
        .example
        .map(|row| few(comparison.rows[row].cells.keys().map(|&at| comparison.columns[at].name.clone())))
}

pub fn why_apart(comparison: &Comparison, apart: &KeptApart) -> String {
    let differences = apart.fields.iter().map(|field| {
        let rows = apart.example.map(|row| &comparison.rows[row]);
        match rows.map(|row| field.of(row.example, row.world_size).unwrap_or_else(|| "none".to_owned())) {
            // It may be a digest, which tells a reader nothing.
            _ if *field == KeyField::Pattern => field.to_string(),
            [a, b] => format!("{field} ({a} against {b})"),
        }
    });
    let [a, b] = sides(comparison, apart);
    let fields = Vec::from_iter(apart.fields.iter().map(|field| field.name())).join(",");
    format!("{a} and {b} differ in {}; --ignore {fields} would join them", text::list(differences))
}

/// Warns of copies, and of cells with several results of one launch.
fn pooling(comparison: &Comparison, facets: &Facets) -> Vec<String> {
    let copies = (comparison.copies > 0).then(|| {
        let copies = text::count(comparison.copies, "report");
        format!("Left out {copies} with the launch_id of another: a copy is no new evidence.")
    });
    let repeated = cells(comparison).into_iter().filter(|(.., cell)| cell.entries.len() > cell.launches());
    let repeats =
        grouped(repeated.map(|(row, column, _)| (column, row))).into_iter().map(|(column, rows)| {
            let (name, example) = (&comparison.columns[column].name, facets.case_name(case(rows[0])));
            let rows = text::count(rows.len(), "row");
            format!("{name}: several results of one launch give their median in {rows}, such as {example}")
        });
    limited(copies.into_iter().chain(repeats))
}
