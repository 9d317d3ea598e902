//! Counts what a backend sends through each interface and adapter.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::job::Session;
use crate::model::{HostPath, Link, Network, Result, grouped};
use crate::sys::host::Host;
use crate::sys::host::sockets::{self, Ends};

/// How long the adapters are watched with the job at rest, to learn what other programs send.
const QUIET: Duration = Duration::from_millis(30);
/// Other traffic may be this many times what it was at rest.
const NOISE_FACTOR: f64 = 3.0;
/// A host that sent less has shown nothing.
const LEAST_BYTES: f64 = 256.0;

/// One rank's count of what one backend has sent. The first rank of a host also reads its adapters.
pub struct Meter {
    /// `None` in a job on one host.
    host: Option<Host>,
    reads_adapters: bool,
    /// The sockets that were open before the backend was, such as those of the job's own messages.
    foreign: HashSet<u64>,
    began: Option<Counts>,
    by_route: HashMap<Ends, u64>,
    by_adapter: HashMap<String, u64>,
    watched: Duration,
    /// Each adapter's highest rate at rest, in bytes a second.
    noise: HashMap<String, f64>,
    /// The least that a host which takes part must have sent.
    due_bytes: f64,
}

struct Counts {
    sockets: HashMap<u64, (Ends, u64)>,
    adapters: HashMap<String, u64>,
    at: Instant,
}

/// What each rank tells rank 0.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Sent {
    by_interface: BTreeMap<String, u64>,
    /// From the first rank of a host: every link, and for an adapter the bytes beyond other traffic.
    links: Vec<(Link, f64)>,
    due_bytes: f64,
    pub log: String,
    pub settings: BTreeMap<String, String>,
}

impl Meter {
    /// Comes before the backend is opened.
    pub fn new(session: &Session) -> Result<Self> {
        let has_network = session.place.local_size < session.place.world_size;
        Ok(Self {
            host: has_network.then(|| Host::open(None, None)).transpose()?,
            reads_adapters: session.place.local_rank == 0,
            foreign: if has_network { sockets::inodes(std::process::id()) } else { HashSet::new() },
            began: None,
            by_route: HashMap::new(),
            by_adapter: HashMap::new(),
            watched: Duration::ZERO,
            noise: HashMap::new(),
            due_bytes: 0.0,
        })
    }

    pub fn has_network(&self) -> bool {
        self.host.is_some()
    }

    fn adapters(&self) -> HashMap<String, u64> {
        let all = self.host.iter().filter(|_| self.reads_adapters).flat_map(Host::adapters);
        all.filter_map(|(link, sent)| Some((link.name, sent?))).collect()
    }

    fn read(&self, worker: Option<u32>) -> Counts {
        let own = &sockets::inodes(worker.unwrap_or_else(std::process::id)) - &self.foreign;
        let sockets = if own.is_empty() { HashMap::new() } else { sockets::sent(&own) };
        Counts { sockets, adapters: self.adapters(), at: Instant::now() }
    }

    fn listen_at_rest(&mut self) {
        let (before, began) = (self.adapters(), Instant::now());
        if !before.is_empty() {
            std::thread::sleep(QUIET);
            for (name, bytes) in rise(&before, self.adapters()) {
                let rate = self.noise.entry(name).or_default();
                *rate = rate.max(bytes as f64 / began.elapsed().as_secs_f64());
            }
        }
    }

    /// `worker` is the process that sends, if it is not this one.
    pub(super) fn begin(&mut self, worker: Option<u32>) {
        if self.has_network() {
            if self.watched.is_zero() {
                self.listen_at_rest();
            }
            self.began = Some(self.read(worker));
        }
    }

    pub(super) fn end(&mut self, worker: Option<u32>) {
        let Some(began) = self.began.take() else { return };
        let now = self.read(worker);
        for (inode, (ends, bytes)) in now.sockets {
            let before = began.sockets.get(&inode).map_or(0, |&(_, bytes)| bytes);
            *self.by_route.entry(ends).or_default() += bytes.saturating_sub(before);
        }
        for (name, bytes) in rise(&began.adapters, now.adapters) {
            *self.by_adapter.entry(name).or_default() += bytes;
        }
        self.watched += now.at - began.at;
    }

