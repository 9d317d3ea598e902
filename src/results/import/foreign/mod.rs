//! Other tools' output. Each parser states what a file says as [`Run`]s, which become reports here.

mod fb5;
mod imb;
mod log;
mod nccl;
mod osu;
mod param;
mod run;

use std::collections::HashSet;

use self::run::Run;
use super::Hints;
use crate::model::{CaseKey, Error, Fault, Phase, Report, Result, Status};

/// `None` if the text is in no format that we know.
pub fn parse(text: &str, hints: &Hints) -> Result<Option<Vec<Report>>> {
    let lines = log::lines(text);
    let mut runs = nccl::json::parse(text)?;
    if runs.is_empty() {
        for parse in [nccl::text::parse, osu::parse, imb::parse, param::parse, fb5::parse] {
            runs.extend(parse(&lines));
        }
        for run in &mut runs {
            let first_line = lines.binary_search_by_key(&run.line, |line| line.number).ok();
            run.started = first_line.and_then(|index| lines[index].time()).or(run.started);
        }
    }
    if runs.is_empty() {
        return Ok(None);
    }
    runs.sort_by_key(|run| run.line);
    let (usable, unusable): (Vec<Run>, Vec<Run>) = runs.into_iter().partition(|run| run.unusable.is_none());
    let left_out: Vec<_> = unusable.iter().filter_map(Run::why_unusable).collect();
    if usable.is_empty() {
        return Err(Error::usage(left_out[0].clone()));
    }
    let mut reports = merge(convert(usable, hints)?);
    reports[0].warnings.extend(left_out.iter().map(|why| format!("left out: {why}")));
    let fingerprint = log::fingerprint(&lines);
    for (index, report) in reports.iter_mut().enumerate() {
        report.launch_id = Some(format!("imported-{fingerprint:016x}-{index}"));
    }
    Ok(Some(reports))
}

/// A run that died before it named its collective cannot have a report. Its error marks the last
/// report as failed instead, so that the rows of the other runs are kept.
fn convert(runs: Vec<Run>, hints: &Hints) -> Result<Vec<Report>> {
    let (mut reports, mut empty_run) = (Vec::new(), None);
    for run in runs {
        let has_rows = !run.rows.is_empty();
        match run.into_report(hints) {
            Ok(report) => reports.push(report),
            Err(error) if has_rows => return Err(error),
            Err(error) => empty_run = empty_run.or(Some(error)),
        }
    }
    if let Some(error) = empty_run {
        let Some(report) = reports.last_mut() else { return Err(error) };
        report.status = Status::Failed;
        report.fault.get_or_insert(Fault::unattributed(Phase::Measure, None, error.message));
    }
    Ok(reports)
}

/// Runs of different cases with the same settings share a report. A case's next run starts a new one.
fn merge(runs: Vec<Report>) -> Vec<Report> {
    /// A run may join only this many of the latest reports, so that many runs do not take quadratic time.
    const OPEN_REPORTS: usize = 64;
    let mut merged: Vec<(Report, HashSet<CaseKey>)> = Vec::new();
    for run in runs {
        let keys: HashSet<_> =
            run.results.iter().map(|each| CaseKey::new(each, run.world_size, &[])).collect();
        let oldest_open = merged.len().saturating_sub(OPEN_REPORTS);
        let shared = merged[oldest_open..].iter_mut().find(|(report, held)| {
            (report.world_size, &report.source, &report.config, &report.ranks)
                == (run.world_size, &run.source, &run.config, &run.ranks)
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
        let new_warnings: Vec<_> =
            run.warnings.into_iter().filter(|w| !report.warnings.contains(w)).collect();
        report.warnings.extend(new_warnings);
        if run.fault.is_some() {
            (report.status, report.fault) = (Status::Failed, run.fault);
        }
    }
    merged.into_iter().map(|(report, _)| report).collect()
}
