//! The JSON records of NCCL's Inspector plugin.
//!
//! Each process samples its calls on its own, so a collective that any member logged is given to all.

use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;
use serde_json::Value;

use super::{Identity, Membership, Process, Processes};
use crate::trace::call::{Call, Kind, MOST_ENTRIES, too_many_entries};
use crate::trace::read::json;

const UNLOGGED: &str = "Inspector did not log it, being too small or too soon after another";

#[derive(Deserialize)]
struct Record {
    header: Option<Header>,
    #[serde(default)]
    metadata: Metadata,
    #[serde(alias = "p2p_perf")]
    coll_perf: Option<Performed>,
}

#[derive(Deserialize)]
struct Header {
    #[serde(default)]
    id: Value,
    rank: usize,
    n_ranks: usize,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    hostname: Option<String>,
    pid: Value,
    dump_timestamp_us: u64,
}

#[derive(Deserialize)]
struct Performed {
    #[serde(alias = "p2p")]
    coll: String,
    /// Counts the calls of one collective in one communicator, or a process's messages there.
    #[serde(alias = "p2p_sn")]
    coll_sn: u64,
    /// Of one rank's share.
    #[serde(alias = "p2p_msg_size_bytes")]
    coll_msg_size_bytes: usize,
    p2p_peer: Option<usize>,
}

/// The time of a call's dump and the number of its record, which put calls in order; and the call.
type Logged = ((u64, usize), Call);

#[derive(Default)]
pub struct Calls {
    /// By communicator, and then by operation and count.
    collectives: HashMap<String, BTreeMap<(String, u64), Logged>>,
    /// By process, and then by communicator and count.
    messages: HashMap<Identity, BTreeMap<(String, u64), Logged>>,
    is_cut_short: bool,
}

pub fn read(processes: &mut Processes, file: &str, text: &str) -> Result<(), String> {
    for (index, record) in serde_json::Deserializer::from_str(text).into_iter::<Record>().enumerate() {
        let (header, metadata, performed) = match record {
            Ok(Record { header: Some(header), metadata, coll_perf: Some(performed) }) => {
                (header, metadata, performed)
            }
            Ok(_) => continue,
            Err(error) if error.is_eof() && index > 0 => {
                processes.inspected.is_cut_short = true;
                break;
            }
            Err(error) => return Err(json::refusal("an NCCL Inspector log", &error)),
        };
        if header.rank >= header.n_ranks {
            return Err(format!("record {} is of rank {} among {}", index + 1, header.rank, header.n_ranks));
        }
        let id = json::name(&header.id).unwrap_or_default();
        let membership =
            Membership { id: id.clone(), is_shared: true, place: Some(header.rank), size: header.n_ranks };
        let mut identity =
            (metadata.hostname.unwrap_or_else(|| file.to_owned()), 0, metadata.pid.to_string());
        // A process that is two ranks of one communicator drives two GPUs.
        let first = processes.all.get(&identity).and_then(|process| process.memberships.get(&id));
        if first.is_some_and(|first| first.place != membership.place) {
            identity.1 = header.rank + 1;
        }
        let bytes = performed.coll_msg_size_bytes;
        let (dtype, size) = [("float32", 4), ("float16", 2)]
            .into_iter()
            .find(|(_, size)| bytes % size == 0)
            .unwrap_or(("uint8", 1));
        let call = Call {
            dtype: Some(dtype.to_owned()),
            share: Some(bytes / size),
            peer: performed.p2p_peer,
            group: membership.group(),
            ..Call::new(&performed.coll, Kind::named(&performed.coll))
        };
        processes.process(identity.clone(), file)?.memberships.entry(id.clone()).or_insert(membership);
        let logged = ((metadata.dump_timestamp_us, index + 1), call);
        if logged.1.kind.is_some_and(Kind::is_message) {
            processes.inspected.messages.entry(identity).or_default().insert((id, performed.coll_sn), logged);
        } else {
            let calls = processes.inspected.collectives.entry(id).or_default();
            let known = calls.entry((performed.coll, performed.coll_sn)).or_insert(logged.clone());
            known.0 = known.0.min(logged.0);
        }
    }
    Ok(())
}

/// How many calls are missing between each two that have one name and are counted together.
fn gaps(calls: &BTreeMap<(String, u64), Logged>) -> impl Iterator<Item = (&String, u64)> {
    let neighbours = calls.keys().zip(calls.keys().skip(1)).filter(|(earlier, later)| earlier.0 == later.0);
    neighbours.map(|(earlier, later)| (&earlier.0, later.1 - earlier.1 - 1)).filter(|&(_, count)| count > 0)
}

impl Calls {
    pub(super) fn deal_out(&mut self, processes: &mut BTreeMap<Identity, Process>) -> Result<(), String> {
        let mut entries = 0;
        for (identity, Process { trace, memberships }) in processes {
            let messages = self.messages.remove(identity).unwrap_or_default();
            trace
                .unrecorded
                .extend(gaps(&messages).map(|(_, count)| ("Send or Recv".to_owned(), UNLOGGED, count)));
            let mut own = Vec::from_iter(messages.into_values());
            for (membership, calls) in
                memberships.values().filter_map(|each| Some((each, self.collectives.get(&each.id)?)))
            {
                own.extend(
                    calls
                        .values()
                        .map(|(order, call)| (*order, Call { group: membership.group(), ..call.clone() })),
                );
                trace
                    .unrecorded
                    .extend(gaps(calls).map(|(operation, count)| (operation.clone(), UNLOGGED, count)));
            }
            entries += own.len();
            if entries > MOST_ENTRIES / 2 {
                return Err(too_many_entries());
            }
            own.sort_by(|(a, first), (b, second)| (a, &first.group.name).cmp(&(b, &second.group.name)));
            own.into_iter().try_for_each(|((_, number), call)| trace.call_and_wait(number, call, None))?;
            trace.assume(
                "NCCL Inspector records no data types, so float32 stands in where the size allows, and it may \
                 have skipped small calls",
            );
            if self.is_cut_short {
                trace.assume("a log's last record is cut short, and was not read");
            }
        }
        Ok(())
    }
}
