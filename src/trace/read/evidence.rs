//! Reads the files of any number of jobs for their times and their hangs, and sorts them by job.
//!
//! Files belong to one job for as long as no rank has two of a kind. So a folder for each host is one job,
//! and a folder for each run is several.

use std::collections::{HashMap, HashSet};
use std::mem::discriminant;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::input::{Input, LARGEST_FILE_BYTES, rank_in, unreadable};
use super::watchdog::{self, Log};
use super::{Format, Purpose, flight, format, json, torch};
use crate::io::files::read_text;
use crate::io::parallel::in_parallel;
use crate::model::grouped;
use crate::trace::MOST_RANKS;
use crate::trace::call::Trace;
use crate::trace::dump::Dump;

/// The files of one job. No rank has two traces or two records.
#[derive(Default)]
pub struct Job {
    /// The folder or the file that tells it from the others.
    pub name: String,
    /// Each has its rank, in whose order they are, and its profile.
    pub traces: Vec<Trace>,
    pub records: Vec<Dump>,
    pub logs: Vec<Log>,
    /// NCCL's own lines in the logs.
    pub nccl_lines: String,
}

enum Content {
    Trace(Box<Trace>),
    Record(Box<Dump>),
    Log(Log, String),
}

/// The format of a file that tells of a job's ranks, from its first bytes.
pub fn format_of(head: &[u8]) -> Option<Format> {
    let has = |keys: &[&str]| keys.iter().any(|key| json::text(head).contains(key));
    Format::of(head).filter(|format| match format {
        Format::Profiler | Format::Inspector => true,
        Format::Flight => {
            format::is_pickle(head) || has(&["\"pg_config\"", "\"profiling_name\"", "\"pg_status\""])
        }
        Format::Execution => has(&["\"ctrl_deps\"", "\"input_shapes\""]),
        Format::Param | Format::NcclLog | Format::Recording => false,
    })
}

/// Whether an empty file is named as the traces or records beside it are.
pub fn is_empty_dump(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let Some((before, after)) = rank_in(&name).and_then(|rank| name.rsplit_once(&rank.to_string())) else {
        return false;
    };
    (0..8).any(|rank| {
        let sibling = Input::on_disk(&path.with_file_name(format!("{before}{rank}{after}")));
        sibling.is_ok_and(|sibling| sibling.head().is_ok_and(|head| format_of(&head).is_some()))
    })
}

pub fn is_log(path: &Path) -> bool {
    read_text(path, LARGEST_FILE_BYTES)
        .is_ok_and(|text| text.contains(" NCCL INFO ") || watchdog::tells_of_a_hang(&text))
}

/// The jobs, and for each file that could not be used, its name and the reason.
pub fn jobs(files: &[PathBuf]) -> (Vec<Job>, Vec<(String, String)>) {
    // A file that was unpacked in place would otherwise be read twice.
    let all = HashSet::<_>::from_iter(files);
    let is_twin = |file: &&PathBuf| {
        file.extension().is_some_and(|end| end == "gz") && all.contains(&file.with_extension(""))
    };
    let files = &files.iter().filter(|file| !is_twin(file)).cloned().collect_vec();
    let recognise = |path: &PathBuf| {
        let input = Input::on_disk(path).map_err(unreadable)?;
        let head = input.head()?;
        if head.is_empty() { Err("it is empty".to_owned()) } else { Ok((format_of(&head), input)) }
    };
    let inputs = files.iter().zip(in_parallel(files, recognise)).collect_vec();
    let flights = grouped(inputs.iter().filter_map(|(path, input)| match input {
        Ok((Some(Format::Flight), input)) => Some((rank_of(path)?, (path.as_path(), input))),
        _ => None,
    }));
    let flights = HashMap::from_iter(flights);
    let contents = in_parallel(&inputs, |(path, input)| {
        input.as_ref().map_err(String::clone).and_then(|(format, input)| read(path, *format, input, &flights))
    });
    let (mut read, mut unused, mut jobs) = (Vec::new(), Vec::new(), Vec::new());
    for (path, content) in files.iter().zip(contents) {
        match content {
            Ok(content) => read.push((path.as_path(), content)),
            Err(cause) => unused.push((path.display().to_string(), cause)),
        }
    }
    divide(read, 0, &mut jobs, &mut unused);
    (jobs, unused)
}

/// From the file's name, or else from a folder's such as `rank3`.
fn rank_of(path: &Path) -> Option<usize> {
    let mut names = path.iter().rev().map(|name| name.to_string_lossy());
    let own = rank_in(&names.next()?);
    own.or_else(|| rank_in(&names.next().filter(|folder| folder.contains("rank"))?))
        .filter(|&rank| rank < MOST_RANKS)
}

