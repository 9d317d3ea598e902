//! The flags of a sweep, as `run` and `tune` take them.

use std::path::PathBuf;

use super::{ConfigFile, Settings, Spec, Sweep, is_typed_for_param};
use crate::model::Result;

/// `-h` shows only these flags, and `--help` shows them all.
const COMMON_FLAGS: &[&str] = &[
    "config",
    "backend",
    "collective",
    "size",
    "begin",
    "end",
    "dtype",
    "iters",
    "duration",
    "like",
    "via",
    "vary",
    "repeat",
    "mode",
    "format",
    "json",
    "ranks",
    "out",
    "workload",
    "time_limit",
    "threshold",
];

fn brief(flag: clap::Arg) -> clap::Arg {
    let is_common = COMMON_FLAGS.contains(&flag.get_id().as_str());
    flag.hide_short_help(!is_common)
}

#[derive(Debug, clap::Args)]
#[command(mut_args = brief)]
pub struct SweepFlags {
    /// TOML file of settings, or a shipped one by name (quick, dlrm); flags override it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    pub settings: Settings,
}

impl SweepFlags {
    pub fn resolve(&self) -> Result<(Spec<Sweep>, Settings, ConfigFile)> {
        let file = self.config.as_deref().map(ConfigFile::load).transpose()?.unwrap_or_default();
        let flags =
            Settings { typed_for_param: is_typed_for_param(std::env::args_os()), ..self.settings.clone() };
        Sweep::resolve(&flags, &file).map(|(spec, settings)| (spec, settings, file))
    }
}
