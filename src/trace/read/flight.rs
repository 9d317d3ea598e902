//! Dumps of PyTorch's flight recorder, in JSON or as a pickle.

use indexmap::IndexMap;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::{format, json, pickle};
use crate::model::Collective;
use crate::trace::call::{Call, Group, Kind, MOST_ENTRIES, Trace, product, too_many_entries, total};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Record {
    #[serde(deserialize_with = "entries")]
    pub entries: Vec<FlightEntry>,
    pg_config: IndexMap<String, Value>,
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
    input_sizes: Vec<Vec<usize>>,
    output_sizes: Vec<Vec<usize>>,
    input_dtypes: Vec<String>,
    output_dtypes: Vec<String>,
    pub time_created_ns: Option<i64>,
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

pub fn read(bytes: &[u8]) -> Result<Record, String> {
    let record = if format::is_pickle(bytes) {
        // The Python stack of each call is most of a dump.
        serde_json::from_value(pickle::read(bytes, "frames")?)
    } else {
        serde_json::from_str(&json::text(bytes))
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

    pub fn into_trace(self) -> Result<Trace, String> {
        let mut trace = Trace::default();
        self.add_groups(&mut trace);
        trace.assume(
            "a flight record has no computation and marks no steps, so its calls are replayed one after \
             another as one step",
        );
        // Such an entry only closes a batch, whose calls have entries of their own.
        let closes_batch = |entry: &FlightEntry| {
            entry.profiling_name.ends_with(":coalesced") && entry.input_sizes.is_empty()
        };
        for (index, entry) in self.entries.iter().enumerate().filter(|(_, entry)| !closes_batch(entry)) {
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
    pub fn call(&self) -> Call {
        let (kind, peer) = kind_and_peer(&self.profiling_name);
        let tensors = [&self.input_sizes, &self.output_sizes]
            .map(|all| Vec::from_iter(all.iter().map(|sides| product(sides))));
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
