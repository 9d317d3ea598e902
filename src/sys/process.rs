//! Facts about this process and its host, and the calls for them that have no safe wrapper.

use std::mem::{MaybeUninit, size_of};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{SystemTime, UNIX_EPOCH};

use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};

/// Has the kernel send the child SIGTERM when the thread that spawns it ends, however it ends.
pub fn terminate_with_parent(command: &mut Command) {
    let parent = getpid();
    let arm = move || {
        set_parent_process_death_signal(Some(Signal::TERM))?;
        if getppid() == Some(parent) { Ok(()) } else { Err(rustix::io::Errno::SRCH.into()) }
    };
    // SAFETY: the closure makes two system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(arm) };
}

/// Starts the child with this signal blocked, so that no handler that it installs will run.
pub fn block_in_child(command: &mut Command, signal: i32) {
    let block = move || {
        let mut set = MaybeUninit::<libc::sigset_t>::zeroed();
        // SAFETY: zeros are an empty set, and a null old set is allowed.
        unsafe {
            libc::sigaddset(set.as_mut_ptr(), signal);
            libc::sigprocmask(libc::SIG_BLOCK, set.as_ptr(), std::ptr::null_mut());
        }
        Ok(())
    };
    // SAFETY: both calls are async-signal-safe, and the closure neither allocates nor takes a lock.
    unsafe { command.pre_exec(block) };
}

pub fn ignore(signal: i32) {
    // SAFETY: ignoring a signal installs no handler.
    unsafe { libc::signal(signal, libc::SIG_IGN) };
}

/// Ends the process without running exit handlers, which may wait for a thread that is stuck.
pub fn exit_now(code: u8) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(code.into()) }
}

/// Whether the signal is being ignored, as SIGHUP is under `nohup`.
pub fn is_ignored(signal: i32) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: a null new action only reads the current one into `action`, for which zeros are valid.
    unsafe {
        libc::sigaction(signal, std::ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

/// Whether the other host has stopped acknowledging this TCP connection. The kernel of a frozen
/// process still does, which tells it from a cut link.
pub fn is_retransmitting(socket: impl AsFd) -> bool {
    let mut info = MaybeUninit::<libc::tcp_info>::zeroed();
    let mut length = size_of::<libc::tcp_info>() as libc::socklen_t;
    let fd = socket.as_fd().as_raw_fd();
    // SAFETY: the kernel writes at most `length` bytes of `info`, for which zeros are valid.
    let info = unsafe {
        libc::getsockopt(fd, libc::IPPROTO_TCP, libc::TCP_INFO, info.as_mut_ptr().cast(), &mut length);
        info.assume_init()
    };
    // With no route at all nothing is sent, and the kernel counts probes in place of retransmissions.
    info.tcpi_retransmits > 0 || info.tcpi_probes > 0 || (info.tcpi_backoff > 0 && info.tcpi_unacked > 0)
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// The same in every container and namespace on one running kernel.
pub fn machine_id() -> String {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_else(|_| host_name())
}

pub fn unix_ms() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64() * 1e3
}
