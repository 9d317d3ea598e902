//! Where the results of one launch go: to the user as rows or as a whole, or back to a series.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use crate::experiment::spec::JobSettings;
use crate::io::{console, files, previous};
use crate::job::Session;
use crate::job::relay::Relay;
use crate::measure::{Listener, Monitor};
use crate::model::{CaseResult, Report, Result, lock};
use crate::results::render::{self, Format, LiveTable, Style};

pub struct Output {
    style: Style,
    file: Option<PathBuf>,
    relay: Option<&'static Relay>,
    /// Whether a table may be printed a row at a time.
    is_live: bool,
    rows: Mutex<Option<Rows>>,
}

struct Rows {
    table: LiveTable,
    heading: String,
    printed: usize,
}

impl Output {
    pub fn new(settings: &JobSettings, is_live: bool) -> Arc<Self> {
        let (style, file) = (settings.style(), settings.output.clone());
        let is_live = is_live && style.format == Format::Table && file.is_none();
        Arc::new(Self { style, file, relay: Relay::inherited(), is_live, rows: Mutex::default() })
    }

    /// On rank 0, fails now if the output could not be written, and starts a series' heartbeat.
    pub fn monitor(self: &Arc<Self>, session: &Session) -> Result<Monitor> {
        let mut monitor = Monitor::new(self.style.format == Format::Table || self.file.is_some());
        match (&self.relay, &self.file) {
            _ if session.place.rank > 0 => {}
            (Some(relay), _) => relay.start_heartbeat(session.progress.clone()),
            (None, file) => {
                file.as_deref().map_or(Ok(()), files::probe)?;
                monitor = monitor.with_status_lines();
            }
        }
        monitor.listener = Some(self.clone());
        Ok(monitor)
    }

    /// Prints whatever of the last report has not been printed.
    pub fn present(&self, report: &Report) -> Result<()> {
        if let Some(relay) = &self.relay {
            return relay.ended(report);
        }
        let rows = lock(&self.rows).take();
        if let Some(Rows { table, printed, .. }) = rows.filter(|rows| rows.printed > 0) {
            let rest: String = report.results.iter().skip(printed).map(|result| table.row(result)).collect();
            return console::print(&(rest + &table.closing(report)));
        }
        // With no figures, a table would only repeat the error.
        // `--output` is always rewritten, so that an old result is not taken for this one.
        let has_figures =
            !report.results.is_empty() || !report.unfinished.is_empty() || report.diagnosis.is_some();
        if !has_figures && self.style.format == Format::Table && self.file.is_none() {
            return Ok(());
        }
        if !report.is_whole() {
            self.file.as_deref().map_or(Ok(()), previous::keep)?;
        }
        files::write_or_print(self.file.as_deref(), &render::report(report, self.style))
    }
}

/// Rewrites a file for Prometheus with the report so far, so that it can be scraped during a long run.
pub fn keep_current(session: &Session, style: Style, file: Option<&Path>) -> Result<()> {
    let Some(file) = file.filter(|file| style.format == Format::Prometheus && !files::is_stream(file)) else {
        return Ok(());
    };
    session
        .read(|report| render::report(report, style))
        .map_or(Ok(()), |text| files::write(file, text.as_bytes()))
}

impl Listener for Output {
    fn progressed(&self, session: &Session) -> Result<()> {
        keep_current(session, self.style, self.file.as_deref().filter(|_| self.relay.is_none()))
    }

    fn begun(&self, report: Report, planned: &[CaseResult]) -> Result<()> {
        if let Some(relay) = &self.relay {
            return relay.begun(report);
        }
        // One result is best laid out once all of it is known.
        if self.is_live && planned.len() > 1 {
            let table = LiveTable::new(planned, report.world_size).with_details(self.style.details);
            *lock(&self.rows) = Some(Rows { heading: table.heading(&report), table, printed: 0 });
        }
        Ok(())
    }

    fn found_path(&self, session: &Session) {
        let slow = session.read(LiveTable::slow_paths).unwrap_or_default();
        if let Some(rows) = lock(&self.rows).as_mut().filter(|rows| rows.printed == 0) {
            rows.heading.insert_str(0, &slow);
        }
    }

    fn finished(&self, result: &CaseResult) -> Result<bool> {
        if let Some(relay) = &self.relay {
            return relay.result(result).map(|()| false);
        }
        let Some(rows) = &mut *lock(&self.rows) else {
            return Ok(false);
        };
        rows.printed += 1;
        console::print(&(std::mem::take(&mut rows.heading) + &rows.table.row(result))).map(|()| true)
    }
}
