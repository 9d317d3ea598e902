//! Reads collbench's reports, and turns other tools' output into reports.

mod foreign;
mod history;
mod migrations;
pub mod nccl_log;
mod report;

use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

pub use foreign::cause::is_echo;
pub use foreign::path::of_job;
pub use history::{files_below, load_history};

use crate::io::files::{CUT_SHORT, cannot_read, read_start, read_text};
use crate::io::time::Time;
use crate::io::{console, previous, secrets, text, time};
use crate::model::{Collective, DType, Error, Fault, Phase, REPORT_FORMAT, Report, Result, Status, grouped};
use crate::results::analysis::compare::Input;
use crate::results::render::faults::few;

const LARGEST_LOG_BYTES: u64 = 256 << 20;
/// `--samples` can make a report far larger than any log.
pub const LARGEST_REPORT_BYTES: u64 = 4 << 30;
const EMPTY: &str = "the file is empty";
const UNRECOGNISED: &str = "not a collbench report, nor output of nccl-tests, rccl-tests, OSU, IMB, PARAM, FB5, \
    ucc_perftest, MSCCL++ or all_reduce_bench";

/// What a foreign file may omit. Whatever the file does state wins.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "For other tools' files that do not say")]
pub struct Hints {
    /// The collective that was measured
    #[arg(long, value_name = "NAME")]
    pub collective: Option<Collective>,
    /// The number of ranks
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub world_size: Option<u32>,
    /// The element type
    #[arg(long, value_name = "TYPE")]
    pub dtype: Option<DType>,
    /// The backend that PARAM or the FB5 driver used, or rccl for a bare table of rccl-tests
    #[arg(long, value_name = "NAME")]
    pub backend: Option<String>,
    /// The messages in flight in a bandwidth test, if that was not the tool's default
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub window: Option<u32>,
    /// Whether a run that cannot be converted in full gives a report all the same, with a finding that says
    /// what it lacks. Such a report is not fit to be saved or compared.
    #[arg(skip)]
    pub keeps_every_run: bool,
}

/// The reports that one PATH argument holds: a report, a folder of them, or another tool's output.
pub struct Loaded {
    pub path: PathBuf,
    pub reports: Vec<Report>,
}

/// One `Loaded` for each path, with at least one report. A folder is read without its subfolders.
pub fn load(paths: &[PathBuf], hints: &Hints) -> Result<Vec<Loaded>> {
    load_from(paths, hints, |folder| {
        Ok(visible_entries(folder)?.into_iter().filter(|path| path.is_file()).collect())
    })
}

/// This also gives one `Loaded` for each subfolder that holds reports.
pub fn load_trees(paths: &[PathBuf], hints: &Hints) -> Result<Vec<Loaded>> {
    load_from(paths, hints, |folder| files_below(folder, &mut HashSet::new()))
}

fn load_from(
    paths: &[PathBuf],
    hints: &Hints,
    files_in: fn(&Path) -> Result<Vec<PathBuf>>,
) -> Result<Vec<Loaded>> {
    let (mut loaded, mut unknown) = (Vec::new(), Vec::new());
    for path in paths {
        if !path.is_dir() {
            let is_empty = || path.metadata().is_ok_and(|file| file.is_file() && file.len() == 0);
            let unknown =
                || Error::usage(if is_empty() { EMPTY } else { UNRECOGNISED }).context(path.display());
            let reports = match load_file(path, hints)? {
                Some(reports) => reports,
                None => vec![job_log(path, hints)?.ok_or_else(unknown)?],
            };
            loaded.push(Loaded { path: path.clone(), reports });
            continue;
        }
        let mut found = Vec::new();
        for file in files_in(path)? {
            let folder = file.parent().unwrap_or(path).to_owned();
            match load_file(&file, hints)? {
                Some(reports) => found.extend(reports.into_iter().map(|report| (folder.clone(), report))),
                None => unknown.push(file.display().to_string()),
            }
        }
        if found.is_empty() {
            let folder = path.display();
            return Err(Error::usage(format!(
                "{folder} holds no reports or logs; write some with --json {folder}"
            )));
        }
        loaded.extend(grouped(found).into_iter().map(|(path, reports)| Loaded { path, reports }));
    }
    pass_over(&unknown);
    Ok(loaded)
}

fn pass_over(files: &[String]) {
    if !files.is_empty() {
        console::tell(text::plain(&format!("passing over {}: {UNRECOGNISED}", few(files.iter().cloned()))));
    }
}

/// A folder's files and subfolders in name order. Hidden ones include reports that are still being written.
fn visible_entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = folder.read_dir().and_then(|entries| entries.collect::<std::io::Result<Vec<_>>>());
    let entries = entries.map_err(|error| cannot_read(folder, &error))?.into_iter();
    let visible = entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let mut paths: Vec<_> =
        visible.map(|entry| entry.path()).filter(|path| !previous::is_previous(path)).collect();
    paths.sort();
    Ok(paths)
}

/// Gives a time to a report that has none. An imported id is only a hash of the log, and the time
/// shows that two equal logs are different launches.
pub fn set_start(report: &mut Report, started: Time) {
    report.started_at = Some(time::rfc3339(started));
    if let Some(id) = report.launch_id.as_mut().filter(|_| report.source.is_some()) {
        *id += &format!("-{}", started.timestamp());
    }
}

/// Whether the file is too large for a log, and names our format in its first lines as a report does.
fn is_large_report(path: &Path) -> bool {
    let mut start = [0; 256];
    path.metadata().is_ok_and(|file| file.len() > LARGEST_LOG_BYTES)
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && String::from_utf8_lossy(&start).contains(REPORT_FORMAT)
}

