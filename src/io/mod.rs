//! The console, files, dates and plain text. Nothing here knows what is measured.

pub mod console;
pub mod files;
pub mod text;
pub mod time;
