//! A known change, as `--accept` gives it.

use std::str::FromStr;

use super::Sides;
use crate::io::time::{self, Time};
use crate::model::{KeyField, parse_bytes, parse_percent};
use crate::results::analysis::rules::Rules;

/// As in `2026-03-01/all_reduce/64M/30%`.
#[derive(Clone, Debug)]
pub struct Accept {
    /// As the user wrote it.
    pub text: String,
    /// The first night with the change is the first that starts at this time or later.
    pub time: Time,
    /// A case must match all of these.
    words: Vec<String>,
    /// The largest slowdown that it covers, as a fraction.
    largest: Option<f64>,
}

impl FromStr for Accept {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut parts = text.split('/').map(str::trim);
        let time = time::parse(parts.next().unwrap_or_default())?;
        let mut accept = Self { text: text.to_owned(), time, words: Vec::new(), largest: None };
        for part in parts {
            match part {
                "" => return Err("a case must follow each /, as in 2026-03-01/all_reduce/64M".into()),
                _ if part.ends_with('%') => accept.largest = Some(parse_percent(part, 0.0..=1e9)? / 100.0),
                _ => accept.words.push(part.to_owned()),
            }
        }
        Ok(accept)
    }
}

impl Accept {
    pub fn names(&self, sides: &Sides) -> bool {
        let (result, ranks) = sides.case();
        self.words.iter().all(|word| match parse_bytes(word) {
            Ok(bytes) => [result.bytes, result.requested_bytes].contains(&bytes),
            Err(_) => {
                *word == result.size_name
                    || KeyField::ALL.iter().any(|field| field.of(result, ranks).as_ref() == Some(word))
                    || sides.variant.split([',', ' ']).any(|part| part == word)
            }
        })
    }

    /// Whether it covers a rise in log cost of this much. A missing case has an infinite one.
    pub(super) fn allows(&self, shift: f64, rules: &Rules) -> bool {
        self.largest.is_none_or(|most| shift <= 0.0 || rules.metric.percent(shift).abs() <= 100.0 * most)
            && (shift.is_finite() || self.largest.is_none())
    }
}
