//! The tables of the Intel MPI Benchmarks: IMB-MPI1 and IMB-NBC.

use std::collections::BTreeMap;

use super::limit::Limit;
use super::log::{Cells, Line};
use super::osu::mpi_dtype;
use super::run::{Pairing, Row, Run};
use crate::model::{Collective, DType, Phase, ReduceOp, Result, Timing, WrongData};

const METHOD: &str = "t_avg: the mean over ranks of each rank's mean. Per-rank sizes are multiplied by the number \
    of ranks, a ping-pong's half round trip is doubled, and overlap is recomputed from the printed times. A \
    stream's time is the slowest rank's and comes from its rate, and its window is the version's default unless \
    the file or --window gives it.";
/// What IMB prints in place of the figures of a size that it did not run.
const NOT_RUN: [&str; 3] = ["time-out", "out-of-mem", "int-overflow"];

/// What a launch prints above its tables.
#[derive(Default)]
struct Banner {
    version: Option<String>,
    command: Option<String>,
    dtype: Option<DType>,
    reduction_dtype: Option<DType>,
    op: Option<ReduceOp>,
}

#[derive(Default)]
struct Table {
    headings: Vec<String>,
    /// In a `Multi-` table: each rank's group.
    groups: BTreeMap<usize, usize>,
}

pub fn parse(lines: &[Line], limit: &mut Limit) -> Result<Vec<Run>> {
    let mut runs: Vec<Run> = Vec::new();
    let mut banner = Banner::default();
    // `None` outside a launch's tables.
    let mut table: Option<Table> = None;
    for line in lines {
        limit.count(runs.len(), runs.last().map_or(0, Run::size))?;
        let comment = line.comment().unwrap_or_default();
        if comment.starts_with("Intel") && comment.contains("MPI Benchmark") {
            cut_off(&mut runs, table.take());
            let version = comment.split(',').next().and_then(|title| {
                title.find(|c: char| c.is_ascii_digit()).map(|start| title[start..].to_owned())
            });
            banner = Banner { version, ..Banner::default() };
        } else if let Some(name) = comment.strip_prefix("Benchmarking ").filter(|name| !name.contains(' ')) {
            runs.push(new_run(name, &banner, line.number));
            table = Some(Table::default());
        } else if comment.starts_with("All processes entering") {
            table = None;
        } else if let (Some(table), Some(run)) = (&mut table, runs.last_mut()) {
            table.read(run, line, &banner);
        } else {
            banner.read(comment);
        }
    }
    cut_off(&mut runs, table);
    // Another program's log may have a line that starts with `# Benchmarking`.
    runs.retain(|run| run.world_size.is_some() || run.version.is_some() || !run.rows.is_empty());
    super::jobs::refuse_mixed_tables(&mut runs);
    Ok(runs)
}

fn cut_off(runs: &mut [Run], open_table: Option<Table>) {
    let last_usable = runs.iter_mut().rfind(|run| run.unusable.is_none());
    if let Some(run) = last_usable.filter(|_| open_table.is_some()) {
        run.fail(Phase::Measure, "the output ends before IMB's closing line");
    }
}

impl Banner {
    fn read(&mut self, comment: &str) {
        match comment.split_once(" : ") {
            Some(("MPI_Datatype", name)) => self.dtype = mpi_dtype(name),
            Some(("MPI_Datatype for reductions", name)) => self.reduction_dtype = mpi_dtype(name),
            Some(("MPI_Op", name)) => self.op = name.trim_start_matches("MPI_").parse().ok(),
            _ if comment.contains("IMB-") => self.command = Some(comment.to_owned()),
            _ => {}
        }
    }

    /// The year and the update, as in `2021.7` or `2019 Update 6`.
    fn release(&self) -> Option<(u32, u32)> {
        let mut numbers = self.version.as_ref()?.split([' ', '.']).filter_map(|word| word.parse().ok());
        Some((numbers.next()?, numbers.next().unwrap_or(0)))
    }

    fn window(&self) -> Option<usize> {
        let after_flag = self.command.as_ref()?.split_once("-window_size")?.1;
        after_flag.split([' ', '=']).find(|word| !word.is_empty())?.parse().ok().filter(|&window| window > 0)
    }

    /// Collectives have a barrier between calls unless the command turned it off.
    fn timing(&self, collective: Collective) -> Option<Timing> {
        if collective == Collective::Stream {
            return Some(Timing::Pipelined);
        }
        let command = self.command.as_ref()?;
        if collective.is_point_to_point() {
            Some(Timing::Pipelined)
        } else {
            (collective.has_data() && !command.contains("-sync")).then_some(Timing::Isolated)
        }
    }
}

