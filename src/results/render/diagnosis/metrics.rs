//! A diagnosis for Prometheus.

use crate::model::{Outcome, Report, Severity, Spell, Status};
use crate::results::analysis::verdict;

/// A name and its help.
type Gauge = (&'static str, &'static str);

const PASSED: Gauge =
    ("diagnosis_passed", "1 if the cluster passed, and 0 from its first fault. Absent until either.");
const DOUBTS: Gauge = ("diagnosis_warnings", "Findings that fail nothing, such as doubts and thin trunks.");
const SUSPECT: Gauge = ("host_suspect", "1 if a fault names the host.");
const BANDWIDTH: Gauge =
    ("host_bandwidth_bytes_per_second", "The best that the host reached with any partner.");
const SLOW_TIME: Gauge = ("host_slow_seconds", "For how long a watch has found the host slow.");
const WATCHED: Gauge = ("watch_seconds", "For how long the cluster has been watched.");
const WORST: Gauge =
    ("watch_worst_bandwidth_ratio", "The worst sample's share of its pair's usual bandwidth.");

pub struct Metric {
    pub gauge: Gauge,
    pub labels: Vec<(&'static str, String)>,
    pub value: f64,
}

pub fn of(report: &Report) -> Vec<Metric> {
    let Some(diagnosis) = &report.diagnosis else {
        let has_failed = report.command.as_deref() == Some("diagnose") && report.status == Status::Failed;
        return Vec::from_iter(has_failed.then(|| Metric { gauge: PASSED, labels: Vec::new(), value: 0.0 }));
    };
    let (findings, mut metrics) = (verdict::findings(report), Vec::new());
    let mut add = |gauge, labels: &[(&'static str, &str)], value: Option<f64>| {
        let labels = labels.iter().map(|&(name, value)| (name, value.to_owned())).collect();
        metrics.extend(value.map(|value| Metric { gauge, labels, value }));
    };
    let passed = match (report.status, verdict::outcome(&findings)) {
        (Status::Failed, _) | (_, Outcome::Fail) => Some(0.0),
        (Status::Complete, Outcome::Pass) => Some(1.0),
        _ => None,
    };
    add(PASSED, &[], passed);
    add(DOUBTS, &[], Some(findings.iter().filter(|each| each.severity == Severity::Warning).count() as f64));
    let faults = findings.iter().filter(|each| each.severity == Severity::Fault).flat_map(|each| &each.hosts);
    let named = Vec::from_iter(faults.map(String::as_str).chain(verdict::avoided(report)));
    let seconds = |spell: &Spell| (spell.finished_unix_ms - spell.started_unix_ms) / 1e3;
    for host in verdict::hosts(report) {
        let is_named = named.contains(&host);
        add(SUSPECT, &[("host", host)], (is_named || !diagnosis.pairs.is_empty()).then_some(is_named.into()));
        let its = report.suspects.iter().filter(|suspect| verdict::hosts_of(report, suspect).contains(&host));
        let slow_s = its.flat_map(|suspect| &suspect.spells).fold(0.0, |sum, spell| sum + seconds(spell));
        add(SLOW_TIME, &[("host", host)], diagnosis.watch.as_ref().map(|_| slow_s));
    }
    if diagnosis.pairs_of_hosts().next().is_some() {
        for (host, best) in verdict::bandwidths(report, diagnosis) {
            for (direction, gb_per_s) in ["out", "in"].into_iter().zip(best) {
                add(
                    BANDWIDTH,
                    &[("host", &host), ("direction", direction)],
                    gb_per_s.map(|rate| (rate * 1e9).round()),
                );
            }
        }
    }
    add(WATCHED, &[], diagnosis.watch.as_ref().map(|watch| watch.seconds));
    add(WORST, &[], diagnosis.watch.as_ref().and_then(|watch| watch.worst_share));
    metrics
}
