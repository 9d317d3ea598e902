//! The parent's decisions, as a state machine that is handed each event and the time.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use crate::job::control::Ending;
use crate::job::deadlines::{PARENT_GRACE, PRINTING_CHECK, STOPPED_CHECK};
use crate::job::signals;
use crate::model::{Phase, exit};

#[derive(Clone, Debug)]
pub enum Event {
    /// The parent caught this signal.
    Signal(i32),
    /// A rank said how the job ended. Rank 0 says so once it has saved the report.
    Ended(usize, Ending),
    /// A rank that mpirun started is gone. The parent cannot learn its exit status.
    Disconnected(usize),
    /// A rank exited, or else mpirun did.
    Exited(Option<usize>, ExitStatus),
    /// Time has passed. A signal has stopped these ranks, and the reader of the output may not be reading.
    Tick { stopped: Vec<usize>, output_is_paused: bool },
}

#[derive(Debug, PartialEq)]
pub enum Action {
    /// Send this signal to every rank.
    Forward(i32),
    Kill(Vec<usize>),
    /// Kill whatever still runs, and conclude.
    Abandon,
}

#[derive(Debug, PartialEq)]
pub enum Conclusion {
    /// Rank 0 has saved and printed. The parent may have a line to add.
    Saved { code: u8, addition: Option<String> },
    /// No rank of this parent has recorded the ending, so the parent must.
    Unsaved(Ending),
}

#[derive(Default)]
pub struct Supervisor {
    host: String,
    timeout: Duration,
    has_rank_0: bool,
    running: BTreeSet<usize>,
    /// These ranks have said how the job ended, or the parent has killed them, so their end is expected.
    finished: BTreeSet<usize>,
    killed: BTreeSet<usize>,
    /// How long each stopped rank has been seen to be so.
    stopped_for: BTreeMap<usize, Duration>,
    last_tick: Option<Instant>,
    interrupted: bool,
    /// The first of mpirun's ranks to go unexpectedly. mpirun answers one death by killing the rest.
    first_lost: Option<usize>,
    /// The ending that rank 0 has saved.
    saved: Option<Ending>,
    /// The first ending that another rank told of.
    relayed: Option<Ending>,
    /// The first trouble that the parent saw for itself. Its phase is filled in at the conclusion.
    observed: Option<Ending>,
    /// Once the job has failed, the ranks have until this time to end by themselves.
    deadline: Option<Instant>,
}

impl Supervisor {
    pub fn new(host: String, ranks: Range<usize>, timeout: Duration) -> Self {
        Self { host, timeout, has_rank_0: ranks.start == 0, running: ranks.collect(), ..Self::default() }
    }

    /// The time by which the next `Tick` is due.
    pub fn next_tick(&self, now: Instant) -> Instant {
        self.deadline.unwrap_or(now + STOPPED_CHECK)
    }

    pub fn step(&mut self, now: Instant, event: Event) -> Option<Action> {
        let mut action = None;
        match event {
            Event::Signal(number) => {
                self.observed.get_or_insert(Ending::interrupted(number, Phase::Rendezvous, None));
                self.interrupted = true;
                action = Some(Action::Forward(number));
            }
            Event::Ended(0, ending) => self.saved = Some(ending),
            Event::Ended(rank, ending) => {
                self.finished.insert(rank);
                self.relayed.get_or_insert(ending);
            }
            Event::Disconnected(rank) => {
                self.running.remove(&rank);
                if !self.finished.contains(&rank) && (rank > 0 || self.saved.is_none()) {
                    self.first_lost.get_or_insert(rank);
                }
            }
            Event::Exited(rank, status) => self.note_exit(rank, status),
            Event::Tick { stopped, output_is_paused } => action = self.tick(now, &stopped, output_is_paused),
        }
        // The death of rank 0 may be only mpirun's answer to that of another rank.
        if let (Some(0), Some(rank)) = (self.relayed.as_ref().and_then(Ending::blamed), self.first_lost) {
            self.blame(rank, "died");
        }
        if [&self.saved, &self.relayed, &self.observed].into_iter().flatten().any(|end| end.fault.is_some()) {
            self.deadline.get_or_insert(now + PARENT_GRACE);
        }
        action
    }

    fn blame(&mut self, rank: usize, fate: &str) {
        let failure =
            Ending::failure(Phase::Rendezvous, None, format!("rank {rank} on {} {fate}", self.host));
        self.observed.get_or_insert(failure.blaming(rank, Some(&self.host)));
    }

