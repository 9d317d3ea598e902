//! What each kind of input is given, and what it gives back.

use serde_json::Value;

use crate::model::{Finding, Report};
use crate::results::render::document::Document;

/// What is known of the cluster besides the files that a kind of input has claimed.
pub struct Known<'a> {
    /// `--link-rate`: what one host can send, in GB/s.
    pub link_gb_per_s: Option<f64>,
    /// The benchmark runs among the inputs: our reports and other tools' logs.
    pub reports: &'a [Report],
}

/// What one kind of input says. The command sorts and prints the findings, and takes its exit code from them.
#[derive(Default)]
pub struct Part {
    /// One sentence, which opens the page. The command puts `FAIL: ` or `OK: ` before it.
    pub verdict: String,
    pub findings: Vec<Finding>,
    /// What to try next, one line each.
    pub next: Vec<String>,
    /// The one table, and the charts that HTML shows.
    pub table: Document,
    /// What `--details` adds.
    pub details: Document,
    /// The figures, which `--format json` gives under the name of the kind of input.
    pub json: Value,
}
