//! Measured bandwidths as shares of what the links allow.

use std::collections::BTreeMap;

use super::{Cluster, Findings, Pair, Setup, Survey, median};
use crate::io::text;
use crate::model::{Diagnosis, GpuLinks, HostFacts, LinkShare, PairFigures, Port, PortKind, Result};
use crate::results::analysis::verdict;

/// A figure further above its ceiling than this did not take the path that the model assumes.
const MOST_SHARE: f64 = 1.1;
/// Hosts that reach this many times `--link-rate` are not using such a link.
const FAR_ABOVE: f64 = 1.5;
/// Hosts that miss `--link-rate` are tested alone one after another, so their number is bounded.
const MOST_RETESTED: usize = 32;

/// What is known of the path that the backend's data takes.
pub struct Fabric<'a> {
    /// The backend uses TCP even where there is an RDMA adapter.
    pub sockets_only: bool,
    /// From `--link-rate`, in GB/s.
    pub link_rate: Option<f64>,
    /// The tuning variables of rank 0.
    pub environment: &'a BTreeMap<String, String>,
}

#[derive(Clone)]
struct Link {
    name: String,
    gb_per_s: f64,
}

/// Either the link, or why it is not known.
type Found = Result<Link, String>;

/// As in `400 Gbit/s`.
fn bit_rate(gb_per_s: f64) -> String {
    let (figure, unit) =
        if gb_per_s < 0.125 { (8e3 * gb_per_s, "Mbit/s") } else { (8.0 * gb_per_s, "Gbit/s") };
    format!("{} {unit}", (1e3 * figure).round() / 1e3)
}

fn slowest(links: impl IntoIterator<Item = Link>) -> Option<Link> {
    links.into_iter().min_by(|a, b| a.gb_per_s.total_cmp(&b.gb_per_s))
}

fn gpu_pcie(gpu: &GpuLinks) -> Option<Link> {
    let pcie = gpu.pcie?;
    Some(Link {
        name: format!("the GPU's PCIe x{} at {} GT/s", pcie.lanes, pcie.gt_per_s),
        gb_per_s: pcie.gb_per_s(),
    })
}

fn through(port: &Port) -> Option<Link> {
    let kind = match port.kind {
        PortKind::Ethernet => "Ethernet",
        PortKind::InfiniBand => "InfiniBand",
        PortKind::Roce => "RoCE",
        PortKind::Efa => "EFA",
    };
    let gb_per_s = port.gbit_per_s? / 8.0;
    let wire = Link { name: format!("{kind} {} at {}", port.name, bit_rate(gb_per_s)), gb_per_s };
    let pcie = port.pcie.map(|pcie| Link {
        name: format!("the PCIe x{} at {} GT/s of {}", pcie.lanes, pcie.gt_per_s, port.name),
        gb_per_s: pcie.gb_per_s(),
    });
    slowest([wire].into_iter().chain(pcie))
}

