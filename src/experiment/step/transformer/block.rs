//! The parts of a model as one rank holds them, under tensor and expert parallelism.

use super::entry::{Call, Group, Routed};
use super::flags::Phase;
use super::plan::Plan;
use super::shape::{Architecture, Attention, Experts, FeedForward, Latent, Mixer, Mlp, Recurrent};
use crate::model::Collective::{AllGather, AllReduce, AllToAll, AllToAllV, ReduceScatter};
use crate::model::DType;

/// The forward pass takes pieces in order, and the backward pass in reverse.
#[derive(Clone, Copy, Debug)]
pub enum Piece {
    Weight(Weight),
    /// `count` products of an m × k and a k × n matrix.
    Product {
        name: &'static str,
        sides: [usize; 3],
        count: usize,
    },
    Exchange {
        forward: Option<Call>,
        backward: Option<Call>,
    },
}

/// A rank's part of one parameter. FSDP shards it by rows.
#[derive(Clone, Copy, Debug)]
pub struct Weight {
    pub rows: usize,
    pub columns: usize,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Plain,
    /// Every tensor-parallel rank has all of it, and only a part of its gradient.
    Partial,
    /// It is held by one rank of each expert-parallel group.
    Expert,
}

pub struct Block<'a> {
    model: &'a Architecture,
    plan: &'a Plan,
    pieces: Vec<Piece>,
}

impl<'a> Block<'a> {
    pub fn new(model: &'a Architecture, plan: &'a Plan) -> Self {
        Self { model, plan, pieces: Vec::new() }
    }

    pub fn embedding(mut self) -> Vec<Piece> {
        let Architecture { hidden, vocabulary, positions, .. } = *self.model;
        self.weight(vocabulary.div_ceil(self.plan.tp), hidden, Kind::Plain);
        self.leave();
        if positions > 0 {
            self.weight(positions, hidden, self.between_blocks());
        }
        self.pieces
    }

    pub fn layer(mut self, index: usize) -> Vec<Piece> {
        let (layer, vectors) = (self.model.layers[index], self.model.norm_vectors);
        if let Some(mixer) = &layer.mixer {
            self.norms(vectors);
            self.enter();
            match mixer {
                Mixer::Attention(attention) => self.attention(attention),
                Mixer::Recurrent(recurrent) => self.recurrent(recurrent),
            }
            self.leave();
        }
        if let Some(feed) = &layer.feed {
            self.norms(vectors);
            self.enter();
            match feed {
                FeedForward::Experts(experts) => self.mixture(experts),
                FeedForward::Mlp(mlp) => self.mlp("mlp", *mlp),
            }
            self.leave();
        }
        self.pieces
    }

    /// The last norm, the logits and the loss. Inference needs the logits of each sequence's last token.
    pub fn head(mut self) -> Vec<Piece> {
        let (model, plan, group) = (self.model, self.plan, Group::of(self.plan.tp));
        let words = model.vocabulary.div_ceil(plan.tp);
        self.norms(1 + usize::from(model.has_norm_bias));
        self.enter();
        if !model.is_tied || plan.pp > 1 {
            self.weight(words, model.hidden, Kind::Plain);
        }
        self.product(
            "logits",
            [if plan.trains() { plan.tokens() } else { plan.batch }, model.hidden, words],
            1,
        );
        if plan.trains() {
            // Each token's largest logit, its sum of exponentials, and the logit of its target.
            let call = group.call("loss", AllReduce, plan.tokens(), DType::Float32);
            (0..3).for_each(|_| self.exchange(call, None));
        } else {
            self.exchange(group.call("logits", AllGather, plan.batch * words * plan.tp, plan.dtype), None);
        }
        self.pieces
    }

