//! The table of a launch, printed a row at a time as results finish.

use super::document::Document;
use super::facets::{Case, Facets};
use super::layout::ColumnFit;
use super::report;
use crate::io::{console, text};
use crate::model::{CaseResult, Latency, Mode, OverlapResult, Report, Subject, Timing};

/// The columns and their widths, which are fixed before anything is measured.
#[derive(Clone, Debug)]
pub struct LiveTable {
    facets: Facets,
    layout: ColumnFit,
    world_size: usize,
    width: Option<usize>,
    details: bool,
}

impl LiveTable {
    /// `planned` holds the results to come, with their settings and no figures.
    pub fn new(planned: &[CaseResult], world_size: usize) -> Self {
        Self::within(planned, world_size, console::width())
    }

    fn within(planned: &[CaseResult], world_size: usize, width: Option<usize>) -> Self {
        let widest: Vec<_> = planned.iter().map(|blank| with_wide_figures(blank, world_size)).collect();
        let cases: Vec<Case> = widest.iter().map(|result| (result, world_size)).collect();
        let facets = report::facets(&cases);
        let layout = ColumnFit::without_empty_columns(&report::results(&cases, &facets), width);
        Self { facets, layout, world_size, width, details: false }
    }

    /// Has the closing lines include the details.
    pub fn with_details(self, details: bool) -> Self {
        Self { details, ..self }
    }

    /// What goes above the heading once the first case has shown the path. The closing lines repeat it.
    pub fn slow_paths(report: &Report) -> String {
        let mut document = Document::default();
        document.lines(super::path::slow(&[report]));
        Some(document.text()).filter(|text| !text.is_empty()).map_or(String::new(), |text| text + "\n")
    }

    /// The lines above the first row.
    pub fn heading(&self, report: &Report) -> String {
        let mut document = Document::default();
        document.lines(report::introduction(report, &self.facets));
        format!("{}\n{}", document.text_within(self.width), self.layout.heading())
    }

    pub fn row(&self, result: &CaseResult) -> String {
        self.layout.rows(&report::results(&[(result, self.world_size)], &self.facets))
    }

    /// Everything below the last row.
    pub fn closing(&self, report: &Report) -> String {
        let cases: Vec<Case> = report.results.iter().map(|result| (result, self.world_size)).collect();
        let notes = match cases.is_empty() {
            true => Vec::new(),
            false => self.layout.left_out(&report::results(&cases, &self.facets)),
        };
        let mut page = report::closing(report, &self.facets);
        page.verdict.lines(report::verdict(report));
        let rest = page.into_document(self.details).text_within(self.width);
        let notes: String = notes.iter().map(|note| text::wrapped(note, "", self.width)).collect();
        if rest.is_empty() { notes } else { format!("{notes}\n{rest}") }
    }
}

/// Fills in the figures that the case will have, each as wide as it is likely to be.
fn with_wide_figures(blank: &CaseResult, world_size: usize) -> CaseResult {
    let us = Some(123_456.0).map(|us| if blank.bytes < 1 << 20 { 0.123 } else { us });
    let percentile = us.filter(|_| blank.timing != Some(Timing::Pipelined));
    let mut result = blank.clone();
    if blank.collective != Subject::Matmul {
        result.latency_us = Latency {
            p50: percentile,
            p95: percentile,
            p99: percentile,
            max: percentile,
            mean: us,
            ..Latency::default()
        };
    }
    if let Some(compute) = &mut result.compute {
        (compute.latency_us.mean, compute.gflop_per_s) = (us, us);
    }
    if blank.mode == Mode::Overlap {
        result.overlap = OverlapResult::new(0.123, 0.123, 0.123);
    }
    let moves_data = blank.bytes > 0 && world_size > 1 && blank.collective.collective().is_some();
    result.algbw_gb_per_s = moves_data.then_some(0.000_123);
    result.busbw_gb_per_s = result.algbw_gb_per_s;
    result.tokens_per_s = blank.tokens.map(|_| 123_456_789.0);
    result.messages_per_s = blank.window.map(|_| 123_456_789.0);
    if let Some(precision) = &mut result.precision {
        (precision.within_launch_percent, result.iterations) = (Some(10.0), Some(100_000));
    }
    result.largest_error = blank.tolerance.map(|_| 0.000_000_012_3);
    result.iterations.get_or_insert(100);
    result.algorithm.get_or_insert_with(|| "recursive-doubling".to_owned());
    result
}

#[cfg(test)]
mod tests {
    use unicode_width::UnicodeWidthStr;

    use super::*;
    use crate::model::{Collective, Status};

    #[test]
    fn rows_line_up_under_a_heading_that_was_printed_before_them() {
        let planned = [8, 1 << 30].map(|bytes| CaseResult::new("tcp", Collective::AllReduce.into(), bytes));
        let table = LiveTable::within(&planned, 2, Some(60));
        let mut report = Report { status: Status::Complete, ..Report::new("run", 2) };
        let heading = table.heading(&report).lines().last().unwrap().to_owned();
        assert!(heading.width() <= 60 && heading.ends_with("busbw GB/s"), "{heading}");
        for (mut result, us) in planned.into_iter().zip([0.5, 2.5e6]) {
            result.latency_us = Latency { p50: Some(us), ..Latency::mean_only(us) };
            result.derive_bandwidths(Collective::AllReduce, 2);
            result.warnings.push("a doubt".into());
            assert_eq!(table.row(&result).trim_end().width(), heading.width(), "{}", table.row(&result));
            report.results.push(result);
        }
        let closing = table.closing(&report);
        assert!(
            closing.starts_with("In every row: validated no") && closing.ends_with("Warnings\n  a doubt\n"),
            "{closing}"
        );
    }
}
