//! What the text and the JSON of nccl-tests share.

mod clues;
pub mod json;
mod mscclpp;
pub mod rccl_json;
pub mod sections;
mod text;

use super::log::Figure;
use super::run::{Row, Run};
use crate::model::{Collective, DType, DeviceKind, Placement, Timing, WrongData};

const METHOD: &str = "The mean of iterations queued back to back, averaged over ranks unless -a chose otherwise. \
    Sizes are as printed.";
const CPU_TIME: &str = "-C replaced the collective's time with the CPU's launch time; run it without -C";
const OUT_OF_BOUNDS: &str = "nccl-tests found wrong values in the output";
const BELOW_MINIMUM: &str = "nccl-tests found the average bus bandwidth below NCCL_TESTS_MIN_BW";

fn new_run(line: usize) -> Run {
    let mut run = Run {
        line,
        tool: "nccl-tests",
        method: METHOD,
        backend: Some("nccl".into()),
        may_be_rccl: true,
        device: Some(DeviceKind::Cuda),
        timing: Some(Timing::Pipelined),
        ..Run::default()
    };
    use Collective::*;
    let is_absent = |each| matches!(each, Barrier | PingPong | Incast | Multicast | Stream);
    run.clues.exclude("nccl-tests has no such program", is_absent);
    run.clues.tell_ranks = true;
    run
}

#[derive(Default)]
struct Columns {
    has_root: bool,
    /// The headings that each placement repeats.
    timed: Vec<String>,
    placements: &'static [Option<Placement>],
    us_per_unit: f64,
}

/// For the output of `collbench nccl-tests`, which any backend may have written.
fn name_stand_in(run: &mut Run, version: Option<&str>, backend: Option<&str>, implementation: Option<&str>) {
    (run.tool, run.may_be_rccl) = ("collbench nccl-tests", false);
    [run.version, run.backend, run.implementation] =
        [version, backend, implementation].map(|text| text.map(str::to_owned));
}

/// From a rank's bus id and the name of its device.
fn name_device(run: &mut Run, bus: &str, name: &str) {
    if run.gpus.is_empty() {
        run.gpus.push(name.trim().to_owned());
    }
    if bus == "cpu" {
        if run.tool == "nccl-tests" {
            name_stand_in(run, None, None, None);
        }
        run.device = Some(DeviceKind::Cpu);
    } else if ["AMD", "Radeon", "Instinct"].iter().any(|word| name.contains(word)) {
        run.name_rccl();
    } else if ["NVIDIA", "Tesla", "GeForce"].iter().any(|word| name.contains(word)) {
        run.may_be_rccl = false;
    }
}

/// Takes the collective from the path of a binary such as `all_reduce_perf` or `alltoall_perf_mpi`.
fn name_collective(run: &mut Run, binary: &str) {
    let file = binary.rsplit('/').next().unwrap_or(binary);
    let Some((name, _)) = file.split_once("_perf") else { return };
    run.collective = name.parse().ok().filter(|&each| each != Collective::Stream);
    if run.collective.is_none() {
        run.unusable = Some(format!("collbench has no collective like {name}"));
    }
}

/// From NCCL's version code, which gained a digit in 2.9.
fn name_library(run: &mut Run, code: u64) {
    let (major, rest) =
        if code < 10_000 { (code / 1000, code % 1000) } else { (code / 10_000, code % 10_000) };
    run.implementation = Some(format!("NCCL {major}.{}.{}", rest / 100, rest % 100));
    run.may_be_rccl = false;
}

fn mark_blocking(run: &mut Run) {
    run.timing = None;
    run.warnings
        .push("-z was on, so the time includes a wait after each call, and may include a barrier".into());
}

/// The cells that both placements of a row share.
struct Heading<'a> {
    bytes: u64,
    /// The elements of one share. It is absent where the size is of one share too.
    count: Option<u64>,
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
    /// The number of wrong values, if the output was checked.
    wrong: Option<f64>,
    /// With `-I`: the least, p99 and greatest of each iteration's slowest rank.
    spread_us: [Option<f64>; 3],
}

/// A size that is cut into shares is its count times the number of ranks.
fn read_shares(run: &mut Run, heading: &Heading, dtype: DType, has_busbw: bool) {
    let Some(share) = heading.count.and_then(|count| count.checked_mul(dtype.size() as u64)) else { return };
    // An all_to_allv's count is not one of equal shares.
    let has_equal_shares = |each: Collective| each.divides_size() && each != Collective::AllToAllV;
    if share > 0 && heading.bytes > share && heading.bytes.is_multiple_of(share) {
        run.clues.exclude("its size is several times its count", |each| !each.divides_size());
        run.clues.shares = Some((heading.bytes / share) as usize);
    } else if share > 0 && heading.bytes == share && has_busbw {
        run.clues.exclude("its size is not cut into shares", has_equal_shares);
    }
}

/// Fails the run if a row counts any wrong values.
fn wrong_data(run: &mut Run, bytes: u64, count: Option<f64>) -> Option<WrongData> {
    count.filter(|&count| count != 0.0).map(|count| WrongData {
        bytes: Some(bytes),
        wrong_values: Some(count as u64).filter(|&count| count > 0),
        ..run.fail_check(format!("{OUT_OF_BOUNDS} at {bytes} bytes"))
    })
}

fn add_result(run: &mut Run, heading: &Heading, timed: Timed) {
    let wrong = wrong_data(run, heading.bytes, timed.wrong);
    let op = heading.op.filter(|op| !["", "none"].contains(op));
    let (dtype, op) = match (heading.dtype.parse(), op.map(str::parse).transpose()) {
        (Ok(dtype), Ok(op)) => (dtype, op),
        (Err(unknown), _) | (_, Err(unknown)) => {
            let warning = format!("left out rows with an {unknown}");
            if run.warnings.last() != Some(&warning) {
                run.warnings.push(warning);
            }
            return run.wrong.extend(wrong);
        }
    };
    let mut row = Row::new(heading.bytes, timed.time_us.value);
    row.wrong = wrong.map(Box::new);
    row.set_busbw(timed.time_us, timed.busbw);
    read_shares(run, heading, dtype, timed.busbw.is_some_and(|busbw| busbw.value > 0.0));
    let result = &mut row.result;
    (result.dtype, result.op, result.root) = (Some(dtype), op, heading.root);
    (result.placement, result.iterations) = (timed.placement, heading.iterations);
    result.validated = timed.wrong == Some(0.0);
    [result.latency_us.min, result.latency_us.p99, result.latency_us.max] = timed.spread_us;
    run.rows.push(row);
}
