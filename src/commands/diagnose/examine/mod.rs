//! One rank's part in `diagnose`. Rank 0 leads the inquiry, and tells the others what to measure.

mod hosts;
mod leader;
mod probe;

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use hosts::Inspector;
use leader::Leader;
use probe::Prober;

use super::search;
use super::search::causes::Difference;
use super::search::rates::Fabric;
use super::search::{Cluster, Findings, Setup, causes, congestion, rates, watch};
use crate::experiment::output;
use crate::io::{console, files, text};
use crate::job::Session;
use crate::measure::{Delay, OpenBackend, Time, check_memory};
use crate::model::{
    DeviceKind, Diagnosis, Error, HostFacts, Matmul, MatmulType, Outcome, RateUnit, Report, Result, Suspect,
    Watch,
};
use crate::results::analysis::pairs::racks::Racks;
use crate::results::analysis::verdict;
use crate::results::render::Style;
use crate::sys::environment;
use crate::sys::host::SYSFS_SETTING;

/// What `diagnose` adds to the spec.
#[derive(Clone, Copy, Debug, serde::Serialize)]
pub struct Options {
    /// The bytes of the message that bandwidths come from.
    pub size: u64,
    pub mm_dim: usize,
    pub inject_delay: Option<Delay>,
    pub rounds: usize,
    pub link_factor: Option<f64>,
    pub matmul_factor: f64,
    pub duration: Option<Time>,
    pub link_rate_gb_per_s: Option<f64>,
    pub min_link_share: f64,
}

/// What only rank 0 needs.
pub struct Desk<'a> {
    pub racks: Option<&'a Path>,
    pub rate_unit: RateUnit,
    pub style: Style,
    pub output: Option<&'a Path>,
}

impl Desk<'_> {
    fn racks(&self, hosts: &[HostFacts]) -> Result<Option<Vec<usize>>> {
        let Some(path) = self.racks else { return Ok(None) };
        let names = hosts
            .iter()
            .map(|host| [&host.name].into_iter().chain(&host.slurm_name).map(String::as_str).collect());
        let racks = Racks::parse(&files::read_text(path, 64 << 20)?)
            .and_then(|racks| racks.of_hosts(&Vec::from_iter(names)));
        racks.map(Some).map_err(|reason| Error::usage(format!("--racks {}: {reason}", path.display())))
    }
}

impl Options {
    fn matmul(&self) -> Matmul {
        Matmul::square(self.mm_dim, MatmulType::Float32)
    }
}

/// Returns, on rank 0, whether the cluster has passed.
pub fn run(session: &Session, options: &Options, desk: &Desk, open: &mut OpenBackend) -> Result<bool> {
    let inspector = Inspector::open(session, open)?;
    let sockets_only = open.sockets_only();
    let on_cpu = open.info.device == DeviceKind::Cpu;
    let prober = Prober { session, options, open, inspector, sockets_only, warnings: BTreeSet::new() };
    if let Some(reason) = session.control.all_gather(prober.obstacle())?.into_iter().flatten().next() {
        return Err(Error::failure(format!("{reason}; choose another --backend")));
    }
    let need = prober.need();
    check_memory(session, std::slice::from_mut(prober.open), &[need])?;
    prober.open.begin_counting();
    prober.open.meter.expect(options.size as f64);
    if session.place.rank > 0 {
        return leader::follow(prober).map(|()| true);
    }
    let of_report = |report: &Report| {
        (report.ranks.iter().map(|rank| rank.host.clone()).collect(), report.environment.clone())
    };
    let (host_names, variables) = session.read(of_report).unwrap_or_default();
    let setup = Setup {
        place_of_rank: search::places(&session.host_of_rank),
        racks: None,
        rate_unit: desk.rate_unit,
        host_of_rank: session.host_of_rank.clone(),
        host_names,
        crowded: session.any_crowded,
        message_bytes: options.size,
        matmul_flops: options.matmul().flops(),
        most_rounds: options.rounds,
        on_cpu,
        link_factor: options.link_factor,
        matmul_factor: options.matmul_factor,
    };
    let fabric = Fabric { sockets_only, link_rate: options.link_rate_gb_per_s, environment: &variables };
    lead(session, options, desk, setup, &fabric, Leader::new(prober))
}

