//! How the other ranks find rank 0.
//!
//! Rank 0 speaks first, with a greeting made from the job's key. A rank can therefore try every
//! place where rank 0 might be at once, without sending a byte to anything else that listens there.

use std::io::{ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use serde::{Deserialize, Serialize};
use socket2::{SockAddr, Socket, Type};
use tempfile::NamedTempFile;

use super::connection::wait_for;
use super::watch::Waker;
use crate::job::deadlines::{LOOKUP_PERIOD, NAME_HEAD_START, REDIAL_AFTER};
use crate::model::{Error, Result, stable_hash};
use crate::sys::environment;

/// These ports lie below the kernel's ephemeral range.
const DERIVED_PORTS: std::ops::Range<u64> = 20_000..29_000;
const DERIVED_PORT_COUNT: u64 = 4;
const GREETING_BYTES: usize = 16;

/// Where the ranks of a job look for rank 0.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rendezvous {
    /// Every rank knows this beforehand. It tells this job from others.
    pub key: String,
    /// Names or addresses of rank 0's host.
    pub hosts: Vec<String>,
    /// This port is tried before those that are derived from the key.
    pub port: Option<u16>,
    /// Where `hosts` is a guess, rank 0 leaves its addresses in this folder if the guess is wrong.
    pub shared_folder: Option<PathBuf>,
}

pub struct Listener {
    pub socket: Socket,
    _address_file: Option<NamedTempFile>,
}

impl Rendezvous {
    pub fn on_this_host(key: String) -> Self {
        Self { key, hosts: Vec::new(), port: None, shared_folder: None }
    }

    /// Such ranks meet on an abstract Unix socket, which leaves no file and takes no port.
    pub fn is_on_this_host(&self) -> bool {
        self.hosts.is_empty() && self.shared_folder.is_none()
    }

    pub(super) fn token(&self, purpose: &str) -> u64 {
        stable_hash(self.key.bytes().chain(purpose.bytes()))
    }

    pub(super) fn greeting(&self) -> Vec<u8> {
        [*b"collbnch", self.token("greeting").to_le_bytes()].concat()
    }

    pub fn name(&self) -> String {
        format!("collbench-{:016x}", self.token("name"))
    }

    fn unix_address(&self) -> SockAddr {
        SockAddr::unix(format!("\0{}", self.name())).expect("the name is short")
    }

    fn ports(&self) -> Vec<u16> {
        let span = DERIVED_PORTS.end - DERIVED_PORTS.start;
        let derive = |index| (DERIVED_PORTS.start + self.token(&format!("{index} port")) % span) as u16;
        self.port.into_iter().chain((0..DERIVED_PORT_COUNT).map(derive)).collect()
    }

    /// The addresses to listen on, best first. A name may resolve to loopback here and to a real
    /// address elsewhere, so only a literal address narrows the choice.
    fn interfaces(&self) -> Vec<IpAddr> {
        let all = [Ipv6Addr::UNSPECIFIED.into(), Ipv4Addr::UNSPECIFIED.into()];
        let literal = match self.hosts.as_slice() {
            [host] if self.shared_folder.is_none() => literal_address(host),
            _ => None,
        };
        match literal {
            Some(address) if address.is_loopback() => vec![address],
            _ => literal.into_iter().chain(all).collect(),
        }
    }

    /// Whether something already listens at rank 0's first choice of address.
    pub(super) fn is_taken(&self) -> bool {
        let first_choice = match self.is_on_this_host() {
            true => self.unix_address(),
            false => SocketAddr::new(self.interfaces()[0], self.ports()[0]).into(),
        };
        bind(&first_choice).is_err_and(|error| error.kind() == ErrorKind::AddrInUse)
    }

