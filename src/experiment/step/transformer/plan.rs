//! How a model is split among the ranks, and what it works on.

use std::ops::Range;

use super::entry::Group;
use super::flags::{ModelFlags, Phase};
use super::shape::{Architecture, FeedForward, Layer, Mixer};
use crate::job::launcher::MOST_RANKS;
use crate::model::{DType, Routing};

const MOST_TOKENS: usize = 1 << 26;
/// Of layers times microbatches. It bounds the work of building a step that is too long to play.
const MOST_LAYER_PASSES: usize = 100_000;
/// PyTorch's, for the first bucket and for the others.
const DEFAULT_BUCKET_BYTES: [usize; 2] = [1 << 20, 25 << 20];

/// Ranks are numbered with `tp` changing fastest, then `fsdp`, `dp` and `pp`.
#[derive(Clone, Debug)]
pub struct Plan {
    pub phase: Phase,
    pub tp: usize,
    pub fsdp: usize,
    pub dp: usize,
    pub pp: usize,
    pub ep: usize,
    pub batch: usize,
    pub seq_len: usize,
    pub microbatches: usize,
    pub sequence_parallel: bool,
    pub dtype: DType,
    pub grad_dtype: DType,
    pub dispatch_dtype: DType,
    /// Without this, every expert gets the same number of tokens.
    pub routing: Option<Routing>,
    /// The tokens of the busiest expert-parallel rank over the mean.
    pub imbalance: f64,
    pub bucket_bytes: [usize; 2],
    /// Those of the model's layers that are played.
    pub layers: Range<usize>,
}

/// The groups over which one kind of weights is sharded and copied.
#[derive(Clone, Copy)]
pub struct Holders {
    pub shards: Group,
    pub copies: Group,
}

impl Plan {
    /// Without a number of ranks, it takes the fewest that the flags allow.
    pub fn new(model: &Architecture, flags: &ModelFlags, world_size: Option<usize>) -> Result<Self, String> {
        let [tp, pp, ep, batch] = [flags.tp, flags.pp, flags.ep, flags.batch].map(|flag| flag.unwrap_or(1));
        let (shards, shards_all) = (flags.fsdp.flatten().unwrap_or(1), flags.fsdp == Some(None));
        let one_copy = tp * pp * shards;
        let fewest = (1 + usize::from(shards_all)..).find(|dp| (dp * shards * tp).is_multiple_of(ep));
        let dp = flags.dp.or(world_size.map(|ranks| ranks / one_copy)).or(fewest).unwrap_or(1).max(1);
        let needed = one_copy.saturating_mul(dp);
        if needed > MOST_RANKS {
            return Err(format!("this split needs over {MOST_RANKS} ranks, which is the limit"));
        }
        if let Some(ranks) = world_size.filter(|&ranks| ranks != needed) {
            let or_more = if flags.dp.is_none() { " or a multiple of that" } else { "" };
            return Err(format!(
                "--tp {tp} × --pp {pp} × --fsdp {shards} × --dp {} needs {} ranks{or_more}, and this job has \
                 {ranks}; change one or the other",
                flags.dp.unwrap_or(1),
                one_copy * flags.dp.unwrap_or(1)
            ));
        }
        let (dp, fsdp) = if shards_all { (1, dp) } else { (dp, shards) };
        let dtype = match (flags.dtype, &model.dtype) {
            (None, Some(name)) => {
                name.parse().map_err(|_| format!("{name:?} cannot be played; give --dtype"))?
            }
            (dtype, _) => dtype.unwrap_or(DType::Float32),
        };
        let (phase, all) = (flags.phase.unwrap_or(Phase::Train), model.layers.len());
        let first = all.checked_sub(flags.layers.unwrap_or(all));
        let experts = model.layers.iter().find_map(Layer::experts);
        let of_experts = [
            ("--expert-skew", flags.expert_skew.is_some()),
            ("--dispatch-dtype", flags.dispatch_dtype.is_some()),
        ];
        if let Some((flag, _)) = of_experts.iter().find(|(_, is_given)| *is_given && experts.is_none()) {
            return Err(format!("{flag} needs experts, and the model has none"));
        }
        if flags.seed.is_some() && flags.expert_skew.is_none() {
            return Err("--seed is for --expert-skew".to_owned());
        }
        let routing = flags.expert_skew.zip(experts).map(|(skew, experts)| Routing {
            skew,
            experts: Some(experts.count),
            top_k: experts.chosen,
            seed: flags.seed.unwrap_or(0).into(),
        });
        let mut plan = Self {
            phase,
            tp,
            fsdp,
            dp,
            pp,
            ep,
            batch,
            seq_len: flags.seq_len.unwrap_or(2048),
            microbatches: flags.microbatches.unwrap_or(if phase == Phase::Train { pp } else { 1 }),
            sequence_parallel: flags.sequence_parallel,
            dtype,
            grad_dtype: flags.grad_dtype.unwrap_or(dtype),
            dispatch_dtype: flags.dispatch_dtype.unwrap_or(dtype),
            routing,
            imbalance: 1.0,
            bucket_bytes: flags.bucket_size.map_or(DEFAULT_BUCKET_BYTES, |bytes| [bytes as usize; 2]),
            layers: first.ok_or(format!("the model has only {all} layers; lower --layers"))?..all,
        };
        plan.check_job(flags)?;
        plan.check_split(model)?;
        if let Some(routing) = routing {
            routing.check(ep)?;
            plan.imbalance = routing.shares(ep).into_iter().fold(0.0, f64::max) * ep as f64;
        }
        Ok(plan)
    }

