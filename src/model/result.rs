//! The figures of one case on one backend.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::warning::{SavedWarnings, Warning};
use super::{
    Buffers, ClockKind, Collective, DType, DeviceKind, Latency, Like, Load, MatmulType, Mode, Pages,
    Placement, ReduceOp, StepBreakdown, Subject, Timing,
};

/// One case on one backend. A setting is null where it does not apply or an imported file omits it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CaseResult {
    pub backend: String,
    /// A collective's name; `matmul` in compute mode; `step` for a replayed workload.
    #[schemars(with = "String")]
    pub collective: Subject,
    pub dtype: Option<DType>,
    pub op: Option<ReduceOp>,
    pub placement: Option<Placement>,
    pub buffers: Option<Buffers>,
    pub timing: Option<Timing>,
    pub mode: Mode,
    pub device: Option<DeviceKind>,
    /// The pages that the host buffers asked for. Null on a GPU, and where a framework owns the buffers.
    #[serde(default)]
    pub pages: Option<Pages>,
    pub root: Option<usize>,
    /// The tool whose method was followed. `latency_us.mean` is then the statistic that it prints.
    #[serde(default)]
    pub like: Option<Like>,
    /// `size:K` or `stride:K`; null for the whole world.
    pub group: Option<String>,
    /// The splits of an all_to_allv or the chosen pairs of ranks; null for the standard ones.
    /// For a replayed step, a digest of its operations.
    pub pattern: Option<String>,
    /// The messages in flight between each pair of a stream. `bytes` is one of them, and `latency_us`
    /// covers them all.
    #[serde(default)]
    pub window: Option<usize>,
    pub size_name: String,
    pub requested_bytes: u64,
    /// The size after rounding, which the bandwidths come from.
    pub bytes: u64,
    pub iterations: Option<u64>,
    /// Set where `--iters auto` chose the iterations.
    #[serde(default)]
    pub precision: Option<Precision>,
    /// Of each iteration's slowest rank.
    pub latency_us: Latency,
    /// Each rank's own mean, by world rank. Empty if unknown.
    #[serde(default)]
    pub rank_mean_us: Vec<f64>,
    pub algbw_gb_per_s: Option<f64>,
    pub busbw_gb_per_s: Option<f64>,
    /// The bus bandwidth at the mean latency, which counts the stalls that the median leaves out.
    #[serde(default)]
    pub sustained_busbw_gb_per_s: Option<f64>,
    /// The message rate of a stream, summed over its pairs.
    #[serde(default)]
    pub messages_per_s: Option<f64>,
    /// Of an all_to_allv with uneven shares, whose bandwidths are those of the mean rank.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub load: Option<Load>,
    /// The tokens of all ranks in one iteration, where that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tokens: Option<u64>,
    /// From `tokens` and the mean latency.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tokens_per_s: Option<f64>,
    pub validated: bool,
    /// The error that validation accepted. Null where it demanded exact results.
    #[serde(default)]
    pub tolerance: Option<f64>,
    /// With a tolerance, the largest error in any checked element, as a fraction of the largest
    /// magnitude that a right one can have.
    #[serde(default)]
    pub largest_error: Option<f64>,
    /// Whether something took the CPU from a rank while it was timed. The cause is among `warnings`.
    #[serde(default)]
    pub disturbed: bool,
    pub compute: Option<ComputeResult>,
    pub overlap: Option<OverlapResult>,
    /// Set for a replayed step.
    #[serde(default)]
    pub step: Option<StepBreakdown>,
    /// The schedule or library call that ran, and what it was composed from if it is not native.
    pub algorithm: Option<String>,
    /// Whose code ran.
    pub implementation: Option<String>,
    pub clock: Option<ClockKind>,
    #[serde(default)]
    pub cuda_graph: bool,
    /// The element type that crossed the wire, where it is not `dtype`.
    pub wire_dtype: Option<String>,
    /// When pipelined, the most iterations that ran without a barrier between them.
    pub longest_burst: Option<u64>,
    /// With nccl-tests' `-C`, rank 0's mean time to queue one call, where calls return before they are done.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub launch_us: Option<f64>,
    /// Unix time of the start and end of the case, warm-up and validation included.
    pub started_unix_ms: Option<f64>,
    pub finished_unix_ms: Option<f64>,
    /// `latency_us` as nanoseconds in HdrHistogram's compressed V2 format, in base64.
    pub histogram: Option<String>,
    /// With `--samples`: for each world rank, its own time in every iteration.
    pub samples_us: Option<Vec<Vec<f64>>>,
    /// The timeline of a `--duration` run. In a long one, each entry joins several intervals.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub intervals: Vec<Interval>,
    /// Reasons to doubt these figures.
    #[serde(flatten, with = "SavedWarnings")]
    #[schemars(with = "SavedWarnings")]
    pub warnings: Vec<Warning>,
}

/// How well one launch knows its p50, or its mean where it has no p50. Launches differ by more than this.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Precision {
    /// The value of `--precision`.
    pub asked_percent: f64,
    /// The distance from the figure to the further end of its 95% interval. Null with under five samples.
    pub within_launch_percent: Option<f64>,
}

impl Precision {
    pub fn asked(asked_percent: f64) -> Self {
        Self { asked_percent, within_launch_percent: None }
    }
}

