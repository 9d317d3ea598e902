//! When a path is slower than the hosts have. A rule fires only on what is certain, and the first that
//! fires is the one to mend first.

use itertools::Itertools;

use super::{PathEvidence, commonest, used};
use crate::io::text;
use crate::model::{DataPath, Finding, FindingKind, HostPath, Link, Network, Severity, grouped};
use crate::results::analysis::verdict::short_name;

/// An idle link counts as faster from this many times the rate.
const FASTER: f64 = 2.0;
/// A device with this share of a host's bytes is one that the library means to use.
const MAIN_SHARE: f64 = 0.25;
/// GPUs that are sold in hosts with an RDMA adapter beside each, unless their name has `PCIe`.
const FABRIC_GPUS: &[&str] = &["V100", "A100", "A800", "H100", "H800", "H20", "B200", "B300", "Instinct"];
const DIRECT_REMEDY: &str = "Load nvidia-peermem, or use a driver with DMA-BUF; if the adapter is far from the \
    GPU, set NCCL_NET_GDR_LEVEL=PHB";

struct Slow {
    severity: Severity,
    hosts: Vec<String>,
    what: String,
    remedy: String,
}

pub fn findings(evidence: &PathEvidence, path: &DataPath) -> Vec<Finding> {
    let rules = [
        odd_network,
        idle_fabric,
        odd_interface,
        idle_interface,
        logged_sockets,
        few_adapters,
        indirect,
        idle_adapters,
    ];
    let finding = |Slow { severity, mut hosts, what, remedy }| {
        hosts.retain(|host| !host.is_empty());
        let message = format!("{} {what}. {remedy}.", evidence.backend.name);
        Finding { hosts, ..Finding::new(severity, FindingKind::SlowPath, message) }
    };
    rules.iter().find_map(|rule| rule(evidence, path)).map(finding).into_iter().collect()
}

fn fault(hosts: &[&HostPath], what: String, remedy: String) -> Option<Slow> {
    let hosts = hosts.iter().map(|host| host.host.clone()).collect();
    Some(Slow { severity: Severity::Fault, hosts, what, remedy })
}

fn names(hosts: &[&HostPath]) -> String {
    text::some_of(hosts.iter().map(|host| &host.host))
}

fn with_rate(link: &Link) -> String {
    link.gbit_per_s.map_or(link.name.clone(), |rate| format!("{} ({rate} Gbit/s)", link.name))
}

fn used_by(hosts: &[&HostPath]) -> String {
    match text::some_of(hosts.iter().flat_map(|host| used(host)).map(with_rate)) {
        links if links.is_empty() => "TCP sockets".to_owned(),
        links => format!("TCP sockets on {links}"),
    }
}

fn on_sockets<'a>(evidence: &'a PathEvidence) -> Vec<&'a HostPath> {
    evidence.hosts().into_iter().filter(|host| host.network == Some(Network::Socket)).collect()
}

/// The rate of the fastest interface that the sockets use, if all of theirs are known.
fn socket_rate(evidence: &PathEvidence, host: &HostPath) -> Option<f64> {
    let rates = used(host).map(|own| links_of(evidence, host).find(|link| link.name == own.name)?.gbit_per_s);
    rates.collect::<Option<Vec<_>>>()?.into_iter().reduce(f64::max)
}

/// A host's links as it sees them itself, and then as the library lists them.
fn links_of<'a>(evidence: &'a PathEvidence, host: &'a HostPath) -> impl Iterator<Item = &'a Link> {
    let counted = evidence.counted.iter().find(|each| each.host == host.host);
    counted.into_iter().chain([host]).flat_map(|each| &each.links)
}

/// Some hosts use sockets, and the others something better.
fn odd_network(evidence: &PathEvidence, _: &DataPath) -> Option<Slow> {
    let (odd, others): (Vec<_>, Vec<_>) =
        evidence.hosts().into_iter().partition(|host| host.network == Some(Network::Socket));
    let usual = commonest(others.iter().filter_map(|host| host.network))?;
    // Without the library's word, an adapter that counted bytes may have counted another program's.
    (evidence.is_logged() && !odd.is_empty()).then_some(())?;
    let what =
        format!("used {} from {}, where other hosts used {}", used_by(&odd), names(&odd), usual.title());
    fault(&odd, what, fabric_remedy(evidence, usual, None))
}

