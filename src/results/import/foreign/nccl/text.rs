//! The tables of nccl-tests, from 2017's, in milliseconds, to today's.

use std::collections::BTreeMap;

use super::clues::read_clues;
use super::{BELOW_MINIMUM, CPU_TIME, Columns, Heading, OUT_OF_BOUNDS, Timed, mscclpp};
use crate::io::time;
use crate::model::{DType, Phase, Placement, WrongData};
use crate::results::import::foreign::cause::Cause;
use crate::results::import::foreign::log::{Cells, Figure, Line};
use crate::results::import::foreign::run::Run;

/// The sections of a run's output, in order. One that comes out of turn starts the next run.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Section {
    Version,
    Name,
    Settings,
    Table,
    Footer,
}

pub(super) struct Reader {
    pub run: Run,
    pub section: Section,
    iterations: Option<u64>,
    /// Each listed rank's host and group.
    ranks: BTreeMap<usize, (String, usize)>,
    /// Whether a line such as `...` stands for some of them.
    is_list_cut: bool,
    /// Whether someone cut the table out of a log or shortened it, so that no footer is to be expected.
    is_excerpt: bool,
    /// Whether rows were seen after the footer.
    has_stray_rows: bool,
    /// Whether the line above the headings names the in-place columns alone.
    is_only_in_place: bool,
    columns: Columns,
    /// A row so far and its line, since NCCL's log lines can split one.
    open_row: Option<(usize, Vec<String>)>,
}

fn is_ellipsis(text: &str) -> bool {
    // nccl-tests starts the lines of a backtrace with two dots.
    ["..", "\u{2026}", "<snip", "(..."].iter().any(|sign| text.starts_with(sign)) && !text.contains(" Test ")
}

/// A time such as `1.0e+07` has fewer digits than the rate beside it.
fn finer_time(bytes: u64, time_us: Figure, algbw: Option<Figure>) -> Figure {
    const COARSE_US: f64 = 50.0;
    let is_finer = |rate: &Figure| rate.rounding * time_us.value < time_us.rounding * rate.value;
    let Some(algbw) = algbw.filter(|rate| time_us.rounding >= COARSE_US && is_finer(rate)) else {
        return time_us;
    };
    let (value, printed) = (bytes as f64 / algbw.value / 1e3, time_us.range());
    Figure {
        value: value.clamp(*printed.start(), *printed.end()),
        rounding: value * algbw.rounding / algbw.value,
    }
}

impl Reader {
    pub(super) fn new(line: usize, section: Section) -> Self {
        let run = super::new_run(line);
        Self {
            run,
            section,
            iterations: None,
            ranks: BTreeMap::new(),
            is_list_cut: false,
            is_excerpt: section == Section::Table,
            has_stray_rows: false,
            is_only_in_place: false,
            columns: Columns::default(),
            open_row: None,
        }
    }

    pub(super) fn read(&mut self, line: &Line, section: Option<Section>) {
        self.run.note_failure(line);
        self.section = section.unwrap_or(self.section);
        let number = |label| line.after(label).and_then(|word| word.parse::<u64>().ok());
        if self.section < Section::Table {
            self.read_preamble(line);
        } else if self.open_row.is_none() {
            self.is_excerpt |= is_ellipsis(&line.text);
        }
        match section {
            Some(Section::Version) if line.text.contains("collbench ") => {
                let named = line.text.split_once(" backend ").and_then(|(_, rest)| rest.split_once(": "));
                let (backend, implementation) = named.unzip();
                super::name_stand_in(&mut self.run, line.after("collbench"), backend, implementation);
            }
            Some(Section::Version) => {
                self.run.version = line.after("version").map(str::to_owned);
                if let Some(code) = number("nccl-library=") {
                    super::name_library(&mut self.run, code);
                }
                if line.text.contains("rccl-tests") {
                    self.run.name_rccl();
                }
            }
            Some(Section::Name) => super::name_collective(&mut self.run, line.after(":").unwrap_or_default()),
            Some(Section::Settings) => {
                let timed = line.text.split(" iters: ").nth(2).and_then(|rest| rest.split(' ').next());
                self.iterations = timed.and_then(|word| word.parse().ok());
                self.run.cuda_graph = number("graph:").is_some_and(|launches| launches > 0);
                let per_process =
                    number("nThread ").zip(number("nGpus ")).and_then(|(t, g)| t.checked_mul(g));
                self.run.clues.ranks_per_process = per_process.unwrap_or(0) as usize;
                if let Some(kernel) = number("kernel num:") {
                    mscclpp::name(&mut self.run);
                    self.run.algorithm = Some(format!("kernel {kernel}"));
                }
                for (key, label) in [("warmup", "warmup iters:"), ("agg_iters", "agg iters:")] {
                    self.run.config.extend(number(label).map(|value| (key.to_owned(), value.into())));
                }
            }
            Some(Section::Table) if line.text.contains(mscclpp::HEADING) => mscclpp::name(&mut self.run),
            Some(Section::Table) => self.read_headings(line),
            Some(Section::Footer) if number(":") > Some(0) || line.text.contains("FAILED") => {
                self.run.fail_some_check(OUT_OF_BOUNDS)
            }
            // The line is cut off before its count.
            Some(Section::Footer) if number(":").is_none() => self.section = Section::Table,
            Some(Section::Footer) => {}
            None => match line.comment() {
                Some(comment) if comment.starts_with("Blocking Enabled") => {
                    super::mark_blocking(&mut self.run)
                }
                Some(comment) if comment.starts_with("Rank ") => {
                    let group = number("Group ").unwrap_or(0) as usize;
                    let rank = number("Rank ").zip(line.after(" on "));
                    self.ranks.extend(rank.map(|(rank, host)| (rank as usize, (host.to_owned(), group))));
                    if let Some((bus, name)) =
                        comment.split_once('[').and_then(|(_, rest)| rest.split_once(']'))
                    {
                        super::name_device(&mut self.run, bus, name);
                    }
                }
                None if self.section == Section::Table && self.columns.timed.is_empty() => {
                    let is_damaged =
                        line.is_row() && mscclpp::read_row(&mut self.run, line, self.iterations).is_none();
                    if is_damaged {
                        self.run.fail_row(line.number);
                    }
                }
                None if self.section == Section::Table => self.read_cells(line),
                _ => {}
            },
        }
    }

