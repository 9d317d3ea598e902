//! What NCCL, RCCL and their libfabric plugin say of their transport, version and settings.
//!
//! The lines of the channels decide. `Using network` is printed even by a job that never leaves its host.
//! Ranks that share an output tear each other's lines, so a line counts only if all of it makes sense.

mod line;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use line::{Devices, Rated, Said, Speaker};

use crate::io::secrets;
use crate::model::{HostPath, Link, NcclLog, Network, grouped};
use crate::results::analysis::path::commonest;
use crate::results::analysis::verdict::short_name;

/// A sweep has fewer, and a training job's log could have millions.
const MOST_CHOICES: usize = 1024;
const MOST_ALIASES: usize = 64;

/// What one process said.
#[derive(Default)]
struct Process<'a> {
    rdma: Devices<'a>,
    sockets: Devices<'a>,
    provider: Option<&'a str>,
    gbit_per_s: BTreeMap<Rated, f64>,
    /// The plugin, the number of its device, and whether it reaches the GPU directly.
    channels: IndexSet<(&'a str, usize, bool)>,
    /// Whether its receiving channels reach the GPU directly. It holds both if only some do.
    receives: BTreeSet<bool>,
    has_nvlink_between_hosts: bool,
}

/// `None` if the lines hold none of NCCL's.
pub fn read<'a>(lines: impl IntoIterator<Item = &'a str>) -> Option<NcclLog> {
    let said = Vec::from_iter(lines.into_iter().filter_map(line::read));
    if said.is_empty() {
        return None;
    }
    let hosts = true_hosts(said.iter().map(|(speaker, _)| *speaker));
    let (mut log, mut most_hosts) = (NcclLog::default(), None);
    let (mut libraries, mut settings, mut choices) = (Vec::new(), Vec::new(), IndexSet::new());
    let (mut processes, mut within_host) = (IndexMap::<Speaker, Process>::new(), BTreeSet::new());
    for (speaker, said) in said {
        let process = processes.entry(Speaker { host: hosts[&speaker], ..speaker }).or_default();
        match said {
            Said::Version(library) => libraries.push(library),
            Said::Size { ranks, hosts } => {
                (log.world_size, most_hosts) = (log.world_size.max(Some(ranks)), most_hosts.max(hosts));
            }
            Said::Setting(name, value) => settings.push((name, value)),
            Said::Rdma(devices) => process.rdma.extend(devices),
            Said::Sockets(devices) => process.sockets.extend(devices),
            Said::Rate { device, gbit_per_s } => process.gbit_per_s.extend([(device, gbit_per_s)]),
            Said::Provider(name) => process.provider = Some(name),
            Said::NoAdapter => log.found_no_adapter = true,
            Said::CouldBeDirect => log.could_be_direct = true,
            Said::Net { plugin, device, is_direct, is_receive } => {
                process.channels.insert((plugin, device, is_direct));
                process.receives.extend(is_receive.then_some(is_direct));
            }
            Said::Local { transport, is_read } => {
                within_host.insert(transport);
                // NCCL reads from a peer only over the NVLink of an A100.
                log.could_be_direct |= is_read;
            }
            Said::MultiNodeNvLink => process.has_nvlink_between_hosts = true,
            Said::Choice(choice) if choices.len() < MOST_CHOICES => choices.extend([choice]),
            Said::Choice(_) => {}
        }
    }
    let all = || processes.values();
    let provider = commonest(all().filter_map(|process| process.provider));
    let plugin = commonest(all().flat_map(|process| &process.channels).map(|channel| channel.0));
    // NCCL counts the hosts of one NVLink domain as one node.
    let has_nvlink = all().any(|process| process.has_nvlink_between_hosts);
    let mut by_host = grouped(processes.iter().map(|(speaker, process)| (speaker.host, process)));
    if by_host
        .iter()
        .any(|(host, processes)| !host.is_empty() && processes.iter().any(|each| !each.channels.is_empty()))
    {
        // Lines that have lost their start are no further host.
        by_host.shift_remove("");
    }
    let named_hosts = by_host.keys().filter(|host| !host.is_empty()).count();
    log.is_one_host = match most_hosts {
        Some(1) => !has_nvlink || named_hosts <= 1,
        Some(_) => false,
        None => plugin.is_none() && named_hosts <= 1 && !has_nvlink && !within_host.is_empty(),
    };
    if log.is_one_host {
        within_host.extend(plugin.map(|_| "NET").into_iter().chain(has_nvlink.then_some("P2P")));
    } else {
        let wholly_direct = by_host
            .values()
            .map(|processes| receivers(processes))
            .filter(|(kinds, _)| !kinds.contains(&false));
        let most_direct = wholly_direct.map(|(_, count)| count).max().unwrap_or(0);
        log.hosts =
            by_host.iter().map(|(host, processes)| of_host(host, processes, provider, most_direct)).collect();
        log.processes =
            by_host.iter().map(|(host, processes)| (short_name(host).to_owned(), processes.len())).collect();
        log.gbit_per_s = by_host.values().filter_map(|processes| rate_of_host(processes)).reduce(f64::min);
        log.transport = plugin.map(|plugin| match provider.filter(|_| is_libfabric(plugin)) {
            Some(provider) => format!("{plugin}, provider {provider}"),
            None => plugin.to_owned(),
        });
    }
    log.within_host = within_host.into_iter().map(str::to_owned).collect();
    (log.library, log.choices) = (commonest(libraries), choices.into_iter().collect());
    let setting = |(name, values): (&str, Vec<&str>)| {
        Some((name.to_owned(), secrets::hide_value(name, commonest(values)?, 1)))
    };
    log.settings = BTreeMap::from_iter(grouped(settings).into_iter().filter_map(setting));
    Some(log)
}

