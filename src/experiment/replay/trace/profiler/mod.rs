//! Traces of the PyTorch profiler, recorded with `record_shapes=True`.

mod event;

use std::collections::{HashMap, VecDeque};

use serde::Deserialize;

use super::record::{self, Action, Message, RankLog, Recording, Shape, Unusable, malformed, omitted};
use crate::experiment::replay::script::checked_matmul;
use crate::model::{Collective, DType};
use event::{Event, Relevant, Role, product};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct File {
    #[serde(deserialize_with = "event::relevant")]
    trace_events: Vec<Relevant>,
    #[serde(default)]
    distributed_info: Distributed,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Distributed {
    rank: Option<usize>,
    world_size: Option<usize>,
    pg_config: Vec<Group>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Group {
    pg_name: String,
    pg_size: Option<usize>,
    ranks: Vec<usize>,
}

struct Reader<'a> {
    log: RankLog<'a>,
    groups: &'a [Group],
    /// The backend's records that no call has claimed, by their number of elements.
    work: HashMap<usize, VecDeque<&'a Event>>,
    /// Positions of the collectives that nothing has waited for.
    running: VecDeque<usize>,
    /// Likewise of receives.
    receiving: Vec<usize>,
}

pub fn read(text: &str, recording: &mut Recording, named_rank: Option<usize>) -> Result<(), String> {
    let File { trace_events: events, distributed_info: job } =
        serde_json::from_str(text).map_err(|error| format!("not a PyTorch profiler trace: {error}"))?;
    let files = recording.ranks.len();
    if let Some(ranks) = job.world_size.filter(|&ranks| ranks != files) {
        return Err(format!(
            "the job had {ranks} ranks, but the folder has {files} .json files; give one per rank"
        ));
    }
    recording.assumptions.insert(
        "of a profiler trace only the collectives and matmuls are replayed, so the step is shorter than \
         the job's",
    );
    let mut work: HashMap<usize, VecDeque<&Event>> = HashMap::new();
    for Relevant { event, .. } in events.iter().filter(|each| each.role == Role::Work) {
        event.elements(0).into_iter().for_each(|elements| work.entry(elements).or_default().push_back(event));
    }
    let log = recording.begin(job.rank.or(named_rank))?;
    let mut reader =
        Reader { log, groups: &job.pg_config, work, running: VecDeque::new(), receiving: Vec::new() };

    let has_calls = events.iter().any(|each| each.role == Role::Call);
    // Each thread's latest call or matmul. What starts inside it is a part of it.
    let mut busy_until: HashMap<&serde_json::Value, f64> = HashMap::new();
    for (index, relevant @ Relevant { number, role, event }) in events.iter().enumerate() {
        if busy_until.get(&event.tid).is_some_and(|&end| event.start() < end) {
            continue;
        }
        if matches!(role, Role::Work | Role::Details) {
            // Gloo's records run on threads of their own, so they are strays only if there is no call.
            if *role == Role::Details || !has_calls {
                reader.log.add(*number, &event.name, omitted("no c10d:: call was recorded for it"), true)?;
            }
            continue;
        }
        if matches!(role, Role::Call | Role::Matmul) {
            busy_until.insert(&event.tid, event.end());
        }
        let during =
            events[index + 1..].iter().take(64).take_while(|later| later.event.start() <= event.end());
        let mut details = during.filter(|later| later.role == Role::Details && later.event.tid == event.tid);
        reader.take(relevant, details.next().map(|details| &details.event))?;
    }
    Ok(())
}

fn recorded<T>(value: Option<T>, what: &str) -> Result<T, Unusable> {
    value.map_or_else(|| omitted(format!("the trace lacks its {what}")), Ok)
}

impl<'a> Reader<'a> {
    fn take(
        &mut self,
        Relevant { number, role, event }: &Relevant,
        details: Option<&Event>,
    ) -> Result<(), String> {
        let is_message = matches!(event.name.as_str(), "c10d::send" | "c10d::recv_");
        // A trace does not tell recv from irecv, so a message is taken to be needed by what comes next.
        let mut waits = if is_message { Vec::new() } else { std::mem::take(&mut self.receiving) };
        match role {
            Role::Wait if waits.is_empty() => waits.extend(self.running.pop_front()),
            Role::Boundary => waits.extend(self.running.drain(..)),
            _ => {}
        }
        for position in waits {
            self.log.add(*number, "wait", Ok(Action::Wait(Some(position))), false)?;
        }
        let action = match role {
            Role::Call | Role::Matmul if event.args.dims.is_null() => {
                malformed("it has no shapes; record with torch.profiler.profile(record_shapes=True)")
            }
            Role::Matmul => matmul(event),
            Role::Call if is_message => self.transfer(event, details),
            Role::Call => self.collective(event, details),
            _ => return Ok(()),
        };
        let blocks = *role == Role::Matmul || event.name == "c10d::barrier" || event.is_synchronous();
        let position = self.log.add(*number, &event.name, action, blocks)?.filter(|_| !blocks);
        if position.is_some() {
            self.log.recording.assumptions.insert(
                "a profiler trace does not say where each asynchronous call was waited for, so the exposed \
                 communication is an estimate",
            );
        }
        match event.name.as_str() {
            "c10d::recv_" => self.receiving.extend(position),
            _ => self.running.extend(position),
        }
        Ok(())
    }

    /// The members of a call's group; `None` for the whole world.
    fn members(&self, details: Option<&Event>) -> Result<Option<Vec<usize>>, Unusable> {
        let world_size = self.log.world_size;
        let Some(details) = details.map(|details| &details.args) else {
            let is_world = |group: &Group| group.pg_size.is_none_or(|size| size == world_size);
            return match self.groups.iter().all(is_world) {
                true => Ok(None),
                false => omitted("the job had sub-groups, and the trace does not say which one it used"),
            };
        };
        if details.group_size == world_size {
            return Ok(None);
        }
        let configured = self.groups.iter().find(|group| details.group_name == *group.pg_name);
        let listed = details.group_ranks.as_str().and_then(|list| serde_json::from_str(list).ok());
        recorded(listed.or(configured.map(|group| group.ranks.clone())), "group").map(Some)
    }

    /// A backend's record is found by its size, which is that of `argument` for one rank or for all.
    fn dtype(
        &mut self,
        event: &Event,
        argument: usize,
        details: Option<&Event>,
        ranks: usize,
    ) -> Result<DType, Unusable> {
        let mut claim = |elements: usize| {
            let records = self.work.get_mut(&elements)?;
            std::iter::from_fn(|| records.pop_front()).find(|work| work.start() >= event.start())?.dtype(0)
        };
        let elements = event.elements(argument).unwrap_or(0);
        let of_work = claim(elements).or_else(|| claim(elements.saturating_mul(ranks)));
        let of_details = details.and_then(|details| details.args.dtype.as_str());
        record::dtype(recorded(event.dtype(argument).or(of_details).or(of_work), "data type")?)
    }

    fn transfer(&mut self, event: &Event, details: Option<&Event>) -> Result<Action, Unusable> {
        let peer: usize = recorded(event.value(2), "peer")?;
        let peer = recorded(self.members(details)?.map_or(Some(peer), |all| all.get(peer).copied()), "peer")?;
        let (from, to) =
            if event.name == "c10d::send" { (self.log.rank, peer) } else { (peer, self.log.rank) };
        let (count, dtype) = (recorded(event.elements(0), "size")?, self.dtype(event, 0, details, 1)?);
        self.log.transfer(Message { from, to, dtype, count })
    }

    fn collective(&mut self, event: &Event, details: Option<&Event>) -> Result<Action, Unusable> {
        use Collective::*;
        let name = event.name.trim_start_matches("c10d::").trim_matches('_');
        // With the arguments that hold one rank's share, and the root.
        let (collective, share, root) = match name {
            "barrier" => (Barrier, 0, None),
            "allreduce" | "allreduce_coalesced" => (AllReduce, 0, None),
            "broadcast" => (Broadcast, 0, Some(2)),
            "reduce" => (Reduce, 0, Some(3)),
            "allgather" | "allgather_base" | "allgather_into_tensor_coalesced" => (AllGather, 1, None),
            "reduce_scatter" | "reduce_scatter_base" | "reduce_scatter_tensor_coalesced" => {
                (ReduceScatter, 0, None)
            }
            "gather" => (Gather, 1, Some(3)),
            // Only the root's trace would have the type, and all ranks must leave out the same calls.
            "scatter" if details.is_none() => return recorded(None, "data type"),
            "scatter" => (Scatter, 0, Some(3)),
            "alltoall" | "alltoall_base" => (AllToAll, 1, None),
            _ => return omitted("there is no such collective here"),
        };
        let (grouping, ranks) = self.log.grouping(self.members(details)?.as_deref())?;
        let root = root.map_or(Ok(0), |argument| recorded(event.value(argument), "root"))?;
        let mut shape = Shape { collective, dtype: DType::Float32, count: 0, root, grouping, splits: None };
        if collective != Barrier {
            shape.count = recorded(event.elements(share), "size")?;
            shape.dtype = self.dtype(event, share, details, ranks)?;
        }
        if collective == AllToAll {
            // Split sizes count rows.
            let rows = |tensor, list| {
                let row = product(event.sides(tensor)?.get(1..)?);
                Some(
                    event
                        .value::<Vec<usize>>(list)?
                        .into_iter()
                        .map(|rows| rows.saturating_mul(row))
                        .collect(),
                )
            };
            let lists = if name == "alltoall" {
                event.tensors(1).zip(event.tensors(0))
            } else {
                rows(1, 4).zip(rows(0, 3))
            };
            let totals = [shape.count, recorded(event.elements(0), "size")?];
            shape.splits = record::splits(recorded(lists, "splits")?.into(), totals, ranks)?;
            if shape.splits.is_none() {
                shape.count = record::even_share(shape.count, ranks)?;
            }
        }
        self.log.collective(shape, ranks)
    }
}

fn matmul(event: &Event) -> Result<Action, Unusable> {
    // These take what they add to the product first.
    let left = usize::from(event.name.contains("add"));
    let dtype = record::matmul_type(recorded(event.dtype(left), "data type")?)?;
    let (left, right) = recorded(event.sides(left).zip(event.sides(left + 1)), "shapes")?;
    let (count, sides) = match (&left[..], &right[..]) {
        (&[m, k], &[_, n]) => (1, [m, k, n]),
        (&[batch, m, k], &[_, _, n]) => (batch, [m, k, n]),
        _ => return recorded(None, "shapes"),
    };
    checked_matmul(sides, dtype, count).map(|matmul| Action::Multiply(matmul, count)).or_else(omitted)
}
