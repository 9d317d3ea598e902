//! `collbench explain`: what is wrong in the files that people already have.

mod answer;
mod inputs;
mod job;
mod part;
mod recording;
mod runs;

use std::path::PathBuf;

use answer::Answer;
use inputs::Inputs;
use part::Known;

use crate::io::clashes::Files;
use crate::io::files;
use crate::model::{Result, parse_link_rate};
use crate::results::import::{self, Hints};
use crate::results::render::Style;

#[derive(Debug, clap::Args)]
#[command(after_help = "Exit codes: 0 no fault, 1 a fault, 4 wrong data, 2 nothing could be read.")]
pub struct Flags {
    /// Benchmarks' logs and reports, a job's log, traces, flight records or a recording, or folders of them
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// What one host can send over all its links together, as in 3200Gbit/s or 50GB/s
    #[arg(long, value_name = "RATE", value_parser = parse_link_rate)]
    link_rate: Option<f64>,
    /// Which host is in which rack: a host and a rack on each line, or Slurm's topology.conf
    #[arg(long, value_name = "FILE")]
    racks: Option<PathBuf>,
    #[command(flatten)]
    style: Style,
    /// Write to this file instead of printing, and replace it in one step
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    hints: Hints,
}

pub fn execute(flags: Flags) -> Result<u8> {
    let named = Files::default().reads("the input", &flags.paths).reads("--racks", &flags.racks);
    named.writes("--output", &flags.output).check()?;
    let racks = flags.racks.as_deref().map(runs::RackFile::read).transpose()?;
    let mut inputs = Inputs::read(&flags.paths, &flags.hints)?;
    // A page may quote a log, and is then an input too.
    Files::default().reads("the input", inputs.used()).writes("--output", &flags.output).check()?;
    let mut answer = Answer::new(inputs.folder.clone());
    let mut reports = Vec::new();
    if !inputs.job.is_empty() || !inputs.recording.is_empty() {
        // Only these need whole reports, which take far more memory than what the runs keep of them.
        let loaded =
            inputs.benchmarks.iter().filter_map(|file| import::load_file(file, &flags.hints).ok()?);
        reports.extend(loaded.flatten());
    }
    let known = Known { link_gb_per_s: flags.link_rate, reports: &reports };
    let kinds = [
        ("job", std::mem::take(&mut inputs.job), job::explain as fn(&[PathBuf], &Known) -> _),
        ("recording", std::mem::take(&mut inputs.recording), recording::explain),
    ];
    for (name, files, explain) in kinds.into_iter().filter(|(_, files, _)| !files.is_empty()) {
        match explain(&files, &known) {
            Ok(part) => answer.add(name, part),
            Err(error) => inputs.refused.push((files, error)),
        }
    }
    if !inputs.runs.is_empty() {
        let (runs, format) = (std::mem::take(&mut inputs.runs), flags.style.format);
        let (part, pair_maps) = runs::explain(runs, &inputs.folder, flags.link_rate, racks.as_ref(), format)?;
        answer.add("runs", part);
        answer.pair_maps = pair_maps;
    }
    let is_explained = answer.has_parts();
    answer.findings.extend(inputs.leftovers(is_explained)?);
    answer.findings.sort_by_key(|finding| finding.order());
    let code = answer.exit_code();
    files::write_or_print(flags.output.as_deref(), &answer.render(flags.style))?;
    Ok(code)
}
