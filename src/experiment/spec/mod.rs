//! Flags and TOML configs, resolved to a validated plan.

mod cases;
mod file;
#[cfg(feature = "unstable-internals")]
pub mod fuzz;
mod limits;
mod resolve;
mod settings;
mod sizes;
mod splits;
mod values;

pub use cases::{Plan, PlannedCase};
pub use limits::Limit;
pub use resolve::{Resolved, automatic_backend, default_ranks, device_for};
pub use settings::Settings;
pub use values::{List, parse_bytes_or_zero, parse_delay, parse_duration};
