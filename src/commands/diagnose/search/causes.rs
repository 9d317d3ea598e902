//! Why a host may be slow: how it differs from the others, and which of its error counters rose.

use std::collections::{BTreeMap, BTreeSet};

use super::{Findings, median};
use crate::io::text;
use crate::model::{HostFacts, Port, PortKind, Suspect, SuspectKind, grouped};

/// These counters rise only if a link is damaged or goes down. The others also rise under congestion.
const DAMAGE: &[&str] = &[
    "link_downed",
    "link_error_recovery",
    "symbol_error",
    "port_rcv_errors",
    "carrier_changes",
    "crc_errors",
    "link integrity errors",
    "recovery events",
    "effective errors",
    "symbol errors",
];

/// When a value that is not the usual one is a fault by itself.
#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Never,
    IfLower,
    Always,
}

struct Fact {
    label: String,
    /// Ports of one name are compared only if they are of one model.
    model: Option<String>,
    value: String,
    size: f64,
    fault: Fault,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Difference {
    /// An index into the hosts.
    pub host: usize,
    label: String,
    /// As in `its MTU is 1400, against 1500 on 4 other hosts`.
    words: String,
    pub is_fault: bool,
}

fn fact(label: String, value: impl ToString, size: f64, fault: Fault) -> Fact {
    Fact { label, model: None, value: value.to_string(), size, fault }
}

fn port_facts(port: &Port) -> Vec<Fact> {
    // Hosts may have different names for the interface that their sockets use.
    let label = |what: &str| {
        if port.is_rdma() { format!("the {what} of {}", port.name) } else { format!("its network {what}") }
    };
    let mut facts = Vec::new();
    facts.extend(
        port.state.iter().map(|state| fact(label("state"), state, f64::from(port.is_active()), Fault::Never)),
    );
    let software = if port.is_rdma() { "firmware" } else { "driver" };
    facts.extend(port.driver.iter().map(|driver| fact(label(software), driver, 0.0, Fault::Never)));
    // A port that is down gives a rate that means nothing.
    if port.is_active() || !port.is_rdma() {
        facts.extend(
            port.gbit_per_s.map(|rate| fact(label("rate"), format!("{rate} Gbit/s"), rate, Fault::IfLower)),
        );
        facts.extend(port.mtu.map(|mtu| fact(label("MTU"), mtu, mtu.into(), Fault::Always)));
        if let Some(pcie) = port.pcie {
            let (width, speed) = (format!("x{}", pcie.lanes), format!("{} GT/s", pcie.gt_per_s));
            facts.push(fact(label("PCIe width"), width, pcie.lanes.into(), Fault::IfLower));
            facts.push(fact(label("PCIe speed"), speed, pcie.gt_per_s, Fault::IfLower));
        }
    }
    let model = port.model.iter().map(|model| fact(label("model"), model, 0.0, Fault::Never));
    facts.into_iter().map(|fact| Fact { model: port.model.clone(), ..fact }).chain(model).collect()
}

fn facts(host: &HostFacts) -> Vec<Fact> {
    let mut facts: Vec<Fact> = host.ports.iter().flat_map(port_facts).collect();
    let rdma = || host.ports.iter().filter(|port| port.is_rdma());
    let (all, active) = (rdma().count(), rdma().filter(|port| port.is_active()).count());
    // A host whose sysfs shows no port at all, or hides a port's state, has not been checked.
    if !host.ports.is_empty() {
        facts.push(fact("the number of its RDMA ports".to_owned(), all, all as f64, Fault::Never));
    }
    if !host.ports.is_empty() && rdma().all(|port| port.state.is_some()) {
        facts.push(fact(
            "the number of its active RDMA ports".to_owned(),
            active,
            active as f64,
            Fault::IfLower,
        ));
    }
    for (index, gpu) in host.gpus.iter().enumerate() {
        let label = |what: &str| format!("the {what} of the GPU of local rank {index}");
        if let Some(pcie) = gpu.pcie {
            facts.push(fact(
                label("PCIe width"),
                format!("x{}", pcie.lanes),
                pcie.lanes.into(),
                Fault::IfLower,
            ));
            // A GPU lowers this by itself when it has little to do.
            facts.push(fact(
                label("PCIe speed"),
                format!("{} GT/s", pcie.gt_per_s),
                pcie.gt_per_s,
                Fault::Never,
            ));
        }
        facts.extend(gpu.nvlinks.map(|links| {
            fact(label("number of active NVLinks"), links.active, links.active.into(), Fault::IfLower)
        }));
    }
    facts.extend(
        host.settings.iter().map(|(name, value)| fact(format!("its {name}"), value, 0.0, Fault::Never)),
    );
    facts
}

/// The commonest of these facts, or of those that tie the greatest, and how many have it.
fn usual<'a>(facts: impl Iterator<Item = &'a Fact>) -> Option<(&'a Fact, usize)> {
    let by_value = grouped(facts.map(|fact| (&fact.value, fact))).into_values().rev();
    let most = by_value.max_by(|a, b| a.len().cmp(&b.len()).then(a[0].size.total_cmp(&b[0].size)))?;
    Some((most[0], most.len()))
}

