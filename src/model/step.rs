//! Where the time of a replayed step went.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::DType;

/// Means over the steps, each step's figures being those of its slowest rank.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StepBreakdown {
    /// Time inside collectives, which includes waiting for other ranks.
    pub communication_us: f64,
    pub compute_us: f64,
    /// The part of `communication_us` during which no matmul ran.
    pub exposed_communication_us: f64,
    /// Collectives in order of first use, and then matmuls.
    pub operations: Vec<StepOperation>,
}

/// The calls of a step that have the same name and arguments.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StepOperation {
    /// From the workload file.
    pub name: Option<String>,
    /// A collective's name, or `matmul`.
    pub operation: String,
    pub dtype: Option<DType>,
    /// Of one call, as `run` counts them. Null for a matmul.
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
