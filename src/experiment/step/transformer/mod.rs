//! The step of a transformer, built from its Hugging Face config and written as a workload.
//!
//! The calls follow PyTorch's own parallel training. T is a microbatch's tokens, h the hidden size, and k the
//! experts that a token visits.
//!
//! - `tp`: each attention block and MLP has an all_reduce of T × h in each direction; the embedding has one going
//!   forward, and the output layer one going backward. Sequence parallelism makes each an all_gather and a
//!   reduce_scatter. Training adds three all_reduce calls of T floats for the loss, and one for each weight that
//!   the ranks all hold, such as a router. Inference gathers each sequence's last logits.
//! - `pp`: T × h for each microbatch, in the 1F1B order and blocking. Spare layers go to the middle stages
//!   first. A tied embedding is summed between the first and last stages.
//! - `fsdp`: a layer is gathered in each pass, while the one before computes, and its gradients are scattered.
//!   The weights outside the layers are gathered once in training, and not in inference. In a pipeline, a stage
//!   gathers once, and scatters after its last microbatch.
//! - `dp`: an all_reduce for each full bucket in the last backward pass, or with `fsdp` for each shard.
//! - `ep`: an all_to_all of token counts, and two of T × k × h / tp in each pass. Each expert stays whole, and is
//!   sharded and reduced among the ranks that hold it. Without `ep`, `tp` splits every expert. With a skew they
//!   are all_to_allv calls, and every layer has the same busy experts.
//!
//! A projection is one matmul going forward and two going backward. Attention's scores are matmuls over half the
//! sequence, which is what a causal mask leaves, or over the whole cache when decoding.

mod block;
mod config;
mod entry;
mod flags;
mod pipeline;
mod plan;
mod shape;
mod stage;

use std::path::Path;

pub use entry::axis;
pub use flags::ModelFlags;
use plan::Plan;
use shape::Architecture;
use stage::Stage;

use super::workload::LARGEST_FILE_BYTES;
use super::{Script, Workload};
use crate::io::files::read_text;
use crate::model::{DType, Error, MatmulType, RankMemory, Result};

const LARGEST_CONFIG_BYTES: u64 = 16 << 20;

pub struct Transformer {
    name: String,
    model: Architecture,
    flags: ModelFlags,
    /// For the fewest ranks that the flags allow.
    least: Plan,
}

impl Transformer {
    /// `path` is the config, or a folder that has one.
    pub fn load(path: &Path, flags: &ModelFlags) -> Result<Self> {
        let path = &if path.is_dir() { path.join("config.json") } else { path.to_owned() };
        if !path.exists() {
            return Err(Error::usage(format!(
                "there is no {}; download the model's config.json, and give its path to --model",
                path.display()
            )));
        }
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        Self::parse(&stem, &read_text(path, LARGEST_CONFIG_BYTES)?, flags)
            .map_err(|error| error.context(path.display()))
    }

    pub fn parse(stem: &str, text: &str, flags: &ModelFlags) -> Result<Self> {
        let model = config::parse(text).map_err(Error::usage)?;
        let least = Plan::new(&model, flags, None).map_err(Error::usage)?;
        let name = format!("{} {}", if stem == "config" { &model.kind } else { stem }, least.phase);
        Ok(Self { name, model, flags: flags.clone(), least })
    }

    /// The ranks to start where nothing says how many, if the flags split the model.
    pub fn world_size(&self) -> Option<usize> {
        let ModelFlags { tp, pp, dp, fsdp, ep, .. } = self.flags;
        tp.or(pp).or(dp).or(fsdp.flatten()).or(ep).map(|_| self.least.world_size())
    }

    /// The most threads that a rank keeps busy in a job of this size, which may be a wrong guess.
    pub fn threads(&self, world_size: usize) -> usize {
        let plan = self.plan(world_size).unwrap_or_else(|_| self.least.clone());
        let holders = [false, true].map(|of_experts| plan.holders(of_experts && plan.ep > 1));
        let groups =
            holders.iter().flat_map(|each| [Some(each.shards), plan.trains().then_some(each.copies)]);
        let streams = groups.flatten().filter(|group| group.size > 1).map(|group| group.stream);
        1 + std::collections::HashSet::<usize>::from_iter(streams).len()
    }

    pub fn script(&self, world_size: usize) -> Result<Script> {
        let plan = self.plan(world_size)?;
        let too_large = |error: Error| {
            error.context(
                "the model's step is too large; lower --batch, --seq-len, --layers or --microbatches",
            )
        };
        let workload = Workload::parse(&self.name, &self.text(&plan, None)?).map_err(too_large)?;
        let mut script = workload.script(world_size).map_err(too_large)?;
        (script.about, script.assumptions) = (Some(self.about(&plan)), self.assumptions(&plan));
        Ok(script)
    }

    pub fn workload_file(&self, world_size: usize, matmuls: Option<MatmulType>) -> Result<String> {
        let text = self.text(&self.plan(world_size)?, matmuls)?;
        if text.len() as u64 > LARGEST_FILE_BYTES {
            return Err(Error::usage(format!(
                "the workload would be over the limit of {} MiB; lower --pp, or add --no-matmuls",
                LARGEST_FILE_BYTES >> 20
            )));
        }
        Ok(text)
    }

