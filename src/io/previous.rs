//! Keeps an earlier result as `NAME.previous`, where it would be lost or taken for a new one.

use std::fs;
use std::path::{Path, PathBuf};

use super::{console, files};
use crate::model::Result;

const ENDING: &str = "previous";

/// A file that has been moved out of the way.
#[derive(Debug)]
pub struct Previous {
    /// Where it was.
    pub path: PathBuf,
    kept_as: PathBuf,
}

impl Previous {
    /// Moves the file, if there is one with anything in it. An earlier `.previous` is never replaced.
    pub fn set_aside(path: &Path) -> Result<Option<Self>> {
        let Some(file) = files::place_of(path).filter(|file| file.metadata().is_ok_and(|old| old.len() > 0))
        else {
            return Ok(None);
        };
        let numbered = |number: usize| {
            let mut name = file.clone().into_os_string();
            name.push(if number == 1 { format!(".{ENDING}") } else { format!(".{number}.{ENDING}") });
            PathBuf::from(name)
        };
        let kept_as =
            (1..).map(numbered).find(|name| name.symlink_metadata().is_err()).expect("it is endless");
        fs::rename(&file, &kept_as).map_err(|error| files::cannot_write(&kept_as, &error))?;
        Ok(Some(Self { path: path.to_owned(), kept_as }))
    }

    /// For when a whole result has taken its place, which inherits its permissions.
    pub fn discard(self) {
        let _ =
            fs::metadata(&self.kept_as).and_then(|old| fs::set_permissions(&self.path, old.permissions()));
        let _ = fs::remove_file(self.kept_as);
    }

    pub fn announce(self) {
        let (path, kept_as) = (self.path.display(), self.kept_as.file_name().unwrap_or_default().display());
        console::tell(format_args!(
            "the earlier {path} is kept as {kept_as}, since this run has no whole result"
        ));
    }
}

/// For a file that is about to get less than a whole result.
pub fn keep(path: &Path) -> Result<()> {
    Previous::set_aside(path).map(|previous| previous.into_iter().for_each(Previous::announce))
}

/// Whether the file was set aside, and so is no launch of the folder that holds it.
pub fn is_previous(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == ENDING)
}
