//! Reads one call's arguments from whichever of its nested events the trace has.

use serde_json::Value;

use super::event::{Event, Role};
use crate::model::Collective::*;
use crate::trace::call::{Call, Group, Kind, Trace, letters, product};
use crate::trace::read::{flight, json};

/// The events of one call, by their [`Role`], from the outermost in. At least one is set.
#[derive(Clone, Copy, Default)]
pub struct Layers<'a>(pub [Option<&'a Event>; 4]);

impl<'a> Layers<'a> {
    pub fn get(&self, role: Role) -> Option<&'a Event> {
        self.0[role as usize]
    }

    pub fn outermost(&self) -> Option<&'a Event> {
        self.0.into_iter().flatten().next()
    }

    /// Whether the caller says that it waited.
    pub fn is_synchronous(&self) -> bool {
        let said = |call: &Event| call.values().iter().any(|flag| flag == "False" || flag == false);
        match (self.get(Role::Call), self.get(Role::Wrapper)) {
            (Some(call), _) => said(call) || call.name.contains("barrier"),
            (None, wrapper) => wrapper.is_some_and(|wrapper| !wrapper.name.contains("c10d_functional")),
        }
    }

    /// Each layer fills in what those before it lack. Groups that it lists are added to `trace`.
    pub fn call(&self, trace: &mut Trace) -> Call {
        let layers = [
            self.get(Role::Call).map(of_call),
            self.get(Role::Details).map(|details| of_details(details, trace)),
            self.get(Role::Work).map(of_work),
            self.get(Role::Wrapper).map(of_wrapper),
        ];
        let mut call = layers.into_iter().flatten().reduce(complete).unwrap_or_default();
        if call.kind == Some(Kind::Collective(Barrier)) {
            return Call { group: call.group, ..Call::new(&call.operation, call.kind) };
        }
        call.group.size = call.group.size.or(call.implied_group_size());
        call
    }
}

pub fn complete(call: Call, other: Call) -> Call {
    // Gloo runs some collectives as others, whose sizes then mean something else.
    let sized = |size: Option<usize>| {
        size.filter(|_| call.kind.is_none() || other.kind.is_none() || call.kind == other.kind)
    };
    Call {
        kind: if call.operation == "record_param_comms" { call.kind.or(other.kind) } else { call.kind },
        dtype: call.dtype.or(other.dtype),
        input: call.input.or(sized(other.input)),
        output: call.output.or(sized(other.output)),
        splits: call.splits.or(other.splits),
        peer: call.peer.or(other.peer),
        group: Group {
            name: call.group.name.or(other.group.name),
            size: call.group.size.or(other.group.size),
            place: None,
        },
        operation: if call.operation == "record_param_comms" { other.operation } else { call.operation },
        ..call
    }
}

fn tensor_type(event: &Event, argument: usize) -> Option<String> {
    event.dtype(argument).or(event.args.dtype.as_str()).map(str::to_owned)
}

fn of_call(event: &Event) -> Call {
    let mut call = Call::new(&event.name, Kind::named(event.operator()));
    // The arguments that are the input, the output, and the root or peer.
    let (input, output, peer) = match call.kind {
        Some(Kind::Collective(Broadcast) | Kind::Send | Kind::Receive) => (0, 0, Some(2)),
        Some(Kind::Collective(Reduce)) => (0, 0, Some(3)),
        Some(Kind::Collective(Gather | Scatter)) => (1, 0, Some(3)),
        Some(Kind::Collective(AllGather | ReduceScatter | AllToAll)) => (1, 0, None),
        _ => (0, 0, None),
    };
    (call.input, call.output) = (event.elements(input), event.elements(output));
    (call.dtype, call.peer) = (tensor_type(event, input), peer.and_then(|argument| event.value(argument)));
    call.splits = match event.operator() {
        "alltoall_" => event.tensors(1).zip(event.tensors(0)).map(Into::into),
        "alltoall_base_" => event.value(4).zip(event.value(3)).map(Into::into),
        _ => None,
    };
    call
}

fn of_details(event: &Event, trace: &mut Trace) -> Call {
    let args = &event.args;
    let name = args.collective.as_str();
    let mut call = Call::new(name.unwrap_or("record_param_comms"), name.and_then(Kind::named));
    call.dtype = args.dtype.as_str().or(event.dtype(0)).map(str::to_owned);
    (call.input, call.output) =
        (json::loose(&args.input).or_else(|| event.elements(0)), json::loose(&args.output));
    // The profiler shortens a long list, which then cannot be read.
    let splits = json::loose(&args.input_splits).zip(json::loose(&args.output_splits));
    call.splits = splits.filter(|_| call.kind == Some(Kind::Collective(AllToAll))).map(Into::into);
    let size = json::loose::<usize>(&args.group_size).filter(|&size| size > 0);
    call.group = Group { name: json::name(&args.group_name), size, place: None };
    if call.group.name.as_ref().is_none_or(|name| !trace.groups.contains_key(name))
        && size != trace.world_size
        && let Some(members) = members(event, size)
    {
        let name = call.group.name.get_or_insert_with(|| format!("{members:?}"));
        trace.groups.insert(name.clone(), members);
    }
    call.peer = peer(event, &call, trace);
    call
}

