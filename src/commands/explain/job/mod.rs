//! A real job: its ranks' traces, its flight records and its log.

mod crash;
mod tables;

use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde_json::{Value, json};

use super::part::{Known, Part};
use crate::io::text;
use crate::model::{Error, Finding, FindingKind, Result, Severity, grouped};
use crate::results::import;
use crate::results::render::path;
use crate::trace::dump::Dump;
use crate::trace::read::evidence::{self, Job};
use crate::trace::verdict::Verdict;
use crate::trace::{hang, slow};

/// A record whose last call is no later than this after its rank's trace was saved for the trace's sake.
const COMPANION_NS: i64 = 5_000_000_000;

/// Whether a file is a trace or a flight record, from its first MiB, unpacked.
pub fn claims(path: &Path, head: &[u8]) -> bool {
    if head.is_empty() { evidence::is_empty_dump(path) } else { evidence::format_of(head).is_some() }
}

/// Whether a text that is no benchmark's output is a job's log. A hang shows at its end.
pub fn claims_log(path: &Path, _head: &[u8]) -> bool {
    evidence::is_log(path)
}

/// The files are those that were claimed, in name order, and there is at least one.
pub fn explain(files: &[PathBuf], known: &Known) -> Result<Part> {
    let (jobs, mut unused) = evidence::jobs(files);
    let (mut part, mut told, is_several) = (Part::default(), Vec::new(), jobs.len() > 1);
    for job in jobs {
        let name = job.name.clone();
        match explain_job(job, known, is_several, &mut part) {
            Ok((verdict, figures)) => told.push((name, verdict, figures)),
            Err(cause) => unused.push((name, cause)),
        }
    }
    let unused = grouped(unused.into_iter().map(|(file, cause)| (cause, file)));
    let words = |(cause, files): (&String, &Vec<String>)| format!("{}: {cause}", text::some_of(files));
    if told.is_empty() {
        return Err(Error::usage(unused.iter().take(3).map(words).join("\n")));
    }
    // The worst job speaks first.
    told.sort_by_key(|(_, verdict, _)| {
        verdict.findings.iter().map(Finding::order).min().map_or((true, None), |order| (false, Some(order)))
    });
    let (name, worst, _) = &told[0];
    part.next = worst.next.clone();
    part.verdict = match told.len() {
        1 => format!("{}.", worst.sentence),
        count => format!("of {count} jobs, the worst is {name}: {}.", worst.sentence),
    };
    if told.len() > 1 {
        part.table.lines(told.iter().map(|(name, verdict, _)| format!("{name}: {}.", verdict.sentence)));
    }
    let mut figures = Vec::new();
    for (name, verdict, own) in told {
        let named = |finding: Finding| Finding {
            message: if is_several {
                format!("in {name}, {}", finding.message)
            } else {
                finding.message.clone()
            },
            ..finding
        };
        part.findings.extend(verdict.findings.into_iter().map(named));
        figures.push(own);
    }
    let unread = |each: (&String, &Vec<String>)| Finding {
        files: each.1.clone(),
        ..Finding::new(Severity::Warning, FindingKind::NotChecked, words(each))
    };
    part.findings.extend(unused.iter().map(unread));
    part.json = figures.into();
    Ok(part)
}

/// Adds the job's tables to `part`. Where there are several jobs, they all go among the details.
fn explain_job(
    job: Job,
    known: &Known,
    is_several: bool,
    part: &mut Part,
) -> Result<(Verdict, Value), String> {
    let Job { name, traces, mut records, logs, nccl_lines } = job;
    let slow = slow::analyse(
        &traces,
        slow::Yardsticks { link_gb_per_s: known.link_gb_per_s, reports: known.reports },
    )?;
    let (later, unowned) =
        logs.iter().fold((0, 0), |sums, log| (sums.0 + log.later_timeouts, sums.1 + log.unowned_failures));
    let has_bare_ranks = logs.iter().any(|log| log.has_bare_ranks);
    let crash = crash::verdict(&logs);
    let mut said = logs.into_iter().flat_map(|log| log.dumps).collect_vec();
    // The ranks of a running job do not save their records at one moment, so those show waits that are none.
    let ended =
        traces.iter().filter_map(|trace| trace.profile.as_ref()).map(|profile| profile.ended_ns).max();
    let are_companions = |ended: i64| {
        records.iter().all(|dump| dump.last_ns.is_none_or(|last| last <= ended.saturating_add(COMPANION_NS)))
    };
    if ended.is_some_and(are_companions) && said.iter().all(|dump| dump.ending.is_none()) {
        records.clear();
    }
    said.extend(traces.iter().filter_map(Dump::of_trace));
    let hang = hang::analyse(records, said).filter(|(hang, _)| hang.is_hung || slow.is_none());
    let report = import::of_job(&nccl_lines);
    let data_path = report.as_ref().and_then(path::of_report);

    let (hang, of_hang) = hang.unzip();
    let failure = of_hang.or(crash.filter(|_| unowned == 0));
    let mut verdicts = failure.into_iter().chain(slow.as_ref().map(slow::verdict)).collect_vec();
    if let Some(report) = &report {
        let is_slow = report.findings.iter().any(|finding| finding.kind == FindingKind::SlowPath);
        let how = if is_slow {
            "takes a slower path than it could"
        } else {
            "has no timeout or crash in its log, and takes no slow path that the log shows"
        };
        let is_said = is_slow || verdicts.is_empty();
        let sentence = match report.world_size {
            _ if !is_said => String::new(),
            0 => format!("the job {how}"),
            ranks => format!("the job of {} {how}", text::count(ranks, "rank")),
        };
        verdicts.push(Verdict { sentence, findings: report.findings.clone(), next: Vec::new() });
    }
    if unowned > 0 && hang.is_none() {
        let message = format!(
            "the log has {} of Gloo on lines that name no rank; add the flight records.",
            text::count(unowned, "error")
        );
        let findings = vec![Finding::new(Severity::Fault, FindingKind::FailedRun, message)];
        verdicts.insert(
            0,
            Verdict {
                sentence: "the job failed in a call, and the log cannot say who began it".to_owned(),
                findings,
                next: Vec::new(),
            },
        );
    }
    let joined = |mut all: Verdict, more: Verdict| {
        all.sentence.extend((!more.sentence.is_empty()).then(|| format!("; {}", more.sentence)));
        all.findings.extend(more.findings);
        all.next.extend(more.next);
        all
    };
    let mut verdict = verdicts
        .into_iter()
        .reduce(joined)
        .ok_or("it shows neither a timeout nor the path that NCCL took")?;
    if has_bare_ranks {
        let message = "the log's timeouts have no [rankN] prefix, so each rank in its group is taken for the rank in the job. That is wrong for sub-groups.";
        verdict.findings.push(Finding::new(Severity::Warning, FindingKind::Doubt, message));
    }
    if later > 0 {
        let message = format!(
            "the log has {} after the first hang, as from a restart. Cut it there to have those explained.",
            text::count(later, "timeout")
        );
        verdict.findings.push(Finding::new(Severity::Note, FindingKind::NotChecked, message));
    }
    let (mut table, details) = tables::of(hang.as_ref(), slow.as_ref());
    table.lines(&data_path);
    if is_several {
        part.details.heading(&name);
    }
    (if is_several { &mut part.details } else { &mut part.table }).append(table);
    part.details.append(details);
    let path = report.as_ref().and_then(|report| report.backends.first()).map(|backend| &backend.path);
    Ok((verdict, json!({"name": name, "steps": slow, "hang": hang, "path": path})))
}
