//! Rank 0's report, which the main thread changes and whichever thread ends the job closes.
//!
//! A checkpoint writes the whole report, so one after every case would make a long sweep quadratic.
//! Checkpoints are therefore limited by time.

use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use super::control::Ending;
use super::deadlines::{CHECKPOINT_OVERDUE, CHECKPOINT_PERIOD};
use super::launcher::Launcher;
use super::supervisor::Parent;
use super::{Job, Outputs, Presenter};
use crate::io::{console, secrets};
use crate::model::{Error, Report, Result, Status, Warning, lock};

/// Every change is saved at once while checkpoints have taken less than this, plus a share of the run.
const FREE_SAVING: Duration = Duration::from_millis(50);
const SAVING_SHARE: f64 = 0.02;

pub struct ReportWriter {
    state: Mutex<State>,
    deferred: Condvar,
    /// The failure to save that ended the job, and so has been told.
    failure: OnceLock<Error>,
    outputs: Outputs,
    parent: Option<Arc<Parent>>,
    started: Instant,
}

struct State {
    report: Report,
    saved_at: Instant,
    time_saving: Duration,
    /// The time of the oldest change that is in no checkpoint.
    unsaved_since: Option<Instant>,
}

pub fn new_report(job: &Job, launcher: Launcher, world_size: usize, warnings: Vec<String>) -> Report {
    Report {
        warnings: warnings.into_iter().map(Warning::from).collect(),
        label: job.label.as_deref().map(secrets::hide),
        launch_id: Some(format!("{:016x}", fastrand::u64(..))),
        started_at: Some(humantime::format_rfc3339_millis(SystemTime::now()).to_string()),
        config: job.config.clone(),
        launcher: Some(launcher.to_string()),
        ..Report::new(job.command, world_size)
    }
}

impl ReportWriter {
    pub fn start(report: Report, outputs: Outputs, parent: Option<Arc<Parent>>) -> Arc<Self> {
        let started = Instant::now();
        let state = State { report, saved_at: started, time_saving: Duration::ZERO, unsaved_since: None };
        let writer = Arc::new(Self {
            state: state.into(),
            deferred: Condvar::new(),
            failure: OnceLock::new(),
            outputs,
            parent,
            started,
        });
        let shared = Arc::clone(&writer);
        std::thread::spawn(move || shared.save_overdue_changes());
        writer
    }

    pub fn read<T>(&self, look: impl FnOnce(&Report) -> T) -> T {
        look(&lock(&self.state).report)
    }

    pub fn record(&self, change: impl FnOnce(&mut Report)) -> Result<()> {
        let mut state = lock(&self.state);
        if state.report.status != Status::Running {
            return Ok(());
        }
        let logged = state.report.results.len();
        change(&mut state.report);
        let is_cheap = state.time_saving < FREE_SAVING + self.started.elapsed().mul_f64(SAVING_SHARE);
        if is_cheap || state.saved_at.elapsed() > CHECKPOINT_PERIOD {
            self.checkpoint(&mut state).inspect_err(|error| _ = self.failure.set(error.clone()))?;
        } else if state.unsaved_since.is_none() {
            state.unsaved_since = Some(Instant::now());
            self.deferred.notify_one();
        }
        self.outputs.save_logs(&state.report, logged)
    }

    fn checkpoint(&self, state: &mut State) -> Result<()> {
        let started = Instant::now();
        state.unsaved_since = None;
        secrets::hide_in(&mut state.report);
        // The parent hears first, so that it never replaces the file with an older report.
        if let Some(parent) = &self.parent {
            parent.checkpoint(&mut state.report);
        }
        self.outputs.save_report(&state.report)?;
        state.saved_at = Instant::now();
        state.time_saving += started.elapsed();
        Ok(())
    }

    /// A long case after quick ones would otherwise leave their results unsaved until it ended.
    fn save_overdue_changes(&self) {
        let mut state = lock(&self.state);
        while state.report.status == Status::Running {
            state = match state.unsaved_since.map(|since| CHECKPOINT_OVERDUE.checked_sub(since.elapsed())) {
                None => self.deferred.wait(state).unwrap_or_else(PoisonError::into_inner),
                Some(Some(left)) => {
                    self.deferred.wait_timeout(state, left).unwrap_or_else(PoisonError::into_inner).0
                }
                Some(None) => {
                    // If this fails, the next change is saved at once and reports the error.
                    let _ = self.checkpoint(&mut state);
                    state
                }
            };
        }
    }

    /// Saves and prints the last report, says what went wrong, and returns the exit code.
    pub fn close(&self, ending: &Ending, present: &Presenter) -> u8 {
        let report = &mut lock(&self.state).report;
        (report.status, report.fault) = (ending.status(), ending.fault.clone());
        if ending.code == crate::model::exit::WRONG_DATA {
            report.note_wrong_data();
        }
        secrets::hide_in(report);
        let mut code = ending.code;
        let mut finish_step = |outcome: Result<()>| {
            let error = outcome.err();
            if ending.fault.is_none() {
                code = error.as_ref().map_or(code, |error| error.exit_code());
            }
            if let Some(parent) = &self.parent {
                parent.ended(Ending { code, ..ending.clone() });
            }
            error
        };
        let errors = [finish_step(self.outputs.save_report(report)), finish_step(present(report))];
        ending.announce();
        for error in errors.iter().flatten().filter(|&error| self.failure.get() != Some(error)) {
            console::tell(format_args!("error: {error}"));
        }
        self.outputs.conclude();
        code
    }
}
