//! The channel between ranks, apart from the measured path: a star of connections to rank 0.
//!
//! The main thread writes its own messages. A watchdog thread does all the reading, exchanges
//! heartbeats, and decides how the job ends. It never calls into a vendor's library.

mod address;
mod admission;
mod blame;
mod exchange;
#[cfg(feature = "unstable-internals")]
pub mod fuzz;
mod hub;
mod link;
mod meeting;
mod protocol;
mod spoke;
#[cfg(test)]
mod tests;
mod watch;

use std::collections::VecDeque;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use blame::list_ranks;
use hub::Hub;
use link::Link;
use protocol::{FRAME_LIMIT, Hello, Note, State};
pub use protocol::{Outcome, Verdict, signal_name};
pub use watch::Alarm;

use crate::model::{Error, Meeting, Phase, Progress, Result};
use crate::sys::process::host_name;

/// Open files that rank 0 needs besides its connections.
const SPARE_FILES: usize = 16;
/// How long a rank 0 that found its port taken listens there for a twin.
const TWIN_PATIENCE: Duration = Duration::from_millis(50);

/// What a rank must know to join its job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Seat {
    pub rank: usize,
    pub world_size: usize,
    pub meeting: Meeting,
    pub timeout: Duration,
}

/// What a rank learns once the job has formed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Membership {
    pub hub_host: String,
    /// Where ranks on other hosts reached rank 0.
    pub hub_address: Option<IpAddr>,
    pub one_host: bool,
}

/// The verdict as one rank has it.
pub struct Ending {
    pub verdict: Verdict,
    /// False where rank 0 was lost, and so has neither saved nor printed this verdict.
    pub from_rank_0: bool,
}

/// All ranks make the same exchanges in the same order. A waiting rank sleeps.
pub struct Control {
    rank: usize,
    timeout: Duration,
    /// On rank 0, to ranks 1 and up; elsewhere, to rank 0.
    links: Vec<Link>,
    progress: Arc<Progress>,
    alarm: Arc<Alarm>,
    mailbox: Mutex<Mailbox>,
    delivered: Condvar,
    membership: OnceLock<Membership>,
}

struct Mailbox {
    /// One for each link.
    inboxes: Vec<VecDeque<Vec<u8>>>,
    /// The inbox that the main thread is asleep on.
    awaited: Option<usize>,
    outcome: Option<Outcome>,
    ended: bool,
}

/// Must run on a thread of its own for exchanges to complete.
pub struct Watchdog {
    control: Arc<Control>,
    hub: Option<Hub>,
}

impl Control {
    /// Connects to rank 0 or, on rank 0, waits for all the others.
    pub fn join(seat: &Seat, progress: Arc<Progress>, alarm: Arc<Alarm>) -> Result<Watchdog, Verdict> {
        let connections = if seat.rank == 0 { seat.world_size } else { 1 };
        admission::allow_open_files(connections + SPARE_FILES).map_err(Verdict::unformed)?;
        let io_failure = |error| Verdict::unformed(Error::failure(format!("cannot join the job: {error}")));
        let control = |links| Arc::new(Self::new(seat, links, progress, Arc::clone(&alarm)));
        let introduce = |socket| {
            let (rank, world_size, token) = (seat.rank, seat.world_size, seat.meeting.token("hello"));
            let link = Link::new(socket, FRAME_LIMIT).map_err(io_failure)?;
            link.tell(&Note::Hello(Hello { token, rank, world_size, host: host_name() }));
            Ok(link)
        };
        if seat.rank > 0 {
            let socket = seat.meeting.dial(seat.timeout, &alarm).map_err(|error| match alarm.signal() {
                Some(signal) => Verdict::interrupted(signal, Phase::Rendezvous, None),
                None => Verdict::unformed(error).blaming(0, None),
            })?;
            return Ok(Watchdog { control: control(vec![introduce(socket)?]), hub: None });
        }
        let (mut links, mut hosts, mut early) = (Vec::new(), vec![host_name()], Vec::new());
        if seat.world_size > 1 {
            // A twin is sought first, as afterwards this rank's own listener would be among those dialled.
            if seat.meeting.is_taken()
                && let Ok(twin) = seat.meeting.dial(TWIN_PATIENCE, &alarm)
            {
                introduce(twin)?;
                let cause = format!("rank 0 was started twice: another is listening {}", seat.meeting);
                return Err(Verdict::unformed(Error::usage(cause)));
            }
            let listener = seat.meeting.listen().map_err(Verdict::unformed)?;
            for member in admission::admit(seat, listener, &alarm)? {
                links.push(member.link);
                hosts.push(member.host);
                early.push(member.early);
            }
        }
        let control = control(links);
        Ok(Watchdog { hub: Some(Hub::new(&control, hosts, early).map_err(io_failure)?), control })
    }

