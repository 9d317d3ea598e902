//! What rank 0 shows while a run lasts: a status line on a terminal, and a soak run's intervals.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use crate::io::console;
use crate::io::status::StatusLine;
use crate::job::Session;
use crate::model::{CaseResult, Report, Result};

/// A run that ends sooner shows no status at all.
const REDRAW_AFTER: Duration = Duration::from_millis(500);
/// Where the status cannot be redrawn, it is a new line after a silence that doubles between these.
const SILENCES: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(300)];

/// Hears, on rank 0, how a run goes.
pub trait Listener: Send + Sync {
    /// `planned` holds the results to come, with their settings and no figures.
    fn begun(&self, report: Report, planned: &[CaseResult]) -> Result<()>;
    /// The report now has the path that the data took.
    fn found_path(&self, session: &Session);
    /// Returns whether the result was shown to the user.
    fn finished(&self, result: &CaseResult) -> Result<bool>;
    /// A soak run has recorded its figures so far.
    fn progressed(&self, session: &Session) -> Result<()>;
}

pub struct Monitor {
    pub listener: Option<Arc<dyn Listener>>,
    /// Whether standard output is free for interval lines, as it is beside a table.
    intervals_on_stdout: bool,
    /// The silence after which the status is next shown, if it is shown at all.
    silence: Option<Duration>,
    title: String,
    shown_at: Instant,
    status: StatusLine,
}

impl Monitor {
    /// Shows a status only on a terminal.
    pub fn new(intervals_on_stdout: bool) -> Self {
        let (silence, title) = (StatusLine::is_redrawn().then_some(REDRAW_AFTER), String::new());
        let (shown_at, status) = (Instant::now(), StatusLine::default());
        Self { listener: None, intervals_on_stdout, silence, title, shown_at, status }
    }

    /// Also shows a status in a log or under a launcher, where standard error is no terminal.
    pub fn with_status_lines(self) -> Self {
        Self { silence: self.silence.or(Some(SILENCES[0])), ..self }
    }

    pub fn begin_case(&mut self, index: usize, cases: usize, case: impl std::fmt::Display) {
        self.title = format!("[{}/{cases}] {case}", index + 1);
    }

    pub fn show_remaining(&mut self, remaining: Duration) {
        let Some(silence) = self.silence.as_mut().filter(|silence| self.shown_at.elapsed() >= **silence)
        else {
            return;
        };
        let remaining =
            humantime::format_duration(Duration::from_secs(remaining.as_secs().saturating_add(1)));
        self.status.show(&format!("{}: about {remaining} left in this case", self.title));
        if !StatusLine::is_redrawn() {
            *silence = SILENCES[1].min(*silence * 2);
        }
        self.shown_at = Instant::now();
    }

    pub fn clear(&mut self) {
        self.status.clear();
    }

    pub fn finished(&mut self, result: &CaseResult) -> Result<()> {
        if self.listener.as_ref().map_or(Ok(false), |listener| listener.finished(result))? {
            self.shown_at = Instant::now();
        }
        Ok(())
    }

    /// Prints the figures of one interval of a soak run.
    pub fn interval(&mut self, result: &CaseResult) -> Result<()> {
        self.clear();
        self.shown_at = Instant::now();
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
            ("sustained_busbw_gb_per_s", result.sustained_busbw_gb_per_s),
        ];
        line.extend(figures.iter().filter_map(|(name, figure)| Some(format!(" {name}={:.3}", (*figure)?))));
        if self.intervals_on_stdout {
            return console::print(&(line + "\n"));
        }
        console::tell(line);
        Ok(())
    }
}
