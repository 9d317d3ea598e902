//! `collbench show`: prints saved reports again.

use std::path::PathBuf;

use crate::io::clashes::Files;
use crate::io::console;
use crate::model::{Result, exit};
use crate::results::render::Format;
use crate::results::{import, render};

#[derive(Debug, clap::Args)]
pub struct Flags {
    /// A report, a folder of reports, or another tool's output
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// table, json, csv, markdown, html, prometheus or benchmark-action
    #[arg(long, default_value = "table")]
    format: Format,
    /// Write to this file instead of printing, and replace it in one step
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    hints: import::Hints,
}

pub fn execute(flags: Flags) -> Result<u8> {
    Files::default().reads("the input", &flags.paths).writes("--output", &flags.output).check()?;
    let loaded = import::load(&flags.paths, &flags.hints)?;
    console::print_to(flags.output.as_deref(), &render::reports(&import::inputs(&loaded), flags.format))?;
    Ok(exit::DONE)
}
