//! The `COMMS-RES` tables of PARAM's comms.py.

use super::limit::Limit;
use super::log::{Cells, Figure, Line};
use super::run::{Row, Run};
use crate::model::{Collective, DType, ReduceOp, Result, Timing};

pub const METHOD: &str = "PARAM's p50 is the median over ranks of each rank's mean, so it is saved as a mean. \
    Its other percentiles are over ranks too, and are left out. Sizes are as printed.";
const TAG: &str = "COMMS-RES";
const UNLIKE: &str = "collbench has no measurement like";
const TIME: &[&str] = &["Latency(us):p50", "Time(us):p50", "pingPongLatency(us):p50"];

pub fn parse(lines: &[Line], limit: &mut Limit) -> Result<Vec<Run>> {
    let mut runs: Vec<Run> = Vec::new();
    // What the lines above the next table have said.
    let mut stated = Run { tool: "PARAM", method: METHOD, ..Run::default() };
    let (mut headings, mut dtype) = (Vec::new(), None);
    for line in lines {
        limit.count(runs.len(), runs.last().map_or(0, Run::size))?;
        if !line.text.starts_with(TAG) {
            read_settings(&mut stated, &mut dtype, line);
            if let Some(run) = runs.last_mut() {
                run.note_failure(line);
            }
            continue;
        }
        let (tag, rest) = line.text.split_once(' ').unwrap_or((&line.text, ""));
        if rest.contains("(B)") {
            headings = rest.split(' ').filter(|&word| word != "(B)").map(str::to_owned).collect();
            runs.push(Run { line: line.number, ..stated.clone() });
        } else if let Some(run) = runs.last_mut() {
            // Newer versions tag rows as `COMMS-RES-all_reduce-float32`.
            let mut named = tag.split('-').skip(2);
            if let Some(name) = named.next() {
                run.collective = collective(name);
                run.unusable = run.unusable.take().or_else(|| unlike(name));
            }
            let dtype = named.next().and_then(|name| name.parse().ok()).or(dtype);
            run.unusable = run.unusable.take().or_else(|| why_unusable(&headings, run.collective));
            run.add_row(read_row(&headings, rest, dtype), line);
        }
    }
    Ok(runs)
}

fn read_settings(run: &mut Run, dtype: &mut Option<DType>, line: &Line) {
    if let Some(size) = line.after("'world_size':").or_else(|| line.after(" world_size:")) {
        run.world_size = size.parse().ok();
    }
    if let Some(device) = line.after(", device:") {
        run.device = device.split(':').next().and_then(|kind| kind.parse().ok());
    }
    if line.text.contains("nw-stack:") {
        // PARAM reaches every library through torch.distributed.
        run.backend = line.after("backend:").map(|library| format!("torch-{library}"));
        run.timing =
            line.after("args.z:").map(|z| if z == "0" { Timing::Pipelined } else { Timing::Isolated });
        let mode = line.after(" mode:").filter(|&mode| mode != "comms");
        run.unusable = mode.map(|mode| format!("its times, in mode {mode}, are not of the collective alone"));
        run.collective = None;
        let only_type = line.after("args.data_types:").filter(|list| list.ends_with(']'));
        *dtype = only_type.and_then(|list| list.trim_matches(['[', '\'', ']']).parse().ok());
    }
    if let Some(name) = line.after("collective=").filter(|_| line.text.contains("src_ranks=")) {
        run.collective = collective(name);
        run.unusable = run.unusable.take().filter(|why| !why.starts_with(UNLIKE)).or_else(|| unlike(name));
    }
}

/// The table does not show whether the shares of an all_gather_v or reduce_scatter_v were equal.
fn collective(name: &str) -> Option<Collective> {
    let named = || name.parse().ok().filter(|&each| each != Collective::Stream && !name.ends_with("_v"));
    if name == "pt2pt" { Some(Collective::PingPong) } else { named() }
}

fn unlike(name: &str) -> Option<String> {
    collective(name).is_none().then(|| format!("{UNLIKE} {name}"))
}

fn why_unusable(headings: &[String], collective: Option<Collective>) -> Option<String> {
    let has = |wanted: &str| headings.iter().any(|heading| heading == wanted);
    let why = if has("nElementsPairPerRank") {
        "it times two collectives at once"
    } else if has("De-Quant") || !TIME.iter().any(|time| has(time)) {
        "its table has no p50 time of a plain collective"
    } else if has("num-elements")
        && matches!(collective, Some(Collective::AllGather | Collective::ReduceScatter))
    {
        "PARAM of 2021 sized this collective per rank, so its figures do not mean what ours do"
    } else {
        return None;
    };
    Some(why.to_owned())
}

fn read_row(headings: &[String], cells: &str, dtype: Option<DType>) -> Option<Row> {
    let cells = Cells::new(headings, cells.split(' ').collect())?;
    let bandwidths =
        [["AlgBW(GB/s)", "algBW(GB/s)"], ["BusBW(GB/s)", "busBW(GB/s)"]].map(|h| cells.figure(&h));
    let mut row = row(cells.integer(&["size", "total-size"])?, cells.figure(TIME)?.value, bandwidths);
    row.result.dtype = dtype;
    Some(row)
}

/// A row from PARAM's size, p50, and algorithm and bus bandwidths.
pub fn row(bytes: u64, p50_us: f64, [algbw, busbw]: [Option<Figure>; 2]) -> Row {
    let mut row = Row::new(bytes, p50_us);
    row.bandwidths = algbw.map(Figure::range).zip(busbw);
    row.result.op = Some(ReduceOp::Sum);
    row
}
