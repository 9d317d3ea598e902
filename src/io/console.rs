//! Standard output and error, without the panic that `println!` gives when one is closed.

use std::io::{ErrorKind, Write};

use super::secrets;
use crate::model::{Error, Result};

/// Prints results. A reader that has gone, as with `| head`, is not an error.
pub fn print(text: &str) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Error::failure(format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

/// The width that tables must fit: `COLUMNS`, or else the terminal's. A pipe or a file has none.
pub fn width() -> Option<usize> {
    let asked = std::env::var("COLUMNS").ok().and_then(|columns| columns.trim().parse().ok());
    let terminal = || terminal_size::terminal_size_of(std::io::stdout()).map(|(width, _)| width.0.into());
    asked.filter(|&columns| columns > 0).or_else(terminal)
}

/// Prints a message in one write, so that the lines of several ranks do not interleave.
pub fn tell(message: impl std::fmt::Display) {
    let _ = std::io::stderr().write_all(secrets::hide(&format!("collbench: {message}\n")).as_bytes());
}
