//! The tables of nccl-tests, from 2017's, in milliseconds, to today's.

use std::collections::BTreeMap;

use super::{CPU_TIME, Heading, OUT_OF_BOUNDS, Timed};
use crate::model::{Phase, Placement};
use crate::results::import::foreign::log::{Cells, Figure, Line};
use crate::results::import::foreign::run::Run;
use crate::results::time;

/// The sections of a run's output, in order. One that comes out of turn starts the next run.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Section {
    Version,
    Name,
    Settings,
    Table,
    Footer,
}

impl Section {
    fn of(line: &Line) -> Option<Self> {
        let text = line.comment().unwrap_or(&line.text);
        let openings = [
            ("nccl-tests version", Self::Version),
            ("Collective test starting", Self::Name),
            ("nThread ", Self::Settings),
            ("size count type", Self::Table),
            ("bytes N type", Self::Table),
            ("Out of bounds values", Self::Footer),
        ];
        openings.into_iter().find(|(opening, _)| text.starts_with(opening)).map(|(_, section)| section)
    }
}

pub fn parse(lines: &[Line]) -> Vec<Run> {
    let mut readers: Vec<Reader> = Vec::new();
    for line in lines {
        let section = Section::of(line);
        let in_turn = |section| readers.last().is_some_and(|reader| reader.section < section);
        if let Some(section) = section.filter(|&section| section != Section::Footer && !in_turn(section)) {
            readers.push(Reader::new(line.number, section));
        }
        if let Some(reader) = readers.last_mut().filter(|reader| reader.section != Section::Footer) {
            reader.read(line, section);
        }
    }
    readers.into_iter().map(Reader::finish).collect()
}

#[derive(Default)]
struct Columns {
    has_root: bool,
    /// The headings that each placement repeats.
    timed: Vec<String>,
    placements: &'static [Option<Placement>],
    us_per_unit: f64,
}

struct Reader {
    run: Run,
    section: Section,
    iterations: Option<u64>,
    /// Each listed rank's host and group.
    ranks: BTreeMap<usize, (String, usize)>,
    columns: Columns,
    /// A row so far and its line, since NCCL's log lines can split one.
    open_row: Option<(usize, Vec<String>)>,
}

impl Reader {
    fn new(line: usize, section: Section) -> Self {
        let run = super::new_run(line);
        Self {
            run,
            section,
            iterations: None,
            ranks: BTreeMap::new(),
            columns: Columns::default(),
            open_row: None,
        }
    }

    fn read(&mut self, line: &Line, section: Option<Section>) {
        self.run.note_failure(line);
        self.section = section.unwrap_or(self.section);
        let number = |label| line.after(label).and_then(|word| word.parse::<u64>().ok());
        match section {
            Some(Section::Version) => {
                self.run.version = line.after("version").map(str::to_owned);
                if let Some(code) = number("nccl-library=") {
                    super::name_library(&mut self.run, code);
                }
            }
            Some(Section::Name) => super::name_collective(&mut self.run, line.after(":").unwrap_or_default()),
            Some(Section::Settings) => {
                let timed = line.text.split(" iters: ").nth(2).and_then(|rest| rest.split(' ').next());
                self.iterations = timed.and_then(|word| word.parse().ok());
                self.run.cuda_graph = number("graph:").is_some_and(|launches| launches > 0);
                for (key, label) in [("warmup", "warmup iters:"), ("agg_iters", "agg iters:")] {
                    self.run.config.extend(number(label).map(|value| (key.to_owned(), value.into())));
                }
            }
            Some(Section::Table) => self.read_headings(line),
            Some(Section::Footer) if number(":") != Some(0) => {
                self.run.rows.iter_mut().for_each(|row| row.result.validated = false);
                self.run.fail(Phase::Validate, OUT_OF_BOUNDS);
            }
            Some(Section::Footer) => {}
            None => match line.comment() {
                Some(comment) if comment.starts_with("Blocking Enabled") => {
                    super::mark_blocking(&mut self.run)
                }
                Some(comment) if comment.starts_with("Rank ") => {
                    let group = number("Group ").unwrap_or(0) as usize;
                    let rank = number("Rank ").zip(line.after(" on "));
                    self.ranks.extend(rank.map(|(rank, host)| (rank as usize, (host.to_owned(), group))));
                }
                None if self.section == Section::Table => self.read_cells(line),
                _ => {}
            },
        }
    }

    fn read_headings(&mut self, line: &Line) {
        let words = line.words();
        if words.contains(&"cputime") {
            self.run.unusable = Some(CPU_TIME.into());
        }
        let mut groups = words.split(|&word| word == "time").skip(1);
        let timed = groups.next().unwrap_or_default().iter().filter(|&&word| word != "timestamp");
        let both = groups.next().is_some();
        self.columns = Columns {
            has_root: words.contains(&"root"),
            timed: ["time"].iter().chain(timed).map(|&word| word.to_owned()).collect(),
            placements: if both { &[Some(Placement::Out), Some(Placement::In)] } else { &[None] },
            us_per_unit: if words.contains(&"N") { 1e3 } else { 1.0 },
        };
    }

