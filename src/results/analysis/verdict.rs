//! A diagnosis in short: its findings, its one line, and the hosts to use and to avoid.

use std::collections::HashMap;

use super::pairs::racks::Crossings;
use crate::io::text;
use crate::model::FindingKind::{
    BelowLinkRate, Congestion, Doubt, HostGroups, HostOrder, LateRank, SlowHost, SlowPair,
};
use crate::model::{
    Diagnosis, Finding, FindingKind, Outcome, Phase, Report, Severity, Suspect, SuspectKind, grouped,
};

/// The kinds that follow from a diagnosis. A report can have others, such as those on its path.
const OWN: [FindingKind; 8] =
    [SlowHost, SlowPair, LateRank, BelowLinkRate, HostGroups, HostOrder, Congestion, Doubt];
/// A trunk that leaves a pair less than this share of its rate is thin.
pub const THIN: f64 = 0.9;
/// The report has every cause.
const MOST_CAUSES: usize = 3;

pub fn hosts_of<'a>(report: &'a Report, suspect: &Suspect) -> Vec<&'a str> {
    text::distinct(suspect.ranks.iter().filter_map(|&rank| Some(report.ranks.get(rank)?.host.as_str())))
}

/// The hosts in the order of their first ranks.
pub fn hosts(report: &Report) -> Vec<&str> {
    text::distinct(report.ranks.iter().map(|rank| rank.host.as_str()))
}

/// The best GB/s that each end sent and received at. The ends are hosts, or the ranks of a single host.
pub fn bandwidths(report: &Report, diagnosis: &Diagnosis) -> Vec<(String, [Option<f64>; 2])> {
    let has_network = diagnosis.pairs_of_hosts().next().is_some();
    let pairs = match has_network {
        true => Vec::from_iter(diagnosis.pairs_of_hosts()),
        false => Vec::from_iter(&diagnosis.pairs),
    };
    let mut by_rank = vec![[None::<f64>; 2]; report.ranks.len()];
    for pair in pairs {
        for (way, rank) in [pair.from, pair.to].into_iter().enumerate() {
            if let Some(best) = by_rank.get_mut(rank) {
                best[way] = Some(pair.typical_gb_per_s().max(best[way].unwrap_or(0.0)));
            }
        }
    }
    let name =
        |rank: usize| if has_network { report.ranks[rank].host.clone() } else { format!("rank {rank}") };
    let ends = grouped(by_rank.into_iter().enumerate().map(|(rank, best)| (name(rank), best)));
    let best =
        |ranks: &[[Option<f64>; 2]], way: usize| ranks.iter().filter_map(|each| each[way]).reduce(f64::max);
    ends.into_iter().map(|(name, ranks)| (name, [0, 1].map(|way| best(&ranks, way)))).collect()
}

/// The groups of hosts in each tier, from the racks up.
pub fn tiers(diagnosis: &Diagnosis) -> Vec<&Vec<Vec<String>>> {
    let loaded = diagnosis.congestion.iter().map(|congestion| &congestion.groups);
    let mut all = text::distinct(diagnosis.classes.iter().map(|class| &class.groups).chain(loaded));
    all.retain(|groups| !groups.is_empty());
    all
}

pub fn group_of(groups: &[Vec<String>]) -> HashMap<&str, usize> {
    let members = groups.iter().enumerate();
    members.flat_map(|(group, hosts)| hosts.iter().map(move |host| (host.as_str(), group))).collect()
}

pub fn listed(groups: &[Vec<impl std::fmt::Display>]) -> String {
    text::list(groups.iter().map(|group| format!("[{}]", text::some_of(group))))
}

fn accusation(report: &Report, suspect: &Suspect) -> Finding {
    let kind = match suspect.kind {
        SuspectKind::Link => SlowPair,
        SuspectKind::Rank if suspect.is_waited_for => LateRank,
        SuspectKind::Host | SuspectKind::Rank => SlowHost,
    };
    let hosts = Vec::from_iter(hosts_of(report, suspect).into_iter().map(str::to_owned));
    let is_its_path = |each: &Finding| {
        each.kind == FindingKind::SlowPath && each.hosts.iter().any(|host| hosts.contains(host))
    };
    let path = report.findings.iter().any(is_its_path).then_some("Its data takes the slow path");
    let causes = path.into_iter().chain(suspect.causes.iter().map(String::as_str));
    let why = match &Vec::from_iter(causes.take(MOST_CAUSES))[..] {
        [] => String::new(),
        causes => format!(". Why? {}", causes.join("; ")),
    };
    Finding {
        hosts,
        ranks: suspect.ranks.clone(),
        ..Finding::new(Severity::Fault, kind, format!("{}{why}", suspect.evidence))
    }
}

