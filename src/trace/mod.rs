//! What the ranks of a job did, from its traces, flight records and logs.
//!
//! `read` gives each rank's file as a list of `call`s. [`settle`] makes one `record` of them: `resolve` settles
//! their `groups` and sizes, and `absent` fills in the ranks that have no file.
//!
//! `slow` explains a job from its ranks' `profile`s, and `hang` from their `dump`s.

pub mod absent;
pub mod call;
pub mod dump;
pub mod groups;
pub mod hang;
pub mod profile;
pub mod read;
pub mod record;
pub mod recording;
pub mod resolve;
pub mod slow;
pub mod span;
pub mod verdict;

use call::{MOST_ENTRIES, Trace};
use read::{Files, Format};
use record::Recording;

use crate::model::{Severity, median};

const MOST_RANKS: usize = 1 << 17;

pub fn settle(
    Files { format, mut traces, dumps, notes }: Files,
    asked: Option<usize>,
) -> Result<Recording, String> {
    if traces.iter().map(|trace| trace.items.len()).sum::<usize>() > MOST_ENTRIES {
        return Err(call::too_many_entries());
    }
    traces.sort_by_key(|trace| trace.rank);
    let present = ranks(&traces)?;
    let (world_size, assumed) = world_size(&traces, format, asked)?;
    let mut recording = Recording::new(format, world_size);
    recording.assumptions.extend(notes.into_iter().chain(assumed));
    let groups = groups::Groups::of(&traces, world_size);
    recording.recorded.step_us = median(traces.iter().filter_map(|trace| trace.step_us));
    // A replay plays the waits for a late rank as if they were the calls' own time, and leaves a hang out.
    let slow = slow::analyse(&traces, Default::default())?.map(|job| slow::verdict(&job));
    let hang =
        hang::analyse(dumps, Vec::new()).filter(|_| traces.len() == world_size).map(|(_, verdict)| verdict);
    let is_fault =
        |verdict: &verdict::Verdict| verdict.findings.iter().any(|each| each.severity == Severity::Fault);
    recording.recorded.fault = slow.or(hang).filter(is_fault).map(|verdict| verdict.sentence);
    for (trace, &rank) in traces.into_iter().zip(&present) {
        resolve::add(&mut recording, &groups, &trace, rank)
            .map_err(|cause| format!("{}: {cause}", trace.file))?;
    }
    absent::fill(&mut recording, &present)?;
    Ok(recording)
}

/// `traces` is sorted by rank.
fn ranks(traces: &[Trace]) -> Result<Vec<usize>, String> {
    let rank = |trace: &Trace| {
        trace
            .rank
            .ok_or_else(|| format!("{}: cannot tell its rank; name the files rank0.json and up", trace.file))
    };
    let ranks = traces.iter().map(rank).collect::<Result<Vec<_>, _>>()?;
    match ranks.windows(2).position(|pair| pair[0] == pair[1]) {
        Some(at) => Err(format!(
            "{} and {} are both rank {}; keep one",
            traces[at].file,
            traces[at + 1].file,
            ranks[at]
        )),
        None => Ok(ranks),
    }
}

/// With a warning, if the files do not state it.
fn world_size(
    traces: &[Trace],
    format: Format,
    asked: Option<usize>,
) -> Result<(usize, Option<String>), String> {
    let mut stated = traces.iter().filter_map(|trace| Some((trace.world_size?, &trace.file)));
    let last = traces.last().and_then(|trace| Some((trace.rank?, &trace.file)));
    let Some((last_rank, last_file)) = last else { return Err("it records no call".to_owned()) };
    let (world_size, assumed) = match stated.next() {
        Some((size, file)) => {
            if let Some((other, other_file)) = stated.find(|&(other, _)| other != size) {
                return Err(format!(
                    "{file} is of a job of {size} ranks and {other_file} of {other}; keep one job's files"
                ));
            }
            if last_rank >= size {
                return Err(format!("{last_file} is rank {last_rank}, but the job had {size} ranks"));
            }
            (size, None)
        }
        None => {
            let shown =
                traces.iter().map(Trace::least_world_size).fold(last_rank.saturating_add(1), usize::max);
            // A job that communicates is far more likely to have had several ranks than one.
            let communicates =
                format != Format::Param && traces.iter().any(|trace| !trace.calls.items.is_empty());
            let size = shown.max(asked.unwrap_or(1 + usize::from(communicates)));
            let assumed = format!(
                "the trace does not say how many ranks the job had, so {size} are assumed; --ranks sets more"
            );
            (size, (communicates || size > shown).then_some(assumed))
        }
    };
    if world_size > MOST_RANKS {
        return Err(format!("it is of a job of {world_size} ranks, and the limit is {MOST_RANKS}"));
    }
    Ok((world_size, assumed))
}
