//! `collbench gate`: the verdict for a CI job.

mod alternate;
mod shell;

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::experiment::spec::parse_duration;
use crate::model::{Error, KeyField, Result, exit};
use crate::results::analysis::gate::{Gate, Launch, Look, Metric, Rules};
use crate::results::console;
use crate::results::files::cannot_write;
use crate::results::import::{self, Hints};
use crate::results::render::gate::junit;
use crate::results::render::{self, Format};

const COMMANDS: &str = "Alternating two commands, which cancels drift";

#[derive(Debug, clap::Args)]
#[command(
    group = clap::ArgGroup::new("form").args(["baseline", "baseline_cmd"]).required(true),
    override_usage = "collbench gate [OPTIONS] --baseline-cmd <CMD> --candidate-cmd <CMD>\n       \
                      collbench gate [OPTIONS] --baseline <PATH>... --candidate <PATH>..."
)]
pub struct Flags {
    /// Reports, or folders of them, from before the change
    #[arg(long, value_name = "PATH", num_args = 1.., requires = "candidate")]
    baseline: Vec<PathBuf>,
    /// Reports, or folders of them, from after the change
    #[arg(long, value_name = "PATH", num_args = 1.., conflicts_with_all = ["baseline_cmd", "candidate_cmd"])]
    candidate: Vec<PathBuf>,
    /// p50, p75, p95, p99, mean, busbw or algbw. Results without percentiles give their mean for p50
    #[arg(long, default_value = "p50")]
    metric: Metric,
    /// The least change that matters
    #[arg(long, default_value = "5%", value_name = "PERCENT", value_parser = parse_threshold)]
    threshold: f64,
    /// Fail on inconclusive cases too
    #[arg(long)]
    strict: bool,
    /// Join cases that differ in these fields, such as backend or timing
    #[arg(long, value_name = "FIELD", value_delimiter = ',')]
    ignore: Vec<KeyField>,
    /// table, json, csv, markdown or html
    #[arg(long, default_value = "table")]
    format: Format,
    /// Also write the verdicts as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,

    /// A shell command that writes one report to {json}
    #[arg(long, value_name = "CMD", requires = "candidate_cmd", help_heading = COMMANDS)]
    baseline_cmd: Option<String>,
    /// The same for the candidate
    #[arg(long, value_name = "CMD", conflicts_with = "baseline", help_heading = COMMANDS)]
    candidate_cmd: Option<String>,
    /// The most pairs of launches; fewer run if every case is clear early
    #[arg(long, visible_alias = "max-pairs", default_value_t = 40, value_name = "N", help_heading = COMMANDS)]
    #[arg(conflicts_with = "baseline", value_parser = clap::value_parser!(u16).range(1..=10_000))]
    pairs: u16,
    /// The longest that one launch may take
    #[arg(long, default_value = "10m", value_name = "TIME", help_heading = COMMANDS)]
    #[arg(conflicts_with = "baseline", value_parser = parse_duration)]
    launch_timeout: Duration,
    /// Keep the reports in a new folder inside this one, which the host of rank 0 must see too
    #[arg(long, value_name = "FOLDER", conflicts_with = "baseline", help_heading = COMMANDS)]
    keep: Option<PathBuf>,

    #[command(flatten)]
    hints: Hints,
}

/// `5%` and `5` are both 0.05.
fn parse_threshold(text: &str) -> Result<f64, String> {
    let number = text.trim().trim_end_matches('%').trim_end();
    let percent = number.parse().ok().filter(|percent: &f64| (0.0..=1e6).contains(percent));
    let percent = percent.ok_or("give a percentage from 0 to 1000000, such as 5%")?;
    if 0.0 < percent && percent < 1.0 && !text.contains('%') {
        return Err(format!("it is ambiguous; write {}% or {percent}%", (percent * 1e8).round() / 1e6));
    }
    Ok(percent / 100.0)
}

/// The launches of both sides, and the look that is due at them.
struct Collected {
    baseline: Vec<Launch>,
    candidate: Vec<Launch>,
    look: Look,
}

