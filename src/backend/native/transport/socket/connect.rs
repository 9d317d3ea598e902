//! Makes one connection between every two ranks, in the way that Gloo does.

use std::collections::{HashMap, VecDeque};
use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use socket2::{Domain, Socket, Type};

use super::record::Record;
use super::{NAP, cancelled};
use crate::model::{Error, Progress, Result};
use crate::sys::process::host_name;

const BACKLOG: i32 = 4096;
/// Connections that have not said who they are, beyond one per rank. Then the oldest is dropped.
const MAX_PENDING: usize = 256;

pub struct Listener {
    socket: TcpListener,
    record: Record,
}

/// A connection that has sent `filled` bytes of its id.
struct PendingConnection {
    socket: TcpStream,
    id: [u8; 8],
    filled: usize,
}

impl Listener {
    pub fn bind(ip: IpAddr, world_size: usize) -> Result<Self> {
        let bind = || -> io::Result<Self> {
            let any_port = SocketAddr::new(ip, 0);
            let socket = Socket::new(Domain::for_address(any_port), Type::STREAM, None)?;
            socket.bind(&any_port.into())?;
            socket.listen(BACKLOG)?;
            socket.set_nonblocking(true)?;
            let socket = TcpListener::from(socket);
            // Ids are random, so that no stray connection passes for a rank, and positive like Gloo's.
            let ids = (0..world_size).map(|_| fastrand::u64(1 << 32..1 << 63)).collect();
            Ok(Self { record: Record { address: socket.local_addr()?, ids }, socket })
        };
        bind().map_err(|error| Error::failure(format!("cannot listen on {ip}: {}", explain(&error))))
    }

    /// What the other ranks need in order to reach this one.
    pub fn record(&self) -> Vec<u8> {
        self.record.encode(host_name().as_bytes())
    }

    /// A socket to each other rank, given every rank's record. `timeout` bounds each step forward.
    pub fn connect(
        self,
        rank: usize,
        records: &[Vec<u8>],
        timeout: Duration,
        progress: &Progress,
    ) -> Result<Vec<Option<TcpStream>>> {
        let mut sockets: Vec<_> = records.iter().map(|_| None).collect();
        let mut callers = HashMap::new();
        for (peer, bytes) in records.iter().enumerate().filter(|&(peer, _)| peer != rank) {
            let record = self.check(peer, bytes)?;
            if record.dialling_key() > self.record.dialling_key() {
                // A peer that publishes no ids sends none of ours either.
                callers.insert(if record.ids.is_empty() { peer as u64 } else { self.record.ids[peer] }, peer);
            } else {
                let id = record.ids.get(rank).copied().unwrap_or(rank as u64);
                sockets[peer] = Some(dial(peer, record.address, id, timeout)?);
                progress.tick();
            }
        }
        self.accept(callers, &mut sockets, timeout, progress)?;
        Ok(sockets)
    }

    fn check(&self, peer: usize, bytes: &[u8]) -> Result<Record> {
        let (own, world_size) = (self.record.address, self.record.ids.len());
        let problem = match Record::decode(bytes, world_size) {
            None => format!("published no Gloo address for {world_size} ranks; check its world size"),
            Some(Record { address, .. }) if address == own || address.is_ipv4() != own.is_ipv4() => {
                format!("listens on {address}, which {own} cannot pair with; set GLOO_SOCKET_IFNAME")
            }
            Some(record) => return Ok(record),
        };
        Err(Error::from_peer(peer, format!("rank {peer} {problem}")))
    }

    fn accept(
        &self,
        mut callers: HashMap<u64, usize>,
        sockets: &mut [Option<TcpStream>],
        timeout: Duration,
        progress: &Progress,
    ) -> Result<()> {
        let (mut pending, mut last_arrival) = (VecDeque::<PendingConnection>::new(), Instant::now());
        while let Some(&missing) = callers.values().min() {
            if progress.is_cancelled() {
                return Err(cancelled());
            } else if last_arrival.elapsed() > timeout {
                let (address, timeout) = (self.record.address, humantime::format_duration(timeout));
                let remedy = "check the firewall and GLOO_SOCKET_IFNAME";
                let message = format!("rank {missing} did not connect to {address} in {timeout}; {remedy}");
                return Err(Error::from_peer(missing, message));
            }
            let mut watched = vec![PollFd::new(&self.socket, PollFlags::IN)];
            watched.extend(pending.iter().map(|each| PollFd::new(&each.socket, PollFlags::IN)));
            let _ = poll(&mut watched, Some(&NAP));
            pending.extend(self.admit()?);
            for mut connection in std::mem::take(&mut pending) {
                match connection.introduce() {
                    Ok(None) => pending.push_back(connection),
                    Ok(Some(id)) => {
                        let Some(peer) = callers.remove(&id) else { continue };
                        sockets[peer] = Some(connection.socket);
                        last_arrival = Instant::now();
                        progress.tick();
                    }
                    Err(_) => {}
                }
            }
            pending.drain(..pending.len().saturating_sub(callers.len() + MAX_PENDING));
        }
        Ok(())
    }

    fn admit(&self) -> Result<Option<PendingConnection>> {
        match self.socket.accept().and_then(|(socket, _)| tuned(socket)) {
            Ok(socket) => Ok(Some(PendingConnection { socket, id: [0; 8], filled: 0 })),
            Err(error) if is_out_of_files(&error) => {
                Err(Error::failure(format!("cannot accept a connection: {}", explain(&error))))
            }
            Err(_) => Ok(None),
        }
    }
}

impl PendingConnection {
    /// The connection's id, once all of it has arrived.
    fn introduce(&mut self) -> io::Result<Option<u64>> {
        match self.socket.read(&mut self.id[self.filled..]) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(count) => self.filled += count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
        Ok((self.filled == self.id.len()).then(|| u64::from_le_bytes(self.id)))
    }
}

fn dial(peer: usize, address: SocketAddr, id: u64, timeout: Duration) -> Result<TcpStream> {
    let introduce = |mut socket: TcpStream| socket.write_all(&id.to_le_bytes()).and(tuned(socket));
    TcpStream::connect_timeout(&address, timeout).and_then(introduce).map_err(|error| {
        let message = format!("cannot connect to rank {peer} at {address}: {}", explain(&error));
        if is_out_of_files(&error) { Error::failure(message) } else { Error::from_peer(peer, message) }
    })
}

fn tuned(socket: TcpStream) -> io::Result<TcpStream> {
    socket.set_nodelay(true)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

fn is_out_of_files(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
}

fn explain(error: &io::Error) -> String {
    if is_out_of_files(error) {
        format!("{error}; each rank needs one per peer, so raise `ulimit -n`")
    } else {
        format!("{error}; GLOO_SOCKET_IFNAME chooses the network interface")
    }
}
