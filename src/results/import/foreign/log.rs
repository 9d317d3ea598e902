//! The lines of a job's log, without what launchers and terminals add, and the numbers in them.

use std::ops::RangeInclusive;

use super::limit::{MOST_LINES, exceeded};
use crate::io::time;
use crate::io::time::Time;
use crate::model::{Result, stable_hash};

/// How tools and launchers announce that a run died.
const FAILURE_SIGNS: &[&str] = &[
    "Test NCCL failure",
    "Test CUDA failure",
    "Test timeout",
    "Test failure",
    "MPI_ABORT",
    "MPI_Abort",
    "BAD TERMINATION",
    "Segmentation fault",
    "srun: error",
    "slurmstepd: error",
    "exited on signal",
    "non-zero exit code",
    "Traceback (most recent call last)",
];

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

    /// The line itself, if it says that the run died.
    pub fn failure(&self) -> Option<String> {
        self.quoted_if_it_has(FAILURE_SIGNS)
    }

    /// The line itself, if it says that a collective gave wrong values.
    pub fn wrong_values(&self) -> Option<String> {
        // A traceback also shows the source line, whose fields are not filled in.
        self.quoted_if_it_has(WRONG_VALUE_SIGNS).filter(|line| !line.contains('{'))
    }

    fn quoted_if_it_has(&self, signs: &[&str]) -> Option<String> {
        const LONGEST: usize = 300;
        let is_found = signs.iter().any(|sign| self.raw.contains(sign));
        is_found.then(|| self.raw.trim().chars().filter(|c| !c.is_control()).take(LONGEST).collect())
    }
}

/// The lines that hold anything.
pub fn lines(text: &str) -> Result<Vec<Line<'_>>> {
    let filled = || text.split_inclusive('\n').enumerate().filter(|(_, raw)| !raw.trim().is_empty());
    let count = filled().take(MOST_LINES + 1).count();
    if count > MOST_LINES {
        return Err(exceeded(MOST_LINES, "lines"));
    }
    let mut lines = Vec::with_capacity(count);
    let all = filled().map(|(index, raw)| Line {
        number: index + 1,
        text: bare_text(raw),
        raw,
        speaker: speaker(raw),
        unterminated: !raw.ends_with('\n'),
    });
    lines.extend(all.filter(|line| !line.text.is_empty()));
    Ok(lines)
}

fn speaker(raw: &str) -> &str {
    let holds_time = |prefix: &str| {
        prefix
            .as_bytes()
            .windows(5)
            .any(|part| matches!(part, [b':', b'0'..=b'9', b'0'..=b'9', b':', b'0'..=b'9']))
    };
    let mut text = raw.trim();
    while let Some(rest) = without_prefix(text) {
        let prefix = text[..text.len() - rest.len()].trim_end();
        if !holds_time(prefix) && prefix != ">" {
            return prefix;
        }
        text = rest.trim_start();
    }
    ""
}

fn bare_text(raw: &str) -> String {
    // Stripping escapes removes tabs too, which separate words.
    let stripped = raw.contains('\u{1b}').then(|| strip_ansi_escapes::strip_str(raw.replace('\t', " ")));
    let plain = stripped.as_deref().unwrap_or(raw);
    // Open MPI tags every write, so a row that was printed in parts has tags inside it.
    let untagged = plain.split_inclusive("<stdout>:").map(|piece| match piece.strip_suffix("<stdout>:") {
        Some(tagged) => tagged.rsplit_once('[').map_or(tagged, |(before, _)| before),
        None => piece,
    });
    let untagged = untagged.collect::<Vec<_>>().join(" ");
    let mut text = untagged.trim();
    while let Some(rest) = without_prefix(text) {
        text = rest.trim_start();
    }
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Removes `[3]`, `[rank3]:`, `3:`, `node-a:`, a quotation's `>` or a CI log's `2026-01-01T10:00:00Z`.
fn without_prefix(text: &str) -> Option<&str> {
    if text.starts_with('[') {
        return text.split_once(']').map(|(_, rest)| rest.strip_prefix(':').unwrap_or(rest));
    }
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    let is_time =
        word.starts_with(|c: char| c.is_ascii_digit()) && word.contains('T') && time::parse(word).is_ok();
    // PARAM's settings line starts with a label that looks like a host's.
    let is_label = word.ends_with(':') && !word.starts_with(['#', '{']) && word != "backend:";
    (is_time || is_label || word == ">").then_some(rest)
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
    fn prefixes_tags_and_colours_go() {
        for raw in [
            "  8   2  float ",
            "[1,0]<stdout>:  8  2[1,0]<stdout>:  float",
            " 0:   8 2 float",
            "node-a: [default0]:8\t2 float",
            "2026-01-01T10:00:00.123Z \u{1b}[32m8 2 float\u{1b}[0m",
            "\u{1b}]0;a title\u{7}8\t2 float",
        ] {
            assert_eq!(bare_text(raw), "8 2 float", "{raw}");
        }
    }

    #[test]
    fn a_figure_knows_its_rounding() {
        let rounding = |text| Figure::parse(text).map(|figure| (figure.rounding * 1e3).round());
        assert_eq!(["1.25", "14868", "1.2e+02"].map(rounding), [Some(5.0), Some(500.0), Some(5000.0)]);
        assert_eq!(["nan", "inf", "-1", "1,5"].map(rounding), [None; 4]);
    }
}
