//! The experiment of `run` and `nccl-tests`: one collective at one size, with or without computation.

use crate::backend::Prepared;
use crate::measure::{Compute, Experiment, Handles, Interleaving, Method, Pass, Tally, Timer};
use crate::model::{
    Case, CaseResult, Collective, ComputeResult, Grouping, Kernel, Latency, Mode, OverlapResult, Pattern,
    Size, Skipped, Subject, Timing, Warning,
};

/// The standard error of a median, for one sample, in distances from p50 to p75.
const MEDIAN_ERROR_PER_QUARTILE: f64 = 1.86;
/// The same work differs by about this share between two places in a program, however often it is timed.
const REPEATABILITY: f64 = 0.03;
/// An overlap that may be off by more than this share of the shorter side is not given.
const LARGEST_OVERLAP_ERROR: f64 = 0.2;
/// A stream's untimed window is cut short to about this much.
const CHECKED_WINDOW_BYTES: usize = 16 << 20;

/// One point of a sweep.
#[derive(Clone, Debug)]
pub struct Point {
    /// The collective and the size that was asked of it. There is none in compute mode.
    pub collective: Option<(Case, Size)>,
    pub interleaving: Interleaving,
    /// A case that is validated beside the collective, and never timed.
    checked: Option<Case>,
}

impl Point {
    pub fn new(collective: Option<(Case, Size)>, interleaving: Interleaving) -> Self {
        Self { collective, interleaving, checked: None }
    }

    /// Where a stream's messages overwrite one another, only the last can be checked. This adds a
    /// window in which each has its own data and its own buffer.
    pub fn with_every_message_checked(self) -> Self {
        let checked = self.case().filter(|case| case.message_buffers() < case.window).map(|case| {
            let window = (CHECKED_WINDOW_BYTES / case.share_bytes()).clamp(2, case.window);
            Case { window, spread: true, ..case.clone() }
        });
        Self { checked, ..self }
    }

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
        self.case()
            .map(|case| (case, 1))
            .into_iter()
            .chain(self.checked.iter().map(|case| (case, 0)))
            .collect()
    }

    fn kernels(&self) -> Vec<Kernel> {
        Vec::from_iter(self.interleaving.compute.map(|compute| compute.kernel))
    }

    fn pass(&self, method: &Method, handles: &Handles, burst: usize) -> Pass {
        self.interleaving.pass(method, handles, burst)
    }

    fn describe(&self, _: &Method, prepared: &[Prepared]) -> CaseResult {
        let Interleaving { mode, compute } = self.interleaving;
        let compute = compute.map(|compute| compute_figures(compute, Latency::default()));
        let Some((case, size)) = &self.collective else {
            return CaseResult { mode, compute, ..CaseResult::new("", Subject::Matmul, 0) };
        };
        // The pattern names every field, so that a new one does not compile until it is in the report or
        // out of it.
        #[rustfmt::skip]
        let Case {
            collective, dtype, root, placement, grouping, ref pattern, window,
            // These are stated through the case's methods, or follow from what is stated.
            op: _, count: _, ranks: _, spread: _, stream: _,
        } = *case;
        let has_data = collective.has_data();
        let pairs_replace_root = collective == Collective::PingPong && *pattern != Pattern::Standard;
        CaseResult {
            dtype: has_data.then_some(dtype),
            op: case.reduction(),
            placement: has_data.then_some(placement),
            mode,
            root: (collective.has_root() && !pairs_replace_root).then_some(root),
            group: (grouping != Grouping::World).then(|| grouping.to_string()),
            pattern: case.pattern_label(),
            window: (collective == Collective::Stream).then_some(window),
            size_name: size.name.clone(),
            requested_bytes: size.bytes,
            compute,
            algorithm: prepared.first().map(|prepared| prepared.algorithm.to_string()),
            wire_dtype: prepared.first().and_then(|prepared| prepared.wire_dtype.clone()),
            load: case.load(),
            tokens: match pattern {
                Pattern::Splits(splits) => splits.tokens.map(|tokens| (tokens * case.ranks) as u64),
                _ => None,
            },
            ..CaseResult::new("", collective.into(), case.stated_bytes())
        }
    }

    fn summarise(&self, tally: &Tally, result: &mut CaseResult) {
        result.compute = self
            .interleaving
            .compute
            .zip(tally.latency(Timer::Compute))
            .map(|(compute, us)| compute_figures(compute, us));
        if self.interleaving.mode == Mode::Overlap {
            result.overlap = overlap_figures(tally, &mut result.warnings);
        }
        let Some(case) = self.case() else { return };
        result.derive_token_rate();
        let is_one_way = case.collective.is_one_way();
        let no_bandwidth = if case.ranks == 1 {
            Some("with one rank nothing crosses between ranks")
        } else if case.bus_factor() == 0.0 {
            Some("nothing crosses between ranks in this case")
        } else if is_one_way && result.like.is_some() {
            Some("that tool's statistic counts senders that finish before their data has arrived")
        } else if is_one_way
            && (self.interleaving.mode, result.timing) == (Mode::CommsCompute, Some(Timing::Pipelined))
        {
            Some("the data also moves during the matmuls, and the latency is only the time in the calls")
        } else {
            None
        };
        match no_bandwidth {
            Some(reason) => result.warnings.push(format!("{reason}, so there is no bandwidth").into()),
            None if case.collective == Collective::Stream => result.derive_stream_rates(case.pairs().len()),
            None => {
                let rate = |us: Option<f64>| ratio(case.mean_bytes() / 1e3, us?).filter(|&rate| rate > 0.0);
                result.algbw_gb_per_s = rate(result.latency_us.typical());
                result.busbw_gb_per_s = result.algbw_gb_per_s.map(|rate| rate * case.bus_factor());
                result.sustained_busbw_gb_per_s =
                    rate(result.latency_us.mean).map(|rate| rate * case.bus_factor());
            }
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
            bytes: Some(case.stated_bytes()),
            reason: reason.to_owned(),
        }))
    }
}

