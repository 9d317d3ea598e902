//! `collbench record`. It becomes the program, so signals, descriptors and the exit code are the program's own.

mod preload;
mod program;
mod watch;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use crate::io::files;
use crate::model::{Error, Result};
use crate::sys::process::host_name;
use crate::sys::recorder::layout::VARIABLE;

const AFTER_HELP: &str = "\
Example:
  mpirun -np 6 collbench record --out job/ -- pw.x -in scf.in
  collbench explain job/

It exits as the program does. `replay` and `tune --workload` read the folder too.";

#[derive(Debug, clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Flags {
    /// The folder that gets a file for each rank. It replaces an earlier recording there
    #[arg(long, value_name = "FOLDER")]
    out: PathBuf,
    /// The process that `record` has become
    #[arg(long, hide = true)]
    watch: Option<i32>,
    /// A dynamically linked MPI program, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    program: Vec<OsString>,
}

pub fn execute(Flags { out, watch, program }: Flags) -> Result<u8> {
    let folder = std::path::absolute(&out).map_err(|error| files::cannot_write(&out, &error))?;
    let process = watch.unwrap_or(std::process::id() as i32);
    let (marker, name) = (folder.join(format!(".starting-{}-{process}", host_name())), &program[0]);
    if watch.is_some() {
        return watch::until_mpi_starts(process, &marker, name);
    }
    let file = program::find(name)?;
    files::create_folder(&folder)?;
    let library = preload::install(&folder)?;
    files::write(&marker, &[])?;
    let error = watch::start(process, &folder, name).err().unwrap_or_else(|| {
        let mut command = Command::new(file);
        command.arg0(name).args(&program[1..]).env(OsStr::from_bytes(VARIABLE.to_bytes()), &marker);
        command.envs(preload::variables(&library)).exec()
    });
    let _ = std::fs::remove_file(marker);
    Err(Error::usage(format!("cannot run {}: {error}", name.display())))
}
