//! The parent process: it starts this host's ranks, waits for them, and records a fault if rank 0 cannot.
//! `state` makes every decision, and this file carries them out.

mod channel;
mod child_config;
mod children;
mod state;
#[cfg(test)]
mod tests;

use std::sync::{Arc, mpsc};
use std::time::Instant;

pub use channel::Parent;
use channel::{Inbox, Received};
pub use child_config::ChildConfig;
use children::{Children, cannot_start};
use rustix::process::Signal;
use signal_hook::consts::{SIGCHLD, SIGHUP};
use state::{Action, Conclusion, Event, Supervisor};

use super::control::{JoinConfig, Waker, allow_open_files};
use super::launcher::{Assignment, cpus};
use super::report_writer::{ReportWriter, new_report};
use super::{Job, output_is_paused, signals};
use crate::io::console;
use crate::model::Result;
use crate::sys::process::{host_name, is_ignored};

struct LocalRanks<'a> {
    job: &'a Job,
    assignment: &'a Assignment,
    waker: Arc<Waker>,
    signals: mpsc::Receiver<i32>,
}

pub fn run(job: &Job, assignment: &Assignment) -> Result<u8> {
    let waker = Arc::new(Waker::new().map_err(cannot_start)?);
    let ((sender, signals), woken) = (mpsc::channel(), Arc::clone(&waker));
    signals::watch(&[SIGCHLD], move |signal| {
        let _ = sender.send(signal);
        woken.wake();
    })?;
    let code = LocalRanks { job, assignment, waker, signals }.run();
    job.outputs.conclude();
    code
}

impl LocalRanks<'_> {
    fn run(&self) -> Result<u8> {
        let Assignment { launcher, ranks, world_size, .. } = self.assignment;
        let report = new_report(self.job, *launcher, *world_size, self.assignment.warnings.clone());
        let mut inbox = Inbox::open(report, &self.waker).map_err(cannot_start)?;
        let config = self.child_config(&inbox);
        allow_open_files(2 * ranks.len())?;
        let children = Children::start(&config, ranks.clone())?;
        let supervisor = self.supervise(children, &mut inbox, config.through_mpirun);
        if let Some(pid) = inbox.rank_0 {
            self.job.outputs.remove_drafts(pid.as_raw_pid() as u32);
        }
        let (phase, case) = inbox.stage();
        Ok(match supervisor.conclude(phase, case) {
            Conclusion::Saved { code, addition } => {
                addition.iter().for_each(console::tell);
                code
            }
            Conclusion::Unsaved(ending) if ranks.start > 0 => {
                ending.announce();
                ending.code
            }
            Conclusion::Unsaved(ending) => ReportWriter::start(inbox.report, self.job.outputs.clone(), None)
                .close(&ending, &self.job.present),
        })
    }

    fn child_config(&self, inbox: &Inbox) -> ChildConfig {
        let Self { job, assignment, .. } = self;
        let Assignment { launcher, world_size, .. } = **assignment;
        let (rank, rendezvous) = (assignment.ranks.start, assignment.rendezvous.clone());
        // Under a launcher that starts several parents on a host, each would choose the same CPUs.
        let pins = assignment.owns_host && !job.launch.no_pin && !job.needs(|needs| needs.unpinned);
        let shares = cpus::shares(&cpus::cores(), assignment.ranks.len(), job.most_threads_per_rank());
        ChildConfig {
            join: JoinConfig { rank, world_size, rendezvous, timeout: job.timeout },
            through_mpirun: job.needs(|needs| needs.mpi_launcher),
            launcher,
            settings_digest: child_config::settings_digest(job),
            parent: inbox.address.clone(),
            launch_id: inbox.report.launch_id.clone(),
            started_at: inbox.report.started_at.clone(),
            warnings: assignment.warnings.clone(),
            first_rank: rank,
            shares: shares.filter(|_| pins).unwrap_or_default(),
            ignores_hangup: is_ignored(SIGHUP),
        }
    }

    /// No child is left when this returns.
    fn supervise(&self, mut children: Children, inbox: &mut Inbox, through_mpirun: bool) -> Supervisor {
        let mut supervisor = Supervisor::new(host_name(), self.assignment.ranks.clone(), self.job.timeout);
        while !children.is_empty() {
            inbox.wait(supervisor.next_tick(Instant::now()));
            self.waker.reset();
            // A rank sends its messages before it exits, so reaping first loses none of them.
            let exits = children.reap();
            let signals = self.signals.try_iter().filter(|&signal| signal != SIGCHLD);
            let mut events: Vec<_> = signals.map(Event::Signal).collect();
            for received in inbox.receive() {
                match received {
                    Received::Ended(rank, ending) => events.push(Event::Ended(rank, ending)),
                    Received::Started(rank, pid) if through_mpirun => children.adopt(rank, pid),
                    Received::Disconnected(rank) if through_mpirun => events.push(Event::Disconnected(rank)),
                    _ => {}
                }
            }
            events.extend(exits.into_iter().map(|(rank, status)| Event::Exited(rank, status)));
            events.push(Event::Tick {
                stopped: children.stopped_ranks(),
                output_is_paused: output_is_paused(),
            });
            for event in events {
                match supervisor.step(Instant::now(), event) {
                    Some(Action::Forward(number)) => {
                        children.signal(Signal::from_named_raw(number).unwrap_or(Signal::TERM), |_| true);
                    }
                    Some(Action::Kill(ranks)) => children.signal(Signal::KILL, |rank| ranks.contains(&rank)),
                    Some(Action::Abandon) => return supervisor,
                    None => {}
                }
            }
        }
        supervisor
    }
}
