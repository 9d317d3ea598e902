//! Reports in and out: reading files, drawing conclusions from them, and printing or saving them.

pub mod analysis;
pub mod console;
pub mod files;
pub mod import;
pub mod render;
pub mod time;
