//! A series of launches from one command: each variant in turn, through the user's own launcher.

pub mod command;
mod launch;
#[cfg(test)]
mod tests;
mod variant;

use std::collections::HashSet;
use std::ffi::OsString;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

pub use variant::Variant;

use crate::io::{console, files};
use crate::job::{Outputs, signals};
use crate::model::{Error, Report, Result, Status, exit};

/// Launches of one collbench command.
pub struct Series {
    /// The command's name, for the report of a launch that sent none.
    command: &'static str,
    outputs: Outputs,
    /// How long a launch may be silent before its rank 0 has spoken, and after.
    patience: [Duration; 2],
    signal: Arc<OnceLock<u8>>,
    /// The messages that have been passed on. Each launch would repeat them.
    shown: HashSet<String>,
    /// Whether what the launches print is kept only for the cause of a failure.
    pub is_quiet: bool,
}

/// What a launch left.
pub struct Launched {
    pub report: Report,
    pub code: u8,
}

impl Series {
    /// `timeout` is the user's own `--timeout`. Fails now if the reports of `launches` could not be saved.
    pub fn new(
        command: &'static str,
        mut outputs: Outputs,
        launches: usize,
        timeout: Option<Duration>,
    ) -> Result<Self> {
        if launches > 1 && outputs.json.as_deref().is_some_and(|path| !files::is_folder(path)) {
            return Err(Error::usage("each launch has its own report; give --json a folder, as in runs/"));
        }
        outputs.several_cases |= launches > 1;
        outputs.check(1)?;
        let signal = signals::record_first()?;
        // The ranks end a job that stalls, and say why. These only end a launcher that has no ranks left to do so.
        let patience = timeout
            .map_or([launch::START_PATIENCE, launch::SILENCE], |timeout| [timeout + launch::MARGIN; 2]);
        Ok(Self { command, outputs, patience, signal, shown: HashSet::new(), is_quiet: false })
    }

    /// The exit code of the signal that asked the series to stop.
    pub fn interruption(&self) -> Option<u8> {
        self.signal.get().map(|signal| 128 + signal)
    }

    /// Launches `collbench ARGUMENTS` as the variant, and saves its report however it ends.
    pub fn launch(&mut self, variant: &Variant, arguments: &[OsString], title: &str) -> Result<Launched> {
        let mut launched = launch::run(self, variant, arguments, title)?;
        launched.report.variant = variant.recorded();
        let saved = self
            .outputs
            .save_report(&launched.report)
            .and_then(|()| self.outputs.save_logs(&launched.report, 0));
        // The figures can still be printed, and a later launch may be saved.
        if let Err(error) = saved {
            console::tell(format_args!("error: {error}"));
            launched.code = launched.code.max(error.exit_code());
        }
        Ok(launched)
    }

    /// Launches every variant `rounds` times. Returns the reports, and the worst exit code.
    pub fn run(mut self, variants: &[Variant], rounds: usize, arguments: &[OsString]) -> (Vec<Report>, u8) {
        let (mut reports, mut worst, started) = (Vec::new(), exit::DONE, Instant::now());
        let mut order: Vec<usize> =
            (0..rounds).rev().flat_map(|round| balanced(variants.len(), round).rev()).collect();
        let mut has_worked = vec![false; variants.len()];
        while let Some(index) = order.pop().filter(|_| self.interruption().is_none()) {
            let (variant, done) = (&variants[index], reports.len());
            let left = started.elapsed().checked_div(done as u32).map(|each| each * (order.len() as u32 + 1));
            let left = left.map(|left| humantime::format_duration(Duration::from_secs(left.as_secs() + 1)));
            let estimate = left.map_or(String::new(), |left| format!(", about {left} left"));
            let title = format!("launch {} of {}{estimate}: {variant}", done + 1, done + 1 + order.len());
            let Launched { report, code } = match self.launch(variant, arguments, &title) {
                Ok(launched) => launched,
                Err(error) => {
                    console::tell(format_args!("error: {error}"));
                    return (reports, error.exit_code());
                }
            };
            has_worked[index] |= report.status == Status::Complete;
            if let Some(fault) = report.fault.as_ref().filter(|_| self.interruption().is_none()) {
                let gives_up = !has_worked[index] && order.contains(&index);
                let sequel = if gives_up { ", and is not launched again" } else { "" };
                console::tell(format_args!("{variant} failed{sequel}: {}", fault.cause));
                order.retain(|&other| !gives_up || other != index);
            }
            worst = worst.max(code);
            reports.push(report);
        }
        (reports, self.interruption().unwrap_or(worst))
    }
}

/// The order of one round. Every second round reverses the one before, which cancels a steady
/// drift, and each such pair starts one variant further on, so that all take every place.
pub fn balanced(variants: usize, round: usize) -> impl DoubleEndedIterator<Item = usize> {
    let place = move |turn| if round.is_multiple_of(2) { turn } else { variants - 1 - turn };
    (0..variants).map(move |turn| (place(turn) + round / 2) % variants)
}