/// One stretch of a soak run. Its figures mean what those of the whole result do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Interval {
    pub started_unix_ms: f64,
    pub finished_unix_ms: f64,
    pub iterations: u64,
    pub latency_us: Latency,
    pub busbw_gb_per_s: Option<f64>,
    pub sustained_busbw_gb_per_s: Option<f64>,
}

/// The matmuls of one iteration.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ComputeResult {
    pub num_compute: usize,
    /// The side of the matrices, or the rows of the first if they are not square.
    pub mm_dim: usize,
    /// M, K and N, for M x K times K x N. Null for square matrices.
    #[serde(default)]
    pub mm_shape: Option<[usize; 3]>,
    pub mm_dtype: Option<MatmulType>,
    /// Per rank, from the typical time of each iteration's slowest rank.
    pub gflop_per_s: Option<f64>,
    /// For all `num_compute` products.
    #[serde(default)]
    pub latency_us: Latency,
}

/// Typical times in overlap mode. `latency_us` and `compute` hold each side's time while both ran.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OverlapResult {
    pub communication_alone_us: f64,
    pub compute_alone_us: f64,
    /// Until both had finished.
    pub together_us: f64,
    /// The share of the shorter side that was hidden: 0 is serial, 100 is perfectly parallel.
    /// Null where that side is too short to tell, which a warning then says.
    pub overlap_percent: Option<f64>,
    /// Time while both ran, over time alone.
    pub communication_slowdown: Option<f64>,
    pub compute_slowdown: Option<f64>,
}

impl OverlapResult {
    /// `None` unless both sides took time. The slowdowns are left unknown.
    pub fn new(communication_alone_us: f64, compute_alone_us: f64, together_us: f64) -> Option<Self> {
        let shorter = Some(communication_alone_us.min(compute_alone_us)).filter(|&us| us > 0.0)?;
        let hidden = (communication_alone_us + compute_alone_us - together_us) / shorter;
        Some(Self {
            communication_alone_us,
            compute_alone_us,
            together_us,
            overlap_percent: Some(100.0 * hidden.clamp(0.0, 1.0)),
            communication_slowdown: None,
            compute_slowdown: None,
        })
    }
}

impl CaseResult {
    /// A result with no figures and no settings yet.
    pub fn new(backend: &str, collective: Subject, bytes: u64) -> Self {
        Self {
            backend: backend.to_owned(),
            collective,
            dtype: None,
            op: None,
            placement: None,
            buffers: None,
            timing: None,
            mode: Mode::Comms,
            device: None,
            pages: None,
            root: None,
            like: None,
            group: None,
            pattern: None,
            window: None,
            size_name: bytes.to_string(),
            requested_bytes: bytes,
            bytes,
            iterations: None,
            precision: None,
            latency_us: Latency::default(),
            rank_mean_us: Vec::new(),
            algbw_gb_per_s: None,
            busbw_gb_per_s: None,
            sustained_busbw_gb_per_s: None,
            messages_per_s: None,
            load: None,
            tokens: None,
            tokens_per_s: None,
            validated: false,
            tolerance: None,
            largest_error: None,
            disturbed: false,
            compute: None,
            overlap: None,
            step: None,
            algorithm: None,
            implementation: None,
            clock: None,
            cuda_graph: false,
            wire_dtype: None,
            longest_burst: None,
            launch_us: None,
            started_unix_ms: None,
            finished_unix_ms: None,
            histogram: None,
            samples_us: None,
            intervals: Vec::new(),
            warnings: Vec::new(),
        }
    }

    /// Sets both bandwidths from `bytes` and the typical latency. They stay null where nothing
    /// crosses between ranks.
    pub fn derive_bandwidths(&mut self, collective: Collective, ranks_per_group: usize) {
        let moves_data = ranks_per_group > 1 && self.bytes > 0;
        let latency_us = self.latency_us.typical().filter(|&us| moves_data && us > 0.0);
        self.algbw_gb_per_s = latency_us.map(|us| self.bytes as f64 / us / 1e3);
        self.busbw_gb_per_s = self.algbw_gb_per_s.map(|algbw| algbw * collective.bus_factor(ranks_per_group));
    }

    pub fn derive_token_rate(&mut self) {
        let us = self.latency_us.mean.filter(|&us| us > 0.0);
        self.tokens_per_s = self.tokens.zip(us).map(|(tokens, us)| tokens as f64 * 1e6 / us);
    }

    /// Of a step whose tokens are known, the communication that goes to each.
    pub fn communication_us_per_token(&self) -> Option<f64> {
        Some(self.step.as_ref()?.communication_us / self.tokens.filter(|&tokens| tokens > 0)? as f64)
    }

    /// Sets the rates of a stream from `bytes`, `window` and the latency. The algorithm bandwidth and
    /// the message rate are those of all pairs together, and the bus bandwidth is that of one.
    pub fn derive_stream_rates(&mut self, pairs: usize) {
        let per_pair = |us: Option<f64>| Some(self.window? as f64 * 1e6 / us.filter(|&us| us > 0.0)?);
        let (typical, sustained) = (per_pair(self.latency_us.typical()), per_pair(self.latency_us.mean));
        let gigabytes = self.bytes as f64 / 1e9;
        self.messages_per_s = typical.map(|rate| rate * pairs as f64);
        self.algbw_gb_per_s = self.messages_per_s.map(|rate| rate * gigabytes);
        self.busbw_gb_per_s = typical.map(|rate| rate * gigabytes);
        self.sustained_busbw_gb_per_s = sustained.map(|rate| rate * gigabytes);
    }
}
