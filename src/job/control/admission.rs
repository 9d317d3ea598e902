//! Rank 0 waits here for the other ranks, and drops connections that are not from its job.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::time::Instant;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::JoinConfig;
use super::connection::{Closed, Connection};
use super::protocol::{Ending, FRAME_LIMIT, HELLO_LIMIT, Hello, Message, Notice};
use super::rendezvous::Listener;
use super::watch::{Heartbeat, Poller, Waker};
use crate::io::console;
use crate::job::deadlines::ADMISSION_AFTER_REFUSAL;
use crate::job::ranges::list_ranks;
use crate::model::{Error, Phase, Result};
use crate::sys::process::host_name;

/// This many connections beyond one for each rank may stay open without a hello. The oldest goes first.
const SPARE_CONNECTIONS: usize = 64;
/// A process needs this many open files besides its connections.
const SPARE_FILES: usize = 16;

/// A rank that has been let in.
pub struct Member {
    pub connection: Connection,
    pub host: String,
    /// What it has sent since its hello.
    pub early: Vec<Message>,
}

struct Admission<'a> {
    config: &'a JoinConfig,
    listener: Listener,
    poller: Poller,
    /// Connections are numbered in order of arrival.
    arrivals: usize,
    unidentified: BTreeMap<usize, Connection>,
    members: BTreeMap<usize, (usize, Member)>,
    ranks: BTreeSet<usize>,
    deadline: Instant,
    refusal: Option<Ending>,
}

/// Returns ranks 1 and up, in order.
pub fn admit(config: &JoinConfig, listener: Listener, waker: &Waker) -> Result<Vec<Member>, Ending> {
    let poller = Poller::new(waker).and_then(|poller| {
        poller.add(&listener.socket, Poller::UNNUMBERED)?;
        Ok(poller)
    });
    let mut admission = Admission {
        config,
        listener,
        poller: poller.map_err(|error| Ending::unformed(cannot_accept(error)))?,
        arrivals: 0,
        unidentified: BTreeMap::new(),
        members: BTreeMap::new(),
        ranks: BTreeSet::from([0]),
        deadline: Instant::now() + config.timeout,
        refusal: None,
    };
    let outcome = admission.run(waker);
    let by_rank: BTreeMap<_, _> = admission.members.into_values().collect();
    if let Err(ending) = &outcome {
        by_rank.values().for_each(|member| member.connection.tell(&Notice::Ending(ending.clone())));
        // The sockets stay open until the process ends, so that no rank exits before the report is saved.
        std::mem::forget(by_rank);
        return Err(ending.clone());
    }
    Ok(by_rank.into_values().collect())
}

