//! The signals that end a command.

use std::sync::{Arc, OnceLock};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::model::{Error, Result};
use crate::sys::process::is_ignored;

/// Calls `handle` on a thread of its own for SIGINT, SIGTERM, SIGHUP and any `others`. A SIGHUP that
/// is being ignored, as under `nohup`, stays ignored.
pub fn watch(others: &[i32], handle: impl FnMut(i32) + Send + 'static) -> Result<()> {
    let hangup = Some(SIGHUP).filter(|&signal| !is_ignored(signal));
    let mut signals = Signals::new([SIGINT, SIGTERM].iter().chain(&hangup).chain(others))
        .map_err(|error| Error::failure(format!("cannot catch signals: {error}")))?;
    std::thread::spawn(move || signals.forever().for_each(handle));
    Ok(())
}

/// Keeps the first signal that asks this process to stop, for a command that checks between its waits.
pub fn record_first() -> Result<Arc<OnceLock<u8>>> {
    let signal = Arc::new(OnceLock::new());
    let caught = Arc::clone(&signal);
    watch(&[], move |number| _ = caught.set(number as u8)).map(|()| signal)
}

pub fn name(signal: i32) -> String {
    signal_hook::low_level::signal_name(signal).map_or_else(|| format!("signal {signal}"), str::to_owned)
}

/// Ends the job as SIGTERM would, with its report saved.
pub fn terminate_self() {
    let _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::TERM);
}
