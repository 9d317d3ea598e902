//! Gives an imported run the path, version and settings that NCCL's own lines show.

use crate::model::{
    BackendInfo, ClockKind, DeviceKind, Library, NcclLog, Report, Source, Status, stable_hash,
};
use crate::results::analysis::path::PathEvidence;
use crate::results::import::nccl_log;

pub fn record(report: &mut Report, name: &str, implementation: Option<&str>, log: &NcclLog, gpus: &[String]) {
    let implementation =
        implementation.or(log.library.as_deref()).unwrap_or(if name == "rccl" { "RCCL" } else { "NCCL" });
    let mut backend = BackendInfo {
        name: name.to_owned(),
        implementation: implementation.to_owned(),
        library: Library::from_banner(implementation),
        device: if implementation.starts_with("RCCL") { DeviceKind::Rocm } else { DeviceKind::Cuda },
        clock: ClockKind::Host,
        details: Default::default(),
        gpus: Vec::new(),
        path: Default::default(),
    };
    // The tool's own list of ranks is surer than a log that may hold the lines of only some hosts.
    let mut log = log.clone();
    if let Some(first) = report.ranks.first() {
        let has_one_host = report.ranks.iter().all(|rank| rank.host == first.host);
        let has_channels = !log.within_host.is_empty() && log.hosts.iter().all(|host| host.network.is_none());
        log.is_one_host = has_one_host && (log.is_one_host || has_channels);
    }
    let (path, findings) =
        PathEvidence { backend: &backend, counted: &[], log: &log, sockets_only: false, gpus }.conclude();
    if path.source.is_some() {
        backend.path = path;
        report.backends.push(backend);
        report.add_findings(findings);
    }
    report.environment = log.settings;
}

/// `None` unless the text shows which way NCCL went. The number of ranks is 0 if it does not show that.
pub fn of_job(text: &str) -> Option<Report> {
    let log = nccl_log::read(text.lines())?;
    let name =
        if log.library.as_ref().is_some_and(|library| library.starts_with("RCCL")) { "rccl" } else { "nccl" };
    let method = "The lines that the library wrote as it connected its ranks. They hold no times.".to_owned();
    let mut report = Report {
        status: Status::Complete,
        source: Some(Source { tool: format!("{}'s log", name.to_uppercase()), version: None, method }),
        launch_id: Some(format!("imported-{:016x}-0", stable_hash(text.bytes()))),
        ..Report::new("import", log.world_size.unwrap_or(0).min(super::limit::MOST_RANKS))
    };
    record(&mut report, name, None, &log, &[]);
    Some(report).filter(|report| !report.backends.is_empty())
}