    fn attention(&mut self, attention: &Attention) {
        let (hidden, tp) = (self.model.hidden, self.plan.tp);
        let (heads, kv_heads) = (attention.heads / tp, attention.kv_heads.div_ceil(tp));
        let (key, value) = (attention.key_width, attention.value_width);
        let bias = attention.has_input_bias.then_some(Kind::Plain);
        let mut cached = [kv_heads, key, value];
        if let Some(Latent { query, kv, rotary }) = attention.latent {
            let narrow = |block: &mut Self, width, normed| {
                block.linear("attention", [hidden, width], Kind::Partial, bias.and(Some(Kind::Partial)));
                block.weight(normed, 1, Kind::Partial);
            };
            query.into_iter().for_each(|query| narrow(self, query, query));
            self.linear("attention", [query.unwrap_or(hidden), heads * key], Kind::Plain, None);
            narrow(self, kv + rotary, kv);
            if !attention.keys_are_values {
                self.linear("attention", [kv, heads * (key - rotary + value)], Kind::Plain, None);
            }
            cached = [1, kv + rotary, kv];
        } else {
            let widths = [heads * key, kv_heads * key, kv_heads * value];
            let fused = [widths.iter().sum()];
            let apart = &widths[..3 - usize::from(attention.keys_are_values)];
            for (index, &width) in if attention.is_fused { &fused[..] } else { apart }.iter().enumerate() {
                self.linear("attention", [hidden, width], Kind::Plain, bias);
                if attention.has_head_norms && index < 2 {
                    self.weight(key, 1, Kind::Partial);
                }
            }
        }
        if attention.has_gate {
            self.linear("attention", [hidden, heads * value], Kind::Plain, None);
        }
        if attention.has_sinks {
            self.weight(heads, 1, Kind::Plain);
        }
        let Plan { batch, seq_len, .. } = *self.plan;
        let ([queries, keys], [key, value], count) = if self.plan.phase == Phase::Decode {
            // The heads that share a cache read it together, and a batch's caches are read in one go.
            ([heads / cached[0], batch * seq_len], [cached[1], cached[2]], cached[0])
        } else {
            // Under a causal mask, the average token sees half of its sequence.
            ([seq_len, seq_len.div_ceil(2)], [key, value], batch * heads)
        };
        self.product("scores", [queries, key, keys], count);
        self.product("scores", [queries, keys, value], count);
        let bias = attention.has_output_bias.then_some(self.between_blocks());
        let mut inputs = heads * attention.value_width;
        if let Some([groups, width]) = attention.narrow_output {
            self.linear("attention", [inputs, width], Kind::Plain, None);
            inputs = groups.div_ceil(tp) * width;
        }
        self.linear("attention", [inputs, hidden], Kind::Plain, bias);
    }

    fn recurrent(
        &mut self,
        &Recurrent { projected, convolution: [channels, length], inner, .. }: &Recurrent,
    ) {
        let (hidden, tp) = (self.model.hidden, self.plan.tp);
        self.linear("recurrent", [hidden, projected.div_ceil(tp)], Kind::Plain, None);
        self.weight(channels.div_ceil(tp), length, Kind::Plain);
        self.linear("recurrent", [inner / tp, hidden], Kind::Plain, None);
    }

    fn mlp(&mut self, name: &'static str, mlp: Mlp) {
        let (hidden, inner) = (self.model.hidden, mlp.inner / self.plan.tp);
        for width in mlp.upward_widths(inner) {
            self.linear(name, [hidden, width], Kind::Plain, mlp.has_bias.then_some(Kind::Plain));
        }
        self.linear(name, [inner, hidden], Kind::Plain, mlp.has_bias.then_some(self.between_blocks()));
    }

