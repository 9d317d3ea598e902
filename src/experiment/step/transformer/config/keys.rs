//! The values of a config, checked as they are read.

use serde_json::{Map, Value};

/// These keep every product of sizes within 64 bits.
pub const WIDEST: usize = 1 << 21;
pub const MOST_PARTS: usize = 4096;

/// The name to ask for, where more special ones are looked at before it.
const USUAL: &str = "intermediate_size";

/// Where several keys are given, they are names for one thing, and the first counts. A null counts as absent.
#[derive(Clone, Copy)]
pub struct Keys<'a>(pub &'a Map<String, Value>);

impl<'a> Keys<'a> {
    pub fn find(self, keys: &[&'static str]) -> Option<(&'static str, &'a Value)> {
        keys.iter().find_map(|&key| Some((key, self.0.get(key).filter(|value| !value.is_null())?)))
    }

    pub fn has(self, key: &'static str) -> bool {
        self.find(&[key]).is_some()
    }

    pub fn number(self, keys: &[&'static str], least: usize, most: usize) -> Result<Option<usize>, String> {
        let read = |(key, value): (&str, &Value)| {
            let number = value.as_u64().map(|number| number as usize);
            let number = number.filter(|number| (least..=most).contains(number));
            number.ok_or_else(|| format!("`{key}` must be a whole number from {least} to {most}"))
        };
        self.find(keys).map(read).transpose()
    }

    pub fn needed(self, keys: &[&'static str], most: usize) -> Result<usize, String> {
        self.number(keys, 1, most)?
            .ok_or_else(|| missing(if keys.contains(&USUAL) { USUAL } else { keys[0] }))
    }

    pub fn flag(self, key: &'static str, default: bool) -> Result<bool, String> {
        let flag = self.find(&[key]).map_or(Some(default), |(_, value)| value.as_bool());
        flag.ok_or_else(|| format!("`{key}` must be true or false"))
    }

    pub fn text(self, keys: &[&'static str]) -> Option<&'a str> {
        self.find(keys)?.1.as_str()
    }

    pub fn list(self, key: &'static str) -> Option<&'a [Value]> {
        self.0.get(key)?.as_array().map(Vec::as_slice)
    }

    /// One layer's entry, if the key holds a list.
    pub fn of_layer(self, key: &'static str, layer: usize) -> Result<Option<&'a Value>, String> {
        let entry = |list: &'a [Value]| {
            list.get(layer).ok_or(format!("`{key}` has fewer entries than there are layers"))
        };
        self.list(key).map(entry).transpose()
    }
}

pub fn missing(key: &str) -> String {
    format!("`{key}` is missing; add it to the config")
}
