//! Records which way a backend's data went. Nothing here runs inside a timed block.

use std::collections::{BTreeMap, HashMap};

use super::OpenBackend;
use super::meter::{Sent, of_host};
use super::runner::Runner;
use crate::job::Session;
use crate::model::{DeviceKind, HostPath, NcclLog, Report, Result, grouped};
use crate::results::analysis::path::PathEvidence;
use crate::results::import::nccl_log;

impl OpenBackend {
    /// Whether its library has no other way between hosts.
    pub fn sockets_only(&self) -> bool {
        self.kind.sockets_only && self.info.device == DeviceKind::Cpu
    }

    /// Starts to count. All ranks must meet before any of them sends.
    pub fn begin_counting(&mut self) {
        self.meter.begin(self.backend.worker_pid());
    }

    pub fn end_counting(&mut self) {
        self.meter.end(self.backend.worker_pid());
    }

    /// Puts the path so far into the report, with the settings that are in force. All ranks call this together.
    pub fn record_path(&mut self, session: &Session) -> Result<()> {
        self.end_counting();
        let (told, mut sent) = (self.backend.disclosure().unwrap_or_default(), self.meter.sent());
        (sent.log, sent.settings) = (nccl_log::essence(&told.log), told.settings);
        let is_plain = !self.meter.has_network() && self.info.device == DeviceKind::Cpu;
        let by_rank = if is_plain { Some(Vec::new()) } else { session.control.gather(sent)? };
        let Some(by_rank) = by_rank else { return Ok(()) };
        session.record(|report| {
            let mut log =
                nccl_log::read(by_rank.iter().flat_map(|rank| rank.log.lines())).unwrap_or_default();
            // With NCCL_HOSTID, NCCL takes one host for several.
            log.is_one_host =
                !self.meter.has_network() && log.hosts.iter().all(|host| host.network.is_none());
            let by_host = grouped(session.host_of_rank.iter().zip(by_rank.iter().zip(&report.ranks)));
            let counted = by_host
                .values()
                .filter(|_| self.meter.has_network())
                .map(|ranks| of_host(&ranks[0].1.host, &Vec::from_iter(ranks.iter().map(|(sent, _)| *sent))));
            let counted = Vec::from_iter(counted);
            name_as_the_job_does(&mut log, &counted);
            let gpus = Vec::from_iter(self.info.gpus.iter().map(|gpu| gpu.name.clone()));
            let (backend, sockets_only) = (&self.info, self.sockets_only());
            let (path, findings) =
                PathEvidence { backend, counted: &counted, log: &log, sockets_only, gpus: &gpus }.conclude();
            if let Some(recorded) = report.backends.iter_mut().find(|each| each.name == backend.name) {
                recorded.path = path;
            }
            report.findings.retain(|each| !self.findings.contains(each));
            report.add_findings(findings.iter().cloned());
            self.findings = findings;
            add_settings(report, &by_rank);
        })
    }
}

/// NCCL cuts a host's name at the first dot.
fn name_as_the_job_does(log: &mut NcclLog, counted: &[HostPath]) {
    let short = counted.iter().map(|host| (host.host.split('.').next().unwrap_or_default(), &host.host));
    let full = HashMap::<_, _>::from_iter(short);
    for host in &mut log.hosts {
        host.host = full.get(host.host.as_str()).map_or(host.host.clone(), |&name| name.clone());
    }
}

/// Adds the variables that a library's own files and plugins have set.
fn add_settings(report: &mut Report, by_rank: &[Sent]) {
    let is_new = |(name, _): &(&String, &String)| !report.environment.contains_key(*name);
    let new =
        |rank: &Sent| rank.settings.iter().filter(is_new).map(|(k, v)| (k.clone(), v.clone())).collect();
    let new: Vec<BTreeMap<_, _>> = by_rank.iter().map(new).collect();
    for warning in crate::job::environment::differences(&Vec::from_iter(&new)) {
        let warning = warning.into();
        if !report.warnings.contains(&warning) {
            report.warnings.push(warning);
        }
    }
    report.environment.extend(new.into_iter().take(1).flatten());
}

/// Counts for each of the backends of one case, while they take turns.
pub struct Turns {
    current: Option<usize>,
    left: usize,
}

impl Turns {
    /// Reading takes a few milliseconds, and the first turns of a case tell as much as all of them.
    const EACH: usize = 3;

    pub fn new(backends: usize) -> Self {
        Self { current: None, left: Self::EACH * backends }
    }

    /// Comes before each block, on all ranks.
    pub fn give(&mut self, session: &Session, backend: usize, runners: &mut [Runner]) -> Result<()> {
        if self.current == Some(backend) || !runners[backend].open.meter.has_network() {
            return Ok(());
        }
        let ended = self.current.take().map(|last| runners[last].open.end_counting());
        if self.left > 0 {
            self.left -= 1;
            runners[backend].open.begin_counting();
            self.current = Some(backend);
        }
        // No rank may start the block while another still reads.
        if ended.is_some() || self.current.is_some() {
            session.control.all_gather(()).map(drop)
        } else {
            Ok(())
        }
    }
}
