//! Rank 0's report: changed by the main thread, and closed by whichever thread ends the job.

use std::sync::Mutex;
use std::time::SystemTime;

use super::notes::{Known, Note, Parent};
use super::{Job, Outputs, Present};
use crate::job::control::{Verdict, lock};
use crate::job::launcher::Launcher;
use crate::model::{Fault, Phase, Report, Result, Status};
use crate::results::console;

pub struct Ledger {
    report: Mutex<Report>,
    outputs: Outputs,
    parent: Option<Parent>,
    forwarded: Mutex<Known>,
}

pub fn new_report(job: &Job, launcher: Launcher, world_size: usize) -> Report {
    Report {
        label: job.label.clone(),
        launch_id: Some(format!("{:016x}", fastrand::u64(..))),
        started_at: Some(humantime::format_rfc3339_millis(SystemTime::now()).to_string()),
        config: job.config.clone(),
        launcher: Some(launcher.to_string()),
        ..Report::new(job.command, world_size)
    }
}

impl Ledger {
    pub fn new(report: Report, outputs: Outputs, parent: Option<Parent>) -> Self {
        Self { report: Mutex::new(report), outputs, parent, forwarded: Mutex::default() }
    }

    pub fn read<T>(&self, look: impl FnOnce(&Report) -> T) -> T {
        look(&lock(&self.report))
    }

    pub fn record(&self, change: impl FnOnce(&mut Report)) -> Result<()> {
        let mut report = lock(&self.report);
        if report.status != Status::Running {
            return Ok(());
        }
        let logged = report.results.len();
        change(&mut report);
        // The parent hears first, so that it never replaces the file with an older report.
        if let Some(parent) = &self.parent {
            let mut forwarded = lock(&self.forwarded);
            *forwarded = parent.checkpoint(&mut report, *forwarded);
        }
        self.outputs.save_report(&report)?;
        self.outputs.save_logs(&report, logged)
    }

    /// Saves and prints the last report, says what went wrong, and returns the exit code.
    pub fn close(&self, verdict: &Verdict, present: &Present) -> u8 {
        let mut report = lock(&self.report);
        (report.status, report.fault) = (verdict.status(), verdict.fault.clone());
        let saved = self.outputs.save_report(&report);
        let first_failure = |outcome: &Result<()>, code| match outcome {
            Err(error) if verdict.fault.is_none() => error.exit_code(),
            _ => code,
        };
        let code = first_failure(&saved, verdict.code);
        if let Some(parent) = &self.parent {
            parent.tell(&Note::Closed(Verdict { code, ..verdict.clone() }));
        }
        let presented = present(&report);
        verdict.fault.iter().for_each(announce);
        let cause = verdict.fault.as_ref().map_or("", |fault| &fault.cause);
        for error in [&saved, &presented].into_iter().filter_map(|outcome| outcome.as_ref().err()) {
            if !cause.contains(&error.message) {
                console::tell(format_args!("error: {error}"));
            }
        }
        let code = first_failure(&presented, code);
        if let (Some(parent), Err(_)) = (&self.parent, presented) {
            parent.tell(&Note::Closed(Verdict { code, ..verdict.clone() }));
        }
        code
    }
}

pub fn announce(Fault { phase, case, cause, .. }: &Fault) {
    match case {
        Some(case) => console::tell(format_args!("error: {cause} (phase {phase}, {case})")),
        None if *phase == Phase::Rendezvous => console::tell(format_args!("error: {cause}")),
        None => console::tell(format_args!("error: {cause} (phase {phase})")),
    }
}
