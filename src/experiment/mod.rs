//! What to measure: the spec of a launch, the sweep and the replayed step, and the job around them.

pub mod measuring;
pub mod output;
pub mod spec;
pub mod step;
pub mod sweep;