/// A rooted collective's root or a message's other end, numbered within the group.
fn peer(event: &Event, call: &Call, trace: &Trace) -> Option<usize> {
    let stated = match call.kind? {
        Kind::Send => &event.args.destination,
        Kind::Receive => &event.args.source,
        Kind::Collective(collective) if collective.has_root() => &Value::Null,
        Kind::Collective(_) => return None,
    };
    // Among the inputs, it comes just before the collective's name.
    let named_at = event.values().iter().position(|value| *value == event.args.collective);
    named_at.and_then(|at| event.value(at.checked_sub(1)?)).or_else(|| {
        let world_rank: usize = json::loose(stated)?;
        match call.group.name.as_ref().and_then(|name| trace.groups.get(name)) {
            Some(members) if !members.is_empty() => members.iter().position(|&member| member == world_rank),
            _ => Some(world_rank),
        }
    })
}

fn members(event: &Event, size: Option<usize>) -> Option<Vec<usize>> {
    let listed = json::loose::<Vec<usize>>(&event.args.group_ranks).filter(|members| !members.is_empty());
    listed.or_else(|| {
        let [start, stride] = [&event.args.group_start, &event.args.group_stride].map(json::loose::<u32>);
        let size = size.filter(|&size| size <= crate::trace::MOST_RANKS)?;
        let (start, stride) = (start? as usize, stride.filter(|&stride| stride > 0 || size == 1)? as usize);
        Some((0..size).map(|place| start + place * stride).collect())
    })
}

pub fn of_work(event: &Event) -> Call {
    let (kind, peer) = flight::kind_and_peer(&event.name);
    let call = Call::new(event.name.split(' ').next().unwrap_or_default(), kind);
    Call { dtype: tensor_type(event, 0), input: event.all_elements(), peer, ..call }
}

fn of_wrapper(event: &Event) -> Call {
    let name = letters(event.operator());
    let is_functional = event.name.contains("c10d_functional");
    let words = [
        ("allreduce", AllReduce),
        ("allgather", AllGather),
        ("reducescatter", ReduceScatter),
        ("alltoall", AllToAll),
        ("broadcast", Broadcast),
    ];
    let contained = || {
        words
            .into_iter()
            .find(|(word, _)| name.contains(word))
            .map(|(_, collective)| Kind::Collective(collective))
    };
    let mut call = Call::new(&event.name, Kind::named(&name).or_else(contained));
    let first = (0..4).find(|&argument| event.elements(argument).is_some()).unwrap_or(0);
    (call.input, call.dtype) = (event.elements(first), tensor_type(event, first));
    if name.contains("matmulreducescatter") {
        // It scatters the product of its first two arguments.
        let sides = event.sides(0).zip(event.sides(1));
        call.input =
            sides.and_then(|(left, right)| product(left.split_last()?.1).checked_mul(*right.last()?));
    }
    if is_functional {
        match call.kind {
            // The wait for it names only the size of its result.
            Some(Kind::Collective(AllReduce)) => call.output = call.input,
            Some(Kind::Collective(AllGather)) => call.group.size = event.value(1),
            Some(Kind::Collective(ReduceScatter)) => call.group.size = event.value(2),
            Some(Kind::Collective(AllToAll)) => {
                call.splits = event.value(2).zip(event.value(1)).map(Into::into)
            }
            Some(Kind::Collective(Broadcast) | Kind::Send | Kind::Receive) => call.peer = event.value(1),
            _ => {}
        }
    } else if name.contains("vdev") {
        call.obstacle = Some("its splits are kept on the GPU, where the trace cannot see them");
    } else if !event.name.starts_with("symm_mem::") && call.kind != Some(Kind::Collective(AllReduce)) {
        call.obstacle = Some("the arguments of this operator are not known");
    }
    // Only an execution trace keeps text, and there the group's name is the last text of these operators.
    if event.values().first().is_some_and(Value::is_array)
        && (is_functional || event.name.starts_with("symm_mem::"))
    {
        call.group.name = event
            .values()
            .iter()
            .rev()
            .find_map(Value::as_str)
            .filter(|name| !name.starts_with('<'))
            .map(str::to_owned);
    }
    call
}
