//! The hosts' links, differences and error counters.

use crate::io::text;
use crate::model::{Diagnosis, HostFacts, LinkShare, Port, RateUnit, grouped};
use crate::results::render::document::Document;

/// A longer section is cut short. The report has all of it.
const MOST_LINES: usize = 16;

pub fn share(share: &LinkShare, unit: RateUnit) -> String {
    let kind = if share.measured == "all_reduce" { " of busbw" } else { "" };
    let figure = format!("{}: {}{kind}", share.measured, unit.show(share.gb_per_s));
    match (share.share, &share.link) {
        (Some(part), Some(link)) => format!("{figure}, or {:.0}% of what {link} allows", 100.0 * part),
        _ => format!("{figure}; {}", share.reason.as_deref().unwrap_or("the link is unknown")),
    }
}

fn port(port: &Port) -> String {
    let parts = [
        Some(port.kind.to_string()),
        port.state.clone().filter(|_| !port.is_active()),
        port.gbit_per_s.filter(|_| port.is_active() || !port.is_rdma()).map(|rate| format!("{rate} Gbit/s")),
        port.mtu.map(|mtu| format!("MTU {mtu}")),
        port.pcie.map(|pcie| format!("PCIe x{} at {} GT/s", pcie.lanes, pcie.gt_per_s)),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

/// A host's links, with those that are alike counted together.
fn links(host: &HostFacts) -> String {
    let gpus = host.gpus.iter().map(|gpu| {
        let pcie = gpu.pcie.map(|pcie| format!(", PCIe x{} at {} GT/s", pcie.lanes, pcie.gt_per_s));
        let nvlinks = gpu.nvlinks.map(|links| format!(", {}", text::count(links.active as usize, "NVLink")));
        format!("GPU{}{}", pcie.unwrap_or_default(), nvlinks.unwrap_or_default())
    });
    let alike = grouped(host.ports.iter().map(port).chain(gpus).map(|words| (words, ())));
    Vec::from_iter(alike.into_iter().map(|(words, each)| format!("{} x ({words})", each.len()))).join("; ")
}

fn cut_short(mut lines: Vec<String>) -> Vec<String> {
    if let Some(more) = lines.len().checked_sub(MOST_LINES).filter(|&more| more > 1) {
        lines.truncate(MOST_LINES);
        lines.push(format!("and {more} more, which --format json lists"));
    }
    lines
}

pub fn add(document: &mut Document, diagnosis: &Diagnosis) {
    let hosts = &diagnosis.hosts;
    let by_words = |words: &dyn Fn(&HostFacts) -> String| {
        let alike = grouped(hosts.iter().map(|host| (words(host), &host.name))).into_iter();
        let lines = alike.filter(|(words, _)| !words.is_empty()).map(|(words, names)| {
            let who = if names.len() == hosts.len() && names.len() > 1 {
                "every host".to_owned()
            } else {
                text::list(names)
            };
            format!("{who}: {words}")
        });
        cut_short(lines.collect())
    };
    let risen = |host: &HostFacts| {
        Vec::from_iter(host.risen.iter().map(|(name, rise)| format!("{name} by {rise}"))).join(", ")
    };
    document.section("Links", by_words(&links));
    document.section("Differences", cut_short(diagnosis.differences.clone()));
    document.section("Error counters that rose", by_words(&risen));
    document.section("Not checked", by_words(&|host| host.not_checked.join("; ")));
}
