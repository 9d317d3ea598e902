//! The flags of a sweep, as `run` and `tune` take them.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{ConfigFile, Settings, Spec, Sweep, is_typed_for_param};
use crate::model::Result;

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
pub struct SweepFlags {
    /// TOML file of settings, or a shipped one by name (quick, dlrm); flags override it
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    #[command(flatten)]
    #[serde(flatten)]
    pub settings: Settings,
}

/// A sweep as it was asked for. The ranks resolve it, since only they know whether they have GPUs.
/// As a launch's work, its command is `run`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SweepRequest {
    pub flags: Settings,
    pub file: ConfigFile,
}

impl SweepFlags {
    pub fn load(&self) -> Result<SweepRequest> {
        self.with_config(self.config.as_deref().map(ConfigFile::load).transpose()?.unwrap_or_default())
    }

    /// For a config that has been read already.
    pub fn with_config(&self, file: ConfigFile) -> Result<SweepRequest> {
        let flags =
            Settings { typed_for_param: is_typed_for_param(std::env::args_os()), ..self.settings.clone() };
        let Settings { job, sweep, .. } = flags.clone().over(file.settings.clone());
        let files = job.files().reads("--config", &self.config).reads("--splits", &sweep.splits);
        let for_ray = std::env::var_os("TEST_OUTPUT_JSON").map(PathBuf::from);
        files.writes("--fb5logger", &sweep.fb5logger).writes("TEST_OUTPUT_JSON", &for_ray).check()?;
        Ok(SweepRequest { flags, file })
    }
}

impl SweepRequest {
    /// The spec, and the flags merged with the config.
    pub fn resolve(&self) -> Result<(Spec<Sweep>, Settings)> {
        Sweep::resolve(&self.flags, &self.file)
    }
}