impl Admission<'_> {
    fn run(&mut self, waker: &Waker) -> Result<(), Ending> {
        let mut heartbeat = Heartbeat::new(self.config.timeout);
        while self.ranks.len() < self.config.world_size && Instant::now() < self.deadline {
            for number in self.poller.wait(heartbeat.next.min(self.deadline)) {
                self.read_hello(number);
                self.read_member(number)?;
            }
            if let Some(signal) = waker.signal() {
                return Err(Ending::interrupted(signal, Phase::Rendezvous, None));
            }
            self.accept().map_err(|error| Ending::unformed(cannot_accept(error)))?;
            if heartbeat.was_stopped() && self.refusal.is_none() {
                self.deadline = Instant::now() + self.config.timeout;
            }
            if heartbeat.is_due() {
                self.members.values().for_each(|(_, member)| member.connection.tell(&Notice::Alive));
            }
        }
        self.refusal.take().or_else(|| self.missing_ranks()).map_or(Ok(()), Err)
    }

    fn accept(&mut self) -> std::io::Result<()> {
        // The batch is bounded, so that a flood cannot push out a rank whose hello has yet to be read.
        for _ in 0..SPARE_CONNECTIONS / 2 {
            let socket = match self.listener.socket.accept() {
                Ok((socket, _)) => socket,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) if error.raw_os_error() != Some(libc::EMFILE) => continue,
                Err(error) => return self.unidentified.pop_first().map(drop).ok_or(error),
            };
            let connection = Connection::new(socket, HELLO_LIMIT)?;
            connection.send(&self.config.rendezvous.greeting());
            self.arrivals += 1;
            self.poller.add(&connection, self.arrivals)?;
            self.unidentified.insert(self.arrivals, connection);
            if self.unidentified.len() + self.members.len() > self.config.world_size + SPARE_CONNECTIONS {
                self.unidentified.pop_first();
            }
        }
        Ok(())
    }

    fn read_hello(&mut self, number: usize) {
        let Some(connection) = self.unidentified.remove(&number) else { return };
        match connection.receive() {
            Ok(None) => drop(self.unidentified.insert(number, connection)),
            Ok(Some(Message::Notice(Notice::Hello(hello))))
                if hello.token == self.config.rendezvous.token("hello") =>
            {
                self.consider(number, connection, hello);
            }
            _ => {}
        }
    }

    fn consider(
        &mut self,
        number: usize,
        connection: Connection,
        Hello { rank, world_size, host, .. }: Hello,
    ) {
        let expected = self.config.world_size;
        if world_size != expected || rank >= expected {
            let cause = format!(
                "rank {rank} on {host} was turned away: its world size is {world_size}, and rank 0's is {expected}"
            );
            console::tell(format_args!("warning: {cause}"));
            connection.tell(&Notice::Ending(Ending::unformed(Error::usage(cause))));
        } else if self.ranks.insert(rank) {
            connection.set_frame_limit(FRAME_LIMIT);
            self.members.insert(number, (rank, Member { connection, host, early: Vec::new() }));
            if self.refusal.is_none() {
                self.deadline = Instant::now() + self.config.timeout;
            }
        } else {
            let earlier = self.members.values().find(|(each, _)| *each == rank);
            let first = earlier.map_or_else(host_name, |(_, member)| member.host.clone());
            let cause = format!("rank {rank} was started twice, on {first} and on {host}");
            let ending = Ending::unformed(Error::usage(cause));
            connection.tell(&Notice::Ending(ending.clone()));
            self.refusal.get_or_insert(ending);
            self.deadline = self.deadline.min(Instant::now() + ADMISSION_AFTER_REFUSAL);
        }
    }

    fn read_member(&mut self, number: usize) -> Result<(), Ending> {
        let Some((rank, member)) = self.members.get_mut(&number) else { return Ok(()) };
        loop {
            match member.connection.receive() {
                Ok(None) => return Ok(()),
                Ok(Some(Message::Notice(Notice::State(state)))) => {
                    if let Some(super::Outcome::Interrupted(signal)) = state.outcome {
                        return Err(Ending::interrupted(signal, Phase::Rendezvous, None));
                    }
                    if state.outcome.is_some() {
                        member.early.push(Message::Notice(Notice::State(state)));
                    }
                }
                Ok(Some(Message::Notice(Notice::Ending(ending)))) => return Err(ending),
                Ok(Some(message)) => member.early.push(message),
                Err(Closed) => {
                    let cause = format!("rank {rank} on {} died while others were joining", member.host);
                    return Err(Ending::unformed(Error::failure(cause)).blaming(*rank, Some(&member.host)));
                }
            }
        }
    }

    fn missing_ranks(&self) -> Option<Ending> {
        let missing: Vec<_> = (0..self.config.world_size).filter(|rank| !self.ranks.contains(rank)).collect();
        let cause = format!(
            "{} of {} did not join within {}; rank 0 on {} was listening {}",
            list_ranks(&missing),
            self.config.world_size,
            humantime::format_duration(self.config.timeout),
            host_name(),
            self.config.rendezvous,
        );
        let ending = Ending::unformed(Error::failure(cause));
        match missing[..] {
            [] => None,
            [rank] => Some(ending.blaming(rank, None)),
            _ => Some(ending),
        }
    }
}

fn cannot_accept(error: std::io::Error) -> Error {
    Error::failure(format!("rank 0 cannot accept more ranks: {error}; check `ulimit -n`"))
}

/// Raises the open-file limit as far as it goes, since backends also open a socket for each peer.
pub fn allow_open_files(connections: usize) -> Result<()> {
    let needed = connections + SPARE_FILES;
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    match getrlimit(Resource::Nofile).current {
        Some(limit) if limit < needed as u64 => Err(Error::failure(format!(
            "this job needs {needed} open files and the limit is {limit}; raise it with `ulimit -n`"
        ))),
        _ => Ok(()),
    }
}
