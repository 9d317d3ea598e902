//! `collbench gate`: the verdict for a CI job.

mod alternate;
mod judge;
mod render;

use std::path::{Path, PathBuf};
use std::time::Duration;

use judge::{Accept, Gate, Nightly, Outcome, Test};
use render::junit;

use crate::io::clashes::Files;
use crate::io::files;
use crate::io::previous::Previous;
use crate::io::{console, text, time};
use crate::model::{Result, parse_duration, parse_percent};
use crate::results::analysis::history::{FEWEST_NIGHTS, History};
use crate::results::analysis::series::SavedLaunch;
use crate::results::import::{self, Hints};
use crate::results::judging;
use crate::results::judging::{NightGap, RuleFlags};
use crate::results::render::{Format, Style};

const COMMANDS: &str = "Alternating two commands, which cancels drift";
const NIGHTLY: &str = "Against earlier nights";

#[derive(Debug, clap::Args)]
#[command(
    group = clap::ArgGroup::new("form").args(["baseline", "baseline_cmd", "history"]).required(true),
    group = clap::ArgGroup::new("nightly").args(["nights", "accept", "night_gap"]).multiple(true)
        .conflicts_with_all(["baseline", "baseline_cmd"]),
    override_usage = "collbench gate [OPTIONS] --baseline-cmd <CMD> --candidate-cmd <CMD>\n       \
                      collbench gate [OPTIONS] --baseline <PATH>... --candidate <PATH>...\n       \
                      collbench gate [OPTIONS] --history <PATH>... --candidate <PATH>..."
)]
pub struct Flags {
    /// Reports, or folders of them, from before the change
    #[arg(long, value_name = "PATH", num_args = 1.., requires = "candidate")]
    baseline: Vec<PathBuf>,
    /// Reports, or folders of them, from after the change
    #[arg(long, value_name = "PATH", num_args = 1.., conflicts_with_all = ["baseline_cmd", "candidate_cmd"])]
    candidate: Vec<PathBuf>,
    #[command(flatten)]
    rules: RuleFlags,
    /// How much the host's own speed may differ between two batches that did not alternate
    #[arg(long, default_value = "25%", value_name = "PERCENT", conflicts_with_all = ["baseline_cmd", "history"])]
    #[arg(value_parser = |text: &str| parse_percent(text, 0.0..=1e6).map(|percent| percent / 100.0))]
    drift: f64,
    /// Fail on undecided cases too
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    style: Style,
    /// Also write the verdicts as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,

    /// A shell command that writes one report to {json}
    #[arg(long, value_name = "CMD", requires = "candidate_cmd", help_heading = COMMANDS)]
    baseline_cmd: Option<String>,
    /// The same for the candidate
    #[arg(long, value_name = "CMD", conflicts_with_all = ["baseline", "history"], help_heading = COMMANDS)]
    candidate_cmd: Option<String>,
    /// The most pairs of launches; fewer run if every case is clear early
    #[arg(long, default_value_t = 40, value_name = "N", help_heading = COMMANDS)]
    #[arg(conflicts_with_all = ["baseline", "history"], value_parser = clap::value_parser!(u16).range(1..=10_000))]
    pairs: u16,
    /// The longest that one launch may take
    #[arg(long, default_value = "10m", value_name = "TIME", help_heading = COMMANDS)]
    #[arg(conflicts_with_all = ["baseline", "history"], value_parser = parse_duration)]
    launch_timeout: Duration,
    /// Keep the reports in a new folder inside this one, which the host of rank 0 must see too
    #[arg(long, value_name = "FOLDER", conflicts_with_all = ["baseline", "history"], help_heading = COMMANDS)]
    keep: Option<PathBuf>,

    /// Earlier nights' reports, or folders of them with their subfolders. They may include the candidate
    #[arg(long, value_name = "PATH", num_args = 1.., requires = "candidate", help_heading = NIGHTLY)]
    history: Vec<PathBuf>,
    /// How many of the latest nights show how much nights differ
    #[arg(long, default_value_t = 60, value_name = "N", help_heading = NIGHTLY)]
    #[arg(value_parser = clap::value_parser!(u16).range(FEWEST_NIGHTS as i64..))]
    nights: u16,
    /// Accept a known change: the date or time (UTC) of the first night that has it. To cover only some cases or
    /// slowdowns, add their names or the largest, as in 2026-03-01/all_reduce/64M/30%
    #[arg(long, value_name = "TIME[/CASE]", value_delimiter = ',', help_heading = NIGHTLY)]
    accept: Vec<Accept>,
    #[command(flatten, next_help_heading = NIGHTLY)]
    gap: NightGap,

    #[command(flatten)]
    hints: Hints,
}