/// The lines of one process that [`read`] needs, each once.
pub fn essence(log: &str) -> String {
    let telling = log.lines().filter(|text| line::read(text).is_some());
    let message = |text: &'_ str| {
        let message = text.rsplit_once(" via ").or_else(|| text.rsplit_once(" NCCL INFO "));
        message.map_or(text, |(_, message)| message).to_owned()
    };
    telling.unique_by(|text| message(text)).take(2 * MOST_CHOICES).join("\n")
}

/// What is left of a torn line sticks to the front of the next line's host name. Of the names of one
/// process that end alike, the true one is the commonest.
fn true_hosts<'a>(speakers: impl Iterator<Item = Speaker<'a>>) -> HashMap<Speaker<'a>, &'a str> {
    let counts = speakers.counts();
    let by_pid = grouped(counts.iter().map(|(speaker, &count)| (speaker.pid, (speaker.host, count))));
    let host = |speaker: &Speaker<'a>| {
        let names = by_pid[&speaker.pid].iter().take(MOST_ALIASES);
        let alike = names.filter(|(name, count)| speaker.host.ends_with(name) && *count >= counts[speaker]);
        alike.map(|(name, _)| *name).min_by_key(|name| name.len()).unwrap_or(speaker.host)
    };
    counts.keys().map(|speaker| (*speaker, host(speaker))).collect()
}

fn is_libfabric(plugin: &str) -> bool {
    plugin.contains("Libfabric") || plugin.contains("OFI")
}

fn network_of(plugin: &str, provider: Option<&str>) -> Network {
    if plugin == "Socket" {
        Network::Socket
    } else if is_libfabric(plugin) {
        match provider.and_then(|provider| provider.split(';').next()) {
            Some("efa") => Network::Efa,
            Some("cxi") => Network::Slingshot,
            Some("tcp" | "sockets" | "net") => Network::Socket,
            Some("psm2" | "opx") => Network::OmniPath,
            Some("verbs") => Network::Rdma,
            _ => Network::Other,
        }
    } else if plugin.contains("IB") || plugin.contains("RDMA") {
        Network::Rdma
    } else {
        Network::Other
    }
}

