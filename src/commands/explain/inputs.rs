//! Walks the folders, and sorts their files by the kind of input that each is.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use flate2::read::MultiGzDecoder;
use itertools::Itertools;

use super::{job, recording};
use crate::io::files::{GZIP_MAGIC, cannot_read};
use crate::io::parallel::in_parallel;
use crate::io::text;
use crate::model::{Error, Fault, Finding, FindingKind, REPORT_FORMAT, Report, Result, Severity, Status};
use crate::results::analysis::runs::Run;
use crate::results::import::{self, Hints};

const HEAD_BYTES: u64 = 1 << 20;
/// A file with one of these endings was meant to hold a program's output, unlike a script that quotes an error.
const LOG_ENDINGS: &[&str] = &["log", "out", "err", "txt", "stdout", "stderr", "output", "dat"];
const PACKED_ENDINGS: &[&str] = &[".zip", ".xz", ".bz2", ".zst", ".7z", ".lz4"];
const KNOWN: &str = "explain reads collbench's reports and recordings, the output of nccl-tests, rccl-tests, OSU, IMB, \
    PARAM, FB5, ucc_perftest, MSCCL++ and all_reduce_bench, and a job's log, traces and flight records";

enum Content {
    Runs(Vec<Run>),
    Job,
    Recording,
    /// A log with no table, which ends in an error.
    Crash(Fault),
    EmptyLog,
    Archive,
    Unknown,
}

#[derive(Default)]
pub struct Inputs {
    /// The folder that holds all the files.
    pub folder: PathBuf,
    pub runs: Vec<Run>,
    /// The files that the runs are from.
    pub benchmarks: Vec<PathBuf>,
    pub job: Vec<PathBuf>,
    pub recording: Vec<PathBuf>,
    pub refused: Vec<(Vec<PathBuf>, Error)>,
    empty: Vec<PathBuf>,
    archives: Vec<PathBuf>,
    /// Each with whether the user named it.
    unknown: Vec<(PathBuf, bool)>,
}

impl Inputs {
    pub fn read(paths: &[PathBuf], hints: &Hints) -> Result<Self> {
        let (mut files, mut visited) = (Vec::new(), HashSet::new());
        for path in paths {
            match path.metadata().map_err(|error| cannot_read(path, &error))?.is_dir() {
                true => files.extend(import::files_below(path, &mut visited)?),
                false => files.push(path.clone()),
            }
        }
        files.sort();
        files.dedup();
        let hints = Hints { keeps_every_run: true, ..hints.clone() };
        let (contents, named) =
            (in_parallel(&files, |file| content(file, &hints)), HashSet::<_>::from_iter(paths));
        let (mut inputs, mut crashes) = (Self::default(), Vec::new());
        for (file, content) in files.into_iter().zip(contents) {
            match content {
                Ok(Content::Runs(runs)) => {
                    inputs.runs.extend(runs);
                    inputs.benchmarks.push(file);
                }
                Ok(Content::Crash(fault)) => crashes.push((file, fault)),
                Ok(Content::Job) => inputs.job.push(file),
                Ok(Content::Recording) => inputs.recording.push(file),
                Ok(Content::EmptyLog) => inputs.empty.push(file),
                Ok(Content::Archive) => inputs.archives.push(file),
                Ok(Content::Unknown) => inputs.unknown.push((file.clone(), named.contains(&file))),
                Err(error) => inputs.refused.push((vec![file], error)),
            }
        }
        inputs.add_crashes(crashes);
        let folders = Vec::from_iter(inputs.used().filter_map(|file| file.parent()).dedup());
        let holds_all = |folder: &&Path| folders.iter().all(|each| each.starts_with(folder));
        let folder = folders.first().and_then(|first| first.ancestors().find(holds_all));
        inputs.folder = folder.unwrap_or(Path::new("")).to_owned();
        Ok(inputs)
    }

    /// `job.err` gives its cause to the run that stops short in `job.out`. Any other crash is a run of its own.
    fn add_crashes(&mut self, crashes: Vec<(PathBuf, Fault)>) {
        let failed = self.runs.iter().enumerate().filter(|(_, run)| run.failure.is_some());
        let failed =
            HashMap::<_, _>::from_iter(failed.map(|(at, run)| (Path::new(&run.file).with_extension(""), at)));
        for (file, fault) in crashes {
            match failed.get(&file.with_extension("")).and_then(|&at| self.runs[at].failure.as_mut()) {
                Some(failure) => {
                    failure.cause = format!("{}, and {}", fault.cause, failure.cause);
                    failure.host = failure.host.take().or(fault.host);
                }
                None => {
                    let (status, fault, file) =
                        (Status::Failed, Some(fault), Some(file.display().to_string()));
                    self.runs.push(Run::of(&Report { status, fault, file, ..Report::new("import", 0) }));
                }
            }
            self.benchmarks.push(file);
        }
    }

