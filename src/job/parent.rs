//! Starts this host's ranks and sees them out. It records the fault if rank 0 cannot.

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitStatus;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use rustix::process::Signal;
use signal_hook::consts::SIGCHLD;

use super::children::{Children, describe, is_stopped};
use super::ledger::{Ledger, announce, new_report};
use super::notes::{Brief, Letter, Note, Parent, settings_digest};
use super::{Job, catch_signals};
use crate::job::control::{Seat, Verdict};
use crate::job::launcher::{Part, cpus};
use crate::model::{Error, Phase, Report, Result, exit};
use crate::results::console;
use crate::sys::process::host_name;

/// Once the job has failed, the time that ranks get to end by themselves.
const GRACE: Duration = Duration::from_millis(1000);
/// How often stopped ranks are looked for, where nothing else wakes the parent.
const PATROL: Duration = Duration::from_secs(1);

enum Event {
    Signal(i32),
    Letter(Letter),
}

/// What the parent knows of one launch.
struct Launch<'a> {
    job: &'a Job,
    part: &'a Part,
    children: Children,
    checkpoint: Option<Report>,
    /// Rank 0's verdict, once it has saved it.
    closed: Option<Verdict>,
    /// The first verdict of another rank.
    relayed: Option<Verdict>,
    /// The first trouble that the parent saw for itself.
    observed: Option<Verdict>,
    stopped_since: BTreeMap<usize, Instant>,
    /// Ranks that the parent has killed, whose death is no news.
    put_down: BTreeSet<usize>,
    deadline: Option<Instant>,
}

pub fn run(job: &Job, part: &Part) -> Result<u8> {
    let (sender, events) = mpsc::channel();
    let (mut signals, letters) = (catch_signals(&[SIGCHLD])?, sender.clone());
    std::thread::spawn(move || signals.forever().try_for_each(|signal| sender.send(Event::Signal(signal))));
    let parent = Parent::listen(move |letter| drop(letters.send(Event::Letter(letter))))
        .map_err(|error| Error::failure(format!("cannot start the ranks: {error}")))?;
    let shares = cpus::shares(&cpus::cores(), part.ranks.len(), job.most_threads_per_rank());
    let unpinned = job.launch.no_pin || job.needs(|needs| needs.unpinned);
    // Under a launcher that starts several parents on a host, each would choose the same CPUs.
    let shares = shares.filter(|_| !unpinned && part.owns_host).unwrap_or_default();
    let mut worst = exit::DONE;
    for repetition in 0..job.repeat.max(1) {
        let report = new_report(job, part.launcher, part.world_size);
        let mut meeting = part.meeting.clone();
        if repetition > 0 {
            meeting.key += &format!(" launch {repetition}");
        }
        let brief = Brief {
            seat: Seat { rank: part.ranks.start, world_size: part.world_size, meeting, timeout: job.timeout },
            through_mpirun: job.needs(|needs| needs.mpi_launcher),
            launcher: part.launcher,
            settings_digest: settings_digest(job),
            parent: parent.clone(),
            launch_id: report.launch_id.clone(),
            started_at: report.started_at.clone(),
            shares: shares.clone(),
        };
        let children = Children::start(&brief, part.ranks.clone())?;
        worst = worst.max(Launch::new(job, part, children).supervise(&events, report));
        if worst > exit::CHECK_FAILED {
            break;
        }
    }
    Ok(worst)
}

impl<'a> Launch<'a> {
    fn new(job: &'a Job, part: &'a Part, children: Children) -> Self {
        let (checkpoint, closed, relayed, observed, deadline) = (None, None, None, None, None);
        Self {
            job,
            part,
            children,
            checkpoint,
            closed,
            relayed,
            observed,
            stopped_since: BTreeMap::new(),
            put_down: BTreeSet::new(),
            deadline,
        }
    }

    fn supervise(mut self, events: &Receiver<Event>, blank: Report) -> u8 {
        let mut writer = None;
        while !self.children.is_empty() {
            let wait = self.deadline.map_or(PATROL, |at| at.saturating_duration_since(Instant::now()));
            let first = events.recv_timeout(wait).ok();
            writer = writer.or(self.children.ranks().find(|&(rank, _)| rank == 0).map(|(_, pid)| pid));
            // A rank's notes are queued before it exits, so reaping first loses none of them.
            let ended = self.children.reap();
            first.into_iter().chain(events.try_iter()).for_each(|event| self.take(event));
            ended.into_iter().for_each(|(rank, status)| self.bury(rank, status));
            self.look_for_stopped_ranks();
            if self.deadline.is_some_and(|at| Instant::now() >= at) {
                if !self.rank_0_is_printing() {
                    break;
                }
                self.put_down.extend(self.children.ranks().map(|(rank, _)| rank).filter(|&rank| rank > 0));
                self.children.signal(Signal::KILL, |rank| rank > 0);
                self.deadline = Some(Instant::now() + GRACE / 10);
            }
        }
        drop(std::mem::take(&mut self.children));
        writer.into_iter().for_each(|pid| self.job.outputs.sweep(pid));
        self.conclude(blank)
    }

    /// It may have a slow reader. It ends itself if that takes too long.
    fn rank_0_is_printing(&self) -> bool {
        let runs = |(rank, pid)| rank == 0 && std::path::Path::new(&format!("/proc/{pid}")).exists();
        self.closed.is_some() && !self.stopped_since.contains_key(&0) && self.children.ranks().any(runs)
    }

    fn start_countdown(&mut self) {
        self.deadline.get_or_insert(Instant::now() + GRACE);
    }

