//! Other tools' output. Each parser states what a file says as [`Run`]s, which become reports here.

mod all_reduce_bench;
pub mod cause;
mod clues;
mod fb5;
mod identify;
mod imb;
mod jobs;
mod limit;
mod log;
mod nccl;
mod osu;
mod param;
pub mod path;
mod prefix;
mod quoted;
mod row;
mod run;
mod ucc;
mod unidentified;

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use itertools::Itertools;

use self::identify::{Refusal, identify};
use self::limit::Limit;
use self::log::Line;
use self::run::Run;
use super::Hints;
use crate::model::{
    CaseKey, Collective, Error, Fault, Finding, FindingKind, Phase, Report, Result, Severity, Status,
};

type Parser = fn(&[Line], &mut Limit) -> Result<Vec<Run>>;
const PARSERS: [Parser; 7] = [
    nccl::sections::parse,
    osu::parse,
    imb::parse,
    param::parse,
    fb5::parse,
    ucc::parse,
    all_reduce_bench::parse,
];

/// `None` if the text is in no format that we know.
pub fn parse(text: &str, file_name: &str, hints: &Hints) -> Result<Option<Vec<Report>>> {
    let mut limit = Limit::default();
    let mut runs = nccl::json::parse(text, &mut limit)?;
    runs.extend(nccl::rccl_json::parse(text, &mut limit)?);
    let lines = log::lines(text)?;
    let fingerprint = log::fingerprint(&lines);
    if runs.is_empty() {
        for job in jobs::split(lines) {
            for parse in PARSERS {
                let mut parsed = parse(&job.lines, &mut limit)?;
                jobs::read_logs(&mut parsed, &job.lines);
                quoted::read(&mut parsed, &job.lines);
                for mut run in parsed {
                    let first_line = job.lines.binary_search_by_key(&run.line, |line| line.number).ok();
                    run.started = first_line.and_then(|index| job.lines[index].time()).or(run.started);
                    run.job.clone_from(&job.name);
                    fb5::name_backend(&mut run, file_name);
                    runs.push(run);
                }
            }
        }
    }
    if runs.is_empty() {
        return Ok(None);
    }
    runs.sort_by_key(|run| run.line);
    for run in &mut runs {
        if run.rows.is_empty() && run.unusable.is_none() && run.fault.is_none() {
            let left_out = run.warnings.iter().rfind(|warning| warning.starts_with("left out")).cloned();
            run.fault =
                Some((Phase::Measure, left_out.unwrap_or("the output ends before its first row".into())));
        }
        run.settle_cause();
    }
    let (reports, left_out) = match hints.keeps_every_run {
        true => (convert_every(runs, file_name, hints, &mut limit)?, Vec::new()),
        false => convert(runs, file_name, hints, &mut limit)?,
    };
    let mut reports = merge(reports);
    reports[0].warnings.extend(left_out.iter().map(|why| format!("left out: {why}").into()));
    for (index, report) in reports.iter_mut().enumerate() {
        report.launch_id = Some(format!("imported-{fingerprint:016x}-{index}"));
    }
    Ok(Some(reports))
}

/// The line that best says why a program died, in a text that holds no tool's table.
pub fn failure(text: &str) -> Option<Fault> {
    let mut run = Run::default();
    log::lines(text).ok()?.iter().for_each(|line| run.note_failure(line));
    run.settle_cause();
    let host = run.cause.and_then(|(cause, _)| cause.host);
    run.fault.map(|(phase, cause)| Fault { host, ..Fault::unattributed(phase, None, cause) })
}

/// A report for each run, whatever the file leaves unsaid.
fn convert_every(runs: Vec<Run>, file_name: &str, hints: &Hints, limit: &mut Limit) -> Result<Vec<Report>> {
    let convert = |mut run: Run| {
        // The run itself went on to its end.
        let damage = run.fault.take_if(|_| run.is_only_damaged).map(|_| {
            Finding::new(
                Severity::Warning,
                FindingKind::NotChecked,
                "rows that are damaged or of an unknown layout",
            )
        });
        let identity = match &run.unusable {
            Some(why) => Err(Refusal::Misfit(why.clone())),
            None => identify(&run, hints, file_name),
        };
        let mut report = match identity {
            Ok(identity) => run.into_report(identity, hints, limit),
            Err(Refusal::Unstated(why) | Refusal::Misfit(why)) => {
                unidentified::report(run, &why, hints, limit)
            }
        }?;
        report.add_findings(damage);
        Ok(report)
    };
    runs.into_iter().map(convert).collect()
}

