//! Version 1 of the PMI wire protocol, in which each request and each reply is a line of `name=value` words.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::model::{Error, Result};

const LONGEST_REPLY: usize = 1 << 16;
const FINALIZE_PATIENCE: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

pub fn share(fd: RawFd, key: &str, value: Option<&str>) -> Result<String> {
    let (socket, inode) = duplicate(fd).ok_or_else(|| Error::failure("a wrapper has closed PMI_FD"))?;
    request(&socket, "init pmi_version=1 pmi_subversion=1", "pmi_version")?;
    super::at_exit(move || finalize(fd, inode));
    let store = request(&socket, "get_my_kvsname", "kvsname")?;
    if let Some(mut value) = value {
        let room: usize = request(&socket, "get_maxes", "vallen_max")?.parse().unwrap_or(usize::MAX);
        while let Some((fewer, _)) = value.rsplit_once(',').filter(|_| value.len() >= room) {
            value = fewer;
        }
        request(&socket, &format!("put kvsname={store} key={key} value={value}"), "cmd")?;
    }
    request(&socket, "barrier_in", "cmd")?;
    request(&socket, &format!("get kvsname={store} key={key}"), "value")
}

/// A copy of the descriptor and its inode, if it is an open socket.
fn duplicate(fd: RawFd) -> Option<(File, u64)> {
    // SAFETY: `fcntl` fails on a number that is not open, and otherwise returns a descriptor that is ours.
    let file = unsafe {
        let copy = libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 0);
        (copy >= 0).then(|| File::from_raw_fd(copy))?
    };
    let inode = file.metadata().ok().filter(|found| found.file_type().is_socket())?.ino();
    Some((file, inode))
}

/// Sends a command, and returns one field of the reply.
fn request(mut socket: &File, command: &str, field: &str) -> Result<String> {
    let broken = |error| Error::failure(format!("PMI_FD failed: {error}"));
    socket.write_all(format!("cmd={command}\n").as_bytes()).map_err(broken)?;
    // Nothing may be read ahead, since MPI will use the socket next.
    let (mut reply, mut byte) = (String::new(), [0]);
    while byte != *b"\n" && reply.len() < LONGEST_REPLY {
        socket.read_exact(&mut byte).map_err(broken)?;
        reply.push(byte[0].into());
    }
    let get = |name| reply.split_whitespace().find_map(|word| word.strip_prefix(name)?.strip_prefix('='));
    let value = get(field).filter(|_| get("rc").is_none_or(|code| code == "0"));
    value.map(str::to_owned).ok_or_else(|| Error::failure(format!("PMI answered {:?}", reply.trim())))
}

/// An MPI library that has finalized has also closed the descriptor.
fn finalize(fd: RawFd, inode: u64) {
    let Some((mut socket, _)) = duplicate(fd).filter(|&(_, found)| found == inode) else { return };
    if socket.write_all(b"cmd=finalize\n").is_ok()
        && poll(&mut [PollFd::new(&socket, PollFlags::IN)], Some(&FINALIZE_PATIENCE)) == Ok(1)
    {
        let _ = socket.read(&mut [0; 256]);
    }
}
