//! A real job: its ranks' traces, its flight records and its log.

use std::path::{Path, PathBuf};

use super::part::{Known, Part};
use crate::model::Result;

/// Whether a file is a trace or a flight record, from its first MiB, unpacked.
pub fn claims(_path: &Path, _head: &[u8]) -> bool {
    false
}

/// Whether a text that is no benchmark's output is a job's log, from its first MiB, unpacked.
pub fn claims_log(_path: &Path, _head: &[u8]) -> bool {
    false
}

/// The files are those that were claimed, in name order, and there is at least one.
pub fn explain(_files: &[PathBuf], _known: &Known) -> Result<Part> {
    Ok(Part::default())
}
