//! `collbench run`.

mod release_test;

use std::path::PathBuf;

use super::measuring;
use crate::experiment::spec::{ConfigFile, Settings, Sweep, apply_limits};
use crate::job;
use crate::measure::{Monitor, drive};
use crate::model::{Mode, Result, exit};
use crate::results::render::Format;
use release_test::ReleaseTest;

#[derive(Debug, clap::Args)]
pub struct Flags {
    /// TOML file of settings, or a shipped one by name (quick, dlrm); flags override it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    settings: Settings,
}

pub fn execute(flags: Flags) -> Result<u8> {
    let file = flags.config.as_deref().map(ConfigFile::load).transpose()?.unwrap_or_default();
    let (spec, settings) = Sweep::resolve(&flags.settings, &file)?;
    let (sweep, format) = (&spec.experiment, settings.job.format());
    let release_test = ReleaseTest::from_environment()?;

    let mut job = measuring::job("run", &spec, &settings.job, &settings.launch);
    job.default_ranks = file.ranks.unwrap_or(job.default_ranks);
    job.threads_per_rank += usize::from(sweep.interleaving.mode == Mode::Overlap);
    job.repeat = settings.method.repeat();
    job.outputs.fb5 = settings.sweep.fb5logger.clone();
    job.outputs.several_cases = spec.setup.backend.len() > 1 || sweep.has_several_points();
    job.present = Box::new(move |report| {
        measuring::print(report, format)?;
        release_test.as_ref().map_or(Ok(()), |test| test.conclude(report, format))
    });
    job::execute(job, |session| {
        let points = sweep.points(session.place.world_size)?;
        measuring::begin(session, &spec, &settings.job)?;
        let mut monitor = Monitor::new(format == Format::Table);
        spec.setup.with_backends(session, |backends| {
            drive(session, backends, &sweep.method, &points, &mut monitor, |_| Ok(()))
        })?;
        let mut passed = true;
        session.record(|report| passed = apply_limits(&sweep.limits, report))?;
        Ok(if passed { exit::DONE } else { exit::CHECK_FAILED })
    })
}
