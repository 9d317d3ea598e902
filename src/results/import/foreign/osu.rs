//! The tables of the OSU micro-benchmarks.

use super::limit::Limit;
use super::log::{Cells, Line};
use super::run::{Pairing, Row, Run};
use crate::model::{Case, Collective, DType, DeviceKind, ReduceOp, Result, Timing};

const METHOD: &str = "The mean over ranks of each rank's mean. Per-rank sizes are multiplied by the number of \
    ranks, a ping-pong's half round trip is doubled, and overlap is recomputed from the printed times. A stream's \
    time comes from its rate, and its window is OSU's default unless the file or --window gives it.";
/// OSU prints no footer, so its table lasts until another starts.
const OTHER_TITLES: [&str; 4] = ["OSU ", "OMB ", "Benchmarking ", "nThread "];

pub fn parse(lines: &[Line], limit: &mut Limit) -> Result<Vec<Run>> {
    let mut runs: Vec<Run> = Vec::new();
    let (mut headings, mut dtype) = (Vec::new(), None);
    for line in lines {
        limit.count(runs.len(), runs.last().map_or(0, Run::size))?;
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
        } else if comment.starts_with("Send Buffer on") {
            read_buffers(run, line);
        } else if comment.starts_with("[ pairs:") && run.pairing.is_some() {
            read_pairs(run, line);
        } else if line.is_row() && !headings.is_empty() {
            let row = read_row(run, &headings, line, dtype);
            run.add_row(row, line);
            // A barrier's one row is a bare number, as much else in a job's log is.
            if run.collective == Some(Collective::Barrier) {
                headings.clear();
            }
        } else if line.opens_table() || OTHER_TITLES.iter().any(|start| comment.starts_with(start)) {
            headings.clear();
        } else if !headings.is_empty() || run.rows.is_empty() {
            run.note_failure(line);
        }
    }
    super::jobs::refuse_mixed_tables(&mut runs);
    Ok(runs)
}

/// Reads `[ pairs: 4 ] [ window size: 64 ]`.
fn read_pairs(run: &mut Run, line: &Line) {
    let number = |label| line.after(label)?.parse::<usize>().ok().filter(|&number| number > 0);
    run.world_size = number("pairs:").and_then(|pairs| pairs.checked_mul(2));
    run.window = number("window size:").filter(|_| run.collective == Some(Collective::Stream));
    if line.after("window size:") == Some("varied") {
        run.unusable = Some("its table has a column for each window; run it without -V".into());
    }
}

/// Buffers on the host make it a CPU's test, and mixed ones a test of neither device.
fn read_buffers(run: &mut Run, line: &Line) {
    let side = |label| line.after(label).unwrap_or_default().to_lowercase();
    match (side("Send Buffer on").as_str(), side("Receive Buffer on").as_str()) {
        ("host", "host") => run.device = Some(DeviceKind::Cpu),
        ("device", "device") => run.device = run.device.filter(|&device| device != DeviceKind::Cpu),
        (from, to) => {
            run.device = run.device.filter(|_| from != "host" && to != "host");
            run.algorithm = Some(format!("{from} to {to} memory"));
        }
    }
}

/// From MPI's name for a type, which IMB prints too.
pub fn mpi_dtype(name: &str) -> Option<DType> {
    name.trim().trim_end_matches('.').strip_prefix("MPI_")?.parse().ok()
}

