//! The channel between ranks, apart from the measured path: a star of connections to rank 0.
//!
//! The main thread writes its own messages. A watchdog thread does all the reading, exchanges
//! heartbeats, and decides how the job ends. It never calls into a vendor's library.

mod address;
mod admission;
mod blame;
mod connection;
mod exchange;
#[cfg(feature = "unstable-internals")]
pub mod fuzz;
mod hub;
mod protocol;
mod rendezvous;
mod spoke;
#[cfg(test)]
mod tests;
mod watch;

use std::collections::VecDeque;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, Condvar, Mutex, OnceLock, mpsc};
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(super) use admission::allow_open_files;
pub(super) use connection::{Closed, Connection};
use hub::Hub;
pub(super) use protocol::{Ending, FRAME_LIMIT, Message, Outcome, data_frame};
use protocol::{Hello, Notice, State};
pub use rendezvous::{Rendezvous, own_addresses};
pub(super) use watch::{Poller, Waker};

use super::deadlines::{DUPLICATE_SEARCH, PAUSE_CHECK};
use super::output_is_paused;
use crate::model::{Error, Phase, Progress, Result, lock};
use crate::sys::process::host_name;

/// What a rank must know to join its job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JoinConfig {
    pub rank: usize,
    pub world_size: usize,
    pub rendezvous: Rendezvous,
    pub timeout: Duration,
}

/// What a rank learns once the job has formed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HubInfo {
    pub hub_host: String,
    /// The address at which ranks on other hosts reached rank 0.
    pub hub_address: Option<IpAddr>,
    pub one_host: bool,
}

/// All ranks make the same exchanges in the same order. A waiting rank sleeps.
pub struct Control {
    rank: usize,
    timeout: Duration,
    /// Rank 0 has one to each other rank, in order. The others have one, to rank 0.
    connections: Vec<Connection>,
    progress: Arc<Progress>,
    waker: Arc<Waker>,
    mailbox: Mutex<Mailbox>,
    delivered: Condvar,
    hub_info: OnceLock<HubInfo>,
}

struct Mailbox {
    /// Each connection has an inbox.
    inboxes: Vec<VecDeque<Vec<u8>>>,
    /// The inbox that the main thread is asleep on.
    awaited: Option<usize>,
    outcome: Option<Outcome>,
    ended: bool,
}

/// The watchdog must run on a thread of its own for exchanges to complete.
pub struct Watchdog {
    control: Arc<Control>,
    hub: Option<Hub>,
}

impl Control {
    /// Connects to rank 0 or, on rank 0, waits for all the others.
    pub fn join(config: &JoinConfig, progress: Arc<Progress>, waker: Arc<Waker>) -> Result<Watchdog, Ending> {
        let connections = if config.rank == 0 { config.world_size } else { 1 };
        allow_open_files(connections).map_err(Ending::unformed)?;
        let io_failure = |error| Ending::unformed(Error::failure(format!("cannot join the job: {error}")));
        let control = |connections| Arc::new(Self::new(config, connections, progress, Arc::clone(&waker)));
        let introduce = |socket| {
            let (rank, world_size, token) =
                (config.rank, config.world_size, config.rendezvous.token("hello"));
            let connection = Connection::new(socket, FRAME_LIMIT).map_err(io_failure)?;
            connection.tell(&Notice::Hello(Hello { token, rank, world_size, host: host_name() }));
            Ok(connection)
        };
        if config.rank > 0 {
            let socket =
                config.rendezvous.dial(config.timeout, &waker).map_err(|error| match waker.signal() {
                    Some(signal) => Ending::interrupted(signal, Phase::Rendezvous, None),
                    None => Ending::unformed(error).blaming(0, None),
                })?;
            return Ok(Watchdog { control: control(vec![introduce(socket)?]), hub: None });
        }
        let (mut connections, mut hosts, mut early) = (Vec::new(), vec![host_name()], Vec::new());
        if config.world_size > 1 {
            // A second rank 0 is sought before listening, or this rank would dial itself.
            if config.rendezvous.is_taken()
                && let Ok(other) = config.rendezvous.dial(DUPLICATE_SEARCH, &waker)
            {
                introduce(other)?;
                let cause = format!("rank 0 was started twice: another is listening {}", config.rendezvous);
                return Err(Ending::unformed(Error::usage(cause)));
            }
            let listener = config.rendezvous.listen().map_err(Ending::unformed)?;
            for member in admission::admit(config, listener, &waker)? {
                connections.push(member.connection);
                hosts.push(member.host);
                early.push(member.early);
            }
        }
        let control = control(connections);
        Ok(Watchdog { hub: Some(Hub::new(&control, hosts, early).map_err(io_failure)?), control })
    }

    /// The control of a job with one rank.
    #[cfg(test)]
    pub fn alone() -> Arc<Self> {
        let rendezvous = Rendezvous::on_this_host(String::new());
        let config = JoinConfig { rank: 0, world_size: 1, rendezvous, timeout: Duration::from_secs(60) };
        Arc::new(Self::new(&config, Vec::new(), Arc::default(), Arc::new(Waker::new().unwrap())))
    }

