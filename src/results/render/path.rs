//! The line on the path that a table has, and what is said when it has changed.

use super::faults::{Launches, few};
use crate::io::text;
use crate::model::{BackendInfo, DataPath, DeviceKind, FindingKind, Network, PathSource, Report, grouped};
use crate::results::analysis::series::LaunchResult;
use crate::results::analysis::setup::Aspect;

fn describe(path: &DataPath) -> Option<String> {
    let mut words = match (path.name(), path.source?) {
        (Some(name), _) => name,
        (None, PathSource::OneHost) => "within one host".to_owned(),
        (None, _) => "unknown, as too little of the data crossed a device that could be counted".to_owned(),
    };
    let is_telling =
        |name: &&String| !["IB", "Socket"].contains(&name.as_str()) && path.network != Some(Network::Other);
    words.extend(path.transport.iter().filter(is_telling).map(|name| format!(" ({name})")));
    if path.source != Some(PathSource::OneHost) && !path.within_host.is_empty() {
        words += &format!("; {} within hosts", path.within_host.join(" and "));
    }
    if !path.idle.is_empty() {
        words += &format!("; idle: {}", text::some_of(&path.idle));
    }
    Some(words)
}

/// One line for any number of columns or backends, which are named only if their paths differ.
pub fn line<'a>(paths: impl IntoIterator<Item = (&'a str, &'a DataPath)>) -> Option<String> {
    let paths = Vec::from_iter(paths.into_iter().map(|(name, path)| (describe(path), name)));
    let groups = grouped(paths);
    let parts = Vec::from_iter(groups.iter().filter_map(|(words, names)| {
        let words = words.as_ref()?;
        let is_named_so = names.iter().all(|name| words.starts_with(name));
        Some(if groups.len() == 1 || is_named_so {
            words.clone()
        } else {
            format!("{}: {words}", text::some_of(names))
        })
    }));
    (!parts.is_empty()).then(|| format!("Path: {}", parts.join(" | ")))
}

pub fn of_report(report: &Report) -> Option<String> {
    line(report.backends.iter().map(|backend| (backend.name.as_str(), &backend.path)))
}

/// How long each library took to connect its ranks, where that is more than starting processes.
pub fn start_up(report: &Report) -> Option<String> {
    let connects = |backend: &&BackendInfo| {
        backend
            .path
            .source
            .is_some_and(|source| source != PathSource::OneHost || backend.device != DeviceKind::Cpu)
    };
    let time = |backend: &BackendInfo| {
        Some(format!("{} {}", backend.name, text::time(report.startup_ms.get(&backend.name)? * 1e3)))
    };
    let times = Vec::from_iter(report.backends.iter().filter(connects).filter_map(time));
    (!times.is_empty()).then(|| format!("Start-up: {}", times.join(", ")))
}

/// NCCL's algorithms and protocols, each with the sizes that it served.
pub fn choices(report: &Report) -> Vec<String> {
    let all = report.backends.iter().flat_map(|backend| &backend.path.choices);
    let sizes = grouped(all.map(|choice| ((&choice.collective, &choice.algorithm), choice.bytes)));
    let line = |((collective, algorithm), sizes): ((&Option<String>, _), Vec<u64>)| {
        let ends =
            [sizes.iter().min(), sizes.iter().max()].into_iter().flatten().map(|&bytes| text::size(bytes));
        let collective = collective.as_deref().unwrap_or("A collective");
        format!("{collective} at {}: {algorithm}", text::distinct(ends).join(" to "))
    };
    sizes.into_iter().map(line).collect()
}

/// The slow paths of many launches, each once.
pub fn slow(reports: &[&Report]) -> Vec<String> {
    const MOST_LINES: usize = 3;
    let launches = Launches::new(reports);
    let found = reports.iter().flat_map(|&report| {
        let slow = report.findings.iter().filter(|finding| finding.kind == FindingKind::SlowPath);
        slow.map(move |finding| (&finding.message, report))
    });
    let line = |(message, found): (_, Vec<&Report>)| match found.len() == reports.len() {
        true => format!("Slow path: {message}"),
        false => format!("Slow path in {}: {message}", few(found.iter().map(|report| launches.name(report)))),
    };
    grouped(found).into_iter().take(MOST_LINES).map(line).collect()
}

/// Names the paths before and after, if a later one is not the last that was known.
pub fn change(before: &[LaunchResult], after: &[LaunchResult]) -> Option<[String; 2]> {
    let name = |entry: &LaunchResult| Aspect::Path.of(&entry.launch.report, entry.result);
    let old = before.iter().rev().find_map(name)?;
    let new = after.iter().filter_map(name).find(|new| *new != old)?;
    Some([old, new])
}