/// A report with no results, for a job's log that shows NCCL's path. Folders are not searched for
/// these, since a launch that measured nothing must not count in a comparison or a history.
pub fn job_log(path: &Path, hints: &Hints) -> Result<Option<Report>> {
    let text = if path.is_file() { read_text(path, LARGEST_LOG_BYTES)? } else { String::new() };
    let Some(report) = foreign::path::of_job(&text) else { return Ok(None) };
    let file = path.display().to_string();
    let world_size =
        Some(report.world_size).filter(|&ranks| ranks > 0).or(hints.world_size.map(|ranks| ranks as usize));
    let world_size = world_size
        .ok_or_else(|| Error::usage(format!("{file} does not say how many ranks ran; give --world-size")))?;
    Ok(Some(Report { file: Some(file), world_size, ..report }))
}

/// Why a program died, if a file that holds no benchmark's table says so.
pub fn failure(path: &Path) -> Result<Option<Fault>> {
    let fault = foreign::failure(&read_text(path, LARGEST_LOG_BYTES)?);
    Ok(fault.map(|fault| Fault { cause: secrets::hide(&fault.cause), ..fault }))
}

/// `None` if the file is in no format that we know.
pub fn load_file(path: &Path, hints: &Hints) -> Result<Option<Vec<Report>>> {
    let (text, cut) =
        read_start(path, if is_large_report(path) { LARGEST_REPORT_BYTES } else { LARGEST_LOG_BYTES })?;
    let named_json = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
    let parsed = match parse(&text, &path.file_name().unwrap_or_default().to_string_lossy(), hints) {
        Ok(None) if named_json && text.trim().is_empty() => Err(Error::usage(EMPTY)),
        // It may be a report that was cut off before its format field.
        Ok(None) if named_json => serde_json::from_str::<serde_json::Value>(&text)
            .map(|_| None)
            .map_err(|error| report::json_error(&error)),
        parsed => parsed,
    };
    let mut reports = match (parsed, cut) {
        // What is left may show wrong data, but is no finished run.
        (Ok(Some(mut reports)), Some(_)) => {
            if let Some(last) = reports.last_mut() {
                let cause = last
                    .fault
                    .as_ref()
                    .map_or(CUT_SHORT.to_owned(), |own| format!("{}, and {CUT_SHORT}", own.cause));
                let fault =
                    last.fault.take().unwrap_or(Fault::unattributed(Phase::Measure, None, String::new()));
                (last.status, last.fault) = (Status::Failed, Some(Fault { cause, ..fault }));
            }
            Some(reports)
        }
        (_, Some(error)) => return Err(error),
        (parsed, None) => parsed.map_err(|error| error.context(path.display()))?,
    };
    reports.iter_mut().flatten().for_each(|report| report.file = Some(path.display().to_string()));
    Ok(reports)
}

/// `None` if the text is in no format that we know. The file's name may say what its text does not.
pub fn parse(text: &str, file_name: &str, hints: &Hints) -> Result<Option<Vec<Report>>> {
    let mut reports = match report::parse(text)? {
        None => foreign::parse(text, file_name, hints)?,
        reports => reports,
    };
    reports.iter_mut().flatten().for_each(secrets::hide_in);
    Ok(reports)
}

pub fn inputs(loaded: &[Loaded]) -> Vec<Input<'_>> {
    loaded
        .iter()
        .map(|each| Input { path: each.path.display().to_string(), reports: &each.reports })
        .collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Every fixture, and one of our own reports, cut into words with the spaces kept.
    fn seeds() -> Vec<Vec<String>> {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/import");
        let files =
            folder.read_dir().unwrap().map(|entry| std::fs::read_to_string(entry.unwrap().path()).unwrap());
        let mut texts: Vec<_> = files.collect();
        texts.sort();
        texts.push(serde_json::to_string_pretty(&parse(&texts[0], "", &hints(3)).unwrap()).unwrap());
        texts.iter().map(|text| text.split_inclusive([' ', '\n']).map(str::to_owned).collect()).collect()
    }

    fn hints(world_size: u32) -> Hints {
        let collective = world_size.is_multiple_of(2).then_some(Collective::AllToAll);
        Hints { collective, world_size: Some(world_size).filter(|&size| size > 1), ..Hints::default() }
    }

    const HOSTILE: &[&str] = &[
        "",
        "\n",
        "0 ",
        "-1 ",
        "nan ",
        "inf ",
        "1e308 ",
        "1e-320 ",
        "18446744073709551615 ",
        "18446744073709551615, ",
        "é",
        "[",
        "\u{1b}",
        "# ",
        "time ",
        " NCCL ",
        "<stdout>:",
        "null, ",
    ];

    #[test]
    fn no_damage_makes_a_parser_panic_or_write_an_unreadable_report() {
        let seeds = seeds();
        let config = ProptestConfig {
            cases: 2000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        };
        let edits =
            prop::collection::vec((any::<prop::sample::Index>(), prop::sample::select(HOSTILE)), 0..12);
        proptest!(config, |(seed in 0..seeds.len(), edits in edits, kept in 0.0..3.0, ranks in 1..5u32)| {
            let mut words: Vec<&str> = seeds[seed].iter().map(String::as_str).filter(|&word| word != " ").collect();
            for (place, word) in edits {
                *place.get_mut(&mut words) = word;
            }
            let text = words.concat();
            let text = &text[..text.floor_char_boundary((text.len() as f64 * kept) as usize)];
            if let Ok(Some(reports)) = parse(text, "", &hints(ranks)) {
                let saved = serde_json::to_string(&reports).unwrap();
                prop_assert_eq!(report::parse(&saved), Ok(Some(reports)));
            }
        });
    }
}
