//! Conclusions drawn from reports. Nothing here does I/O.

pub mod compare;
pub mod evidence;
pub mod gate;
pub mod stragglers;
