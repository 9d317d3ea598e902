//! Runs that gave wrong data, did not finish, or had nothing to measure.

use std::cmp::Reverse;

use itertools::Itertools;

use super::digest::{Failure, Run, files};
use super::shared;
use crate::io::text::{self, few};
use crate::model::{Finding, FindingKind, Severity, WrongData, grouped};
use crate::results::analysis::setup::Aspect;

/// Several causes must fit on the screen.
const LONGEST_CAUSE: usize = 200;

/// As in `2 of 10 runs`.
pub fn share(count: usize, runs: &[Run]) -> String {
    match runs.len() {
        1 => "the run".to_owned(),
        all => format!("{count} of {all} runs"),
    }
}

pub fn wrong_data(runs: &[Run]) -> Option<Finding> {
    let (bad, mut good): (Vec<_>, Vec<_>) = runs.iter().partition(|run| !run.wrong_data.is_empty());
    good.retain(|run| run.is_validated && run.failure.is_none());
    let cases = wrong_cases(&Vec::from_iter(bad.iter().flat_map(|run| &run.wrong_data)));
    let (hosts, on_hosts) = shared::hosts(&bad, &good, "right run").unzip();
    let spared = Some(shared::spared_folders(&bad, &good)).filter(|folders| !folders.is_empty());
    let spared =
        spared.map(|folders| format!("There is none in {}", few(folders.into_iter().map(text::short_path))));
    let mut sentences = [format!("{cases}. Their times are left out")]
        .into_iter()
        .chain([shared::settings(&bad, &good, "right run"), on_hosts, spared].into_iter().flatten());
    let ranks =
        bad.iter().flat_map(|run| &run.wrong_data).filter_map(|wrong| wrong.rank).filter(|_| bad.len() == 1);
    let finding = Finding {
        hosts: hosts.unwrap_or_default(),
        ranks: text::distinct(ranks),
        files: files(bad.iter().copied()),
        ..Finding::new(Severity::Fault, FindingKind::WrongData, sentences.join(". "))
    };
    let next = "Do not use a setup that gave wrong data. Repeat its run, changing one version, setting or host at a time.";
    (!bad.is_empty()).then(|| finding.with_next(next))
}

/// As in `all_reduce at 1 MiB to 8 MiB; 96 wrong values in 3 results`.
pub fn wrong_cases(wrong: &[&WrongData]) -> String {
    let sized = wrong.iter().filter_map(|each| Some((text::optional(each.collective.as_ref()), each.bytes?)));
    let cases = grouped(sized).into_iter().map(|(collective, sizes)| {
        let ends =
            [sizes.iter().min(), sizes.iter().max()].into_iter().flatten().map(|&bytes| text::size(bytes));
        format!("{collective} at {}", text::distinct(ends).join(" to ")).trim_start().to_owned()
    });
    let others = wrong.iter().filter(|each| each.bytes.is_none()).map(|each| each.evidence.clone());
    let mut parts = vec![few(cases), few(others)];
    let counts = Vec::from_iter(wrong.iter().filter_map(|each| each.wrong_values));
    if let Some(values) = counts.iter().copied().reduce(u64::saturating_add) {
        parts.push(format!(
            "{} in {}",
            text::count(values as usize, "wrong value"),
            text::count(counts.len(), "result")
        ));
    }
    let ranks = wrong.iter().filter(|each| each.bytes.is_some()).filter_map(|each| each.rank);
    parts.push(few(ranks.map(|rank| format!("on rank {rank}"))));
    let uncertain = wrong.iter().filter(|each| each.uncertain).count();
    if uncertain > 0 {
        parts.push(format!("it is not known which of {} are wrong", text::count(uncertain, "result")));
    }
    parts.retain(|part| !part.is_empty());
    parts.join("; ")
}