    fn check_job(&self, flags: &ModelFlags) -> Result<(), String> {
        let Self { tp, pp, seq_len, sequence_parallel, .. } = *self;
        let for_training = [
            ("--sequence-parallel", sequence_parallel),
            ("--grad-dtype", flags.grad_dtype.is_some()),
            ("--bucket-size", flags.bucket_size.is_some()),
        ];
        let is_float = |dtype: &DType| matches!(dtype, DType::Float32 | DType::Float16 | DType::BFloat16);
        Err(if let Some((flag, _)) = for_training.iter().find(|&&(_, is_given)| is_given && !self.trains()) {
            format!("{flag} is for --phase train")
        } else if let Some(dtype) = [self.dtype, self.grad_dtype].iter().find(|dtype| !is_float(dtype)) {
            format!("a model cannot be played in {dtype}; give float32, float16 or bfloat16 as its --dtype")
        } else if flags.bucket_size.is_some() && self.fsdp > 1 {
            "--fsdp reduces a layer at a time, so --bucket-size does not apply".to_owned()
        } else if sequence_parallel && !seq_len.is_multiple_of(tp) {
            format!("--sequence-parallel needs a --seq-len that --tp {tp} divides")
        } else if pp > self.layers.len() {
            format!("--pp {pp} is more stages than the {} layers that are played", self.layers.len())
        } else if self.batch * seq_len > MOST_TOKENS {
            format!("--batch × --seq-len is over the limit of {MOST_TOKENS} tokens")
        } else if self.microbatches * self.layers.len() > MOST_LAYER_PASSES {
            format!(
                "the layers × --microbatches are over the limit of {MOST_LAYER_PASSES}; play fewer of either"
            )
        } else {
            return Ok(());
        })
    }

