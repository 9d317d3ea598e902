//! A comparison, for programs to read.

use serde_json::{Map, Value, json};

use super::answer::Answer;
use super::{cells, facets, remarks};
use crate::io::text::optional;
use crate::model::KeyField;
use crate::results::analysis::compare::{Cell, Comparison, Gap, Row, Scaling, Sweep, Winner, scaling};
use crate::results::render::grid::Grid;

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
    ("ratio_low", |cell| Some(cell.ratio?.interval()?[0])),
    ("ratio_high", |cell| Some(cell.ratio?.interval()?[1])),
    ("percent_of_reference", |cell| cell.percent),
];

/// Under overlap, `latency_us` also holds the matmuls.
fn collective_us(cell: &Cell) -> Option<f64> {
    cell.figure(|result| result.latency_us.typical())
}

fn row_fields() -> impl Iterator<Item = KeyField> {
    KeyField::ALL.iter().copied().filter(|field| !matches!(field, KeyField::Backend | KeyField::Device))
}

/// `None` for an ignored or varied field, whose value may differ within the row.
fn value(comparison: &Comparison, row: &Row, field: KeyField) -> Option<String> {
    match field {
        KeyField::Statistic => Some(comparison.statistic(row).to_owned()),
        _ if comparison.ignored.contains(&field) || comparison.varied.contains(&field) => None,
        _ => field.of(row.example, row.world_size),
    }
}

/// The winner's name, and the grounds.
fn verdict<'a>(comparison: &'a Comparison, row: &Row) -> (Option<&'a str>, &'static str) {
    match row.ranking.winner {
        Winner::Uncontested => (None, "uncontested"),
        Winner::Tie => (None, if row.gap() == Gap::Tie { "tie" } else { "undecided" }),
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
        .words("ignored", rows().map(|_| &ignored))
        .words("best", cells.iter().map(|(row, column, _)| row.ranking.best.contains(column)))
        .numbers("outliers", cells.iter().map(|(.., cell)| cell.latencies.outliers().count()))
        .numbers("disturbed", cells.iter().map(|(.., cell)| cell.disturbed_launches()));
    let message_rates = cells.iter().map(|(.., cell)| optional(cell.figure(|result| result.messages_per_s)));
    grid.numbers("messages_per_s", message_rates)
        .numbers("largest_error", cells.iter().map(|(.., cell)| optional(cell.largest_error())))
        .numbers("collective_us", cells.iter().map(|(.., cell)| optional(collective_us(cell))));
    grid
}

pub fn json(comparison: &Comparison) -> Value {
    let columns = comparison.columns.iter().map(|column| {
        let run = &comparison.runs[column.run].name;
        let setup: Value = column.setup.iter().map(|(aspect, value)| (aspect.name(), value.as_str())).collect();
        json!({"name": column.name, "run": run, "backend": column.backend, "device": column.device, "setup": setup, "library": column.library})
    });
    let (facets, scalings) = (facets(comparison), scaling(comparison));
    let remarks = remarks::sections(comparison, &facets)
        .map(|(heading, lines)| (heading.to_lowercase().replace(' ', "_"), json!(lines)));
    let standings = comparison.standings();
    let Answer { faults, verdict, next } = Answer::new(comparison, &standings, &scalings);
    let ranking = standings.iter().map(|each| {
        let column = &comparison.columns[each.column];
        json!({
            "column": column.name, "typical_loss": each.typical_loss, "worst_loss": each.worst_loss,
            "cases": each.cases, "fastest_or_tied": each.fastest_or_tied, "wrong_data": column.has_wrong_data(),
        })
    });
    let wrong_data = comparison.reports.iter().flat_map(|report| {
        report.wrong_data.iter().map(|wrong| {
            let mut members = json!(wrong);
            members["file"] = json!(report.file);
            members
        })
    });
    let conclusions = [faults, verdict, next].concat();
    let mut document = json!({
        "format": "collbench-comparison",
        "version": 1,
        "conclusions": conclusions,
        "wrong_data": Vec::from_iter(wrong_data),
        "ranking": Vec::from_iter(ranking),
        "ignored": comparison.ignored,
        "varied": comparison.varied,
        "reference": comparison.reference,
        "remarks": Map::from_iter(remarks),
    });
    document["columns"] = columns.collect();
    document["cases"] = comparison.rows.iter().map(|row| case_json(comparison, row)).collect();
    document["sweeps"] = comparison.sweeps.iter().filter_map(|sweep| sweep_json(comparison, sweep)).collect();
    document["scaling"] = scalings.iter().map(|scaling| scaling_json(comparison, scaling)).collect();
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
        members["largest_error"] = json!(cell.largest_error());
        members["collective_us"] = json!(collective_us(cell));
        members["paired"] = json!(cell.ratio.map(|ratio| ratio.paired));
        members["outliers_us"] = cell.latencies.outliers().map(|outlier| outlier.value).collect();
        members["disturbed"] = json!(cell.disturbed_launches());
        members
    });
    let mut case = key_json(comparison, row, row_fields());
    let (winner, verdict) = verdict(comparison, row);
    case["winner"] = json!(winner);
    case["verdict"] = json!(verdict);
    case["best"] = row.ranking.best.iter().map(|&column| comparison.columns[column].name.as_str()).collect();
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
    members["winner"] = match sweep.winner {
        Winner::Column { column, proven: true } => json!(name(column)),
        _ => Value::Null,
    };
    members["winner_changes"] = changes.collect();
    members["fits"] = fits.collect();
    Some(members)
}

fn scaling_json(comparison: &Comparison, scaling: &Scaling) -> Value {
    let points = scaling.points.iter().map(|point| {
        json!({
            "world_size": point.row.world_size,
            "latency_us": point.cell.latency_us,
            "busbw_gb_per_s": point.cell.busbw_gb_per_s,
            "efficiency": point.efficiency,
            "anomalous": point.anomaly.is_some(),
        })
    });
    let fields = row_fields().filter(|&field| field != KeyField::WorldSize);
    let mut members = key_json(comparison, scaling.points[0].row, fields);
    members["column"] = json!(scaling.name);
    members["points"] = points.collect();
    members
}