pub fn execute(flags: Flags) -> Result<u8> {
    if flags.metric.is_bandwidth() && flags.threshold >= 1.0 {
        return Err(Error::usage("a bandwidth cannot fall by 100% or more; lower --threshold"));
    }
    // The file is opened first, so that a bad path costs no launches and an old file cannot pass for this gate's.
    let junit_file = flags.junit.as_deref().map(JunitFile::create).transpose()?;
    let outcome = judge(&flags, junit_file.as_ref());
    if let (Err(error), Some(file)) = (&outcome, &junit_file) {
        // The first error is the one to report.
        let _ = file.write(&junit::error(error));
    }
    outcome
}

fn judge(flags: &Flags, junit_file: Option<&JunitFile>) -> Result<u8> {
    let ignored = render::text::distinct(flags.ignore.iter().copied());
    // A median on one side is never set against a mean on the other.
    let by_mean = flags.metric == Metric::P50 && ignored.contains(&KeyField::Statistic);
    let metric = if by_mean { Metric::Mean } else { flags.metric };
    let rules = Rules { metric, threshold: flags.threshold, ignored, strict: flags.strict };
    let Collected { baseline, candidate, look } = match (&flags.baseline_cmd, &flags.candidate_cmd) {
        (Some(baseline), Some(candidate)) => {
            match alternate::collect([baseline, candidate], flags, &rules)? {
                alternate::Ending::Collected(collected) => collected,
                alternate::Ending::Interrupted { signal } => return Ok(128 + signal),
            }
        }
        _ => Collected {
            baseline: load(&flags.baseline, &flags.hints, None)?,
            candidate: load(&flags.candidate, &flags.hints, None)?,
            look: Look::Only,
        },
    };
    let gate = Gate::judge(&baseline, &candidate, &rules, look)?;
    if gate.lacks_launches() && !gate.is_broken() {
        return Err(too_few(&gate));
    }
    console::print(&render::gate::verdicts(&gate, flags.format))?;
    junit_file.map(|file| file.write(&junit::verdicts(&gate))).transpose()?;
    Ok(if gate.failed() { exit::CHECK_FAILED } else { exit::DONE })
}

fn load(paths: &[PathBuf], hints: &Hints, turn: Option<usize>) -> Result<Vec<Launch>> {
    let launches = import::load(paths, hints)?.into_iter().flat_map(|loaded| {
        let origin = loaded.path.display().to_string();
        loaded.reports.into_iter().map(move |mut report| {
            // Another tool's id is a hash of its output, which two launches that the gate started may share.
            report.launch_id.take_if(|_| turn.is_some() && report.source.is_some());
            Launch { report, origin: origin.clone(), turn }
        })
    });
    Ok(launches.collect())
}

fn too_few(gate: &Gate) -> Error {
    let [baseline, candidate] = gate.cases.iter().fold([0, 0], |[baseline, candidate], judged| {
        [baseline.max(judged.baseline.launches), candidate.max(judged.candidate.launches)]
    });
    let copies = if gate.copies > 0 { " (copies of a launch count once)" } else { "" };
    Error::usage(format!(
        "too few launches to reach a verdict: the baseline has {baseline} and the candidate {candidate}{copies}, \
         and at least {} are needed on each side; collect them with --repeat, or use --baseline-cmd",
        gate.launches_needed
    ))
}

struct JunitFile<'a> {
    path: &'a Path,
    file: File,
}

impl<'a> JunitFile<'a> {
    fn create(path: &'a Path) -> Result<Self> {
        let created =
            std::fs::create_dir_all(path.parent().unwrap_or(path)).and_then(|()| File::create(path));
        Ok(Self { path, file: created.map_err(|error| cannot_write(path, &error))? })
    }

    fn write(&self, xml: &str) -> Result<()> {
        (&self.file).write_all(xml.as_bytes()).map_err(|error| cannot_write(self.path, &error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_threshold_is_a_percentage_and_a_bare_fraction_is_refused() {
        assert_eq!(["5%", "5", " 0.5 %", "0"].map(parse_threshold), [Ok(0.05), Ok(0.05), Ok(0.005), Ok(0.0)]);
        assert_eq!(parse_threshold("0.07"), Err("it is ambiguous; write 7% or 0.07%".into()));
        assert!(["-5%", "nan", "", "x"].into_iter().all(|text| parse_threshold(text).is_err()));
    }
}
