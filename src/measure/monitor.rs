//! What rank 0 shows while a run lasts: a status line on a terminal, and a soak run's intervals.

use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant, SystemTime};

use crate::model::{CaseResult, Result};
use crate::results::console;

/// A run that ends sooner shows no status at all.
const REDRAW_AFTER: Duration = Duration::from_millis(500);

pub struct Monitor {
    on_terminal: bool,
    /// Whether standard output is free for interval lines, as it is beside a table.
    intervals_on_stdout: bool,
    title: String,
    drawn_at: Instant,
    is_drawn: bool,
}

impl Monitor {
    pub fn new(intervals_on_stdout: bool) -> Self {
        let on_terminal = std::io::stderr().is_terminal();
        Self {
            on_terminal,
            intervals_on_stdout,
            title: String::new(),
            drawn_at: Instant::now(),
            is_drawn: false,
        }
    }

    pub fn begin_case(&mut self, index: usize, cases: usize, case: impl std::fmt::Display) {
        self.title = format!("[{}/{cases}] {case}", index + 1);
    }

    pub fn show_remaining(&mut self, remaining: Duration) {
        if self.on_terminal && self.drawn_at.elapsed() >= REDRAW_AFTER {
            let remaining =
                humantime::format_duration(Duration::from_secs(remaining.as_secs().saturating_add(1)));
            let _ = write!(std::io::stderr(), "\r\x1b[K{}: about {remaining} left in this case", self.title);
            (self.drawn_at, self.is_drawn) = (Instant::now(), true);
        }
    }

    pub fn clear(&mut self) {
        if std::mem::take(&mut self.is_drawn) {
            let _ = write!(std::io::stderr(), "\r\x1b[K");
        }
    }

    /// Prints the figures of one interval of a soak run.
    pub fn interval(&mut self, result: &CaseResult) -> Result<()> {
        self.clear();
        let now = humantime::format_rfc3339_seconds(SystemTime::now());
        let mut line = format!("{now} {} {} bytes={}", result.backend, result.collective, result.bytes);
        line += &format!(" iterations={}", result.iterations.unwrap_or(0));
        let latency = &result.latency_us;
        let figures = [
            ("p50_us", latency.p50),
            ("p99_us", latency.p99),
            ("max_us", latency.max),
            ("mean_us", latency.mean),
            ("busbw_gb_per_s", result.busbw_gb_per_s),
        ];
        line.extend(figures.iter().filter_map(|(name, figure)| Some(format!(" {name}={:.3}", (*figure)?))));
        if self.intervals_on_stdout {
            return console::print(&(line + "\n"));
        }
        console::tell(line);
        Ok(())
    }
}
