//! Puts the stages' passes, and the messages between them, into one order.

use super::entry::{Group, StageItem, folded};
use super::plan::Plan;
use super::shape::Architecture;
use super::stage::Stage;
use crate::model::Collective;

/// Training follows the 1F1B schedule. Counted in ticks, stage s starts its jth forward pass at s + 2j
/// and its jth backward pass at 2pp - 1 - s + 2j. Ticks only order the entries: no rank waits for one.
pub fn step(model: &Architecture, plan: &Plan) -> Vec<StageItem> {
    let Plan { pp, microbatches, dtype, .. } = *plan;
    let stages = Vec::from_iter((0..pp).map(|stage| Stage::new(model, plan, stage)));
    let ranks = |stage: usize| stage * plan.stage_size()..(stage + 1) * plan.stage_size();
    let on = |stage, entries| if pp > 1 { vec![StageItem::On(vec![ranks(stage)], entries)] } else { entries };
    let bytes = plan.tokens() * model.hidden * model.residuals * dtype.size()
        / if plan.sequence_parallel { plan.tp } else { 1 };
    let send = |from, to| StageItem::Send { bytes, dtype, from: ranks(from), to: ranks(to) };
    let tick = |tick: usize| {
        let due = |first: usize| {
            let since = tick.checked_sub(first).filter(|since| since.is_multiple_of(2))?;
            Some(since / 2).filter(|&microbatch| microbatch < microbatches)
        };
        let (mut passes, mut messages) = (Vec::new(), Vec::new());
        for (index, stage) in stages.iter().enumerate() {
            if let Some(microbatch) = due(index) {
                passes.extend(on(index, stage.forward(microbatch)));
                messages.extend((index + 1 < pp).then(|| send(index, index + 1)));
            }
            if let Some(microbatch) = due(2 * pp - 1 - index).filter(|_| plan.trains()) {
                passes.extend(on(index, stage.backward(microbatch)));
                messages.extend((index > 0).then(|| send(index, index - 1)));
            }
        }
        passes.extend(messages);
        passes
    };
    let mut entries =
        folded((0..microbatches + pp - 1).map(|round| [tick(2 * round), tick(2 * round + 1)].concat()));
    entries.extend(stages.iter().enumerate().flat_map(|(index, stage)| on(index, stage.after_pipeline())));
    if model.is_tied && pp > 1 && plan.trains() {
        // The first and last stages each have a copy of the embedding.
        let elements = model.vocabulary.div_ceil(plan.tp).div_ceil(plan.fsdp) * model.hidden;
        let pairs = Group { stride: plan.stage_size(), ..Group::of(2) };
        let sum = pairs.call("tied embedding", Collective::AllReduce, elements, plan.grad_dtype);
        let both = [StageItem::Wait("all")].into_iter().chain(sum.map(StageItem::Call));
        entries.push(StageItem::On(vec![ranks(0), ranks(pp - 1)], both.collect()));
    }
    entries
}
