//! The experiment of `replay`: a training step, from a workload file or a trace.

mod chain;
#[cfg(feature = "unstable-internals")]
pub mod fuzz;
mod listing;
mod pass;
mod script;
mod source;
mod trace;
mod transformer;
mod workload;

pub use chain::{busiest_rank, longest_chain};
pub use listing::list;
pub use script::Script;
pub use source::StepSource;
pub use transformer::{ModelFlags, Transformer, axis};
pub use workload::Workload;

use crate::backend::Prepared;
use crate::measure::{Experiment, Handles, Method, Pass, Tally, Timer};
use crate::model::{
    Case, CaseResult, Grouping, Kernel, Matmul, Pattern, Place, Skipped, StepBreakdown, StepOperation,
    Subject, Warning,
};

const MOST_PAIRS_NAMED: usize = 8;

/// A step as one rank plays it.
pub struct Replay<'a> {
    script: &'a Script,
    place: Place,
    /// This rank's part of each of the script's cases.
    parts: Vec<Case>,
}

impl<'a> Replay<'a> {
    pub fn new(script: &'a Script, place: Place) -> Self {
        let parts = script.cases.items.iter().map(|(_, case)| case.part_of(place.rank)).collect();
        Self { script, place, parts }
    }
}

impl std::fmt::Display for Replay<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "step {}", self.script.name)
    }
}

impl Experiment for Replay<'_> {
    fn collectives(&self) -> Vec<(&Case, usize)> {
        self.parts.iter().zip(self.script.calls_by_case()).collect()
    }

    fn whole_collectives(&self) -> Vec<&Case> {
        self.script.cases.items.iter().map(|(_, case)| case).collect()
    }

    fn kernels(&self) -> Vec<Kernel> {
        self.script.matmuls.items.iter().map(|&(_, matmul)| Kernel::Matmul(matmul)).collect()
    }

    fn pass(&self, method: &Method, handles: &Handles, _: usize) -> Pass {
        pass::of_step(self.script, self.place, method.buffers, handles)
    }

    fn describe(&self, _: &Method, prepared: &[Prepared]) -> CaseResult {
        let script = self.script;
        let cases = script.cases.items.iter().zip(script.calls_by_case()).zip(prepared);
        let cases = cases.map(|(((name, case), calls), prepared)| {
            // A rank that sits a call out does not learn how it is carried out.
            collective_row(name, case, calls, case.grouping.contains(self.place.rank).then_some(prepared))
        });
        let matmuls = script.matmuls.items.iter().zip(script.calls_by_matmul());
        let matmuls = matmuls.map(|((name, matmul), calls)| matmul_row(name, matmul, calls));
        let operations: Vec<StepOperation> = cases.chain(matmuls).chain(delay_row(script.delays())).collect();
        let bytes = operations.iter().map(|each| each.calls.saturating_mul(each.bytes.unwrap_or(0)));
        let bytes = bytes.fold(0, u64::saturating_add);
        let partial = "some entries of the trace were not replayed, and the step's time leaves them out";
        let partial = (!script.omissions.is_empty()).then(|| partial.to_owned());
        CaseResult {
            size_name: script.name.clone(),
            pattern: Some(script.digest()),
            tokens: script.tokens,
            mode: script.mode(self.place.world_size),
            step: Some(StepBreakdown {
                operations,
                recorded: script.recorded.clone(),
                ..StepBreakdown::default()
            }),
            warnings: partial
                .into_iter()
                .chain(script.assumptions.iter().cloned())
                .map(Warning::from)
                .collect(),
            ..CaseResult::new("", Subject::Step, bytes)
        }
    }

    fn summarise(&self, tally: &Tally, result: &mut CaseResult) {
        result.derive_token_rate();
        let Some(step) = &mut result.step else { return };
        step.communication_us = tally.critical_mean_us(Timer::Collective);
        step.compute_us = tally.critical_mean_us(Timer::Compute);
        step.exposed_communication_us = tally.critical_mean_us(Timer::Exposed);
        // The rank with the longest step may have no part in an operation, so each takes its own slowest rank.
        for (index, operation) in step.operations.iter_mut().enumerate() {
            operation.total_us = tally.latency(Timer::Operation(index)).and_then(|us| us.mean).unwrap_or(0.0);
        }
    }

    fn skipped(&self, backend: &str, declined: Option<(&Case, &str)>) -> Vec<Skipped> {
        let skip = |operation: &str, reason: String| Skipped {
            backend: backend.to_owned(),
            collective: operation.to_owned(),
            reason,
            ..Skipped::default()
        };
        match declined {
            Some((case, reason)) => {
                vec![skip(Subject::Step.name(), format!("it cannot run {case}: {reason}"))]
            }
            None => {
                self.script.omissions.iter().map(|each| skip(&each.operation, each.reason.clone())).collect()
            }
        }
    }
}

fn collective_row(
    name: &Option<String>,
    case: &Case,
    calls: usize,
    prepared: Option<&Prepared>,
) -> StepOperation {
    let details = [
        case.reduction().map(|op| op.to_string()),
        case.collective.has_root().then(|| format!("root {}", case.root)),
        (case.grouping != Grouping::World).then(|| format!("group {}", case.grouping)),
        pattern_label(case),
        (case.stream > 0).then(|| format!("stream {}", case.stream)),
    ];
    let details: Vec<String> = details.into_iter().flatten().collect();
    StepOperation {
        name: name.clone(),
        operation: case.collective.to_string(),
        dtype: (case.collective.has_data()).then_some(case.dtype),
        bytes: Some(case.stated_bytes()),
        load: case.load(),
        detail: (!details.is_empty()).then(|| details.join(", ")),
        algorithm: prepared.map(|prepared| prepared.algorithm.to_string()),
        wire_dtype: prepared.and_then(|prepared| prepared.wire_dtype.clone()),
        calls: calls as u64,
        total_us: 0.0,
    }
}

/// The messages between two pipeline stages are too many to name.
fn pattern_label(case: &Case) -> Option<String> {
    match &case.pattern {
        Pattern::Pairs(pairs) if pairs.len() > MOST_PAIRS_NAMED => {
            Some(format!("{}>{} and {} more pairs", pairs[0].0, pairs[0].1, pairs.len() - 1))
        }
        _ => case.pattern_label(),
    }
}

fn delay_row(delays: usize) -> Option<StepOperation> {
    let row =
        StepOperation { operation: "delay".to_owned(), calls: delays as u64, ..StepOperation::default() };
    (delays > 0).then_some(row)
}

fn matmul_row(name: &Option<String>, Matmul { m, n, k, dtype }: &Matmul, calls: usize) -> StepOperation {
    StepOperation {
        name: name.clone(),
        operation: Subject::Matmul.to_string(),
        detail: Some(format!("{m}x{k} by {k}x{n} {dtype}")),
        calls: calls as u64,
        ..StepOperation::default()
    }
}