/// Each stage is saved as it ends, so that a run which fails or is interrupted keeps what it has found.
fn lead(
    session: &Session,
    options: &Options,
    desk: &Desk,
    mut setup: Setup,
    fabric: &Fabric,
    mut leader: Leader,
) -> Result<bool> {
    let inspect =
        |setup: &Setup, leader: &mut Leader, diagnosis: &mut Diagnosis| -> Result<Vec<Difference>> {
            diagnosis.hosts = hosts::merge(leader.inspect()?, &setup.host_of_rank, &setup.host_names);
            let differences = causes::differences(&diagnosis.hosts);
            diagnosis.differences = causes::lines(&diagnosis.hosts, &differences);
            Ok(differences)
        };
    let save = |diagnosis: &Diagnosis, findings: &Findings| {
        let (cleared, doubts) = (findings.cleared, findings.doubts.clone());
        session.record(|report| {
            report.diagnosis = Some(Diagnosis { cleared, doubts, ..diagnosis.clone() });
            report.suspects.clone_from(&findings.suspects);
            report.findings = verdict::findings(report);
        })?;
        output::keep_current(session, desk.style, desk.output)
    };
    // A wrong MTU can hang the first large message, and must then be on record already.
    let (mut at_start, mut findings) = (Diagnosis::default(), Findings::default());
    inspect(&setup, &mut leader, &mut at_start)?;
    setup.racks = desk.racks(&at_start.hosts)?;
    let setup = &setup;
    save(&at_start, &findings)?;

    let mut survey = search::survey(setup, &mut leader)?;
    leader.record_path()?;
    (survey.diagnosis.hosts, survey.diagnosis.differences) = (at_start.hosts, at_start.differences);
    save(&survey.diagnosis, &findings)?;
    findings = search::investigate(setup, &mut survey, &mut leader, findings)?;
    save(&survey.diagnosis, &findings)?;
    if let Some(Time(duration)) = options.duration {
        let steady = findings;
        let mut keep = |watch: Watch, watched: Findings| {
            survey.diagnosis.watch = Some(watch);
            let findings = with_watched(steady.clone(), watched);
            save(&survey.diagnosis, &findings).map(|()| findings)
        };
        let mut told = HashSet::new();
        let mut tell = |findings: &Findings| {
            for suspect in findings.suspects.iter().filter(|each| told.insert(each.ranks.clone())) {
                console::tell(format_args!("so far, {}", text::plain(&suspect.evidence)));
            }
        };
        tell(&steady);
        let (watch, watched) =
            watch::watch(setup, &mut leader, duration.as_secs_f64() * 1e3, |watch, so_far| {
                keep(watch, so_far).map(|findings| tell(&findings))
            })?;
        findings = keep(watch, watched)?;
    }

    let (below_link_rate, failure) = match fabric.link_rate {
        Some(gb_per_s) => {
            rates::hold(setup, &survey, &mut leader, gb_per_s, options.min_link_share, &mut findings)?
        }
        None => Default::default(),
    };
    let congestion = congestion::measure(setup, &survey, &mut leader, &mut findings)?;
    let all_reduce_us = leader.all_reduce_us()?;
    let mut diagnosis = Diagnosis { below_link_rate, congestion, ..survey.diagnosis };
    let differences = inspect(setup, &mut leader, &mut diagnosis)?;
    causes::explain(&diagnosis.hosts, &differences, &mut findings);
    diagnosis.shares = fabric.shares(setup, &diagnosis, all_reduce_us);
    let (is_held, has_suspect) = (fabric.link_rate.is_some(), !findings.suspects.is_empty());
    findings.doubts.extend(rates::doubts(&diagnosis, options.min_link_share, is_held, has_suspect));
    findings.warnings.extend(leader.finish()?);
    findings.warnings.extend(environment::variable(SYSFS_SETTING).map(|root| {
        format!(
            "{SYSFS_SETTING} is set, so the hosts' links were read from {} and not from /sys",
            root.display()
        )
    }));
    save(&diagnosis, &findings)?;

    let mut outcome = Outcome::Fail;
    session.record(|report| {
        report.warnings.extend(findings.warnings.into_iter().map(Into::into));
        report.limit_failures.extend(failure);
        outcome = verdict::conclude(report);
    })?;
    Ok(outcome == Outcome::Pass)
}

/// Adds what a watch has found to the steady faults. A suspect of both is named once.
fn with_watched(mut steady: Findings, watched: Findings) -> Findings {
    for suspect in watched.suspects {
        match steady.suspects.iter_mut().find(|known| known.ranks == suspect.ranks) {
            Some(known) => {
                *known = Suspect { evidence: format!("{}; {}", known.evidence, suspect.evidence), ..suspect }
            }
            None => steady.suspects.push(suspect),
        }
    }
    steady.cleared += watched.cleared;
    steady.doubts.extend(watched.doubts);
    steady.warnings.extend(watched.warnings);
    steady
}
