//! The flags that `diagnose` and `replay` share with `run`.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Map, Value};

use crate::backend::BackendKind;
use crate::experiment::spec::{List, Resolved, Settings, default_ranks, parse_delay, parse_duration};
use crate::job::launcher::LaunchFlags;
use crate::job::{Job, Outputs, Session};
use crate::measure::Delay;
use crate::model::{DeviceKind, Result};
use crate::results::console;
use crate::results::render::{self, Format};

const OUTPUT: &str = "Output";

#[derive(Debug, clap::Args)]
#[command(about = None, long_about = None)]
pub struct JobFlags {
    /// nccl, gloo, mpi, ucc, xla, torch-gloo, torch-nccl, tcp or shm [default: auto, which is nccl
    /// with a GPU and otherwise gloo]; replay takes a list
    #[arg(long, value_name = "NAME")]
    backend: Option<List<String>>,
    /// cpu or cuda, for a backend that has both
    #[arg(long)]
    device: Option<DeviceKind>,
    /// Make a rank wait between the barrier and its start mark, as in 1:200us
    #[arg(long, value_name = "RANK:TIME", value_parser = parse_delay)]
    inject_delay: Option<Delay>,
    /// Longest wait without progress [default: 60s]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// Of standard output: table, json, csv, markdown or html [default: table]
    #[arg(long, help_heading = OUTPUT)]
    format: Option<Format>,
    /// Save the report; a folder gets one new file per launch
    #[arg(long, value_name = "PATH", help_heading = OUTPUT)]
    json: Option<PathBuf>,
    /// Name this run in comparisons
    #[arg(long, value_name = "TEXT", help_heading = OUTPUT)]
    label: Option<String>,
    #[command(flatten)]
    launch: LaunchFlags,
}

impl JobFlags {
    /// Resolves these flags, with a command's own `settings`, as `run` would.
    pub fn resolve(&self, settings: Settings) -> Result<Resolved> {
        let Self { device, inject_delay, timeout, .. } = *self;
        let backend = self.backend.clone();
        Resolved::new(Settings { backend, device, inject_delay, timeout, ..settings }, None)
    }

    /// A job of one thread per rank. Its config is `own` and the shared flags.
    pub fn into_job(self, command: &'static str, resolved: &Resolved, own: Value) -> Job {
        let mut config: Map<String, Value> = resolved.describe();
        config.retain(|key, _| ["backend", "device", "inject_delay", "timeout"].contains(&key.as_str()));
        config.extend(own.as_object().cloned().unwrap_or_default());
        let format = self.format.unwrap_or(Format::Table);
        Job {
            command,
            label: self.label,
            launch: self.launch,
            default_ranks: default_ranks(&resolved.backends),
            ranks_per_process: 1,
            backends: resolved.backends.iter().map(|(backend, _)| (backend.name, backend.needs)).collect(),
            variables: BackendKind::all().flat_map(|backend| backend.variables).copied().collect(),
            threads_per_rank: 1,
            repeat: resolved.settings.repeat.unwrap_or(1),
            timeout: resolved.timeout,
            config,
            outputs: Outputs { json: self.json, ..Outputs::default() },
            present: Box::new(move |report| {
                // With no figures, a table would only repeat the error.
                if report.results.is_empty() && report.diagnosis.is_none() && format == Format::Table {
                    return Ok(());
                }
                console::print(&render::report(report, format))
            }),
        }
    }
}

/// Checks the settings against the job that has formed, and announces the choices made for the user.
pub fn begin(session: &Session, resolved: &Resolved) -> Result<()> {
    resolved.plan(session.place.world_size)?;
    if session.place.rank == 0 {
        resolved.notes.iter().for_each(console::tell);
    }
    Ok(())
}