    fn check_split(&self, model: &Architecture) -> Result<(), String> {
        let Self { tp, ep, fsdp, .. } = *self;
        let played = &model.layers[self.layers.clone()];
        let experts = played.iter().find_map(Layer::experts);
        let mut split = Vec::new();
        for layer in played {
            match layer.mixer {
                Some(Mixer::Attention(attention)) => {
                    // Inference engines give several ranks a copy of one key-value head.
                    let copies_heads = !self.trains() && tp.is_multiple_of(attention.kv_heads);
                    split.push(("attention heads", attention.heads));
                    split.extend((!copies_heads).then_some(("key-value heads", attention.kv_heads)));
                }
                Some(Mixer::Recurrent(recurrent)) => split.push(("recurrent heads", recurrent.heads)),
                None => {}
            }
            match layer.feed {
                Some(FeedForward::Mlp(mlp)) => split.push(("inner columns of the MLP", mlp.inner)),
                Some(FeedForward::Experts(experts)) => {
                    split.extend((ep == 1).then_some(("inner columns of an expert", experts.each.inner)));
                    split.push(("inner columns of the shared expert", experts.shared_inner));
                }
                None => {}
            }
        }
        if let Some((what, count)) = split.iter().find(|(_, count)| count % tp != 0) {
            return Err(format!("--tp {tp} does not divide the model's {count} {what}; choose a divisor"));
        }
        let (pool, factor) = if fsdp > 1 { (fsdp * tp, "--fsdp") } else { (self.dp * tp, "--dp") };
        match experts.map(|experts| experts.count) {
            None if ep > 1 => {
                Err(format!("--ep {ep} needs experts, and the layers that are played have none"))
            }
            Some(count) if !count.is_multiple_of(ep) => {
                Err(format!("--ep {ep} does not divide the model's {count} experts; choose a divisor"))
            }
            _ if !pool.is_multiple_of(ep) => Err(format!(
                "--ep {ep} takes its ranks from {factor} × --tp, which is {pool}; make that a multiple of {ep}"
            )),
            _ => Ok(()),
        }
    }

    pub fn trains(&self) -> bool {
        self.phase == Phase::Train
    }

    pub fn stage_size(&self) -> usize {
        self.tp * self.fsdp * self.dp
    }

    pub fn world_size(&self) -> usize {
        self.stage_size() * self.pp
    }

    /// The tokens that one microbatch computes.
    pub fn tokens(&self) -> usize {
        if self.phase == Phase::Decode { self.batch } else { self.batch * self.seq_len }
    }

    /// The tokens that all the ranks compute in a step.
    pub fn step_tokens(&self) -> u64 {
        (self.tokens() as u64).saturating_mul((self.microbatches * self.dp * self.fsdp) as u64)
    }

    /// Layers that are left over go to the middle stages, since the outer ones have the embeddings.
    pub fn layers_of(&self, stage: usize) -> Range<usize> {
        let (each, spare) = (self.layers.len() / self.pp, self.layers.len() % self.pp);
        let start = |stage: usize| self.layers.start + stage * each + stage.saturating_sub(1).min(spare);
        start(stage)..start(stage + 1)
    }

    /// Each kind of group whose calls run in the background has a stream of its own.
    pub fn holders(&self, of_experts: bool) -> Holders {
        let Self { tp, fsdp, dp, ep, .. } = *self;
        let group = |size, stride, stream| Group { size, stride, stream };
        let [shards, copies] = match (of_experts, fsdp > 1) {
            (false, true) => [group(fsdp, tp, 1), group(dp, fsdp * tp, 2)],
            (false, false) => [Group::of(1), group(dp, tp, 1)],
            (true, true) => [group(fsdp * tp / ep, ep, 3), group(dp, fsdp * tp, 2)],
            (true, false) => [Group::of(1), group(dp * tp / ep, ep, 2)],
        };
        Holders { shards, copies }
    }
}

impl std::fmt::Display for Plan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { phase, tp, pp, dp, fsdp, ep, batch, seq_len, microbatches, dtype, .. } = self;
        write!(f, "{phase} in {dtype}: tp {tp}, pp {pp}, dp {dp}, fsdp {fsdp}, ep {ep}; ")?;
        write!(f, "batch {batch}, seq-len {seq_len}, microbatches {microbatches}")
    }
}
