//! `collbench doctor`.

use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::backend::{BackendKind, PluginSource};
use crate::experiment::spec::automatic_backend;
use crate::io::console;
use crate::job::launcher::{self, LaunchFlags, mpirun};
use crate::model::{Error, Report, Result, exit};

/// Out of place, even one rank has data to move.
const TRIAL: &str = "run --launcher none --ranks 1 --no-pin --collective all_reduce --placement out \
    --size 4K --iters 1 --warmup 0 --timeout 60s --backend";

#[derive(Debug, clap::Args)]
pub struct Flags {
    /// Check only this backend, and exit 3 if it does not work
    #[arg(long)]
    backend: Option<BackendKind>,
    /// Modules or .py files that a plugin needs first
    #[arg(long, value_name = "MODULES", requires = "backend")]
    import: Vec<String>,
    /// Where a check that `doctor` started leaves its finding. Libraries may write to both outputs.
    #[arg(long, hide = true, requires = "backend")]
    finding_file: Option<PathBuf>,
    #[command(flatten)]
    launch: LaunchFlags,
}

#[derive(Debug, Serialize, Deserialize)]
enum Finding {
    /// One rank ran a collective, and got the right data.
    Works(String),
    /// The library is there, but no rank can be started from here.
    Untried(String),
    /// The library is there, but the collective failed.
    Broken(String),
    Missing(String),
}

pub fn execute(flags: Flags) -> Result<u8> {
    if let Some(backend) = flags.backend {
        match (check(backend, &flags.import), flags.finding_file) {
            (finding, Some(path)) => std::fs::write(&path, serde_json::json!(finding).to_string())
                .map_err(|error| Error::failure(format!("cannot write {}: {error}", path.display())))?,
            (Finding::Works(text) | Finding::Untried(text), None) => console::print(&format!("{text}\n"))?,
            (Finding::Broken(text) | Finding::Missing(text), None) => return Err(Error::failure(text)),
        }
        return Ok(exit::DONE);
    }
    let checks: Vec<_> =
        BackendKind::all().map(|backend| std::thread::spawn(move || check_in_child(backend))).collect();
    let mut text = String::new();
    for (backend, check) in BackendKind::all().zip(checks) {
        let (verdict, detail) = match check.join() {
            Ok(Finding::Works(text)) => ("ok", text),
            Ok(Finding::Untried(text)) => ("untried", text),
            Ok(Finding::Broken(text)) => ("broken", text),
            Ok(Finding::Missing(text)) => ("missing", text),
            Err(_) => ("broken", "the check panicked".to_owned()),
        };
        text += &format!("{backend:<11} {verdict:<8} {}\n", detail.replace('\n', &format!("\n{:21}", "")));
    }
    let automatic = automatic_backend(None, &flags.launch)
        .map_or_else(|error| format!("backend auto fails: {error}"), |(_, note)| note);
    let launcher = launcher::describe(&flags.launch).unwrap_or_else(|error| error.to_string());
    console::print(&format!("{text}\n{automatic}\nlauncher: {}\n", launcher.trim_end()))?;
    Ok(exit::DONE)
}

/// Each check has a process of its own, because one library can keep another from loading, or crash.
fn check_in_child(backend: BackendKind) -> Finding {
    match file_from_child(["doctor", "--backend", backend.name, "--finding-file"]) {
        Ok((_, Some(finding))) => finding,
        Ok((status, None)) => Finding::Broken(format!("the check ended with {status}")),
        Err(error) => Finding::Broken(format!("cannot start the check: {error}")),
    }
}

fn check(backend: BackendKind, imports: &[String]) -> Finding {
    let present = backend.source().map_or(Ok(()), PluginSource::check);
    let found = match present.and_then(|()| (backend.probe)()) {
        Ok(found) => found,
        Err(error) => return Finding::Missing(error.to_string()),
    };
    // One MPI launcher cannot be started under another.
    if backend.needs.mpi_launcher && (launcher::mpi_rank() != Ok(None) || mpirun::command(1).is_err()) {
        return Finding::Untried(format!(
            "{found}; no collective was tried, as doctor cannot start an mpirun here; run `collbench --backend \
             {backend}` under your launcher"
        ));
    }
    let imports = imports.iter().flat_map(|module| ["--import", module]);
    let arguments = TRIAL.split_whitespace().chain([backend.name]).chain(imports).chain(["--json"]);
    let cause = match file_from_child::<Report>(arguments) {
        Ok((status, Some(report)))
            if status.success() && report.results.iter().any(|each| each.validated) =>
        {
            return Finding::Works(found);
        }
        Ok((_, Some(Report { fault: Some(fault), .. }))) => fault.cause,
        Ok((status, _)) => format!("it ended with {status}; `collbench {TRIAL} {backend}` shows why"),
        Err(error) => format!("it cannot be started: {error}"),
    };
    Finding::Broken(format!("{found}, but a one-rank all_reduce failed: {cause}"))
}

/// Runs collbench with a file's name after these arguments, and reads the JSON that it leaves there.
fn file_from_child<'a, T: DeserializeOwned>(
    arguments: impl IntoIterator<Item = &'a str>,
) -> std::io::Result<(ExitStatus, Option<T>)> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("answer.json");
    let mut command = Command::new(std::env::current_exe()?);
    command.args(arguments).arg(&path).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let status = command.status()?;
    Ok((status, std::fs::read(&path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok())))
}