    pub fn used(&self) -> impl Iterator<Item = &PathBuf> {
        self.benchmarks.iter().chain(&self.job).chain(&self.recording)
    }

    /// Findings on the files that were not read. If no others were, it is an error.
    pub fn leftovers(self, is_explained: bool) -> Result<Vec<Finding>> {
        const UNPACK: &str = "Unpack each archive, and give the folder.";
        if !is_explained {
            let first = |files: &[PathBuf], why: &str| Some(format!("{}: {why}", files.first()?.display()));
            let unknown = self
                .unknown
                .first()
                .map(|(file, _)| format!("{} is of no known format; {KNOWN}", file.display()));
            let why = (self.refused.first().map(|(_, error)| error.to_string()))
                .or_else(|| first(&self.archives, "it is an archive; unpack it, and give the folder"))
                .or(unknown)
                .or_else(|| first(&self.empty, "the file is empty"));
            let why = why.unwrap_or_else(|| format!("the folder holds no files; {KNOWN}"));
            return Err(Error::usage(text::plain(&format!("nothing could be read: {why}"))));
        }
        let finding = |severity, files: &[PathBuf], message: String| {
            let names = files.iter().map(|file| file.display().to_string()).collect();
            (!files.is_empty())
                .then(|| Finding { files: names, ..Finding::new(severity, FindingKind::NotChecked, message) })
        };
        let counted = |severity, files: &[PathBuf], noun, rest| {
            finding(severity, files, format!("{}{rest}", text::count(files.len(), noun)))
        };
        let refused =
            self.refused.iter().map(|(files, error)| finding(Severity::Warning, files, error.to_string()));
        let is_named = self.unknown.iter().any(|(_, is_named)| *is_named);
        let unknown = Vec::from_iter(self.unknown.into_iter().map(|(file, _)| file));
        let others = [
            counted(Severity::Warning, &self.empty, "empty log", ", as a run leaves that never started"),
            counted(Severity::Warning, &self.archives, "archive", "").map(|each| each.with_next(UNPACK)),
            counted(
                if is_named { Severity::Warning } else { Severity::Note },
                &unknown,
                "file",
                " of no known format",
            ),
        ];
        Ok(refused.chain(others).flatten().collect())
    }
}

fn head(file: &Path) -> io::Result<Vec<u8>> {
    let (mut source, mut head) = (BufReader::with_capacity(1 << 16, File::open(file)?), Vec::new());
    let read = match source.fill_buf()?.starts_with(GZIP_MAGIC) {
        true => MultiGzDecoder::new(source).take(HEAD_BYTES).read_to_end(&mut head),
        false => source.take(HEAD_BYTES).read_to_end(&mut head),
    };
    // The reader of the whole file meets any later error again, and may still use what comes before it.
    if head.is_empty() { read.map(|_| head) } else { Ok(head) }
}

fn content(file: &Path, hints: &Hints) -> Result<Content> {
    let runs = || {
        Ok(import::load_file(file, hints)?
            .map(|reports| Content::Runs(reports.iter().map(Run::of).collect())))
    };
    // A pipe can be read only once.
    if !file.is_file() {
        return Ok(runs()?.unwrap_or(Content::Unknown));
    }
    let head = head(file).map_err(|error| cannot_read(file, &error))?;
    let start = String::from_utf8_lossy(&head[..head.len().min(512)]);
    // These have keys that traces have too.
    let is_result = start.contains(REPORT_FORMAT) || start.contains("\"busBw\"");
    let name = file.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    // PBS ends a job's files with a letter and the job's number.
    let is_of_job =
        |ending: &str| ending.strip_prefix(['o', 'e']).is_some_and(|job| job.parse::<u64>().is_ok());
    let is_log = name.split('.').skip(1).any(|ending| LOG_ENDINGS.contains(&ending) || is_of_job(ending));
    let is_for_errors = name
        .split(['.', '_', '-'])
        .any(|part| ["err", "error", "stderr"].contains(&part) || part.starts_with('e') && is_of_job(part));
    let is_utf16 = matches!(head[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]);
    Ok(match () {
        () if !is_result && recording::claims(file, &head) => Content::Recording,
        () if !is_result && job::claims(file, &head) => Content::Job,
        // A job that had no errors leaves its file for them empty.
        () if head.trim_ascii().is_empty() && (is_log || name.ends_with(".json")) && !is_for_errors => {
            Content::EmptyLog
        }
        () if head.get(257..262) == Some(b"ustar")
            || PACKED_ENDINGS.iter().any(|ending| name.ends_with(ending)) =>
        {
            Content::Archive
        }
        () if start.contains('\0') && !is_utf16 && !is_log => Content::Unknown,
        () => match runs()? {
            Some(runs) => runs,
            None if job::claims_log(file, &head) => Content::Job,
            None if is_log => import::failure(file)?.map_or(Content::Unknown, Content::Crash),
            None => Content::Unknown,
        },
    })
}
