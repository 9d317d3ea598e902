//! How the other ranks find rank 0.
//!
//! Rank 0 speaks first, with a greeting made from the job's key. A rank can therefore try every
//! place where rank 0 might be at once, without sending a byte to anything else that listens there.

use std::io::{ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::os::fd::AsFd;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use socket2::{SockAddr, Socket, Type};
use tempfile::NamedTempFile;

use super::link::wait_for;
use super::watch::Alarm;
use crate::model::{Error, Meeting, Result, stable_hash};

/// Below the kernel's ephemeral range.
const DERIVED_PORTS: std::ops::Range<u64> = 20_000..29_000;
const DERIVED_PORT_COUNT: u64 = 4;
/// After this, a silent connection is dialled afresh, as the kernel's own retries slow down.
const REDIAL_AFTER: Duration = Duration::from_secs(5);
const LOOKUP_PERIOD: Duration = Duration::from_millis(200);
const GREETING_BYTES: usize = 16;

pub struct Listener {
    pub socket: Socket,
    _signpost: Option<NamedTempFile>,
}

impl Meeting {
    pub(super) fn token(&self, purpose: &str) -> u64 {
        stable_hash(self.key.bytes().chain(purpose.bytes()))
    }

    pub(super) fn greeting(&self) -> Vec<u8> {
        [*b"collbnch", self.token("greeting").to_le_bytes()].concat()
    }

    fn name(&self) -> String {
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
            return Ok(Listener { socket, _signpost: None });
        }
        let mut last_error = ErrorKind::AddrInUse.into();
        for port in self.ports() {
            for interface in self.interfaces() {
                match listen_at(&SocketAddr::new(interface, port).into()) {
                    Ok(socket) => {
                        return Ok(Listener { socket, _signpost: self.signpost() });
                    }
                    Err(error) => last_error = error,
                }
                if last_error.kind() == ErrorKind::AddrInUse {
                    break;
                }
            }
        }
        Err(failed(last_error))
    }

    fn signpost(&self) -> Option<NamedTempFile> {
        let folder = self.shared_folder.as_ref()?;
        let interfaces = if_addrs::get_if_addrs().ok()?;
        let routable = interfaces.iter().filter(|each| !each.is_loopback() && !each.is_link_local());
        let own: Vec<_> = routable.map(if_addrs::Interface::ip).collect();
        // Every guess must be ours: a bridge such as docker0 has the same address on all hosts.
        let is_ours = |host: &String| {
            *host == super::host_name() || literal_address(host).is_some_and(|address| own.contains(&address))
        };
        if !self.hosts.is_empty() && self.hosts.iter().all(is_ours) {
            return None;
        }
        let name = format!(".{}", self.name());
        let mut file = tempfile::Builder::new().prefix(&name).rand_bytes(0).tempfile_in(folder).ok()?;
        let lines: String = own.iter().map(|address| format!("{address}\n")).collect();
        file.write_all(lines.as_bytes()).and_then(|()| file.as_file().sync_all()).ok()?;
        Some(file)
    }

    fn signposted_addresses(&self) -> Vec<IpAddr> {
        let Some(folder) = &self.shared_folder else { return Vec::new() };
        // Opening the folder makes NFS forget that the file was missing.
        drop(std::fs::read_dir(folder));
        let text = std::fs::read_to_string(folder.join(format!(".{}", self.name()))).unwrap_or_default();
        text.lines().filter_map(|line| line.parse().ok()).collect()
    }

    /// Looks names up again and again, since a pod's name appears only once it runs. A thread does
    /// it, because a lookup has no deadline.
    fn addresses(&self) -> mpsc::Receiver<Vec<SockAddr>> {
        let (sender, receiver) = mpsc::channel();
        if self.is_on_this_host() {
            let _ = sender.send(vec![self.unix_address()]);
            return receiver;
        }
        let meeting = self.clone();
        std::thread::spawn(move || {
            let ports = meeting.ports();
            let at_each_port = |ip| ports.iter().map(move |&port| SocketAddr::new(ip, port).into());
            loop {
                let resolved = meeting.hosts.iter().flat_map(|host| resolve(host));
                let found = resolved.chain(meeting.signposted_addresses()).flat_map(at_each_port);
                if sender.send(found.collect()).is_err() {
                    return;
                }
                std::thread::sleep(LOOKUP_PERIOD);
            }
        });
        receiver
    }

    /// A connection on which rank 0 has greeted us, unless the time ran out or a signal came first.
    pub(super) fn dial(&self, patience: Duration, alarm: &Alarm) -> Result<Socket> {
        let (started, greeting, found) = (Instant::now(), self.greeting(), self.addresses());
        let mut attempts: Vec<Attempt> = Vec::new();
        while started.elapsed() < patience && alarm.signal().is_none() {
            for address in found.try_iter().flatten() {
                if attempts.iter().all(|attempt| attempt.address != address) {
                    attempts.push(Attempt { address, call: None });
                }
            }
            attempts.iter_mut().for_each(Attempt::dial);
            if let Some(socket) = attempts.iter_mut().find_map(|attempt| attempt.greeted(&greeting)) {
                return Ok(socket);
            }
            // Quick at first, for ranks that start together; gentle later, for those that do not.
            let pause = (started.elapsed() / 8).clamp(Duration::from_micros(300), LOOKUP_PERIOD);
            let until = Instant::now() + pause;
            while Instant::now() < until && alarm.signal().is_none() {
                let calls = attempts.iter().filter_map(|attempt| Some(attempt.call.as_ref()?.socket.as_fd()));
                wait_for(calls.chain([alarm.as_fd()]), PollFlags::IN, until - Instant::now());
                if let Some(socket) = attempts.iter_mut().find_map(|attempt| attempt.greeted(&greeting)) {
                    return Ok(socket);
                }
            }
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

impl std::fmt::Display for Meeting {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.is_on_this_host() {
            return f.write_str("on this host");
        }
        let signpost =
            self.shared_folder.iter().map(|folder| format!("an address left in {}", folder.display()));
        let places: Vec<_> = self.hosts.iter().cloned().chain(signpost).collect();
        write!(f, "on port {} of {}", self.ports()[0], places.join(" or "))
    }
}

/// One place where rank 0 might be.
struct Attempt {
    address: SockAddr,
    call: Option<Call>,
}

struct Call {
    socket: Socket,
    started: Instant,
    heard: Vec<u8>,
}

impl Attempt {
    fn dial(&mut self) {
        if self.call.as_ref().is_some_and(|call| call.started.elapsed() < REDIAL_AFTER) {
            return;
        }
        let connects = |socket: &Socket| match socket.connect(&self.address) {
            Ok(()) => true,
            Err(error) => error.raw_os_error() == Some(libc::EINPROGRESS),
        };
        let socket = Socket::new(self.address.domain(), Type::STREAM.nonblocking(), None).ok();
        self.call =
            socket.filter(connects).map(|socket| Call { socket, started: Instant::now(), heard: vec![] });
    }

    fn greeted(&mut self, greeting: &[u8]) -> Option<Socket> {
        let mut call = self.call.take()?;
        let missing = (GREETING_BYTES - call.heard.len()) as u64;
        let read = (&call.socket).take(missing).read_to_end(&mut call.heard);
        if call.heard == greeting {
            return Some(call.socket);
        }
        if read.is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
            self.call = Some(call);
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

fn resolve(host: &str) -> Vec<IpAddr> {
    match literal_address(host) {
        Some(address) => vec![address],
        None => (host, 0).to_socket_addrs().into_iter().flatten().map(|address| address.ip()).collect(),
    }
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
