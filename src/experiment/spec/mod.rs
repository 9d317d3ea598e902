//! Flags and TOML configs, resolved to the typed spec of a launch.

mod automatic;
mod cases;
mod declare;
mod file;
mod flags;
#[cfg(feature = "unstable-internals")]
pub mod fuzz;
mod idle;
mod limits;
mod method;
mod param;
mod resolve;
mod settings;
mod setup;
mod sizes;
mod splits;
mod sweep;
#[cfg(test)]
mod tests;
mod values;
mod varied;
pub mod vary;

pub use automatic::automatic_backend;
pub use declare::count;
pub use file::ConfigFile;
pub use flags::{SweepFlags, SweepRequest};
pub use limits::apply_limits;
pub use method::MethodSettings;
use param::is_typed_for_param;
pub use resolve::Sweep;
use serde::Serialize;
pub use settings::Settings;
pub use setup::JobSettings;
pub use values::{Iters, List, parse_bytes_or_zero};
pub use vary::Vary;

use crate::measure::BackendSetup;

/// Every setting that can change a figure. Its saved form is the report's config, and is also what
/// the ranks must agree on, so a setting cannot be in one and not in the other.
#[derive(Serialize)]
pub struct Spec<E> {
    #[serde(flatten)]
    pub setup: BackendSetup,
    /// What the command measures, and how.
    #[serde(flatten)]
    pub experiment: E,
    /// Choices made for the user and warnings about their flags, which rank 0 announces.
    #[serde(skip)]
    pub notes: Vec<String>,
}

impl<E: Serialize> Spec<E> {
    pub fn config(&self) -> serde_json::Map<String, serde_json::Value> {
        match serde_json::to_value(self) {
            Ok(serde_json::Value::Object(config)) => config,
            _ => unreachable!("a spec is a struct of plain values"),
        }
    }
}