/// The launches of both sides, and the test that is due at them.
struct Collected {
    baseline: Vec<SavedLaunch>,
    candidate: Vec<SavedLaunch>,
    test: Test,
}

pub fn execute(flags: Flags) -> Result<u8> {
    let files = Files::default().reads("--baseline", &flags.baseline).reads("--candidate", &flags.candidate);
    files.reads("--history", &flags.history).writes("--junit", &flags.junit).check()?;
    // A bad path must cost no launches, and an old file must not pass for this gate's.
    let previous = flags.junit.as_deref().map(prepare_junit).transpose()?.flatten();
    let outcome = judge(&flags);
    if let (Err(error), Some(path)) = (&outcome, &flags.junit) {
        // The first error is the one to report.
        let _ = files::write(path, junit::error(error).as_bytes());
    }
    let has_verdicts = outcome.as_ref().is_ok_and(|&code| code < 128);
    previous.into_iter().for_each(if has_verdicts { Previous::discard } else { Previous::announce });
    outcome
}

fn prepare_junit(path: &Path) -> Result<Option<Previous>> {
    files::create_folder(path.parent().unwrap_or(path))?;
    files::probe(path).and_then(|()| Previous::set_aside(path))
}

fn judge(flags: &Flags) -> Result<u8> {
    let rules = flags.rules.rules()?;
    let Collected { baseline, candidate, test } = match (&flags.baseline_cmd, &flags.candidate_cmd) {
        (Some(baseline), Some(candidate)) => {
            match alternate::collect([baseline, candidate], flags, &rules)? {
                alternate::Ending::Collected(collected) => collected,
                alternate::Ending::Interrupted { code } => return Ok(code),
            }
        }
        _ => Collected {
            baseline: match flags.history.is_empty() {
                true => load(&flags.baseline, &flags.hints)?,
                false => judging::launches(import::load_history(&flags.history, &flags.hints)?, None),
            },
            candidate: load(&flags.candidate, &flags.hints)?,
            test: Test::Only,
        },
    };
    let mut gate = match flags.history.is_empty() {
        true => Gate::judge([&baseline, &candidate], &rules, test, flags.drift)?,
        false => {
            let history = History::new(&baseline, &candidate, flags.gap.night_gap);
            let nightly = nightly(flags, &history);
            let gate = Gate::against_history(history, &nightly, &rules)?;
            warn_of_unused(&nightly.accepted, &gate);
            gate
        }
    };
    gate.strict = flags.strict;
    console::print(&render::verdicts(&gate, flags.style))?;
    // These formats are sent to a file, and a job's log must still say why the job failed.
    if gate.outcome() != Outcome::Passed && flags.style.format != Format::Table {
        console::tell(text::plain(&render::headline(&gate)));
    }
    flags.junit.iter().try_for_each(|path| files::write(path, junit::verdicts(&gate).as_bytes()))?;
    Ok(gate.outcome().exit_code())
}

fn load(paths: &[PathBuf], hints: &Hints) -> Result<Vec<SavedLaunch>> {
    Ok(judging::launches(import::load(paths, hints)?, None))
}

/// An accepted time after tonight would let every night pass until then, so it does not count yet.
/// One long before tonight would do the same for as long as no night is stored.
fn nightly(flags: &Flags, history: &History) -> Nightly {
    let started = history.tonight.iter().filter_map(|launch| time::started(&launch.report)).max();
    let tonight = started.unwrap_or_else(|| std::time::SystemTime::now().into());
    let accepted_since = tonight - history.accepted_span();
    for Accept { text, time, .. } in &flags.accept {
        let is_unused = history.launches.last().is_some_and(|last| last.started < *time);
        let (text, started) = (text::plain(text), time::rfc3339(tonight));
        if *time > tonight {
            console::tell(format_args!(
                "--accept {text} has no effect yet: the candidate started at {started}"
            ));
        } else if *time < accepted_since && is_unused {
            console::tell(format_args!(
                "--accept {text} was ignored: it is too old, and no night since is stored. \
                 Add each night's reports to the history"
            ));
        }
    }
    let mut accepted = Vec::from_iter(flags.accept.iter().filter(|each| each.time <= tonight).cloned());
    accepted.sort_by_key(|accept| accept.time);
    Nightly { recent_nights: flags.nights.into(), accepted, accepted_since }
}

fn warn_of_unused(accepted: &[Accept], gate: &Gate) {
    let cases =
        || gate.cases.iter().map(|case| &case.sides).chain(gate.unjudged.iter().map(|(_, sides)| sides));
    for accept in accepted.iter().filter(|accept| !cases().any(|sides| accept.names(sides))) {
        console::tell(format_args!("--accept {} names no case of the history", text::plain(&accept.text)));
    }
}
