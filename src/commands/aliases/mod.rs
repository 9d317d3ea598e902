//! `collbench aliases`: nccl-tests' program names, as links to this binary.

use std::path::PathBuf;

use crate::io::{console, files, text};
use crate::model::{Error, Result, exit};

const PROGRAMS: &[&str] = &[
    "all_gather",
    "all_reduce",
    "alltoall",
    "alltoallv",
    "broadcast",
    "gather",
    "hypercube",
    "reduce",
    "reduce_scatter",
    "scatter",
    "sendrecv",
];

#[derive(Debug, clap::Args)]
pub struct Flags {
    /// Where to put all_reduce_perf and the others; nothing in it is overwritten
    folder: PathBuf,
}

pub fn execute(Flags { folder }: Flags) -> Result<u8> {
    let binary = std::env::current_exe()
        .map_err(|error| Error::failure(format!("cannot find collbench's own file: {error}")))?;
    let links = PROGRAMS.iter().map(|program| folder.join(format!("{program}_perf")));
    let missing = Vec::from_iter(links.filter(|link| !files::is_same(link, &binary)));
    let taken = Vec::from_iter(missing.iter().filter(|link| link.symlink_metadata().is_ok()));
    if !taken.is_empty() {
        let taken = text::list(taken.iter().map(|link| link.display()));
        return Err(Error::usage(format!("{taken} would be overwritten; choose another folder")));
    }
    files::create_folder(&folder)?;
    for link in &missing {
        std::os::unix::fs::symlink(&binary, link).map_err(|error| files::cannot_write(link, &error))?;
    }
    let folder = folder.display();
    console::print(&format!("{folder} has nccl-tests' program names. Put it on the PATH to use them.\n"))?;
    Ok(exit::DONE)
}
