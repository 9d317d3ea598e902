//! PARAM's basic traces: a JSON list of entries, with sizes in elements.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;

use super::record::{self, Action, Message, RankLog, Shape, Unusable, each_element, malformed, omitted};
use crate::experiment::replay::script::checked_matmul;
use crate::model::{Collective, DType};

#[derive(Deserialize)]
struct Raw {
    comms: Option<String>,
    compute: Option<String>,
    req: Option<Value>,
    dtype: Option<String>,
    /// Only PyTorch's UCC tracer writes this.
    #[serde(rename = "devType")]
    device: Option<String>,
    in_msg_size: Option<usize>,
    out_msg_size: Option<usize>,
    in_split: Option<Vec<usize>>,
    out_split: Option<Vec<usize>>,
    /// Negative where there is none.
    root: Option<i64>,
    world_size: Option<usize>,
    pg_id: Option<Value>,
    global_ranks: Option<Vec<usize>>,
    src_rank: Option<i64>,
    dst_rank: Option<i64>,
    use_batch: Option<bool>,
    mm_dim: Option<usize>,
    mm0_dim0: Option<usize>,
    mm0_dim1: Option<usize>,
    mm1_dim0: Option<usize>,
    mm1_dim1: Option<usize>,
    count: Option<usize>,
}

struct Reader<'a> {
    log: RankLog<'a>,
    /// The positions of the entries that each open request stands for.
    requests: HashMap<String, Vec<usize>>,
    /// Those of the messages since the last `batch_isend_irecv`.
    batch: Vec<usize>,
    groups: HashMap<String, Vec<usize>>,
}

pub fn read(text: &str, log: RankLog) -> Result<(), String> {
    let mut reader = Reader { log, requests: HashMap::new(), batch: Vec::new(), groups: HashMap::new() };
    let mut json = serde_json::Deserializer::from_str(text);
    each_element(&mut json, |number, raw| reader.take(number, &raw))
        .and_then(|()| json.end())
        .map_err(|error| error.to_string())
}

fn required<T>(value: Option<T>, field: &str) -> Result<T, Unusable> {
    value.map_or_else(|| malformed(format!("`{field}` is missing")), Ok)
}