fn read(
    path: &Path,
    format: Option<Format>,
    input: &Input,
    flights: &HashMap<usize, Vec<(&Path, &Input)>>,
) -> Result<Content, String> {
    const NO_RANK: &str = "cannot tell its rank; end its name with the rank";
    let file = path.display().to_string();
    match format {
        Some(Format::Profiler) => {
            let read = torch::read(Format::Profiler, input, Purpose::Timing)?;
            // Only a job that never joined a process group leaves its rank out, or a very old PyTorch.
            let rank = read.trace.rank.or_else(|| rank_of(path)).unwrap_or(0);
            if rank >= read.trace.world_size.unwrap_or(usize::MAX).min(MOST_RANKS) {
                return Err(format!("its rank, {rank}, is not one of the job's, or is over {MOST_RANKS}"));
            }
            let shared = |other: &Path| other.iter().zip(path).take_while(|(a, b)| a == b).count();
            let nearest =
                flights.get(&rank).and_then(|all| all.iter().max_by_key(|(other, _)| shared(other)));
            // A record that cannot be read is reported by itself.
            let flight = nearest.and_then(|(_, input)| flight::read(input).ok());
            let trace = read.into_trace(flight.as_ref(), Purpose::Timing)?;
            if trace.profile.is_none() {
                return Err("its events span over an hour, so its times are not trusted".to_owned());
            }
            Ok(Content::Trace(Box::new(Trace { rank: Some(rank), file, ..trace })))
        }
        Some(Format::Flight) => {
            let rank = rank_of(path).ok_or(NO_RANK)?;
            Ok(Content::Record(Box::new(flight::read(input)?.dump(rank, &file))))
        }
        Some(other) => Err(format!(
            "{other} do not show who waits; give profiler traces or flight records, or use replay"
        )),
        None => {
            let text = read_text(path, LARGEST_FILE_BYTES).map_err(|error| error.to_string())?;
            let own = text.lines().filter(|line| line.contains("CCL") && !line.contains("opCount"));
            Ok(Content::Log(watchdog::read(&file, &text), own.flat_map(|line| [line, "\n"]).collect()))
        }
    }
}

impl Content {
    /// Each comes with a number for the kind of file.
    fn ranks(&self) -> Vec<(u8, usize)> {
        match self {
            Self::Trace(trace) => Vec::from_iter(trace.rank.map(|rank| (0, rank))),
            Self::Record(dump) => vec![(1, dump.rank)],
            Self::Log(log, _) => {
                let ended = log.dumps.iter().filter(|dump| dump.ending.is_some()).map(|dump| (2, dump.rank));
                ended
                    .chain(
                        log.dumps
                            .iter()
                            .filter(|dump| {
                                dump.host.is_some() && dump.last_words.is_none() && dump.ending.is_none()
                            })
                            .map(|dump| (3, dump.rank)),
                    )
                    .collect()
            }
        }
    }

    /// What tells the jobs of one folder apart: the steps that were traced, or the files' names.
    fn batch(&self, path: &Path) -> String {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        match self {
            Self::Trace(trace) => {
                format!("from step {}", trace.profile.as_ref().map_or(0, |profile| profile.steps[0].0))
            }
            Self::Record(dump) => name
                .rsplit_once(&dump.rank.to_string())
                .map_or(name.to_string(), |(before, after)| format!("{before}*{after}")),
            Self::Log(..) => name.into_owned(),
        }
    }
}

/// The paths of `files` agree in their first `depth` parts.
fn divide(
    files: Vec<(&Path, Content)>,
    depth: usize,
    jobs: &mut Vec<Job>,
    unused: &mut Vec<(String, String)>,
) {
    let Some(&(first, _)) = files.first() else { return };
    let folder = |path: &Path| path.parent().and_then(|parent| parent.iter().nth(depth)).map(PathBuf::from);
    let shared = first.ancestors().find(|above| files.iter().all(|(path, _)| path.starts_with(above)));
    let name = shared.unwrap_or(Path::new("")).display().to_string();
    if files.iter().flat_map(|(_, content)| content.ranks()).all_unique() {
        jobs.push(job(name, files, unused));
    } else if files.iter().any(|(path, _)| folder(path).is_some()) {
        let parts = grouped(files.into_iter().map(|file| (folder(file.0), file)));
        parts.into_values().for_each(|part| divide(part, depth + 1, jobs, unused));
    } else {
        // The files of a kind that the folder has only once go with the last of its jobs.
        let twice =
            HashSet::<_>::from_iter(files.iter().flat_map(|(_, content)| content.ranks()).duplicates());
        let kinds = HashSet::<_>::from_iter(
            files
                .iter()
                .filter(|file| file.1.ranks().iter().any(|rank| twice.contains(rank)))
                .map(|file| discriminant(&file.1)),
        );
        let batch = |(path, content): &(&Path, Content)| {
            kinds.contains(&discriminant(content)).then(|| content.batch(path))
        };
        let last = files.iter().rev().find_map(batch).unwrap_or_default();
        let batches =
            grouped(files.into_iter().map(|file| (batch(&file).unwrap_or_else(|| last.clone()), file)));
        jobs.extend(
            batches
                .into_iter()
                .map(|(batch, files)| job(format!("{name} ({batch})").trim().to_owned(), files, unused)),
        );
    }
}

fn job(name: String, files: Vec<(&Path, Content)>, unused: &mut Vec<(String, String)>) -> Job {
    let (mut job, mut seen) = (Job { name, ..Job::default() }, HashSet::new());
    for (path, content) in files {
        if let Some((_, rank)) = content.ranks().into_iter().find(|&rank| !seen.insert(rank)) {
            let cause =
                format!("another file beside it is also rank {rank}'s; give each run a folder of its own");
            unused.push((path.display().to_string(), cause));
            continue;
        }
        match content {
            Content::Trace(trace) => job.traces.push(*trace),
            Content::Record(dump) => job.records.push(*dump),
            Content::Log(log, lines) => {
                job.logs.push(log);
                job.nccl_lines += &lines;
            }
        }
    }
    job.traces.sort_by_key(|trace| trace.rank);
    job
}
