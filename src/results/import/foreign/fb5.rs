//! FAMBench's FB5 logs: those of its own PARAM driver, and those that collbench writes.

use serde_json::Value;

use super::limit::Limit;
use super::log::{Figure, Line};
use super::param;
use super::run::{Row, Run};
use crate::model::{Collective, DType, Latency, Phase, Result, Timing};

/// A real record has about 500 bytes, and parsed JSON takes many times its size.
const LONGEST_RECORD: usize = 1 << 20;
const OWN_METHOD: &str =
    "An FB5 log that collbench wrote: percentiles over iterations of the slowest rank, rounded.";

pub fn parse(lines: &[Line], limit: &mut Limit) -> Result<Vec<Run>> {
    let mut runs: Vec<Run> = Vec::new();
    let mut started_unix_ms = None;
    for line in lines.iter().filter(|line| line.text.starts_with('{') && line.text.len() < LONGEST_RECORD) {
        limit.count(runs.len(), runs.last().map_or(0, Run::size))?;
        let record: Value = serde_json::from_str(&line.text).unwrap_or_default();
        match (record["key"].as_str(), runs.last_mut()) {
            (Some("header"), _) => {
                runs.push(new_run(record["config"].as_str().unwrap_or_default(), line.number));
                started_unix_ms = None;
            }
            (Some("run_start"), _) => started_unix_ms = record["time_ms"].as_f64(),
            (Some("run_stop"), Some(run)) => {
                let row = read_row(run, &record, started_unix_ms);
                run.add_row(row, line);
            }
            _ => {}
        }
    }
    for run in runs.iter_mut().filter(|run| run.rows.is_empty()) {
        run.fail(Phase::Measure, "the log is truncated: it has no whole run_stop line");
    }
    Ok(runs)
}

/// The log itself names no backend. In a folder, collbench calls it `...-BACKEND-COLLECTIVE-SIZE.log`.
pub fn name_backend(run: &mut Run, file_name: &str) {
    let Some(collective) = run.collective.filter(|_| run.method == OWN_METHOD) else { return };
    run.warnings.push(
        "an FB5 log omits the type and the other settings, so logs that differ only in them count as repeats"
            .into(),
    );
    let Some((start, _)) = file_name.rsplit_once(&format!("-{collective}-")) else { return };
    let parts: Vec<_> = start.split('-').collect();
    let is_index = |part: &&str| part.len() >= 3 && part.bytes().all(|byte| byte.is_ascii_digit());
    let backend = match (parts.iter().rposition(is_index), &parts[..]) {
        (Some(index), _) => &parts[index + 1..],
        (None, [.., "torch", _]) => &parts[parts.len() - 2..],
        (None, [_, .., _]) => &parts[parts.len() - 1..],
        _ => &[],
    };
    run.backend = Some(backend.join("-")).filter(|name| !name.is_empty());
}

/// From a header's `config`, such as `comms_allreduce_small`.
fn new_run(config: &str, line: usize) -> Run {
    let name = config.strip_prefix("comms_").and_then(|rest| rest.split('_').next());
    let is_named = |collective: &Collective| name == Some(&collective.name().replace('_', ""));
    let collective = Collective::ALL.iter().copied().find(is_named);
    let unusable = match collective {
        None => Some(format!("its config {config:?} names no collective")),
        Some(Collective::Stream) => {
            Some("it lacks the window and the pairs of its stream; use the report".into())
        }
        Some(_) => None,
    };
    Run { line, tool: "FB5", method: param::METHOD, collective, unusable, ..Run::default() }
}

fn read_row(run: &mut Run, record: &Value, started_unix_ms: Option<f64>) -> Option<Row> {
    let extra = &record["extra_metadata"];
    let text = |names: &[&str]| match names.iter().find_map(|name| extra.get(name))? {
        Value::String(text) => Some(text.trim().to_owned()),
        other => Some(other.to_string()),
    };
    let figure = |names: &[&str]| Figure::parse(&text(names)?);
    let us = |name| Some(figure(&[name])?.value);
    let bytes: u64 = text(&["size", "size (B)"])?.parse().ok()?;
    let bandwidths = [figure(&["AlgBW(GB/s)", "algBW(GB/s)"]), figure(&["BusBW(GB/s)", "busBW(GB/s)"])];

    // Only collbench writes this key. Its log says nothing of the settings, which may be any.
    let mut row = if extra.get("GB/s").is_some() {
        run.method = OWN_METHOD;
        let mut row = param::row(bytes, 0.0, bandwidths);
        let [min, p50, p75, p95, max] = ["Min", "p50", "p75", "p95", "Max"].map(us);
        // Without percentiles, the bandwidth came from the mean.
        let rate = us("GB/s").filter(|&rate| p50.is_none() && rate > 0.0);
        let mean = rate.map(|gb_per_s| bytes as f64 / gb_per_s / 1e3);
        row.result.latency_us = Latency { min, p50, p75, p95, p99: None, max, mean };
        row.result.op = None;
        row
    } else {
        // The driver has no flags for these.
        run.timing = Some(Timing::Isolated);
        let mut row = param::row(bytes, us("p50")?, bandwidths);
        row.result.dtype = Some(DType::Float32);
        row.result.placement = run.collective.map(Collective::default_placement);
        row
    };
    row.result.iterations = record["num_batches"].as_u64();
    (row.result.started_unix_ms, row.result.finished_unix_ms) = (started_unix_ms, record["time_ms"].as_f64());
    Some(row)
}
