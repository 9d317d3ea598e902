//! The processes of one launch: this program again for each rank, or one mpirun that does the same.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::buffer::spare_capacity;
use rustix::event::{Timespec, epoll};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open, pidfd_send_signal};

use super::notes::{BRIEF_VARIABLE, Brief};
use crate::job::control::{Seat, signal_name};
use crate::job::launcher::mpirun;
use crate::model::{Error, Result};
use crate::sys::process::terminate_with_parent;

/// The time that mpirun gets to remove its files once its ranks are dead.
const MPIRUN_GRACE: Duration = Duration::from_millis(500);

/// Dropping this kills whatever still runs.
#[derive(Default)]
pub struct Children {
    /// With each one's rank, or none for mpirun.
    running: Vec<(Option<usize>, Child)>,
    /// The ranks under mpirun. A descriptor, unlike an id, cannot come to mean another process.
    adopted: Vec<(usize, u32, OwnedFd)>,
    /// An epoll set of their lines, which keeps the order in which they closed.
    hangups: Option<OwnedFd>,
    lines: Vec<UnixStream>,
}

impl Children {
    /// `brief.shares` holds a share for each of `ranks`, or nothing.
    pub fn start(brief: &Brief, ranks: std::ops::Range<usize>) -> Result<Self> {
        let cannot_start = |error| Error::failure(format!("cannot start the ranks: {error}"));
        let program = std::env::current_exe().map_err(cannot_start)?;
        let mut children = Self::default();
        let mut spawn = |rank, mut command: Command, brief: &Brief| {
            command.args(std::env::args_os().skip(1)).env(BRIEF_VARIABLE, serde_json::to_string(brief)?);
            terminate_with_parent(&mut command);
            command.spawn().map(|child| children.running.push((rank, child)))
        };
        if brief.through_mpirun {
            let mut command = mpirun::command(ranks.len())?;
            command.arg(&program).stdin(Stdio::null());
            spawn(None, command, brief).map_err(cannot_start)?;
            children.hangups = epoll::create(epoll::CreateFlags::CLOEXEC).ok();
            return Ok(children);
        }
        for (local_rank, rank) in ranks.enumerate() {
            let mut command = Command::new(&program);
            command.arg0(std::env::args_os().next().unwrap_or_default());
            let shares = brief.shares.get(local_rank).cloned().into_iter().collect();
            let brief = Brief { seat: Seat { rank, ..brief.seat.clone() }, shares, ..brief.clone() };
            spawn(Some(rank), command, &brief).map_err(cannot_start)?;
        }
        Ok(children)
    }

    pub fn adopt(&mut self, rank: usize, pid: Pid, line: UnixStream) {
        let handle = pidfd_open(pid, PidfdFlags::empty()).ok();
        self.adopted.extend(handle.map(|handle| (rank, pid.as_raw_pid() as u32, handle)));
        if let Some(hangups) = &self.hangups {
            let _ =
                epoll::add(hangups, &line, epoll::EventData::new_u64(rank as u64), epoll::EventFlags::HUP);
        }
        self.lines.push(line);
    }

    /// The first of mpirun's ranks to have ended. mpirun answers one death by killing the rest.
    pub fn first_casualty(&self) -> Option<usize> {
        let mut first = Vec::with_capacity(1);
        epoll::wait(self.hangups.as_ref()?, spare_capacity(&mut first), Some(&Timespec::default())).ok()?;
        Some({ first.first()?.data }.u64() as usize)
    }

    pub fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    /// Each rank that may still be running, with its process id.
    pub fn ranks(&self) -> impl Iterator<Item = (usize, u32)> {
        let direct = self.running.iter().filter_map(|(rank, child)| Some(((*rank)?, child.id())));
        direct.chain(self.adopted.iter().map(|&(rank, pid, _)| (rank, pid)))
    }

    /// Those that have ended since the last call.
    pub fn reap(&mut self) -> Vec<(Option<usize>, ExitStatus)> {
        let mut ended = Vec::new();
        self.running.retain_mut(|(rank, child)| match child.try_wait() {
            Ok(Some(status)) => {
                ended.push((*rank, status));
                false
            }
            _ => true,
        });
        ended
    }

    /// Signals the ranks that are `chosen`, but not mpirun.
    pub fn signal(&self, signal: Signal, chosen: impl Fn(usize) -> bool) {
        for (_, child) in self.running.iter().filter(|(rank, _)| rank.is_some_and(&chosen)) {
            let _ = kill_process(Pid::from_child(child), signal);
        }
        for (.., handle) in self.adopted.iter().filter(|(rank, ..)| chosen(*rank)) {
            let _ = pidfd_send_signal(handle, signal);
        }
    }
}

impl Drop for Children {
    fn drop(&mut self) {
        self.signal(Signal::KILL, |_| true);
        for (rank, child) in &mut self.running {
            if rank.is_none() {
                let _ = kill_process(Pid::from_child(child), Signal::TERM);
                let deadline = Instant::now() + MPIRUN_GRACE;
                while matches!(child.try_wait(), Ok(None)) && Instant::now() < deadline {
                    std::thread::sleep(Duration::from_millis(5));
                }
                let _ = child.kill();
            }
            let _ = child.wait();
        }
    }
}

pub fn is_stopped(pid: u32) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    status.contains("State:\tT")
}

/// As in `was killed by SIGKILL`.
pub fn describe(status: ExitStatus) -> String {
    match status.signal() {
        Some(signal) => format!("was killed by {}", signal_name(signal)),
        None => format!("exited with code {}", status.code().unwrap_or_default()),
    }
}