fn idle_fabric(evidence: &PathEvidence, _: &DataPath) -> Option<Slow> {
    let slow = Some(on_sockets(evidence))
        .filter(|hosts| !hosts.is_empty() && !matches!(stack(evidence), Stack::Gloo))?;
    let rate = socket_rate(evidence, slow[0]);
    let is_better = |link: &&Link| match (link.network, link.gbit_per_s.zip(rate)) {
        (Network::Socket, _) => false,
        // Many Ethernet adapters show a RoCE port, on networks that were never set up for it.
        (Network::Roce, rates) => rates.is_some_and(|(own, used)| own >= FASTER * used),
        (_, rates) => rates.is_none_or(|(own, used)| own >= used),
    };
    let all = if evidence.counted.is_empty() { &evidence.log.hosts[..] } else { evidence.counted };
    let better = all.iter().filter_map(|host| host.links.iter().find(is_better)).collect::<Vec<_>>();
    let link = better.first().filter(|_| 2 * better.len() > all.len())?;
    let lacking = Vec::from_iter(all.iter().filter(|host| !host.links.iter().any(|link| is_better(&link))));
    let (used, title) = (used_by(&slow), link.network.title());
    if !lacking.is_empty() {
        let what = format!(
            "used {used}, and {} has no active {title} port, unlike the other hosts",
            names(&lacking)
        );
        return fault(&lacking, what, "Bring the port up, or leave the host out".to_owned());
    }
    let what = format!("used {used}, although the hosts have {title} on {}", with_rate(link));
    fault(&slow, what, fabric_remedy(evidence, link.network, Some(&link.name)))
}

/// Some hosts leave idle an interface that carries the data of half of them or more.
fn odd_interface(evidence: &PathEvidence, _: &DataPath) -> Option<Slow> {
    let hosts = on_sockets(evidence);
    let main = hosts.iter().flat_map(|host| &host.links).filter(|link| link.share >= Some(MAIN_SHARE));
    let mut usual = grouped(main.map(|link| (&link.name, link)));
    usual.retain(|_, links| 2 * links.len() >= hosts.len());
    // Of two that are as common, the faster is the one to keep.
    usual.sort_by(|_, a, _, b| b[0].gbit_per_s.unwrap_or(0.0).total_cmp(&a[0].gbit_per_s.unwrap_or(0.0)));
    usual.iter().find_map(|(&name, links)| {
        let is_odd = |host: &&HostPath| {
            // Hosts may have different names for the interfaces on one subnet.
            let is_there = used(host).any(|own| own.subnet.is_some() && own.subnet == links[0].subnet);
            let is_slower =
                socket_rate(evidence, host).zip(links[0].gbit_per_s).is_none_or(|(own, usual)| own < usual);
            let idle = host.links.iter().find(|link| link.name == *name && link.is_idle());
            let is_wrong = idle.is_some_and(|idle| !is_there || idle.subnet == links[0].subnet);
            is_wrong && is_slower && used(host).next().is_some()
        };
        let odd = Some(Vec::from_iter(hosts.iter().copied().filter(is_odd))).filter(|odd| !odd.is_empty())?;
        let what = format!(
            "used {} from {}, where other hosts used {}",
            used_by(&odd),
            names(&odd),
            with_rate(links[0])
        );
        fault(&odd, what, format!("Check `ip route` there, or {}", interface_setting(evidence, name)))
    })
}

/// Every host has a faster interface idle, and all of those are on one subnet.
fn idle_interface(evidence: &PathEvidence, _: &DataPath) -> Option<Slow> {
    let slow = on_sockets(evidence);
    let rates = slow.iter().map(|host| socket_rate(evidence, host)).collect::<Option<Vec<_>>>()?;
    let rate = rates.into_iter().reduce(f64::max)?;
    let is_faster = |link: &&Link| {
        link.network == Network::Socket && link.subnet.is_some() && link.gbit_per_s >= Some(FASTER * rate)
    };
    let is_everywhere = |link: &&Link| {
        evidence
            .counted
            .iter()
            .all(|host| host.links.iter().filter(is_faster).any(|own| own.subnet == link.subnet))
    };
    let link = evidence.counted.first()?.links.iter().filter(is_faster).find(is_everywhere)?;
    let what = format!("used {}, while {} stood idle", used_by(&slow), with_rate(link));
    fault(&slow, what, format!("To use it, {}", interface_setting(evidence, &link.name)))
}

