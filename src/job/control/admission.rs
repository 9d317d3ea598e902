//! Rank 0's wait for the other ranks, in which strangers are dropped.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::Seat;
use super::blame::list_ranks;
use super::link::{Closed, Link};
use super::meeting::Listener;
use super::protocol::{FRAME_LIMIT, HELLO_LIMIT, Hello, Message, Note, Verdict};
use super::watch::{Alarm, Poller, Pulse};
use crate::model::{Error, Phase, Result};
use crate::results::console;
use crate::sys::process::host_name;

/// Connections beyond one for each rank that may stay open without a word; the oldest goes first.
const SPARE_CONNECTIONS: usize = 64;
/// After a refusal, ranks that are about to arrive are still let in, so that they hear why.
const LAST_CALL: Duration = Duration::from_secs(1);

/// A rank that has been let in.
pub struct Member {
    pub link: Link,
    pub host: String,
    /// What it has sent since its hello.
    pub early: Vec<Message>,
}

struct Admission<'a> {
    seat: &'a Seat,
    listener: Listener,
    poller: Poller,
    /// Connections are numbered in order of arrival.
    arrivals: usize,
    strangers: BTreeMap<usize, Link>,
    members: BTreeMap<usize, (usize, Member)>,
    ranks: BTreeSet<usize>,
    deadline: Instant,
    refusal: Option<Verdict>,
}

/// Ranks 1 and up, in order.
pub fn admit(seat: &Seat, listener: Listener, alarm: &Alarm) -> Result<Vec<Member>, Verdict> {
    let poller = Poller::new(alarm).and_then(|poller| {
        poller.add(&listener.socket, Poller::UNNUMBERED)?;
        Ok(poller)
    });
    let mut admission = Admission {
        seat,
        listener,
        poller: poller.map_err(|error| Verdict::unformed(cannot_accept(error)))?,
        arrivals: 0,
        strangers: BTreeMap::new(),
        members: BTreeMap::new(),
        ranks: BTreeSet::from([0]),
        deadline: Instant::now() + seat.timeout,
        refusal: None,
    };
    let outcome = admission.run(alarm);
    let by_rank: BTreeMap<_, _> = admission.members.into_values().collect();
    if let Err(verdict) = &outcome {
        by_rank.values().for_each(|member| member.link.tell(&Note::Verdict(verdict.clone())));
        // The sockets stay open until the process ends, so that no rank exits before the report is saved.
        std::mem::forget(by_rank);
        return Err(verdict.clone());
    }
    Ok(by_rank.into_values().collect())
}

