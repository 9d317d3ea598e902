//! The messages between a rank and its worker. `collbench_worker/interface.py` mirrors them.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::plugin::Plugin;
use crate::model::{
    Case, Collective, DType, DeviceKind, GpuInfo, Matmul, OperationId, Part, Place, Program, ReduceOp,
};

/// `Prepare` is followed by the tile and `Write` by its data; the answer to `Read` by the data.
#[derive(Serialize)]
#[serde(tag = "request", content = "arguments", rename_all = "snake_case")]
pub enum Request<'a> {
    Import { package: &'a str },
    Load { module: &'a str, device: DeviceKind, heartbeat_seconds: f64, plugin: Option<Plugin<'a>> },
    ReservePort { address: IpAddr },
    Join { meeting: Meeting },
    FreeDeviceBytes,
    Prepare { case: &'a WorkerCase },
    PrepareMatmul { shape: &'a Matmul },
    Write { operation: OperationId, start: usize },
    Read { operation: OperationId, start: usize, length: usize },
    Repeat { operation: OperationId, start: usize, length: usize, period: usize },
    Repeats { operation: OperationId, start: usize, length: usize, period: usize },
    Execute { program: &'a Program, passes: usize, spots: &'a [WorkerSpot<'a>] },
    TakeWarnings,
    Release,
    Close,
}

#[derive(Serialize)]
pub struct Header<'a> {
    #[serde(flatten)]
    pub request: &'a Request<'a>,
    pub payload_bytes: usize,
}

#[derive(Deserialize)]
pub struct Reply<T> {
    /// The steps played and the calls entered both count from the worker's start.
    pub steps: u64,
    pub calls: u64,
    pub event: Event<T>,
    /// Where the user's code is, if the worker has not moved since its last heartbeat.
    pub location: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event<T> {
    Alive,
    Done(T),
    Failed { cause: String, missing_module: Option<String> },
}

#[derive(Serialize)]
pub struct Meeting {
    rank: usize,
    world_size: usize,
    local_rank: usize,
    address: IpAddr,
    leader_address: IpAddr,
    leader_port: u16,
    /// For each round of the barrier on a GPU, the ranks to send to and those to receive from.
    barrier: Vec<[Vec<usize>; 2]>,
}

impl Meeting {
    pub fn new(
        place: Place,
        address: IpAddr,
        (leader_address, leader_port): (IpAddr, u16),
        barrier: &[crate::model::Exchange],
    ) -> Self {
        let Place { rank, world_size, local_rank, .. } = place;
        let peers = |parts: &Vec<Part>| parts.iter().map(|part| part.peer).collect();
        let barrier = barrier.iter().map(|round| [&round.sends, &round.receives].map(peers)).collect();
        Self { rank, world_size, local_rank, address, leader_address, leader_port, barrier }
    }
}

#[derive(Deserialize)]
pub struct Joined {
    pub details: BTreeMap<String, String>,
    pub device: DeviceKind,
    pub gpu: Option<GpuInfo>,
    pub limits: BTreeMap<Collective, Limits>,
}

/// Why a user's file cannot run a collective at all, with an operator other than sum, or in sub-groups.
#[derive(Deserialize)]
pub struct Limits {
    any_case: Option<String>,
    other_ops: Option<String>,
    sub_groups: Option<String>,
}

impl Limits {
    pub fn declines(&self, case: &Case, world_size: usize) -> Option<String> {
        let other_op =
            self.other_ops.as_ref().filter(|_| case.reduction().is_some_and(|op| op != ReduceOp::Sum));
        let sub_group = self.sub_groups.as_ref().filter(|_| case.ranks < world_size);
        self.any_case.as_ref().or(other_op).or(sub_group).cloned()
    }
}

/// A spot check that the worker makes after each pass. `start` counts from the operation's allocation.
#[derive(Serialize)]
pub struct WorkerSpot<'a> {
    pub operation: OperationId,
    pub start: usize,
    pub marker: &'a [u8],
    pub each_call: bool,
}

/// One case on one rank. Ranks are numbered within the group, except in `groups`.
#[derive(Serialize)]
pub struct WorkerCase {
    collective: Collective,
    dtype: DType,
    /// A sum, unless the collective reduces.
    op: ReduceOp,
    in_place: bool,
    root: usize,
    groups: Vec<Vec<usize>>,
    group: usize,
    stream: usize,
    count: usize,
    bytes: usize,
    input: Range<usize>,
    output: Range<usize>,
    exchanges: Vec<Exchange>,
    pairs: Vec<(usize, usize)>,
}

#[derive(Serialize)]
struct Exchange {
    sends: Vec<Message>,
    receives: Vec<Message>,
}

#[derive(Serialize)]
struct Message {
    peer: usize,
    span: Range<usize>,
}

impl WorkerCase {
    pub fn new(case: &Case, place: Place) -> Self {
        let rank = case.grouping.rank_in_group(place.rank);
        let layout = case.layout(rank);
        let messages = |parts: Vec<Part>| {
            parts.into_iter().map(|Part { peer, range }| Message { peer, span: range }).collect()
        };
        let rounds = case.exchanges(rank).into_iter();
        Self {
            collective: case.collective,
            dtype: case.dtype,
            op: case.reduction().unwrap_or(ReduceOp::Sum),
            in_place: case.in_place(),
            root: if case.collective.has_root() { case.root } else { 0 },
            groups: case.grouping.groups(place.world_size),
            group: case.grouping.group_of(place.rank),
            stream: case.stream,
            count: case.count,
            bytes: layout.bytes(),
            input: layout.input,
            output: layout.output,
            exchanges: rounds
                .map(|round| Exchange { sends: messages(round.sends), receives: messages(round.receives) })
                .collect(),
            pairs: case.pairs(),
        }
    }
}