    fn read_cells(&mut self, line: &Line) {
        let cells: Vec<_> = self.before_log_message(&line.text).split_whitespace().collect();
        let is_count = |cell: &str| cell.parse::<u64>().is_ok();
        let is_figure = |cell: &&str| *cell == "N/A" || cell.parse::<f64>().is_ok();
        let starts_row = match cells[..] {
            [size, count, dtype, ..] => is_count(size) && is_count(count) && !is_figure(&dtype),
            _ => false,
        };
        if starts_row {
            self.abandon_row();
            self.open_row = Some((line.number, Vec::new()));
        } else if !cells.first().is_some_and(is_figure) {
            return;
        }
        let Some((number, mut row)) = self.open_row.take() else { return };
        row.extend(cells.into_iter().map(str::to_owned));
        // The operator's cell is blank in some collectives, and absent in others.
        let has_op = row.get(3).is_some_and(|cell| !is_figure(&cell.as_str()));
        let leading = 3 + usize::from(has_op) + usize::from(self.columns.has_root);
        if row.len() < leading + self.columns.timed.len() * self.columns.placements.len() {
            self.open_row = Some((number, row));
        } else if self.add_row(&row, has_op, leading).is_none() {
            self.run.fail_row(number);
        }
    }

    /// Cuts off `host:pid:thread [device] NCCL INFO ...`, which may be stuck to the last cell.
    fn before_log_message<'a>(&self, text: &'a str) -> &'a str {
        let Some((before, _)) = text.split_once(" NCCL ") else { return text };
        let before = before.split([':', '[']).next().unwrap_or_default();
        let listed = self.ranks.values().filter_map(|(host, _)| before.strip_suffix(host.as_str()));
        listed.min_by_key(|cells| cells.len()).unwrap_or_else(|| {
            let last = before.rfind(' ').map_or(0, |space| space + 1);
            let host = before[last..]
                .trim_start_matches("N/A")
                .trim_start_matches(|c| matches!(c, '0'..='9' | '.' | '-'));
            before.strip_suffix(host).unwrap_or(before)
        })
    }

    fn add_row(&mut self, row: &[String], has_op: bool, leading: usize) -> Option<()> {
        let columns = &self.columns;
        let heading = Heading {
            bytes: row[0].parse().ok()?,
            dtype: &row[2],
            op: has_op.then(|| row[3].as_str()),
            root: row[leading - 1].parse().ok().filter(|_| columns.has_root),
            iterations: self.iterations,
        };
        let timed = |(cells, &placement): (&[String], _)| {
            let cells = Cells::new(&columns.timed, cells.iter().map(String::as_str).collect())?;
            // An error's size says nothing by itself: the footer judges it.
            let checked = cells.figure(&["error", "res", "delta"]).map(|_| true);
            Some(Timed {
                placement,
                time_us: cells.figure(&["time"])?.scaled(columns.us_per_unit),
                busbw: Figure::parse(cells.text(&["busbw"])?),
                correct: cells.figure(&["#wrong"]).map(|wrong| wrong.value == 0.0).or(checked),
                spread_us: ["i_min", "i_p99", "i_max"].map(|name| Some(cells.figure(&[name])?.value)),
            })
        };
        // `-S` ends each row with the date and the time of day.
        let stamp = &row[leading + columns.timed.len() * columns.placements.len()..];
        self.run.started = self.run.started.or_else(|| time::parse(&stamp.join(" ")).ok());
        let groups = row[leading..].chunks(columns.timed.len()).zip(columns.placements);
        for timed in groups.map(timed).collect::<Option<Vec<_>>>()? {
            super::add_result(&mut self.run, &heading, timed);
        }
        Some(())
    }

    fn abandon_row(&mut self) {
        if let Some((number, _)) = self.open_row.take() {
            self.run.fail_row(number);
        }
    }

    fn finish(mut self) -> Run {
        self.abandon_row();
        if self.section != Section::Footer {
            self.run.fail(Phase::Measure, "the output ends before the closing lines of nccl-tests");
            if !self.columns.timed.iter().any(|heading| heading == "#wrong") {
                self.run.rows.iter_mut().for_each(|row| row.result.validated = false);
            }
        }
        // A list with gaps was trimmed, so its length is not the world size.
        if self.ranks.last_key_value().is_some_and(|(&last, _)| last == self.ranks.len() - 1) {
            self.run.world_size = Some(self.ranks.len());
            (self.run.hosts, self.run.group_of_rank) = self.ranks.into_values().unzip();
        }
        self.run
    }
}
