//! The TCPStore client. It never sends PING, which PyTorch 2.4's server rejects.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use super::request::{ADD, CHECK, GET, MAGIC, SET, VALIDATE, blob};
use crate::backend::native::store::{MAX_VALUE_BYTES, RETRY_INTERVAL, Store, stored_key};
use crate::model::{Error, Result};

/// This limit keeps one unreachable address of a host from using up the others' time.
const LONGEST_DIAL: Duration = Duration::from_secs(5);

pub struct Client {
    socket: TcpStream,
    server: String,
    timeout: Duration,
}

impl Client {
    /// Keeps trying for `timeout`, as the server may start later. Each reply may take as long.
    pub fn connect(host: &str, port: u16, timeout: Duration) -> Result<Self> {
        let (server, started) = (format!("{host}:{port}"), Instant::now());
        let timeout = timeout.max(RETRY_INTERVAL);
        loop {
            match dial(host, port, timeout) {
                Ok(socket) => return Ok(Self { socket, server, timeout }),
                Err(error) if started.elapsed() >= timeout => {
                    return Err(Error::failure(format!(
                        "cannot reach the store at {server}: {error}; check MASTER_ADDR and MASTER_PORT"
                    )));
                }
                Err(_) => std::thread::sleep(RETRY_INTERVAL.max(started.elapsed() / 20)),
            }
        }
    }

    /// Counts this process as a rank. A PyTorch rank that hosts the store waits for all to do so.
    pub fn check_in(&mut self) -> Result<()> {
        self.add_stored(b"init/", 1).map(drop)
    }

    fn add_stored(&mut self, key: &[u8], amount: i64) -> Result<i64> {
        self.ask(&[&[ADD], &blob(key), &amount.to_le_bytes()]).map(i64::from_le_bytes)
    }

    fn has(&mut self, key: &str) -> Result<bool> {
        Ok(self.ask(&[&[CHECK], &1_u64.to_le_bytes(), &blob(&stored_key(key))])? == [0])
    }

    fn ask<const N: usize>(&mut self, request: &[&[u8]]) -> Result<[u8; N]> {
        let mut reply = [0; N];
        self.socket.write_all(&request.concat()).map_err(|error| self.broken(&error))?;
        self.socket.read_exact(&mut reply).map_err(|error| self.broken(&error))?;
        Ok(reply)
    }

    fn broken(&self, error: &io::Error) -> Error {
        let cause = match error.kind() {
            ErrorKind::WouldBlock => format!("no answer in {}", humantime::format_duration(self.timeout)),
            ErrorKind::UnexpectedEof => "it closed the connection".into(),
            _ => error.to_string(),
        };
        Error::failure(format!("lost the store at {}: {cause}", self.server))
    }
}

impl Store for Client {
    fn set(&mut self, key: &str, value: &[u8]) -> Result<()> {
        self.ask::<0>(&[&[SET], &blob(&stored_key(key)), &blob(value)])?;
        // SET has no reply. This round trip makes sure that it has been carried out.
        self.has(key).map(drop)
    }

    fn get(&mut self, key: &str) -> Result<Option<Vec<u8>>> {
        if !self.has(key)? {
            return Ok(None);
        }
        let length = u64::from_le_bytes(self.ask(&[&[GET], &blob(&stored_key(key))])?);
        if length > MAX_VALUE_BYTES as u64 {
            return Err(self.broken(&io::Error::other("its answer is not that of a PyTorch TCPStore")));
        }
        let mut value = vec![0; length as usize];
        self.socket.read_exact(&mut value).map_err(|error| self.broken(&error))?;
        Ok(Some(value))
    }

    fn add(&mut self, key: &str, amount: i64) -> Result<i64> {
        self.add_stored(&stored_key(key), amount)
    }
}

fn dial(host: &str, port: u16, timeout: Duration) -> io::Result<TcpStream> {
    let mut connected = Err(io::Error::other("the name has no address"));
    for address in (host, port).to_socket_addrs()? {
        connected = connected.or_else(|_| TcpStream::connect_timeout(&address, timeout.min(LONGEST_DIAL)));
    }
    let mut socket = connected?;
    // Dialling an unused local port over and over can end in a socket connected to itself.
    if socket.local_addr()? == socket.peer_addr()? {
        socket2::SockRef::from(&socket).set_linger(Some(Duration::ZERO))?;
        return Err(ErrorKind::ConnectionRefused.into());
    }
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(timeout))?;
    socket.set_write_timeout(Some(timeout))?;
    socket.write_all(&[&[VALIDATE][..], &MAGIC].concat())?;
    Ok(socket)
}
