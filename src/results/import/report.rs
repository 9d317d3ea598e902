//! collbench's own reports.

use serde::Deserialize;

use crate::model::{Error, REPORT_FORMAT, REPORT_VERSION, Report, Result};

/// serde_json's own limit, which it does not export.
const MAX_DEPTH: usize = 128;

/// The part of a report that every version keeps.
#[derive(Deserialize)]
struct Heading {
    format: String,
    version: u64,
}

/// Reads one report, several in a row, or an array of them. `None` if the text is something else.
pub fn parse(text: &str) -> Result<Option<Vec<Report>>> {
    let parsed: serde_json::Result<Vec<Report>> = if text.trim_start().starts_with('[') {
        serde_json::from_str(text)
    } else {
        serde_json::Deserializer::from_str(text).into_iter().collect()
    };
    match parsed {
        Ok(reports) if reports.is_empty() => Ok(None),
        Ok(reports) => reports.iter().try_for_each(check).map(|()| Some(reports)),
        Err(_) if !text.contains(&format!("\"{REPORT_FORMAT}\"")) => Ok(None),
        Err(error) => {
            // A later version may have changed the field that failed.
            if let Ok(heading) = serde_json::from_str::<Heading>(text) {
                check_heading(&heading.format, heading.version)?;
            }
            Err(json_error(&error))
        }
    }
}

pub fn json_error(error: &serde_json::Error) -> Error {
    Error::usage(if error.is_eof() {
        format!("the file is truncated: its JSON stops at line {}; copy or write it again", error.line())
    } else if error.to_string().starts_with("recursion limit") {
        format!("the JSON is nested too deeply at line {}: the limit is {MAX_DEPTH} levels", error.line())
    } else {
        format!("the JSON is damaged: {error}")
    })
}

fn check_heading(format: &str, version: u64) -> Result<()> {
    if format != REPORT_FORMAT {
        Err(Error::usage(format!("its format is {format:?}, not {REPORT_FORMAT:?}")))
    } else if version > u64::from(REPORT_VERSION) {
        Err(Error::usage(format!(
            "report version {version} is newer than this collbench reads (up to {REPORT_VERSION}); upgrade collbench"
        )))
    } else if version == 0 {
        Err(Error::usage("report version 0 does not exist; versions start at 1"))
    } else {
        Ok(())
    }
}

fn check(report: &Report) -> Result<()> {
    check_heading(&report.format, report.version.into())?;
    if report.world_size == 0 {
        return Err(Error::usage("the report is damaged: world_size is 0"));
    }
    for (index, result) in report.results.iter().enumerate() {
        let us = &result.latency_us;
        let times = [us.min, us.p50, us.p75, us.p95, us.p99, us.max, us.mean];
        let mut figures = times.into_iter().chain([result.algbw_gb_per_s, result.busbw_gb_per_s]).flatten();
        if let Some(figure) = figures.find(|&figure| figure < 0.0) {
            return Err(Error::usage(format!(
                "the report is damaged: results[{index}] has the negative figure {figure}"
            )));
        }
    }
    Ok(())
}
