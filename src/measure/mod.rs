//! The one driver: it prepares an experiment, validates it, times it in blocks and tallies the times.

mod auto;
mod backends;
mod disturbance;
mod driver;
mod experiment;
mod harness;
mod like;
mod memory;
mod meter;
mod method;
mod modes;
mod monitor;
mod pacer;
mod pass;
mod path;
mod precision;
mod runner;
mod tally;
mod timeline;
pub mod validate;
mod warnings;

pub use auto::Auto;
pub use backends::{BackendSetup, OpenBackend};
pub use driver::drive;
pub use experiment::Experiment;
pub use memory::{Need, check_memory};
pub use method::{Chosen, Delay, Length, Likeness, Method, Time, Validation};
pub use modes::{Compute, Interleaving};
pub use monitor::{Listener, Monitor};
pub use pacer::Pacer;
pub use pass::{Handles, Pass, Pool, Timer};
pub use tally::Tally;
