//! Conclusions drawn from reports. Nothing here does I/O.

pub mod compare;
pub mod difference;
pub mod estimate;
pub mod evidence;
pub mod history;
pub mod pairs;
pub mod path;
pub mod rules;
pub mod runs;
pub mod series;
pub mod setup;
pub mod verdict;
