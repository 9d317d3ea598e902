//! The output of all_reduce_bench.py, from the Machine Learning Engineering book's repository.

use super::limit::Limit;
use super::log::{ALL_REDUCE_BENCH_HEADING, Cells, Figure, Line};
use super::run::{Row, Run};
use crate::model::{Collective, DType, DeviceKind, Placement, ReduceOp, Result, Timing};

const METHOD: &str = "The tool prints the mean of each call's bandwidth, so the time is the size over algbw: a \
    harmonic mean, which a slow call moves less than it moves a mean.";
const TITLE: &str = "The average bandwidth ";
const GIBI: f64 = (1u64 << 30) as f64;

pub fn parse(lines: &[Line], limit: &mut Limit) -> Result<Vec<Run>> {
    let mut runs: Vec<Run> = Vec::new();
    let mut headings = Vec::new();
    // The title line that no figures have followed yet, and the software line before it.
    let (mut title, mut software) = (None::<&Line>, None::<&Line>);
    for (index, line) in lines.iter().enumerate() {
        limit.count(runs.len(), runs.last().map_or(0, Run::size))?;
        if line.text.contains("software: torch=") {
            software = Some(line);
        } else if line.text.starts_with(TITLE) {
            (title, headings) = (Some(line), Vec::new());
        } else if line.text.starts_with(ALL_REDUCE_BENCH_HEADING) {
            runs.push(new_run(line, title.take(), software));
            headings = cells(line).into_iter().map(str::to_owned).collect();
        } else if let Some(title) = title.take_if(|_| line.labelled("algbw:").is_some()) {
            // Before 2025 it measured one size, and printed a line for each bandwidth.
            let mut run = new_run(title, Some(title), software);
            run.add_row(single_row(title, line, lines.get(index + 1)), line);
            runs.push(run);
        } else if !line.text.starts_with('|') {
            headings.clear();
        } else if let Some(run) =
            runs.last_mut().filter(|_| !headings.is_empty() && !line.text.contains("--"))
        {
            run.add_row(Cells::new(&headings, cells(line)).and_then(|cells| table_row(&cells)), line);
        }
    }
    for run in runs.iter_mut().filter(|run| run.collective.is_none()) {
        // Its successor prints the same table for other collectives.
        run.clues.exclude("only all_reduce is read from this tool", |each| each != Collective::AllReduce);
        let exceeds_algbw =
            |row: &Row| row.telling_bandwidths().is_some_and(|(alg, bus)| bus.end() >= alg.start());
        if !run.rows.is_empty() && !run.rows.iter().any(exceeds_algbw) {
            run.unusable = Some("it has no title, and its bandwidths are not those of an all_reduce".into());
        }
    }
    Ok(runs)
}

fn cells<'a>(line: &'a Line) -> Vec<&'a str> {
    line.text.trim_matches('|').split('|').map(str::trim).collect()
}

fn new_run(first: &Line, title: Option<&Line>, software: Option<&Line>) -> Run {
    let is_rocm = software.is_some_and(|line| line.text.contains("cuda=None"));
    let mut run = Run {
        line: first.number,
        tool: "all_reduce_bench",
        method: METHOD,
        backend: Some("torch-nccl".into()),
        implementation: is_rocm.then(|| "RCCL".into()),
        device: Some(if is_rocm { DeviceKind::Rocm } else { DeviceKind::Cuda }),
        ..Run::default()
    };
    run.clues.tell_ranks = title.is_none();
    let Some(title) = title else { return run };
    let count_before = |noun| title.text.split_once(noun)?.0.rsplit([' ', '(']).next()?.parse::<u64>().ok();
    run.world_size = count_before(" ranks").map(|ranks| ranks as usize);
    run.config.extend(count_before(" warmups").map(|count| ("warmup".to_owned(), count.into())));
    run.timing = Some(if title.text.contains("queued") { Timing::Pipelined } else { Timing::Isolated });
    match title.after(" of ") {
        Some("all_reduce") => run.collective = Some(Collective::AllReduce),
        other => run.unusable = Some(format!("only all_reduce is read, not {}", other.unwrap_or_default())),
    }
    run
}

/// Sizes are binary, however they are written. Versions that write `KB` print binary bandwidths too.
fn table_row(cells: &Cells) -> Option<Row> {
    let payload = cells.text(&["payload"])?;
    let (number, unit) = payload.split_at(payload.find(|c: char| !c.is_ascii_digit())?);
    let power =
        ["", "K", "M", "G", "T"].iter().position(|&prefix| prefix == unit.trim_end_matches(['i', 'B']))?;
    let bytes = number.parse::<u64>().ok()?.checked_mul(1 << (10 * power))?;
    let scale = if unit.ends_with("iB") { 1.0 } else { GIBI / 1e9 };
    let bandwidth = |name| Some(Figure::parse(cells.text(&[name])?.strip_suffix("GBps")?)?.scaled(scale));
    Some(row(bytes, bandwidth("algbw")?, bandwidth("busbw")))
}

/// From `... with a 4.0GB payload`, `algbw: 11.6 GBps` and `busbw: 21.8 GBps`, which are all decimal.
fn single_row(title: &Line, algbw: &Line, busbw: Option<&Line>) -> Option<Row> {
    let gigabytes = Figure::parse(title.after(" with a ")?.strip_suffix("GB")?)?.value;
    let bandwidth = |line: &Line, label| {
        let figure = Figure::parse(line.labelled(label)?)?;
        // The earliest versions print only bits per second.
        let scale =
            if line.text.contains("GBps") { Some(1.0) } else { line.text.contains("Gbps").then_some(0.125) };
        Some(figure.scaled(scale?))
    };
    let busbw = busbw.and_then(|line| bandwidth(line, "busbw:"));
    Some(row((gigabytes * 1e9).round() as u64, bandwidth(algbw, "algbw:")?, busbw))
}

fn row(bytes: u64, algbw: Figure, busbw: Option<Figure>) -> Row {
    let mut row = Row::new(bytes, if algbw.value > 0.0 { bytes as f64 / algbw.value / 1e3 } else { 0.0 });
    row.bandwidths = busbw.map(|busbw| (algbw.range(), busbw));
    row.warn_if_coarse(algbw);
    let result = &mut row.result;
    (result.dtype, result.op, result.placement) =
        (Some(DType::Float32), Some(ReduceOp::Sum), Some(Placement::In));
    row
}
