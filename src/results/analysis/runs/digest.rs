//! The little of a report that a verdict needs, so that very many fit into memory.

use crate::io::text;
use crate::model::{
    CaseResult, DEVICE_NAME, DeviceKind, Fault, Finding, FindingKind, KeyField, Report, Severity, Status,
    Subject, WrongData, grouped, median,
};
use crate::results::analysis::setup::{self, Aspect, Setup};
use crate::results::analysis::verdict;

const HARDWARE: Aspect = Aspect::Observed("hardware");
/// A sweep's other key fields are its sizes, its run's ranks and its library. Placements repeat one case.
const CASE_FIELDS: [KeyField; 10] = {
    use KeyField::*;
    [Dtype, Op, Root, Group, Pattern, Buffers, Timing, Mode, Compute, Statistic]
};

/// One launch, or one run of another tool.
#[derive(Clone, Debug)]
pub struct Run {
    pub file: String,
    /// The file without the folder that holds all the runs.
    pub name: String,
    pub launch_id: Option<String>,
    /// `None` for our own.
    pub tool: Option<String>,
    /// 0 if the file does not say.
    pub ranks: usize,
    /// In the order of their first ranks. It is empty if the file does not name them.
    pub hosts: Vec<String>,
    pub setup: Setup,
    /// What the adapters of a host can send, if the log says.
    pub link_gb_per_s: Option<f64>,
    pub sweeps: Vec<Sweep>,
    /// Whether any of its data was checked.
    pub is_validated: bool,
    pub is_diagnosis: bool,
    pub skipped: usize,
    pub wrong_data: Vec<WrongData>,
    /// Why it did not finish, unless that was for wrong data.
    pub failure: Option<Failure>,
    /// Those that only the launch itself or the reader of its log could make.
    pub findings: Vec<Finding>,
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub cause: String,
    pub host: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Case {
    pub subject: Subject,
    pub fields: Vec<(KeyField, String)>,
}

/// One case over its sizes.
#[derive(Clone, Debug)]
pub struct Sweep {
    pub case: Case,
    pub backend: String,
    pub device: Option<DeviceKind>,
    pub is_disturbed: bool,
    /// The smallest comes first, and there is at least one.
    pub points: Vec<Point>,
}

/// The best result at one size.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    pub bytes: u64,
    pub us: f64,
    pub busbw: Option<f64>,
    /// Whether one stall cannot have made it: it is a median, or the better of several results.
    pub is_sure: bool,
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self { cause: fault.cause, host: fault.host }
    }
}

impl Run {
    pub fn of(report: &Report) -> Self {
        let timed =
            report.results.iter().filter(|each| !matches!(each.collective, Subject::Matmul | Subject::Step));
        let sweeps =
            grouped(timed.map(|result| ((Case::of(result), &result.backend, result.device), result)));
        let sweep = |((case, backend, device), results): ((_, &String, _), Vec<&CaseResult>)| {
            let (is_disturbed, points) = (results.iter().any(|each| each.disturbed), points(&results));
            (!points.is_empty()).then(|| Sweep {
                case,
                backend: backend.clone(),
                device,
                is_disturbed,
                points,
            })
        };
        let mut findings = verdict::findings(report);
        findings.retain(|each| each.kind != FindingKind::Cliff);
        let limits = report.limit_failures.iter().filter(|_| report.diagnosis.is_none());
        findings.extend(limits.map(|line| Finding::new(Severity::Fault, FindingKind::MissedLimit, line)));
        let file = report.file.clone().unwrap_or_default();
        let links = report.backends.iter().filter_map(|backend| backend.path.gbit_per_s);
        Self {
            name: file.clone(),
            file,
            launch_id: report.launch_id.clone(),
            tool: report.source.as_ref().map(|source| source.tool.clone()),
            ranks: report.world_size,
            hosts: verdict::hosts(report).into_iter().map(str::to_owned).collect(),
            setup: setup_of(report),
            link_gb_per_s: links.reduce(f64::min).map(|gbit_per_s| gbit_per_s / 8.0),
            sweeps: sweeps.into_iter().filter_map(sweep).collect(),
            is_validated: report.results.iter().any(|each| each.validated) || !report.wrong_data.is_empty(),
            is_diagnosis: report.diagnosis.is_some(),
            skipped: report.skipped.len(),
            wrong_data: report.wrong_data.clone(),
            failure: failure_of(report),
            findings,
        }
    }

