//! The settings that every measuring command has: its backends, its timeout and its output.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::automatic_backend;
use super::declare::{CASES, METHOD, OUTPUT, settings};
use super::values::{List, parse_delay, parse_time};
use crate::backend::{BackendKind, Loading, PluginSource, Tuning};
use crate::io::clashes::Files;
use crate::job::launcher::LaunchFlags;
use crate::measure::{BackendSetup, Delay, Time};
use crate::model::{DeviceKind, Error, Result};
use crate::results::render::{Format, Style};

settings! {
    JobSettings;
    #[arg(long, value_name = "LIST", help = backend_help(), help_heading = CASES)]
    backend: List<String>,
    /// Modules or .py files that a plugin needs first, such as one that registers a torch:NAME
    #[arg(long, value_name = "MODULES", help_heading = CASES)]
    import: Vec<List<String>>,
    /// cpu or cuda, for a backend that has both; a plugin may also have rocm, xpu, hpu, npu or accelerator
    #[arg(long, help_heading = CASES)]
    device: DeviceKind,
    /// Make a rank wait after each barrier (so once per pipelined burst), as in 1:200us
    #[arg(long, value_name = "RANK:TIME", value_parser = parse_delay, help_heading = METHOD)]
    inject_delay: Delay,
    /// Longest wait without progress
    #[arg(long, value_name = "TIME", value_parser = parse_time, help_heading = METHOD)]
    timeout: Time = Time(Duration::from_secs(60)),
    /// Of standard output: table, json, csv, markdown, html, prometheus or benchmark-action
    #[arg(long, help_heading = OUTPUT)]
    format: Format = Format::Table,
    /// Also print every table and remark, after the answer
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL", hide_possible_values = true, help_heading = OUTPUT)]
    details: bool,
    /// Write what --format gives to this file, replacing it in one step
    #[arg(long, value_name = "FILE", help_heading = OUTPUT)]
    output: PathBuf,
    /// Save the report; a folder gets one new file per launch
    #[arg(long, value_name = "PATH", help_heading = OUTPUT)]
    json: PathBuf,
    /// Name this run in comparisons
    #[arg(long, alias = "tag", value_name = "TEXT", help_heading = OUTPUT)]
    label: String,
}

fn backend_help() -> String {
    let names = BackendKind::choices();
    format!("{names} [default: auto, which is nccl with a GPU, else mpi under an MPI launcher, else gloo]")
}

/// A backend's name in a config that lies in `folder`.
pub(super) fn located(name: &str, folder: &Path) -> String {
    match PluginSource::of(name) {
        Some(PluginSource::File(file)) => PluginSource::File(&folder.join(file)).name(),
        _ => name.to_owned(),
    }
}

impl JobSettings {
    /// The backends, with no tuning yet.
    pub fn setup(&self, launch: &LaunchFlags, notes: &mut Vec<String>) -> Result<BackendSetup> {
        let names = match &self.backend {
            None => vec!["auto".to_owned()],
            Some(List::Of(names)) => names.clone(),
            Some(List::All) => {
                return Err(Error::usage("name the backends; `collbench doctor` shows which work here"));
            }
        };
        let mut setup = BackendSetup {
            backend: Vec::new(),
            device: Vec::new(),
            loading: Loading { import: self.imports(), device_was_named: self.device.is_some() },
            tuning: Tuning::default(),
            timeout: self.timeout(),
        };
        for name in names {
            let backend = if name.eq_ignore_ascii_case("auto") {
                let (backend, note) = automatic_backend(self.device, launch)?;
                notes.push(note);
                backend
            } else {
                name.parse().map_err(Error::usage)?
            };
            backend.source().map_or(Ok(()), PluginSource::check)?;
            if !setup.backend.contains(&backend) {
                setup.backend.push(backend);
                setup.device.push(backend.device(self.device)?);
            }
        }
        if self.import.is_some() && setup.backend.iter().all(|backend| backend.source().is_none()) {
            notes.push(
                "warning: --import has no effect without --backend torch:NAME or python:FILE".to_owned(),
            );
        }
        Ok(setup)
    }

    pub fn style(&self) -> Style {
        Style { format: self.format(), details: self.details == Some(true) }
    }

    /// The backends as they were named, whether or not they work here.
    pub fn backend_names(&self) -> Vec<String> {
        self.backend.as_ref().map(|names| names.or_all(&[])).unwrap_or_default()
    }

    /// Whether a backend is left to `auto`.
    pub(super) fn is_automatic(&self) -> bool {
        self.backend
            .as_ref()
            .is_none_or(|names| names.or_all(&[]).iter().any(|name| name.eq_ignore_ascii_case("auto")))
    }

    /// The files that these settings name.
    pub fn files(&self) -> Files {
        let backends = self.backend_names();
        let plugins = backends.iter().filter_map(|name| match PluginSource::of(name)? {
            PluginSource::File(file) => Some(file),
            PluginSource::Torch(_) => None,
        });
        let files = Files::default().reads("--backend", plugins).reads("--import", self.imports());
        files.writes("--json", &self.json).writes("--output", &self.output)
    }

    fn imports(&self) -> Vec<String> {
        self.import.iter().flatten().flat_map(|list| list.or_all(&["all".to_owned()])).collect()
    }

    /// Takes the paths of Python files to be relative to a config's folder.
    pub(super) fn locate(&mut self, folder: &Path) {
        if let Some(List::Of(names)) = &mut self.backend {
            names.iter_mut().for_each(|name| *name = located(name, folder));
        }
        let locate =
            |name: String| if name.ends_with(".py") { folder.join(name).display().to_string() } else { name };
        self.import =
            self.import.is_some().then(|| vec![List::Of(self.imports().into_iter().map(locate).collect())]);
    }
}
