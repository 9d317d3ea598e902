//! The files that a command reads and writes, and the check that no output replaces any other of them.

use std::path::{Path, PathBuf};

use super::files;
use crate::model::{Error, Result};

/// No command reads such files from a folder, so a page may be kept beside its reports.
const NEVER_READ: &[&str] = &["html", "xml", "md", "csv", "prom"];

/// Each path has the flag that names it.
#[derive(Default)]
pub struct Files {
    inputs: Vec<(&'static str, PathBuf)>,
    outputs: Vec<(&'static str, PathBuf)>,
}

impl Files {
    pub fn reads(mut self, flag: &'static str, paths: impl IntoIterator<Item: AsRef<Path>>) -> Self {
        self.inputs.extend(paths.into_iter().map(|path| (flag, path.as_ref().to_owned())));
        self
    }

    /// A folder gets only new files, and a stream replaces nothing.
    pub fn writes(mut self, flag: &'static str, path: &Option<PathBuf>) -> Self {
        let files = path.iter().filter(|path| !files::is_folder(path) && !files::is_stream(path));
        self.outputs.extend(files.map(|path| (flag, path.clone())));
        self
    }

    pub fn check(&self) -> Result<()> {
        for (index, (flag, output)) in self.outputs.iter().enumerate() {
            let mut others = self.inputs.iter().chain(&self.outputs[..index]);
            if let Some((other, path)) = others.find(|(_, path)| replaces(output, path)) {
                let (output, path) = (output.display(), path.display());
                return Err(Error::usage(format!(
                    "{flag} {output} would overwrite a file of {other} {path}; choose another name"
                )));
            }
        }
        Ok(())
    }
}

fn replaces(output: &Path, other: &Path) -> bool {
    let place = files::place_of(output);
    if other.is_dir() {
        let may_be_read =
            output.exists() && !NEVER_READ.iter().any(|ending| output.extension() == Some(ending.as_ref()));
        let places = [place, std::path::absolute(output).ok()];
        let holds = |place: &PathBuf| place.ancestors().any(|folder| files::is_same(folder, other));
        return may_be_read && places.iter().flatten().any(holds);
    }
    files::is_same(output, other) || place.is_some() && place == files::place_of(other)
}