/// At least one report, and why the other runs were left out.
///
/// A run that died before it named its collective has no report of its own. Its error marks the last
/// report as failed instead, which also takes the wrong data of the runs that were left out.
fn convert(
    runs: Vec<Run>,
    file_name: &str,
    hints: &Hints,
    limit: &mut Limit,
) -> Result<(Vec<Report>, Vec<String>)> {
    let (mut reports, mut unusable, mut refused, mut died) = (Vec::new(), Vec::new(), Vec::new(), None);
    let (mut wrong_data, tool) = (Vec::new(), runs[0].source());
    let log = runs[0].log.clone().zip(runs[0].backend.clone());
    for run in runs {
        let place = run.place();
        if let Some(why) = &run.unusable {
            unusable.push(format!("{place}: {why}"));
            wrong_data.extend(run.into_wrong_data());
            continue;
        }
        // One flag cannot give the ranks of every test in a sweep of OSU's point-to-point folder.
        let is_optional = run.collective == Some(Collective::PingPong) || run.pattern.is_some();
        match (identify(&run, hints, file_name), &run.fault) {
            (Ok(identity), _) => {
                reports.push(run.into_report(identity, hints, limit)?);
                continue;
            }
            (Err(_), Some((_, cause))) if run.rows.is_empty() => {
                died.get_or_insert(format!("{place}: it has no results: {cause}"));
            }
            (Err(Refusal::Unstated(why)), _) if !is_optional => return Err(Error::usage(why).context(place)),
            (Err(Refusal::Unstated(why) | Refusal::Misfit(why)), _) => {
                refused.push(format!("{place}: {why}"))
            }
        }
        wrong_data.extend(run.into_wrong_data());
    }
    if reports.is_empty() && (died.is_some() || !wrong_data.is_empty()) {
        // A report must have a size, and the true one is not known.
        let mut report = Report { source: Some(tool), ..Report::new("import", 1) };
        if let Some((log, backend)) = log {
            path::record(&mut report, &backend, None, &log, &[]);
        }
        reports.push(report);
    }
    let has_results = !wrong_data.is_empty()
        || reports.iter().any(|report| !report.results.is_empty() || !report.wrong_data.is_empty());
    let Some(last) = reports.last_mut().filter(|_| has_results || refused.is_empty()) else {
        return Err(Error::usage(refused.into_iter().chain(died).chain(unusable).next().unwrap_or_default()));
    };
    let checked = wrong_data.first().map(|wrong| (Phase::Validate, wrong.evidence.clone()));
    if let Some((phase, cause)) = checked.or(died.map(|cause| (Phase::Measure, cause))) {
        last.status = Status::Failed;
        last.fault.get_or_insert(Fault::unattributed(phase, None, cause));
    }
    last.wrong_data.extend(wrong_data);
    Ok((reports, [unusable, refused].concat()))
}

/// Runs of different cases with the same settings share a report. A case's next run starts a new one.
fn merge(runs: Vec<Report>) -> Vec<Report> {
    /// A run may join only this many of the latest reports, so that many runs do not take quadratic time.
    const OPEN_REPORTS: usize = 64;
    let mut merged: Vec<(Report, HashSet<u64>)> = Vec::new();
    // A whole key is as large as its result.
    let hasher = RandomState::new();
    for run in runs {
        let keys: HashSet<_> =
            run.results.iter().map(|each| hasher.hash_one(CaseKey::new(each, run.world_size, &[]))).collect();
        let oldest_open = merged.len().saturating_sub(OPEN_REPORTS);
        let shared = merged[oldest_open..].iter_mut().find(|(report, held)| {
            (report.world_size, &report.source, &report.config, &report.ranks, &report.label)
                == (run.world_size, &run.source, &run.config, &run.ranks, &run.label)
                && (&report.backends, &report.environment) == (&run.backends, &run.environment)
                && (report.fault.is_none() || run.fault.is_none())
                && held.is_disjoint(&keys)
        });
        let Some((report, held)) = shared else {
            merged.push((run, keys));
            continue;
        };
        held.extend(keys);
        report.started_at = report.started_at.take().or(run.started_at);
        report.results.extend(run.results);
        report.wrong_data.extend(run.wrong_data);
        let new =
            Vec::from_iter(run.findings.into_iter().filter(|finding| !report.findings.contains(finding)));
        report.add_findings(new);
        report.limit_failures.extend(run.limit_failures);
        report.warnings.extend(run.warnings);
        if run.fault.is_some() {
            (report.status, report.fault) = (Status::Failed, run.fault);
        }
    }
    let tidy = |(mut report, _): (Report, _)| {
        report.warnings = report.warnings.into_iter().unique_by(ToString::to_string).collect();
        report
    };
    merged.into_iter().map(tidy).collect()
}
