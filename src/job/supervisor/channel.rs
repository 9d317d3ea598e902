//! What ranks tell the parent that started them, each over one Unix socket.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::mem::{replace, take};
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::Mutex;
use std::time::Instant;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use crate::job::control::{Closed, Connection, Ending, FRAME_LIMIT, Message, Poller, Waker, data_frame};
use crate::job::deadlines::PARENT_PATIENCE;
use crate::model::{Phase, Progress, Report, lock};

#[derive(Serialize, Deserialize)]
enum ChildMessage<R> {
    Started {
        rank: usize,
    },
    /// Rank 0's report, without the results and skipped cases of earlier checkpoints.
    Checkpoint(R),
    /// From rank 0, this also means that the report is saved.
    Ended(Ending),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ParentAddress {
    /// The name of an abstract Unix socket.
    socket: String,
    /// A file in the parent's memory, in which a rank can note its phase without waking the parent.
    stage_file: String,
}

/// A rank's end of the channel.
pub struct Parent {
    connection: Connection,
    /// The numbers of results and of skipped cases that have been sent.
    sent: Mutex<(usize, usize)>,
}

impl ParentAddress {
    pub fn connect(&self, rank: usize) -> io::Result<Parent> {
        let stream = UnixStream::connect_addr(&SocketAddr::from_abstract_name(&self.socket)?)?;
        let parent = Parent { connection: Connection::new(stream.into(), 0)?, sent: Mutex::default() };
        parent.send(&ChildMessage::Started { rank }, false);
        Ok(parent)
    }

    /// Keeps the rank's phase and case where the parent will find them, even if the rank is killed.
    pub fn publish_stages(&self, progress: &Progress) {
        let Ok(file) = File::options().write(true).open(&self.stage_file) else { return };
        progress.on_enter(move |phase, case| {
            let _ = file.write_all_at(format!("{}\n", serde_json::json!([phase, case])).as_bytes(), 0);
        });
    }
}

impl Parent {
    pub fn checkpoint(&self, report: &mut Report) {
        fn keep_new<T: Clone>(all: &mut Vec<T>, sent: usize) -> Vec<T> {
            replace(all, all.get(sent..).unwrap_or_default().to_vec())
        }
        let mut sent = lock(&self.sent);
        let whole = (keep_new(&mut report.results, sent.0), keep_new(&mut report.skipped, sent.1));
        self.send(&ChildMessage::Checkpoint(report), false);
        *sent = (whole.0.len(), whole.1.len());
        (report.results, report.skipped) = whole;
    }

    /// Waits for a parent that is behind, which would otherwise take this rank's exit for a death.
    pub fn ended(&self, ending: Ending) {
        self.send(&ChildMessage::Ended(ending), true);
    }

    /// What a stopped parent does not take stays queued for the next send.
    fn send(&self, message: &ChildMessage<&Report>, must_arrive: bool) {
        let bytes = serde_json::to_vec(message).expect("a message is plain data");
        if bytes.len() <= FRAME_LIMIT {
            self.connection.send_waiting(&data_frame(&bytes), PARENT_PATIENCE, || must_arrive);
        }
    }
}

pub enum Received {
    Started(usize, Pid),
    Ended(usize, Ending),
    Disconnected(usize),
}

/// The parent's end of the channel, for one launch.
pub struct Inbox {
    pub address: ParentAddress,
    /// Rank 0's report so far.
    pub report: Report,
    pub rank_0: Option<Pid>,
    listener: UnixListener,
    _stage_file: std::os::fd::OwnedFd,
    readable: Poller,
    /// This second set keeps the order in which connections closed, whatever they had sent before.
    hangups: Poller,
    /// The connections are numbered in order of arrival, and are `None` once closed.
    connections: Vec<Option<(Connection, Pid)>>,
    rank_of_connection: BTreeMap<usize, usize>,
}

impl Inbox {
    pub fn open(report: Report, waker: &Waker) -> io::Result<Self> {
        let socket = format!("collbench-parent-{:016x}", fastrand::u64(..));
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&socket)?)?;
        listener.set_nonblocking(true)?;
        let (readable, hangups) = (Poller::new(waker)?, Poller::new(waker)?);
        readable.add(&listener, Poller::UNNUMBERED)?;
        let file = memfd_create("collbench-stage", MemfdFlags::CLOEXEC)?;
        let stage_file = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
        Ok(Self {
            address: ParentAddress { socket, stage_file },
            report,
            rank_0: None,
            listener,
            _stage_file: file,
            readable,
            hangups,
            connections: Vec::new(),
            rank_of_connection: BTreeMap::new(),
        })
    }

    /// The phase and case that the lowest of this parent's ranks entered last.
    pub fn stage(&self) -> (Phase, Option<String>) {
        let text = std::fs::read(&self.address.stage_file).unwrap_or_default();
        let line = text.split(|&byte| byte == b'\n').next().unwrap_or_default();
        serde_json::from_slice(line).unwrap_or((Phase::Rendezvous, None))
    }

    pub fn wait(&self, until: Instant) {
        self.readable.wait(until);
    }

    /// Returns all that has arrived. Disconnections come last, in the order in which they happened.
    pub fn receive(&mut self) -> Vec<Received> {
        while let Ok((stream, _)) = self.listener.accept() {
            let _ = self.admit(stream);
        }
        let (mut received, mut closed) = (Vec::new(), Vec::new());
        while let ready @ [_, ..] = &self.readable.wait(Instant::now())[..] {
            for &number in ready {
                if self.read(number, &mut received).is_err() {
                    closed.extend(self.hangups.wait(Instant::now()));
                    self.connections[number] = None;
                }
            }
        }
        let ranks = closed.iter().filter_map(|number| self.rank_of_connection.get(number));
        received.extend(ranks.map(|&rank| Received::Disconnected(rank)));
        received
    }

    fn admit(&mut self, stream: UnixStream) -> io::Result<()> {
        let sender = rustix::net::sockopt::socket_peercred(&stream)?;
        if sender.uid == rustix::process::geteuid() {
            let connection = Connection::new(stream.into(), FRAME_LIMIT)?;
            self.readable.add(&connection, self.connections.len())?;
            self.hangups.add_hangup(&connection, self.connections.len())?;
            self.connections.push(Some((connection, sender.pid)));
        }
        Ok(())
    }

    fn read(&mut self, number: usize, received: &mut Vec<Received>) -> Result<(), Closed> {
        let (connection, pid) = self.connections[number].as_ref().ok_or(Closed)?;
        while let Some(Message::Data(bytes)) = connection.receive()? {
            match serde_json::from_slice::<ChildMessage<Report>>(&bytes) {
                Ok(ChildMessage::Started { rank }) => {
                    self.rank_of_connection.insert(number, rank);
                    self.rank_0 = self.rank_0.or((rank == 0).then_some(*pid));
                    received.push(Received::Started(rank, *pid));
                }
                Ok(ChildMessage::Checkpoint(mut newer)) => {
                    self.report.results.append(&mut newer.results);
                    self.report.skipped.append(&mut newer.skipped);
                    let (results, skipped) = (take(&mut self.report.results), take(&mut self.report.skipped));
                    self.report = Report { results, skipped, ..newer };
                }
                Ok(ChildMessage::Ended(ending)) => {
                    let rank = *self.rank_of_connection.get(&number).ok_or(Closed)?;
                    received.push(Received::Ended(rank, ending));
                }
                Err(_) => {}
            }
        }
        Ok(())
    }
}