/// One finding for each trunk, and one for congestion that no trunk explains.
fn network(diagnosis: &Diagnosis) -> Vec<Finding> {
    let congestion = diagnosis.congestion.as_ref();
    let pairs = congestion.into_iter().flat_map(|congestion| &congestion.pairs);
    let worst = pairs.filter(|pair| pair.is_congested()).min_by(|a, b| a.share().total_cmp(&b.share()));
    let loaded = worst.map(|worst| {
        format!("with all hosts sending at once, a pair keeps as little as {}", text::percent(worst.share()))
    });
    let trunk = |groups: &Vec<Vec<String>>| {
        let classes = diagnosis.classes.windows(2).find(|classes| classes[1].groups == *groups);
        let rates = classes.and_then(|classes| classes[1].alone_gb_per_s.zip(classes[0].alone_gb_per_s));
        let alone = rates.filter(|(far, near)| *far < THIN * near).map(|(far, near)| {
            let (rate, share) = (diagnosis.rate_unit.show(far), text::percent(far / near));
            format!("a pair across it has {rate}, {share} of a nearer pair")
        });
        let loaded = loaded.clone().filter(|_| congestion.is_some_and(|each| each.groups == *groups));
        let limits = Vec::from_iter(alone.into_iter().chain(loaded));
        let message = format!("a thin trunk joins {}: {}", listed(groups), limits.join("; "));
        let finding =
            Finding { groups: groups.clone(), ..Finding::new(Severity::Warning, HostGroups, message) };
        (!limits.is_empty()).then_some(finding)
    };
    let mut findings = Vec::from_iter(tiers(diagnosis).into_iter().filter_map(trunk));
    if let Some(loaded) = loaded.filter(|_| congestion.is_some_and(|each| each.groups.is_empty())) {
        let message = format!("{loaded} of its rate alone; a thin spine or other traffic can do that");
        findings.push(Finding::new(Severity::Warning, Congestion, message));
    }
    findings
}

fn order(report: &Report, diagnosis: &Diagnosis) -> Option<Finding> {
    let groups = *tiers(diagnosis).first()?;
    let racks = group_of(groups);
    let in_order = report.ranks.iter().filter_map(|rank| racks.get(rank.host.as_str()).copied());
    let message = Crossings::of(&Vec::from_iter(in_order))?.to_string();
    Some(Finding { groups: groups.clone(), ..Finding::new(Severity::Warning, HostOrder, message) })
}

/// All that is known so far, the worst first.
pub fn findings(report: &Report) -> Vec<Finding> {
    let Some(diagnosis) = &report.diagnosis else { return report.findings.clone() };
    let mut all = Vec::from_iter(report.findings.iter().filter(|each| !OWN.contains(&each.kind)).cloned());
    all.extend(report.suspects.iter().map(|suspect| accusation(report, suspect)));
    all.extend(report.limit_failures.iter().map(|line| Finding {
        hosts: diagnosis.below_link_rate.clone(),
        ..Finding::new(Severity::Fault, BelowLinkRate, line)
    }));
    all.extend(network(diagnosis).into_iter().chain(order(report, diagnosis)));
    all.extend(diagnosis.doubts.iter().map(|doubt| Finding::new(Severity::Warning, Doubt, doubt)));
    all.sort_by_key(Finding::order);
    all
}

pub fn outcome(findings: &[Finding]) -> Outcome {
    if findings.iter().any(|each| each.severity == Severity::Fault) { Outcome::Fail } else { Outcome::Pass }
}

/// Writes the outcome of a diagnosis whose tests are over into its report.
pub fn conclude(report: &mut Report) -> Outcome {
    report.findings = findings(report);
    let (outcome, line, exclude) =
        (outcome(&report.findings), line(report, &report.findings), exclude(report));
    if let Some(diagnosis) = &mut report.diagnosis {
        (diagnosis.outcome, diagnosis.verdict, diagnosis.exclude) =
            (Some(outcome), Some(line), Some(exclude));
    }
    outcome
}

