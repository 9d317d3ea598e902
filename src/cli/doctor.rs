//! `collbench doctor`.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use crate::backend::BackendKind;
use crate::experiment::spec::automatic_backend;
use crate::job::launcher::{self, LaunchFlags};
use crate::model::{Error, Result, exit};
use crate::results::console;

#[derive(Debug, clap::Args)]
pub struct Flags {
    /// Check only this backend, and exit 3 if it does not work
    #[arg(long)]
    backend: Option<BackendKind>,
    /// Where a check that `doctor` started leaves its finding. Libraries may write to both outputs.
    #[arg(long, hide = true, requires = "backend")]
    finding_file: Option<PathBuf>,
    #[command(flatten)]
    launch: LaunchFlags,
}

/// The library that was found, or why the backend does not work.
type Finding = Result<String, String>;

pub fn execute(flags: Flags) -> Result<u8> {
    if let Some(backend) = flags.backend {
        let finding: Finding = (backend.probe)().map_err(|error| error.to_string());
        match flags.finding_file {
            Some(path) => std::fs::write(&path, serde_json::json!(finding).to_string())
                .map_err(|error| Error::failure(format!("cannot write {}: {error}", path.display())))?,
            None => console::print(&format!("{}\n", finding.map_err(Error::failure)?))?,
        }
        return Ok(exit::DONE);
    }
    let checks: Vec<_> =
        BackendKind::all().map(|backend| std::thread::spawn(move || check_in_child(backend))).collect();
    let mut text = String::new();
    for (backend, check) in BackendKind::all().zip(checks) {
        let finding = check.join().unwrap_or_else(|_| Err("the check panicked".to_owned()));
        let (verdict, detail) = finding.map_or_else(|cause| ("missing", cause), |found| ("ok", found));
        text += &format!("{backend:<11} {verdict:<8} {}\n", detail.replace('\n', &format!("\n{:21}", "")));
    }
    let automatic =
        automatic_backend(None).map_or_else(|error| format!("backend auto fails: {error}"), |(_, note)| note);
    let launcher = launcher::describe(&flags.launch).unwrap_or_else(|error| error.to_string());
    console::print(&format!("{text}\n{automatic}\nlauncher: {}\n", launcher.trim_end()))?;
    Ok(exit::DONE)
}

/// Each check has a process of its own, because one library can keep another from loading, or crash.
fn check_in_child(backend: BackendKind) -> Finding {
    let check = || -> std::io::Result<Finding> {
        let file = tempfile::NamedTempFile::new()?;
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["doctor", "--backend", backend.name, "--finding-file"]).arg(file.path());
        let status = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status()?;
        Ok(serde_json::from_reader(file).unwrap_or_else(|_| Err(format!("the check ended with {status}"))))
    };
    check().unwrap_or_else(|error| Err(format!("cannot start the check: {error}")))
}
