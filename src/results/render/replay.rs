//! Where the time of a replayed step went.

use super::document::Page;
use super::grid::Grid;
use crate::io::text;
use crate::model::{CaseResult, Load, Recorded, StepOperation};

/// The details have them all.
const MOST_ROWS: usize = 10;

/// What a trace says about itself.
pub fn recorded_lines(recorded: &Recorded) -> Vec<String> {
    fault(recorded).into_iter().chain(share_replayed(recorded)).chain(recorded_time(recorded)).collect()
}

pub fn fault(recorded: &Recorded) -> Option<String> {
    recorded.fault.as_ref().map(|fault| format!("In the recorded job, {fault}. For more: collbench explain"))
}

fn recorded_time(recorded: &Recorded) -> Option<String> {
    recorded.step_us.map(|us| format!("The recorded step took {}", text::time(us)))
}

/// A share is rounded down, so that only a whole replay reads 100%.
pub fn share_replayed(recorded: &Recorded) -> Option<String> {
    let &Recorded { calls, replayed_calls, bytes, replayed_bytes, .. } = recorded;
    let percent = |part: u64, whole: u64| (u128::from(part) * 100).checked_div(whole.into()).unwrap_or(100);
    let of_bytes = match replayed_calls < calls {
        true if replayed_bytes == bytes => "; the size of the others is unknown".to_owned(),
        is_partial => format!(
            ", and {} of the {}{} ({}%)",
            text::size(replayed_bytes),
            text::size(bytes),
            if is_partial { " whose size it gives" } else { "" },
            percent(replayed_bytes, bytes)
        ),
    };
    let share = percent(replayed_calls, calls);
    (calls > 0)
        .then(|| format!("Replayed: {replayed_calls} of the trace's {calls} calls ({share}%){of_bytes}"))
}

/// The most uneven of a step's calls.
pub fn busiest_rank(loads: impl Iterator<Item = Load>) -> Option<String> {
    let Load { busiest_rank, busiest_share, busiest_over_mean } =
        loads.max_by(|a, b| a.busiest_over_mean.total_cmp(&b.busiest_over_mean))?;
    Some(format!(
        "In the most uneven all_to_allv, rank {busiest_rank} of its group has {} of the data, {}× the mean.",
        text::figure(100.0 * busiest_share) + "%",
        text::factor(busiest_over_mean)
    ))
}

/// How much of a trace was replayed, and how long a step takes.
pub fn verdict(result: &CaseResult) -> Vec<String> {
    let Some((step, mean_us)) = result.step.as_ref().zip(result.latency_us.mean) else { return Vec::new() };
    let recorded = step.recorded.as_ref().and_then(|trace| trace.step_us).map(|us| {
        format!(
            " The recorded step took {}, so the replay differs by {:+.0}%.",
            text::time(us),
            100.0 * (mean_us / us - 1.0)
        )
    });
    let (name, backend, recorded) = (&result.size_name, &result.backend, text::optional(recorded));
    let rate = result.tokens_per_s.map(|rate| format!(" That is {} tokens a second.", text::figure(rate)));
    let (rate, load) =
        (text::optional(rate), busiest_rank(step.operations.iter().filter_map(|row| row.load)));
    let time =
        format!("A step of {name} takes {} on {backend}, on average.{rate}{recorded}", text::time(mean_us));
    let exposed = format!(
        "Of that, {} is communication that no computation hides, which is the most that a faster network could save.",
        text::time(step.exposed_communication_us)
    );
    let (fault, share) =
        (step.recorded.as_ref().and_then(fault), step.recorded.as_ref().and_then(share_replayed));
    let exposed = match fault {
        Some(_) => {
            "The calls' times below include any wait for a late rank, so they do not judge the network."
                .to_owned()
        }
        None => exposed,
    };
    fault.into_iter().chain(share).chain([time, exposed]).chain(load).collect()
}

pub fn add(page: &mut Page, result: &CaseResult) {
    let Some(step) = &result.step else { return };
    let heading = format!("Mean step of {} on {}", result.size_name, result.backend);
    let has_delays = step.operations.iter().any(|row| row.operation == "delay");
    page.table.heading(&heading);
    page.table.lines([
        format!(
            "On the slowest rank: communication {}, of which {} exposed; {} {}",
            text::time(step.communication_us),
            text::time(step.exposed_communication_us),
            if has_delays { "matmuls and delays" } else { "matmuls" },
            text::time(step.compute_us)
        ),
        "Each row is of the rank that spent longest in it, waits for other ranks included.".to_owned(),
    ]);
    let mut rows: Vec<&StepOperation> = step.operations.iter().collect();
    if rows.len() > MOST_ROWS {
        page.details.heading(&heading);
        page.details.grid(operations(&rows));
        page.table.heading(&format!("The {MOST_ROWS} longest of {} operations", rows.len()));
        rows.sort_by(|a, b| b.total_us.total_cmp(&a.total_us));
        rows.truncate(MOST_ROWS);
    }
    page.table.grid(operations(&rows));
}

fn operations(rows: &[&StepOperation]) -> Grid {
    let mut grid = Grid::default();
    grid.words("name", rows.iter().map(|row| text::optional(row.name.as_ref())))
        .words("operation", rows.iter().map(|row| &row.operation))
        .numbers("bytes", rows.iter().map(|row| text::optional(row.bytes.map(text::size))))
        .words("dtype", rows.iter().map(|row| text::optional(row.dtype)))
        .numbers("calls", rows.iter().map(|row| row.calls))
        .times("per call", rows.iter().map(|row| Some(row.total_us / row.calls as f64)))
        .times("per step", rows.iter().map(|row| Some(row.total_us)))
        .words("detail", rows.iter().map(|row| text::optional(row.detail.as_ref())))
        .words("wire dtype", rows.iter().map(|row| text::optional(row.wire_dtype.as_ref())))
        .words("algorithm", rows.iter().map(|row| text::optional(row.algorithm.as_ref())));
    grid.drop_empty_columns();
    grid
}
