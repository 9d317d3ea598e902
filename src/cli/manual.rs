//! `collbench completions` and `collbench man`, both made from the flags' definitions.

use std::path::PathBuf;

use clap_complete::Shell;

use super::parser;
use crate::io::console;
use crate::io::files::cannot_write;
use crate::model::{Result, exit};

#[derive(Debug, clap::Args)]
pub struct CompletionsFlags {
    /// The shell to write for
    shell: Shell,
}

#[derive(Debug, clap::Args)]
pub struct ManFlags {
    /// Where to write a page for each command
    folder: PathBuf,
}

pub fn completions(flags: CompletionsFlags) -> Result<u8> {
    let mut script = Vec::new();
    clap_complete::generate(flags.shell, &mut parser(), "collbench", &mut script);
    console::print(&String::from_utf8_lossy(&script))?;
    Ok(exit::DONE)
}

pub fn man(ManFlags { folder }: ManFlags) -> Result<u8> {
    std::fs::create_dir_all(&folder)
        .and_then(|()| clap_mangen::generate_to(parser(), &folder))
        .map_err(|error| cannot_write(&folder, &error))?;
    Ok(exit::DONE)
}
