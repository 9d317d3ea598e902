//! Launches the baseline's and the candidate's commands in turn until the evidence is enough.

use std::path::Path;

use super::judge::{Gate, Look};
use super::shell::{self, Finish, PLACEHOLDER, Shell};
use super::{Collected, Flags, load};
use crate::io::console;
use crate::io::files::cannot_write;
use crate::model::{Error, Result, Status, exit};
use crate::results::analysis::rules::Rules;
use crate::results::analysis::series::Launch;

const SIDES: [&str; 2] = ["baseline", "candidate"];

pub enum Ending {
    Collected(Collected),
    Interrupted { signal: u8 },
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
    let shell = Shell::new(flags.launch_timeout)?;
    let ending = Alternation { commands, flags, rules, shell, folder: folder.path() }.run();

    let holds_reports =
        |side: &&str| folder.path().join(side).read_dir().is_ok_and(|mut files| files.next().is_some());
    if (flags.keep.is_some() || !matches!(ending, Ok(Ending::Collected(_))))
        && SIDES.iter().any(holds_reports)
    {
        console::tell(format_args!("the reports are in {}", folder.keep().display()));
    }
    ending
}

struct Alternation<'a> {
    commands: [&'a str; 2],
    flags: &'a Flags,
    rules: &'a Rules,
    shell: Shell,
    folder: &'a Path,
}

impl Alternation<'_> {
    fn run(&self) -> Result<Ending> {
        let budget = usize::from(self.flags.pairs);
        console::tell(format_args!("alternating the two commands for at most {budget} pairs"));
        let mut sides: [Vec<Launch>; 2] = Default::default();
        let (mut first, mut look) = (0, Look::Last);
        for pair in 1..=budget {
            // Each side leads once in every two pairs. Chance picks which does so first, so that
            // nothing periodic on the host can favour one.
            first = if pair % 2 == 1 { fastrand::usize(..2) } else { 1 - first };
            for (place, side) in [first, 1 - first].into_iter().enumerate() {
                let report = self.folder.join(SIDES[side]).join(format!("{pair:05}.json"));
                if let Some(signal) = self.launch(side, pair, &report)? {
                    return Ok(Ending::Interrupted { signal });
                }
                sides[side].extend(load(&[report], &self.flags.hints, Some(2 * pair + place))?);
            }
            if pair == 1 && self.shares_no_case(&sides)? {
                break;
            }
            if sides.iter().flatten().any(|launch| launch.report.status != Status::Complete) {
                break;
            }
            if Look::due(pair, budget) == Some(Look::Early) {
                if Gate::judge(&sides[0], &sides[1], self.rules, Look::Early)?.is_settled() {
                    look = Look::Early;
                    break;
                }
                console::tell(format_args!("not clear after {pair} pairs; going on"));
            }
        }
        let [baseline, candidate] = sides;
        Ok(Ending::Collected(Collected { baseline, candidate, look }))
    }

    /// Whether the first pair has no case on both sides. A budget that is too small is an error.
    fn shares_no_case(&self, [baseline, candidate]: &[Vec<Launch>; 2]) -> Result<bool> {
        let gate = Gate::judge(baseline, candidate, self.rules, Look::Last)?;
        let (budget, needed) = (self.flags.pairs, gate.needed);
        if usize::from(budget) < needed && !gate.is_broken() {
            return Err(Error::usage(format!(
                "--pairs {budget} is too few to reach a verdict on these cases: at least {needed} are needed"
            )));
        }
        Ok(gate.cases.iter().all(|judged| judged.change.is_none()))
    }

    /// Returns the signal that interrupted it, if any.
    fn launch(&self, side: usize, pair: usize, report: &Path) -> Result<Option<u8>> {
        let path = report.to_str().ok_or_else(|| {
            Error::usage(format!(
                "{} is not valid UTF-8; choose another folder with --keep",
                report.display()
            ))
        })?;
        let command = shell::with_path(self.commands[side], path);
        let (finish, output) = self.shell.run(&command)?;
        let trouble = match finish {
            Finish::Interrupted { signal } => return Ok(Some(signal)),
            Finish::Exited(status) if status.success() && report.exists() => return Ok(None),
            Finish::Exited(status) if status.success() => {
                format!(
                    "wrote no report to {PLACEHOLDER}; if rank 0 is on another host, give --keep a shared folder"
                )
            }
            Finish::Exited(status) => format!("failed ({status})"),
            Finish::TimedOut => {
                format!(
                    "was ended after {}; raise --launch-timeout",
                    humantime::format_duration(self.flags.launch_timeout)
                )
            }
        };
        let output = if output.is_empty() { "  (no output)".to_owned() } else { output };
        let message =
            format!("in pair {pair}, the {} command {trouble}\n  $ {command}\n{output}", SIDES[side]);
        Err(match finish {
            Finish::Exited(status) if status.code() == Some(exit::USAGE.into()) => Error::usage(message),
            Finish::Exited(status) if status.code() == Some(exit::WRONG_DATA.into()) => {
                Error::wrong_data(message)
            }
            Finish::Exited(_) if self.is_failing(report) => Error::check_failed(message),
            _ => Error::failure(message),
        })
    }

    /// Whether the file holds a report that is incomplete or missed a limit.
    fn is_failing(&self, path: &Path) -> bool {
        let fails = |Launch { report, .. }: &Launch| {
            report.status != Status::Complete || !report.limit_failures.is_empty()
        };
        load(&[path.to_owned()], &self.flags.hints, None).is_ok_and(|launches| launches.iter().any(fails))
    }
}