/// One finding for each cause, with the commonest first.
pub fn failures(runs: &[Run]) -> Vec<Finding> {
    let finished =
        Vec::from_iter(runs.iter().filter(|run| run.failure.is_none() && run.wrong_data.is_empty()));
    let failed = runs.iter().filter_map(|run| Some((run, run.failure.as_ref()?)));
    let mut causes = Vec::from_iter(grouped(failed.map(|each| (gist(each), each))).into_values());
    causes.sort_by_key(|alike| Reverse(alike.len()));
    // Each search for what they share reads all the other runs.
    const MOST_SEARCHED: usize = 20;
    let finding = |(index, alike): (usize, Vec<(&Run, &Failure)>)| {
        let bad = Vec::from_iter(alike.iter().map(|(run, _)| *run));
        let good = if index < MOST_SEARCHED { &finished[..] } else { &[] };
        let blamed = alike.iter().map(|(_, failure)| failure.host.as_ref()).all_equal_value().ok().flatten();
        let (common, on_hosts) = shared::hosts(&bad, good, "finished run")
            .filter(|(hosts, _)| index < MOST_SEARCHED && blamed.is_none_or(|host| hosts.contains(host)))
            .unzip();
        let count = if bad.len() > 1 {
            format!("{}, the first", share(bad.len(), runs))
        } else {
            "it ended".to_owned()
        };
        let place = blamed.or(alike[0].1.host.as_ref()).map(|host| format!(" on {host}")).unwrap_or_default();
        let first = format!("{count}{place} with: {}", text::abridged(&alike[0].1.cause, LONGEST_CAUSE));
        let settings = shared::settings(&bad, good, "finished run");
        let message = [first].into_iter().chain(on_hosts).chain(settings).join(". ");
        let hosts = blamed.map(|host| vec![host.clone()]).or(common).unwrap_or_default();
        let finding = Finding {
            hosts,
            files: files(bad),
            ..Finding::new(Severity::Fault, FindingKind::FailedRun, message)
        };
        let run = alike[0].0;
        let is_silent = run.tool.as_ref().is_some_and(|tool| tool.contains("ccl"))
            && !run.setup.contains_key(&Aspect::Path);
        finding.with_next(match is_silent {
            true => "Repeat a failed run with NCCL_DEBUG=INFO, and read dmesg on its hosts.",
            false => "For a failed run, read the scheduler's record of the job, and dmesg on its hosts.",
        })
    };
    causes.into_iter().enumerate().map(finding).collect()
}

/// The words of a cause that do not depend on where and when it happened.
fn gist<'a>((run, failure): (&Run, &'a Failure)) -> Vec<&'a str> {
    let words = failure
        .cause
        .split([' ', ':'])
        .filter(|word| !word.trim_end_matches('.').contains(|c: char| c.is_ascii_digit() || c == '.'));
    words.filter(|word| !word.is_empty() && !run.hosts.iter().any(|host| host == word)).collect()
}

/// IMB also runs its tables on one rank, on the way to more.
pub fn one_rank(runs: &[Run]) -> Option<Finding> {
    let is_said = |run: &Run| run.findings.iter().any(|each| each.kind == FindingKind::OneRank);
    let by_file = grouped(runs.iter().map(|run| (&run.file, run))).into_values();
    let alone =
        by_file.filter(|runs| runs.iter().all(|run| run.ranks == 1 && run.tool.is_some() && !is_said(run)));
    let alone = Vec::from_iter(alone.flatten().filter(|run| !run.sweeps.is_empty()));
    let message = format!(
        "{} had one rank, which communicates nothing. A benchmark that lacks MPI runs so in each process",
        share(alone.len(), runs)
    );
    let finding =
        Finding::new(Severity::Warning, FindingKind::OneRank, message).with_next(Finding::BUILD_WITH_MPI);
    (!alone.is_empty()).then(|| Finding { files: files(alone), ..finding })
}

/// The findings that runs bring with them, each once.
pub fn stated(runs: &[Run]) -> Vec<Finding> {
    let all = runs.iter().flat_map(|run| run.findings.iter().map(move |finding| (finding, run)));
    let alike = grouped(all.map(|(finding, run)| ((finding.order(), &finding.message), (finding, run))));
    let joined = |alike: Vec<(&Finding, &Run)>| Finding {
        hosts: text::distinct(alike.iter().flat_map(|(finding, _)| finding.hosts.iter().cloned())),
        files: files(alike.iter().map(|(_, run)| *run)),
        ..alike[0].0.clone()
    };
    alike.into_values().map(joined).collect()
}
