//! The experiment of `run` and `nccl-tests`: one collective at one size, with or without computation.

use crate::backend::Prepared;
use crate::measure::{Compute, Experiment, Handles, Interleaving, Method, Pass, Series, Tally};
use crate::model::{
    Case, CaseResult, Collective, ComputeResult, Grouping, Kernel, Mode, OverlapResult, Pattern, Size,
    Skipped, Subject,
};

/// One point of a sweep.
#[derive(Clone, Debug)]
pub struct Point {
    /// The collective and the size that was asked of it. There is none in compute mode.
    pub collective: Option<(Case, Size)>,
    pub interleaving: Interleaving,
}

impl Point {
    fn case(&self) -> Option<&Case> {
        self.collective.as_ref().map(|(case, _)| case)
    }
}

impl std::fmt::Display for Point {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.case() {
            Some(case) => case.fmt(f),
            None => Subject::Matmul.fmt(f),
        }
    }
}

impl Experiment for Point {
    fn collectives(&self) -> Vec<(&Case, usize)> {
        Vec::from_iter(self.case().map(|case| (case, 1)))
    }

    fn kernels(&self) -> Vec<Kernel> {
        Vec::from_iter(self.interleaving.compute.map(|compute| compute.kernel))
    }

    fn pass(&self, method: &Method, handles: &Handles, burst: usize) -> Pass {
        self.interleaving.pass(method, handles, burst)
    }

    fn describe(&self, _: &Method, prepared: &[Prepared]) -> CaseResult {
        let mode = self.interleaving.mode;
        let (Some((case, size)), [prepared]) = (&self.collective, prepared) else {
            return CaseResult { mode, ..CaseResult::new("", Subject::Matmul, 0) };
        };
        let has_data = case.collective.has_data();
        let pairs_replace_root = case.collective == Collective::PingPong && case.pattern != Pattern::Standard;
        CaseResult {
            dtype: has_data.then_some(case.dtype),
            op: case.reduction(),
            placement: has_data.then_some(case.placement),
            mode,
            root: (case.collective.has_root() && !pairs_replace_root).then_some(case.root),
            group: (case.grouping != Grouping::World).then(|| case.grouping.to_string()),
            pattern: case.pattern_label(),
            size_name: size.name.clone(),
            requested_bytes: size.bytes,
            algorithm: Some(prepared.algorithm.to_string()),
            wire_dtype: prepared.wire_dtype.clone(),
            ..CaseResult::new("", case.collective.into(), case.bytes())
        }
    }

    fn summarise(&self, tally: &Tally, result: &mut CaseResult) {
        result.compute = self.interleaving.compute.and_then(|compute| compute_figures(compute, tally));
        if self.interleaving.mode == Mode::Overlap {
            result.overlap = overlap_figures(tally);
        }
        let Some(case) = self.case() else { return };
        result.derive_bandwidths(case.collective, case.ranks);
        if case.ranks == 1 {
            result
                .warnings
                .push("with one rank nothing crosses between ranks, so there is no bandwidth".to_owned());
        }
        // Only where all wait for all is the rank with the shortest time the one that came last.
        if case.collective.synchronises() && case.grouping == Grouping::World {
            result.warnings.extend(tally.warnings.late_rank());
        }
    }

    fn skipped(&self, backend: &str, declined: Option<(&Case, &str)>) -> Vec<Skipped> {
        Vec::from_iter(declined.map(|(case, reason)| Skipped {
            backend: backend.to_owned(),
            collective: case.collective.to_string(),
            dtype: case.collective.has_data().then_some(case.dtype),
            op: case.reduction(),
            placement: case.collective.has_data().then_some(case.placement),
            bytes: Some(case.bytes()),
            reason: reason.to_owned(),
        }))
    }
}

fn compute_figures(
    Compute { kernel: Kernel::Matmul(matmul), count }: Compute,
    tally: &Tally,
) -> Option<ComputeResult> {
    let latency_us = tally.latency(Series::Compute)?;
    let gflop_per_s = latency_us.typical().and_then(|us| ratio(matmul.flops() * count as f64 / 1e3, us));
    Some(ComputeResult {
        num_compute: count,
        mm_dim: matmul.m,
        mm_dtype: Some(matmul.dtype),
        gflop_per_s,
        latency_us,
    })
}

fn overlap_figures(tally: &Tally) -> Option<OverlapResult> {
    let typical = |series| tally.latency(series)?.typical();
    let (communication, compute) = (typical(Series::CollectiveAlone)?, typical(Series::ComputeAlone)?);
    Some(OverlapResult {
        communication_slowdown: ratio(typical(Series::Collective)?, communication),
        compute_slowdown: ratio(typical(Series::Compute)?, compute),
        ..OverlapResult::new(communication, compute, typical(Series::Together)?)?
    })
}

fn ratio(numerator: f64, denominator: f64) -> Option<f64> {
    (denominator > 0.0).then(|| numerator / denominator)
}

#[cfg(test)]
mod tests;
