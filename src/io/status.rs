//! The line that says what is being done: redrawn on a terminal, and elsewhere printed each time.

use std::io::{IsTerminal, Write};

use super::{console, secrets, text};

#[derive(Default)]
pub struct StatusLine {
    drawn: String,
}

impl StatusLine {
    pub fn is_redrawn() -> bool {
        std::io::stderr().is_terminal()
    }

    pub fn show(&mut self, status: &str) {
        let status = secrets::hide(&text::plain(status));
        if !Self::is_redrawn() {
            console::tell(status);
        } else if status != self.drawn {
            replace_last_line(&status);
            self.drawn = status;
        }
    }

    pub fn clear(&mut self) {
        if !std::mem::take(&mut self.drawn).is_empty() {
            replace_last_line("");
        }
    }
}

/// The text is cut to fit, since a line that wraps cannot be replaced.
fn replace_last_line(text: &str) {
    let width = terminal_size::terminal_size_of(std::io::stderr()).map_or(80, |(width, _)| width.0.into());
    let fitting: String = text.chars().take(usize::saturating_sub(width, 1)).collect();
    let _ = std::io::stderr().write_all(format!("\r\x1b[K{fitting}").as_bytes());
}
