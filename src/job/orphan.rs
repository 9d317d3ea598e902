//! Ends a job whose launcher was killed. Open MPI and torchrun would leave its ranks running.

use procfs::process::Process;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::signals;

/// Each is set by a launcher that stays for the whole job. A shell that sets `RANK` by hand need not.
const LAUNCHERS_VARIABLES: &[&str] =
    &["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "PALS_RANKID", "TORCHELASTIC_RUN_ID"];

pub fn end_with_launcher() {
    let Some(launcher) = launcher().and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok()) else { return };
    std::thread::spawn(move || {
        if retry_on_intr(|| poll(&mut [PollFd::new(&launcher, PollFlags::IN)], None)).is_ok() {
            signals::terminate_self();
        }
    });
}

/// The nearest ancestor that lacks the launcher's variable. Those between are wrapper scripts.
fn launcher() -> Option<Pid> {
    let variable = LAUNCHERS_VARIABLES.iter().find(|name| std::env::var_os(name).is_some())?;
    let parent = |process: &Process| Process::new(process.stat().ok()?.ppid).ok();
    let has_it =
        |process: &Process| process.environ().is_ok_and(|all| all.keys().any(|name| name == variable));
    let mut ancestors = std::iter::successors(parent(&Process::myself().ok()?), parent);
    Pid::from_raw(ancestors.find(|process| !has_it(process))?.pid)
}
