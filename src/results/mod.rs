//! Reports in and out: reading files, drawing conclusions from them, and printing or saving them.

pub mod analysis;
pub mod import;
pub mod judging;
pub mod render;
