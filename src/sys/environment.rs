//! Environment variables, and how they are changed without racing the C library's resolver.

use std::ffi::OsString;
use std::sync::{PoisonError, RwLock};

static READERS: RwLock<()> = RwLock::new(());

/// The value of a variable. An empty one counts as unset.
pub fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

/// The Python that runs the workers, and whose packages may hold NVIDIA's libraries.
pub fn python() -> OsString {
    variable("COLLBENCH_PYTHON").unwrap_or_else(|| "python3".into())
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