    /// Of all the model's layers, whichever are played.
    pub fn memory(&self, world_size: usize) -> Result<RankMemory> {
        let plan = Plan { layers: 0..self.model.layers.len(), ..self.plan(world_size)? };
        let of_stage = |stage: usize| {
            let stage = Stage::new(&self.model, &plan, stage);
            let held = if stage.keeps_weights() {
                stage.parameters().try_into().unwrap_or(u64::MAX)
            } else {
                stage.kept()
            };
            let to_train =
                |elements: u64, each: usize| elements.saturating_mul(each as u64) * u64::from(plan.trains());
            RankMemory {
                weights_bytes: held.saturating_mul(plan.dtype.size() as u64),
                gradients_bytes: to_train(held, plan.grad_dtype.size()),
                optimizer_bytes: to_train(stage.kept(), if plan.dtype == DType::Float32 { 8 } else { 12 }),
                fits: None,
            }
        };
        Ok((0..plan.pp).map(of_stage).max_by_key(RankMemory::bytes).expect("there is a stage"))
    }

    fn plan(&self, world_size: usize) -> Result<Plan> {
        Plan::new(&self.model, &self.flags, Some(world_size)).map_err(Error::usage)
    }

    /// The step is played from this same text, so a saved workload cannot differ from it.
    fn text(&self, plan: &Plan, matmuls: Option<MatmulType>) -> Result<String> {
        let matmuls = matmuls.unwrap_or(match plan.dtype {
            DType::Float16 => MatmulType::Float16,
            DType::BFloat16 => MatmulType::BFloat16,
            _ => MatmulType::Float32,
        });
        let lines =
            entry::lines(&pipeline::step(&self.model, plan), (!self.flags.no_matmuls).then_some(matmuls), 1);
        if lines.is_empty() {
            return Err(Error::usage(
                "these ranks exchange nothing, so --no-matmuls leaves no step; split the model with --tp or --pp",
            ));
        }
        let notes = self.assumptions(plan).into_iter().map(|note| format!("# Note: {note}.\n"));
        let (about, notes, ranks) = (self.about(plan), String::from_iter(notes), plan.world_size());
        let tokens = plan.step_tokens().min(i64::MAX as u64);
        Ok(format!("# {about}\n{notes}world_size = {ranks}\ntokens = {tokens}\nstep = [\n{lines}]\n"))
    }

    /// Of the whole model, however it is split or shortened.
    fn parameters(&self) -> u128 {
        let layers = 0..self.model.layers.len();
        let whole = Plan { routing: None, tp: 1, pp: 1, fsdp: 1, dp: 1, ep: 1, layers, ..self.least.clone() };
        Stage::new(&self.model, &whole, 0).parameters()
    }

    fn about(&self, plan: &Plan) -> String {
        format!("{} with {} parameters, {plan}", self.model.kind, self.parameters())
    }

    fn assumptions(&self, plan: &Plan) -> Vec<String> {
        let (model, all) = (&self.model, self.model.layers.len());
        let window = model.layers.iter().find_map(|layer| layer.attention()?.window);
        let window = window.filter(|&window| window < plan.seq_len && !self.flags.no_matmuls);
        let own = [
            (model.dtype.is_none() && self.flags.dtype.is_none())
                .then(|| "the config names no type, so float32 is used; --dtype sets another".to_owned()),
            (plan.layers.len() < all)
                .then(|| format!("the step has only {} of the model's {all} layers", plan.layers.len())),
            self.flags
                .no_matmuls
                .then(|| "the step has no matmuls, so none of its calls is hidden by one".into()),
            (1..plan.seq_len).contains(&model.positions).then(|| {
                format!(
                    "the model has only {} positions; --seq-len sets a length that it can take",
                    model.positions
                )
            }),
            (plan.ep > 1 && plan.routing.is_none()).then(|| {
                "tokens are spread evenly over the experts, which is the best case; see --expert-skew".into()
            }),
            (plan.ep == 1 && (plan.routing.is_some() || self.flags.dispatch_dtype.is_some())).then(|| {
                "no token travels without --ep, so --expert-skew and --dispatch-dtype do nothing".into()
            }),
            (plan.ep > 1 && plan.dispatch_dtype.size() == 1)
                .then(|| "the scales that travel with quantised tokens are not in the step".into()),
            window
                .map(|window| format!("attention is played in full, without its window of {window} tokens")),
        ];
        model.assumptions.iter().cloned().chain(own.into_iter().flatten()).collect()
    }
}

/// Reads any text as a config, and builds a step that is split in every way.
#[cfg(feature = "unstable-internals")]
pub fn fuzz(text: &str) {
    for ep in [None, Some(2)] {
        let (two, fsdp) = (Some(2), ep.map(Some));
        let flags = ModelFlags { tp: two, pp: two, dp: two, layers: two, fsdp, ep, ..ModelFlags::default() };
        let _ =
            Transformer::parse("fuzz", text, &flags).and_then(|model| model.script(model.least.world_size()));
    }
}

#[cfg(test)]
mod tests;