/// From a title such as `MPI-CUDA Non-blocking All-to-All Latency Test v7.4`.
fn new_run(title: &str, line: usize) -> Run {
    let (test, version) = title.split_once(" Test").unwrap_or((title, ""));
    let (library, name) = test.split_once(' ').unwrap_or((test, ""));
    let (library, device) =
        library.split_once('-').unwrap_or((library, if library == "MPI" { "cpu" } else { "" }));
    let mut run = Run {
        line,
        tool: "OSU",
        version: version.trim().strip_prefix('v').map(str::to_owned),
        method: METHOD,
        backend: Some(library.to_lowercase()),
        device: if library == "NCCL" { Some(DeviceKind::Cuda) } else { device.parse().ok() },
        ..Run::default()
    };
    // The tests of one pair refuse any number of ranks but 2.
    let (stream, pingpong) = (Some(Collective::Stream), Some(Collective::PingPong));
    let (one_way, both_ways) = (Some(Pairing::OneWay), Some(Pairing::BothWays));
    (run.collective, run.pairing, run.world_size) = match name {
        // One-sided and PGAS tests have titles such as `MPI_Put Latency`.
        _ if !["MPI", "NCCL", "RCCL"].contains(&library) => (None, None, None),
        "Latency" => (pingpong, None, Some(2)),
        "Multi Latency" => (pingpong, one_way, None),
        "Bandwidth" => (stream, one_way, Some(2)),
        "Bi-Directional Bandwidth" | "Bidirectional Bandwidth" => (stream, both_ways, Some(2)),
        "Multiple Bandwidth / Message Rate" => (stream, one_way, None),
        _ => {
            let call = name.trim_start_matches("Non-blocking ").strip_suffix(" Latency").unwrap_or_default();
            run.name_mpi_call(&call.trim_end_matches(" Personalized Exchange").replace('-', "_"));
            (run.collective, None, None)
        }
    };
    if run.collective == stream {
        run.usual_window = Some(Case::USUAL_WINDOW);
    }
    run.timing = match run.collective {
        // A barrier is timed in a plain loop, with no other barrier between the calls.
        Some(Collective::Barrier) => None,
        Some(Collective::PingPong | Collective::Stream) => Some(Timing::Pipelined),
        _ => Some(Timing::Isolated),
    };
    run.size_is_share = run.collective != Some(Collective::ReduceScatter);
    run.unusable =
        run.collective.is_none().then(|| format!("collbench has no measurement like its {test} Test"));
    run
}

/// Joins each heading's words, as in `AvgLatency(us)`.
fn split_headings(text: &str) -> Vec<String> {
    let words: Vec<_> = text.split(' ').collect();
    let is_last = |word: &&str| {
        word.ends_with(')') || ["Size", "Iterations", "Validation", "MB/s", "Messages/s"].contains(word)
    };
    words.split_inclusive(is_last).map(<[_]>::concat).collect()
}

fn read_row(run: &mut Run, headings: &[String], line: &Line, dtype: Option<DType>) -> Option<Row> {
    let words = line.words();
    // With no footer, only the two decimals show that the file's last figure is whole.
    let has_two_decimals = words.last()?.split_once('.').is_some_and(|(_, decimals)| decimals.len() >= 2);
    if line.unterminated
        && (headings.last()?.ends_with(')') || headings.last()?.ends_with("/s"))
        && !has_two_decimals
    {
        return None;
    }
    let cells = Cells::new(headings, words)?;
    let bytes = if run.collective == Some(Collective::Barrier) { 0 } else { cells.integer(&["Size"])? };
    let mut row = if run.collective == Some(Collective::Stream) {
        let mb_per_s = cells.figure(&["Bandwidth(MB/s)", "Bi-Bandwidth(MB/s)", "MB/s"])?;
        Row::of_stream(bytes, mb_per_s, cells.figure(&["Messages/s"]))
    } else {
        let printed_us = cells.figure(&["PureComm.(us)", "AvgLatency(us)", "Latency(us)"])?.value;
        Row::new(bytes, printed_us * if run.collective == Some(Collective::PingPong) { 2.0 } else { 1.0 })
    };
    if let Some(overall) = cells.figure(&["Overall(us)"]) {
        row.add_overlap(cells.figure(&["Compute(us)"])?.value, overall.value);
    }
    let result = &mut row.result;
    (result.dtype, result.op, result.iterations) =
        (dtype, Some(ReduceOp::Sum), cells.integer(&["Iterations"]));
    result.validated = cells.text(&["Validation"]) == Some("Pass");
    if cells.text(&["Validation"]) == Some("Fail") {
        row.wrong = Some(run.fail_check(format!("OSU's validation failed on line {}", line.number)).into());
    }
    Some(row)
}
