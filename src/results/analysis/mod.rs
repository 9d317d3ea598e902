//! Conclusions drawn from reports. Nothing here does I/O.

pub mod compare;
pub mod evidence;
pub mod history;
pub mod rank_test;
pub mod rules;
pub mod series;
pub mod verdict;
