//! Puts the recorder where the dynamic loader can read it.

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{StatVfsMountFlags, statvfs};

use crate::model::{Error, Result, stable_hash};
use crate::sys::recorder::LIBRARY;
use crate::trace::recording::RECORDER_PREFIX;

/// The file stays, since every process that the program starts loads it too.
pub fn install(out: &Path) -> Result<PathBuf> {
    if LIBRARY.is_empty() {
        return Err(Error::usage("record needs a 64-bit, little-endian Linux with glibc"));
    }
    let cache = std::env::home_dir().map(|home| home.join(".cache/collbench"));
    let mut causes = Vec::new();
    for folder in [out].into_iter().chain(cache.as_deref()) {
        match install_in(folder) {
            Ok(file) => return Ok(file),
            Err(error) => causes.push(format!("{}: {error}", folder.display())),
        }
    }
    Err(Error::failure(format!(
        "cannot put the recorder in {}; choose another --out",
        causes.join(", nor in ")
    )))
}

fn install_in(folder: &Path) -> std::io::Result<PathBuf> {
    if folder.as_os_str().as_encoded_bytes().iter().any(|byte| b" :$".contains(byte)) {
        return Err(std::io::Error::other("LD_PRELOAD cannot name a path with a space, a colon or a $"));
    }
    std::fs::create_dir_all(folder)?;
    if statvfs(folder)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        return Err(std::io::Error::other("it is mounted noexec"));
    }
    let file = folder.join(format!("{RECORDER_PREFIX}{:016x}.so", stable_hash(LIBRARY.iter().copied())));
    if !file.exists() {
        let mut draft = tempfile::NamedTempFile::with_prefix_in(".collbench-", folder)?;
        draft.write_all(LIBRARY)?;
        draft.as_file().set_permissions(PermissionsExt::from_mode(0o644))?;
        // Another rank may have been quicker, and on a file server its copy must not be replaced while it is in use.
        let _ = draft.persist_noclobber(&file);
    }
    match std::fs::read(&file)? == LIBRARY {
        true => Ok(file),
        false => Err(std::io::Error::other(format!("{} has been changed", file.display()))),
    }
}

/// What the program's environment gets. The user's own values follow ours.
pub fn variables(library: &Path) -> [(&'static str, OsString); 2] {
    // AddressSanitizer would otherwise refuse to start behind another library.
    [("LD_PRELOAD", library.into()), ("ASAN_OPTIONS", "verify_asan_link_order=0".into())].map(
        |(name, mut value): (_, OsString)| {
            if let Some(own) = std::env::var_os(name).filter(|own| !own.is_empty()) {
                value.extend([":".into(), own]);
            }
            (name, value)
        },
    )
}