    pub fn folder(&self) -> &str {
        self.name.rsplit_once('/').map_or("", |(folder, _)| folder)
    }

    pub fn file_name(&self) -> &str {
        self.name.rsplit_once('/').map_or(&self.name, |(_, name)| name)
    }

    /// Its hosts in an order that does not depend on their ranks.
    pub fn host_set(&self) -> Vec<&str> {
        let mut hosts = Vec::from_iter(self.hosts.iter().map(String::as_str));
        hosts.sort_unstable();
        hosts
    }
}

/// The files of these runs, each once.
pub fn files<'a>(runs: impl IntoIterator<Item = &'a Run>) -> Vec<String> {
    let names = text::distinct(runs.into_iter().map(|run| &run.file).filter(|file| !file.is_empty()));
    names.into_iter().cloned().collect()
}

impl Case {
    fn of(result: &CaseResult) -> Self {
        let fields = CASE_FIELDS.iter().filter_map(|&field| Some((field, field.of(result, 0)?)));
        Self { subject: result.collective.clone(), fields: fields.collect() }
    }
}

impl Sweep {
    pub fn largest(&self) -> u64 {
        self.points.last().map_or(0, |point| point.bytes)
    }

    /// The bus bandwidth at its largest sizes, which no one stall decides if there are three of them.
    pub fn plateau(&self) -> Option<f64> {
        self.plateau_at(self.largest())
    }

    /// The same, if it had stopped at this size.
    pub fn plateau_at(&self, bytes: u64) -> Option<f64> {
        let top = self.points.iter().rev().filter(|point| (bytes / 8..=bytes).contains(&point.bytes)).take(3);
        median(top.filter_map(|point| point.busbw))
    }
}

fn points(results: &[&CaseResult]) -> Vec<Point> {
    let point = |result: &&CaseResult| {
        let us = result.latency_us.typical().filter(|us| us.is_normal())?;
        let busbw = result.busbw_gb_per_s.filter(|rate| rate.is_normal());
        Some(Point { bytes: result.bytes, us, busbw, is_sure: result.latency_us.p50.is_some() })
    };
    let mut all = Vec::from_iter(results.iter().filter_map(point));
    // A library returns at once from a collective with no data, unless it is a barrier.
    if all.iter().any(|point| point.bytes > 0) {
        all.retain(|point| point.bytes > 0);
    }
    all.sort_by(|a, b| a.bytes.cmp(&b.bytes).then(a.us.total_cmp(&b.us)));
    let best = |alike: &[Point]| Point { is_sure: alike[0].is_sure || alike.len() > 1, ..alike[0] };
    let mut points = Vec::from_iter(all.chunk_by(|a, b| a.bytes == b.bytes).map(best));
    points.shrink_to_fit();
    points
}

fn setup_of(report: &Report) -> Setup {
    let backend = report.backends.first().map_or("", |backend| &backend.name);
    let blank = CaseResult::new(backend, Subject::Step, 0);
    let result = report.results.first().unwrap_or(&blank);
    let mut setup = setup::of_result(report, result, &[]);
    let variables = report.environment.keys().filter(|name| setup::is_tuning_variable(name));
    for aspect in variables.cloned().map(Aspect::Variable).chain([Aspect::Path, Aspect::Label]) {
        setup.extend(aspect.of(report, result).map(|value| (aspect, value)));
    }
    if report.backends.len() > 1 {
        // They are of the first backend alone.
        setup.retain(|aspect, _| !matches!(aspect, Aspect::Library | Aspect::LibraryFile | Aspect::Path));
    }
    let gpu = report.backends.iter().find_map(|backend| Some(backend.gpus.first()?.name.as_str()));
    let hardware = (report.config.get(DEVICE_NAME).and_then(|name| name.as_str()).or(gpu))
        .or_else(|| report.ranks.first()?.cpu_model.as_deref());
    setup.extend(hardware.map(|name| (HARDWARE, name.to_owned())));
    setup
}

fn failure_of(report: &Report) -> Option<Failure> {
    let cause = match report.status {
        _ if !report.wrong_data.is_empty() => return None,
        Status::Complete => return None,
        Status::Failed => "it gives no cause",
        Status::Interrupted => "it was interrupted",
        Status::Running => "its report is a checkpoint of a run that had not ended",
    };
    Some(report.fault.clone().map_or(Failure { cause: cause.to_owned(), host: None }, Failure::from))
}
