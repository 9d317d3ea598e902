//! `collbench compare`: backends, runs or other tools' results side by side.

use std::path::PathBuf;

use crate::backend::BackendKind;
use crate::io::console;
use crate::model::{Error, KeyField, Result, exit, parse_link_rate};
use crate::results::analysis::compare::{Comparison, Reference, kept_apart};
use crate::results::render::Format;
use crate::results::{import, render};

#[derive(Debug, clap::Args)]
pub struct Flags {
    /// One run each: a report, a folder of its launches, or another tool's output
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// table, json, csv, markdown or html
    #[arg(long, default_value = "table", value_parser = Format::parse_general)]
    format: Format,
    /// Join cases that differ in these fields, such as dtype or world_size; `statistic` compares means
    #[arg(long, value_name = "FIELD", value_delimiter = ',')]
    ignore: Vec<KeyField>,
    /// Show speeds as a percentage of this backend or column [default: shm, else tcp]
    #[arg(long, value_name = "NAME")]
    reference: Option<String>,
    /// Show bus bandwidths as a percentage of this rate, such as 100Gbit or 12.5GB/s
    #[arg(long, value_name = "RATE", value_parser = parse_link_rate, conflicts_with = "reference")]
    link_rate: Option<f64>,
    #[command(flatten)]
    hints: import::Hints,
}

pub fn execute(flags: Flags) -> Result<u8> {
    let loaded = import::load(&flags.paths, &flags.hints)?;
    let mut comparison = Comparison::new(&import::inputs(&loaded), &flags.ignore);
    if comparison.rows.is_empty() {
        let reasons = render::variants_without_results(&comparison).join("\n");
        return Err(Error::usage(format!("these reports hold no results to compare\n{reasons}")));
    }
    let chosen = flags.reference.map(Reference::Column).or(flags.link_rate.map(Reference::LinkGbPerS));
    let references = BackendKind::references();
    comparison.measure_against(chosen, &references)?;
    if flags.format == Format::Csv {
        // CSV has no place for remarks.
        render::variants_without_results(&comparison).iter().for_each(console::tell);
        if !kept_apart(&comparison).is_empty() {
            console::tell("some cases are unlike and were kept apart; --format table says how they differ");
        }
    }
    console::print(&render::comparison(&comparison, flags.format))?;
    Ok(exit::DONE)
}
