//! Recorded traces, one file per rank: PARAM's basic format, and the PyTorch profiler's.

mod agreement;
mod merge;
mod param;
mod profiler;
mod record;

use std::path::{Path, PathBuf};

use super::Script;
use crate::model::{Error, Result};
use crate::results::files::read_text;
use record::Recording;

/// Of all the files together.
const LARGEST_TRACE_BYTES: u64 = 1 << 30;

/// The step, and the number of ranks that recorded it.
pub fn load(folder: &Path) -> Result<(Script, usize)> {
    let files = files(folder)?;
    let mut recording = Recording::new(files.len());
    for path in &files {
        let text = read_text(path, LARGEST_TRACE_BYTES)?;
        read(&mut recording, &text, rank_in_name(path))
            .map_err(|cause| Error::usage(cause).context(path.display()))?;
    }
    let resolved = folder.canonicalize().unwrap_or_else(|_| folder.to_owned());
    let name = resolved.file_name().map_or("trace".into(), |name| name.to_string_lossy());
    let script = assemble(recording, &name).map_err(|error| error.context(folder.display()))?;
    Ok((script, files.len()))
}

fn files(folder: &Path) -> Result<Vec<PathBuf>> {
    let unreadable = |error| Error::usage(format!("cannot read {}: {error}", folder.display()));
    let (mut files, mut bytes) = (Vec::new(), 0u64);
    for entry in std::fs::read_dir(folder).map_err(unreadable)? {
        let entry = entry.map_err(unreadable)?;
        let (path, name) = (entry.path(), entry.file_name().to_string_lossy().to_lowercase());
        if name.ends_with(".json") && !name.starts_with('.') && path.is_file() {
            bytes = bytes.saturating_add(path.metadata().map_err(unreadable)?.len());
            files.push(path);
        }
    }
    files.sort();
    let refuse = |cause: String| Err(Error::usage(cause).context(folder.display()));
    match files.len() {
        0 => refuse("no .json file; a trace is one such file per rank, so unpack any .gz first".to_owned()),
        _ if bytes > LARGEST_TRACE_BYTES => refuse(format!(
            "the trace is too large: the limit is {} GiB for all ranks together; record fewer steps",
            LARGEST_TRACE_BYTES >> 30
        )),
        _ => Ok(files),
    }
}

/// From names such as `3.json`, `rank3.json` and `rank_3.json`.
fn rank_in_name(path: &Path) -> Option<usize> {
    let stem = path.file_stem()?.to_str()?.to_lowercase();
    stem.rsplit("rank").next()?.trim_start_matches(['_', '-']).parse().ok()
}

fn read(recording: &mut Recording, text: &str, named_rank: Option<usize>) -> Result<(), String> {
    match text.trim_start().as_bytes().first() {
        Some(b'[') => param::read(text, recording.begin(named_rank)?),
        Some(b'{') => profiler::read(text, recording, named_rank),
        _ => Err("neither a PARAM basic trace (a JSON list) nor a PyTorch profiler trace".to_owned()),
    }
}

fn assemble(mut recording: Recording, name: &str) -> Result<Script> {
    let mut script = Script::new(name);
    let sequences = agreement::check(&mut recording, &mut script)?;
    merge::merge(&recording, &sequences, &mut script)?;
    script.omissions = recording.omissions();
    script.assumptions = recording.assumptions.iter().map(|&text| text.to_owned()).collect();
    if script.events.is_empty() {
        let first = script.omissions.first().map(|first| format!("; {}: {}", first.operation, first.reason));
        return Err(Error::usage(format!("the trace has nothing to replay{}", first.unwrap_or_default())));
    }
    Ok(script)
}

/// Each rank's trace, in order.
#[cfg(any(test, feature = "unstable-internals"))]
pub(super) fn from_texts(files: &[impl AsRef<str>]) -> Result<Script> {
    let mut recording = Recording::new(files.len());
    for (rank, text) in files.iter().enumerate() {
        read(&mut recording, text.as_ref(), Some(rank)).map_err(Error::usage)?;
    }
    assemble(recording, "test")
}

#[cfg(test)]
mod tests;
