//! Keeps apart jobs that wrote to one log at the same time.

use std::rc::Rc;

use indexmap::IndexMap;

use super::log::Line;
use super::run::{INTERLEAVED, Run};
use crate::results::import::nccl_log;

/// The lines of one job.
pub struct Job<'a> {
    /// The prefix of its lines, if the log holds other jobs too.
    pub name: Option<String>,
    pub lines: Vec<Line<'a>>,
}

/// Only one rank of a job prints tables, so several prefixes before table headings mean several jobs.
/// Prefixes that are no host names may be counters or job ids, and part the log only if they alternate.
pub fn split(mut lines: Vec<Line<'_>>) -> Vec<Job<'_>> {
    let mut spans: IndexMap<&str, (usize, usize)> = IndexMap::new();
    for line in lines.iter().filter(|line| line.opens_table()) {
        spans.entry(line.speaker).or_insert((line.number, line.number));
    }
    for line in lines.iter().filter(|line| spans_table(line)) {
        spans.entry(line.speaker).and_modify(|span| span.1 = line.number);
    }
    let alternate = spans.values().zip(spans.values().skip(1)).any(|(earlier, later)| later.0 < earlier.1);
    let is_word = |prefix: &str| prefix.starts_with(char::is_alphabetic) && prefix.ends_with(':');
    let are_hosts = spans.keys().all(|name| is_word(name));
    if spans.keys().eq([&""]) {
        // No heading has a prefix, so a line such as `Elapsed: 12` is a labelled number, and no row.
        for line in lines.iter_mut().filter(|line| is_word(line.speaker) && line.is_row()) {
            line.text = format!("{} {}", line.speaker, line.text);
        }
    }
    if spans.len() < 2 || !(alternate || are_hosts) {
        return vec![Job { name: None, lines }];
    }
    let name =
        |prefix: &&str| Some(prefix.trim_matches(['[', ']', ':']).to_owned()).filter(|n| !n.is_empty());
    let mut jobs: Vec<_> = spans.keys().map(|prefix| Job { name: name(prefix), lines: Vec::new() }).collect();
    for line in lines {
        // A word such as `Collective:` looks like a prefix, and belongs to the job that has none.
        if let Some(job) = spans.get_index_of(line.speaker).or(spans.get_index_of("")) {
            jobs[job].lines.push(line);
        }
    }
    jobs
}

fn spans_table(line: &Line) -> bool {
    line.opens_table()
        || line.is_row()
        || line.text.starts_with(['#', '|'])
        || line.text.starts_with("COMMS-RES")
}

/// For tools that print each size once. A table that repeats one, after a table that stopped short
/// of its sizes, holds the rows of both.
pub fn refuse_mixed_tables(runs: &mut [Run]) {
    let largest = |run: &Run| run.rows.iter().map(|row| row.result.bytes).max();
    for index in 1..runs.len() {
        let mut seen = std::collections::HashSet::new();
        let repeats = !runs[index].rows.iter().all(|row| seen.insert((row.result.bytes, row.result.dtype)));
        if repeats && largest(&runs[index - 1]) < largest(&runs[index]) {
            let empty = runs[..index - 1].iter().rev().take_while(|run| run.rows.is_empty()).count();
            for run in &mut runs[index - 1 - empty..=index] {
                run.unusable = Some(INTERLEAVED.into());
            }
        }
    }
}

/// Gives each of one tool's runs in a job the lines that NCCL wrote for it.
pub fn read_logs(runs: &mut [Run], lines: &[Line]) {
    let read = |lines: &[Line]| nccl_log::read(lines.iter().map(|line| line.raw)).map(Rc::new);
    let uses_nccl =
        |run: &Run| run.backend.as_ref().is_some_and(|name| name.ends_with("nccl") || name == "rccl");
    if runs.first().is_none_or(|run| !run.tool.contains("ccl")) {
        // A program on PyTorch starts NCCL once, and then prints all its tables.
        let log = runs.iter().any(uses_nccl).then(|| read(lines)).flatten();
        return runs.iter_mut().filter(|run| uses_nccl(run)).for_each(|run| run.log.clone_from(&log));
    }
    // nccl-tests starts NCCL after it has printed its first lines.
    let starts = runs.iter().skip(1).map(|run| lines.partition_point(|line| line.number < run.line));
    let bounds = Vec::from_iter([0].into_iter().chain(starts).chain([lines.len()]));
    for (run, ends) in runs.iter_mut().zip(bounds.windows(2)) {
        run.log = read(&lines[ends[0]..ends[1]]);
        if run.implementation.is_none() && run.backend.as_deref() == Some("nccl") {
            run.implementation = run.log.as_ref().and_then(|log| log.library.clone());
        }
    }
}
