//! Finds the program's file, and refuses one that no library can be preloaded into.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};

use crate::model::{Error, Result};

pub fn find(name: &OsStr) -> Result<PathBuf> {
    let refuse = |why: &str| Err(Error::usage(format!("cannot record {}: {why}", name.display())));
    let path = std::env::var_os("PATH").filter(|_| !name.as_encoded_bytes().contains(&b'/'));
    // mpirun also looks in the working folder.
    let folders = path.iter().flat_map(std::env::split_paths).chain([".".into()]);
    let is_program = |file: &PathBuf| file.is_file() && access(file, Access::EXEC_OK).is_ok();
    let Some(file) = folders.map(|folder| folder.join(name)).find(is_program) else {
        return refuse("there is no such program on PATH or in this folder");
    };
    let own = [rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw()];
    let changes_owner = |found: std::fs::Metadata| {
        found.mode() & libc::S_ISUID != 0 && found.uid() != own[0]
            || found.mode() & libc::S_ISGID != 0 && found.gid() != own[1]
    };
    if is_static(&file) == Some(true) {
        refuse(
            "it is statically linked, so its MPI calls cannot be seen; link it dynamically, or give tune its calls with --workload",
        )
    } else if file.metadata().is_ok_and(changes_owner) {
        refuse("it runs as another user or group, so no library can be preloaded; record a copy of it")
    } else {
        Ok(file)
    }
}

/// Whether a 64-bit ELF file names no dynamic loader. It is `None` for any other file.
fn is_static(path: &Path) -> Option<bool> {
    let file = File::open(path).ok()?;
    let number = |offset: u64, bytes: usize| {
        let mut word = [0; 8];
        file.read_exact_at(&mut word[..bytes], offset).ok().map(|()| u64::from_le_bytes(word))
    };
    (number(0, 6)? == u64::from_le_bytes(*b"\x7fELF\x02\x01\0\0")).then_some(())?;
    let (table, entry_bytes, entries) = (number(32, 8)?, number(54, 2)?, number(56, 2)?);
    Some(
        (0..entries).all(|entry| {
            number(table.saturating_add(entry * entry_bytes), 4) != Some(libc::PT_INTERP.into())
        }),
    )
}
