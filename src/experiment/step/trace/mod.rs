//! A trace, turned into a step.
//!
//! `agreement` checks the ranks against each other, and `layout` and `merge` put their calls into one order.

mod agreement;
mod layout;
mod merge;

use std::path::Path;

use super::Script;
use crate::model::{Error, Result};
use crate::trace::read::{self, Files};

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
    let mut recording = crate::trace::settle(files, asked).map_err(Error::usage)?;
    let fault = recording.recorded.fault.clone().filter(|_| recording.format == read::Format::Flight);
    let hung = |fault| {
        format!("the recorded job hung, so it cannot be replayed: {fault}. For more: collbench explain")
    };
    let agreed = agreement::check(&mut recording).map_err(|cause| Error::usage(fault.map_or(cause, hung)))?;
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

#[cfg(test)]
mod tests;
