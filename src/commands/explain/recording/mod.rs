//! What `collbench record` saved of an MPI program.

use std::path::{Path, PathBuf};

use super::part::{Known, Part};
use crate::model::Result;

/// Whether a file is part of a recording, from its first MiB, unpacked.
pub fn claims(_path: &Path, _head: &[u8]) -> bool {
    false
}

/// The files are those that were claimed, in name order, and there is at least one.
pub fn explain(_files: &[PathBuf], _known: &Known) -> Result<Part> {
    Ok(Part::default())
}
