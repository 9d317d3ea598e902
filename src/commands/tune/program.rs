//! Runs the user's own program: once to record it, and then in turns with the settings and without.

use std::ffi::OsString;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::libraries::Variables;
use super::outcome::{Outcome, ProgramTimes};
use crate::io::{console, files, secrets, text};
use crate::job::Outputs;
use crate::job::ranges::list_ranks;
use crate::model::{Error, Result, median};
use crate::results::analysis::difference::{self, Difference};
use crate::series::{Launch, ProgramLaunch, Series, Variant, balanced};
use crate::trace::recording::{self, Run};

pub const RECORDING: &str = "recording";
/// The last run of each side leaves its output under this name.
const LOGS: [&str; 2] = ["program-default.log", "program-tuned.log"];
/// The runs are made once more if the first lot leaves a gain in doubt.
const LOOKS: usize = 2;
/// The chance, at each look, that settings which change nothing are found faster.
const RISK: f64 = 0.02;
/// The least gain of the program that is worth a setting.
const LEAST_GAIN: f64 = 1.02;
/// A run with settings has hung once it has taken this many times as long as the first, and this much more.
const HUNG_FACTOR: u32 = 5;
const HUNG_MARGIN: Duration = Duration::from_secs(20);
const QUOTED_LINES: usize = 8;
const LARGEST_QUOTED_LOG_BYTES: u64 = 64 << 20;

pub struct Program {
    pub name: String,
    words: Vec<OsString>,
    variant: Variant,
    /// Every run reads this from its start.
    input: PathBuf,
    /// `--out`.
    folder: PathBuf,
    series: Series,
    first_run: Duration,
}

fn rounds_per_look() -> usize {
    difference::launches_needed(RISK).next_multiple_of(2)
}

/// The program's name, as its first word gives it.
fn name(words: &[OsString]) -> Option<String> {
    Some(Path::new(words.first()?).file_name()?.display().to_string())
}

/// Tells programs apart. The first word alone may be an interpreter or a wrapper.
pub fn command(words: &[OsString]) -> Option<String> {
    let arguments = words.iter().skip(1).map(|word| word.display().to_string());
    let line = Vec::from_iter([name(words)?].into_iter().chain(arguments)).join(" ");
    secrets::learn(&line);
    Some(text::plain(&secrets::hide(&line)))
}

impl Program {
    /// Says how often the program will run.
    pub fn new(words: &[OsString], variant: Variant, folder: &Path) -> Result<Self> {
        let name = name(words).ok_or_else(|| Error::usage("give the program's name after --"))?;
        secrets::learn(&words.join(" ".as_ref()).to_string_lossy());
        files::create_folder(folder)?;
        files::probe(&folder.join(LOGS[0]))?;
        let input = std::fs::read_link("/proc/self/fd/0").ok().filter(|path| path.is_file());
        let is_lost = input.is_none()
            && std::fs::metadata("/proc/self/fd/0")
                .is_ok_and(|found| found.is_file() || found.file_type().is_fifo());
        let lost = if is_lost {
            " A pipe cannot be read again, so it gets no standard input; give a file with <."
        } else {
            ""
        };
        let [least, most] = [1, LOOKS].map(|looks| 2 * looks * rounds_per_look());
        console::tell(format_args!(
            "tune runs {name} once now. If it finds faster settings, it runs it {least} to {most} more times, in this folder.{lost}"
        ));
        Ok(Self {
            name,
            words: words.to_vec(),
            variant,
            input: input.unwrap_or_else(|| "/dev/null".into()),
            folder: folder.to_owned(),
            series: Series::new(Outputs::default(), None)?,
            first_run: Duration::ZERO,
        })
    }

    pub fn interruption(&self) -> Option<u8> {
        self.series.interruption()
    }

    /// Side 1 has the new settings. The inner error says why the run failed.
    fn run(
        &mut self,
        side: usize,
        variables: &Variables,
        before: &[OsString],
        what: &str,
    ) -> Result<Result<Duration, String>> {
        let (log, started) = (self.folder.join(LOGS[side]), Instant::now());
        let launch = ProgramLaunch {
            variant: self.variant.exporting(variables.clone()),
            words: [before, &self.words].concat(),
            input: self.input.clone(),
            log: log.clone(),
            timeout: if side == 0 { Duration::MAX } else { self.first_run * HUNG_FACTOR + HUNG_MARGIN },
        };
        let failure = self
            .series
            .launch(&Launch::Program(launch), &format!("{}, {what}", text::plain(&self.name)))?
            .failure;
        if self.interruption().is_some() {
            return Err(Error::failure("interrupted; no setting is written"));
        }
        Ok(failure.map_or(Ok(started.elapsed()), |failure| {
            Err(format!("{} {failure}; its output is in {}", self.name, log.display()))
        }))
    }

