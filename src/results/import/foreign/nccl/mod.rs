//! What the text and the JSON of nccl-tests share.

pub mod json;
pub mod text;

use super::log::Figure;
use super::run::{Row, Run};
use crate::model::{Collective, DeviceKind, Phase, Placement, Timing};

const METHOD: &str = "The mean of iterations queued back to back, averaged over ranks unless -a chose otherwise. \
    Sizes are as printed.";
const CPU_TIME: &str = "-C replaced the collective's time with the CPU's launch time; run it without -C";
const OUT_OF_BOUNDS: &str = "nccl-tests found wrong values in the output";

fn new_run(line: usize) -> Run {
    Run {
        line,
        tool: "nccl-tests",
        method: METHOD,
        backend: Some("nccl".into()),
        device: Some(DeviceKind::Cuda),
        timing: Some(Timing::Pipelined),
        ..Run::default()
    }
}

/// Takes the collective from the path of a binary such as `all_reduce_perf` or `alltoall_perf_mpi`.
fn name_collective(run: &mut Run, binary: &str) {
    let file = binary.rsplit('/').next().unwrap_or(binary);
    let Some((name, _)) = file.split_once("_perf") else { return };
    run.collective = name.parse::<Collective>().ok();
    if run.collective.is_none() {
        run.unusable = Some(format!("collbench has no collective like {name}"));
    }
}

/// From NCCL's version code, which gained a digit in 2.9.
fn name_library(run: &mut Run, code: u64) {
    let (major, rest) =
        if code < 10_000 { (code / 1000, code % 1000) } else { (code / 10_000, code % 10_000) };
    run.implementation = Some(format!("NCCL {major}.{}.{}", rest / 100, rest % 100));
}

fn mark_blocking(run: &mut Run) {
    run.timing = None;
    run.warnings
        .push("-z was on, so the time includes a wait after each call, and may include a barrier".into());
}

/// The cells that both placements of a row share.
struct Heading<'a> {
    bytes: u64,
    dtype: &'a str,
    op: Option<&'a str>,
    root: Option<usize>,
    iterations: Option<u64>,
}

/// One placement's cells.
struct Timed {
    placement: Option<Placement>,
    time_us: Figure,
    busbw: Option<Figure>,
    /// `None` if the output was not checked.
    correct: Option<bool>,
    /// With `-I`: the least, p99 and greatest of each iteration's slowest rank.
    spread_us: [Option<f64>; 3],
}

fn add_result(run: &mut Run, heading: &Heading, timed: Timed) {
    let op = heading.op.filter(|op| !["", "none"].contains(op));
    let (dtype, op) = match (heading.dtype.parse(), op.map(str::parse).transpose()) {
        (Ok(dtype), Ok(op)) => (dtype, op),
        (Err(unknown), _) | (_, Err(unknown)) => {
            let warning = format!("left out rows with an {unknown}");
            if run.warnings.last() != Some(&warning) {
                run.warnings.push(warning);
            }
            return;
        }
    };
    if timed.correct == Some(false) {
        run.fail(Phase::Validate, format!("{OUT_OF_BOUNDS} at {} bytes", heading.bytes));
    }
    let mut row = Row::new(heading.bytes, timed.time_us.value);
    let (kilobytes, time_us) = (heading.bytes as f64 / 1e3, timed.time_us.range());
    row.bandwidths =
        timed.busbw.map(|busbw| (kilobytes / time_us.end()..=kilobytes / time_us.start(), busbw));
    let result = &mut row.result;
    (result.dtype, result.op, result.root) = (Some(dtype), op, heading.root);
    (result.placement, result.iterations) = (timed.placement, heading.iterations);
    result.validated = timed.correct == Some(true);
    [result.latency_us.min, result.latency_us.p99, result.latency_us.max] = timed.spread_us;
    run.rows.push(row);
}
