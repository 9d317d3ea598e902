//! `collbench gate`: the verdict for a CI job.

mod alternate;
mod judge;
mod render;

use std::path::{Path, PathBuf};
use std::time::Duration;

use judge::{Gate, Look, Nightly};
use render::junit;

use crate::io::clashes::Files;
use crate::io::files;
use crate::io::previous::Previous;
use crate::io::time::Time;
use crate::io::{console, time};
use crate::model::{Error, Result, exit, parse_duration};
use crate::results::analysis::history::{FEWEST_NIGHTS, History};
use crate::results::analysis::series::Launch;
use crate::results::import::{self, Hints};
use crate::results::judging;
use crate::results::judging::{NightGap, RuleFlags};
use crate::results::render::Format;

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
    /// Fail on inconclusive cases too
    #[arg(long)]
    strict: bool,
    /// table, json, csv, markdown or html
    #[arg(long, default_value = "table", value_parser = Format::parse_general)]
    format: Format,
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
    #[arg(long, visible_alias = "max-pairs", default_value_t = 40, value_name = "N", help_heading = COMMANDS)]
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
    /// How many of the latest nights to learn from
    #[arg(long, default_value_t = 60, value_name = "N", help_heading = NIGHTLY)]
    #[arg(value_parser = clap::value_parser!(u16).range(FEWEST_NIGHTS as i64..))]
    nights: u16,
    /// Accept a known change: the date or time (UTC) of the first night that has it
    #[arg(long, value_name = "TIME", value_delimiter = ',', value_parser = time::parse, help_heading = NIGHTLY)]
    accept: Vec<Time>,
    #[command(flatten, next_help_heading = NIGHTLY)]
    gap: NightGap,

    #[command(flatten)]
    hints: Hints,
}

/// The launches of both sides, and the look that is due at them.
struct Collected {
    baseline: Vec<Launch>,
    candidate: Vec<Launch>,
    look: Look,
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
    let Collected { baseline, candidate, look } = match (&flags.baseline_cmd, &flags.candidate_cmd) {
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
            look: Look::Only,
        },
    };
    let mut gate = match flags.history.is_empty() {
        true => Gate::judge(&baseline, &candidate, &rules, look)?,
        false => {
            let history = History::new(&baseline, &candidate, flags.gap.night_gap);
            let nightly = nightly(flags, &history);
            Gate::against_history(history, &nightly, &rules)?
        }
    };
    gate.strict = flags.strict;
    if gate.lacks_evidence() && !gate.is_broken() {
        let too_short = |history| Error::usage(render::too_short(&gate, history));
        return Err(gate.history.as_ref().map_or_else(|| too_few(&gate), too_short));
    }
    console::print(&render::verdicts(&gate, flags.format))?;
    flags.junit.iter().try_for_each(|path| files::write(path, junit::verdicts(&gate).as_bytes()))?;
    Ok(if gate.failed() { exit::CHECK_FAILED } else { exit::DONE })
}

fn load(paths: &[PathBuf], hints: &Hints) -> Result<Vec<Launch>> {
    Ok(judging::launches(import::load(paths, hints)?, None))
}

/// An accepted time after tonight would let every night pass until then, so it does not count yet.
/// One long before tonight would do the same for as long as no night is stored.
fn nightly(flags: &Flags, history: &History) -> Nightly {
    let started = history.tonight.iter().filter_map(|launch| time::started(&launch.report)).max();
    let tonight = started.unwrap_or_else(|| std::time::SystemTime::now().into());
    let (accepted, later): (Vec<Time>, _) = flags.accept.iter().partition(|&&time| time <= tonight);
    for time in later {
        let [time, tonight] = [time, tonight].map(time::rfc3339);
        console::tell(format_args!("--accept {time} has no effect yet: the candidate started at {tonight}"));
    }
    let accepted_since = tonight - history.accepted_span();
    let is_unused = |time: Time| history.launches.last().is_some_and(|last| last.started < time);
    for &time in accepted.iter().filter(|&&time| time < accepted_since && is_unused(time)) {
        let [time, tonight] = [time, tonight].map(time::rfc3339);
        console::tell(format_args!(
            "--accept {time} is too old to cover a candidate of {tonight}, and the history has no complete \
             night since, so the earlier nights are the baseline; store each night's reports in the history"
        ));
    }
    Nightly { recent_nights: flags.nights.into(), accepted, accepted_since }
}

fn too_few(gate: &Gate) -> Error {
    let [baseline, candidate] = gate.cases.iter().fold([0, 0], |[baseline, candidate], judged| {
        [baseline.max(judged.sides.baseline.launches()), candidate.max(judged.sides.candidate.launches())]
    });
    let copies = if gate.copies > 0 { " (copies of a launch count once)" } else { "" };
    Error::usage(format!(
        "too few launches to reach a verdict: the baseline has {baseline} and the candidate {candidate}{copies}, \
         and at least {} are needed on each side; collect them with --repeat, or use --baseline-cmd. \
         To judge few launches against earlier nights, use --history",
        gate.needed
    ))
}