impl Admission<'_> {
    fn run(&mut self, alarm: &Alarm) -> Result<(), Verdict> {
        let mut pulse = Pulse::new(self.seat.timeout);
        while self.ranks.len() < self.seat.world_size && Instant::now() < self.deadline {
            for number in self.poller.wait(pulse.next.min(self.deadline)) {
                self.hear_stranger(number);
                self.hear_member(number)?;
            }
            if let Some(signal) = alarm.signal() {
                return Err(Verdict::interrupted(signal, Phase::Rendezvous, None));
            }
            self.accept().map_err(|error| Verdict::unformed(cannot_accept(error)))?;
            if pulse.is_due() {
                self.members.values().for_each(|(_, member)| member.link.tell(&Note::Alive));
            }
        }
        self.refusal.take().or_else(|| self.absentees()).map_or(Ok(()), Err)
    }

    fn accept(&mut self) -> std::io::Result<()> {
        // A bounded batch, so that a flood cannot push out a rank whose hello has yet to be read.
        for _ in 0..SPARE_CONNECTIONS / 2 {
            let socket = match self.listener.socket.accept() {
                Ok((socket, _)) => socket,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) if error.raw_os_error() != Some(libc::EMFILE) => continue,
                Err(error) => return self.strangers.pop_first().map(drop).ok_or(error),
            };
            let link = Link::new(socket, HELLO_LIMIT)?;
            link.send(&self.seat.meeting.greeting());
            self.arrivals += 1;
            self.poller.add(&link, self.arrivals)?;
            self.strangers.insert(self.arrivals, link);
            if self.strangers.len() + self.members.len() > self.seat.world_size + SPARE_CONNECTIONS {
                self.strangers.pop_first();
            }
        }
        Ok(())
    }

    fn hear_stranger(&mut self, number: usize) {
        let Some(link) = self.strangers.remove(&number) else { return };
        match link.receive() {
            Ok(None) => drop(self.strangers.insert(number, link)),
            Ok(Some(Message::Note(Note::Hello(hello))))
                if hello.token == self.seat.meeting.token("hello") =>
            {
                self.consider(number, link, hello);
            }
            _ => {}
        }
    }

    fn consider(&mut self, number: usize, link: Link, Hello { rank, world_size, host, .. }: Hello) {
        let expected = self.seat.world_size;
        if world_size != expected || rank >= expected {
            let cause = format!(
                "rank {rank} on {host} was turned away: its world size is {world_size}, and rank 0's is {expected}"
            );
            console::tell(format_args!("warning: {cause}"));
            link.tell(&Note::Verdict(Verdict::unformed(Error::usage(cause))));
        } else if self.ranks.insert(rank) {
            link.set_frame_limit(FRAME_LIMIT);
            self.members.insert(number, (rank, Member { link, host, early: Vec::new() }));
            if self.refusal.is_none() {
                self.deadline = Instant::now() + self.seat.timeout;
            }
        } else {
            let twin = self.members.values().find(|(each, _)| *each == rank);
            let first = twin.map_or_else(host_name, |(_, member)| member.host.clone());
            let cause = format!("rank {rank} was started twice, on {first} and on {host}");
            let verdict = Verdict::unformed(Error::usage(cause));
            link.tell(&Note::Verdict(verdict.clone()));
            self.refusal.get_or_insert(verdict);
            self.deadline = self.deadline.min(Instant::now() + LAST_CALL);
        }
    }

    fn hear_member(&mut self, number: usize) -> Result<(), Verdict> {
        let Some((rank, member)) = self.members.get_mut(&number) else { return Ok(()) };
        loop {
            match member.link.receive() {
                Ok(None) => return Ok(()),
                Ok(Some(Message::Note(Note::State(state)))) => {
                    if let Some(super::Outcome::Interrupted(signal)) = state.outcome {
                        return Err(Verdict::interrupted(signal, Phase::Rendezvous, None));
                    }
                    if state.outcome.is_some() {
                        member.early.push(Message::Note(Note::State(state)));
                    }
                }
                Ok(Some(Message::Note(Note::Verdict(verdict)))) => return Err(verdict),
                Ok(Some(message)) => member.early.push(message),
                Err(Closed) => {
                    let cause = format!("rank {rank} on {} died while others were joining", member.host);
                    return Err(Verdict::unformed(Error::failure(cause)).blaming(*rank, Some(&member.host)));
                }
            }
        }
    }

    fn absentees(&self) -> Option<Verdict> {
        let missing: Vec<_> = (0..self.seat.world_size).filter(|rank| !self.ranks.contains(rank)).collect();
        let cause = format!(
            "{} of {} did not join within {}; rank 0 on {} was listening {}",
            list_ranks(&missing),
            self.seat.world_size,
            humantime::format_duration(self.seat.timeout),
            host_name(),
            self.seat.meeting,
        );
        let verdict = Verdict::unformed(Error::failure(cause));
        match missing[..] {
            [] => None,
            [rank] => Some(verdict.blaming(rank, None)),
            _ => Some(verdict),
        }
    }
}

fn cannot_accept(error: std::io::Error) -> Error {
    Error::failure(format!("rank 0 cannot accept more ranks: {error}; check `ulimit -n`"))
}

/// Raises the open-file limit as far as it goes, since backends also open a socket for each peer.
pub fn allow_open_files(needed: usize) -> Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    match getrlimit(Resource::Nofile).current {
        Some(limit) if limit < needed as u64 => Err(Error::failure(format!(
            "this job needs {needed} open files and the limit is {limit}; raise it with `ulimit -n`"
        ))),
        _ => Ok(()),
    }
}