    fn note_exit(&mut self, rank: Option<usize>, status: ExitStatus) {
        self.running.retain(|&each| Some(each) != rank);
        let is_explained = self.saved.is_some() || (rank != Some(0) && self.relayed.is_some());
        let was_killed = rank.is_some_and(|rank| self.killed.contains(&rank));
        if was_killed || (is_explained && (status.code().is_some() || rank.is_none())) {
            return;
        }
        let fate = match status.signal() {
            Some(signal) => format!("was killed by {}", signals::name(signal)),
            None => format!("exited with code {}", status.code().unwrap_or_default()),
        };
        match (rank, self.first_lost) {
            (Some(rank), _) => self.blame(rank, &fate),
            (None, Some(rank)) => self.blame(rank, &format!("died, and mpirun {fate}")),
            (None, None) => {
                self.observed.get_or_insert(Ending::failure(
                    Phase::Rendezvous,
                    None,
                    format!("mpirun {fate}"),
                ));
            }
        }
    }

    fn tick(&mut self, now: Instant, stopped: &[usize], output_is_paused: bool) -> Option<Action> {
        // After a longer gap the parent was itself stopped, as by Ctrl-Z, and then the ranks rightly were too.
        let gap = self.last_tick.replace(now).map_or(Duration::ZERO, |last| now - last);
        let watched = if gap > 2 * STOPPED_CHECK { Duration::ZERO } else { gap };
        let time = |&rank| (rank, self.stopped_for.get(&rank).map_or(Duration::ZERO, |&time| time + watched));
        self.stopped_for = stopped.iter().map(time).collect();
        // Other ranks notice a frozen one, unless there are none or they have finished.
        if let Some((&rank, _)) = self.stopped_for.iter().find(|&(_, &time)| time > self.timeout) {
            self.blame(rank, "is frozen: a signal has stopped it");
        }
        if now < self.deadline? {
            // A frozen rank cannot exit by itself, so once the ending is known it is killed without waiting.
            let is_known = self.saved.is_some() || self.relayed.is_some();
            return self.kill(stopped.iter().copied().filter(|_| is_known).collect());
        }
        // Killing a rank would make mpirun drop the output that it still holds, and rank 0 may hold some too.
        if output_is_paused && !self.interrupted {
            self.deadline = Some(now + PARENT_GRACE);
            return None;
        }
        // A rank 0 that has saved may be printing to a slow reader. It ends itself if that takes too long.
        if self.saved.is_none() || !self.running.contains(&0) || stopped.contains(&0) {
            return Some(Action::Abandon);
        }
        self.deadline = Some(now + PRINTING_CHECK);
        self.kill(self.running.range(1..).copied().collect())
    }

    fn kill(&mut self, mut ranks: Vec<usize>) -> Option<Action> {
        ranks.retain(|&rank| self.killed.insert(rank));
        self.finished.extend(&ranks);
        (!ranks.is_empty()).then_some(Action::Kill(ranks))
    }

    /// `phase` and `case` are those that the parent's lowest rank entered last.
    pub fn conclude(self, phase: Phase, case: Option<String>) -> Conclusion {
        let Self { saved, relayed, mut observed, .. } = self;
        if let Some(fault) = observed.as_mut().and_then(|seen| seen.fault.as_mut()) {
            (fault.phase, fault.case) = (phase, case);
        }
        if let Some(saved) = saved {
            // Rank 0 saw only a closed connection, and the parent can add the signal that closed it.
            let same_rank = |seen: &Ending| seen.blamed().is_some() && seen.blamed() == saved.blamed();
            let news = observed.filter(|seen| saved.fault.is_none() || same_rank(seen));
            let code = news.as_ref().filter(|_| saved.fault.is_none()).map_or(saved.code, |seen| seen.code);
            return Conclusion::Saved { code, addition: news.and_then(|seen| Some(seen.fault?.cause)) };
        }
        // The parent knows best what happened to a rank, but a rank's fault says more than mpirun's exit.
        let names_a_cause = |seen: &Ending| seen.blamed().is_some() || seen.code != exit::RUN_FAILED;
        Conclusion::Unsaved(match (relayed, observed) {
            (_, Some(seen)) if names_a_cause(&seen) => seen,
            (Some(relayed), _) if relayed.fault.is_some() => relayed,
            (_, Some(seen)) => seen,
            (Some(relayed), None) if !self.has_rank_0 => relayed,
            _ => Ending::failure(Phase::Shutdown, None, "rank 0 ended before it had saved".to_owned()),
        })
    }
}
