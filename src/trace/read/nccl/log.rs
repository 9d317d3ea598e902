//! Logs made with `NCCL_DEBUG=INFO` and `NCCL_DEBUG_SUBSYS=INIT,COLL`, of one process or of many.

use std::collections::{BTreeMap, HashMap};

use super::{Identity, Membership, Processes};
use crate::model::Collective;
use crate::trace::call::{Call, Kind, Trace, total};

/// In the order of `ncclDataType_t`.
const TYPES: [&str; 12] = [
    "int8",
    "uint8",
    "int32",
    "uint32",
    "int64",
    "uint64",
    "float16",
    "float32",
    "float64",
    "bfloat16",
    "float8_e4m3",
    "float8_e5m2",
];

/// One message of NCCL's.
struct Line<'a> {
    host: &'a str,
    pid: &'a str,
    gpu: usize,
    words: Vec<&'a str>,
}

impl<'a> Line<'a> {
    /// Launchers put text of their own before `HOST:PID:THREAD [GPU]`, and an excerpt may have lost it.
    fn parse(before: &'a str, after: &'a str) -> Option<Self> {
        let mut origin = before.split_whitespace().rev();
        let gpu = origin.next().unwrap_or("0").trim_matches(['[', ']']).parse().ok()?;
        let mut parts = origin.next().unwrap_or("::").rsplit([':', ']', '>']).skip(1);
        let (pid, host) = (parts.next()?, parts.next()?);
        Some(Self { host, pid, gpu, words: after.split_whitespace().collect() })
    }

    fn after(&self, key: &str) -> Option<&'a str> {
        self.words.iter().position(|&word| word == key).and_then(|at| self.words.get(at + 1).copied())
    }

    fn number(&self, key: &str) -> Option<usize> {
        self.after(key)?.parse().ok()
    }
}

#[derive(Default)]
struct Reader<'a> {
    /// The GPU and the communicator that each process has at each address.
    addresses: HashMap<(&'a str, &'a str, &'a str), (usize, Membership)>,
    /// Each process's latest messages, with the line of each, which may yet turn out to be an all_to_all.
    runs: BTreeMap<Identity, Vec<(usize, Call)>>,
}

pub fn read(processes: &mut Processes, file: &str, text: &str) -> Result<(), String> {
    let mut reader = Reader::default();
    let lines = text.split(if text.contains('\n') { '\n' } else { '\r' });
    for (index, text) in lines.enumerate() {
        // A line may hold several messages, where processes have written at once.
        let pieces: Vec<&str> = text.split("NCCL INFO ").collect();
        for pair in pieces.windows(2) {
            let is_call = pair[1].contains(": opCount ");
            match Line::parse(pair[0], pair[1]) {
                Some(line) if is_call => reader.call(processes, file, index + 1, &line)?,
                Some(line) => reader.set_up(processes, file, &line).transpose().map(drop)?,
                None if is_call => return Err(damaged(index + 1)),
                None => {}
            }
        }
    }
    reader
        .runs
        .into_iter()
        .try_for_each(|(identity, mut run)| flush(&mut processes.process(identity, file)?.trace, &mut run))
}

fn damaged(number: usize) -> String {
    format!(
        "line {number} is a call that cannot be read; give each process its own log with NCCL_DEBUG_FILE=nccl.%h.%p.log"
    )
}

impl<'a> Reader<'a> {
    /// Returns `None` for a line that does not announce a communicator.
    fn set_up(
        &mut self,
        processes: &mut Processes,
        file: &str,
        line: &Line<'a>,
    ) -> Option<Result<(), String>> {
        line.after("Init").filter(|word| word.starts_with("START") || word.starts_with("COMPLETE"))?;
        let (address, size) = (line.after("comm")?, line.number("nranks").filter(|&size| size > 0)?);
        let place = line.number("rank").filter(|&place| place < size)?;
        let split = || {
            let (_, parent) = self.addresses.get(&(line.host, line.pid, line.after("parent")?))?;
            let count = line.after("splitCount").or(line.after("childCount")).unwrap_or("");
            let id = format!("{} {count} {}", parent.id, line.after("color")?);
            parent.is_shared.then(|| format!("{:x}", crate::model::stable_hash(id.into_bytes())))
        };
        let id = split().or(line.after("commId").map(str::to_owned));
        let (gpu, is_shared) = (line.number("cudaDev").unwrap_or(line.gpu), id.is_some());
        let membership =
            Membership { id: id.unwrap_or_else(|| address.to_owned()), is_shared, place: Some(place), size };
        self.addresses.insert((line.host, line.pid, address), (gpu, membership.clone()));
        let process = processes.process((line.host.to_owned(), gpu, line.pid.to_owned()), file);
        Some(process.map(|process| _ = process.memberships.insert(membership.id.clone(), membership)))
    }