    /// An error that ends with the last lines of the run without new settings.
    fn quoting(&self, cause: &str) -> Error {
        let log = files::read_text(&self.folder.join(LOGS[0]), LARGEST_QUOTED_LOG_BYTES).unwrap_or_default();
        let lines = Vec::from_iter(log.lines().filter(|line| line.contains(char::is_alphanumeric)));
        let last = lines[lines.len().saturating_sub(QUOTED_LINES)..]
            .iter()
            .map(|line| format!("\n  {:.300}", text::plain(line)));
        Error::failure(format!("{cause}{}", String::from_iter(last)))
    }

    /// A program that fails anyway should do so before the search.
    pub fn run_first(&mut self, before: &[OsString]) -> Result<()> {
        self.first_run =
            self.run(0, &Vec::new(), before, "first run")?.map_err(|cause| self.quoting(&cause))?;
        Ok(())
    }

    pub fn record(&mut self) -> Result<Run> {
        let path = self.folder.join(RECORDING);
        let cannot = |error| files::cannot_write(&path, &error);
        recording::files_in(&path).iter().try_for_each(std::fs::remove_file).map_err(cannot)?;
        let (binary, folder) =
            (std::env::current_exe().map_err(cannot)?, std::path::absolute(&path).map_err(cannot)?);
        self.run_first(&[binary.into(), "record".into(), "--out".into(), folder.into(), "--".into()])?;
        if recording::files_in(&path).is_empty() {
            let (name, path) = (&self.name, path.display());
            return Err(self.quoting(&format!(
                "nothing was recorded of {name}. Either its hosts do not share {path}, or {}",
                recording::UNSEEN
            )));
        }
        let run = Run::load(&path)?;
        match &run.missing()[..] {
            [] => Ok(run),
            missing => Err(Error::failure(format!(
                "{} has no file of {}; give --out a folder that all the hosts share",
                path.display(),
                list_ranks(missing)
            ))),
        }
    }

    /// Times the program with the folder's earlier settings and with the new. It takes what was found out of the outcome,
    /// unless the program is surely faster.
    pub fn confirm(&mut self, sides: [Variables; 2], outcome: &mut Outcome) -> Result<()> {
        let (rounds, mut seconds) = (rounds_per_look(), [Vec::new(), Vec::new()]);
        for look in 1..=LOOKS {
            for (turn, side) in (0..rounds).flat_map(|round| balanced(2, round)).enumerate() {
                let left = humantime::format_duration(Duration::from_secs(
                    (self.first_run * (2 * rounds - turn) as u32).as_secs() + 1,
                ));
                let what = format!(
                    "run {} of {}, about {left} left",
                    2 * rounds * (look - 1) + turn + 1,
                    2 * rounds * look
                );
                match self.run(side, &sides[side], &[], &what)? {
                    Ok(time) => seconds[side].push(time.as_secs_f64()),
                    Err(cause) if side == 0 => {
                        return Err(self.quoting(&format!("without the new settings, {cause}")));
                    }
                    Err(cause) => {
                        outcome.unsettled.push(format!("With the fastest settings, {cause}."));
                        outcome.withdraw("the program failed");
                        return Ok(());
                    }
                }
            }
            let shift = Difference::of_rounds(&seconds[0], &seconds[1]).shift(RISK);
            let [before_s, after_s] =
                seconds.each_ref().map(|all| median(all.iter().copied()).expect("there was a round"));
            let seems_faster = before_s / after_s >= LEAST_GAIN;
            let is_faster = seems_faster && shift.high < 0.0;
            let logs = LOGS.map(|name| self.folder.join(name));
            outcome.program = Some(ProgramTimes {
                name: self.name.clone(),
                before_s,
                after_s,
                runs: look * rounds,
                is_faster,
                logs,
            });
            if is_faster {
                return Ok(());
            } else if !seems_faster {
                break;
            }
        }
        outcome.withdraw("the program was not reliably faster");
        Ok(())
    }
}
