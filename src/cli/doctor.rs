//! `collbench doctor`.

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
    #[command(flatten)]
    launch: LaunchFlags,
}

pub fn execute(flags: Flags) -> Result<u8> {
    if let Some(backend) = flags.backend {
        console::print(&format!("{}\n", (backend.probe)()?))?;
        return Ok(exit::DONE);
    }
    let findings: Vec<_> = std::thread::scope(|scope| {
        let probes: Vec<_> =
            BackendKind::all().map(|backend| scope.spawn(move || probe_apart(backend))).collect();
        let panicked = |_| Err(Error::failure("the check panicked"));
        probes.into_iter().map(|probe| probe.join().unwrap_or_else(panicked)).collect()
    });
    let mut text = String::new();
    for (backend, finding) in BackendKind::all().zip(findings) {
        let (verdict, detail) =
            finding.map_or_else(|error| ("missing", error.to_string()), |found| ("ok", found));
        text += &format!("{backend:<11} {verdict:<8} {}\n", detail.replace('\n', &format!("\n{:21}", "")));
    }
    let automatic =
        automatic_backend(None).map_or_else(|error| format!("backend auto fails: {error}"), |(_, note)| note);
    let launcher = launcher::describe(&flags.launch).unwrap_or_else(|error| error.to_string());
    console::print(&format!("{text}\n{automatic}\nlauncher: {}\n", launcher.trim_end()))?;
    Ok(exit::DONE)
}

/// In a process of its own, because one library can keep another from loading, or crash.
fn probe_apart(backend: BackendKind) -> Result<String> {
    let output = std::env::current_exe()
        .and_then(|binary| {
            Command::new(binary).args(["doctor", "--backend", backend.name]).stdin(Stdio::null()).output()
        })
        .map_err(|error| Error::failure(format!("cannot start the check: {error}")))?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned());
    }
    let stderr = String::from_utf8_lossy(&output.stderr);
    Err(Error::failure(match stderr.rsplit_once("collbench: error: ") {
        Some((_, cause)) => cause.trim().to_owned(),
        None => format!("the check ended with {}", output.status),
    }))
}
