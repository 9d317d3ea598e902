//! The convention of Ray's release tests: metrics in the file that TEST_OUTPUT_JSON names.

use std::io::Write;
use std::path::PathBuf;
use std::time::Instant;

use serde_json::{Map, Value, json};

use crate::io::console;
use crate::model::{CaseResult, Error, KeyField, Report, Result, Status};
use crate::results::render::Format;

pub struct ReleaseTest {
    path: PathBuf,
    started: Instant,
}

impl ReleaseTest {
    pub fn from_environment() -> Result<Option<Self>> {
        let Some(path) = std::env::var_os("TEST_OUTPUT_JSON").filter(|path| !path.is_empty()) else {
            return Ok(None);
        };
        let test = Self { path: path.into(), started: Instant::now() };
        // A bad path is reported now rather than after the run.
        let folder = test.path.parent().filter(|folder| !folder.as_os_str().is_empty());
        if test.path.is_dir() || folder.is_some_and(|folder| !folder.is_dir()) {
            return Err(test.unwritable("it must be a file in an existing folder"));
        }
        Ok(Some(test))
    }

    fn unwritable(&self, cause: impl std::fmt::Display) -> Error {
        Error::failure(format!("cannot write TEST_OUTPUT_JSON, {}: {cause}", self.path.display()))
    }

    pub fn conclude(&self, report: &Report, format: Format) -> Result<()> {
        let passed = report.status == Status::Complete && report.limit_failures.is_empty();
        let mut summary = Map::new();
        summary.insert("time_taken".to_owned(), json!(self.started.elapsed().as_secs_f64()));
        summary.insert("success".to_owned(), json!(u8::from(passed)));
        summary.insert("perf_metrics".to_owned(), report.results.iter().flat_map(metrics).collect());
        let text = format!("{:#}\n", Value::Object(summary));
        std::fs::write(&self.path, text).map_err(|error| self.unwritable(error))?;
        match (passed, format) {
            (true, Format::Table) => console::print("PASSED.\n")?,
            (true, _) => drop(std::io::stderr().write_all(b"PASSED.\n")),
            (false, _) => {}
        }
        Ok(())
    }
}

fn metrics(result: &CaseResult) -> Vec<Value> {
    use KeyField::{Backend, Bytes, Collective, Dtype, Op, Placement, Root};
    let parts = [Backend, Collective, Bytes, Dtype, Op, Placement, Root].map(|field| field.of(result, 0));
    let case = parts.into_iter().flatten().collect::<Vec<_>>().join("_");
    let statistic = if result.latency_us.p50.is_some() { "p50_us" } else { "mean_us" };
    let figures = [
        (statistic, result.latency_us.typical(), "LATENCY"),
        ("busbw_gb_per_s", result.busbw_gb_per_s, "THROUGHPUT"),
        ("gflop_per_s", result.compute.as_ref().and_then(|compute| compute.gflop_per_s), "THROUGHPUT"),
    ];
    let metric = |(name, value, kind): (&str, Option<f64>, &str)| {
        Some(json!({
            "perf_metric_name": format!("{case}_{name}"),
            "perf_metric_value": value?,
            "perf_metric_type": kind,
        }))
    };
    figures.into_iter().filter_map(metric).collect()
}