fn new_run(name: &str, banner: &Banner, line: usize) -> Run {
    let mut run = Run {
        line,
        tool: "IMB",
        version: banner.version.clone(),
        method: METHOD,
        backend: Some("mpi".into()),
        ..Run::default()
    };
    let (plain, release) = (name.trim_start_matches("Multi-"), banner.release());
    if let "Uniband" | "Biband" = plain {
        run.collective = Some(Collective::Stream);
        run.pairing = Some(if plain == "Biband" { Pairing::BothWays } else { Pairing::OneWay });
        (run.window, run.usual_window) =
            (banner.window(), Some(if release >= Some((2021, 2)) { 256 } else { 64 }));
        if release.is_none() {
            run.warnings
                .push("the banner is missing, so unless --window is given the window is taken as 64".into());
        }
    } else {
        run.name_mpi_call(plain.strip_prefix('I').unwrap_or(plain));
    }
    let changed_in_2019 = run.collective == Some(Collective::ReduceScatter) && run.pattern.is_none();
    run.unusable = if run.collective.is_none() {
        Some(format!("collbench has no measurement like {name}"))
    } else if changed_in_2019 && release.is_none() {
        Some(format!("the size of {name} changed meaning in IMB 2019, and the file's banner is missing"))
    } else {
        None
    };
    run.timing = run.collective.and_then(|collective| banner.timing(collective));
    run.size_is_share = !changed_in_2019 || release >= Some((2019, 0));
    run
}

impl Table {
    fn read(&mut self, run: &mut Run, line: &Line, banner: &Banner) {
        let words = line.words();
        let count = |word: &str| word.parse::<usize>().ok();
        if let Some(processes) = line.after("#processes =") {
            run.world_size = count(processes);
        } else if let ["#", "(", groups, "groups", "of", size, ..] = words[..] {
            run.world_size =
                count(groups).zip(count(size)).and_then(|(groups, size)| groups.checked_mul(size));
        } else if words.contains(&"#repetitions") {
            self.headings = words.iter().map(|&word| word.to_owned()).collect();
            run.group_of_rank = self.groups.values().copied().collect();
            if !self.groups.is_empty() && run.world_size != Some(self.groups.len()) {
                run.unusable = Some("its list of groups is incomplete".into());
            }
        } else if self.headings.is_empty() && line.comment().is_some() {
            self.read_group(line);
        } else if line.text.starts_with("Error ") && line.text.contains(",size =") {
            read_complaint(run, line);
        } else if NOT_RUN.iter().any(|sign| line.text.contains(sign)) {
            run.warnings.push(format!("IMB did not run the size on line {}: {}", line.number, line.text));
        } else if line.is_row() && !self.headings.is_empty() {
            let cells = Cells::new(&self.headings, words).filter(|_| !line.unterminated);
            // Each group may have a row of its own. As with nccl-tests, rank 0's group stands for all.
            if cells.as_ref().and_then(|cells| cells.integer(&["Group"])).unwrap_or(0) == 0 {
                let row = cells.and_then(|cells| read_row(run, &cells, banner));
                run.add_row(row, line);
            }
        } else {
            run.note_failure(line);
        }
    }

    /// Reads `# Group 1: 4 5 6 7`, or a line that continues the list.
    fn read_group(&mut self, line: &Line) {
        let comment = line.comment().unwrap_or_default();
        let (group, ranks) = match comment.strip_prefix("Group ").and_then(|rest| rest.split_once(':')) {
            Some((group, ranks)) => (group.parse().ok(), ranks),
            None => (self.groups.values().max().copied(), comment),
        };
        let ranks = ranks.split_whitespace().map_while(|rank| rank.parse().ok());
        self.groups.extend(ranks.filter_map(|rank| Some((rank, group?))));
    }
}

/// Reads `3: Error Allreduce,size = 2048,sample #0`, which is about the row to come.
fn read_complaint(run: &mut Run, line: &Line) {
    if run.wrong.is_empty() {
        let rank = line
            .raw
            .split_once(": Error ")
            .and_then(|(before, _)| before.rsplit(|c: char| !c.is_ascii_digit()).next()?.parse().ok());
        let wrong = run.fail_check(format!("IMB found an invalid buffer on line {}", line.number));
        run.wrong.push(WrongData { rank, ..wrong });
    }
}

fn read_row(run: &mut Run, cells: &Cells, banner: &Banner) -> Option<Row> {
    let collective = run.collective?;
    let bytes = if collective.has_data() { cells.integer(&["#bytes"])? } else { 0 };
    let mut row = if collective == Collective::Stream {
        Row::of_stream(bytes, cells.figure(&["Mbytes/sec"])?, cells.figure(&["Msg/sec"]))
    } else {
        let printed_us = cells.figure(&["t_pure[usec]", "t_avg[usec]", "t[usec]"])?.value;
        Row::new(bytes, printed_us * if collective == Collective::PingPong { 2.0 } else { 1.0 })
    };
    if let Some(overall) = cells.figure(&["t_ovrl[usec]"]) {
        row.add_overlap(cells.figure(&["t_CPU[usec]"])?.value, overall.value);
    }
    let result = &mut row.result;
    result.dtype = if collective.reduces() { banner.reduction_dtype } else { banner.dtype };
    (result.op, result.iterations) = (banner.op, Some(cells.integer(&["#repetitions"])?));
    let defects = cells.figure(&["defects"]).map(|defects| defects.value);
    result.validated = defects == Some(0.0);
    if defects > Some(0.0) {
        row.wrong = Some(run.fail_check(format!("IMB found defects at {bytes} bytes")).into());
    }
    // A row can show no defects although a rank has just complained of its buffer.
    if let Some(complaint) = run.wrong.pop() {
        row.wrong = Some(complaint.into());
    }
    Some(row)
}
