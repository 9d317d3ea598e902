//! `collbench show`: prints saved reports again.

use std::path::PathBuf;

use crate::io::clashes::Files;
use crate::io::{console, files, previous};
use crate::model::{Report, Result, exit};
use crate::results::render::Style;
use crate::results::{import, render};

#[derive(Debug, clap::Args)]
#[command(mut_arg("format", Style::with_dashboards))]
pub struct Flags {
    /// A report, a folder of reports, or another tool's output
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    style: Style,
    /// Write to this file instead of printing, and replace it in one step
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    hints: import::Hints,
}

pub fn execute(flags: Flags) -> Result<u8> {
    Files::default().reads("the input", &flags.paths).writes("--output", &flags.output).check()?;
    let loaded = import::load_trees(&flags.paths, &flags.hints)?;
    let inputs = import::inputs(&loaded);
    render::unsaid_faults(&inputs, flags.style.format).iter().for_each(console::tell);
    if !loaded.iter().flat_map(|each| &each.reports).any(Report::is_whole) {
        flags.output.as_deref().map_or(Ok(()), previous::keep)?;
    }
    files::write_or_print(flags.output.as_deref(), &render::reports(&inputs, flags.style))?;
    Ok(exit::DONE)
}
