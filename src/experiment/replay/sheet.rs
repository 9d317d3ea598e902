//! Rank 0's totals for a step on one backend.

use super::pass::{COMMUNICATION, COMPUTE, EXPOSED, FIRST_OPERATION, WHOLE_STEP};
use super::script::Script;
use crate::backend::Prepared;
use crate::measure::{Method, Series, Tally};
use crate::model::{BackendInfo, Case, CaseResult, Grouping, Matmul, StepBreakdown, StepOperation, Timing};
use crate::sys::process::unix_ms;

pub struct Sheet<'a> {
    blank: CaseResult,
    operations: Vec<StepOperation>,
    steps: Tally<'a>,
    /// Nanoseconds, by the columns of [`super::pass`].
    totals: Vec<u128>,
}

impl<'a> Sheet<'a> {
    pub fn new(
        script: &Script,
        method: &'a Method,
        info: &BackendInfo,
        prepared: &[Prepared],
        world_size: usize,
    ) -> Self {
        let cases = script.cases.items.iter().zip(script.calls_by_case()).zip(prepared);
        let cases =
            cases.map(|(((name, case), calls), prepared)| collective_row(name, case, calls, prepared));
        let matmuls = script.matmuls.items.iter().zip(script.calls_by_matmul());
        let matmuls = matmuls.map(|((name, matmul), calls)| matmul_row(name, matmul, calls));
        let operations: Vec<StepOperation> = cases.chain(matmuls).collect();
        let bytes = operations.iter().map(|each| each.calls.saturating_mul(each.bytes.unwrap_or(0)));
        let blank = CaseResult {
            size_name: script.name.clone(),
            pattern: Some(script.digest()),
            timing: Some(Timing::Isolated),
            mode: script.mode(world_size),
            device: Some(info.device),
            implementation: Some(info.implementation.clone()),
            clock: Some(info.clock),
            validated: script.cases.items.iter().any(|(_, case)| case.collective.has_data()),
            started_unix_ms: Some(unix_ms()),
            warnings: warnings(script),
            ..CaseResult::new(&info.name, crate::model::Subject::Step, bytes.fold(0, u64::saturating_add))
        };
        let steps = Tally::new(method, [Series::Together].into_iter(), world_size);
        Self { blank, totals: vec![0; FIRST_OPERATION + operations.len()], operations, steps }
    }

    /// Adds one block: for each rank, what [`super::pass::StepPass::times`] gave.
    pub fn add(&mut self, times_by_rank: &[Vec<u64>]) {
        let columns = self.totals.len();
        let whole_steps = |times: &Vec<u64>| times.chunks(columns).map(|row| row[WHOLE_STEP]).collect();
        self.steps.add(&times_by_rank.iter().map(whole_steps).collect::<Vec<_>>(), 1);
        for first in (0..times_by_rank[0].len()).step_by(columns) {
            let rows = || times_by_rank.iter().map(|times| &times[first..first + columns]);
            let Some(slowest) = rows().max_by_key(|row| row[WHOLE_STEP]) else { return };
            for (column, total) in self.totals.iter_mut().enumerate() {
                // The slowest rank may have no part in an operation.
                let longest = rows().map(|row| row[column]).max().filter(|_| column >= FIRST_OPERATION);
                *total += u128::from(longest.unwrap_or(slowest[column]));
            }
        }
    }

    pub fn result(mut self) -> CaseResult {
        let mean_us = |column: usize| self.totals[column] as f64 / self.steps.iterations() as f64 / 1e3;
        for (index, operation) in self.operations.iter_mut().enumerate() {
            operation.total_us = mean_us(FIRST_OPERATION + index);
        }
        let step = StepBreakdown {
            communication_us: mean_us(COMMUNICATION),
            compute_us: mean_us(COMPUTE),
            exposed_communication_us: mean_us(EXPOSED),
            operations: self.operations,
        };
        let mut result = CaseResult { step: Some(step), finished_unix_ms: Some(unix_ms()), ..self.blank };
        self.steps.fill(&mut result);
        let doubts = self.steps.doubts();
        result.warnings.extend([doubts.thin_tail(), doubts.drift()].into_iter().flatten());
        result
    }
}

fn warnings(script: &Script) -> Vec<String> {
    let partial = "some entries of the trace were not replayed, and the step's time leaves them out";
    let partial = (!script.omissions.is_empty()).then(|| partial.to_owned());
    partial.into_iter().chain(script.assumptions.iter().cloned()).collect()
}

fn collective_row(name: &Option<String>, case: &Case, calls: usize, prepared: &Prepared) -> StepOperation {
    let details = [
        case.reduction().map(|op| op.to_string()),
        case.collective.has_root().then(|| format!("root {}", case.root)),
        (case.grouping != Grouping::World).then(|| format!("group {}", case.grouping)),
        case.pattern_label(),
    ];
    let details: Vec<String> = details.into_iter().flatten().collect();
    StepOperation {
        name: name.clone(),
        operation: case.collective.to_string(),
        dtype: (case.collective.has_data()).then_some(case.dtype),
        bytes: Some(case.bytes()),
        detail: (!details.is_empty()).then(|| details.join(", ")),
        algorithm: Some(prepared.algorithm.clone()),
        wire_dtype: prepared.wire_dtype.clone(),
        calls: calls as u64,
        total_us: 0.0,
    }
}

fn matmul_row(name: &Option<String>, Matmul { m, n, k, dtype }: &Matmul, calls: usize) -> StepOperation {
    StepOperation {
        name: name.clone(),
        operation: "matmul".to_owned(),
        dtype: None,
        bytes: None,
        detail: Some(format!("{m}x{k} by {k}x{n} {dtype}")),
        algorithm: None,
        wire_dtype: None,
        calls: calls as u64,
        total_us: 0.0,
    }
}