    /// Notes that each rank has at least this much to send.
    pub fn expect(&mut self, bytes: f64) {
        self.due_bytes += if self.began.is_some() { bytes } else { 0.0 };
    }

    pub(super) fn sent(&mut self) -> Sent {
        self.listen_at_rest();
        let mut sent = Sent { due_bytes: self.due_bytes, ..Sent::default() };
        for (ends, &bytes) in &self.by_route {
            if let Some(name) = ends.interface().filter(|name| name != "lo") {
                *sent.by_interface.entry(name).or_default() += bytes;
            }
        }
        let Some(host) = self.host.as_ref().filter(|_| self.reads_adapters) else { return sent };
        sent.links.extend(host.interfaces().into_iter().map(|link| (link, 0.0)));
        for (link, _) in host.adapters() {
            let noise = self.noise.get(&link.name).unwrap_or(&0.0) * self.watched.as_secs_f64();
            let counted = self.by_adapter.get(&link.name).map(|&bytes| bytes as f64);
            let own = (counted.unwrap_or(0.0) - NOISE_FACTOR * noise).max(0.0);
            let is_hidden = counted.is_none() || own == 0.0 && noise > self.due_bytes / 10.0;
            sent.links.push((Link { share: (!is_hidden).then_some(0.0), ..link }, own));
        }
        sent
    }
}

fn rise(before: &HashMap<String, u64>, now: HashMap<String, u64>) -> impl Iterator<Item = (String, u64)> {
    now.into_iter().filter_map(|(name, count)| {
        let rise = count.checked_sub(*before.get(&name)?)?;
        Some((name, rise))
    })
}

/// `ranks` are those of one host, in order.
pub(super) fn of_host(host: &str, ranks: &[&Sent]) -> HostPath {
    let mut links = ranks[0].links.clone();
    for (name, &bytes) in ranks.iter().flat_map(|rank| &rank.by_interface) {
        match links.iter_mut().find(|(link, _)| link.name == *name) {
            Some((_, total)) => *total += bytes as f64,
            None => links.push((Link::new(name, Network::Socket), bytes as f64)),
        }
    }
    let least = LEAST_BYTES.max(ranks.iter().map(|rank| rank.due_bytes).fold(0.0, f64::max) / 2.0);
    let totals = grouped(links.iter().map(|(link, bytes)| (link.network, *bytes)));
    let totals = totals.iter().map(|(&network, bytes)| (network, bytes.iter().sum::<f64>()));
    // What the sockets sent is surely the job's. An adapter also counts IP over InfiniBand.
    let carrier = totals
        .filter(|&(_, bytes)| bytes >= least)
        .max_by_key(|&(network, bytes)| (network == Network::Socket, bytes as u64));
    let link = |(link, bytes): (Link, f64)| {
        let share = match carrier {
            Some((network, total)) if network == link.network => link.share.map(|_| bytes / total),
            _ => link.share.filter(|_| bytes < least),
        };
        Link { share, ..link }
    };
    let links = links.into_iter().map(link).collect();
    HostPath { host: host.to_owned(), network: carrier.map(|(network, _)| network), gpu_direct: None, links }
}

#[test]
fn sockets_outweigh_adapters_and_too_few_bytes_show_nothing() {
    let found = |tcp: u64, rdma: [f64; 2]| {
        let adapter = |name, bytes| (Link::new(name, Network::InfiniBand), bytes);
        let links = vec![adapter("hca0", rdma[0]), adapter("hca1", rdma[1])];
        let by_interface = [("ib0".to_owned(), tcp)].into();
        let path = of_host("a", &[&Sent { by_interface, links, due_bytes: 1e6, ..Sent::default() }]);
        let used = path.links.iter().filter(|link| link.is_used()).map(|link| link.name.as_str());
        (path.network, Vec::from_iter(used).join(" "))
    };
    assert_eq!(found(900, [2e6, 5e3]), (Some(Network::InfiniBand), "hca0".to_owned()));
    assert_eq!(found(2_000_000, [2.1e6, 0.0]), (Some(Network::Socket), "ib0".to_owned()));
    assert_eq!(found(900, [5e3, 0.0]), (None, String::new()));
}