/// The verdict counts the findings, so it cannot disagree with them.
pub fn line(report: &Report, findings: &[Finding]) -> String {
    let outcome = outcome(findings);
    let part = |(kind, alike): (FindingKind, Vec<&Finding>)| {
        let hosts = text::distinct(alike.iter().flat_map(|each| &each.hosts));
        let named = |count, noun| format!("{} ({})", text::count(count, noun), text::some_of(&hosts));
        match kind {
            SlowHost => named(hosts.len(), "slow host"),
            SlowPair => named(alike.len(), "slow link"),
            LateRank => named(alike.len(), "late rank"),
            BelowLinkRate => format!("{} below --link-rate", text::count(hosts.len(), "host")),
            HostGroups => text::count(alike.len(), "thin trunk"),
            HostOrder => "hosts in a poor order".to_owned(),
            Congestion => "congestion".to_owned(),
            Doubt => text::count(alike.len(), "doubt"),
            other => other.name().replace('_', " "),
        }
    };
    let mut parts =
        Vec::from_iter((outcome == Outcome::Pass).then(|| "no slow host, link or rank".to_owned()));
    let serious = findings.iter().filter(|each| each.severity != Severity::Note);
    parts.extend(grouped(serious.map(|each| (each.kind, each))).into_iter().map(part));
    let all_pairs = report.world_size * report.world_size.saturating_sub(1);
    let pairs = report.diagnosis.as_ref().map_or(0, |diagnosis| diagnosis.pairs.len());
    parts.extend((pairs < all_pairs).then(|| format!("{pairs} of {all_pairs} pairs sampled")));
    let (ranks, hosts) = (text::count(report.world_size, "rank"), text::count(hosts(report).len(), "host"));
    let library = report
        .backends
        .first()
        .map(|each| format!("{} ({}, {}) with ", each.library, each.name, each.device));
    let (word, library) = (outcome.name().to_uppercase(), library.unwrap_or_default());
    format!("{word}: {}. Tested {library}{ranks} on {hosts}.", parts.join("; "))
}

/// A diagnosis speaks only for the path that its backend takes.
pub fn measured_on(report: &Report) -> Option<String> {
    report.backends.first().map(|backend| format!("measured on {} ({})", backend.name, backend.device))
}

/// The hosts to keep out of a job. Both ends of a link are among them, since either may hold the fault,
/// and so is the host that a failed run blames.
pub fn avoided(report: &Report) -> Vec<&str> {
    let below = report.diagnosis.iter().map(|diagnosis| &diagnosis.below_link_rate);
    // If every host misses the rate or takes a slow path, leaving some out mends nothing.
    let is_path = |each: &&Finding| each.order() == (Severity::Fault, FindingKind::SlowPath);
    let below = below.chain(report.findings.iter().filter(is_path).map(|finding| &finding.hosts));
    let below = below.filter(|names| names.len() < hosts(report).len()).flatten();
    // Before a library has started, rank 0 only tries the user's files.
    let blamed =
        report.fault.iter().filter(|fault| (fault.rank, fault.phase) != (Some(0), Phase::Rendezvous));
    let others = below.chain(blamed.flat_map(|fault| &fault.host)).map(String::as_str);
    text::distinct(report.suspects.iter().flat_map(|suspect| hosts_of(report, suspect)).chain(others))
}

/// Those hosts, as Slurm's `--exclude` takes them.
pub fn exclude(report: &Report) -> String {
    exclusion(avoided(report).into_iter().map(|name| {
        let mut facts = report.diagnosis.iter().flat_map(|diagnosis| &diagnosis.hosts);
        let known = facts.find(|host| host.name == name).and_then(|host| host.slurm_name.as_deref());
        known.unwrap_or_else(|| short_name(name))
    }))
}

/// The name by which Slurm knows a host, unless it was given another.
pub fn short_name(host: &str) -> &str {
    host.split('.').next().unwrap_or(host)
}

/// A list of names in which a shell finds nothing to expand.
pub fn exclusion<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let is_unsafe = |c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c);
    let mut names = text::distinct(names.map(|name| name.replace(is_unsafe, "_")));
    names.sort();
    names.join(",")
}

/// The other hosts, with each rack together. A run that did not end has found no host healthy.
pub fn hostfile(report: &Report) -> Vec<&str> {
    let Some(diagnosis) = report.diagnosis.as_ref().filter(|each| each.outcome.is_some()) else {
        return Vec::new();
    };
    let (avoided, mut healthy) = (avoided(report), hosts(report));
    healthy
        .retain(|host| !avoided.contains(host) && !diagnosis.below_link_rate.iter().any(|name| name == host));
    for groups in tiers(diagnosis) {
        let group = group_of(groups);
        healthy.sort_by_key(|host| group.get(host).copied().unwrap_or(usize::MAX));
    }
    healthy
}
