//! Launches the baseline's and the candidate's commands in turn until the evidence is enough.

use std::path::{Path, PathBuf};

use super::judge::{Gate, Test};
use super::{Collected, Flags};
use crate::io::console;
use crate::io::files::cannot_write;
use crate::job::Outputs;
use crate::model::{Error, Result, Status};
use crate::results::analysis::rules::Rules;
use crate::results::analysis::series::SavedLaunch;
use crate::results::import::Loaded;
use crate::results::judging;
use crate::series::{self, Launched, Plan, Series, ShellLaunch};

const PLACEHOLDER: &str = ShellLaunch::PLACEHOLDER;
const SIDES: [&str; 2] = ["baseline", "candidate"];

pub enum Ending {
    Collected(Collected),
    Interrupted { code: u8 },
}

pub fn collect(commands: [&str; 2], flags: &Flags, rules: &Rules) -> Result<Ending> {
    if let Some((side, _)) = SIDES.iter().zip(commands).find(|(_, command)| !command.contains(PLACEHOLDER)) {
        return Err(Error::usage(format!(
            "--{side}-cmd has no {PLACEHOLDER}; add --json {PLACEHOLDER} to it"
        )));
    }
    let parent = flags.keep.clone().unwrap_or_else(std::env::temp_dir);
    let create = || {
        std::fs::create_dir_all(&parent)?;
        // The path is absolute, since a command may change its directory.
        let folder =
            tempfile::Builder::new().prefix("collbench-gate-").tempdir_in(std::path::absolute(&parent)?)?;
        SIDES.iter().try_for_each(|side| std::fs::create_dir(folder.path().join(side))).map(|()| folder)
    };
    let folder = create().map_err(|error| cannot_write(&parent, &error))?;
    let mut series = Series::new(Outputs::default(), None)?;
    let (sides, test) = (Default::default(), Test::Final);
    let mut plan = Alternation { commands, flags, rules, folder: folder.path(), sides, first: 0, test };
    let ending = match (series.run(&mut plan), series.interruption()) {
        (_, Some(code)) => Ok(Ending::Interrupted { code }),
        (ran, None) => {
            let Alternation { sides: [baseline, candidate], test, .. } = plan;
            ran.map(|()| Ending::Collected(Collected { baseline, candidate, test }))
        }
    };
    let holds_reports =
        |side: &&str| folder.path().join(side).read_dir().is_ok_and(|mut files| files.next().is_some());
    let is_sound = matches!(&ending, Ok(Ending::Collected(all)) if !all.baseline.iter().chain(&all.candidate).any(is_spoilt));
    if (flags.keep.is_some() || !is_sound) && SIDES.iter().any(holds_reports) {
        console::tell(format_args!("the reports are in {}", folder.keep().display()));
    }
    ending
}

struct Alternation<'a> {
    commands: [&'a str; 2],
    flags: &'a Flags,
    rules: &'a Rules,
    folder: &'a Path,
    sides: [Vec<SavedLaunch>; 2],
    /// The side that led the last pair.
    first: usize,
    test: Test,
}

struct Turn {
    side: usize,
    pair: usize,
    /// 0 for the first launch of its pair.
    place: usize,
}

impl Plan for Alternation<'_> {
    type Key = Turn;

    fn round(&mut self, done: usize) -> Result<Vec<(Turn, series::Launch)>> {
        if done > 0 && self.is_enough(done)? {
            return Ok(Vec::new());
        }
        // Each side leads once in every two pairs. Chance picks which does so first, so that
        // nothing periodic on the host can favour one.
        self.first = if done.is_multiple_of(2) { fastrand::usize(..2) } else { 1 - self.first };
        let launch = |(place, side): (usize, usize)| {
            let turn = Turn { side, pair: done + 1, place };
            let (command, file) = (self.commands[side].to_owned(), self.file(&turn));
            let (hints, timeout) = (self.flags.hints.clone(), self.flags.launch_timeout);
            (turn, series::Launch::Shell(ShellLaunch { command, file, hints, timeout }))
        };
        Ok([self.first, 1 - self.first].into_iter().enumerate().map(launch).collect())
    }

    fn name(&self, turn: &Turn) -> String {
        format!("the {}, in pair {} of at most {}", SIDES[turn.side], turn.pair, self.flags.pairs)
    }

    fn launches_left(&self) -> Option<usize> {
        None
    }

    fn record(&mut self, turn: Turn, Launched { reports, code, failure, .. }: Launched) -> Result<()> {
        // Another tool has no exit code for wrong data, but its log shows it.
        let is_wrong = reports.iter().any(|report| !report.wrong_data.is_empty());
        if let Some(failure) = failure.filter(|_| !is_wrong) {
            let message = format!("in pair {}, the {} command {failure}", turn.pair, SIDES[turn.side]);
            return Err(Error::with_code(code, message));
        }
        let loaded = vec![Loaded { path: self.file(&turn), reports }];
        self.sides[turn.side].extend(judging::launches(loaded, Some(2 * turn.pair + turn.place)));
        Ok(())
    }
}

fn is_spoilt(SavedLaunch { report, .. }: &SavedLaunch) -> bool {
    report.status != Status::Complete || !report.wrong_data.is_empty()
}

impl Alternation<'_> {
    fn file(&self, turn: &Turn) -> PathBuf {
        self.folder.join(SIDES[turn.side]).join(format!("{:05}.json", turn.pair))
    }

    fn is_enough(&mut self, pairs: usize) -> Result<bool> {
        let (budget, sides) = (usize::from(self.flags.pairs), &self.sides);
        if pairs == 1 && self.shares_no_case(sides)? || sides.iter().flatten().any(is_spoilt) {
            return Ok(true);
        }
        if Test::due(pairs, budget) == Some(Test::Interim)
            && Gate::judge([&sides[0], &sides[1]], self.rules, Test::Interim, 0.0)?.is_settled()
        {
            self.test = Test::Interim;
            return Ok(true);
        }
        Ok(pairs == budget)
    }

    /// Whether the first pair has no case on both sides. A budget that is too small is an error.
    fn shares_no_case(&self, [baseline, candidate]: &[Vec<SavedLaunch>; 2]) -> Result<bool> {
        let gate = Gate::judge([baseline, candidate], self.rules, Test::Final, 0.0)?;
        let (budget, needed) = (self.flags.pairs, gate.needed);
        if usize::from(budget) < needed && !gate.is_broken() {
            return Err(Error::usage(format!(
                "--pairs {budget} is too few to reach a verdict on these cases: at least {needed} are needed"
            )));
        }
        Ok(gate.cases.iter().all(|judged| judged.change.is_none()))
    }
}
