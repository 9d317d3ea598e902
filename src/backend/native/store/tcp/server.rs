//! The TCPStore server: one thread that sleeps until a socket has something for it.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::thread::JoinHandle;

use rustix::event::{PollFd, PollFlags, poll};

use super::table::{ClientState, Table};
use crate::backend::native::store::RETRY_INTERVAL;
use crate::model::{Error, Result};

/// Connections that have not yet spoken the protocol. Beyond this many, the oldest is dropped.
const MAX_UNVALIDATED: usize = 256;

/// Serves until it is dropped.
pub struct Server {
    stop: UnixStream,
    thread: Option<JoinHandle<()>>,
}

impl Server {
    pub fn start(listener: TcpListener) -> Result<Self> {
        let start = || -> io::Result<Self> {
            listener.set_nonblocking(true)?;
            let (stop, stopped) = UnixStream::pair()?;
            let builder = std::thread::Builder::new().name("store".into());
            Ok(Self { stop, thread: Some(builder.spawn(move || serve(&listener, &stopped))?) })
        };
        start().map_err(|error| Error::failure(format!("cannot start the store: {error}")))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let (Ok(()), Some(thread)) = (self.stop.shutdown(Shutdown::Both), self.thread.take()) {
            let _ = thread.join();
        }
    }
}

struct Connection {
    socket: TcpStream,
    client: ClientState,
}

fn serve(listener: &TcpListener, stopped: &UnixStream) {
    let (mut table, mut connections) = (Table::default(), Vec::<Connection>::new());
    loop {
        let mut watched = vec![PollFd::new(stopped, PollFlags::IN), PollFd::new(listener, PollFlags::IN)];
        watched.extend(connections.iter().map(|each| PollFd::new(&each.socket, each.interest())));
        if poll(&mut watched, None).is_err() {
            std::thread::sleep(RETRY_INTERVAL);
        }
        let ready: Vec<bool> = watched.iter().map(|each| !each.revents().is_empty()).collect();
        if ready[0] {
            return;
        }
        let mut has_input = ready[2..].iter();
        connections.retain_mut(|each| has_input.next() != Some(&true) || each.read(&mut table));
        connections.retain_mut(|each| each.write(&table));
        if ready[1] {
            admit(listener, &mut connections);
        }
    }
}

fn admit(listener: &TcpListener, connections: &mut Vec<Connection>) {
    match listener.accept() {
        Ok((socket, _)) if socket.set_nonblocking(true).and(socket.set_nodelay(true)).is_ok() => {
            connections.push(Connection { socket, client: ClientState::default() });
        }
        // Out of descriptors, the listener stays readable, and this loop would spin.
        _ => std::thread::sleep(RETRY_INTERVAL),
    }
    let mut unvalidated = (0..connections.len()).filter(|&index| !connections[index].client.validated);
    if let (Some(oldest), MAX_UNVALIDATED..) = (unvalidated.next(), unvalidated.count()) {
        connections.remove(oldest);
    }
}

impl Connection {
    fn interest(&self) -> PollFlags {
        if self.client.output.is_empty() { PollFlags::IN } else { PollFlags::IN | PollFlags::OUT }
    }

    /// Returns whether to keep the connection, as does `write`.
    fn read(&mut self, table: &mut Table) -> bool {
        let mut bytes = [0; 64 << 10];
        match self.socket.read(&mut bytes) {
            Ok(0) => false,
            Ok(count) => {
                self.client.input.extend(&bytes[..count]);
                table.serve(&mut self.client).is_ok()
            }
            Err(error) => is_transient(&error),
        }
    }

    fn write(&mut self, table: &Table) -> bool {
        table.release(&mut self.client);
        let output = &mut self.client.output;
        output.is_empty()
            || match self.socket.write(output) {
                Ok(count) => output.drain(..count).len() > 0,
                Err(error) => is_transient(&error),
            }
    }
}

fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}
