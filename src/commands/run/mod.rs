//! `collbench run`.

mod release_test;

use std::sync::Arc;

use release_test::ReleaseTest;

use crate::experiment::measuring;
use crate::experiment::output::Output;
use crate::experiment::spec::{Settings, Spec, Sweep, SweepFlags, SweepRequest, apply_limits};
use crate::io::console;
use crate::job::relay::{Relay, Work};
use crate::job::{self, Job};
use crate::measure::drive;
use crate::model::{Mode, Result, exit};
use crate::results::analysis::runs;
use crate::series::command as series;

pub fn execute(flags: SweepFlags) -> Result<u8> {
    let request = flags.load()?;
    let (spec, settings) = request.resolve()?;
    if !settings.method.is_series() {
        return launch(&spec, &settings);
    }
    if ReleaseTest::from_environment()?.is_some() {
        console::tell("warning: TEST_OUTPUT_JSON describes one launch, so a series does not write it");
    }
    let work = |varied: SweepFlags| {
        // A config may be a pipe, which can be read only once.
        let own = if varied.config == flags.config {
            varied.with_config(request.file.clone())
        } else {
            varied.load()
        }?;
        own.resolve().and_then(|_| Work::new("run", &own))
    };
    series::execute(&flags, &job(&spec, &settings), &settings.job, &settings.method, None, work)
}

/// One launch of a series.
pub fn launched(request: SweepRequest) -> Result<u8> {
    let (spec, settings) = request.resolve()?;
    launch(&spec, &settings)
}

fn job(spec: &Spec<Sweep>, settings: &Settings) -> Job {
    let mut job = measuring::job("run", spec, &settings.job, &settings.launch);
    job.threads_per_rank += usize::from(spec.experiment.interleaving.mode == Mode::Overlap);
    job.outputs.fb5 = settings.sweep.fb5logger.clone();
    job.outputs.several_cases = spec.setup.backend.len() > 1 || spec.experiment.has_several_points();
    job
}

fn launch(spec: &Spec<Sweep>, settings: &Settings) -> Result<u8> {
    let (sweep, format, mut job) = (&spec.experiment, settings.job.format(), job(spec, settings));
    let release_test = ReleaseTest::from_environment()?.filter(|_| Relay::inherited().is_none());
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
        session.record(|report| {
            passed = apply_limits(&sweep.limits, &points, report);
            report.add_findings(runs::of_launch(report));
        })?;
        Ok(if passed { exit::DONE } else { exit::CHECK_FAILED })
    })
}
