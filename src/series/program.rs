//! A launch of a user's own program, as the user would start it.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use super::process::{self, Finish};
use super::{Launched, Series, Variant};
use crate::model::{Error, Result, exit};

pub struct ProgramLaunch {
    /// Its launcher starts the program, and has its exported variables.
    pub variant: Variant,
    pub words: Vec<OsString>,
    pub input: PathBuf,
    /// This gets all that the launch prints.
    pub log: PathBuf,
    pub timeout: Duration,
}

impl ProgramLaunch {
    pub(super) fn launch(&self, series: &Series) -> Result<Launched> {
        let script = format!("exec <\"$1\" >\"$2\" 2>&1; shift 2; {} \"$@\"", self.variant.launcher()?);
        let mut command = process::shell(&script);
        command.arg("sh").args([&self.input, &self.log]).args(&self.words).envs(self.variant.exported());
        let finish = process::run(command, self.timeout, &series.signal, |_| None)
            .map_err(|error| Error::failure(format!("cannot launch the program: {error}")))?;
        let failure = match finish {
            Finish::Exited(status) if status.success() => None,
            Finish::Exited(status) => Some(format!("failed ({status})")),
            Finish::Overdue(time) => Some(format!("had not ended after {} s", time.as_secs())),
            Finish::Interrupted => Some("was interrupted".to_owned()),
        };
        let code = if failure.is_some() { exit::RUN_FAILED } else { exit::DONE };
        Ok(Launched { reports: Vec::new(), code, failure, notes: Vec::new() })
    }
}
