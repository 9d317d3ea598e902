//! Reads any text as a size, a duration, a delay, a matrix of splits and a config.

use super::cases::Selection;
use super::file::ConfigFile;
use super::splits::Shares;
use super::values::{parse_bytes_or_zero, parse_delay};
use crate::model::parse_duration;

pub fn configs(text: &str) {
    let _ = crate::model::parse_link_rate(text);
    let _ = (parse_bytes_or_zero(text), parse_duration(text), parse_delay(text), Shares::parse(text));
    // A path in the text is not opened.
    if let Some(file) = ConfigFile::parse(text).ok().filter(|file| file.settings.sweep.splits.is_none()) {
        let _ = Selection::new(&file.settings, &file.sizes, true);
    }
}
