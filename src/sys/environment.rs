//! Environment variables, and how they are changed without racing the C library's resolver.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{PoisonError, RwLock};

static READERS: RwLock<()> = RwLock::new(());

/// The value of a variable. An empty one counts as unset.
pub fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

/// The folders of a variable such as `PATH`.
pub fn folders(name: &str) -> Vec<PathBuf> {
    variable(name).map(|list| std::env::split_paths(&list).collect()).unwrap_or_default()
}

/// The virtual or conda environment that collbench is installed in. Its libraries are the ones to
/// measure even when it is not activated, as it seldom is on the other hosts of a job.
pub fn own_prefix() -> Option<PathBuf> {
    let prefix = std::env::current_exe().ok()?.parent()?.parent()?.to_owned();
    ["pyvenv.cfg", "conda-meta"].iter().any(|mark| prefix.join(mark).exists()).then_some(prefix)
}

/// The Python that runs the workers, and whose packages may hold NVIDIA's libraries.
pub fn python() -> OsString {
    let own = || own_prefix().map(|prefix| prefix.join("bin/python3")).filter(|file| file.exists());
    variable("COLLBENCH_PYTHON").or_else(|| own().map(Into::into)).unwrap_or_else(|| "python3".into())
}

/// The MPI launcher of collbench's own environment, or else the one on `PATH`.
pub fn mpirun() -> Option<PathBuf> {
    let first_in = |folders: Vec<PathBuf>| {
        let files = |name| folders.iter().map(move |folder| folder.join(name));
        ["mpirun", "mpiexec"].into_iter().flat_map(files).find(|file| file.is_file())
    };
    own_prefix().and_then(|prefix| first_in(vec![prefix.join("bin")])).or_else(|| first_in(folders("PATH")))
}

/// Runs C code that reads the environment without Rust's lock, as a lookup of a host name does.
/// Any thread other than the one that opens the backends must do so through this function.
pub fn while_unchanged<T>(read: impl FnOnce() -> T) -> T {
    let _reading = READERS.read().unwrap_or_else(PoisonError::into_inner);
    read()
}

/// Sets a variable that the user has not set, and returns the setting in force. It always waits for
/// the readers, because the library that is about to start will set variables of its own.
pub(super) fn set_default(name: &str, value: &str) -> String {
    let _writing = READERS.write().unwrap_or_else(PoisonError::into_inner);
    if std::env::var_os(name).is_none() {
        // SAFETY: our other threads read the environment through `std::env`, which locks, or inside
        // `while_unchanged`. Backends are opened one at a time, so an open library's threads are idle.
        unsafe { std::env::set_var(name, value) };
    }
    format!("{name}={}", std::env::var_os(name).unwrap_or_default().display())
}

/// Sets a variable for a library that is about to start, whatever the user has set.
pub fn set(name: &str, value: &str) {
    let _writing = READERS.write().unwrap_or_else(PoisonError::into_inner);
    // SAFETY: as in `set_default`.
    unsafe { std::env::set_var(name, value) };
}

#[test]
fn a_change_waits_for_a_lookup() {
    let writer = while_unchanged(|| {
        let writer = std::thread::spawn(|| set_default("PATH", ""));
        std::thread::sleep(std::time::Duration::from_millis(20));
        assert!(!writer.is_finished());
        writer
    });
    assert_ne!(writer.join().unwrap(), "PATH=");
}
