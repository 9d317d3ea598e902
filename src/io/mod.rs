//! The console, files, dates and plain text. Nothing here knows what is measured.

pub mod clashes;
pub mod console;
pub mod files;
pub mod parallel;
pub mod previous;
pub mod secrets;
pub mod status;
pub mod text;
pub mod time;