impl Fabric<'_> {
    fn given(&self) -> Option<Link> {
        self.link_rate.map(|gb_per_s| Link { name: format!("--link-rate {}", bit_rate(gb_per_s)), gb_per_s })
    }

    /// The ways out of a host that its ranks can use at once, the fastest first.
    fn exits(&self, host: &HostFacts) -> Result<Vec<Link>, String> {
        let has_rdma = !self.sockets_only && host.ports.iter().any(|port| port.is_rdma() && port.is_active());
        let ports = host
            .ports
            .iter()
            .filter(|port| if has_rdma { port.is_rdma() && port.is_active() } else { !port.is_rdma() });
        let gpu = slowest(host.gpus.iter().filter_map(gpu_pcie));
        let mut links: Vec<Link> = match self.given() {
            Some(given) => vec![given; ports.count().max(1)],
            None => {
                ports.filter_map(|port| slowest([through(port)?].into_iter().chain(gpu.clone()))).collect()
            }
        };
        links.sort_by(|a, b| b.gb_per_s.total_cmp(&a.gb_per_s));
        links.truncate(host.ranks.len());
        if links.is_empty() {
            return Err(format!("the link rate of {} is unknown", host.name));
        }
        Ok(links)
    }

    /// What a GPU can send to the others of its host.
    fn inside(&self, hosts: &[HostFacts], to_one_peer: bool) -> Found {
        if let Some(given) = self.given().filter(|_| hosts.len() == 1) {
            return Ok(given);
        }
        let Some((host, gpu)) = hosts.iter().find_map(|host| Some((host, host.gpus.first()?))) else {
            return Err("ranks on CPUs share memory, which has no link rate".to_owned());
        };
        let links = gpu.nvlinks.ok_or("NVML did not say whether the GPUs have NVLinks")?;
        if links.active == 0 {
            return gpu_pcie(gpu).ok_or_else(|| "the GPU's PCIe link could not be read".to_owned());
        }
        if to_one_peer && !links.to_switch && host.gpus.len() > 2 {
            return Err("without a switch, a pair of GPUs has only some of the NVLinks".to_owned());
        }
        let each = links.gb_per_s.ok_or("NVML did not give the rate of an NVLink")?;
        let name = format!("{} at {} GB/s", text::count(links.active as usize, "NVLink"), text::figure(each));
        Ok(Link { name, gb_per_s: f64::from(links.active) * each })
    }

    /// The link of the median host, since the figure is that of a typical pair.
    fn between(&self, hosts: &[HostFacts]) -> Found {
        let mut links = hosts
            .iter()
            .map(|host| Ok(self.exits(host)?.swap_remove(0)))
            .collect::<Result<Vec<_>, String>>()?;
        links.sort_by(|a, b| a.gb_per_s.total_cmp(&b.gb_per_s));
        Ok(links.swap_remove(links.len() / 2))
    }

    /// The busbw that the slowest host's links allow.
    fn all_reduce(&self, hosts: &[HostFacts]) -> Found {
        let is_set = |name: &str, value: &str| self.environment.get(name).is_some_and(|set| set == value);
        if hosts.len() == 1 {
            let has_switch = hosts[0].gpus.iter().any(|gpu| gpu.nvlinks.is_some_and(|links| links.to_switch));
            if has_switch && hosts[0].gpus.len() > 2 && !is_set("NCCL_NVLS_ENABLE", "0") {
                return Err(
                    "the NVLink switch may do the reduction; NCCL_NVLS_ENABLE=0 rules that out".to_owned()
                );
            }
            return self.inside(hosts, false);
        }
        let offloads = |(name, value): &(&String, &String)| {
            (name.contains("SHARP") && name.contains("ENABLE") || *name == "NCCL_COLLNET_ENABLE")
                && *value != "0"
        };
        if let Some((name, _)) = self.environment.iter().find(offloads).filter(|_| !self.sockets_only) {
            return Err(format!("{name} lets the switch do the reduction"));
        }
        // Each host must send 2(h - 1)/h of the message, and busbw counts 2(n - 1)/n of it.
        let others = |count: usize| (count - 1) as f64 / count as f64;
        let to_busbw = others(hosts.iter().map(|host| host.ranks.len()).sum()) / others(hosts.len());
        let of_host = |host: &HostFacts| {
            let links = self.exits(host)?;
            let last = &links[links.len() - 1].name;
            let name = match links.len() {
                _ if self.link_rate.is_some() && links.len() == 1 => last.clone(),
                1 => format!("{last} on {}", host.name),
                count => format!("{count} links of {}, the slowest {last}", host.name),
            };
            Ok(Link { name, gb_per_s: to_busbw * links.iter().map(|link| link.gb_per_s).sum::<f64>() })
        };
        let links = hosts.iter().map(of_host).collect::<Result<Vec<_>, String>>()?;
        slowest(links).ok_or_else(String::new)
    }

    /// One share for each class of pairs, and one for an all_reduce that took this long.
    pub fn shares(&self, setup: &Setup, diagnosis: &Diagnosis, all_reduce_us: f64) -> Vec<LinkShare> {
        let (hosts, ranks) = (&diagnosis.hosts, setup.world_size() as f64);
        let classes = diagnosis.classes.iter().filter_map(|class| {
            let link = if class.same_host { self.inside(hosts, true) } else { self.between(hosts) };
            Some(share(format!("a pair {}", class.name), class.alone_gb_per_s?, link))
        });
        let busbw = setup.convert(all_reduce_us) * 2.0 * (ranks - 1.0) / ranks;
        classes.chain([share("all_reduce".to_owned(), busbw, self.all_reduce(hosts))]).collect()
    }
}

fn share(measured: String, gb_per_s: f64, link: Found) -> LinkShare {
    let blank = LinkShare { measured, gb_per_s, ..LinkShare::default() };
    match link {
        Err(reason) => LinkShare { reason: Some(reason), ..blank },
        Ok(link) if gb_per_s > MOST_SHARE * link.gb_per_s => LinkShare {
            reason: Some(format!("it is more than {} allows, so that is not its limit", link.name)),
            ..blank
        },
        Ok(Link { name, gb_per_s: ceiling }) => LinkShare {
            link: Some(name),
            ceiling_gb_per_s: Some(ceiling),
            share: Some(gb_per_s / ceiling),
            ..blank
        },
    }
}