/// A log does not show what its hosts have, so this one is only a warning.
fn logged_sockets(evidence: &PathEvidence, path: &DataPath) -> Option<Slow> {
    let (slow, log) = (on_sockets(evidence), evidence.log);
    let is_modest = !evidence.gpus.is_empty() && !has_fabric_gpus(evidence);
    (evidence.counted.is_empty() && !slow.is_empty()).then_some(())?;
    let provider = path.transport.as_deref().filter(|transport| *transport != "Socket");
    let (why, remedy) = match (provider, forbidding_setting(evidence), log.found_no_adapter) {
        (Some(provider), ..) => (
            format!(", through {provider}"),
            "Check that `fi_info` lists the hosts' own provider, and set FI_PROVIDER=efa or cxi".to_owned(),
        ),
        (_, Some(setting), _) => (format!(", because of {setting}"), "Unset it to allow RDMA".to_owned()),
        _ if is_modest => return None,
        (.., found_none) => (
            if found_none { ", because it found no RDMA adapter" } else { "" }.to_owned(),
            "If the hosts have one, let the job see /dev/infiniband and libibverbs, or for EFA and Slingshot \
             install aws-ofi-nccl"
                .to_owned(),
        ),
    };
    let what = format!("used {} between hosts{why}", used_by(&slow));
    Some(Slow { severity: Severity::Warning, ..fault(&slow, what, remedy)? })
}

/// A host has fewer adapters than most hosts use.
fn few_adapters(evidence: &PathEvidence, path: &DataPath) -> Option<Slow> {
    let hosts = Some(evidence.hosts()).filter(|_| evidence.is_logged())?;
    let usual = commonest(hosts.iter().map(|host| used(host).count()).sorted().rev())?;
    let has = |host: &HostPath| host.links.iter().filter(|link| Some(link.network) == path.network).count();
    let odd = Vec::from_iter(hosts.iter().copied().filter(|host| (1..usual).contains(&has(host))));
    let as_usual = hosts.iter().filter(|host| used(host).count() == usual).count();
    (path.network != Some(Network::Socket) && 2 * as_usual >= hosts.len()).then_some(())?;
    let found = text::count(has(odd.first()?), "adapter");
    let what = format!("found {found} on {}, where other hosts use {usual}", names(&odd));
    fault(&odd, what, "Check `ibstat` and NCCL_IB_HCA there".to_owned())
}

/// A host leaves most of its adapters idle, beside one with as many ranks. A pipeline can do that by design.
fn idle_adapters(evidence: &PathEvidence, path: &DataPath) -> Option<Slow> {
    let hosts =
        Some(evidence.hosts()).filter(|_| evidence.is_logged() && path.network != Some(Network::Socket))?;
    let ranks = |host: &HostPath| evidence.log.processes.get(short_name(&host.host));
    let fullest = hosts.iter().max_by_key(|host| used(host).count())?;
    let most = used(fullest).count();
    let is_odd =
        |host: &&HostPath| ranks(host) == ranks(fullest) && (1..=most / 4).contains(&used(host).count());
    let odd = Vec::from_iter(hosts.iter().copied().filter(is_odd));
    let own = text::count(used(odd.first()?).count(), "adapter");
    let what = format!("used {own} on {}, and {most} on {}", names(&odd), fullest.host);
    let remedy = "Compare `nvidia-smi topo -m` and NCCL's variables on the two".to_owned();
    Some(Slow { severity: Severity::Warning, ..fault(&odd, what, remedy)? })
}

