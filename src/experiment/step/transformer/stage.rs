//! The forward and backward passes of one pipeline stage, with the calls that data parallelism adds.

use super::block::{Block, Kind, Piece, Weight, weights};
use super::entry::{Call, Group, StageItem, folded};
use super::plan::Plan;
use super::shape::Architecture;
use crate::model::Collective::{AllGather, AllReduce, ReduceScatter};

const WEIGHTS: &str = "fsdp weights";
const SHARDS: &str = "fsdp gradients";
const COPIES: &str = "dp gradients";

pub struct Stage<'a> {
    plan: &'a Plan,
    /// This and `head` are empty on a stage that lacks them.
    embedding: Vec<Piece>,
    layers: Vec<Vec<Piece>>,
    head: Vec<Piece>,
}

impl<'a> Stage<'a> {
    pub fn new(model: &Architecture, plan: &'a Plan, stage: usize) -> Self {
        let block = || Block::new(model, plan);
        Self {
            plan,
            embedding: if stage == 0 { block().embedding() } else { Vec::new() },
            layers: plan.layers_of(stage).map(|index| block().layer(index)).collect(),
            head: if stage + 1 == plan.pp { block().head() } else { Vec::new() },
        }
    }

    /// The elements of the weights that a rank computes with.
    pub fn parameters(&self) -> u128 {
        let blocks = self.layers.iter().chain([&self.embedding, &self.head]);
        blocks.flat_map(|pieces| weights(pieces)).map(|weight| (weight.rows * weight.columns) as u128).sum()
    }

    /// The elements of the weights that a rank keeps between steps.
    pub fn kept(&self) -> u64 {
        let blocks = self.layers.iter().chain([&self.embedding, &self.head]);
        let shards = |of_experts| self.plan.holders(of_experts && self.plan.ep > 1).shards.size;
        let own =
            blocks.flat_map(|pieces| [false, true].map(|each| shard(pieces, each, shards(each)) as u64));
        own.fold(0, u64::saturating_add)
    }

    /// FSDP treats all that is outside the layers as one unit, and keeps it whole until its gradients are done.
    fn root(&self) -> Vec<Piece> {
        [&self.embedding[..], &self.head].concat()
    }

    /// In a training pipeline, FSDP keeps the weights whole from the first microbatch to the last.
    pub fn keeps_weights(&self) -> bool {
        self.plan.pp > 1 && self.plan.trains()
    }

    pub fn forward(&self, microbatch: usize) -> Vec<StageItem> {
        let gathers = microbatch == 0 || !self.keeps_weights();
        let mut fetched = Prefetch { plan: self.plan, is_on: gathers, running: 0 };
        let mut start = if self.plan.trains() { fetched.advance(Some(&self.root())) } else { Vec::new() };
        start.extend(fetched.advance(self.layers.first()));
        start.extend(forward(&self.embedding));
        let layers = self
            .layers
            .iter()
            .enumerate()
            .map(|(index, layer)| [fetched.advance(self.layers.get(index + 1)), forward(layer)].concat());
        [start, folded(layers), forward(&self.head)].concat()
    }

    pub fn backward(&self, microbatch: usize) -> Vec<StageItem> {
        let plan = self.plan;
        let scatters = plan.fsdp > 1 && !self.keeps_weights();
        let mut fetched = Prefetch { plan, is_on: scatters, running: 0 };
        let mut reducer = Reducer::new(plan, scatters || microbatch + 1 == plan.microbatches);
        let start = [fetched.advance(self.layers.last()), reducer.backward(&self.head)].concat();
        let layers = folded(self.layers.iter().enumerate().rev().map(|(index, layer)| {
            let mut entries = fetched.advance(self.layers[..index].last());
            entries.extend(reducer.backward(layer));
            entries.extend(if scatters { reducer.scatter(layer) } else { Vec::new() });
            entries
        }));
        let mut end = reducer.backward(&self.embedding);
        end.extend(if scatters { reducer.scatter(&self.root()) } else { Vec::new() });
        [start, layers, end, reducer.finish()].concat()
    }

    /// What is left once the stage has sent its last gradients back.
    pub fn after_pipeline(&self) -> Vec<StageItem> {
        if !self.keeps_weights() {
            return Vec::new();
        }
        let mut reducer = Reducer::new(self.plan, true);
        let mut entries = reducer.scatter(&self.root());
        entries.extend(folded(self.layers.iter().map(|layer| reducer.scatter(layer))));
        [entries, reducer.finish()].concat()
    }
}

fn forward(pieces: &[Piece]) -> Vec<StageItem> {
    let entry = |piece: &Piece| match *piece {
        Piece::Weight(_) => None,
        Piece::Product { name, sides, count } => Some(StageItem::Matmul { name, sides, count }),
        Piece::Exchange { forward, .. } => forward.map(StageItem::Call),
    };
    pieces.iter().filter_map(entry).collect()
}