    fn new(seat: &Seat, links: Vec<Link>, progress: Arc<Progress>, alarm: Arc<Alarm>) -> Self {
        let inboxes = vec![VecDeque::new(); links.len()];
        Self {
            rank: seat.rank,
            timeout: seat.timeout,
            links,
            progress,
            alarm,
            mailbox: Mutex::new(Mailbox { inboxes, awaited: None, outcome: None, ended: false }),
            delivered: Condvar::new(),
            membership: OnceLock::new(),
        }
    }

    /// This end of the first connection that does not go over loopback.
    pub fn routable_address(&self) -> Option<IpAddr> {
        self.links.iter().find_map(Link::routable_address)
    }

    pub fn set_membership(&self, membership: Membership) {
        let _ = self.membership.set(membership);
    }

    /// The address on which the other ranks can reach this one: loopback in a one-host job, and
    /// otherwise from GLOO_SOCKET_IFNAME, NCCL_SOCKET_IFNAME or the route to rank 0.
    pub fn data_address(&self) -> Result<IpAddr> {
        let Some(membership) = self.membership.get().filter(|membership| !membership.one_host) else {
            return Ok(Ipv4Addr::LOCALHOST.into());
        };
        // A rank beside rank 0 may have reached it over loopback, and shares its address.
        let routed = if self.rank == 0 { None } else { self.routable_address() };
        address::requested()?.or(routed).or(membership.hub_address).ok_or_else(|| {
            Error::usage("the ranks are on several hosts but met without a network; give --master-ip")
        })
    }

    /// Tells the watchdog how this rank's own work ended.
    pub fn finish(&self, outcome: Outcome) {
        lock(&self.mailbox).outcome = Some(outcome);
        self.alarm.ring();
    }

    fn state(&self) -> State {
        let mailbox = lock(&self.mailbox);
        State {
            snapshot: self.progress.snapshot(),
            waiting: mailbox.awaited.is_some(),
            outcome: self.alarm.signal().map(Outcome::Interrupted).or_else(|| mailbox.outcome.clone()),
        }
    }

    fn tell_all(&self, note: &Note) {
        let frame = note.frame();
        for link in &self.links {
            link.send(&frame);
        }
    }
}

impl Watchdog {
    pub fn control(&self) -> Arc<Control> {
        Arc::clone(&self.control)
    }

    /// Watches until the job ends, then calls `conclude`, which returns the exit code. No other rank
    /// exits before rank 0's `conclude` has had time to save the report.
    pub fn run(self, conclude: impl FnOnce(&Ending) -> u8) -> u8 {
        let control = &self.control;
        let ending = match self.hub {
            Some(hub) => Ending { verdict: hub.watch(control), from_rank_0: true },
            None => spoke::watch(control),
        };
        if control.rank == 0 {
            control.tell_all(&Note::Verdict(ending.verdict.clone()));
        }
        control.end_exchanges();
        if ending.verdict.fault.is_some() {
            control.progress.cancel();
        }
        if control.rank > 0 && ending.verdict.fault.is_none() {
            // The job has not succeeded until rank 0 has saved it.
            return match spoke::await_exit(control, &ending.verdict) {
                Ok(told) => told.unwrap_or(conclude(&ending)),
                Err(_) => conclude(&spoke::without_rank_0(control, blame::Contact::Closed)),
            };
        }
        let code = conclude(&ending);
        if control.rank == 0 {
            control.tell_all(&Note::Exit(code));
        } else if ending.from_rank_0 {
            return spoke::await_exit(control, &ending.verdict).ok().flatten().unwrap_or(code);
        }
        code
    }
}

/// A panic on another thread must not stop the fault from being reported.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
