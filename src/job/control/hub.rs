//! Rank 0's watchdog: it delivers messages, notices trouble and collects the evidence.

use std::time::{Duration, Instant};

use super::Control;
use super::blame::{Contact, Evidence, blame};
use super::connection::Closed;
use super::protocol::{Ending, Message, Notice, Outcome, State};
use super::watch::{Heartbeat, Poller};
use crate::io::console;
use crate::job::deadlines::{INQUIRY, STALL_SHARE};
use crate::sys::process::is_retransmitting;

struct Rank {
    host: String,
    state: State,
    heard: Instant,
    closed: bool,
}

pub struct Hub {
    poller: Poller,
    ranks: Vec<Rank>,
    /// The last time that any rank made progress.
    moved: Instant,
    finished: usize,
    troubled: bool,
    /// Nothing that could still arrive would change the ending.
    settled: bool,
    /// Rank 0 finds this on waking from a freeze, if another rank has given it up for lost.
    given_up: Option<Ending>,
}

impl Hub {
    pub fn new(control: &Control, hosts: Vec<String>, early: Vec<Vec<Message>>) -> std::io::Result<Self> {
        let (poller, now) = (Poller::new(&control.waker)?, Instant::now());
        for (index, connection) in control.connections.iter().enumerate() {
            poller.add(connection, index + 1)?;
        }
        let state = State { outcome: None, ..control.state() };
        let rank = |host| Rank { host, state: state.clone(), heard: now, closed: false };
        let ranks = hosts.into_iter().map(rank).collect();
        let mut hub =
            Self { poller, ranks, moved: now, finished: 0, troubled: false, settled: false, given_up: None };
        for (index, messages) in early.into_iter().enumerate() {
            messages.into_iter().for_each(|message| hub.take(control, index + 1, message));
        }
        Ok(hub)
    }

    pub fn watch(mut self, control: &Control) -> Ending {
        let timeout = control.timeout;
        let mut heartbeat = Heartbeat::new(timeout);
        let mut last_notice = Instant::now();
        while !self.troubled && self.finished < self.ranks.len() {
            self.listen(control, heartbeat.next.min(self.moved + self.allowance(timeout)));
            // A stop after this moment cannot count against anyone, and one before it is noticed next.
            let now = Instant::now();
            if heartbeat.was_stopped() {
                self.moved = Instant::now();
                self.ranks.iter_mut().for_each(|rank| rank.heard = self.moved);
            }
            if heartbeat.is_due() {
                control.tell_all(&Notice::Alive);
                self.troubled |= self.ranks.iter().any(|rank| now - rank.heard > timeout);
            }
            self.troubled |= now - self.moved > self.allowance(timeout);
            if self.allowance(timeout) > timeout && now - self.moved.max(last_notice) > timeout / 2 {
                last_notice = now;
                self.tell_still_connecting(timeout);
            }
        }
        if let (false, Some(Outcome::Done(code))) = (self.troubled, &self.ranks[0].state.outcome) {
            return Ending { code: *code, fault: None };
        }
        // A backend's own timeout fires a little before ours, and is then a symptom, not a cause.
        let stalled =
            Some(self.allowance(timeout)).filter(|limit| self.moved.elapsed() > limit.mul_f64(STALL_SHARE));
        let deadline = Instant::now() + INQUIRY;
        control.tell_all(&Notice::Probe);
        while !self.settled && self.finished < self.ranks.len() && Instant::now() < deadline {
            self.listen(control, deadline);
        }
        self.given_up.take().unwrap_or_else(|| blame(&self.evidence(control), stalled))
    }

    /// The longest wait without progress that any rank now asks for.
    fn allowance(&self, timeout: Duration) -> Duration {
        // The ranks are searched only once the job has been still for a while.
        let ranks = if self.moved.elapsed() > timeout / 2 { &self.ranks[..] } else { &[] };
        ranks.iter().map(|rank| rank.state.allowance).fold(timeout, Duration::max)
    }

    fn tell_still_connecting(&self, timeout: Duration) {
        let Some(Rank { state, .. }) = self.ranks.iter().find(|rank| rank.state.allowance > timeout) else {
            return;
        };
        let time = |time: Duration| humantime::format_duration(Duration::from_secs(time.as_secs()));
        let case = state.snapshot.case.as_ref().map_or(String::new(), |case| format!(", {case}"));
        let line = format!(
            "still connecting after {} (phase {}{case}); start-up may take {} unless --timeout is given",
            time(self.moved.elapsed()),
            state.snapshot.phase,
            time(state.allowance),
        );
        // The watchdog must not wait for the reader of standard error.
        std::thread::spawn(|| console::tell(line));
    }

    fn listen(&mut self, control: &Control, until: Instant) {
        for rank in self.poller.wait(until) {
            self.ranks[rank].heard = Instant::now();
            // Only the first death counts: a launcher answers it by killing the rest.
            while !self.settled {
                match control.connections[rank - 1].receive() {
                    Ok(None) => break,
                    Ok(Some(message)) => self.take(control, rank, message),
                    Err(Closed) => {
                        (self.ranks[rank].closed, self.troubled, self.settled) = (true, true, true)
                    }
                }
            }
        }
        control.waker.reset();
        self.ranks[0].heard = Instant::now();
        self.update(0, control.state());
    }

    fn take(&mut self, control: &Control, rank: usize, message: Message) {
        match message {
            Message::Data(bytes) => control.deliver(rank - 1, bytes),
            Message::Notice(Notice::State(state)) => self.update(rank, state),
            Message::Notice(Notice::Ending(ending)) => {
                (self.given_up, self.troubled, self.settled) = (Some(ending), true, true);
            }
            Message::Notice(_) => {}
        }
    }

    fn update(&mut self, rank: usize, state: State) {
        let known = &mut self.ranks[rank].state;
        if state.snapshot != known.snapshot && state.outcome.is_none() {
            self.moved = Instant::now();
        }
        self.finished += usize::from(known.outcome.is_none() && state.outcome.is_some());
        match state.outcome {
            Some(Outcome::Failed(_)) => self.troubled = true,
            Some(Outcome::Interrupted(_)) => (self.troubled, self.settled) = (true, true),
            Some(Outcome::Done(_)) if known.outcome.is_none() => self.moved = Instant::now(),
            _ => {}
        }
        *known = state;
    }

    fn evidence(&self, control: &Control) -> Vec<Evidence> {
        let long = (control.timeout / 2).max(INQUIRY);
        let evidence = |(index, rank): (usize, &Rank)| {
            let contact = match rank.heard.elapsed() {
                _ if rank.closed => Contact::Closed,
                quiet if quiet < long || index == 0 => Contact::Alive,
                _ if is_retransmitting(&control.connections[index - 1]) => Contact::Unreachable,
                quiet => Contact::Silent(quiet),
            };
            Evidence { host: rank.host.clone(), state: rank.state.clone(), contact }
        };
        self.ranks.iter().enumerate().map(evidence).collect()
    }
}