    /// The average follows the count of wrong values. So may an excerpt, with no headings that say what its
    /// cells are.
    pub(super) fn read_after_footer(&mut self, line: &Line) {
        if self.run.later_error.is_none() {
            self.run.later_error =
                Cause::of(line, false).filter(|cause| cause.is_fatal).map(|cause| cause.text);
        }
        if line.text.contains("Avg bus bandwidth") && line.text.ends_with("FAILED") {
            self.run.limit_failures.push(BELOW_MINIMUM.into());
        }
        let has_type = || line.text.split(' ').nth(2).is_some_and(|word| word.parse::<DType>().is_ok());
        if line.is_row() && has_type() && !std::mem::replace(&mut self.has_stray_rows, true) {
            self.run
                .warnings
                .push(format!("left out rows that have no headings above them, from line {}", line.number));
        }
    }

    fn read_preamble(&mut self, line: &Line) {
        let text = line.comment().unwrap_or(&line.text);
        let run = &mut self.run;
        if line.raw.contains("rccl-tests: Version") {
            run.name_rccl();
            run.version = line.after("Version").map(str::to_owned);
        } else if let Some(rest) =
            text.strip_prefix("RCCL version").filter(|_| run.tool.ends_with("ccl-tests"))
        {
            run.name_rccl();
            let version = rest.split([' ', ':', '+', '-']).find(|word| !word.is_empty());
            run.implementation = version.map(|version| format!("RCCL {version}"));
        }
        self.is_list_cut |= is_ellipsis(text) && !self.ranks.is_empty();
        self.is_list_cut &= !text.starts_with("Rank ");
        self.is_only_in_place |= text == "in-place";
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
            placements: match (both, self.is_only_in_place) {
                (true, _) => &[Some(Placement::Out), Some(Placement::In)],
                (false, true) => &[Some(Placement::In)],
                (false, false) => &[None],
            },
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
        } else if number != line.number && !self.is_sound(&row, leading)
            || self.add_row(&row, has_op, leading).is_none()
        {
            self.run.fail_row(number);
        }
    }

    /// A row that was put together from several lines may have picked up a stray number, and its cells shifted.
    fn is_sound(&self, row: &[String], leading: usize) -> bool {
        let Columns { timed, placements, us_per_unit, .. } = &self.columns;
        let is_sound = |cells: &[String]| {
            let cells = Cells::new(timed, cells.iter().map(String::as_str).collect())?;
            let (time, algbw) = (cells.figure(&["time"])?.range(), cells.figure(&["algbw"])?.range());
            let kilobytes = row[0].parse::<f64>().ok()? / 1e3 / us_per_unit;
            // Old versions leave a rank's own share out of the rate.
            let fits = algbw.start() * time.start() <= 1.1 * kilobytes
                && algbw.end() * time.end() >= 0.45 * kilobytes;
            let is_count =
                cells.text(&["#wrong"]).is_none_or(|count| !count.contains('.') || count.contains('e'));
            Some(is_count && (fits || *us_per_unit > 1.0))
        };
        row[leading..].chunks(timed.len()).take(placements.len()).all(|cells| is_sound(cells) == Some(true))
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
            count: row[1].parse().ok().filter(|_| columns.us_per_unit == 1.0),
            dtype: &row[2],
            op: has_op.then(|| row[3].as_str()),
            root: row[leading - 1].parse().ok().filter(|_| columns.has_root),
            iterations: self.iterations,
        };
        let timed = |(cells, &placement): (&[String], _)| {
            let cells = Cells::new(&columns.timed, cells.iter().map(String::as_str).collect())?;
            // An error's size says nothing by itself: the footer judges it.
            let checked = cells.figure(&["error", "res", "delta"]).map(|_| 0.0);
            let time_us = cells.figure(&["time"])?.scaled(columns.us_per_unit);
            Some(Timed {
                placement,
                time_us: finer_time(heading.bytes, time_us, cells.figure(&["algbw"])),
                busbw: Figure::parse(cells.text(&["busbw"])?),
                wrong: cells.figure(&["#wrong"]).map(|wrong| wrong.value).or(checked),
                spread_us: ["i_min", "i_p99", "i_max"].map(|name| Some(cells.figure(&[name])?.value)),
            })
        };
        // `-S` ends each row with the date and the time of day.
        let stamp = &row[leading + columns.timed.len() * columns.placements.len()..];
        self.run.started = self.run.started.or_else(|| time::parse(&stamp.join(" ")).ok());
        let groups = row[leading..].chunks(columns.timed.len()).zip(columns.placements);
        let timed = groups.map(timed).collect::<Option<Vec<_>>>()?;
        if self.run.collective.is_none() {
            read_clues(&mut self.run.clues, columns, &heading, &timed);
        }
        for timed in timed {
            super::add_result(&mut self.run, &heading, timed);
        }
        Some(())
    }

    fn abandon_row(&mut self) {
        let Some((number, row)) = self.open_row.take() else { return };
        // The first placement may be whole, and have had wrong values.
        let has_op = row.get(3).is_some_and(|cell| cell.parse::<f64>().is_err());
        let leading = 3 + usize::from(has_op) + usize::from(self.columns.has_root);
        let first =
            row.get(..leading + self.columns.timed.len()).filter(|first| self.is_sound(first, leading));
        let column = self.columns.timed.iter().position(|heading| heading == "#wrong");
        let count = first.zip(column).and_then(|(first, column)| Figure::parse(&first[leading + column]));
        if let Some(count) = count.filter(|count| count.value >= 1.0) {
            let wrong = self.run.fail_check(format!("{OUT_OF_BOUNDS} on line {number}"));
            let (bytes, wrong_values) = (row[0].parse().ok(), Some(count.value as u64));
            self.run.wrong.push(WrongData { bytes, wrong_values, ..wrong });
        }
        self.run.fail_row(number);
    }

    /// Whether it is only a heading, as a manual may show.
    pub(super) fn is_bare_heading(&self) -> bool {
        self.is_excerpt
            && self.run.rows.is_empty()
            && self.run.fault.is_none()
            && self.section == Section::Table
    }

    pub(super) fn finish(mut self) -> Run {
        self.abandon_row();
        if self.section != Section::Footer {
            match self.is_excerpt {
                true => self
                    .run
                    .warnings
                    .push("the table is an excerpt, so the run may not have ended well".into()),
                false => {
                    self.run.fail(Phase::Measure, "the output ends before the closing lines of nccl-tests")
                }
            }
            if !self.columns.timed.iter().any(|heading| heading == "#wrong") {
                self.run.rows.iter_mut().for_each(|row| row.result.validated = false);
            }
        }
        self.run.is_only_damaged |= self.section == Section::Footer && self.run.fault.is_none();
        let groups_differ = self.ranks.values().any(|(_, group)| *group != 0);
        let clues = &mut self.run.clues;
        clues.least_ranks = self.ranks.last_key_value().map_or(0, |(&last, _)| last.saturating_add(1));
        // A list with gaps was trimmed, and so was one that ends within a process.
        let is_whole = clues.least_ranks == self.ranks.len()
            && self.ranks.len().is_multiple_of(clues.ranks_per_process.max(1));
        if is_whole && !self.ranks.is_empty() {
            self.run.world_size = Some(self.ranks.len());
            self.run.is_list_cut = self.is_list_cut;
            (self.run.hosts, self.run.group_of_rank) = self.ranks.into_values().unzip();
        } else if groups_differ {
            self.run.unusable.get_or_insert("it ran in groups, and its list of ranks is incomplete".into());
        }
        self.run
    }
}
