//! Rank 0's watchdog: it delivers messages, notices trouble and collects the evidence.

use std::time::{Duration, Instant};

use super::Control;
use super::blame::{Contact, Witness, blame};
use super::link::Closed;
use super::protocol::{Message, Note, Outcome, State, Verdict};
use super::watch::{Poller, Pulse};
use crate::sys::process::is_retransmitting;

/// How long other ranks get to add their own errors to the first one.
const INQUIRY: Duration = Duration::from_millis(700);

struct Rank {
    host: String,
    state: State,
    heard: Instant,
    closed: bool,
}

pub struct Hub {
    poller: Poller,
    ranks: Vec<Rank>,
    /// When any rank last made progress.
    moved: Instant,
    finished: usize,
    troubled: bool,
    /// Nothing that could still arrive would change the verdict.
    settled: bool,
    /// The verdict of a rank that gave rank 0 up for lost, found on waking from a freeze.
    deserted: Option<Verdict>,
}

impl Hub {
    pub fn new(control: &Control, hosts: Vec<String>, early: Vec<Vec<Message>>) -> std::io::Result<Self> {
        let (poller, now) = (Poller::new(&control.alarm)?, Instant::now());
        for (index, link) in control.links.iter().enumerate() {
            poller.add(link, index + 1)?;
        }
        let state = State { outcome: None, ..control.state() };
        let rank = |host| Rank { host, state: state.clone(), heard: now, closed: false };
        let ranks = hosts.into_iter().map(rank).collect();
        let mut hub =
            Self { poller, ranks, moved: now, finished: 0, troubled: false, settled: false, deserted: None };
        for (index, messages) in early.into_iter().enumerate() {
            messages.into_iter().for_each(|message| hub.take(control, index + 1, message));
        }
        Ok(hub)
    }

    pub fn watch(mut self, control: &Control) -> Verdict {
        let timeout = control.timeout;
        let mut pulse = Pulse::new(timeout);
        while !self.troubled && self.finished < self.ranks.len() {
            self.listen(control, pulse.next.min(self.moved + timeout));
            if pulse.overslept() {
                self.moved = Instant::now();
                self.ranks.iter_mut().for_each(|rank| rank.heard = self.moved);
            }
            if pulse.is_due() {
                control.tell_all(&Note::Alive);
                self.troubled |= self.ranks.iter().any(|rank| rank.heard.elapsed() > timeout);
            }
            self.troubled |= self.moved.elapsed() > timeout;
        }
        if let (false, Some(Outcome::Done(code))) = (self.troubled, &self.ranks[0].state.outcome) {
            return Verdict { code: *code, fault: None };
        }
        // A backend's own timeout fires a little before ours, and is then a symptom, not a cause.
        let stalled = self.moved.elapsed() > timeout.mul_f64(0.7);
        let deadline = Instant::now() + INQUIRY;
        control.tell_all(&Note::Probe);
        while !self.settled && self.finished < self.ranks.len() && Instant::now() < deadline {
            self.listen(control, deadline);
        }
        self.deserted.take().unwrap_or_else(|| blame(&self.witnesses(control), stalled.then_some(timeout)))
    }

    fn listen(&mut self, control: &Control, until: Instant) {
        for rank in self.poller.wait(until) {
            self.ranks[rank].heard = Instant::now();
            // Only the first death counts: a launcher answers it by killing the rest.
            while !self.settled {
                match control.links[rank - 1].receive() {
                    Ok(None) => break,
                    Ok(Some(message)) => self.take(control, rank, message),
                    Err(Closed) => {
                        (self.ranks[rank].closed, self.troubled, self.settled) = (true, true, true)
                    }
                }
            }
        }
        control.alarm.silence();
        self.ranks[0].heard = Instant::now();
        self.update(0, control.state());
    }

    fn take(&mut self, control: &Control, rank: usize, message: Message) {
        match message {
            Message::Data(bytes) => control.deliver(rank - 1, bytes),
            Message::Note(Note::State(state)) => self.update(rank, state),
            Message::Note(Note::Verdict(verdict)) => {
                (self.deserted, self.troubled, self.settled) = (Some(verdict), true, true);
            }
            Message::Note(_) => {}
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

    fn witnesses(&self, control: &Control) -> Vec<Witness> {
        let long = (control.timeout / 2).max(INQUIRY);
        let witness = |(index, rank): (usize, &Rank)| {
            let contact = match rank.heard.elapsed() {
                _ if rank.closed => Contact::Closed,
                quiet if quiet < long || index == 0 => Contact::Alive,
                _ if is_retransmitting(&control.links[index - 1]) => Contact::Unreachable,
                quiet => Contact::Silent(quiet),
            };
            Witness { host: rank.host.clone(), state: rank.state.clone(), contact }
        };
        self.ranks.iter().enumerate().map(witness).collect()
    }
}
