//! A rank's process: it joins the job, agrees on the settings, runs the command, and ends with the others.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use super::control::{Control, Ending, JoinConfig, Outcome, Waker, Watchdog};
use super::deadlines::{ABORT_GRACE, PAUSE_CHECK, SIGNAL_GRACE, STARTUP_TIMEOUT};
use super::launcher::{Launcher, cpus};
use super::report_writer::ReportWriter;
use super::supervisor::{ChildConfig, Parent};
use super::topology::{RankProfile, Topology};
use super::{Job, Outputs, Session, output_is_paused, signals};
use crate::model::{Error, Phase, Progress, Report, Result, exit};
use crate::sys::process::{exit_now, ignore};

pub fn run(
    mut job: Job,
    join: JoinConfig,
    report: Report,
    launcher: Launcher,
    child: Option<ChildConfig>,
    body: impl FnOnce(&Session) -> Result<u8>,
) -> Result<u8> {
    let (started, progress) = (Instant::now(), Arc::new(Progress::default()));
    let parent = child.as_ref().and_then(|child| become_child(child, &progress));
    if !job.timeout_given {
        progress.allow_startup(STARTUP_TIMEOUT);
    }
    let waker = wake_on_signals()?;
    // A failure is reported once the job has formed, so that every rank hears of it.
    let ready = match &child {
        Some(child) => child.check_settings(&job),
        None if join.rank == 0 => job.outputs.prepare(),
        None => Ok(()),
    };
    // Outputs that were refused may still hold earlier results.
    let outputs = if ready.is_ok() || child.is_some() { job.outputs.clone() } else { Outputs::default() };
    let writer = (join.rank == 0).then(|| ReportWriter::start(report, outputs, parent.clone()));

    let profile = RankProfile::of_this_rank(&job);
    let present = std::mem::replace(&mut job.present, Box::new(|_| Ok(())));
    let shares_terminal = launcher.merges_output() || join.rendezvous.is_on_this_host();
    let closing_writer = writer.clone();
    let conclude = move |ending: &Ending, from_rank_0: bool| {
        match (closing_writer, parent) {
            (Some(writer), _) => return writer.close(ending, &present),
            (None, Some(parent)) => parent.ended(ending.clone()),
            (None, None) if from_rank_0 && shares_terminal => {}
            (None, None) => ending.announce(),
        }
        ending.code
    };
    let watchdog = match Control::join(&join, Arc::clone(&progress), waker) {
        Ok(watchdog) => watchdog,
        Err(ending) => return Ok(conclude(&ending, false)),
    };
    let control = watchdog.control();
    let exit_code = start_watchdog(watchdog, conclude, join.timeout);
    let work = || {
        let (topology, findings) = Topology::agree(&control, profile, ready)?;
        let session = topology.into_session(join.rank, Arc::clone(&control), progress, writer);
        session.record(|report| {
            findings.add_to(report);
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

/// This must come before any thread starts, so that all threads inherit the rank's CPUs.
fn become_child(child: &ChildConfig, progress: &Progress) -> Option<Arc<Parent>> {
    if let Some(share) = child.shares.first() {
        cpus::pin(share);
    }
    if child.ignores_hangup {
        ignore(libc::SIGHUP);
    }
    if child.join.rank == child.first_rank {
        child.parent.publish_stages(progress);
    }
    // The connection stays open until the process ends, because its closing tells the parent so.
    let parent = Arc::new(child.parent.connect(child.join.rank).ok()?);
    std::mem::forget(Arc::clone(&parent));
    Some(parent)
}

fn wake_on_signals() -> Result<Arc<Waker>> {
    let waker = Arc::new(Waker::new().map_err(|error| Error::failure(format!("cannot start: {error}")))?);
    let woken = Arc::clone(&waker);
    signals::watch(&[], move |signal| {
        woken.interrupt(signal);
        exit_after(SIGNAL_GRACE, 128 + signal as u8)
    })?;
    Ok(waker)
}

fn exit_after(delay: Duration, code: u8) {
    thread::sleep(delay);
    exit_now(code)
}

/// The sender is dropped once the job is concluded. Time spent waiting for a reader does not count.
fn exit_unless_concluded(concluded: &mpsc::Receiver<()>, patience: Duration, code: u8) {
    let mut waited = Duration::ZERO;
    while concluded.recv_timeout(PAUSE_CHECK) == Err(mpsc::RecvTimeoutError::Timeout) {
        waited = if output_is_paused() { Duration::ZERO } else { waited + PAUSE_CHECK };
        if waited > patience {
            exit_now(code);
        }
    }
}

/// The channel gives the exit code. The process ends with it even if the main thread never asks.
fn start_watchdog(
    watchdog: Watchdog,
    conclude: impl FnOnce(&Ending, bool) -> u8 + Send + 'static,
    timeout: Duration,
) -> mpsc::Receiver<u8> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let mut grace = timeout;
        let conclude = |ending: &Ending, from_rank_0| {
            let (_concluding, concluded) = mpsc::channel();
            if let Ending { code, fault: Some(_) } = *ending {
                grace = ABORT_GRACE;
                // Saving can hang too, as on a file server behind the link that was cut.
                thread::spawn(move || exit_unless_concluded(&concluded, timeout + SIGNAL_GRACE, code));
            }
            conclude(ending, from_rank_0)
        };
        let code = catch_unwind(AssertUnwindSafe(|| watchdog.run(conclude)));
        let code = code.unwrap_or_else(|_| exit_now(exit::RUN_FAILED));
        let _ = sender.send(code);
        exit_after(grace, code)
    });
    receiver
}