    fn observe(&mut self, verdict: Verdict) {
        self.observed.get_or_insert(verdict);
        self.start_countdown();
    }

    fn accuse(&mut self, rank: usize, fate: &str) {
        let host = host_name();
        let cause = format!("rank {rank} on {host} {fate}");
        self.observe(Verdict::failure(self.phase(), None, cause).blaming(rank, Some(&host)));
    }

    /// The ranks' own verdicts know the phase; the parent knows only whether the job had formed.
    fn phase(&self) -> Phase {
        if self.checkpoint.is_some() { Phase::Measure } else { Phase::Rendezvous }
    }

    fn take(&mut self, event: Event) {
        match event {
            Event::Signal(SIGCHLD) => {}
            Event::Signal(number) => {
                Signal::from_named_raw(number)
                    .into_iter()
                    .for_each(|signal| self.children.signal(signal, |_| true));
                self.observe(Verdict::interrupted(number, self.phase(), None));
            }
            Event::Letter(Letter::Checkpoint(known, mut report)) => {
                self.checkpoint.take().into_iter().for_each(|earlier| known.join(earlier, &mut report));
                self.checkpoint = Some(*report);
            }
            Event::Letter(Letter::Started { rank, pid, line }) => self.children.adopt(rank, pid, line),
            Event::Letter(Letter::Note(Note::Closed(verdict))) => {
                if verdict.fault.is_some() {
                    self.start_countdown();
                }
                self.closed = Some(verdict);
            }
            Event::Letter(Letter::Note(Note::Ended(verdict))) if self.relayed.is_none() => {
                // Rank 0's death may be only mpirun's answer to another's.
                if verdict.blamed() == Some(0) {
                    self.children.first_casualty().into_iter().for_each(|rank| self.accuse(rank, "died"));
                }
                if verdict.fault.is_some() {
                    self.start_countdown();
                }
                self.relayed = Some(verdict);
            }
            Event::Letter(Letter::Note(Note::Ended(_))) => {}
        }
    }

    fn bury(&mut self, rank: Option<usize>, status: ExitStatus) {
        let told = if rank == Some(0) {
            self.closed.is_some()
        } else {
            self.closed.is_some() || self.relayed.is_some()
        };
        let put_down = rank.is_some_and(|rank| self.put_down.contains(&rank));
        if put_down || told && (status.code().is_some() || rank.is_none()) {
            return;
        }
        let fate = describe(status);
        match (rank, self.children.first_casualty()) {
            (Some(rank), _) => self.accuse(rank, &fate),
            (None, Some(rank)) => self.accuse(rank, &format!("died, and mpirun {fate}")),
            (None, None) => self.observe(Verdict::failure(self.phase(), None, format!("mpirun {fate}"))),
        }
    }

    /// Other ranks notice a frozen one, unless there are none or they have finished.
    fn look_for_stopped_ranks(&mut self) {
        let since = |rank| self.stopped_since.get(&rank).copied().unwrap_or_else(Instant::now);
        let stopped = self.children.ranks().filter(|&(_, pid)| is_stopped(pid));
        self.stopped_since = stopped.map(|(rank, _)| (rank, since(rank))).collect();
        let overdue = self.stopped_since.iter().find(|(_, since)| since.elapsed() > self.job.timeout);
        if let Some((&rank, _)) = overdue {
            self.accuse(rank, "is frozen: a signal has stopped it");
        }
        // It would only sit out the grace.
        if self.deadline.is_some() && self.closed.as_ref().or(self.relayed.as_ref()).is_some() {
            self.put_down.extend(self.stopped_since.keys());
            self.children.signal(Signal::KILL, |rank| self.put_down.contains(&rank));
        }
    }

    fn conclude(self, blank: Report) -> u8 {
        let Self { job, part, checkpoint, closed, relayed, observed, .. } = self;
        if let Some(closed) = closed {
            // Rank 0 saw only a closed connection; the parent can add the signal that closed it.
            let same_rank = |seen: &Verdict| seen.blamed().is_some() && seen.blamed() == closed.blamed();
            let news = observed.filter(|seen| closed.fault.is_none() || same_rank(seen));
            let Some(Verdict { code, fault: Some(fault) }) = news else { return closed.code };
            console::tell(fault.cause);
            return if closed.fault.is_none() { code } else { closed.code };
        }
        let verdict = match (relayed, observed) {
            (Some(relayed), Some(seen)) => merge(relayed, seen),
            (Some(relayed), None) if relayed.fault.is_some() || part.ranks.start > 0 => relayed,
            (_, Some(mut seen)) => {
                if let Some(fault) = seen.fault.as_mut().filter(|_| checkpoint.is_some()) {
                    fault.cause += "; the phase is the last that was saved";
                }
                seen
            }
            (_, None) => {
                Verdict::failure(Phase::Shutdown, None, "rank 0 ended before it had saved".to_owned())
            }
        };
        if part.ranks.start > 0 {
            verdict.fault.iter().for_each(announce);
            return verdict.code;
        }
        let report = checkpoint.unwrap_or(blank);
        Ledger::new(report, job.outputs.clone(), None).close(&verdict, &job.present)
    }
}

/// The parent knows best what happened to a process, and the ranks know best when.
fn merge(relayed: Verdict, mut seen: Verdict) -> Verdict {
    let (Some(heard), Some(fault)) = (&relayed.fault, &mut seen.fault) else { return seen };
    if fault.rank.is_none() && seen.code == exit::RUN_FAILED {
        return relayed;
    }
    (fault.phase, fault.case) = (heard.phase, heard.case.clone());
    seen
}
