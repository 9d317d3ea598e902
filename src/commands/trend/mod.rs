//! `collbench trend`: each case over time, and when it changed.

mod render;

use std::path::PathBuf;

use crate::io::console;
use crate::model::{Error, Result, exit};
use crate::results::analysis::history::{History, Trend};
use crate::results::import::{self, Hints};
use crate::results::judging;
use crate::results::judging::{NightGap, RuleFlags};
use crate::results::render::Style;

#[derive(Debug, clap::Args)]
pub struct Flags {
    /// The history: reports and other tools' logs, or folders of them with their subfolders
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    rules: RuleFlags,
    #[command(flatten)]
    nights: NightGap,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    hints: Hints,
}

pub fn execute(flags: Flags) -> Result<u8> {
    let rules = flags.rules.rules()?;
    let launches = judging::launches(import::load_history(&flags.paths, &flags.hints)?, None);
    if launches.is_empty() {
        let path = flags.paths[0].display();
        return Err(Error::usage(format!("{path} holds no reports; write some with --json {path}")));
    }
    let trend = Trend::new(History::new(&launches, &[], flags.nights.night_gap), &rules)?;
    console::print(&render::render(&trend, flags.style))?;
    Ok(exit::DONE)
}
