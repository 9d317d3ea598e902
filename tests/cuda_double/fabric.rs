//! A communicator: a Unix socket to each other rank, never blocking once it is connected.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

use super::registration::Cache;

#[derive(Clone, Copy)]
pub enum Channel {
    Data,
    /// Tells a sender that its receive has been posted.
    Ready,
}

pub struct Message {
    pub clock: u64,
    /// What the sender took the operation to be.
    pub signature: u64,
    pub payload: Vec<u8>,
}

#[derive(Default)]
pub struct Link {
    /// `None` for the rank itself, whose bytes loop back.
    socket: Option<UnixStream>,
    unsent: VecDeque<u8>,
    unparsed: Vec<u8>,
    pub inboxes: [VecDeque<Message>; 2],
    pub closed: bool,
}

impl Link {
    pub fn send(&mut self, channel: Channel, Message { clock, signature, payload }: Message) {
        let header = [channel as u64, clock, signature, payload.len() as u64];
        self.unsent.extend(header.map(u64::to_le_bytes).as_flattened());
        self.unsent.extend(&payload);
    }

    pub fn is_flushed(&self) -> bool {
        self.unsent.is_empty()
    }

    pub fn pump(&mut self) {
        if let Some(socket) = &mut self.socket {
            while !self.unsent.is_empty() {
                let Ok(sent) = socket.write(self.unsent.as_slices().0) else { break };
                self.unsent.drain(..sent);
            }
            let outcome = socket.read_to_end(&mut self.unparsed);
            self.closed = !outcome.is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        } else {
            self.unparsed.extend(self.unsent.drain(..));
        }
        while let Some(&[channel, clock, signature, length]) = self.unparsed.as_chunks().0.first_chunk() {
            let [channel, clock, signature, length] =
                [channel, clock, signature, length].map(u64::from_le_bytes);
            let Some(payload) = self.unparsed.get(32..32 + length as usize).map(<[u8]>::to_vec) else {
                break;
            };
            self.unparsed.drain(..32 + payload.len());
            self.inboxes[channel as usize].push_back(Message { clock, signature, payload });
        }
    }
}

pub struct Fabric {
    pub name: String,
    pub rank: usize,
    pub world_rank: usize,
    pub links: Vec<Link>,
    pub splits: usize,
    pub async_error: i32,
    pub registered: Cache,
}

impl Fabric {
    pub fn connect(name: String, rank: usize, ranks: usize, world_rank: usize) -> Self {
        let address = |rank| SocketAddr::from_abstract_name(format!("{name}/{rank}")).unwrap();
        let listener = UnixListener::bind_addr(&address(rank)).unwrap();
        let mut links: Vec<_> = (0..ranks).map(|_| Link::default()).collect();
        for (peer, link) in links.iter_mut().enumerate().take(rank) {
            while link.socket.is_none() {
                std::thread::sleep(Duration::from_millis(1));
                link.socket = UnixStream::connect_addr(&address(peer)).ok();
            }
            link.socket.as_ref().unwrap().write_all(&[rank as u8]).unwrap();
        }
        for _ in rank + 1..ranks {
            let (mut socket, mut peer) = (listener.accept().unwrap().0, [0]);
            socket.read_exact(&mut peer).unwrap();
            links[usize::from(peer[0])].socket = Some(socket);
        }
        links.iter().flat_map(|link| &link.socket).for_each(|socket| socket.set_nonblocking(true).unwrap());
        Self { name, rank, world_rank, links, splits: 0, async_error: 0, registered: Cache::default() }
    }

    /// Every rank's bytes. Blocks.
    pub fn all_gather(&mut self, payload: &[u8]) -> Vec<Vec<u8>> {
        for link in &mut self.links {
            link.send(Channel::Data, Message { clock: 0, signature: 0, payload: payload.to_vec() });
        }
        while self.links.iter().any(|link| !link.is_flushed() || link.inboxes[0].is_empty()) {
            self.links.iter_mut().for_each(Link::pump);
            std::thread::sleep(Duration::from_micros(100));
        }
        self.links.iter_mut().map(|link| link.inboxes[0].pop_front().unwrap().payload).collect()
    }
}
