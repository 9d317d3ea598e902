//! Finds a job's files, and reads each into a [`Trace`].
//!
//! - In a profiler trace, an asynchronous call with no recorded wait runs until the CPU or GPU stood idle for it,
//!   or else until the next point that needs it. Custom all_reduce operators become the ordinary collective.
//! - Gloo leaves `send` and `recv` out of a flight record, and records a reduce_scatter as an all_reduce.
//! - One NCCL log may hold many processes. A send and a receive for each rank in turn become one all_to_all.
//! - Inspector samples calls and records no type. A call that any rank logged is played by its whole group, in
//!   float32 where the size allows, and gaps in its counts are listed as skipped.
//! - In a PARAM trace, an entry with `req` runs until the `wait` with that `req`, as do `isend`, `irecv` and batches.
//!   Start times and `emb_lookup` are ignored. Splits may count elements or rows, and a root counts within its group.

mod flight;
mod format;
mod json;
mod nccl;
mod param;
mod pickle;
mod torch;

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use flate2::read::MultiGzDecoder;
pub use format::Format;

use super::call::Trace;
use super::recording;
use crate::io::files::cannot_read;
use crate::model::{Error, Result};

/// Of all the files together, once they are unpacked.
const LARGEST_TRACE_BYTES: u64 = 1 << 30;
/// A file's format must show within this many bytes.
const HEAD_BYTES: u64 = 1 << 20;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

pub struct Files {
    pub format: Format,
    pub traces: Vec<Trace>,
    /// Warnings about the choice of files.
    pub notes: Vec<String>,
}

type Opener<'a> = Box<dyn Fn() -> io::Result<Box<dyn Read + 'a>> + 'a>;

struct Input<'a> {
    name: String,
    /// The size before unpacking.
    stored_bytes: u64,
    open: Opener<'a>,
}

impl Input<'_> {
    /// The first `limit` bytes of what it holds.
    fn bytes(&self, limit: u64) -> io::Result<Vec<u8>> {
        let (mut source, mut start, mut bytes) = ((self.open)()?, Vec::new(), Vec::new());
        source.by_ref().take(2).read_to_end(&mut start)?;
        let source = start.as_slice().chain(source);
        if start == GZIP_MAGIC {
            MultiGzDecoder::new(source).take(limit).read_to_end(&mut bytes)?;
        } else {
            bytes.reserve(self.stored_bytes.min(limit) as usize + 1);
            source.take(limit).read_to_end(&mut bytes)?;
        }
        Ok(bytes)
    }

    fn is_named_json(&self) -> bool {
        self.name.to_lowercase().trim_end_matches(".gz").ends_with(".json")
    }

    fn refuse(&self, cause: impl std::fmt::Display) -> String {
        format!("{}: {cause}", self.name)
    }

    /// From names such as `3.json`, `rank-3.pt.trace.json`, `worker3_step_12.json` and `trace_3`.
    fn rank(&self) -> Option<usize> {
        let name = self.name.to_lowercase();
        let after = |word: &str| {
            let rest = name.rsplit_once(word)?.1.trim_start_matches(['_', '-', '.']);
            rest.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()
        };
        let last =
            || name.split('.').next()?.rsplit(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok();
        after("rank").or_else(|| after("worker")).or_else(last)
    }
}

fn on_disk(path: &Path) -> Result<Input<'static>> {
    let stored_bytes = path.metadata().map_err(|error| cannot_read(path, &error))?.len();
    let (name, path) = (path.file_name().unwrap_or_default().to_string_lossy().into_owned(), path.to_owned());
    Ok(Input { name, stored_bytes, open: Box::new(move || Ok(Box::new(File::open(&path)?))) })
}

/// Whether a file is meant as a trace rather than as a workload.
pub fn is_trace(path: &Path) -> bool {
    let may_be = path.is_file() && path.extension().is_none_or(|ending| ending != "toml");
    let Some(input) = on_disk(path).ok().filter(|_| may_be) else { return false };
    let head = input.bytes(HEAD_BYTES).unwrap_or_default();
    let bare: String = json::text(&head)
        .chars()
        .filter(|&letter| !(letter.is_whitespace() || "'\"".contains(letter)))
        .collect();
    let has_steps = bare.contains("[[step]]") || bare.contains("step=[");
    Format::of(&head).is_some() || input.name.ends_with(".gz") || !has_steps
}

pub fn path(path: &Path) -> Result<Files> {
    if recording::is_recording(path) {
        return Ok(Files {
            format: Format::Recording,
            traces: recording::Run::load(path)?.traces(),
            notes: Vec::new(),
        });
    }
    if !path.is_dir() {
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
        let folder = folder.map_or(String::new(), |folder| format!("{}/", folder.display()));
        return all(vec![on_disk(path)?], LARGEST_TRACE_BYTES).map_err(|cause| Error::usage(folder + &cause));
    }
    let mut files = BTreeSet::new();
    for entry in std::fs::read_dir(path).map_err(|error| cannot_read(path, &error))? {
        let entry = entry.map_err(|error| cannot_read(path, &error))?;
        if !entry.file_name().as_encoded_bytes().starts_with(b".") && entry.path().is_file() {
            files.insert(entry.path());
        }
    }
    // A file that was unpacked in place would otherwise be read twice.
    let is_twin = |file: &Path| {
        file.extension().is_some_and(|end| end == "gz") && files.contains(&file.with_extension(""))
    };
    let inputs =
        files.iter().filter(|file| !is_twin(file)).map(|file| on_disk(file)).collect::<Result<_>>()?;
    all(inputs, LARGEST_TRACE_BYTES).map_err(|cause| Error::usage(cause).context(path.display()))
}

