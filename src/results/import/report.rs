//! collbench's own reports.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::migrations::MIGRATIONS;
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
///
/// Sound reports of this version are read in one pass. Any other text is read again, and its
/// versions decide before any other field does, since another version may have changed that field.
pub fn parse(text: &str) -> Result<Option<Vec<Report>>> {
    let is_current = |report: &Report| report.format == REPORT_FORMAT && report.version == REPORT_VERSION;
    let reports = match objects::<Report>(text) {
        Ok(reports) if reports.iter().all(is_current) => reports,
        Err(_) if !text.contains(&format!("\"{REPORT_FORMAT}\"")) => return Ok(None),
        as_current => {
            let headings = objects::<Heading>(text).unwrap_or_default();
            headings.iter().try_for_each(Heading::check)?;
            let is_older = headings.iter().any(|heading| heading.version < REPORT_VERSION.into());
            if is_older { migrate(text, &headings) } else { as_current }
                .map_err(|error| json_error(&error))?
        }
    };
    reports.iter().try_for_each(check)?;
    Ok(Some(reports).filter(|reports| !reports.is_empty()))
}

pub fn objects<T: DeserializeOwned>(text: &str) -> serde_json::Result<Vec<T>> {
    match text.trim_start().starts_with('[') {
        true => serde_json::from_str(text),
        false => serde_json::Deserializer::from_str(text).into_iter().collect(),
    }
}

fn migrate(text: &str, headings: &[Heading]) -> serde_json::Result<Vec<Report>> {
    let upgrade = |(mut report, heading): (Value, &Heading)| {
        if report.is_object() {
            MIGRATIONS[heading.version as usize - 1..]
                .iter()
                .copied()
                .flatten()
                .for_each(|step| step(&mut report));
        }
        Ok(Report { version: REPORT_VERSION, ..serde_json::from_value(report)? })
    };
    objects(text)?.into_iter().zip(headings).map(upgrade).collect()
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

impl Heading {
    fn check(&self) -> Result<()> {
        Err(Error::usage(match self.version {
            _ if self.format != REPORT_FORMAT => {
                format!("its format is {:?}, not {REPORT_FORMAT:?}", self.format)
            }
            0 => "report version 0 does not exist; versions start at 1".to_owned(),
            version if version > REPORT_VERSION.into() => format!(
                "report version {version} is newer than this collbench reads (up to {REPORT_VERSION}); upgrade collbench"
            ),
            _ => return Ok(()),
        }))
    }
}

fn check(report: &Report) -> Result<()> {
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

#[test]
fn a_newer_version_is_named_whatever_became_of_its_fields() {
    let current = serde_json::to_string(&Report::new("run", 2)).unwrap();
    let newer = r#"{"results": "moved", "format": "collbench-report", "version": 3}"#;
    for text in [newer.to_owned(), format!("{current}\n{newer}"), format!("[{current}, {newer}]")] {
        assert!(parse(&text).unwrap_err().message.contains("version 3 is newer"), "{text}");
    }
}
