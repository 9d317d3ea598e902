//! The lines of a job's log, and the numbers in them.

use std::ops::RangeInclusive;

use super::limit::{MOST_LINES, exceeded};
use super::prefix::{Shape, bare_text, holds_time, speaker, uncoloured};
use crate::io::time;
use crate::io::time::Time;
use crate::model::{Result, stable_hash};

/// How OSU and PARAM announce wrong values.
const WRONG_VALUE_SIGNS: &[&str] = &["DATA VALIDATION ERROR", "] Wrong at ["];

pub const UCC_HEADING: &str = "Count Size Time, us";
pub const ALL_REDUCE_BENCH_HEADING: &str = "| payload | busbw | algbw |";
/// How the line of column headings starts, for each tool but IMB and PARAM.
const TABLE_HEADINGS: &[&str] = &[
    "size count ",
    "bytes N ",
    "Size ",
    "Avg Latency",
    "Overall(us)",
    UCC_HEADING,
    ALL_REDUCE_BENCH_HEADING,
];

/// Lines that a tool starts so, and follows with another `#` line. What stands before one is a prefix.
const ANCHORS: &[&str] = &["# nThread ", "# size count ", "# OSU ", "# Benchmarking "];

pub struct Line<'a> {
    /// Lines are numbered from 1.
    pub number: usize,
    /// The text has no prefixes or colours, and single spaces between words.
    pub text: String,
    pub raw: &'a str,
    /// The first prefix that is no time, such as `node-a:` or `[1,0]`. It is empty if there is none.
    pub speaker: &'a str,
    /// Whether the file ends in this line, with no line end.
    pub unterminated: bool,
}

impl<'a> Line<'a> {
    pub fn words(&self) -> Vec<&str> {
        self.text.split(' ').collect()
    }

    /// The text of a `#` line.
    pub fn comment(&self) -> Option<&str> {
        self.text.strip_prefix('#').map(str::trim_start)
    }

    /// The word that follows `label`, without the punctuation around it.
    pub fn after(&self, label: &str) -> Option<&str> {
        let word = self.text.split_once(label)?.1.split_whitespace().next()?;
        Some(word.trim_matches([',', '\'', '}']))
    }

    /// The word after a label such as `Collective:`, which `text` has lost as a prefix.
    pub fn labelled(&self, label: &str) -> Option<&'a str> {
        self.raw
            .split_once(label)?
            .1
            .split(|c: char| c.is_whitespace() || c.is_control())
            .find(|word| !word.is_empty())
    }

    /// Whether it holds the column headings of any tool's table.
    pub fn opens_table(&self) -> bool {
        let text = self.comment().unwrap_or(&self.text);
        TABLE_HEADINGS.iter().any(|start| text.starts_with(start))
            || text.contains("#repetitions")
            || text.starts_with("COMMS-RES") && text.contains("(B)")
    }

    /// Whether it begins as a table's row does, unlike `3 more processes have sent help` or a list's `1.`.
    pub fn is_row(&self) -> bool {
        let mut words = self.text.split(' ');
        let is_prose = |word: &str| word.starts_with(char::is_alphabetic) && word.parse::<f64>().is_err();
        let is_figure = |word: &str| !word.ends_with('.') && Figure::parse(word).is_some();
        words.next().is_some_and(is_figure) && !words.next().is_some_and(is_prose)
    }

    /// The time that a CI system put before it.
    pub fn time(&self) -> Option<Time> {
        time::parse(self.raw.split_whitespace().next()?).ok()
    }

    /// The line itself, if it says that a collective gave wrong values.
    pub fn wrong_values(&self) -> Option<String> {
        // A traceback also shows the source line, whose fields are not filled in.
        let is_found = WRONG_VALUE_SIGNS.iter().any(|sign| self.raw.contains(sign));
        is_found.then(|| self.quoted()).filter(|line| !line.contains('{'))
    }

    /// As much of it as a message can quote.
    pub fn quoted(&self) -> String {
        const LONGEST: usize = 300;
        uncoloured(self.raw.trim()).chars().filter(|c| !c.is_control()).take(LONGEST).collect()
    }
}

