//! A diagnosis in short, for a pre-flight check.

use crate::io::text;
use crate::model::{Diagnosis, Outcome, Report, Suspect, SuspectKind};

/// As in `host node3` or `the link node1 - node4`.
pub fn short_name(report: &Report, suspect: &Suspect) -> String {
    let hosts = hosts_of(report, suspect);
    let ranks = || text::list(&suspect.ranks);
    match (suspect.kind, &hosts[..]) {
        (SuspectKind::Host, [host]) => format!("host {host}"),
        (SuspectKind::Host, _) => format!("hosts {}", text::some_of(hosts)),
        (SuspectKind::Rank, _) => format!("rank {} on {}", ranks(), hosts.join(", ")),
        (SuspectKind::Link, [host]) => format!("the link between ranks {} on {host}", ranks()),
        (SuspectKind::Link, _) => format!("the link between {}", hosts.join(" and ")),
    }
}

pub fn hosts_of<'a>(report: &'a Report, suspect: &Suspect) -> Vec<&'a str> {
    text::distinct(suspect.ranks.iter().filter_map(|&rank| Some(report.ranks.get(rank)?.host.as_str())))
}

fn groups(groups: &[Vec<String>]) -> String {
    text::list(groups.iter().map(|group| format!("[{}]", text::some_of(group))))
}

/// A sentence for each trunk that was found, and one for congestion.
pub fn network(diagnosis: &Diagnosis) -> Vec<String> {
    let mut lines = Vec::new();
    for neighbours in diagnosis.classes.windows(2).filter(|classes| !classes[1].groups.is_empty()) {
        let [near, far] = neighbours else { continue };
        let mut line = format!("A trunk joins {}", groups(&far.groups));
        if let Some((far_rate, near_rate)) = far.alone_gb_per_s.zip(near.alone_gb_per_s) {
            let share = text::percent(far_rate / near_rate);
            line += &format!(
                ": a pair across it has {} GB/s, or {share} of a pair {}",
                text::figure(far_rate),
                near.name
            );
        }
        lines.push(line + ". Its pairs were judged against each other.");
    }
    let Some(congestion) = &diagnosis.congestion else { return lines };
    let Some(worst) = congestion.pairs.iter().min_by(|a, b| a.share().total_cmp(&b.share())) else {
        return lines;
    };
    let congested = congestion.pairs.iter().filter(|pair| pair.is_congested()).count();
    let cause = match &congestion.groups[..] {
        [] => "They point to no one trunk; a thin spine can do that, and so can hosts that share CPUs."
            .to_owned(),
        sides => format!("The trunk between {} is oversubscribed.", groups(sides)),
    };
    lines.push(match congested {
        0 => format!(
            "With all hosts sending at once, each pair kept at least {} of its bandwidth alone.",
            text::percent(worst.share().min(1.0))
        ),
        _ => format!(
            "Congestion: with all hosts sending at once, {congested} of {} lost bandwidth, and {} kept only {}. {cause}",
            text::count(congestion.pairs.len(), "pair"),
            worst.hosts.join(" with "),
            text::percent(worst.share())
        ),
    });
    lines
}

/// Writes the outcome of a diagnosis whose tests are over into its report.
pub fn conclude(report: &mut Report) -> Outcome {
    let passes = report.suspects.is_empty() && report.limit_failures.is_empty();
    let outcome = if passes { Outcome::Pass } else { Outcome::Fail };
    let line = report.diagnosis.as_ref().map(|diagnosis| line(report, diagnosis, outcome));
    let exclude = exclude(report);
    if let Some(diagnosis) = &mut report.diagnosis {
        (diagnosis.outcome, diagnosis.verdict, diagnosis.exclude) = (Some(outcome), line, Some(exclude));
    }
    outcome
}

fn line(report: &Report, diagnosis: &Diagnosis, outcome: Outcome) -> String {
    let hosts = text::distinct(report.ranks.iter().map(|rank| &rank.host)).len().max(diagnosis.hosts.len());
    let among = format!("among {} on {}", text::count(report.world_size, "rank"), text::count(hosts, "host"));
    let mut parts = vec![match report.suspects.len() {
        0 => format!("no suspect {among}"),
        count => {
            let names = text::some_of(report.suspects.iter().map(|suspect| short_name(report, suspect)));
            format!("{} {among}: {names}", text::count(count, "suspect"))
        }
    }];
    if !diagnosis.below_link_rate.is_empty() {
        parts
            .insert(0, format!("{} below --link-rate", text::count(diagnosis.below_link_rate.len(), "host")));
    }
    if diagnosis.classes.iter().any(|class| !class.groups.is_empty()) {
        parts.push("a slower trunk".to_owned());
    }
    if diagnosis.congestion.iter().flat_map(|congestion| &congestion.pairs).any(|pair| pair.is_congested()) {
        parts.push("congestion".to_owned());
    }
    parts.extend((!diagnosis.doubts.is_empty()).then(|| text::count(diagnosis.doubts.len(), "doubt")));
    let all_pairs = report.world_size * report.world_size.saturating_sub(1);
    if diagnosis.pairs.len() < all_pairs {
        parts.push(format!("{} of {all_pairs} pairs sampled", diagnosis.pairs.len()));
    }
    parts.extend(measured_on(report));
    format!("{}: {}", outcome.name().to_uppercase(), parts.join("; "))
}

/// A diagnosis speaks only for the path that its backend takes.
pub fn measured_on(report: &Report) -> Option<String> {
    report.backends.first().map(|backend| format!("measured on {} ({})", backend.name, backend.device))
}

/// The hosts to keep out of a job, as Slurm's `--exclude` takes them. Both ends of a link are listed,
/// since either may hold the fault, and so is the host that a failed run blames.
pub fn exclude(report: &Report) -> String {
    let blank = Diagnosis::default();
    let diagnosis = report.diagnosis.as_ref().unwrap_or(&blank);
    // If every host misses the rate, leaving some out mends nothing.
    let slow =
        diagnosis.below_link_rate.iter().filter(|_| diagnosis.below_link_rate.len() < diagnosis.hosts.len());
    let others = slow.chain(report.fault.iter().flat_map(|fault| &fault.host)).map(String::as_str);
    let names =
        report.suspects.iter().flat_map(|suspect| hosts_of(report, suspect)).chain(others).map(|name| {
            let known = diagnosis
                .hosts
                .iter()
                .find(|host| host.name == name)
                .and_then(|host| host.slurm_name.as_deref());
            // Slurm knows a host by its short name, and a shell must find nothing to expand in it.
            let short = known.unwrap_or_else(|| name.split('.').next().unwrap_or(name));
            short.replace(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c), "_")
        });
    let mut names = text::distinct(names);
    names.sort();
    names.join(",")
}