    fn call(
        &mut self,
        processes: &mut Processes,
        file: &str,
        number: usize,
        line: &Line<'a>,
    ) -> Result<(), String> {
        let operation = line.words[0].trim_end_matches(':');
        let address = line.after("comm").unwrap_or_default();
        let size =
            line.words.iter().find_map(|word| word.strip_prefix("[nranks=")?.strip_suffix(']')?.parse().ok());
        let unannounced = || {
            Some((
                line.gpu,
                Membership { id: address.to_owned(), is_shared: false, place: None, size: size? },
            ))
        };
        let known = self.addresses.get(&(line.host, line.pid, address)).cloned().or_else(unannounced);
        let identity =
            (line.host.to_owned(), known.as_ref().map_or(line.gpu, |(gpu, _)| *gpu), line.pid.to_owned());
        let process = processes.process(identity.clone(), file)?;
        let (Some((_, membership)), Some(share), Some(dtype)) =
            (known, line.number("count"), line.number("datatype"))
        else {
            process.trace.unrecorded.push((operation.to_owned(), "its line of the log is damaged", 1));
            return Ok(());
        };
        let call = Call {
            obstacle: operation.eq_ignore_ascii_case("alltoallv").then_some("the log lacks its splits"),
            dtype: Some(TYPES.get(dtype).map_or_else(|| dtype.to_string(), |&name| name.to_owned())),
            share: Some(share),
            peer: line.number("root"),
            group: membership.group(),
            ..Call::new(operation, Kind::named(operation))
        };
        process.memberships.entry(membership.id.clone()).or_insert(membership);
        let run = self.runs.entry(identity).or_default();
        if !continues(run, &call) {
            flush(&mut process.trace, run)?;
        }
        if call.kind.is_some_and(Kind::is_message) {
            run.push((number, call));
            return Ok(());
        }
        process.trace.call_and_wait(number, call, None)
    }
}

/// Frameworks make an all_to_all out of a send and a receive for each rank in turn, themselves included.
fn continues(run: &[(usize, Call)], call: &Call) -> bool {
    let Some((_, last)) = run.last() else { return true };
    let is_repeat =
        run.iter().rev().take(2).any(|(_, earlier)| (earlier.kind, earlier.peer) == (call.kind, call.peer));
    call.kind.is_some_and(Kind::is_message)
        && (&last.group, &last.dtype) == (&call.group, &call.dtype)
        && last.peer <= call.peer
        && !is_repeat
}

fn flush(trace: &mut Trace, run: &mut Vec<(usize, Call)>) -> Result<(), String> {
    let run = std::mem::take(run);
    let Some((number, first)) = run.first() else { return Ok(()) };
    let ranks = first.group.size.unwrap_or(0);
    let has_itself =
        first.group.place.is_some() && run.iter().any(|(_, call)| call.peer == first.group.place);
    let is_whole = run.len() / 2 == ranks;
    // Empty shares may have no line. The bound keeps a short run from taking the room of a huge group.
    let fits =
        ranks <= run.len() * 64 && run.iter().all(|(_, call)| call.peer.is_some_and(|peer| peer < ranks));
    if !((has_itself || is_whole) && fits) {
        return run.into_iter().try_for_each(|(number, call)| trace.call_and_wait(number, call, None));
    }
    let mut splits = [vec![0; ranks], vec![0; ranks]];
    for (_, call) in &run {
        splits[usize::from(call.kind == Some(Kind::Receive))][call.peer.unwrap_or(0)] =
            call.share.unwrap_or(0);
    }
    let call = Call {
        dtype: first.dtype.clone(),
        input: Some(total(&splits[0])),
        output: Some(total(&splits[1])),
        splits: Some(splits),
        group: first.group.clone(),
        ..Call::new("AllToAll", Some(Kind::Collective(Collective::AllToAll)))
    };
    trace.call_and_wait(*number, call, None)
}