/// The lines that hold anything.
pub fn lines(text: &str) -> Result<Vec<Line<'_>>> {
    let filled = text.split_inclusive('\n').enumerate().filter(|(_, raw)| !raw.trim().is_empty());
    let mut lines = Vec::new();
    for (index, raw) in filled {
        if lines.len() == MOST_LINES {
            return Err(exceeded(MOST_LINES, "lines"));
        }
        let (text, unterminated) = (bare_text(raw), !raw.ends_with('\n'));
        lines.push(Line { number: index + 1, text, raw, speaker: speaker(raw), unterminated });
    }
    let has_prefix = |line: &Line| {
        line.text
            .find('#')
            .is_some_and(|at| at > 0 && ANCHORS.iter().any(|each| line.text[at..].starts_with(each)))
    };
    let mut anchored = lines.windows(2).filter(|two| has_prefix(&two[0]));
    if let Some(shape) = anchored.find_map(|two| Shape::of(&uncoloured(two[0].raw), &uncoloured(two[1].raw)))
    {
        for line in &mut lines {
            if let Some((prefix, rest)) = shape.split(line.raw) {
                line.text = bare_text(rest);
                line.speaker = if holds_time(prefix) { speaker(rest) } else { prefix };
            } else if let Some((_, rest)) = shape.split(&uncoloured(line.raw)) {
                line.text = bare_text(rest);
            }
        }
    }
    lines.retain(|line| !line.text.is_empty());
    Ok(lines)
}

/// A hash of the bare lines, so that a copy of a file has the same launch ids however it was saved.
pub fn fingerprint(lines: &[Line]) -> u64 {
    stable_hash(lines.iter().flat_map(|line| line.text.bytes().chain([b'\n'])))
}

/// A number as a tool printed it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Figure {
    pub value: f64,
    /// Half a unit of its last digit.
    pub rounding: f64,
}

impl Figure {
    /// Takes 0, and positive numbers whose products and ratios stay finite.
    pub fn parse(text: &str) -> Option<Self> {
        let value = text.parse().ok().filter(|value: &f64| *value == 0.0 || (1e-30..1e30).contains(value))?;
        let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let decimals = digits.split_once('.').map_or(0, |(_, decimals)| decimals.len());
        Some(Self { value, rounding: 0.5 * 10f64.powf(exponent.parse::<f64>().ok()? - decimals as f64) })
    }

    pub fn scaled(self, factor: f64) -> Self {
        Self { value: self.value * factor, rounding: self.rounding * factor }
    }

    /// The values that would have been printed so.
    pub fn range(self) -> RangeInclusive<f64> {
        (self.value - self.rounding).max(0.0)..=self.value + self.rounding
    }
}

/// One row of a table, whose cells are found by their headings.
pub struct Cells<'a> {
    headings: &'a [String],
    cells: Vec<&'a str>,
}

impl<'a> Cells<'a> {
    /// `None` unless there is one cell for each heading.
    pub fn new(headings: &'a [String], cells: Vec<&'a str>) -> Option<Self> {
        (headings.len() == cells.len()).then_some(Self { headings, cells })
    }

    /// The cell under the first of these headings that the table has.
    pub fn text(&self, headings: &[&str]) -> Option<&'a str> {
        let column = |wanted: &&str| self.headings.iter().position(|heading| heading == wanted);
        headings.iter().find_map(column).map(|index| self.cells[index])
    }

    pub fn figure(&self, headings: &[&str]) -> Option<Figure> {
        Figure::parse(self.text(headings)?)
    }

    pub fn integer(&self, headings: &[&str]) -> Option<u64> {
        self.text(headings)?.parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_knows_its_rounding() {
        let rounding = |text| Figure::parse(text).map(|figure| (figure.rounding * 1e3).round());
        assert_eq!(["1.25", "14868", "1.2e+02"].map(rounding), [Some(5.0), Some(500.0), Some(5000.0)]);
        assert_eq!(["nan", "inf", "-1", "1,5"].map(rounding), [None; 4]);
    }
}
