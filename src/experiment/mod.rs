//! What to measure: the spec of a launch, and each kind of experiment that the driver runs.

pub mod diagnose;
pub mod nccl_tests;
pub mod replay;
pub mod spec;
pub mod sweep;
pub mod tune;
