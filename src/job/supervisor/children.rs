//! The processes of one launch: this program again for each rank, or one mpirun that does the same.

use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use procfs::process::Process;
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open, pidfd_send_signal};

use super::child_config::{ChildConfig, VARIABLE};
use crate::job::deadlines::MPIRUN_GRACE;
use crate::job::launcher::mpirun;
use crate::model::{Error, Result};
use crate::sys::process::{block_in_child, terminate_with_parent};

/// Dropping this kills whatever still runs.
#[derive(Default)]
pub struct Children {
    /// Each child has its rank beside it, or `None` if it is mpirun.
    running: Vec<(Option<usize>, Child)>,
    /// The ranks under mpirun. A descriptor, unlike an id, cannot come to mean another process.
    adopted: Vec<(usize, Pid, OwnedFd)>,
}

pub fn cannot_start(error: std::io::Error) -> Error {
    Error::failure(format!("cannot start the ranks: {error}"))
}

impl Children {
    /// `config.shares` holds a share for each of `ranks`, or nothing.
    pub fn start(config: &ChildConfig, ranks: Range<usize>) -> Result<Self> {
        let program = std::env::current_exe().map_err(cannot_start)?;
        let mut children = Self::default();
        let mut spawn = |rank, mut command: Command, config: &ChildConfig| {
            command.args(std::env::args_os().skip(1)).env(VARIABLE, serde_json::to_string(config)?);
            terminate_with_parent(&mut command);
            command.spawn().map(|child| children.running.push((rank, child)))
        };
        if config.through_mpirun {
            let mut command = mpirun::command(ranks.len())?;
            command.arg(&program).stdin(Stdio::null());
            if config.ignores_hangup {
                // mpirun catches SIGHUP even where it was ignored, but leaves it blocked.
                block_in_child(&mut command, libc::SIGHUP);
            }
            spawn(None, command, config).map_err(cannot_start)?;
            return Ok(children);
        }
        for (local_rank, rank) in ranks.enumerate() {
            let mut command = Command::new(&program);
            command.arg0(std::env::args_os().next().unwrap_or_default());
            let shares = config.shares.get(local_rank).cloned().into_iter().collect();
            let mut config = ChildConfig { shares, ..config.clone() };
            config.join.rank = rank;
            spawn(Some(rank), command, &config).map_err(cannot_start)?;
        }
        Ok(children)
    }

    /// Takes charge of a rank that mpirun started.
    pub fn adopt(&mut self, rank: usize, pid: Pid) {
        self.adopted.extend(pidfd_open(pid, PidfdFlags::empty()).map(|handle| (rank, pid, handle)));
    }

    pub fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    pub fn stopped_ranks(&self) -> Vec<usize> {
        let own = self.running.iter().filter_map(|(rank, child)| Some(((*rank)?, Pid::from_child(child))));
        let ranks = own.chain(self.adopted.iter().map(|&(rank, pid, _)| (rank, pid)));
        let stat = |pid: Pid| Process::new(pid.as_raw_pid())?.stat();
        ranks
            .filter(|&(_, pid)| stat(pid).is_ok_and(|stat| stat.state == 'T'))
            .map(|(rank, _)| rank)
            .collect()
    }

    /// Returns the children that have ended since the last call.
    pub fn reap(&mut self) -> Vec<(Option<usize>, ExitStatus)> {
        let mut ended = Vec::new();
        self.running.retain_mut(|(rank, child)| {
            let status = child.try_wait().ok().flatten();
            ended.extend(status.map(|status| (*rank, status)));
            status.is_none()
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
