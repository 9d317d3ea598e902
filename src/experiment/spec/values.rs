//! The syntax of single settings.

use std::str::FromStr;

use clap::builder::{BoolishValueParser, TypedValueParser};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use toml::Value;

use crate::measure::{Delay, Time, Validation};
use crate::model::{parse_bytes, parse_duration, parse_percent};

const MOST_ITERATIONS: u64 = 1 << 40;
const MOST_RANKS_IN_A_RANGE: usize = 1 << 20;

/// Comma-separated values without repeats, or the word `all`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum List<T> {
    #[serde(rename = "all")]
    All,
    #[serde(untagged)]
    Of(Vec<T>),
}

impl<T: Clone> List<T> {
    pub fn or_all(&self, all: &[T]) -> Vec<T> {
        match self {
            Self::All => all.to_vec(),
            Self::Of(items) => items.clone(),
        }
    }
}

impl<T: ToString> std::fmt::Display for List<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self::Of(items) = self else { return f.write_str("all") };
        f.write_str(&Vec::from_iter(items.iter().map(T::to_string)).join(","))
    }
}

impl<T: FromStr<Err: ToString> + PartialEq> FromStr for List<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("all") {
            return Ok(Self::All);
        }
        let mut items = Vec::new();
        for item in text.split(',') {
            let item = item.trim().parse().map_err(|error: T::Err| error.to_string())?;
            if !items.contains(&item) {
                items.push(item);
            }
        }
        Ok(Self::Of(items))
    }
}

/// PARAM's rank lists: `a,b,c`, or `first:last` with both ends included.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ranks(pub Vec<usize>);

impl FromStr for Ranks {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let malformed = || "give ranks as a,b,c or first:last".to_owned();
        let rank = |text: &str| text.trim().parse::<usize>().map_err(|_| malformed());
        match text.split_once(':') {
            None => text.split(',').map(rank).collect::<Result<_, _>>().map(Self),
            Some((first, last)) => match (rank(first)?, rank(last)?) {
                (first, last) if first <= last && last - first < MOST_RANKS_IN_A_RANGE => {
                    Ok(Self((first..=last).collect()))
                }
                _ => Err(malformed()),
            },
        }
    }
}

/// The value of `--iters` or `--repeat`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Iters {
    Count(u64),
    Auto,
}

impl FromStr for Iters {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().parse() {
            Ok(count @ 1..=MOST_ITERATIONS) => Ok(Self::Count(count)),
            _ if text.trim().eq_ignore_ascii_case("auto") => Ok(Self::Auto),
            _ => Err(format!("give a number from 1 to {MOST_ITERATIONS}, or auto")),
        }
    }
}

impl std::fmt::Display for Iters {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Count(count) => count.fmt(f),
            Self::Auto => f.write_str("auto"),
        }
    }
}

/// The value of `--precision`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Percent(pub f64);

impl FromStr for Percent {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse_percent(text, 0.001..=100.0).map(Self)
    }
}

impl std::fmt::Display for Percent {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}%", self.0)
    }
}

pub fn parse_time(text: &str) -> Result<Time, String> {
    parse_duration(text).map(Time)
}

pub fn parse_delay(text: &str) -> Result<Delay, String> {
    let malformed = || "give RANK:DURATION with a unit, as in 1:200us".to_owned();
    let (rank, duration) = text.split_once(':').ok_or_else(malformed)?;
    if duration.trim().parse::<f64>().is_ok() {
        return Err(malformed());
    }
    Ok(Delay { rank: rank.trim().parse().map_err(|_| malformed())?, duration: parse_duration(duration)? })
}

pub fn parse_bytes_or_zero(text: &str) -> Result<u64, String> {
    if text.trim() == "0" { Ok(0) } else { parse_bytes(text) }
}

pub fn parse_fraction(text: &str) -> Result<f64, String> {
    let fraction = text.trim().parse().ok().filter(|fraction| (0.0..=1.0).contains(fraction));
    fraction.ok_or_else(|| "give a number from 0 to 1".to_owned())
}

pub fn parse_validation(text: &str) -> Result<Validation, &'static str> {
    match BoolishValueParser::new().parse_ref(&clap::Command::default(), None, text.as_ref()) {
        Ok(is_on) => Ok(if is_on { Validation::On } else { Validation::Off }),
        Err(_) if text.eq_ignore_ascii_case("every") => Ok(Validation::Every),
        Err(_) => Err("give true, false or every"),
    }
}

/// These are saved as they are typed, and so are read by their flags' parsers.
macro_rules! deserialize_as_typed {
    ($($type:ty: $parse:expr),+) => {$(
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let typed = crate::io::text::setting(&serde_json::Value::deserialize(deserializer)?);
                $parse(&typed).map_err(D::Error::custom)
            }
        }
    )+};
}
deserialize_as_typed!(Time: parse_time, Delay: parse_delay, Validation: parse_validation);

pub fn size_value(value: &Value) -> Result<u64, String> {
    parse_bytes(&scalar_text(value).unwrap_or_else(|| value.type_str().to_owned()))
}

pub fn scalar_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Integer(_) | Value::Float(_) | Value::Boolean(_) => Some(value.to_string()),
        _ => None,
    }
}