    pub(super) fn listen(&self) -> Result<Listener> {
        let failed = |error| Error::failure(format!("rank 0 cannot listen {self}: {error}"));
        if self.is_on_this_host() {
            let socket = listen_at(&self.unix_address()).map_err(failed)?;
            return Ok(Listener { socket, _address_file: None });
        }
        let mut last_error = ErrorKind::AddrInUse.into();
        for port in self.ports() {
            for interface in self.interfaces() {
                match listen_at(&SocketAddr::new(interface, port).into()) {
                    Ok(socket) => return Ok(Listener { socket, _address_file: self.write_address_file() }),
                    Err(error) => last_error = error,
                }
                if last_error.kind() == ErrorKind::AddrInUse {
                    break;
                }
            }
        }
        Err(failed(last_error))
    }

    fn write_address_file(&self) -> Option<NamedTempFile> {
        let folder = self.shared_folder.as_ref()?;
        let own = own_addresses();
        // Every guess must be an address of ours. A name may not resolve on the other hosts, and one address
        // proves nothing, because a bridge such as docker0 has the same on all of them.
        let is_ours = |host: &String| literal_address(host).is_some_and(|address| own.contains(&address));
        if !self.hosts.is_empty() && self.hosts.iter().all(is_ours) {
            return None;
        }
        let name = format!(".{}", self.name());
        let mut file = tempfile::Builder::new().prefix(&name).rand_bytes(0).tempfile_in(folder).ok()?;
        let lines: String = own.iter().map(|address| format!("{address}\n")).collect();
        file.write_all(lines.as_bytes()).and_then(|()| file.as_file().sync_all()).ok()?;
        Some(file)
    }

    fn read_address_file(&self) -> Vec<IpAddr> {
        let Some(folder) = &self.shared_folder else { return Vec::new() };
        // Opening the folder makes NFS forget that the file was missing.
        drop(std::fs::read_dir(folder));
        let text = std::fs::read_to_string(folder.join(format!(".{}", self.name()))).unwrap_or_default();
        text.lines().filter_map(|line| line.parse().ok()).collect()
    }

    /// Looks names up again and again, since a pod's name appears only once it runs. A thread does
    /// it, because a lookup has no deadline.
    fn look_up(&self) -> mpsc::Receiver<Vec<IpAddr>> {
        let (sender, receiver) = mpsc::channel();
        let rendezvous = self.clone();
        let round = move || {
            // An empty message finds out whether the answer is still wanted, because a lookup must not
            // start once a backend's library could be changing the environment.
            sender.send(Vec::new()).ok()?;
            let names = rendezvous.hosts.iter().filter(|host| literal_address(host).is_none());
            let resolved = names.flat_map(|name| (name.as_str(), 0).to_socket_addrs()).flatten();
            sender
                .send(resolved.map(|address| address.ip()).chain(rendezvous.read_address_file()).collect())
                .ok()
        };
        if !self.is_on_this_host() {
            std::thread::spawn(move || {
                while environment::while_unchanged(&round).is_some() {
                    std::thread::sleep(LOOKUP_PERIOD);
                }
            });
        }
        receiver
    }

    /// A connection on which rank 0 has greeted us, unless the time ran out or a signal came first.
    pub(super) fn dial(&self, patience: Duration, waker: &Waker) -> Result<Socket> {
        let (greeting, found, ports) = (self.greeting(), self.look_up(), self.ports());
        let literals: Vec<_> = self.hosts.iter().filter_map(|host| literal_address(host)).collect();
        // Measured traffic follows this connection, and a host's name says which of its networks is meant.
        let head_start = if literals.len() < self.hosts.len() { NAME_HEAD_START } else { Duration::ZERO };
        let local = self.is_on_this_host().then(|| Attempt { address: self.unix_address(), pending: None });
        let (mut attempts, mut waited) = (Vec::from_iter(local), Duration::ZERO);
        while waited < patience && waker.signal().is_none() {
            let started = Instant::now();
            let ips =
                found.try_iter().flatten().chain(literals.iter().copied().filter(|_| waited >= head_start));
            for address in ips.flat_map(|ip| ports.iter().map(move |&port| SocketAddr::new(ip, port).into()))
            {
                if attempts.iter().all(|attempt| attempt.address != address) {
                    attempts.push(Attempt { address, pending: None });
                }
            }
            attempts.iter_mut().for_each(Attempt::dial);
            // The pauses are short at first, for ranks that start together, and grow for those that do not.
            let until = Instant::now() + (waited / 8).clamp(Duration::from_micros(300), LOOKUP_PERIOD);
            while waker.signal().is_none() {
                if let Some(socket) = attempts.iter_mut().find_map(|attempt| attempt.greeted(&greeting)) {
                    return Ok(socket);
                }
                let Some(left) = until.checked_duration_since(Instant::now()) else { break };
                let sockets =
                    attempts.iter().filter_map(|attempt| Some(attempt.pending.as_ref()?.socket.as_fd()));
                wait_for(sockets.chain([waker.as_fd()]), PollFlags::IN, left);
            }
            // A longer round means that this process was stopped, as by Ctrl-Z, and so were the others.
            waited += started.elapsed().min(2 * LOOKUP_PERIOD);
        }
        let remedy = match () {
            () if self.is_on_this_host() => "it never started, has died or is frozen",
            () if self.shared_folder.is_some() => "if it is running, give its host with --master-ip",
            () if attempts.is_empty() => "that name does not resolve; give an address with --master-ip",
            () => {
                "check that it started, that --master-ip names its host, and that no firewall is in the way"
            }
        };
        let patience = humantime::format_duration(patience);
        Err(Error::failure(format!("rank 0 did not answer {self} within {patience}: {remedy}")))
    }
}