impl Reader<'_> {
    fn take(&mut self, number: usize, raw: &Raw) -> Result<(), String> {
        let Some(operation) = &raw.comms else {
            let action = required(raw.compute.as_ref(), "comms").and_then(|kind| product(kind, raw));
            return self.log.add(number, raw.compute.as_deref().unwrap_or_default(), action, true).map(drop);
        };
        let name: String = operation.to_lowercase().chars().filter(char::is_ascii_alphabetic).collect();
        let request = raw.req.as_ref().map(Value::to_string);
        if let (Some(id), Some(members)) =
            (&raw.pg_id, raw.global_ranks.as_ref().filter(|all| !all.is_empty()))
        {
            self.groups.insert(id.to_string(), members.clone());
        }
        let action = match name.as_str() {
            // It only names a group.
            "init" => return Ok(()),
            "batchisendirecv" => {
                let batch = std::mem::take(&mut self.batch);
                self.requests.extend(request.map(|request| (request, batch)));
                return Ok(());
            }
            "wait" => return self.wait(number, operation, request),
            "send" | "isend" => self.transfer(raw, true),
            "recv" | "irecv" => self.transfer(raw, false),
            name => self.collective(name, raw),
        };
        let returns_at_once = matches!(name.as_str(), "isend" | "irecv") || raw.use_batch == Some(true);
        let blocks = name == "barrier" || !(returns_at_once || request.is_some());
        let position = self.log.add(number, operation, action, blocks)?;
        self.batch.extend(position.filter(|_| raw.use_batch == Some(true)));
        self.requests.extend(request.map(|request| (request, Vec::from_iter(position))));
        Ok(())
    }

    fn wait(&mut self, number: usize, operation: &str, request: Option<String>) -> Result<(), String> {
        let mut add = |action| self.log.add(number, operation, action, true).map(drop);
        match request.map(|request| self.requests.remove(&request).unwrap_or_default()).as_deref() {
            None => add(Ok(Action::Wait(None))),
            Some([]) => add(omitted("no entry that is replayed has its request open")),
            Some(positions) => positions.iter().try_for_each(|&each| add(Ok(Action::Wait(Some(each))))),
        }
    }

    fn transfer(&self, raw: &Raw, sends: bool) -> Result<Action, Unusable> {
        let rank =
            |value: Option<i64>, field| required(value.and_then(|rank| usize::try_from(rank).ok()), field);
        let own = self.log.rank;
        let (from, to, count) = match sends {
            true => (own, rank(raw.dst_rank, "dst_rank")?, required(raw.in_msg_size, "in_msg_size")?),
            false => (rank(raw.src_rank, "src_rank")?, own, required(raw.out_msg_size, "out_msg_size")?),
        };
        let dtype = record::dtype(required(raw.dtype.as_deref(), "dtype")?)?;
        self.log.transfer(Message { from, to, dtype, count })
    }

    fn collective(&mut self, name: &str, raw: &Raw) -> Result<Action, Unusable> {
        use Collective::*;
        let collective = match name {
            "barrier" => Barrier,
            "allreduce" | "allreducecoalesced" => AllReduce,
            "reduce" => Reduce,
            "broadcast" => Broadcast,
            "allgather" | "allgatherbase" | "allgatherintotensorcoalesced" => AllGather,
            "reducescatter" | "reducescatterbase" | "reducescattertensorcoalesced" => ReduceScatter,
            "gather" => Gather,
            "scatter" => Scatter,
            "alltoall" | "alltoallv" | "alltoallbase" | "alltoallsingle" => AllToAll,
            _ => return omitted("there is no such collective here"),
        };
        let named = raw.pg_id.as_ref().and_then(|id| self.groups.get(&id.to_string()));
        let members = raw.global_ranks.as_ref().filter(|members| !members.is_empty()).or(named);
        let (grouping, ranks) = self.log.grouping(members.map(Vec::as_slice))?;
        match raw.world_size {
            Some(size) if size > self.log.world_size => {
                return malformed(format!(
                    "its world_size is {size}, so the traces of some ranks are missing"
                ));
            }
            Some(size) if size < ranks && members.is_none() => {
                return omitted("the ranks of its group are not given");
            }
            _ => {}
        }
        let mut shape =
            Shape { collective, dtype: DType::Float32, count: 0, root: 0, grouping, splits: None };
        if collective != Barrier {
            let sent = required(raw.in_msg_size, "in_msg_size")?;
            let received = required(raw.out_msg_size, "out_msg_size")?;
            shape.dtype = record::dtype(required(raw.dtype.as_deref(), "dtype")?)?;
            if collective == AllToAll {
                let lists = [&raw.in_split, &raw.out_split].map(|list| list.clone().unwrap_or_default());
                shape.splits = record::splits(lists, [sent, received], ranks)?;
            }
            shape.count = match collective {
                ReduceScatter | Scatter => received,
                Broadcast => sent.max(received),
                // Of a list of tensors, that tracer records the first.
                AllToAll if name == "alltoall" && raw.device.is_some() => sent,
                AllToAll if shape.splits.is_none() => record::even_share(sent, ranks)?,
                _ => sent,
            };
        }
        match raw.root.and_then(|root| usize::try_from(root).ok()) {
            _ if !collective.has_root() => {}
            Some(root) => shape.root = root,
            None => _ = self.log.recording.assumptions.insert("rank 0 is the root where an entry names none"),
        }
        self.log.collective(shape, ranks)
    }
}

fn product(kind: &str, raw: &Raw) -> Result<Action, Unusable> {
    if !kind.eq_ignore_ascii_case("gemm") {
        return omitted("gemm is the only computation here");
    }
    let sides = match [raw.mm0_dim0, raw.mm0_dim1, raw.mm1_dim0, raw.mm1_dim1] {
        [Some(m), Some(k), Some(rows), Some(n)] if k == rows => [m, k, n],
        [Some(_), Some(_), Some(_), Some(_)] => return malformed("`mm0_dim1` and `mm1_dim0` must be equal"),
        _ => [required(raw.mm_dim, "mm_dim")?; 3],
    };
    let (dtype, count) =
        (record::matmul_type(raw.dtype.as_deref().unwrap_or("float"))?, raw.count.unwrap_or(1));
    checked_matmul(sides, dtype, count).map(|matmul| Action::Multiply(matmul, count)).or_else(malformed)
}
