//! The links that could carry a job's data, and the bytes that the RDMA adapters among them have sent.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use if_addrs::{IfAddr, Interface};

use super::{Host, counters, entries, ports, text};
use crate::model::{Link, Network, PortKind};

/// What InfiniBand's counter, which counts words of 4 bytes, stops at on adapters that have a narrow one.
const NARROW_COUNTER: u64 = u32::MAX as u64;

impl Host {
    /// The interfaces that are up and have an address, but for loopback and the bridges of containers.
    pub fn interfaces(&self) -> Vec<Link> {
        let link = |interface: Interface| {
            let name = interface.name.split(':').next()?;
            let gbit_per_s = ports::interface(&self.sysfs, name).and_then(|port| port.gbit_per_s);
            let is_bridge = self.sysfs.join("class/net").join(name).join("bridge").exists();
            let subnet = match &interface.addr {
                IfAddr::V4(own) => Some(format!(
                    "{}/{}",
                    Ipv4Addr::from(own.ip.to_bits() & own.netmask.to_bits()),
                    own.prefixlen
                )),
                IfAddr::V6(_) => None,
            };
            let is_local =
                interface.is_loopback() || interface.is_link_local() || is_bridge && gbit_per_s.is_none();
            (interface.is_oper_up() && !is_local).then(|| Link {
                gbit_per_s,
                subnet,
                ..Link::new(name, Network::Socket)
            })
        };
        let mut links =
            Vec::from_iter(if_addrs::get_if_addrs().unwrap_or_default().into_iter().filter_map(link));
        links.sort_by_key(|link| (link.name.clone(), link.subnet.is_none()));
        links.dedup_by(|one, other| one.name == other.name);
        links
    }

    /// The active RDMA ports, each with the bytes that all programs have sent through it, if it counts them.
    pub fn adapters(&self) -> Vec<(Link, Option<u64>)> {
        counters::await_fresh(&self.sysfs);
        let all = ports::rdma(&self.sysfs).into_iter().zip(ports::rdma_folders(&self.sysfs));
        let verbs = all.filter(|(port, _)| port.is_active()).map(|(port, (_, adapter, folder))| {
            let network = match port.kind {
                PortKind::Efa => Network::Efa,
                PortKind::Roce => Network::Roce,
                _ if ports::driver(&adapter).as_deref() == Some("hfi1") => Network::OmniPath,
                _ => Network::InfiniBand,
            };
            let sent = match network {
                Network::Efa => count(&folder.join("hw_counters/tx_bytes")),
                _ => count(&folder.join("counters/port_xmit_data"))
                    .filter(|&words| words != NARROW_COUNTER)
                    .map(|words| words.saturating_mul(4)),
            };
            let name = port.name.strip_suffix(":1").unwrap_or(&port.name);
            (Link { gbit_per_s: port.gbit_per_s, ..Link::new(name, network) }, sent)
        });
        let slingshot = |(name, folder): (String, PathBuf)| {
            (
                Link::new(&name, Network::Slingshot),
                count(&folder.join("device/telemetry/hni_sts_tx_ok_octets")),
            )
        };
        verbs.chain(entries(self.sysfs.join("class/cxi")).into_iter().map(slingshot)).collect()
    }
}

/// Slingshot's driver writes `COUNT@TIME`.
fn count(file: &Path) -> Option<u64> {
    text(file)?.split('@').next()?.parse().ok()
}