impl std::fmt::Display for Rendezvous {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.is_on_this_host() {
            return f.write_str("on this host");
        }
        let file = self
            .shared_folder
            .iter()
            .map(|folder| format!("the host that is named in {}/.{}", folder.display(), self.name()));
        let places: Vec<_> = self.hosts.iter().cloned().chain(file).collect();
        write!(f, "on port {} of {}", self.ports()[0], places.join(" or "))
    }
}

/// One place where rank 0 might be.
struct Attempt {
    address: SockAddr,
    pending: Option<PendingConnect>,
}

struct PendingConnect {
    socket: Socket,
    started: Instant,
    heard: Vec<u8>,
}

impl Attempt {
    fn dial(&mut self) {
        if self.pending.as_ref().is_some_and(|pending| pending.started.elapsed() < REDIAL_AFTER) {
            return;
        }
        let connects = |socket: &Socket| match socket.connect(&self.address) {
            Ok(()) => true,
            Err(error) => error.raw_os_error() == Some(libc::EINPROGRESS),
        };
        let socket = Socket::new(self.address.domain(), Type::STREAM.nonblocking(), None).ok();
        self.pending = socket.filter(connects).map(|socket| PendingConnect {
            socket,
            started: Instant::now(),
            heard: vec![],
        });
    }

    fn greeted(&mut self, greeting: &[u8]) -> Option<Socket> {
        let mut pending = self.pending.take()?;
        let missing = (GREETING_BYTES - pending.heard.len()) as u64;
        let read = (&pending.socket).take(missing).read_to_end(&mut pending.heard);
        if pending.heard == greeting {
            return Some(pending.socket);
        }
        if read.is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
            self.pending = Some(pending);
        }
        None
    }
}

fn literal_address(host: &str) -> Option<IpAddr> {
    match host {
        "localhost" => Some(Ipv4Addr::LOCALHOST.into()),
        _ => host.trim_start_matches('[').trim_end_matches(']').parse().ok(),
    }
}

/// The addresses at which other hosts might reach this one, with IPv4 first.
pub fn own_addresses() -> Vec<IpAddr> {
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    let routable = interfaces.iter().filter(|each| !each.is_loopback() && !each.is_link_local());
    let mut addresses: Vec<_> = routable.map(if_addrs::Interface::ip).collect();
    addresses.sort_by_key(IpAddr::is_ipv6);
    addresses
}

fn bind(address: &SockAddr) -> std::io::Result<Socket> {
    let socket = Socket::new(address.domain(), Type::STREAM.nonblocking(), None)?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.bind(address)?;
    Ok(socket)
}

fn listen_at(address: &SockAddr) -> std::io::Result<Socket> {
    let socket = bind(address)?;
    socket.listen(4096)?;
    Ok(socket)
}
