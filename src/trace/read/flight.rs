//! Dumps of PyTorch's flight recorder, in JSON or as a pickle.

use indexmap::IndexMap;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::input::Input;
use super::{Format, format, json, pickle};
use crate::model::Collective;
use crate::trace::call::{Call, Group, Kind, MOST_ENTRIES, Trace, product, too_many_entries, total};
use crate::trace::dump::{self, Dump, Entry, Signature, Source, State};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Record {
    #[serde(deserialize_with = "entries")]
    pub entries: Vec<FlightEntry>,
    pg_config: IndexMap<String, Value>,
    /// By the rank's own number for each group.
    pg_status: IndexMap<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct FlightEntry {
    profiling_name: String,
    /// Its name and its description.
    process_group: Value,
    pg_id: Value,
    #[serde(alias = "seq_id")]
    pub collective_seq_id: Option<u64>,
    p2p_seq_id: Option<u64>,
    state: String,
    retired: Option<bool>,
    /// The Python stack, from the innermost frame out.
    frames: Vec<Frame>,
    input_sizes: Vec<Vec<usize>>,
    output_sizes: Vec<Vec<usize>>,
    input_dtypes: Vec<String>,
    output_dtypes: Vec<String>,
    pub time_created_ns: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Frame {
    name: String,
    filename: String,
    line: i64,
}

fn entries<'de, D: Deserializer<'de>>(list: D) -> Result<Vec<FlightEntry>, D::Error> {
    let mut entries = Vec::new();
    json::each_element(list, |number, entry| {
        entries.push(entry);
        // Each becomes a call and a wait.
        if 2 * number > MOST_ENTRIES { Err(too_many_entries()) } else { Ok(()) }
    })?;
    Ok(entries)
}

pub fn read(input: &Input) -> Result<Record, String> {
    let bytes = input.bytes(Format::Flight)?;
    let record = if format::is_pickle(&bytes) {
        // The Python stack of each call is most of a dump.
        serde_json::from_value(pickle::read(&bytes, pickle::Thinning("frames", dump::is_users_file))?)
    } else {
        serde_json::from_str(&json::text(&bytes))
    };
    record.map_err(|error| json::refusal("a flight record", &error))
}

impl Record {
    /// Adds the groups that the trace does not know yet. Gloo lists none, and only its default group can
    /// be told by its description.
    pub fn add_groups(&self, trace: &mut Trace) {
        for (name, config) in self.pg_config.iter().filter(|(name, _)| !name.is_empty()) {
            let Some(members) = json::loose::<Vec<usize>>(&config["ranks"]) else { continue };
            if config["desc"] == "default_pg" && !members.is_empty() {
                trace.world_size.get_or_insert(members.len());
            }
            trace.groups.entry(name.clone()).or_insert(members);
        }
        for entry in self.entries.iter().filter(|entry| entry.process_group[1] == "default_pg") {
            let call = entry.call();
            trace.world_size = trace.world_size.or(call.implied_group_size());
            call.group.name.into_iter().for_each(|name| _ = trace.groups.entry(name).or_default());
        }
    }

    /// What it says of a hang.
    pub fn dump(&self, rank: usize, file: &str) -> Dump {
        let mut dump = Dump { rank, files: vec![file.to_owned()], ..Dump::default() };
        for (name, config) in &self.pg_config {
            let members = json::loose::<Vec<usize>>(&config["ranks"]).unwrap_or_default();
            dump.least_ranks =
                members.iter().map(|rank| rank.saturating_add(1)).fold(dump.least_ranks, usize::max);
            if !name.is_empty() {
                dump.add_group(name, config["desc"].as_str().unwrap_or_default(), members);
            }
        }
        for (id, status) in &self.pg_status {
            // Before the first call each is -1.
            let number = |key: &str| json::loose::<i64>(&status[key]).map(|number| number.max(0) as u64);
            let counts = number("last_enqueued_collective").zip(number("last_completed_collective"));
            dump.status.extend(counts.map(|counts| (id.clone(), counts.into())));
        }
        // The messages of a batch keep their first state, and the entry that closes it has the true one.
        let mut batch: Option<(&Value, State)> = None;
        // The last message of each group, which its status counts if it was the group's last call.
        let mut last_messages = IndexMap::new();
        for (index, entry) in self.entries.iter().enumerate().rev() {
            let (call, mut state) = (entry.call(), entry.state());
            let group = call.group.name.clone().unwrap_or_default();
            let is_message = entry.is_message();
            batch = batch.filter(|&(of, _)| *of == entry.process_group && is_message);
            let id = json::name(&entry.pg_id).unwrap_or_default();
            if let (true, Some(own), Some(&[entered, finished])) =
                (is_message, entry.p2p_seq_id, dump.status.get(&id))
                && *last_messages.entry(group.clone()).or_insert(own) == entered
                && own <= finished
            {
                state = State::Finished;
            }
            let state = batch.map_or(state, |(_, state)| state);
            let known =
                dump.add_group(&group, entry.process_group[1].as_str().unwrap_or_default(), Vec::new());
            known.id = id;
            // Some versions count messages among a group's collectives, so its ranks' counts differ.
            known.counts_agree &= !(entry.closes_batch() || is_message && entry.p2p_seq_id.is_none());
            if entry.closes_batch() {
                batch = Some((&entry.process_group, state));
                // A batch of collectives has no other entry, so that one is kept.
                if self.entries[..index].last().is_some_and(|before| before.is_message()) {
                    continue;
                }
            }
            let frame = entry.frames.iter().find(|frame| dump::is_users_file(&frame.filename));
            let frame =
                frame.map(|frame| dump.frames.number(dump::frame(&frame.name, &frame.filename, frame.line)));
            dump.least_ranks = dump
                .least_ranks
                .max(call.group.size.filter(|_| entry.process_group[1] == dump::DEFAULT_GROUP).unwrap_or(0));
            let call = dump.calls.number(Signature::of(&call, group));
            dump.entries.push(Entry { call, sequence: entry.collective_seq_id, state, frame });
            dump.is_gloo |= entry.profiling_name.starts_with("gloo:");
        }
        dump.entries.reverse();
        dump.last_ns = self.entries.iter().filter_map(|entry| entry.time_created_ns).max();
        // A recorder that was turned off leaves a dump with nothing in it.
        if !(dump.entries.is_empty() && dump.status.is_empty()) {
            dump.source = Some(Source::Record);
        }
        dump
    }

    pub fn into_trace(self) -> Result<Trace, String> {
        let mut trace = Trace::default();
        self.add_groups(&mut trace);
        trace.assume(
            "a flight record has no computation and marks no steps, so its calls are replayed one after \
             another as one step",
        );
        for (index, entry) in self.entries.iter().enumerate().filter(|(_, entry)| !entry.closes_batch()) {
            if entry.profiling_name.starts_with("gloo:") {
                trace.assume(
                    "Gloo records no send or recv in a flight record, and records a reduce_scatter as the \
                     all_reduce that carries it out",
                );
            }
            trace.call_and_wait(index + 1, entry.call(), entry.collective_seq_id)?;
        }
        Ok(trace)
    }
}

/// The kind of call in a name such as `nccl:all_reduce` or `nccl:send 0->1`, and a message's other end.
pub fn kind_and_peer(name: &str) -> (Option<Kind>, Option<usize>) {
    let name = name.split_once(':').map_or(name, |(_, rest)| rest);
    let (word, ends) = name.split_once(' ').unwrap_or((name, ""));
    (
        Kind::named(word),
        ends.split_once("->").or(ends.split_once("<-")).and_then(|(_, peer)| peer.parse().ok()),
    )
}

impl FlightEntry {
    /// The calls of the batch have entries of their own.
    fn closes_batch(&self) -> bool {
        self.profiling_name.ends_with(":coalesced") && self.input_sizes.is_empty()
    }

    fn is_message(&self) -> bool {
        kind_and_peer(&self.profiling_name).0.is_some_and(Kind::is_message)
    }

    fn state(&self) -> State {
        match (self.state.as_str(), self.retired) {
            ("completed", _) if !self.profiling_name.starts_with("gloo:") => State::Finished,
            ("completed", _) | (_, Some(true)) | ("", None) => State::Ended,
            _ => State::Pending,
        }
    }

    pub fn call(&self) -> Call {
        let (kind, peer) = kind_and_peer(&self.profiling_name);
        let mut tensors = [&self.input_sizes, &self.output_sizes]
            .map(|all| Vec::from_iter(all.iter().map(|sides| product(sides))));
        // PyTorch gives NCCL a scatter's output as its input.
        if self.profiling_name == "nccl:scatter" {
            tensors.reverse();
        }
        let [input, output] = tensors.each_ref().map(|each| (!each.is_empty()).then(|| total(each)));
        let is_list = kind == Some(Kind::Collective(Collective::AllToAll)) && tensors[0].len() > 1;
        let name = json::name(&self.process_group[0]).or_else(|| json::name(&self.pg_id));
        let mut call = Call {
            dtype: self.input_dtypes.iter().chain(&self.output_dtypes).next().cloned(),
            input,
            output,
            splits: is_list.then_some(tensors),
            peer,
            ..Call::new(self.profiling_name.split(' ').next().unwrap_or_default(), kind)
        };
        call.group = Group { name, size: call.implied_group_size(), place: None };
        call
    }
}
