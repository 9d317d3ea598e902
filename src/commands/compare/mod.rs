//! `collbench compare`: backends, runs or other tools' results side by side.

use std::path::PathBuf;

use crate::backend::BackendKind;
use crate::io::console;
use crate::model::{Error, KeyField, Result, exit};
use crate::results::analysis::compare::{Comparison, Reference, kept_apart};
use crate::results::render::{Format, Style};
use crate::results::{import, render};

#[derive(Debug, clap::Args)]
pub struct Flags {
    /// One run each: a report, a folder of its launches, or another tool's output. Each subfolder is a run too
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    style: Style,
    /// Join cases that differ in these fields, such as dtype or world_size; `statistic` compares means
    #[arg(long, value_name = "FIELD", value_delimiter = ',')]
    ignore: Vec<KeyField>,
    /// Show speeds as a percentage of this backend or column [default: shm, else tcp]
    #[arg(long, value_name = "NAME")]
    reference: Option<String>,
    /// Show bus bandwidths as a percentage of this rate, such as 100Gbit or 12.5GB/s
    #[arg(long, value_name = "RATE", value_parser = Reference::parse_link_rate, conflicts_with = "reference")]
    link_rate: Option<Reference>,
    #[command(flatten)]
    hints: import::Hints,
}

pub fn execute(flags: Flags) -> Result<u8> {
    let loaded = import::load_trees(&flags.paths, &flags.hints)?;
    let inputs = import::inputs(&loaded);
    let mut comparison = Comparison::new(&inputs, &flags.ignore);
    let has_wrong_data = comparison.reports.iter().any(|report| !report.wrong_data.is_empty());
    if !comparison.rows.is_empty() {
        let chosen = flags.reference.map(Reference::Column).or(flags.link_rate);
        comparison.measure_against(chosen, &BackendKind::references())?;
    } else if !has_wrong_data {
        let reasons = render::variants_without_results(&comparison).join("\n");
        return Err(Error::usage(format!("these reports hold no results to compare\n{reasons}")));
    }
    render::unsaid_faults(&inputs, flags.style.format).iter().for_each(console::tell);
    if flags.style.format == Format::Csv && !kept_apart(&comparison).is_empty() {
        console::tell("some cases are unlike and were kept apart; --format table says how they differ");
    }
    console::print(&render::comparison(&comparison, flags.style))?;
    Ok(if has_wrong_data { exit::WRONG_DATA } else { exit::DONE })
}
