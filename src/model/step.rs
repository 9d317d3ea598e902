//! Where the time of a replayed step went.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DType, Load};

/// Means over the steps, each step's figures being those of its slowest rank.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StepBreakdown {
    /// Time with at least one collective in flight, which includes waiting for other ranks.
    pub communication_us: f64,
    /// Time in matmuls and delays.
    pub compute_us: f64,
    /// The part of `communication_us` during which no matmul or delay ran.
    pub exposed_communication_us: f64,
    /// Collectives in order of first use, and then matmuls and delays.
    pub operations: Vec<StepOperation>,
    /// Set for a trace.
    #[serde(default)]
    pub recorded: Option<Recorded>,
}

/// The communication in a trace, over all the ranks that were read, and how much of it is replayed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Recorded {
    pub calls: u64,
    pub replayed_calls: u64,
    /// Of the calls whose size the trace gives.
    pub bytes: u64,
    pub replayed_bytes: u64,
    /// How long the step took when it was recorded.
    pub step_us: Option<f64>,
    /// What was wrong with the job that was recorded, such as a late or an absent rank. Its wording may change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fault: Option<String>,
}

/// The calls of a step that have the same name and arguments.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StepOperation {
    /// From the workload file.
    pub name: Option<String>,
    /// A collective's name, `matmul` or `delay`.
    pub operation: String,
    pub dtype: Option<DType>,
    /// Of one call, as `run` counts them. Null for a matmul or delay.
    pub bytes: Option<u64>,
    /// A collective's operator, root, group or pattern; a matmul's shape and type.
    pub detail: Option<String>,
    pub algorithm: Option<String>,
    /// The element type that crossed the wire, where it is not `dtype`.
    pub wire_dtype: Option<String>,
    /// Of an all_to_allv with uneven shares. Its rank is numbered within the group.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub load: Option<Load>,
    /// Per step, on the rank that makes the most.
    pub calls: u64,
    /// All those calls together, on the rank that spent longest in them; the mean over the steps.
    pub total_us: f64,
}