    fn new(
        config: &JoinConfig,
        connections: Vec<Connection>,
        progress: Arc<Progress>,
        waker: Arc<Waker>,
    ) -> Self {
        let inboxes = vec![VecDeque::new(); connections.len()];
        Self {
            rank: config.rank,
            timeout: config.timeout,
            connections,
            progress,
            waker,
            mailbox: Mutex::new(Mailbox { inboxes, awaited: None, outcome: None, ended: false }),
            delivered: Condvar::new(),
            hub_info: OnceLock::new(),
        }
    }

    /// This end of the first connection to another host, or else of one that does not go over loopback.
    pub fn routable_address(&self) -> Option<IpAddr> {
        let remote = self.connections.iter().filter(|connection| !connection.is_local());
        remote.chain(&self.connections).find_map(Connection::routable_address)
    }

    pub fn set_hub_info(&self, hub_info: HubInfo) {
        let _ = self.hub_info.set(hub_info);
    }

    /// The address on which the other ranks can reach this one: loopback in a one-host job, and
    /// otherwise from GLOO_SOCKET_IFNAME, NCCL_SOCKET_IFNAME or the route to rank 0.
    pub fn data_address(&self) -> Result<IpAddr> {
        let Some(hub_info) = self.hub_info.get().filter(|hub_info| !hub_info.one_host) else {
            return Ok(Ipv4Addr::LOCALHOST.into());
        };
        // A rank beside rank 0 may have reached it over loopback or a bridge, and shares its address.
        let routed =
            if self.rank == 0 || self.connections[0].is_local() { None } else { self.routable_address() };
        address::requested()?.or(routed).or(hub_info.hub_address).ok_or_else(|| {
            Error::usage("the ranks are on several hosts but met without a network; give --master-ip")
        })
    }

    /// Tells the watchdog how this rank's own work ended.
    pub fn finish(&self, outcome: Outcome) {
        lock(&self.mailbox).outcome = Some(outcome);
        self.waker.wake();
    }

    fn state(&self) -> State {
        // Waiting for a reader is no stall, whichever thread or library is the one that is writing.
        if output_is_paused() {
            self.progress.tick();
        }
        let mailbox = lock(&self.mailbox);
        State {
            allowance: self.progress.allowance(self.timeout),
            snapshot: self.progress.snapshot(),
            location: self.progress.location(),
            waiting: mailbox.awaited.is_some(),
            outcome: self.waker.signal().map(Outcome::Interrupted).or_else(|| mailbox.outcome.clone()),
        }
    }

    /// Were the others to exit while rank 0 waits for its reader, a launcher would kill it and its output.
    fn holding_others_during_pauses<T>(&self, print: impl FnOnce() -> T) -> T {
        std::thread::scope(|scope| {
            let (_printing, finished) = mpsc::channel::<()>();
            scope.spawn(move || {
                while finished.recv_timeout(PAUSE_CHECK) == Err(mpsc::RecvTimeoutError::Timeout) {
                    if output_is_paused() {
                        self.tell_all(&Notice::Paused);
                    }
                }
            });
            print()
        })
    }

    fn tell_all(&self, notice: &Notice) {
        let frame = notice.frame();
        for connection in &self.connections {
            connection.send(&frame);
        }
    }
}

impl Watchdog {
    pub fn control(&self) -> Arc<Control> {
        Arc::clone(&self.control)
    }

    /// Watches until the job ends, then calls `conclude`, which returns the exit code. Its flag is
    /// false if rank 0 was lost, and so has neither saved nor printed the ending. No other rank exits
    /// before rank 0's `conclude` has had time to save the report.
    pub fn run(self, conclude: impl FnOnce(&Ending, bool) -> u8) -> u8 {
        let control = &self.control;
        let (ending, from_rank_0) = match self.hub {
            Some(hub) => (hub.watch(control), true),
            None => spoke::watch(control),
        };
        if control.rank == 0 {
            control.tell_all(&Notice::Ending(ending.clone()));
        }
        control.end_exchanges();
        if ending.fault.is_some() {
            control.progress.cancel();
        }
        if control.rank > 0 && ending.fault.is_none() {
            // The job has not succeeded until rank 0 has saved it.
            return match spoke::await_exit(control, &ending) {
                Ok(told) => told.unwrap_or(conclude(&ending, true)),
                Err(_) => conclude(&spoke::without_rank_0(control, blame::Contact::Closed), false),
            };
        }
        if control.rank == 0 {
            let code = control.holding_others_during_pauses(|| conclude(&ending, true));
            control.tell_all(&Notice::Exit(code));
            return code;
        }
        let code = conclude(&ending, from_rank_0);
        if from_rank_0 {
            return spoke::await_exit(control, &ending).ok().flatten().unwrap_or(code);
        }
        code
    }
}
