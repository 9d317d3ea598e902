//! Where the time of a replayed step went.

use super::document::Document;
use super::grid::Grid;
use super::text;
use crate::model::{CaseResult, StepOperation};

/// The report has them all.
const MOST_ROWS: usize = 40;

pub fn add(document: &mut Document, result: &CaseResult) {
    let Some(step) = &result.step else { return };
    document.heading(&format!("Mean step of {} on {}", result.size_name, result.backend));
    document.lines([format!(
        "On the slowest rank: communication {} us, of which {} us exposed; matmuls {} us",
        text::figure(step.communication_us),
        text::figure(step.exposed_communication_us),
        text::figure(step.compute_us)
    )]);
    document.lines(["Each row is of the rank that spent longest in it, so the rows may add up to more."]);
    let mut rows: Vec<&StepOperation> = step.operations.iter().collect();
    if rows.len() > MOST_ROWS {
        document.lines([format!("The {MOST_ROWS} longest of {} operations:", rows.len())]);
        rows.sort_by(|a, b| b.total_us.total_cmp(&a.total_us));
        rows.truncate(MOST_ROWS);
    }
    let mut grid = Grid::default();
    grid.words("name", rows.iter().map(|row| text::optional(row.name.as_ref())))
        .words("operation", rows.iter().map(|row| &row.operation))
        .numbers("bytes", rows.iter().map(|row| text::optional(row.bytes)))
        .words("dtype", rows.iter().map(|row| text::optional(row.dtype)))
        .numbers("calls", rows.iter().map(|row| row.calls))
        .numbers("us per call", rows.iter().map(|row| text::figure(row.total_us / row.calls as f64)))
        .numbers("us per step", rows.iter().map(|row| text::figure(row.total_us)))
        .words("detail", rows.iter().map(|row| text::optional(row.detail.as_ref())))
        .words("wire dtype", rows.iter().map(|row| text::optional(row.wire_dtype.as_ref())))
        .words("algorithm", rows.iter().map(|row| text::optional(row.algorithm.as_ref())));
    grid.drop_empty_columns();
    document.grid(grid);
}
