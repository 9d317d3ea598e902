//! `collbench import`: another tool's output as a report.

use std::path::{Path, PathBuf};

use crate::io::clashes::Files;
use crate::io::time::Time;
use crate::io::{console, files, previous, secrets, text, time};
use crate::model::{Error, Report, Result, exit};
use crate::results::import::{self, Hints};
use crate::results::render;
use crate::results::render::Style;

#[derive(Debug, clap::Args)]
#[command(mut_arg("format", Style::with_dashboards))]
pub struct Flags {
    /// Output of nccl-tests (text or JSON), OSU, IMB, PARAM or the FB5 driver, or a folder of such files
    file: PathBuf,
    /// Where to write the report. Several runs of one case, or several world sizes, need a folder
    #[arg(long, value_name = "PATH")]
    json: Option<PathBuf>,
    /// Names the run's column in a comparison
    #[arg(long)]
    label: Option<String>,
    /// When the run started, if the file does not say: a date or a time, in UTC unless it has an offset
    #[arg(long, value_name = "TIME", value_parser = time::parse)]
    started_at: Option<Time>,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    hints: Hints,
}

pub fn execute(flags: Flags) -> Result<u8> {
    Files::default().reads("the input", [&flags.file]).writes("--json", &flags.json).check()?;
    let mut loaded = import::load_trees(std::slice::from_ref(&flags.file), &flags.hints)?;
    let reports = || loaded.iter().flat_map(|each| &each.reports);
    let is_job_log = |report: &crate::model::Report| {
        report.fault.is_none() && !report.backends.is_empty() && report.source.is_some()
    };
    if reports()
        .all(|report| report.results.is_empty() && report.wrong_data.is_empty() && !is_job_log(report))
    {
        let fault = reports().find_map(|report| report.fault.as_ref());
        let cause = text::optional(fault.map(|fault| format!("; its run failed: {}", fault.cause)));
        return Err(Error::usage(text::plain(&format!("{} holds no results{cause}", flags.file.display()))));
    }
    for report in loaded.iter_mut().flat_map(|each| &mut each.reports) {
        report.label = flags.label.as_deref().map(secrets::hide).or(report.label.take());
        match (flags.started_at, time::started(report)) {
            (Some(given), None) => import::set_start(report, given),
            (Some(given), Some(stated)) if given != stated => {
                let stated = time::rfc3339(stated);
                console::tell(format_args!("--started-at was not used, because the file says {stated}"));
            }
            _ => {}
        }
    }
    if let Some(path) = &flags.json {
        save(&Vec::from_iter(loaded.iter().flat_map(|each| &each.reports)), path, &flags.file)?;
    }
    let inputs = import::inputs(&loaded);
    render::unsaid_faults(&inputs, flags.style.format).iter().for_each(console::tell);
    console::print(&render::reports(&inputs, flags.style))?;
    Ok(exit::DONE)
}

fn save(reports: &[&Report], path: &Path, input: &Path) -> Result<()> {
    let is_folder = files::is_folder(path);
    if reports.len() > 1 && !is_folder {
        return Err(Error::usage(format!(
            "{} holds {} separate runs, each with its own report; give --json a folder, ending in /",
            input.display(),
            reports.len()
        )));
    }
    files::create_folder(if is_folder { path } else { path.parent().unwrap_or(path) })?;
    reports.iter().try_for_each(|report| {
        // It keeps the name of its log, by which a later fault is found again.
        let stem =
            report.file.as_ref().map_or(input, Path::new).file_stem().unwrap_or_default().to_string_lossy();
        let numbered =
            (1..).map(|number| path.join(format!("{}-{number:03}.json", stem.trim_start_matches('.'))));
        let mut unused = numbered.filter(|file| file.symlink_metadata().is_err());
        let file = is_folder.then(|| unused.next()).flatten().unwrap_or_else(|| path.to_owned());
        if !report.is_whole() {
            previous::keep(&file)?;
        }
        files::write(&file, render::json(report).as_bytes())
    })
}