/// How each host differs from most, and each RDMA port from its like on the same host.
pub fn differences(hosts: &[HostFacts]) -> Vec<Difference> {
    let all = hosts
        .iter()
        .enumerate()
        .flat_map(|(index, host)| facts(host).into_iter().map(move |fact| (index, fact)));
    let mut found = Vec::new();
    for alike in grouped(all.map(|each| ((each.1.label.clone(), each.1.model.clone()), each))).into_values() {
        let Some((usual, count)) = usual(alike.iter().map(|(_, fact)| fact)) else { continue };
        for (host, own) in alike.iter().filter(|(_, own)| own.value != usual.value) {
            let words = format!(
                "{} is {}, against {} on {}",
                own.label,
                own.value,
                usual.value,
                text::count(count, "other host")
            );
            let is_fault = own.fault == Fault::Always || own.fault == Fault::IfLower && own.size < usual.size;
            found.push(Difference { host: *host, label: own.label.clone(), words, is_fault });
        }
    }
    let known: BTreeSet<(usize, String)> = found.iter().map(|each| (each.host, each.label.clone())).collect();
    let odd = hosts.iter().enumerate().flat_map(|(index, host)| odd_ports(index, host));
    for alike in grouped(odd.map(|each| (each.words.clone(), each))).into_values() {
        // What most hosts have is how they were built, as with a slower port for storage.
        let is_fault = hosts.len() == 1 || 2 * alike.len() <= hosts.len();
        let unknown = alike.into_iter().filter(|each| !known.contains(&(each.host, each.label.clone())));
        found.extend(unknown.map(|each| Difference { is_fault: is_fault && each.is_fault, ..each }));
    }
    found.sort_by_key(|each| each.host);
    found
}

fn odd_ports(index: usize, host: &HostFacts) -> Vec<Difference> {
    let ports = host.ports.iter().filter(|port| port.kind != PortKind::Ethernet);
    let facts = ports.flat_map(|port| {
        port_facts(port)
            .into_iter()
            .map(move |fact| ((port.kind, &port.model, fact.label.replace(&port.name, "")), fact))
    });
    let mut found = Vec::new();
    for alike in grouped(facts).into_values() {
        let Some((usual, count)) = usual(alike.iter()).filter(|&(_, count)| 2 * count > alike.len()) else {
            continue;
        };
        found.extend(alike.iter().filter(|own| own.size < usual.size).map(|own| Difference {
            host: index,
            label: own.label.clone(),
            words: format!(
                "{} is {}, against {} on {count} like ports of the same host",
                own.label, own.value, usual.value
            ),
            // A port may be down because it was never cabled.
            is_fault: own.fault == Fault::IfLower,
        }));
    }
    found
}

/// One line for each difference, however many hosts have it.
pub fn lines(hosts: &[HostFacts], differences: &[Difference]) -> Vec<String> {
    let by_words = grouped(differences.iter().map(|each| (&each.words, &hosts[each.host].name)));
    by_words.into_iter().map(|(words, names)| format!("{}: {words}", text::list(names))).collect()
}

/// Names the hosts whose links are set up worse than the others', and gives every suspect its causes.
pub fn explain(hosts: &[HostFacts], differences: &[Difference], findings: &mut Findings) {
    for index in text::distinct(differences.iter().filter(|each| each.is_fault).map(|each| each.host)) {
        let HostFacts { name, ranks, .. } = &hosts[index];
        if !findings.suspects.iter().any(|each| each.kind == SuspectKind::Host && each.ranks == *ranks) {
            let evidence = format!("{name} is set up worse than its like");
            findings.suspects.push(Suspect::new(SuspectKind::Host, ranks.clone(), evidence));
        }
    }
    let counters: BTreeSet<&String> = hosts.iter().flat_map(|host| host.risen.keys()).collect();
    let rise = |host: &HostFacts, counter: &String| host.risen.get(counter).copied().unwrap_or(0) as f64;
    let typical = |counter| median(hosts.iter().map(|host| rise(host, counter)).collect());
    let typical: BTreeMap<&String, f64> =
        counters.into_iter().map(|counter| (counter, typical(counter))).collect();
    let mut accused = BTreeSet::new();
    for suspect in &mut findings.suspects {
        let is_its =
            |host: &HostFacts| host.ranks.iter().any(|rank| suspect.ranks.binary_search(rank).is_ok());
        let its_hosts: Vec<_> = hosts.iter().enumerate().filter(|(_, host)| is_its(host)).collect();
        for (index, host) in its_hosts {
            accused.insert(index);
            let mut own = Vec::from_iter(differences.iter().filter(|each| each.host == index));
            own.sort_by_key(|each| !each.is_fault);
            let own = own.into_iter().map(|each| each.words.clone());
            let risen = host.risen.iter().map(|(counter, rise)| match hosts.len() {
                1 => format!("{counter} rose by {rise}"),
                _ => format!("{counter} rose by {rise}, against {} on the median host", typical[counter]),
            });
            suspect.causes.extend(own.chain(risen).map(|words| format!("{}: {words}", host.name)));
        }
    }
    for (_, host) in hosts.iter().enumerate().filter(|(index, _)| !accused.contains(index)) {
        let damage =
            host.risen.iter().filter(|(counter, _)| DAMAGE.iter().any(|name| counter.ends_with(name)));
        findings
            .doubts
            .extend(damage.map(|(counter, rise)| format!("{}: {counter} rose by {rise}", host.name)));
    }
}