    /// With expert parallelism, experts stay whole, and the tensor-parallel ranks share out the tokens.
    fn mixture(&mut self, experts: &Experts) {
        let (plan, hidden, mlp) = (self.plan, self.model.hidden, experts.each);
        let (tokens, inner, kind) = match plan.ep {
            1 => (plan.tokens(), mlp.inner / plan.tp, Kind::Plain),
            _ => (plan.tokens().div_ceil(plan.tp), mlp.inner, Kind::Expert),
        };
        self.weight(experts.count, hidden, Kind::Partial);
        if mlp.has_bias {
            self.weight(experts.count, 1, Kind::Partial);
        }
        self.product("router", [tokens, hidden, experts.count], 1);
        let (group, rows, own) = (Group::of(plan.ep), tokens * experts.chosen, experts.count / plan.ep);
        let width = experts.latent.unwrap_or(hidden);
        let travel = |dtype, is_back| {
            let routed = plan.routing.map(|routing| Routed { routing, width, is_back });
            let collective = if routed.is_some() { AllToAllV } else { AllToAll };
            group.call("ep", collective, rows * width, dtype).map(|call| Call { routed, ..call })
        };
        // Gradients go out as the tokens did, and come back as their results did.
        let (dispatch, combine) = (travel(plan.dispatch_dtype, false), travel(plan.dtype, true));
        let project = |block: &mut Self, [inputs, outputs]: [usize; 2]| {
            if experts.latent.is_some() {
                block.weight(outputs, inputs, Kind::Partial);
                block.product("latent", [tokens, inputs, outputs], 1);
            }
        };
        project(self, [hidden, width]);
        self.exchange(group.call("ep counts", AllToAll, experts.count, DType::Int64), None);
        self.exchange(dispatch, combine);
        // All would wait for the busiest rank, so all do as much as it.
        let rows = (rows as f64 * plan.imbalance).round() as usize;
        let (busy, shards) = (own.min(rows), plan.holders(kind == Kind::Expert).shards.size);
        for [inputs, outputs] in
            mlp.upward_widths(inner).map(|outputs| [width, outputs]).chain([[inner, width]])
        {
            // A rank's experts are stacked. Where they cannot be dealt out whole, FSDP cuts each one.
            let whole = own.is_multiple_of(shards);
            let [stacked, each] = if whole { [own, outputs] } else { [outputs, own] };
            self.weight(stacked, each * inputs, kind);
            if mlp.has_bias {
                self.weight(stacked, each, kind);
            }
            self.product("experts", [rows.div_ceil(busy), inputs, outputs], busy);
        }
        self.exchange(combine, dispatch);
        project(self, [width, hidden]);
        if experts.shared_inner > 0 {
            self.mlp("shared expert", Mlp { inner: experts.shared_inner, ..mlp });
        }
        if experts.has_shared_gate {
            self.linear("shared expert", [hidden, 1], Kind::Partial, None);
        }
    }

    /// The start of a stretch in which each tensor-parallel rank works on its part of the weights.
    fn enter(&mut self) {
        let [gather, reduce] = self.activation_calls();
        self.exchange(gather, reduce);
    }

    fn leave(&mut self) {
        let [gather, reduce] = self.activation_calls();
        self.exchange(reduce, gather);
    }

    fn activation_calls(&self) -> [Option<Call>; 2] {
        let Plan { tp, dtype, sequence_parallel, .. } = *self.plan;
        let call =
            |collective| Group::of(tp).call("tp", collective, self.plan.tokens() * self.model.hidden, dtype);
        if sequence_parallel { [call(AllGather), call(ReduceScatter)] } else { [None, call(AllReduce)] }
    }

    fn between_blocks(&self) -> Kind {
        if self.plan.sequence_parallel { Kind::Partial } else { Kind::Plain }
    }

    fn norms(&mut self, vectors: usize) {
        (0..vectors).for_each(|_| self.weight(self.model.hidden, 1, self.between_blocks()));
    }

    fn linear(&mut self, name: &'static str, [inputs, outputs]: [usize; 2], kind: Kind, bias: Option<Kind>) {
        self.weight(outputs, inputs, kind);
        bias.into_iter().for_each(|kind| self.weight(outputs, 1, kind));
        self.product(name, [self.plan.tokens(), inputs, outputs], 1);
    }

    fn weight(&mut self, rows: usize, columns: usize, kind: Kind) {
        self.pieces.push(Piece::Weight(Weight { rows, columns, kind }));
    }

    fn product(&mut self, name: &'static str, sides: [usize; 3], count: usize) {
        self.pieces.push(Piece::Product { name, sides, count });
    }

    fn exchange(&mut self, forward: Option<Call>, backward: Option<Call>) {
        self.pieces.push(Piece::Exchange { forward, backward });
    }
}

pub fn weights(pieces: &[Piece]) -> impl Iterator<Item = Weight> {
    pieces.iter().filter_map(|piece| if let Piece::Weight(weight) = piece { Some(*weight) } else { None })
}
