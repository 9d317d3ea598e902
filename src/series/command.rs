//! `--via` and `--vary` of `run` and `replay`: several launches, and then their comparison.

use std::ffi::OsString;

use super::{Series, Variant};
use crate::backend::BackendKind;
use crate::experiment::spec::{JobSettings, MethodSettings};
use crate::io::{console, files};
use crate::job::launcher::{self, LaunchFlags, Role};
use crate::job::relay::Relay;
use crate::job::{Job, Outputs};
use crate::model::{Error, Report, Result};
use crate::results::analysis::compare::{Comparison, Input};
use crate::results::render::{self, Format};

/// Runs the series that the settings ask for, and returns its exit code. Without one, the job is to
/// be run as it is: by itself, or as one launch of a series, for which it has been made ready.
pub fn execute(
    job: &mut Job,
    settings: &JobSettings,
    method: &MethodSettings,
    ranks: Option<usize>,
) -> Result<Option<u8>> {
    if let Some(relay) = Relay::inherited() {
        job.outputs = Outputs::default();
        job.launch.ranks = job.launch.ranks.filter(|_| !relay.launcher_takes_ranks);
        return Ok(None);
    }
    // An output file or a dashboard format holds one text for all launches, which only a series can write.
    let is_one_text = settings.output.is_some() || settings.format().is_for_dashboards();
    if method.via.is_none() && method.vary.is_none() && !(is_one_text && method.repeat() > 1) {
        job.repeat = method.repeat();
        return Ok(None);
    }
    refuse_under_launcher(&job.launch)?;
    let (vias, varies) =
        (method.via.as_deref().unwrap_or_default(), method.vary.as_deref().unwrap_or_default());
    let variants = Variant::all(vias, varies, job.launch.ranks.or(ranks))?;
    let arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
    for variant in &variants {
        crate::cli::check(arguments.iter().cloned().chain(variant.arguments()))
            .map_err(|error| error.context(variant))?;
    }
    settings.output.as_deref().map_or(Ok(()), files::probe)?;
    let timeout = settings.timeout.map(|timeout| timeout.0);
    let series = Series::new(job.command, job.outputs.clone(), variants.len() * method.repeat(), timeout)?;
    let (reports, code) = series.run(&variants, method.repeat(), &arguments);
    let path = settings.json.as_ref().map_or("these launches".to_owned(), |path| path.display().to_string());
    console::print_to(settings.output.as_deref(), &summary(path, &reports, settings.format())?)?;
    Ok(Some(code))
}

/// People get the comparison of several launches, and programs get the launches themselves.
fn summary(path: String, reports: &[Report], format: Format) -> Result<String> {
    let inputs = [Input { path, reports }];
    let mut comparison = Comparison::new(&inputs, &[]);
    if reports.len() == 1 || !matches!(format, Format::Table | Format::Markdown | Format::Html) {
        return Ok(render::reports(&inputs, format));
    }
    if comparison.rows.is_empty() {
        return Ok(String::new());
    }
    comparison.measure_against(None, &BackendKind::references())?;
    Ok(render::comparison(&comparison, format))
}

pub fn refuse_under_launcher(flags: &LaunchFlags) -> Result<()> {
    if matches!(launcher::role(flags, 1, 1), Ok(Role::Join(own)) if own.is_rank && own.world_size > 1) {
        return Err(Error::usage(
            "a series starts its own launches, so run it outside the launcher, and give the launcher's command to --via",
        ));
    }
    Ok(())
}