fn indirect(evidence: &PathEvidence, path: &DataPath) -> Option<Slow> {
    let network = path.network.filter(|network| ![Network::Socket, Network::Other].contains(network))?;
    let hosts = evidence.hosts();
    let odd = Vec::from_iter(hosts.iter().copied().filter(|host| host.gpu_direct == Some(false)));
    let what = format!("used {} without GPUDirect RDMA", network.title());
    if odd.is_empty() {
        None
    } else if hosts.iter().any(|host| host.gpu_direct == Some(true)) {
        fault(
            &odd,
            format!("{what} on channels of {}, unlike the other hosts", names(&odd)),
            DIRECT_REMEDY.to_owned(),
        )
    } else {
        (evidence.log.could_be_direct || has_fabric_gpus(evidence)).then_some(())?;
        let what = format!("{what}, so the data went through host memory");
        Some(Slow { severity: Severity::Warning, ..fault(&odd, what, DIRECT_REMEDY.to_owned())? })
    }
}

fn has_fabric_gpus(evidence: &PathEvidence) -> bool {
    let is_one = |name: &String| {
        FABRIC_GPUS.iter().any(|model| name.contains(model)) && !name.to_uppercase().contains("PCIE")
    };
    evidence.gpus.iter().any(is_one)
}

fn forbidding_setting(evidence: &PathEvidence) -> Option<String> {
    let is_set = |(name, value): &(&str, &str)| {
        evidence.log.settings.get(*name).is_some_and(|own| own.eq_ignore_ascii_case(value))
    };
    let (name, value) = [("NCCL_IB_DISABLE", "1"), ("NCCL_NET", "Socket")].into_iter().find(is_set)?;
    Some(format!("{name}={value}"))
}

enum Stack {
    Nccl,
    OpenMpi,
    /// MPICH and its kin are built on UCX or on libfabric.
    OtherMpi,
    Ucc,
    Gloo,
}

fn stack(evidence: &PathEvidence) -> Stack {
    match (evidence.backend.name.as_str(), evidence.backend.library.name.as_str()) {
        ("mpi", "Open MPI") => Stack::OpenMpi,
        ("mpi" | "torch:mpi", _) => Stack::OtherMpi,
        ("ucc" | "torch:ucc", _) => Stack::Ucc,
        _ if evidence.backend.device == crate::model::DeviceKind::Cpu => Stack::Gloo,
        _ => Stack::Nccl,
    }
}

fn interface_setting(evidence: &PathEvidence, name: &str) -> String {
    match stack(evidence) {
        Stack::Nccl => format!("set NCCL_SOCKET_IFNAME={name}"),
        Stack::OpenMpi => {
            format!("give mpirun --mca btl_tcp_if_include {name}, or under UCX set UCX_NET_DEVICES={name}")
        }
        Stack::OtherMpi => format!("set UCX_NET_DEVICES={name}, or under libfabric FI_TCP_IFACE={name}"),
        Stack::Ucc => format!("set UCX_NET_DEVICES={name}"),
        Stack::Gloo => format!("set GLOO_SOCKET_IFNAME={name}"),
    }
}

fn fabric_remedy(evidence: &PathEvidence, network: Network, adapter: Option<&str>) -> String {
    if let Some(setting) = forbidding_setting(evidence) {
        return format!("Unset {setting}");
    }
    let provider = match network {
        Network::Efa => Some("efa"),
        Network::Slingshot => Some("cxi"),
        Network::OmniPath => Some("opx"),
        _ => None,
    };
    let port = adapter.map_or("ADAPTER:1".to_owned(), |name| {
        if name.contains(':') { name.to_owned() } else { format!("{name}:1") }
    });
    let ucx = format!("unset UCX_TLS and set UCX_NET_DEVICES={port}");
    match (stack(evidence), provider) {
        (Stack::Nccl, Some(name)) => {
            format!("Put aws-ofi-nccl on LD_LIBRARY_PATH, and set FI_PROVIDER={name}")
        }
        (Stack::Nccl, None) => {
            "Let the job see /dev/infiniband and libibverbs, and check NCCL_IB_HCA".to_owned()
        }
        (Stack::OpenMpi, Some(name)) => {
            format!("Give mpirun --mca pml cm --mca mtl ofi, and set FI_PROVIDER={name}")
        }
        (Stack::OpenMpi, None) => format!("Give mpirun --mca pml ucx, {ucx}"),
        (_, Some(name)) => format!("Use a library that is built on libfabric, and set FI_PROVIDER={name}"),
        (Stack::OtherMpi, None) => format!("Under libfabric set FI_PROVIDER=verbs; under UCX, {ucx}"),
        (_, None) => format!("To use it, {ucx}"),
    }
}
