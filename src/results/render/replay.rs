//! Where the time of a replayed step went.

use super::document::Document;
use super::grid::Grid;
use crate::io::text;
use crate::model::{CaseResult, Recorded, StepOperation};

/// The report has them all.
const MOST_ROWS: usize = 40;

/// What a trace says about itself.
pub fn recorded_lines(recorded: &Recorded) -> Vec<String> {
    share_replayed(recorded).into_iter().chain(recorded_time(recorded)).collect()
}

fn recorded_time(recorded: &Recorded) -> Option<String> {
    recorded.step_us.map(|us| format!("The recorded step took {} us", text::figure(us)))
}

/// A share is rounded down, so that only a whole replay reads 100%.
pub fn share_replayed(recorded: &Recorded) -> Option<String> {
    let &Recorded { calls, replayed_calls, bytes, replayed_bytes, .. } = recorded;
    let percent = |part: u64, whole: u64| (u128::from(part) * 100).checked_div(whole.into()).unwrap_or(100);
    let known = if replayed_calls < calls { " whose size it gives" } else { "" };
    (calls > 0).then(|| {
        format!(
            "Replayed: {replayed_calls} of the trace's {calls} calls ({}%), and {replayed_bytes} of the {bytes} bytes{known} ({}%)",
            percent(replayed_calls, calls),
            percent(replayed_bytes, bytes)
        )
    })
}

pub fn add(document: &mut Document, result: &CaseResult) {
    let Some(step) = &result.step else { return };
    document.heading(&format!("Mean step of {} on {}", result.size_name, result.backend));
    document.lines(step.recorded.as_ref().and_then(recorded_time));
    let mean_us = result.latency_us.mean;
    if let Some((recorded_us, mean_us)) = step.recorded.as_ref().and_then(|trace| trace.step_us).zip(mean_us)
    {
        let change = 100.0 * (mean_us / recorded_us - 1.0);
        document.lines([format!("Replayed, it took {} us ({change:+.0}%)", text::figure(mean_us))]);
    }
    let has_delays = step.operations.iter().any(|row| row.operation == "delay");
    document.lines([format!(
        "On the slowest rank: communication {} us, of which {} us exposed; {} {} us",
        text::figure(step.communication_us),
        text::figure(step.exposed_communication_us),
        if has_delays { "matmuls and delays" } else { "matmuls" },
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
