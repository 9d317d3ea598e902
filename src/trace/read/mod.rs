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

pub mod evidence;
mod flight;
mod format;
mod input;
mod json;
mod nccl;
mod param;
mod pickle;
mod stream;
mod torch;
pub mod watchdog;

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

pub use format::Format;
use input::Input;

use super::call::{MOST_ENTRIES, Trace, too_many_entries};
use super::dump::Dump;
use super::recording;
use crate::io::files::cannot_read;
use crate::io::parallel::in_parallel;
use crate::io::text;
use crate::model::{Error, Result};

pub struct Files {
    pub format: Format,
    pub traces: Vec<Trace>,
    /// What flight records say of a hang, where they are what is read.
    pub dumps: Vec<Dump>,
    /// Warnings about the choice of files.
    pub notes: Vec<String>,
}

/// What a profiler trace is read for. Timing needs no matmuls, waits or delays.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Playing,
    Timing,
}

fn on_disk(path: &Path) -> Result<Input<'static>> {
    Input::on_disk(path).map_err(|error| cannot_read(path, &error))
}

/// Whether a file is meant as a trace rather than as a workload.
pub fn is_trace(path: &Path) -> bool {
    let may_be = path.is_file() && path.extension().is_none_or(|ending| ending != "toml");
    let Some(input) = on_disk(path).ok().filter(|_| may_be) else { return false };
    let head = input.head().unwrap_or_default();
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
            dumps: Vec::new(),
            notes: Vec::new(),
        });
    }
    if !path.is_dir() {
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
        let folder = folder.map_or(String::new(), |folder| format!("{}/", folder.display()));
        return all(vec![on_disk(path)?]).map_err(|cause| Error::usage(folder + &cause));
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
    all(inputs).map_err(|cause| Error::usage(cause).context(path.display()))
}

/// `largest` is the limit on each file.
#[cfg(any(test, feature = "unstable-internals"))]
pub fn memory(files: &[(String, &[u8])], largest: u64) -> Result<Files> {
    all(files.iter().map(|(name, bytes)| Input::in_memory(name, bytes, largest)).collect())
        .map_err(Error::usage)
}

/// The files that are traces. Others may lie beside them, unless their names end in `.json`.
fn recognised<'a, 'b>(inputs: &'a [Input<'b>]) -> Result<Vec<(Format, &'a Input<'b>)>, String> {
    let (mut found, mut first_refusal) = (Vec::new(), None);
    for input in inputs {
        match input.head().and_then(|head| Format::of(&head).ok_or_else(|| format::unknown(&head))) {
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

fn all(inputs: Vec<Input>) -> Result<Files, String> {
    let found = recognised(&inputs)?;
    let format = found.iter().map(|&(format, _)| format).min().unwrap_or_default();
    let of = |wanted| found.iter().filter(move |&&(format, _)| format == wanted).map(|&(_, input)| input);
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
    let (traces, dumps) = match format {
        Format::NcclLog | Format::Inspector => {
            let mut processes = nccl::Processes::default();
            for input in of(format) {
                let read = input
                    .bytes(format)
                    .and_then(|bytes| processes.read(format, &input.name, &json::text(&bytes)));
                read.map_err(|cause| input.refuse(cause))?;
            }
            let files = of(format).map(|input| &input.name);
            (
                processes
                    .into_traces(format)
                    .map_err(|cause| format!("{}: {cause}", text::some_of(files)))?,
                Vec::new(),
            )
        }
        _ => by_rank(format, &Vec::from_iter(of(format)), &flights)?,
    };
    let is_unused = |&other: &Format| other != format && !(takes_flight && other == Format::Flight);
    let unused: BTreeSet<Format> = found.iter().map(|&(other, _)| other).filter(is_unused).collect();
    let note = |other| format!("the folder's {format} are replayed, and its {other} are not read");
    Ok(Files { format, traces, dumps, notes: unused.into_iter().map(note).collect() })
}

/// For the formats that have a file for each rank.
fn by_rank(
    format: Format,
    inputs: &[&Input],
    flights: &HashMap<usize, &Input>,
) -> Result<(Vec<Trace>, Vec<Dump>), String> {
    let entries = AtomicUsize::new(0);
    let read = |input: &&Input| {
        if entries.load(Ordering::Relaxed) > MOST_ENTRIES {
            return Err(too_many_entries());
        }
        let (named, mut dump) = (input.rank(), None);
        let read = match format {
            Format::Param => input.bytes(format).and_then(|bytes| param::read(&json::text(&bytes))),
            Format::Flight => flight::read(input).and_then(|record| {
                dump = named.map(|rank| record.dump(rank, &input.name));
                record.into_trace()
            }),
            _ => {
                let file =
                    torch::read(format, input, Purpose::Playing).map_err(|cause| input.refuse(cause))?;
                let flight = file.trace.rank.or(named).and_then(|rank| flights.get(&rank));
                let flight = flight.map(|input| flight::read(input).map_err(|cause| input.refuse(cause)));
                file.into_trace(flight.transpose()?.as_ref(), Purpose::Playing)
            }
        };
        let mut trace = read.map_err(|cause| input.refuse(cause))?;
        entries.fetch_add(trace.items.len(), Ordering::Relaxed);
        // The number in a lone file's name may be a date or a process id.
        let is_rank = |rank: &usize| *rank < trace.world_size.unwrap_or_else(|| trace.least_world_size());
        let named = if inputs.len() == 1 { named.filter(is_rank).or(Some(0)) } else { named };
        (trace.rank, trace.file) = (trace.rank.or(named), input.name.clone());
        Ok((trace, dump))
    };
    let (traces, dumps): (Vec<_>, Vec<_>) =
        in_parallel(inputs, read).into_iter().collect::<Result<_, String>>()?;
    Ok((traces, dumps.into_iter().flatten().collect()))
}
