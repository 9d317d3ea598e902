//! `collbench run`.

mod release_test;

use std::path::PathBuf;

use crate::backend::BackendKind;
use crate::experiment::spec::{Limit, Resolved, Settings, default_ranks};
use crate::experiment::sweep::{Monitor, run_plan, with_backends};
use crate::job::launcher::LaunchFlags;
use crate::job::{self, Job, Outputs, Session};
use crate::model::{Mode, Report, Result, exit};
use crate::results::console;
use crate::results::render::{self, Format};
use release_test::ReleaseTest;

#[derive(Debug, clap::Args)]
pub struct Flags {
    /// TOML file of settings, or a shipped one by name (quick, dlrm); flags override it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    launch: LaunchFlags,
}

pub fn execute(flags: Flags) -> Result<u8> {
    let resolved = Resolved::new(flags.settings, flags.config.as_deref())?;
    let settings = &resolved.settings;
    let format = settings.format.unwrap_or(Format::Table);
    let release_test = ReleaseTest::from_environment()?;
    let job = Job {
        command: "run",
        label: settings.label.clone(),
        launch: flags.launch,
        default_ranks: resolved.ranks.unwrap_or_else(|| default_ranks(&resolved.backends)),
        ranks_per_process: 1,
        backends: resolved.backends.iter().map(|(backend, _)| (backend.name, backend.needs)).collect(),
        variables: BackendKind::all().flat_map(|backend| backend.variables).copied().collect(),
        threads_per_rank: if resolved.method.mode == Mode::Overlap { 2 } else { 1 },
        repeat: settings.repeat.unwrap_or(1),
        timeout: resolved.timeout,
        config: resolved.describe(),
        outputs: Outputs {
            json: settings.json.clone(),
            fb5: settings.fb5logger.clone(),
            several_cases: resolved.has_several_results(),
        },
        present: Box::new(move |report| {
            let has_figures = !(report.results.is_empty() && report.unfinished.is_empty());
            // With no figures, a table would only repeat the error.
            if has_figures || format != Format::Table {
                console::print(&render::report(report, format))?;
            }
            release_test.as_ref().map_or(Ok(()), |test| test.conclude(report, format))
        }),
    };
    job::execute(job, |session| run_rank(session, &resolved, format))
}

fn run_rank(session: &Session, resolved: &Resolved, format: Format) -> Result<u8> {
    let plan = resolved.plan(session.place.world_size)?;
    if session.place.rank == 0 {
        resolved.notes.iter().for_each(console::tell);
    }
    let mut monitor = Monitor::new(format == Format::Table);
    with_backends(session, &plan.backends, &plan.tuning, resolved.timeout, |backends| {
        run_plan(session, &plan, backends, &mut monitor, |_| Ok(()))
    })?;
    let mut passed = true;
    if !resolved.limits.is_empty() {
        session.record(|report| passed = apply_limits(&resolved.limits, report))?;
    }
    Ok(if passed { exit::DONE } else { exit::CHECK_FAILED })
}

/// Returns whether the limits hold. They fail if none covers a result, as they could not otherwise.
fn apply_limits(limits: &[Limit], report: &mut Report) -> bool {
    let mut idle = 0;
    for (index, limit) in limits.iter().enumerate() {
        let covered: Vec<_> = report.results.iter().filter(|result| limit.covers(result)).collect();
        report.limit_failures.extend(covered.iter().flat_map(|result| limit.failures(result)));
        if covered.is_empty() {
            report.warnings.push(format!("limit {} of the config covers no measured case", index + 1));
            idle += 1;
        }
    }
    if idle == limits.len() {
        report.limit_failures.push("no limit of the config covers any measured case".to_owned());
    }
    report.limit_failures.is_empty()
}
