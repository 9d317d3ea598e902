//! One control connection. Reads and plain sends never block, so a frozen peer cannot hold up the watchdog.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read};
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Mutex;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use socket2::Socket;

use super::protocol::{Decoder, Message, Notice};
use crate::model::lock;

pub struct Connection {
    socket: Socket,
    unsent: Mutex<VecDeque<u8>>,
    decoder: Mutex<Decoder>,
}

/// The connection has ended, or carried nonsense.
pub struct Closed;

impl Connection {
    pub fn new(socket: Socket, frame_limit: usize) -> std::io::Result<Self> {
        socket.set_nonblocking(true)?;
        // A Unix socket has no such option, and no need of it.
        let _ = socket.set_tcp_nodelay(true);
        Ok(Self { socket, unsent: Mutex::default(), decoder: Mutex::new(Decoder::new(frame_limit)) })
    }

    pub fn set_frame_limit(&self, limit: usize) {
        lock(&self.decoder).limit = limit;
    }

    /// Queues the bytes and sends what the socket will take. Returns whether all has gone. A broken
    /// connection is left for `receive` to report.
    pub fn send(&self, bytes: &[u8]) -> bool {
        let mut unsent = lock(&self.unsent);
        unsent.extend(bytes);
        while !unsent.is_empty() {
            match self.socket.send_with_flags(unsent.as_slices().0, libc::MSG_NOSIGNAL) {
                Ok(count) => drop(unsent.drain(..count)),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => return false,
                Err(_) => break,
            }
        }
        *unsent = VecDeque::new();
        true
    }

    /// Sends the bytes, and waits for the socket to take them while `keep_waiting` says so. It is asked
    /// each time that nothing could be sent for `patience`. Returns whether all has gone.
    pub fn send_waiting(&self, bytes: &[u8], patience: Duration, keep_waiting: impl Fn() -> bool) -> bool {
        let mut sent = self.send(bytes);
        while !sent && (wait_for([self.as_fd()], PollFlags::OUT, patience) || keep_waiting()) {
            sent = self.send(&[]);
        }
        sent
    }

    pub fn tell(&self, notice: &Notice) {
        self.send(&notice.frame());
    }

    /// The next whole message, if one has arrived.
    pub fn receive(&self) -> Result<Option<Message>, Closed> {
        let mut decoder = lock(&self.decoder);
        loop {
            if let Some(message) = decoder.take().map_err(|_| Closed)? {
                return Ok(Some(message));
            }
            let mut bytes = [0; 16 << 10];
            match (&self.socket).read(&mut bytes) {
                Ok(0) => return Err(Closed),
                Ok(count) => decoder.feed(&bytes[..count]),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                Err(_) => return Err(Closed),
            }
        }
    }

    /// Whether the other end is on this host, whichever of its addresses was dialled.
    pub fn is_local(&self) -> bool {
        let ip = |address: std::io::Result<socket2::SockAddr>| Some(address.ok()?.as_socket()?.ip());
        ip(self.socket.local_addr()) == ip(self.socket.peer_addr())
    }

    /// This end's address, unless it is loopback or a Unix socket.
    pub fn routable_address(&self) -> Option<IpAddr> {
        let address = self.socket.local_addr().ok()?.as_socket()?.ip().to_canonical();
        Some(address).filter(|address| !address.is_loopback())
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

pub fn timespec(duration: Duration) -> Timespec {
    Timespec { tv_sec: duration.as_secs().min(3600) as _, tv_nsec: duration.subsec_nanos() as _ }
}

/// Sleeps until one of the descriptors is ready or the time is up. It may wake early. Returns false
/// if the time ran out.
pub fn wait_for<'a>(
    fds: impl IntoIterator<Item = BorrowedFd<'a>>,
    flags: PollFlags,
    longest: Duration,
) -> bool {
    let mut fds: Vec<_> = fds.into_iter().map(|fd| PollFd::from_borrowed_fd(fd, flags)).collect();
    poll(&mut fds, Some(&timespec(longest))) != Ok(0)
}
