//! A process that says so if the program ends unseen. It is no child of the program, and ends once MPI has started.

use std::ffi::OsStr;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use procfs::process::Process;

use crate::io::files;
use crate::model::{Error, Result, exit};
use crate::sys::process::unix_ms;
use crate::trace::recording::{UNSEEN, UNSEEN_FILE};

const PERIOD: Duration = Duration::from_millis(50);

pub fn start(process: i32, folder: &Path, name: &OsStr) -> std::io::Result<()> {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", "\"$@\" &", "sh"]).arg(std::env::current_exe()?);
    shell.args(["record", "--watch", &process.to_string(), "--out"]).arg(folder).arg("--").arg(name);
    shell.stdin(Stdio::null()).stdout(Stdio::null()).status().map(drop)
}

/// The recorder removes `marker`.
pub fn until_mpi_starts(process: i32, marker: &Path, name: &OsStr) -> Result<u8> {
    let started_ns = (unix_ms() * 1e6) as u64;
    // A launcher may wait for this process's output to end before it collects the program.
    let is_running =
        || Process::new(process).and_then(|found| found.stat()).is_ok_and(|stat| stat.state != 'Z');
    while marker.exists() && is_running() {
        std::thread::sleep(PERIOD);
    }
    if std::fs::remove_file(marker).is_err() {
        return Ok(exit::DONE);
    }
    files::write(&marker.with_file_name(UNSEEN_FILE), started_ns.to_string().as_bytes())?;
    Err(Error::usage(format!("nothing was recorded of {}: {UNSEEN}", name.display())))
}
