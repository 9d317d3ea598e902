//! Where the time of a replayed step went.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DType, Skipped};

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
    /// Per step, on the rank that makes the most.
    pub calls: u64,
    /// All those calls together, on the rank that spent longest in them; the mean over the steps.
    pub total_us: f64,
}

/// What one rank would play in a step.
#[derive(Debug, Serialize)]
pub struct Listing {
    pub name: String,
    /// The model and the split that the step was built for.
    pub about: Option<String>,
    pub world_size: usize,
    pub rank: usize,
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
}

fn without_times<S: serde::Serializer>(rows: &[StepOperation], serializer: S) -> Result<S::Ok, S::Error> {
    let listed =
        |row: &StepOperation| serde_json::json!({"name": row.name, "detail": row.detail, "calls": row.calls});
    serializer.collect_seq(rows.iter().map(listed))
}
