//! A job's path from those of its hosts, and whether it is slower than it need be.

mod slow;

use std::collections::BTreeSet;
use std::hash::Hash;

use crate::model::{
    BackendInfo, DataPath, Finding, HostPath, Link, NcclLog, Network, PathSource, Report, grouped,
};

/// All that is known of one backend's path.
pub struct PathEvidence<'a> {
    pub backend: &'a BackendInfo,
    /// What the hosts counted. It is empty for another tool's run.
    pub counted: &'a [HostPath],
    pub log: &'a NcclLog,
    /// Whether the library has no other transport between hosts.
    pub sockets_only: bool,
    /// The names of the GPUs, where they are known.
    pub gpus: &'a [String],
}

/// Of items that are equally common, the first.
pub fn commonest<T: Eq + Hash>(items: impl IntoIterator<Item = T>) -> Option<T> {
    let counted = grouped(items.into_iter().map(|item| (item, ())));
    counted.into_iter().rev().max_by_key(|(_, times)| times.len()).map(|(item, _)| item)
}

/// The path of the backend that gave a result.
pub fn of<'a>(report: &'a Report, backend: &str) -> Option<&'a DataPath> {
    report.backends.iter().find(|each| each.name == backend).map(|each| &each.path)
}

impl PathEvidence<'_> {
    /// The library's own word goes before the hosts' counters.
    fn is_logged(&self) -> bool {
        self.log.hosts.iter().any(|host| host.network.is_some())
    }

    /// The hosts whose path is known.
    fn hosts(&self) -> Vec<&HostPath> {
        let all = if self.is_logged() { &self.log.hosts[..] } else { self.counted };
        all.iter().filter(|host| host.network.is_some()).collect()
    }

    pub fn conclude(&self) -> (DataPath, Vec<Finding>) {
        let (hosts, log) = (self.hosts(), self.log);
        let networks = || hosts.iter().filter_map(|host| host.network);
        let is_vague =
            |network: &Network| matches!(network, Network::Rdma | Network::Other | Network::NvLink);
        // The slowest host sets the pace of a collective.
        let network = (networks().find(|&network| network == Network::Socket))
            .or_else(|| commonest(networks().filter(|network| !is_vague(network))))
            .or_else(|| networks().find(|&network| network != Network::NvLink))
            .or_else(|| networks().next());
        let on_it = Vec::from_iter(hosts.iter().filter(|host| host.network == network));
        let used = grouped(on_it.iter().flat_map(|host| used(host)).map(|link| (&link.name, ())));
        // An adapter's counter also holds what a file system sends, but seldom on most hosts at once.
        let is_exact = self.is_logged() || network == Some(Network::Socket);
        let most = used.values().map(Vec::len).max().unwrap_or(0);
        let devices =
            used.iter().filter(|(_, hosts)| is_exact || 2 * hosts.len() > most).map(|(name, _)| *name);
        let links = || self.counted.iter().chain(&log.hosts).flat_map(|host| &host.links);
        let is_idle =
            |link: &&Link| link.is_idle() && !used.is_empty() && !used.keys().any(|name| **name == link.name);
        let source = match () {
            () if log.is_one_host => Some(PathSource::OneHost),
            () if self.is_logged() => Some(PathSource::Log),
            () => (!self.counted.is_empty()).then_some(PathSource::Counters),
        };
        let sorted = |names: BTreeSet<&String>| names.into_iter().cloned().collect();
        let path = DataPath {
            network: network.or((self.sockets_only && !log.is_one_host).then_some(Network::Socket)),
            gpu_direct: hosts.iter().filter_map(|host| host.gpu_direct).min(),
            devices: sorted(devices.collect()),
            gbit_per_s: log.gbit_per_s,
            idle: sorted(links().filter(is_idle).map(|link| &link.name).collect()),
            within_host: log.within_host.clone(),
            transport: log.transport.clone().or_else(|| self.backend.path.transport.clone()),
            choices: log.choices.clone(),
            source,
        };
        let findings = slow::findings(self, &path);
        (path, findings)
    }
}

fn used(host: &HostPath) -> impl Iterator<Item = &Link> {
    host.links.iter().filter(|link| link.is_used())
}

#[cfg(test)]
mod tests;
