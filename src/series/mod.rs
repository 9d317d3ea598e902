//! The one loop that makes launches, for a series, `--repeat`, `gate` and `tune`.
//!
//! A [`Launch`] is a value: a command's typed work for the ranks of a [`Variant`], or a user's shell command or program.
//! A [`Plan`] says which launches the next round holds.

pub mod command;
mod process;
mod program;
mod ranks;
mod rounds;
mod shell;
#[cfg(test)]
mod tests;
mod variant;
mod vary;

pub use program::ProgramLaunch;
pub use shell::ShellLaunch;
pub use variant::Variant;

use std::collections::{HashSet, VecDeque};
use std::io::Write;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crate::io::status::StatusLine;
use crate::io::{console, secrets, text};
use crate::job::relay::Work;
use crate::job::{Outputs, signals};
use crate::model::{Report, Result};

const TITLE_PERIOD: Duration = Duration::from_secs(10);
const KEPT_LINES: usize = 12;
/// Beyond this many, messages are passed on without being remembered.
const MOST_SHOWN: usize = 10_000;

pub enum Launch {
    /// collbench's own ranks, started through the variant's launcher.
    Ranks(Variant, Work),
    Shell(ShellLaunch),
    Program(ProgramLaunch),
}

/// What a launch left.
pub struct Launched {
    /// Ranks leave exactly one, however they end. Another tool's log may hold several.
    pub reports: Vec<Report>,
    pub code: u8,
    /// Why it did not run to its end.
    pub failure: Option<String>,
    /// What rank 0 sent with `Relay::note`.
    pub notes: Vec<serde_json::Value>,
}

pub trait Plan {
    /// Tells the launches of a round apart.
    type Key;

    /// The launches of this round, counted from 0, in their order. None ends the series.
    fn round(&mut self, round: usize) -> Result<Vec<(Self::Key, Launch)>>;

    /// What is being launched, in a few words.
    fn name(&self, key: &Self::Key) -> String;

    /// The most launches that there can be after those recorded, if that is known.
    fn launches_left(&self) -> Option<usize>;

    fn record(&mut self, key: Self::Key, launched: Launched) -> Result<()>;
}

pub struct Series {
    pub outputs: Outputs,
    /// The user's own `--timeout`.
    pub timeout: Option<Duration>,
    signal: Arc<OnceLock<u8>>,
    launches: usize,
    status: StatusLine,
    titled_at: Option<Instant>,
    /// The messages that have been passed on. Each launch would repeat them.
    shown: HashSet<String>,
    /// Whether what the launches print is kept only for the cause of a failure.
    pub is_quiet: bool,
    /// Whether rank 0 is started by the series of another host, which then gets the reports.
    pub is_follower: bool,
}

impl Series {
    /// Fails now if the reports could not be saved.
    pub fn new(outputs: Outputs, timeout: Option<Duration>) -> Result<Self> {
        let signal = signals::record_first()?;
        outputs.prepare()?;
        Ok(Self {
            outputs,
            timeout,
            signal,
            launches: 0,
            status: StatusLine::default(),
            titled_at: None,
            shown: HashSet::new(),
            is_quiet: false,
            is_follower: false,
        })
    }

    /// The exit code of the signal that asked the series to stop.
    pub fn interruption(&self) -> Option<u8> {
        self.signal.get().map(|signal| 128 + signal)
    }

    /// Launches round after round, until the plan has no more or a signal comes.
    pub fn run(&mut self, plan: &mut impl Plan) -> Result<()> {
        let (started, mut done) = (Instant::now(), 0);
        for round in 0.. {
            let launches = if self.interruption().is_none() { plan.round(round)? } else { Vec::new() };
            if launches.is_empty() {
                break;
            }
            for (key, launch) in launches {
                let progress = plan.launches_left().map_or(String::new(), |left| {
                    let seconds = started
                        .elapsed()
                        .checked_div(done as u32)
                        .map(|each| each.as_secs_f64() * left as f64);
                    let time = seconds
                        .map(|seconds| humantime::format_duration(Duration::from_secs(seconds as u64 + 1)));
                    format!(
                        " of {}{}",
                        done + left,
                        time.map_or(String::new(), |time| format!(", about {time} left"))
                    )
                });
                done += 1;
                let launched =
                    self.launch(&launch, &format!("launch {done}{progress}: {}", plan.name(&key)))?;
                plan.record(key, launched)?;
                if self.interruption().is_some() {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Makes one launch, and saves its report however it ends.
    pub fn launch(&mut self, launch: &Launch, title: &str) -> Result<Launched> {
        self.launches += 1;
        // A log gets a line now and then, since a launch may take only milliseconds.
        if StatusLine::is_redrawn() || self.titled_at.is_none_or(|at| at.elapsed() >= TITLE_PERIOD) {
            self.status.show(title);
            self.titled_at = Some(Instant::now());
        }
        let mut launched = match launch {
            Launch::Ranks(variant, work) => ranks::launch(self, variant, work, title)?,
            Launch::Shell(shell) => shell.launch(self)?,
            Launch::Program(program) => program.launch(self)?,
        };
        for report in &mut launched.reports {
            secrets::hide_in(report);
            let saved = self.outputs.save_report(report).and_then(|()| self.outputs.save_logs(report, 0));
            // The figures can still be printed, and a later launch may be saved.
            if let Err(error) = saved {
                console::tell(format_args!("error: {error}"));
                launched.code = launched.code.max(error.exit_code());
            }
        }
        self.outputs.conclude();
        Ok(launched)
    }
}

/// What one launch prints, apart from its report.
struct Printed<'a> {
    /// What earlier launches have shown, or `None` if nothing is to be shown.
    shown: Option<&'a mut HashSet<String>>,
    status: &'a mut StatusLine,
    last_lines: VecDeque<String>,
}

impl<'a> Printed<'a> {
    fn new(shown: Option<&'a mut HashSet<String>>, status: &'a mut StatusLine) -> Self {
        Self { shown, status, last_lines: VecDeque::new() }
    }

    fn add(&mut self, line: &str) {
        let line = secrets::hide(line);
        if let Some(shown) = self.shown.as_mut().filter(|shown| !shown.contains(&line)) {
            self.status.clear();
            let _ = writeln!(std::io::stderr(), "{line}");
            shown.extend((shown.len() < MOST_SHOWN).then(|| line.clone()));
        }
        if line.contains(char::is_alphanumeric) {
            self.last_lines.drain(..(self.last_lines.len() + 1).saturating_sub(KEPT_LINES));
            self.last_lines.push_back(text::plain(line.trim()).chars().take(300).collect());
        }
    }

    fn into_last_lines(self) -> Vec<String> {
        self.status.clear();
        self.last_lines.into()
    }
}

/// The order of one round. Every second round reverses the one before, which cancels a steady
/// drift, and each such pair starts one variant further on, so that all take every place.
pub fn balanced(variants: usize, round: usize) -> impl DoubleEndedIterator<Item = usize> {
    let place = move |turn| if round.is_multiple_of(2) { turn } else { variants - 1 - turn };
    (0..variants).map(move |turn| (place(turn) + round / 2) % variants)
}
