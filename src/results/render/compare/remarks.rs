//! What a reader must know before trusting a comparison.

use super::{case, cells};
use crate::io::text;
use crate::model::{KeyField, Report, grouped};
use crate::results::analysis::compare::{Aspect, Column, Comparison, KeptApart, Row, Winner, kept_apart};
use crate::results::render::document::Document;
use crate::results::render::facets::Facets;
use crate::results::render::{report, settings, warnings};

/// Keeps a thousand launches from printing a thousand remarks.
const MOST_LINES: usize = 20;

pub fn limited(lines: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut lines = text::distinct(lines);
    if lines.len() > MOST_LINES {
        let more = lines.drain(MOST_LINES..).count();
        lines.push(format!("and {more} more; `collbench show` prints each launch in full"));
    }
    lines
}

/// What each column is, and what `--ignore` joined.
pub fn summary(comparison: &Comparison) -> Vec<String> {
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
    if comparison.varied.contains(&KeyField::Statistic) {
        lines.push("Some variants have no percentiles, so means are compared.".to_owned());
    }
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

/// How to read the tables.
pub fn legend(comparison: &Comparison) -> Vec<&'static str> {
    let cells = || comparison.rows.iter().flat_map(|row| row.cells.values());
    let winners = || comparison.rows.iter().map(|row| row.ranking.winner);
    let lines = [
        (
            cells().any(|cell| cell.launches() > 1),
            "Figures are geometric means over launches, without outliers.",
        ),
        (
            cells().any(|cell| cell.ratio.is_some_and(|ratio| ratio.interval().is_some())),
            "In brackets is a factor's own 95% interval. A winner needs more, since many cases are tested.",
        ),
        (
            winners().any(|winner| winner == Winner::Tie),
            "A tie lists the columns that cannot be told from the fastest. The others lose.",
        ),
        (
            winners().any(|winner| matches!(winner, Winner::Column { proven: false, .. })),
            "* Lowest, but one launch gives no interval, so this may be noise. Use --repeat and compare folders.",
        ),
    ];
    lines.into_iter().filter_map(|(applies, line)| applies.then_some(line)).collect()
}

/// The remarks, under their headings.
pub fn sections(comparison: &Comparison, facets: &Facets) -> [(&'static str, Vec<String>); 8] {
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
    doubts.extend(of_launches(&|report| {
        Vec::from_iter(report::ending(report).into_iter().chain(report::injected_delay(report)))
    }));
    doubts.extend(limited(warnings::once(&launches)));
    [
        ("Kept apart", unjoined(comparison)),
        ("Outliers", limited(outliers(comparison, facets, 1.0))),
        ("Disturbed", limited(disturbed(comparison, facets))),
        ("Settings that differ", limited(settings::differences(&variants))),
        ("Imported", of_launches(&|report| Vec::from_iter(report::provenance(report)))),
        ("Skipped", of_launches(&|report| report::skipped(&report.skipped))),
        ("Warnings", doubts),
        ("Limits missed", of_launches(&|report| report.limit_failures.clone())),
    ]
}

/// As in `mpi: launch 2 of 5 (id 3f2a)`.
fn launch_name(column: &Column, launch: usize) -> String {
    let place = column.launches.partition_point(|&(number, _)| number < launch);
    let id = column.launches[place].1.launch_id.as_ref().map(|id| format!(" (id {id})"));
    format!("{}: launch {} of {}{}", column.name, place + 1, column.launches.len(), text::optional(id))
}

/// One line per column and launch, with its worst case. The worst launch comes first.
pub fn outliers(comparison: &Comparison, facets: &Facets, least_factor: f64) -> Vec<String> {
    let found = cells(comparison).into_iter().flat_map(|(row, column, cell)| {
        cell.latencies.outliers().filter_map(move |outlier| {
            let typical = cell.latency_us?;
            let distance = (outlier.value / typical).ln().abs();
            Some((distance, (column, outlier.launch), (row, outlier.value, typical)))
        })
    });
    let mut found: Vec<_> = found.filter(|(distance, ..)| *distance >= least_factor.ln()).collect();
    found.sort_by(|a, b| b.0.total_cmp(&a.0));
    let line = |((column, launch), cases): ((usize, usize), Vec<_>)| {
        let (row, us, typical): (&Row, f64, f64) = cases[0];
        let extent = if cases.len() > 1 { format!(" in {} cases", cases.len()) } else { String::new() };
        format!(
            "{} is an outlier{extent}, with {} µs against {} µs for {}",
            launch_name(&comparison.columns[column], launch),
            text::figure(us),
            text::figure(typical),
            facets.case_name(case(row)),
        )
    };
    grouped(found.into_iter().map(|(_, launch, case)| (launch, case))).into_iter().map(line).collect()
}

/// One line per column and launch.
pub fn disturbed(comparison: &Comparison, facets: &Facets) -> Vec<String> {
    let found = cells(comparison).into_iter().flat_map(|(row, column, cell)| {
        let entries = cell.entries.iter().filter(|entry| entry.result.disturbed);
        entries.map(move |entry| ((column, entry.launch), row))
    });
    let line = |((column, launch), rows): ((usize, usize), Vec<&Row>)| {
        let (name, example) =
            (launch_name(&comparison.columns[column], launch), facets.case_name(case(rows[0])));
        match rows.len() {
            1 => format!("{name} was disturbed in {example}"),
            cases => format!("{name} was disturbed in {cases} cases, such as {example}"),
        }
    };
    grouped(found).into_iter().map(line).collect()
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
