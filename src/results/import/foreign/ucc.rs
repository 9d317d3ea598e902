//! The tables of UCC's ucc_perftest.

use super::limit::Limit;
use super::log::{Figure, Line, UCC_HEADING};
use super::run::{Row, Run};
use crate::model::{Collective, DType, DeviceKind, Placement, ReduceOp, Result, Timing};

const METHOD: &str = "The mean over ranks of each rank's mean, which includes the creation of each request unless \
    it was persistent. Per-rank sizes are multiplied by the number of ranks.";

/// What a run prints above its table.
#[derive(Default)]
struct Settings<'a> {
    collective: Option<&'a str>,
    memory: Option<&'a str>,
    dtype: Option<&'a str>,
    op: Option<&'a str>,
    in_place: Option<&'a str>,
    mode: Option<&'a str>,
}

pub fn parse(lines: &[Line], limit: &mut Limit) -> Result<Vec<Run>> {
    let mut runs: Vec<Run> = Vec::new();
    let mut settings = Settings::default();
    // The type, operator and placement of the open table's rows.
    let mut table = None;
    for line in lines {
        limit.count(runs.len(), runs.last().map_or(0, Run::size))?;
        if line.text.starts_with(UCC_HEADING) {
            let mut run = new_run(&settings, line);
            table = Some(cells_in_common(&std::mem::take(&mut settings), &mut run));
            runs.push(run);
        } else if settings.read(line) || line.opens_table() {
            table = None;
        } else if let (Some(common), Some(run)) = (table, runs.last_mut()) {
            if line.labelled("Total time:").is_some() {
                prints_whole_input(run);
                table = None;
            } else if line.is_row() || line.text.starts_with("N/A N/A ") {
                run.add_row(read_row(line, common), line);
            } else {
                run.note_failure(line);
            }
        }
    }
    super::jobs::refuse_mixed_tables(&mut runs);
    Ok(runs)
}

impl<'a> Settings<'a> {
    /// Whether the line starts a run.
    fn read(&mut self, line: &Line<'a>) -> bool {
        let collective = line.labelled("Collective:");
        if collective.is_some() {
            *self = Self { collective, ..Self::default() };
        } else if self.collective.is_some() {
            self.memory = self.memory.or(line.labelled("Memory type:"));
            self.dtype = self.dtype.or(line.labelled("Datatype:"));
            self.op = self.op.or(line.labelled("Reduction:"));
            self.in_place = self.in_place.or(line.labelled("Inplace:"));
            self.mode = self.mode.or(line.labelled("Iteration mode:"));
        }
        collective.is_some()
    }
}

fn new_run(settings: &Settings, heading: &Line) -> Run {
    let mut run = Run {
        line: heading.number,
        tool: "ucc_perftest",
        method: METHOD,
        backend: Some("ucc".into()),
        timing: Some(if settings.mode == Some("streaming") { Timing::Pipelined } else { Timing::Isolated }),
        size_is_share: true,
        ..Run::default()
    };
    if let Some(name) = settings.collective {
        run.name_mpi_call(name);
        run.unusable = run.collective.is_none().then(|| format!("collbench has no measurement like {name}"));
    }
    match settings.memory {
        Some("host") => run.device = Some(DeviceKind::Cpu),
        Some("cuda") => run.device = Some(DeviceKind::Cuda),
        Some("rocm") => run.device = Some(DeviceKind::Rocm),
        other => run.algorithm = other.map(|kind| format!("{kind} memory")),
    }
    if settings.mode.is_some() || heading.text.contains("Bus Bandwidth") {
        prints_whole_input(&mut run);
    }
    run
}

/// Since July 2025 the size is that of a rank's input, and no longer always one share. Only these
/// versions print the total time, and later ones an iteration mode or a "Bus Bandwidth".
fn prints_whole_input(run: &mut Run) {
    run.size_is_share = matches!(run.collective, Some(Collective::AllGather | Collective::Gather));
    if run.collective.is_none() {
        run.unusable
            .get_or_insert("the lines above its table are missing, so its sizes are ambiguous".into());
    }
}

type Common = (Option<DType>, Option<ReduceOp>, Option<Placement>);

fn cells_in_common(settings: &Settings, run: &mut Run) -> Common {
    let dtype = settings.dtype.map(str::parse).transpose();
    let op = settings.op.filter(|&op| op != "N/A").map(str::parse).transpose();
    if let Some(unknown) = dtype.as_ref().err().or(op.as_ref().err()) {
        run.unusable.get_or_insert(format!("it has an {unknown}"));
    }
    let placement = [("0", Placement::Out), ("1", Placement::In)].into_iter();
    let placement =
        placement.filter(|(word, _)| settings.in_place == Some(word)).map(|(_, each)| each).next();
    (dtype.unwrap_or(None), op.unwrap_or(None), placement)
}

fn read_row(line: &Line, common: Common) -> Option<Row> {
    let words = line.words();
    let [_, size, mean, _, _, bandwidths @ ..] = &words[..] else { return None };
    let (bytes, mean) = (if *size == "N/A" { 0 } else { size.parse().ok()? }, Figure::parse(mean)?);
    let mut row = Row::new(bytes, mean.value);
    match bandwidths {
        [] => {}
        [at_mean, _, _] => row.set_busbw(mean, Figure::parse(at_mean)),
        _ => return None,
    }
    (row.result.dtype, row.result.op, row.result.placement) = common;
    Some(row)
}
