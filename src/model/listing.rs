//! A step as `replay --dry-run` lists it.

use serde::Serialize;

use super::{Case, DType, Load, Recorded, Skipped, Spread, StepOperation, named_enum};

/// What one rank would play in a step.
#[derive(Debug, Default, Serialize)]
pub struct Listing {
    pub name: String,
    /// The model and the split that the step was built for.
    pub about: Option<String>,
    pub world_size: usize,
    pub rank: usize,
    /// Consecutive ranks share a host.
    pub ranks_per_host: Option<usize>,
    /// Of all ranks in one step.
    pub tokens: Option<u64>,
    pub memory: Option<RankMemory>,
    /// The longest chain of calls in the step, if each rank's take turns. Null unless every call has a time.
    pub estimated_comm_us: Option<f64>,
    pub estimated_comm_range_us: Option<[f64; 2]>,
    /// The weakest basis of any call.
    pub basis: Option<Basis>,
    /// Why the measurements give some calls no time.
    pub not_estimated: Vec<String>,
    /// The flags of a run that would measure what was extrapolated or refused in any variant, and its ranks.
    pub sweep: Option<String>,
    pub sweep_ranks: Option<usize>,
    /// The calls that it is for.
    #[serde(skip)]
    pub gaps: Vec<Case>,
    pub recorded: Option<Recorded>,
    pub operations: Vec<ListedCall>,
    #[serde(serialize_with = "without_times")]
    pub matmuls: Vec<StepOperation>,
    pub delay_us: f64,
    /// Whether the step has calls that this rank takes no part in.
    pub others_differ: bool,
    pub skipped: Vec<Skipped>,
    pub warnings: Vec<String>,
}

/// The calls of a listing that have the same name and arguments.
#[derive(Debug, Serialize)]
pub struct ListedCall {
    pub name: Option<String>,
    pub operation: String,
    pub dtype: Option<DType>,
    /// Of one call, as `run` counts them.
    pub bytes: u64,
    /// A message between chosen ranks has 2.
    pub group_size: usize,
    pub calls: u64,
    /// The ranks of the listed rank's group, as in `0-7`, `0-56:8` or `0,1,3`, or its messages, as in `0>8`.
    pub group: String,
    pub stream: usize,
    pub detail: Option<String>,
    /// For a model: tp, fsdp, dp, pp or ep.
    pub axis: Option<&'static str>,
    /// Whether the rank goes on while the call runs.
    pub can_hide: bool,
    /// What the rank sends to others in one call, and receives from them, by the bus factor or the splits.
    pub sent_bytes: u64,
    pub received_bytes: u64,
    pub load: Option<Load>,
    pub spread: Option<Spread>,
    /// The least that the busiest host must send or receive for one call, with all its groups.
    pub host_link_bytes: Option<u64>,
    #[serde(flatten)]
    pub estimate: Option<Estimate>,
}

named_enum! {
    /// Where a time comes from, with the strongest first.
    Basis as "basis" {
        Measured = "measured",
        Interpolated = "interpolated",
        Extrapolated = "extrapolated",
        LowerBound = "lower_bound",
    }
}

/// The time of one call.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Estimate {
    #[serde(rename = "estimated_us")]
    pub us: f64,
    #[serde(rename = "estimated_range_us")]
    pub range_us: [f64; 2],
    pub basis: Basis,
    /// It is a reduction's, from one of another type, which a CPU may add at another speed.
    #[serde(skip)]
    pub is_of_other_type: bool,
}

impl Estimate {
    /// A range is shown if it is one of doubt, or if the launches differ by more than this.
    const WIDE: f64 = 1.2;

    pub fn is_rough([low, high]: [f64; 2], basis: Option<Basis>) -> bool {
        basis == Some(Basis::Extrapolated) || high > Self::WIDE * low
    }

    /// The same time with more doubt.
    pub fn widened(self, [low, high]: [f64; 2]) -> Self {
        Self {
            range_us: [self.range_us[0] * low, self.range_us[1] * high],
            basis: Basis::Extrapolated,
            ..self
        }
    }
}

/// What the fullest rank holds of the whole model, without activations and the layers that FSDP gathers for a moment.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct RankMemory {
    pub weights_bytes: u64,
    pub gradients_bytes: u64,
    /// Adam's two moments, and a float32 copy of narrower weights.
    pub optimizer_bytes: u64,
    /// Null without `--gpu-memory`.
    pub fits: Option<bool>,
}

impl RankMemory {
    pub fn bytes(&self) -> u64 {
        self.weights_bytes.saturating_add(self.gradients_bytes).saturating_add(self.optimizer_bytes)
    }
}

fn without_times<S: serde::Serializer>(rows: &[StepOperation], serializer: S) -> Result<S::Ok, S::Error> {
    let listed =
        |row: &StepOperation| serde_json::json!({"name": row.name, "detail": row.detail, "calls": row.calls});
    serializer.collect_seq(rows.iter().map(listed))
}
