//! Recordings of a job, turned into a step.
//!
//! `read` gives each rank's file in one form. `resolve` settles its groups and sizes, `absent` fills in
//! the ranks that have no file, `agreement` checks the ranks against each other, and `layout` and `merge`
//! put their calls into one order.

mod absent;
mod agreement;
mod call;
mod groups;
mod layout;
mod merge;
mod read;
mod record;
mod resolve;

use std::path::Path;

use call::{MOST_ENTRIES, Trace};
pub use read::is_trace;
use read::{Files, Format};
use record::Recording;

use super::Script;
use crate::model::{Error, Result, median};

const MOST_RANKS: usize = 1 << 17;
const HOW_TO_RECORD: &str = "To record a trace that works, profile a step on every rank with \
    torch.profiler.profile(record_shapes=True) and export_chrome_trace. With Gloo and sub-groups, also \
    write torch._C._distributed_c10d._dump_fr_trace() to flight_RANK in the same folder";

/// The step, and the number of ranks that play it. `asked` counts only if the trace does not say.
pub fn load(path: &Path, asked: Option<usize>) -> Result<(Script, usize)> {
    let resolved = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let name = resolved.file_name().map_or("trace".into(), |name| name.to_string_lossy());
    assemble(read::path(path)?, &name, asked).map_err(|error| error.context(path.display()))
}

/// Each file comes with its name.
#[cfg(any(test, feature = "unstable-internals"))]
pub(super) fn from_memory(files: &[(String, &[u8])]) -> Result<(Script, usize)> {
    assemble(read::memory(files, 1 << 26)?, "test", None)
}

fn assemble(files: Files, name: &str, asked: Option<usize>) -> Result<(Script, usize)> {
    let mut recording = record(files, asked).map_err(Error::usage)?;
    let agreed = agreement::check(&mut recording).map_err(Error::usage)?;
    let order = |side_by_side| {
        let mut script = Script::new(name);
        let layout = layout::lay_out(&recording, &agreed, side_by_side, &mut script)?;
        merge::merge(&recording, &layout, &mut script).map(|waits_dropped| (script, waits_dropped))
    };
    // Groups that make the same calls may still depend on each other, and then cannot run side by side.
    let mut script = match order(true) {
        Ok((script, 0)) => script,
        Ok((script, dropped)) => {
            order(false).ok().filter(|apart| apart.1 < dropped).map_or(script, |apart| apart.0)
        }
        Err(error) => order(false).map_err(|_| error)?.0,
    };
    script.omissions = recording.omissions();
    let reasons =
        script.omissions.iter().take(3).map(|each| format!("\n  {}: {}", each.operation, each.reason));
    let reasons: String = reasons.collect();
    match (recording.recorded.calls, recording.recorded.replayed_calls) {
        (0, _) if script.matmuls.items.is_empty() => {
            return Err(Error::usage(format!(
                "the trace has nothing to replay: it records no communication and no usable matmul{reasons}\n{HOW_TO_RECORD}"
            )));
        }
        (0, _) => recording.assume("the trace records no communication"),
        (calls, 0) => {
            return Err(Error::usage(format!(
                "none of the trace's {calls} communication calls can be replayed{reasons}\n{HOW_TO_RECORD}"
            )));
        }
        _ => {}
    }
    script.assumptions.extend(recording.assumptions);
    script.recorded = Some(recording.recorded);
    Ok((script, recording.world_size))
}

fn record(Files { format, mut traces, notes }: Files, asked: Option<usize>) -> Result<Recording, String> {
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

#[cfg(test)]
mod tests;