/// `None` unless the rate of every device that it used is known. NCCL only guesses that of a socket.
fn rate_of_host(processes: &[&Process]) -> Option<f64> {
    let channels = processes.iter().flat_map(|process| &process.channels);
    let used = BTreeSet::from_iter(channels.filter(|channel| channel.0 != "Socket").map(|channel| channel.1));
    let stated = |rated: Rated| processes.iter().find_map(|process| process.gbit_per_s.get(&rated).copied());
    let of_ports = |device| match processes.iter().find_map(|process| process.rdma.get(device)) {
        Some(ports) => ports.iter().map(|(name, _)| stated(Rated::Port(name.to_string()))).sum(),
        // Which port it is does not matter if all are alike.
        None => {
            let all = processes.iter().flat_map(|process| &process.gbit_per_s);
            all.filter(|(rated, _)| matches!(rated, Rated::Port(_)))
                .map(|(_, &rate)| rate)
                .all_equal_value()
                .ok()
        }
    };
    let rate = |device| of_ports(device).or_else(|| stated(Rated::Device(*device)));
    used.iter().map(rate).sum::<Option<f64>>().filter(|_| !used.is_empty())
}

/// Whether a host's channels receive straight into their GPU, and how many of its processes receive.
fn receivers(processes: &[&Process]) -> (BTreeSet<bool>, usize) {
    let kinds = processes.iter().flat_map(|process| &process.receives).copied().collect();
    (kinds, processes.iter().filter(|process| !process.receives.is_empty()).count())
}

/// `provider` stands in where a process's own line was lost. `most_direct` is the most receivers on a host
/// where all have GPUDirect.
fn of_host(host: &str, processes: &[&Process], provider: Option<&str>, most_direct: usize) -> HostPath {
    let mut links = IndexMap::<&str, Link>::new();
    for process in processes {
        for (name, network) in process.rdma.values().chain(process.sockets.values()).flatten() {
            // A device that NCCL made of others has no kind of its own.
            links.extend(network.map(|network| (*name, Link::new(name, network))));
        }
    }
    let (mut networks, mut used) = (Vec::new(), IndexSet::<&str>::new());
    for process in processes {
        for &(plugin, device, _) in &process.channels {
            let mut network = network_of(plugin, process.provider.or(provider));
            let is_listed = !is_libfabric(plugin) && matches!(network, Network::Socket | Network::Rdma);
            let mut lists = [process].into_iter().chain(processes).map(|each| match network {
                Network::Socket => &each.sockets,
                _ => &each.rdma,
            });
            let listed = lists.find_map(|list| list.get(&device)).filter(|_| is_listed);
            let devices = Vec::from_iter(
                listed.into_iter().flatten().filter_map(|(name, _)| links.get_key_value(*name)),
            );
            if network == Network::Rdma {
                let kinds =
                    || links.values().map(|link| link.network).filter(|&kind| kind != Network::Socket);
                let own = devices.first().map(|(_, link)| link.network);
                network = own.or_else(|| kinds().all_equal_value().ok()).unwrap_or(network);
            }
            used.extend(devices.iter().map(|(name, _)| **name));
            networks.push(network);
        }
    }
    for name in &used {
        links[*name].share = Some(1.0 / used.len() as f64);
    }
    // Before Ampere, only the receiving end of a channel reaches the GPU directly.
    let is_direct = match receivers(processes) {
        // GPUs that are far from every adapter do without, so that is a lack only beside a host that has it all.
        (kinds, count) if kinds.len() > 1 => (most_direct >= count).then_some(false),
        _ => processes.iter().flat_map(|process| &process.channels).map(|channel| channel.2).max(),
    };
    let nvlink = processes.iter().any(|process| process.has_nvlink_between_hosts).then_some(Network::NvLink);
    HostPath {
        host: host.to_owned(),
        network: commonest(networks).or(nvlink),
        gpu_direct: is_direct,
        links: links.into_values().collect(),
    }
}
