//! `collbench run`.

mod release_test;

use std::sync::Arc;

use release_test::ReleaseTest;

use crate::experiment::measuring;
use crate::experiment::output::Output;
use crate::experiment::spec::{ConfigFile, Settings, Spec, Sweep, SweepFlags, apply_limits};
use crate::io::console;
use crate::job;
use crate::job::relay::Relay;
use crate::measure::drive;
use crate::model::{Mode, Result, exit};
use crate::series::command as series;

pub fn execute(flags: SweepFlags) -> Result<u8> {
    let (spec, settings, file) = flags.resolve()?;
    launch(&spec, &settings, &file)
}

pub fn launch(spec: &Spec<Sweep>, settings: &Settings, file: &ConfigFile) -> Result<u8> {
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
