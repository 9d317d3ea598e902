//! A case that was asked for and not run.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DType, Placement, ReduceOp};

/// A case that was asked for and not run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Skipped {
    pub backend: String,
    pub collective: String,
    pub dtype: Option<DType>,
    pub op: Option<ReduceOp>,
    pub placement: Option<Placement>,
    pub bytes: Option<u64>,
    pub reason: String,
}