fn compute_figures(
    Compute { kernel: Kernel::Matmul(matmul), count }: Compute,
    latency_us: Latency,
) -> ComputeResult {
    let gflop_per_s = latency_us.typical().and_then(|us| ratio(matmul.flops() * count as f64 / 1e3, us));
    ComputeResult {
        num_compute: count,
        mm_dim: matmul.m,
        mm_shape: matmul.shape(),
        mm_dtype: Some(matmul.dtype),
        gflop_per_s,
        latency_us,
    }
}

fn overlap_figures(tally: &Tally, warnings: &mut Vec<Warning>) -> Option<OverlapResult> {
    let typical = |timer| tally.latency(timer)?.typical();
    let (communication, compute) = (typical(Timer::CollectiveAlone)?, typical(Timer::ComputeAlone)?);
    let mut overlap = OverlapResult {
        communication_slowdown: ratio(typical(Timer::Collective)?, communication),
        compute_slowdown: ratio(typical(Timer::Compute)?, compute),
        ..OverlapResult::new(communication, compute, typical(Timer::Together)?)?
    };
    // The percentage is a small difference of three large times, over the shorter side.
    let variance_of_median = |timer| {
        let latency = tally.latency(timer)?;
        Some((MEDIAN_ERROR_PER_QUARTILE * (latency.p75? - latency.p50?)).powi(2) / tally.iterations() as f64)
    };
    let variance: f64 = [Timer::CollectiveAlone, Timer::ComputeAlone, Timer::Together]
        .into_iter()
        .filter_map(variance_of_median)
        .sum();
    let error = 2.0 * variance.sqrt() + REPEATABILITY * communication.max(compute);
    if error > LARGEST_OVERLAP_ERROR * communication.min(compute) {
        overlap.overlap_percent = None;
        warnings.push(
            "the shorter of the collective and the matmuls is lost in the noise of the longer, so there is no \
             overlap percentage; bring their times closer with --mm-dim, or raise --iters".into(),
        );
    }
    Some(overlap)
}

fn ratio(numerator: f64, denominator: f64) -> Option<f64> {
    (denominator > 0.0).then(|| numerator / denominator)
}

#[cfg(test)]
mod tests;
