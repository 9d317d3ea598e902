//! What `init_process_group` does: find the store, trade addresses through it, and connect.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener, ToSocketAddrs};
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use crate::backend::native::store::Store;
use crate::backend::native::store::file::FileStore;
use crate::backend::native::store::tcp::{Client, Server};
use crate::backend::native::transport::socket::{Listener, Mesh, Protocol, Waiting};
use crate::model::{Error, Result};
use crate::sys::process::host_name;

const MAX_RANKS: usize = 1 << 16;
const INIT_BARRIER_KEY: &str = "default_pg/store_based_barrier_key:0";

pub enum StoreAddress {
    Tcp { host: String, port: u16, hosted_here: bool },
    File(PathBuf),
}

pub struct Rendezvous {
    pub store: StoreAddress,
    pub rank: usize,
    pub world_size: usize,
    pub timeout: Duration,
    pub data_address: IpAddr,
    /// Keys are written under all of these, and read under any.
    pub key_prefixes: Vec<String>,
    /// The peers expect a barrier in the store after connecting.
    pub init_barrier: bool,
}

/// Keeps the store open while the group lives, as slower ranks may still be reading it.
pub struct OpenStore {
    store: Box<dyn Store>,
    _server: Option<Server>,
}

impl Rendezvous {
    /// Takes the rest of its settings from the variables that PyTorch reads.
    pub fn new(init_method: &str, rank: usize, world_size: usize, timeout: Duration) -> Result<Self> {
        if rank >= world_size || world_size > MAX_RANKS {
            let rule = format!("ranks count from 0, and a group has at most {MAX_RANKS}");
            return Err(Error::usage(format!("cannot be rank {rank} of {world_size}; {rule}")));
        } else if timeout.is_zero() {
            return Err(Error::usage("the timeout must be above zero"));
        }
        let is = |name, value| std::env::var(name).is_ok_and(|found| found == value);
        let torchrun_hosts = is("TORCHELASTIC_USE_AGENT_STORE", "True");
        let store = StoreAddress::parse(init_method, rank == 0 && !torchrun_hosts)?;
        let mut key_prefixes = vec![String::new()];
        if torchrun_hosts {
            // PyTorch 2.4 and 2.5 use this under torchrun.
            let attempt: u64 = variable("TORCHELASTIC_RESTART_COUNT").unwrap_or(0);
            key_prefixes.insert(0, format!("/worker/attempt_{attempt}/"));
        }
        let (data_address, init_barrier) = (data_address()?, is("TORCH_DIST_INIT_BARRIER", "1"));
        Ok(Self { store, rank, world_size, timeout, data_address, key_prefixes, init_barrier })
    }

    pub fn meet(&self) -> Result<(OpenStore, Mesh)> {
        let mut opened = self.open_store()?;
        let store = &mut *opened.store;
        let listener = Listener::bind(self.data_address, self.world_size)?;
        let key = |rank| format!("default_pg/0//cpu//0/{rank}");
        for prefix in &self.key_prefixes {
            store.set(&format!("{prefix}{}", key(self.rank)), &listener.record())?;
        }
        let read = |rank| {
            let keys: Vec<_> = self.key_prefixes.iter().map(|prefix| prefix.clone() + &key(rank)).collect();
            let record = store.wait(&keys.iter().map(String::as_str).collect::<Vec<_>>(), self.timeout);
            record.map_err(|error| error.context(format!("rank {rank} did not join")))
        };
        let records = (0..self.world_size).map(read).collect::<Result<Vec<_>>>()?;
        let progress = Arc::default();
        let sockets = listener.connect(self.rank, &records, self.timeout, &progress)?;
        if self.init_barrier {
            let last = format!("{INIT_BARRIER_KEY}:last_worker");
            if store.add(INIT_BARRIER_KEY, 1)? == self.world_size as i64 {
                store.set(&last, b"1")?;
            }
            store.wait(&[&last], self.timeout)?;
        }
        // A library does not know what else needs the cores.
        let waiting = Waiting { progress, spins: false, timeout: Some(self.timeout) };
        Ok((opened, Mesh::new(self.rank, sockets, Protocol::Gloo, waiting)))
    }

    fn open_store(&self) -> Result<OpenStore> {
        match &self.store {
            StoreAddress::File(path) => {
                let store = FileStore::open(path, self.world_size, self.timeout)?;
                Ok(OpenStore { store: Box::new(store), _server: None })
            }
            StoreAddress::Tcp { host, port, hosted_here } => {
                let server = hosted_here.then(|| Server::start(listen(host, *port)?)).transpose()?;
                let mut client = Client::connect(host, *port, self.timeout)?;
                client.check_in()?;
                Ok(OpenStore { store: Box::new(client), _server: server })
            }
        }
    }
}

impl StoreAddress {
    fn parse(init_method: &str, hosted_here: bool) -> Result<Self> {
        let tcp = |host: &str, port: NonZeroU16| Self::Tcp {
            host: host.trim_matches(['[', ']']).into(),
            port: port.get(),
            hosted_here,
        };
        let unusable = || {
            Error::usage(format!(
                "cannot join by {init_method:?}; use env://, tcp://HOST:PORT or file://PATH"
            ))
        };
        match init_method.split_once("://") {
            Some(("env", "")) => Ok(tcp(&variable::<String>("MASTER_ADDR")?, variable("MASTER_PORT")?)),
            Some(("file", path)) if !path.is_empty() => Ok(Self::File(path.into())),
            Some(("tcp", address)) => {
                let (host, port) = address.rsplit_once(':').ok_or_else(unusable)?;
                Ok(tcp(host, port.parse().map_err(|_| unusable())?))
            }
            _ => Err(unusable()),
        }
    }
}

pub fn variable<T: FromStr<Err: std::fmt::Display>>(name: &str) -> Result<T> {
    let Some(text) = std::env::var(name).ok().filter(|text| !text.is_empty()) else {
        let remedy = "start this under torchrun, or set RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT";
        return Err(Error::usage(format!("{name} is not set; {remedy}")));
    };
    text.trim().parse().map_err(|error| Error::usage(format!("{name}={text:?} is not usable: {error}")))
}

/// The server listens on every interface, unless the group is plainly confined to this host.
fn listen(host: &str, port: u16) -> Result<TcpListener> {
    let bind = |ip: IpAddr| TcpListener::bind((ip, port));
    let listener = match host.parse::<IpAddr>() {
        Ok(ip) if ip.is_loopback() => bind(ip),
        _ if host == "localhost" => bind(Ipv4Addr::LOCALHOST.into()),
        _ => bind(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| bind(Ipv4Addr::UNSPECIFIED.into())),
    };
    listener.map_err(|error| {
        Error::failure(format!("cannot host the store on port {port}: {error}; choose another MASTER_PORT"))
    })
}

/// This is PyTorch's rule, so that all ranks end up in one address family.
fn data_address() -> Result<IpAddr> {
    let Ok(name) = variable::<String>("GLOO_SOCKET_IFNAME") else {
        let host = host_name();
        let mut addresses = (host, 0).to_socket_addrs().into_iter().flatten();
        let bindable = addresses.find(|address| TcpListener::bind(address).is_ok());
        return Ok(bindable.map_or(Ipv4Addr::LOCALHOST.into(), |address| address.ip()));
    };
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    interfaces.iter().find(|interface| interface.name == name).map(if_addrs::Interface::ip).ok_or_else(|| {
        Error::usage(format!("GLOO_SOCKET_IFNAME={name:?} must name one interface that has an address"))
    })
}
