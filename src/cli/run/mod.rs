//! `collbench run`.

mod release_test;

use std::path::PathBuf;
use std::sync::Arc;

use super::output::Output;
use super::{measuring, series};
use crate::experiment::spec::{ConfigFile, Settings, Spec, Sweep, apply_limits, is_typed_for_param};
use crate::job;
use crate::job::series::Relay;
use crate::measure::drive;
use crate::model::{Mode, Result, exit};
use crate::results::console;
use release_test::ReleaseTest;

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
pub struct Flags {
    /// TOML file of settings, or a shipped one by name (quick, dlrm); flags override it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    pub settings: Settings,
}

impl Flags {
    pub(super) fn resolve(&self) -> Result<(Spec<Sweep>, Settings, ConfigFile)> {
        let file = self.config.as_deref().map(ConfigFile::load).transpose()?.unwrap_or_default();
        let flags =
            Settings { typed_for_param: is_typed_for_param(std::env::args_os()), ..self.settings.clone() };
        Sweep::resolve(&flags, &file).map(|(spec, settings)| (spec, settings, file))
    }
}

pub fn execute(flags: Flags) -> Result<u8> {
    let (spec, settings, file) = flags.resolve()?;
    launch(&spec, &settings, &file)
}

pub(super) fn launch(spec: &Spec<Sweep>, settings: &Settings, file: &ConfigFile) -> Result<u8> {
    let (sweep, format) = (&spec.experiment, settings.job.format());
    let release_test = ReleaseTest::from_environment()?.filter(|_| Relay::inherited().is_none());

    let mut job = measuring::job("run", spec, &settings.job, &settings.launch);
    job.default_ranks = file.ranks.unwrap_or(job.default_ranks);
    job.threads_per_rank += usize::from(sweep.interleaving.mode == Mode::Overlap);
    job.outputs.fb5 = settings.sweep.fb5logger.clone();
    job.outputs.several_cases = spec.setup.backend.len() > 1 || sweep.has_several_points();
    if let Some(code) = series::execute(&mut job, &settings.job, &settings.method, file.ranks)? {
        if release_test.is_some() {
            console::tell("warning: TEST_OUTPUT_JSON describes one launch, so a series does not write it");
        }
        return Ok(code);
    }
    // A soak's interval lines would come between the rows.
    let output = Output::new(&settings.job, settings.method.duration.is_none());
    let presented = Arc::clone(&output);
    job.present = Box::new(move |report| {
        presented.present(report)?;
        release_test.as_ref().map_or(Ok(()), |test| test.conclude(report, format))
    });
    job::execute(job, |session| {
        let mut monitor = output.monitor(session)?;
        let points = sweep.points(session.place.world_size)?;
        measuring::begin(session, spec, &settings.job)?;
        spec.setup.with_backends(session, |backends| {
            drive(session, backends, &sweep.method, &points, &mut monitor, |_| Ok(()))
        })?;
        let mut passed = true;
        session.record(|report| passed = apply_limits(&sweep.limits, report))?;
        Ok(if passed { exit::DONE } else { exit::CHECK_FAILED })
    })
}