/// The hosts that could not send or could not receive at `least_share` of the rate with any partner,
/// and the line that says so.
pub fn hold(
    setup: &Setup,
    survey: &Survey,
    cluster: &mut dyn Cluster,
    gb_per_s: f64,
    least_share: f64,
    findings: &mut Findings,
) -> Result<(Vec<String>, Option<String>)> {
    let is_alone = setup.host_count() == 1;
    let end = |rank: usize| if is_alone { rank } else { setup.host_of_rank[rank] };
    let mut best: BTreeMap<(usize, bool), &PairFigures> = BTreeMap::new();
    let within = survey.diagnosis.pairs.iter().filter(|_| is_alone);
    for pair in survey.diagnosis.pairs_of_hosts().chain(within) {
        for key in [(end(pair.from), true), (end(pair.to), false)] {
            let kept = best.entry(key).or_insert(pair);
            *kept = if pair.typical_gb_per_s() > kept.typical_gb_per_s() { pair } else { *kept };
        }
    }
    let typical = median(best.values().map(|pair| pair.typical_gb_per_s()).collect());
    if !is_alone && typical > FAR_ABOVE * gb_per_s {
        findings.doubts.push(format!(
            "the links were not checked against --link-rate: hosts reach {}, so the data takes another way, \
             such as NVLink, shared memory or several links",
            setup.rate_unit.show(typical)
        ));
    }
    let (mut again, mut missed) = (BTreeMap::<Pair, f64>::new(), Vec::new());
    for ((_, sends), figures) in best {
        let (pair, mut reached) = ((figures.from, figures.to), figures.typical_gb_per_s());
        if reached < least_share * gb_per_s && again.len() < MOST_RETESTED && !again.contains_key(&pair) {
            again.insert(pair, setup.convert(cluster.transfers(&[pair])?[0].median_us));
        }
        reached = reached.max(again.get(&pair).copied().unwrap_or(0.0));
        if reached < least_share * gb_per_s {
            missed.push((
                &setup.host_names[if sends { pair.0 } else { pair.1 }],
                reached,
                figures.latency_us,
            ));
        }
    }
    let names = text::distinct(missed.iter().map(|each| each.0.clone()));
    let failure = missed.iter().min_by(|a, b| a.1.total_cmp(&b.1)).map(|&(_, reached, latency_us)| {
        let who = if names.len() == setup.host_count() && !is_alone {
            "every host".to_owned()
        } else {
            text::list(&names)
        };
        let is_short = 20.0 * latency_us > setup.convert(reached);
        format!(
            "{who} reached less than {} of --link-rate {}, down to {} ({}){}",
            text::percent(least_share),
            setup.rate_unit.show(gb_per_s),
            text::percent(reached / gb_per_s),
            setup.rate_unit.show(reached),
            if is_short { "; the messages are too short to fill a link, so raise --size" } else { "" }
        )
    });
    Ok((names, failure))
}

/// The shares that are low although nothing else says why. A pair across hosts should reach
/// `least_share`, unless `--link-rate` has judged it already. An all_reduce, and a pair within a host,
/// lose more to their software, and should reach half of that.
pub fn doubts(diagnosis: &Diagnosis, least_share: f64, is_held: bool, has_suspect: bool) -> Vec<String> {
    let nearest = |same_host| {
        let class = diagnosis.classes.iter().find(|class| class.same_host == same_host)?;
        Some(format!("a pair {}", class.name))
    };
    let is_explained =
        has_suspect || !diagnosis.below_link_rate.is_empty() || !verdict::tiers(diagnosis).is_empty();
    let expected = [
        (nearest(false).filter(|_| !is_held), least_share, "--link-rate makes that a failure"),
        (
            nearest(true).filter(|_| !is_held || diagnosis.hosts.len() > 1),
            least_share / 2.0,
            "the GPUs may have no peer access, or --size may be too small",
        ),
        (
            Some("all_reduce".to_owned()).filter(|_| !is_explained),
            least_share / 2.0,
            "the library may use only some of the adapters, or --size may be too small",
        ),
    ];
    let doubt = |(measured, least, advice): (Option<String>, f64, &str)| {
        let low = diagnosis.shares.iter().find(|share| Some(&share.measured) == measured.as_ref())?;
        let (share, link) = (low.share.filter(|&share| share < least)?, low.link.as_ref()?);
        Some(format!("{} reaches only {} of {link}; {advice}", low.measured, text::percent(share)))
    };
    expected.into_iter().filter_map(doubt).collect()
}
