//! PARAM's basic traces: a JSON list of entries, with sizes in elements.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;

use super::json::each_element;
use crate::model::{Collective, checked_matmul};
use crate::trace::call::{Call, Content, Group, Kind, Trace, letters, matmul_type};

/// The name of the group of entries that name none.
const WORLD: &str = "world";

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

#[derive(Default)]
struct Reader {
    trace: Trace,
    /// The positions of the entries that each open request stands for.
    requests: HashMap<String, Vec<usize>>,
    /// Those of the messages since the last `batch_isend_irecv`.
    batch: Vec<usize>,
    /// For each `pg_id`, the name of its group in the trace.
    groups: HashMap<String, String>,
}

pub fn read(text: &str) -> Result<Trace, String> {
    let mut reader = Reader::default();
    reader.trace.groups.insert(WORLD.to_owned(), Vec::new());
    let mut json = serde_json::Deserializer::from_str(text);
    each_element(&mut json, |number, raw| {
        reader.take(number, &raw).map_err(|cause| format!("entry {number}: {cause}"))
    })
    .and_then(|()| json.end())
    .map_err(|error| error.to_string())?;
    Ok(reader.trace)
}

fn required<T>(value: Option<T>, field: &str) -> Result<T, String> {
    value.ok_or_else(|| format!("`{field}` is missing"))
}

fn skipped(operation: &str, reason: impl Into<String>) -> Content {
    Content::Skipped(Box::new((operation.to_owned(), reason.into())))
}

impl Reader {
    fn take(&mut self, number: usize, raw: &Raw) -> Result<(), String> {
        let Some(operation) = &raw.comms else {
            let content = product(required(raw.compute.as_ref(), "comms")?, raw)?;
            return self.trace.push(number, content, true).map(drop);
        };
        let name = letters(operation);
        let request = raw.req.as_ref().map(Value::to_string);
        let group = self.group(raw);
        let mut call = Call::new(operation, Kind::named(&name));
        match (name.as_str(), call.kind) {
            // It only names a group.
            ("init", _) => return Ok(()),
            ("batchisendirecv", _) => {
                let batch = std::mem::take(&mut self.batch);
                self.requests.extend(request.map(|request| (request, batch)));
                return Ok(());
            }
            ("wait", _) => return self.wait(number, operation, request),
            (_, Some(Kind::Collective(collective))) => {
                call.group = group;
                sizes(&mut call, collective, name == "alltoall", raw)?;
            }
            (_, Some(kind)) => message(&mut call, kind, raw)?,
            (_, None) => (call.input, call.output) = (raw.in_msg_size, raw.out_msg_size),
        }
        call.dtype = raw.dtype.clone().filter(|_| name != "barrier");
        let returns_at_once = matches!(name.as_str(), "isend" | "irecv") || raw.use_batch == Some(true);
        let blocks = name == "barrier" || !(returns_at_once || request.is_some());
        let content = self.trace.call(call, None);
        let position = self.trace.push(number, content, blocks)?;
        self.batch.extend((raw.use_batch == Some(true)).then_some(position));
        self.requests.extend(request.map(|request| (request, vec![position])));
        Ok(())
    }

    fn group(&mut self, raw: &Raw) -> Group {
        let id = raw.pg_id.as_ref().map(Value::to_string);
        let name = match raw.global_ranks.as_ref().filter(|members| !members.is_empty()) {
            Some(members) => {
                let name = format!("{members:?}");
                self.trace.groups.entry(name.clone()).or_insert_with(|| members.clone());
                self.groups.extend(id.map(|id| (id, name.clone())));
                Some(name)
            }
            None => id.and_then(|id| self.groups.get(&id).cloned()),
        };
        // An entry that gives only a size may be of a sub-group, so it must not pass for the world.
        let name = name.or_else(|| raw.world_size.is_none().then(|| WORLD.to_owned()));
        Group { name, size: raw.world_size, place: None }
    }

    fn wait(&mut self, number: usize, operation: &str, request: Option<String>) -> Result<(), String> {
        let mut add = |content| self.trace.push(number, content, true).map(drop);
        match request.map(|request| self.requests.remove(&request).unwrap_or_default()).as_deref() {
            None => add(Content::Wait(None)),
            Some([]) => add(skipped(operation, "no entry has its request open")),
            Some(positions) => positions.iter().try_for_each(|&each| add(Content::Wait(Some(each)))),
        }
    }
}

/// The ranks of a message are world ranks.
fn message(call: &mut Call, kind: Kind, raw: &Raw) -> Result<(), String> {
    let rank = |value: Option<i64>, field| required(value.and_then(|rank| usize::try_from(rank).ok()), field);
    let (peer, count) = match kind {
        Kind::Send => (rank(raw.dst_rank, "dst_rank")?, required(raw.in_msg_size, "in_msg_size")?),
        _ => (rank(raw.src_rank, "src_rank")?, required(raw.out_msg_size, "out_msg_size")?),
    };
    (call.peer, call.share, call.group.name) = (Some(peer), Some(count), Some(WORLD.to_owned()));
    required(raw.dtype.as_ref(), "dtype").map(drop)
}

fn sizes(call: &mut Call, collective: Collective, is_list: bool, raw: &Raw) -> Result<(), String> {
    use Collective::*;
    if collective == Barrier {
        return Ok(());
    }
    let (sent, received) =
        (required(raw.in_msg_size, "in_msg_size")?, required(raw.out_msg_size, "out_msg_size")?);
    let splits = [&raw.in_split, &raw.out_split].map(|list| list.clone().unwrap_or_default());
    call.share = match collective {
        ReduceScatter | Scatter => Some(received),
        Broadcast => Some(sent.max(received)),
        // Of a list of tensors, the UCC tracer records the first.
        AllToAll if is_list && raw.device.is_some() && splits.iter().all(Vec::is_empty) => Some(sent),
        AllToAll => None,
        _ => Some(sent),
    };
    (call.input, call.output) = (Some(sent), Some(received));
    call.splits = (collective == AllToAll).then_some(splits);
    call.peer = raw.root.and_then(|root| usize::try_from(root).ok());
    required(raw.dtype.as_ref(), "dtype").map(drop)
}

fn product(kind: &str, raw: &Raw) -> Result<Content, String> {
    if !kind.eq_ignore_ascii_case("gemm") {
        return Ok(skipped(kind, "gemm is the only computation here"));
    }
    let sides = match [raw.mm0_dim0, raw.mm0_dim1, raw.mm1_dim0, raw.mm1_dim1] {
        [Some(m), Some(k), Some(rows), Some(n)] if k == rows => [m, k, n],
        [Some(_), Some(_), Some(_), Some(_)] => {
            return Err("`mm0_dim1` and `mm1_dim0` must be equal".to_owned());
        }
        _ => [required(raw.mm_dim, "mm_dim")?; 3],
    };
    let count = raw.count.unwrap_or(1);
    match matmul_type(raw.dtype.as_deref().unwrap_or("float")) {
        Ok(dtype) => checked_matmul(sides, dtype, count).map(|matmul| Content::Multiply(matmul, count)),
        Err(reason) => Ok(skipped(kind, reason)),
    }
}
