//! `--via`, `--vary` and `--repeat` of `run` and `replay`: several launches, and then their comparison.

use super::rounds::Rounds;
use super::vary::{self, Flags};
use super::{Series, Variant};
use crate::backend::BackendKind;
use crate::experiment::spec::{Iters, JobSettings, MethodSettings};
use crate::io::{console, files, previous};
use crate::job::launcher::{self, LaunchFlags, Role};
use crate::job::relay::Work;
use crate::job::{Job, Outputs};
use crate::model::{Error, Report, Result};
use crate::results::analysis::compare::{Comparison, Input};
use crate::results::render::{self, Format};

/// Every variant that the settings ask for, each with the command's flags as they are for it.
/// `ranks` is the rank count that an input file gives.
pub fn variants<F: Flags>(
    flags: &F,
    method: &MethodSettings,
    ranks: Option<usize>,
) -> Result<Vec<(Variant, F)>> {
    let parser = vary::parser::<F>();
    let varies = method.vary.iter().flatten().map(|each| vary::under_own_name(&parser, each));
    let (vias, varies) = (method.via.as_deref().unwrap_or_default(), varies.collect::<Result<Vec<_>>>()?);
    let with_flags = |variant: Variant| {
        let set = |flags, (name, value)| vary::with_flag(&parser, &flags, name, value);
        let flags = variant.flags().try_fold(flags.clone(), set).map_err(|error| error.context(&variant))?;
        Ok((variant, flags))
    };
    let variants = Variant::all(vias, &varies, ranks)?;
    Variant::named(variants, method.name.as_deref())?.into_iter().map(with_flags).collect()
}

/// Runs the series, and returns its exit code. `work` checks one variant's flags, so that a mistake is
/// found before anything is launched, and returns what its ranks are to do.
pub fn execute<F: Flags>(
    flags: &F,
    job: &Job,
    settings: &JobSettings,
    method: &MethodSettings,
    ranks: Option<usize>,
    work: impl Fn(F) -> Result<Work>,
) -> Result<u8> {
    refuse_under_launcher(&job.launch)?;
    let mut launches = Vec::new();
    for (variant, flags) in variants(flags, method, job.launch.ranks.or(ranks))? {
        let work = work(flags).map_err(|error| error.context(&variant))?;
        launches.push((variant, work));
    }
    // Each host of such a job runs its own series, and they must all make the same launches.
    let own_part = match launcher::role(&job.launch, 1, 1) {
        Ok(Role::Join(own)) if method.via.is_none() && own.ranks.len() < own.world_size => Some(own.ranks),
        _ => None,
    };
    if own_part.is_some() && (method.repeat() == Iters::Auto || method.time_limit.is_some()) {
        return Err(Error::usage(
            "the hosts cannot agree on when to stop; give --repeat a number, or use --via",
        ));
    }
    let is_follower = own_part.is_some_and(|ranks| ranks.start > 0);
    let several_launches = launches.len() > 1 || method.repeat() != Iters::Count(1);
    let outputs = Outputs { several_launches, ..job.outputs.clone() };
    let timeout = settings.timeout.map(|timeout| timeout.0);
    let mut series = Series::new(if is_follower { Outputs::default() } else { outputs }, timeout)?;
    series.is_follower = is_follower;
    let output = settings.output.as_deref().filter(|_| !is_follower);
    output.map_or(Ok(()), files::probe)?;

    let mut plan = Rounds::new(launches, method);
    if let Err(error) = series.run(&mut plan) {
        console::tell(format_args!("error: {error}"));
        plan.code = plan.code.max(error.exit_code());
    }
    if !is_follower {
        if !plan.reports.iter().any(Report::is_whole) {
            output.map_or(Ok(()), previous::keep)?;
        }
        let path =
            settings.json.as_ref().map_or("these launches".to_owned(), |path| path.display().to_string());
        files::write_or_print(output, &summary(path, &plan.reports, settings)?)?;
    }
    Ok(series.interruption().unwrap_or(plan.code))
}

/// People get the comparison of several launches, and programs get the launches themselves.
fn summary(path: String, reports: &[Report], settings: &JobSettings) -> Result<String> {
    let (inputs, style) = ([Input { path, reports }], settings.style());
    if reports.len() == 1 || !matches!(style.format, Format::Table | Format::Markdown | Format::Html) {
        return Ok(render::reports(&inputs, style));
    }
    let mut comparison = Comparison::new(&inputs, &[]);
    comparison.measure_against(None, &BackendKind::references())?;
    Ok(render::comparison(&comparison, style))
}

pub fn refuse_under_launcher(flags: &LaunchFlags) -> Result<()> {
    if matches!(launcher::role(flags, 1, 1), Ok(Role::Join(own)) if own.is_rank && own.world_size > 1) {
        return Err(Error::usage(
            "a series needs fresh launches, so run it outside the launcher, and give the launcher's command to --via",
        ));
    }
    Ok(())
}
