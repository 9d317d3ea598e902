//! A comparison, for programs to read.

use serde_json::{Map, Value, json};

use super::{cells, facets, remarks};
use crate::model::KeyField;
use crate::results::analysis::compare::{Cell, Comparison, Row, Sweep, Winner};
use crate::results::render::grid::Grid;
use crate::results::render::text::optional;

type Figure = fn(&Cell) -> Option<f64>;

const FIGURES: &[(&str, Figure)] = &[
    ("latency_us", |cell| cell.latency_us),
    ("p95_us", |cell| cell.figure(|result| result.latency_us.p95)),
    ("p99_us", |cell| cell.figure(|result| result.latency_us.p99)),
    ("algbw_gb_per_s", |cell| cell.algbw_gb_per_s),
    ("busbw_gb_per_s", |cell| cell.busbw_gb_per_s),
    ("gflop_per_s", |cell| cell.figure(|result| result.compute.as_ref()?.gflop_per_s)),
    ("overlap_percent", |cell| cell.overlap_percent()),
    ("ratio", |cell| Some(cell.ratio?.value)),
    ("ratio_low", |cell| Some(cell.ratio?.interval?[0])),
    ("ratio_high", |cell| Some(cell.ratio?.interval?[1])),
    ("percent_of_reference", |cell| cell.percent),
];

fn row_fields() -> impl Iterator<Item = KeyField> {
    KeyField::ALL.iter().copied().filter(|field| !matches!(field, KeyField::Backend | KeyField::Device))
}

/// `None` for an ignored field, whose value may differ within the row.
fn value(comparison: &Comparison, row: &Row, field: KeyField) -> Option<String> {
    match field {
        KeyField::Statistic => Some(comparison.statistic(row).to_owned()),
        _ if comparison.ignored.contains(&field) => None,
        _ => field.of(row.example, row.world_size),
    }
}

/// The winner's name, and the grounds.
fn verdict<'a>(comparison: &'a Comparison, row: &Row) -> (Option<&'a str>, &'static str) {
    match row.winner {
        Winner::Uncontested => (None, "uncontested"),
        Winner::Tie => (None, "tie"),
        Winner::Column { column, proven } => {
            (Some(&comparison.columns[column].name), if proven { "interval" } else { "no_interval" })
        }
    }
}

/// One line per case and column.
pub fn tidy(comparison: &Comparison) -> Grid {
    let cells = cells(comparison);
    let rows = || cells.iter().map(|(row, ..)| *row);
    let columns = || cells.iter().map(|(_, column, _)| &comparison.columns[*column]);
    let mut grid = Grid::default();
    for field in row_fields() {
        grid.words(field.name(), rows().map(|row| optional(value(comparison, row, field))));
    }
    grid.words("column", columns().map(|column| &column.name))
        .words("backend", columns().map(|column| column.backend))
        .words("device", columns().map(|column| optional(column.device)))
        .numbers("launches", cells.iter().map(|(.., cell)| cell.launches()));
    for (heading, figure) in FIGURES {
        grid.numbers(heading, cells.iter().map(|(.., cell)| optional(figure(cell))));
    }
    let ignored = comparison.ignored.iter().map(|field| field.name()).collect::<Vec<_>>().join(" ");
    grid.words("winner", rows().map(|row| optional(verdict(comparison, row).0)))
        .words("verdict", rows().map(|row| verdict(comparison, row).1))
        .words("ignored", rows().map(|_| &ignored));
    grid
}

pub fn json(comparison: &Comparison) -> Value {
    let columns = comparison.columns.iter().map(|column| {
        let run = &comparison.runs[column.run].name;
        json!({"name": column.name, "run": run, "backend": column.backend, "device": column.device})
    });
    let remarks = remarks::sections(comparison, &facets(comparison))
        .map(|(heading, lines)| (heading.to_lowercase().replace(' ', "_"), json!(lines)));
    let mut document = json!({
        "format": "collbench-comparison",
        "version": 1,
        "ignored": comparison.ignored,
        "reference": comparison.reference,
        "remarks": Map::from_iter(remarks),
    });
    document["columns"] = columns.collect();
    document["cases"] = comparison.rows.iter().map(|row| case_json(comparison, row)).collect();
    document["sweeps"] = comparison.sweeps.iter().filter_map(|sweep| sweep_json(comparison, sweep)).collect();
    document
}

fn key_json(comparison: &Comparison, row: &Row, fields: impl Iterator<Item = KeyField>) -> Value {
    let member = |field: KeyField| {
        let text = value(comparison, row, field);
        let is_number = matches!(field, KeyField::Bytes | KeyField::Root | KeyField::WorldSize);
        (
            field.name(),
            if is_number { json!(text.and_then(|text| text.parse::<u64>().ok())) } else { json!(text) },
        )
    };
    fields.map(member).collect()
}

fn case_json(comparison: &Comparison, row: &Row) -> Value {
    let cells = row.cells.iter().map(|(&column, cell)| {
        let mut members = json!({"column": comparison.columns[column].name, "launches": cell.launches()});
        FIGURES.iter().for_each(|(name, figure)| members[name] = json!(figure(cell)));
        members["paired"] = json!(cell.ratio.map(|ratio| ratio.paired));
        members
    });
    let mut case = key_json(comparison, row, row_fields());
    let (winner, verdict) = verdict(comparison, row);
    case["winner"] = json!(winner);
    case["verdict"] = json!(verdict);
    case["results"] = cells.collect();
    case
}

fn sweep_json(comparison: &Comparison, sweep: &Sweep) -> Option<Value> {
    let [first, _, ..] = comparison.rows_of(sweep) else { return None };
    let name = |column: usize| &comparison.columns[column].name;
    let changes = sweep.crossovers.iter().map(|change| {
        json!({"from": name(change.from), "to": name(change.to), "between_bytes": change.between_bytes})
    });
    let fits = sweep.fits.iter().map(|(column, fit)| {
        let mut members = json!(fit);
        members["column"] = json!(name(*column));
        members
    });
    let mut members = key_json(comparison, first, row_fields().filter(|&field| field != KeyField::Bytes));
    members["winner_changes"] = changes.collect();
    members["fits"] = fits.collect();
    Some(members)
}
