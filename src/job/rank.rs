//! One rank's life: join, agree, run the body, and end with the others.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use super::ledger::{Ledger, announce, new_report};
use super::notes::{Brief, Note, Parent};
use super::roster::{Profile, Roster};
use super::{Job, Present, Session, catch_signals};
use crate::job::control::{Alarm, Control, Ending, Outcome, Seat, Verdict, Watchdog};
use crate::job::launcher::{Launcher, cpus};
use crate::model::{Error, Phase, Progress, Result, exit};
use crate::sys::process::exit_now;

/// After a fault, the time that the main thread gets to abort its backend and stop its workers.
const ABORT_GRACE: Duration = Duration::from_millis(500);
/// After a signal, the time that an orderly end may take.
const SIGNAL_GRACE: Duration = Duration::from_secs(2);

/// Does this rank's share of recording the verdict.
struct Closer {
    ledger: Option<Arc<Ledger>>,
    present: Present,
    parent: Option<Parent>,
    /// What rank 0 prints reaches the same terminal as what this rank would.
    shares_terminal: bool,
}

pub fn run(
    mut job: Job,
    seat: Seat,
    launcher: Launcher,
    brief: Option<Brief>,
    body: impl FnOnce(&Session) -> Result<u8>,
) -> Result<u8> {
    let started = Instant::now();
    if let Some(brief) = &brief {
        // Before any thread starts, so that all of them inherit it.
        brief.share(seat.rank).into_iter().for_each(|share| cpus::pin(share));
        if brief.through_mpirun {
            brief.parent.hold_line(seat.rank);
        }
    }
    let alarm = raise_alarm_on_signals()?;
    let parent = brief.as_ref().map(|brief| brief.parent.clone());
    // A failure is reported once the job has formed, so that every rank hears of it.
    let ready = match &brief {
        Some(brief) => brief.check_settings(&job),
        None if seat.rank == 0 => job.outputs.check(1),
        None => Ok(()),
    };
    let ledger = (seat.rank == 0).then(|| {
        let mut report = new_report(&job, launcher, seat.world_size);
        if let Some(brief) = brief {
            (report.launch_id, report.started_at) = (brief.launch_id, brief.started_at);
        }
        Arc::new(Ledger::new(report, job.outputs.clone(), parent.clone()))
    });

    let profile = Profile::of_this_rank(&job);
    let closer = Closer {
        ledger: ledger.clone(),
        present: std::mem::replace(&mut job.present, Box::new(|_| Ok(()))),
        parent,
        shares_terminal: launcher.merges_output() || seat.meeting.is_on_this_host(),
    };
    let progress = Arc::new(Progress::default());
    let watchdog = match Control::join(&seat, Arc::clone(&progress), alarm) {
        Ok(watchdog) => watchdog,
        Err(verdict) => return Ok(closer.conclude(&Ending { verdict, from_rank_0: false })),
    };
    let control = watchdog.control();
    let exit_code = start_watchdog(watchdog, closer, seat.timeout);
    let work = || {
        let (roster, findings) = Roster::agree(&control, profile, ready)?;
        let session = roster.into_session(seat.rank, Arc::clone(&control), progress, ledger);
        session.record(|report| {
            findings.into_iter().for_each(|findings| findings.add_to(report));
            report.startup_ms.insert("rendezvous".to_owned(), started.elapsed().as_secs_f64() * 1e3);
        })?;
        let code = body(&session)?;
        session.progress.enter(Phase::Shutdown, None);
        Ok(code)
    };
    control.finish(match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(code)) => Outcome::Done(code),
        Ok(Err(error)) => Outcome::Failed(error),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
            Outcome::Failed(Error::failure(format!("internal error: {}", text.unwrap_or("a panic"))))
        }
    });
    Ok(exit_code.recv().unwrap_or(exit::RUN_FAILED))
}

fn raise_alarm_on_signals() -> Result<Arc<Alarm>> {
    let alarm = Arc::new(Alarm::new().map_err(|error| Error::failure(format!("cannot start: {error}")))?);
    let (mut signals, raised) = (catch_signals(&[])?, Arc::clone(&alarm));
    thread::spawn(move || {
        if let Some(signal) = signals.forever().next() {
            raised.interrupt(signal);
            thread::sleep(SIGNAL_GRACE);
            exit_now(128 + signal as u8);
        }
    });
    Ok(alarm)
}

/// The channel gives the exit code. The process ends with it even if the main thread never asks.
fn start_watchdog(watchdog: Watchdog, closer: Closer, timeout: Duration) -> mpsc::Receiver<u8> {
    let (sender, receiver) = mpsc::channel();
    let exit_after = |delay, code| {
        thread::sleep(delay);
        exit_now(code)
    };
    thread::spawn(move || {
        let mut grace = timeout;
        let conclude = |ending: &Ending| {
            if let Verdict { code, fault: Some(_) } = ending.verdict {
                grace = ABORT_GRACE;
                // Saving can hang too, as on a file server behind the link that was cut.
                thread::spawn(move || exit_after(timeout + SIGNAL_GRACE, code));
            }
            closer.conclude(ending)
        };
        let code = catch_unwind(AssertUnwindSafe(|| watchdog.run(conclude)));
        let code = code.unwrap_or_else(|_| exit_now(exit::RUN_FAILED));
        let _ = sender.send(code);
        exit_after(grace, code)
    });
    receiver
}

impl Closer {
    fn conclude(&self, Ending { verdict, from_rank_0 }: &Ending) -> u8 {
        match (&self.ledger, &self.parent, &verdict.fault) {
            (Some(ledger), ..) => return ledger.close(verdict, &self.present),
            (None, Some(parent), _) => {
                parent.tell(&Note::Ended(verdict.clone()));
            }
            (None, None, Some(fault)) if !(*from_rank_0 && self.shares_terminal) => announce(fault),
            _ => {}
        }
        verdict.code
    }
}
