//! The tables of the OSU micro-benchmarks.

use super::log::{Cells, Line};
use super::run::{Row, Run};
use crate::model::{Collective, DType, DeviceKind, Phase, ReduceOp, Timing};

const METHOD: &str = "The mean over ranks of each rank's mean. Per-rank sizes are multiplied by the number of \
    ranks, a ping-pong's half round trip is doubled, and overlap is recomputed from the printed times.";
/// OSU prints no footer, so its table lasts until another starts.
const OTHER_TABLES: [&str; 5] = ["OSU ", "Benchmarking ", "nThread ", "size count ", "bytes N "];

pub fn parse(lines: &[Line]) -> Vec<Run> {
    let mut runs: Vec<Run> = Vec::new();
    let (mut headings, mut dtype) = (Vec::new(), None);
    for line in lines {
        let comment = line.comment().unwrap_or_default();
        if let Some(title) = comment.strip_prefix("OSU ").filter(|title| title.contains(" Test")) {
            runs.push(new_run(title, line.number));
            (headings, dtype) = (Vec::new(), None);
        }
        let Some(run) = runs.last_mut() else { continue };
        if let Some(name) = comment.strip_prefix("Datatype:") {
            dtype = mpi_dtype(name);
        } else if ["Size ", "Avg Latency", "Overall(us)"].iter().any(|start| comment.starts_with(start)) {
            headings = split_headings(comment);
        } else if comment.contains("Buffer on HOST") {
            run.device = comment
                .contains("Send Buffer on HOST (H) and Receive Buffer on HOST")
                .then_some(DeviceKind::Cpu);
        } else if line.is_row() && !headings.is_empty() {
            let row = read_row(run, &headings, line, dtype);
            run.add_row(row, line);
        } else if OTHER_TABLES.iter().any(|start| comment.starts_with(start)) {
            headings.clear();
        } else if !headings.is_empty() || run.rows.is_empty() {
            run.note_failure(line);
        }
    }
    runs
}

/// From MPI's name for a type, which IMB prints too.
pub fn mpi_dtype(name: &str) -> Option<DType> {
    name.trim().trim_end_matches('.').strip_prefix("MPI_")?.parse().ok()
}

/// From a title such as `MPI-CUDA Non-blocking All-to-All Latency Test v7.4`.
fn new_run(title: &str, line: usize) -> Run {
    let (test, version) = title.split_once(" Test").unwrap_or((title, ""));
    let (library, name) = test.split_once(' ').unwrap_or((test, ""));
    let (library, device) = library.split_once('-').unwrap_or((library, "cpu"));
    let collective = match name {
        // One-sided and PGAS tests have titles such as `MPI_Put Latency`.
        _ if library != "MPI" => None,
        "Latency" => Some(Collective::PingPong),
        _ => name
            .trim_start_matches("Non-blocking ")
            .strip_suffix(" Latency")
            .and_then(|name| name.trim_end_matches(" Personalized Exchange").replace('-', "_").parse().ok()),
    };
    let is_pingpong = collective == Some(Collective::PingPong);
    let timing = if is_pingpong { Timing::Pipelined } else { Timing::Isolated };
    Run {
        line,
        tool: "OSU",
        version: version.trim().strip_prefix('v').map(str::to_owned),
        method: METHOD,
        backend: Some("mpi".into()),
        device: device.parse().ok(),
        // A barrier is timed in a plain loop, with no other barrier between the calls.
        timing: (collective != Some(Collective::Barrier)).then_some(timing),
        collective,
        // osu_latency refuses any other number.
        world_size: is_pingpong.then_some(2),
        size_is_share: collective != Some(Collective::ReduceScatter),
        unusable: collective.is_none().then(|| format!("collbench has no measurement like its {test} Test")),
        ..Run::default()
    }
}

/// Joins each heading's words, as in `AvgLatency(us)`.
fn split_headings(text: &str) -> Vec<String> {
    let words: Vec<_> = text.split(' ').collect();
    let is_last = |word: &&str| word.ends_with(')') || ["Size", "Iterations", "Validation"].contains(word);
    words.split_inclusive(is_last).map(<[_]>::concat).collect()
}

fn read_row(run: &mut Run, headings: &[String], line: &Line, dtype: Option<DType>) -> Option<Row> {
    let words = line.words();
    // With no footer, only the two decimals show that the file's last figure is whole.
    let has_two_decimals = words.last()?.split_once('.').is_some_and(|(_, decimals)| decimals.len() >= 2);
    if line.unterminated && headings.last()?.ends_with(')') && !has_two_decimals {
        return None;
    }
    let cells = Cells::new(headings, words)?;
    let bytes = if run.collective == Some(Collective::Barrier) { 0 } else { cells.integer(&["Size"])? };
    let printed_us = cells.figure(&["PureComm.(us)", "AvgLatency(us)", "Latency(us)"])?.value;
    let trips = if run.collective == Some(Collective::PingPong) { 2.0 } else { 1.0 };
    let mut row = Row::new(bytes, printed_us * trips);
    if let Some(overall) = cells.figure(&["Overall(us)"]) {
        row.add_overlap(cells.figure(&["Compute(us)"])?.value, overall.value);
    }
    let result = &mut row.result;
    (result.dtype, result.op, result.iterations) =
        (dtype, Some(ReduceOp::Sum), cells.integer(&["Iterations"]));
    result.validated = cells.text(&["Validation"]) == Some("Pass");
    if cells.text(&["Validation"]) == Some("Fail") {
        run.fail(Phase::Validate, format!("OSU's validation failed on line {}", line.number));
    }
    Some(row)
}