#[cfg(any(test, feature = "unstable-internals"))]
pub fn memory<'a>(files: &[(String, &'a [u8])], allowance: u64) -> Result<Files> {
    let input = |&(ref name, bytes): &(String, &'a [u8])| Input {
        name: name.clone(),
        stored_bytes: bytes.len() as u64,
        open: Box::new(move || Ok(Box::new(bytes))),
    };
    all(files.iter().map(input).collect(), allowance).map_err(Error::usage)
}

fn too_large() -> String {
    format!(
        "the trace is too large: the limit is {} GiB, unpacked, for all ranks together; record fewer steps, \
         or give fewer ranks' files",
        LARGEST_TRACE_BYTES >> 30
    )
}

/// The files that are traces. Others may lie beside them, unless their names end in `.json`.
fn recognised<'a, 'b>(inputs: &'a [Input<'b>]) -> Result<Vec<(Format, &'a Input<'b>)>, String> {
    if inputs.iter().filter(|input| input.is_named_json()).map(|input| input.stored_bytes).sum::<u64>()
        > LARGEST_TRACE_BYTES
    {
        return Err(too_large());
    }
    let (mut found, mut first_refusal) = (Vec::new(), None);
    for input in inputs {
        let format = input.bytes(HEAD_BYTES).map_err(|error| format!("cannot read it: {error}"));
        match format.and_then(|head| Format::of(&head).ok_or_else(|| format::unknown(&head))) {
            // Such as rank0.json.bak.
            Ok(format)
                if format <= Format::Execution
                    && !input.is_named_json()
                    && inputs.iter().any(Input::is_named_json) => {}
            Ok(format) => found.push((format, input)),
            Err(cause) if input.is_named_json() => return Err(input.refuse(cause)),
            Err(cause) => _ = first_refusal.get_or_insert(input.refuse(cause)),
        }
    }
    if found.is_empty() {
        return Err(first_refusal.unwrap_or_else(|| format!("it holds no file; {}", format::KNOWN)));
    }
    Ok(found)
}

/// `allowance` is the most bytes that are read.
fn all(inputs: Vec<Input>, mut allowance: u64) -> Result<Files, String> {
    let found = recognised(&inputs)?;
    let format = found.iter().map(|&(format, _)| format).min().unwrap_or_default();
    let of = |wanted| found.iter().filter(move |&&(format, _)| format == wanted).map(|&(_, input)| input);
    let mut load = |input: &Input| {
        let bytes =
            input.bytes(allowance + 1).map_err(|error| input.refuse(format!("cannot read it: {error}")))?;
        allowance = allowance.checked_sub(bytes.len() as u64).ok_or_else(|| input.refuse(too_large()))?;
        Ok::<_, String>(bytes)
    };
    let takes_flight = matches!(format, Format::Profiler | Format::Execution);
    let mut flights = HashMap::new();
    for input in of(Format::Flight).filter(|_| takes_flight) {
        let rank =
            input.rank().ok_or_else(|| input.refuse("cannot tell its rank; end its name with the rank"))?;
        if let Some(other) = flights.insert(rank, input) {
            return Err(format!(
                "{} and {} are both flight records of rank {rank}; keep one",
                other.name, input.name
            ));
        }
    }
    let (mut traces, mut processes, is_only) =
        (Vec::new(), nccl::Processes::default(), of(format).count() == 1);
    for input in of(format) {
        let bytes = load(input)?;
        let named = input.rank();
        let read = match format {
            Format::Recording => unreachable!("`path` reads those"),
            Format::Param => param::read(&json::text(&bytes)),
            Format::Flight => flight::read(&bytes).and_then(flight::Record::into_trace),
            Format::Profiler | Format::Execution => {
                let file = torch::read(format, &json::text(&bytes)).map_err(|cause| input.refuse(cause))?;
                let flight = file.trace.rank.or(named).and_then(|rank| flights.get(&rank));
                let flight =
                    flight.map(|input| flight::read(&load(input)?).map_err(|cause| input.refuse(cause)));
                file.into_trace(flight.transpose()?.as_ref())
            }
            Format::NcclLog | Format::Inspector => {
                processes
                    .read(format, &input.name, &json::text(&bytes))
                    .map_err(|cause| input.refuse(cause))?;
                continue;
            }
        };
        let mut trace = read.map_err(|cause| input.refuse(cause))?;
        // The number in a lone file's name may be a date or a process id.
        let is_rank = |rank: &usize| *rank < trace.world_size.unwrap_or_else(|| trace.least_world_size());
        let named = if is_only { named.filter(is_rank).or(Some(0)) } else { named };
        (trace.rank, trace.file) = (trace.rank.or(named), input.name.clone());
        traces.push(trace);
    }
    if matches!(format, Format::NcclLog | Format::Inspector) {
        traces = processes.into_traces(format)?;
    }
    let is_unused = |&other: &Format| other != format && !(takes_flight && other == Format::Flight);
    let unused: BTreeSet<Format> = found.iter().map(|&(other, _)| other).filter(is_unused).collect();
    let note = |other| format!("the folder's {format} are replayed, and its {other} are not read");
    Ok(Files { format, traces, notes: unused.into_iter().map(note).collect() })
}