/// The elements that each rank keeps of a block's ordinary weights or of its experts. Every weight is
/// padded to whole rows.
fn shard(pieces: &[Piece], of_experts: bool, shards: usize) -> usize {
    let own = weights(pieces).filter(|weight| (weight.kind == Kind::Expert) == of_experts);
    own.map(|weight| weight.rows.div_ceil(shards) * weight.columns).sum()
}

/// FSDP gathers each unit's weights while the unit before it computes.
struct Prefetch<'a> {
    plan: &'a Plan,
    is_on: bool,
    running: usize,
}

impl Prefetch<'_> {
    /// Waits for the weights that were asked for last, and asks for the next.
    fn advance(&mut self, next: Option<&Vec<Piece>>) -> Vec<StageItem> {
        let gather = |of_experts| {
            let group = self.plan.holders(of_experts).shards;
            let elements = shard(next.filter(|_| self.is_on)?, of_experts, group.size) * group.size;
            group.call(WEIGHTS, AllGather, elements, self.plan.dtype).filter(|_| elements > 0)
        };
        let calls = Vec::from_iter([false, true].into_iter().filter_map(gather).map(StageItem::Call));
        let waits = vec![StageItem::Wait(WEIGHTS); std::mem::replace(&mut self.running, calls.len())];
        [waits, calls].concat()
    }
}

/// Reduces the gradients of one backward pass. Its arrays are for ordinary weights and for experts.
struct Reducer<'a> {
    plan: &'a Plan,
    /// Gradients are only accumulated until the last microbatch.
    is_on: bool,
    /// The elements in the open bucket, and whether one has been sent before it.
    buckets: [(usize, bool); 2],
    scattering: usize,
    /// The sums over the copies of the shards that are being scattered.
    following: Vec<Call>,
}

impl<'a> Reducer<'a> {
    fn new(plan: &'a Plan, is_on: bool) -> Self {
        Self { plan, is_on, buckets: Default::default(), scattering: 0, following: Vec::new() }
    }

    fn backward(&mut self, pieces: &[Piece]) -> Vec<StageItem> {
        let mut entries = Vec::new();
        for piece in pieces.iter().rev() {
            match *piece {
                Piece::Product { name, sides: [m, k, n], count } => entries
                    .extend([[m, n, k], [k, m, n]].map(|sides| StageItem::Matmul { name, sides, count })),
                Piece::Exchange { backward, .. } => entries.extend(backward.map(StageItem::Call)),
                Piece::Weight(weight) if self.is_on => {
                    entries.extend(self.ready(weight).map(StageItem::Call))
                }
                Piece::Weight(_) => {}
            }
        }
        entries
    }

    /// DDP fills a bucket with gradients in the order in which they become ready, and sends it once it is full.
    fn ready(&mut self, Weight { rows, columns, kind }: Weight) -> impl Iterator<Item = Call> + use<> {
        let Plan { tp, fsdp, grad_dtype, bucket_bytes, .. } = *self.plan;
        let whole = Group::of(tp).call("tp gradients", AllReduce, rows * columns, grad_dtype);
        let (elements, is_later) = &mut self.buckets[usize::from(kind == Kind::Expert)];
        *elements += if fsdp == 1 { rows * columns } else { 0 };
        let is_full = *elements * grad_dtype.size() >= bucket_bytes[usize::from(*is_later)];
        let bucket = is_full.then(|| self.send_bucket(kind == Kind::Expert)).flatten();
        whole.filter(|_| kind == Kind::Partial).into_iter().chain(bucket)
    }

    fn send_bucket(&mut self, of_experts: bool) -> Option<Call> {
        let (elements, _) = std::mem::replace(&mut self.buckets[usize::from(of_experts)], (0, true));
        let copies = self.plan.holders(of_experts).copies;
        copies.call(COPIES, AllReduce, elements, self.plan.grad_dtype).filter(|_| elements > 0)
    }

    /// FSDP has one unit's gradients in flight at a time.
    fn scatter(&mut self, pieces: &[Piece]) -> Vec<StageItem> {
        let (mut entries, dtype) = (self.finish_scattering(), self.plan.grad_dtype);
        for of_experts in [true, false].into_iter().filter(|_| self.plan.fsdp > 1) {
            let holders = self.plan.holders(of_experts);
            let elements = shard(pieces, of_experts, holders.shards.size);
            if elements > 0 {
                let call = holders.shards.call(SHARDS, ReduceScatter, elements * holders.shards.size, dtype);
                self.scattering += usize::from(call.is_some());
                entries.extend(call.map(StageItem::Call));
                self.following.extend(holders.copies.call(COPIES, AllReduce, elements, dtype));
            }
        }
        entries
    }

    fn finish_scattering(&mut self) -> Vec<StageItem> {
        let waits = std::iter::repeat_n(StageItem::Wait(SHARDS), std::mem::take(&mut self.scattering));
        waits.chain(self.following.drain(..).map(StageItem::Call)).collect()
    }

    fn finish(mut self) -> Vec<StageItem> {
        let mut entries = self.finish_scattering();
        entries
            .extend([false, true].into_iter().filter_map(|each| self.send_bucket(each)).map(StageItem::Call));
        entries
    }
}
