//! What launchers, loggers and terminals add to a tool's lines.

use std::borrow::Cow;

use itertools::Itertools;

use crate::io::time;

const OPEN_MPI_TAG: &str = "<stdout>:";

/// The form of a prefix that no rule here knows, as one of the file's own lines shows it. Its words and
/// numbers may differ from line to line, and its punctuation may not.
pub struct Shape(Vec<Piece>);

#[derive(Clone, Copy, PartialEq)]
enum Piece {
    Word,
    Space,
    Sign(char),
}

/// Each with the place where it starts.
fn pieces(text: &str) -> impl Iterator<Item = (usize, Piece)> {
    let piece = |c: char| match c {
        _ if c.is_alphanumeric() => Piece::Word,
        _ if c.is_whitespace() => Piece::Space,
        _ => Piece::Sign(c),
    };
    let all = text.char_indices().map(move |(at, c)| (at, piece(c)));
    all.dedup_by(|a, b| a.1 == b.1 && !matches!(a.1, Piece::Sign(_)))
}

impl Shape {
    /// From a line that a tool starts with `#`, if the next line bears it out.
    pub fn of(line: &str, next: &str) -> Option<Self> {
        let prefix = line.split_once('#')?.0.trim();
        let shape = Self(pieces(prefix).map(|(_, piece)| piece).collect());
        shape.split(next)?.1.trim_start().starts_with('#').then_some(shape)
    }

    /// The prefix and the rest, if the line has such a prefix.
    pub fn split<'a>(&self, line: &'a str) -> Option<(&'a str, &'a str)> {
        let line = line.trim_start();
        let mut own = pieces(line);
        let fits = self.0.iter().all(|piece| own.next().is_some_and(|(_, own)| own == *piece));
        fits.then(|| line.split_at(own.next().map_or(line.len(), |(at, _)| at)))
    }
}

pub fn holds_time(prefix: &str) -> bool {
    prefix
        .as_bytes()
        .windows(5)
        .any(|part| matches!(part, [b':', b'0'..=b'9', b'0'..=b'9', b':', b'0'..=b'9']))
}

/// The first prefix that is no time.
pub fn speaker(raw: &str) -> &str {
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

pub fn uncoloured(raw: &str) -> Cow<'_, str> {
    match raw.contains('\u{1b}') {
        // Stripping escapes removes tabs too, which separate words.
        true => strip_ansi_escapes::strip_str(raw.replace('\t', " ")).into(),
        false => raw.into(),
    }
}

/// The line with no prefixes or colours, and single spaces between its words.
pub fn bare_text(raw: &str) -> String {
    let mut plain = uncoloured(raw);
    if plain.contains('<') {
        plain = untagged(&plain).into();
    }
    let mut text = plain.trim();
    while let Some(rest) = without_prefix(text) {
        text = rest.trim_start();
    }
    let mut bare = String::with_capacity(text.len());
    for word in text.split_whitespace() {
        bare.push_str(if bare.is_empty() { "" } else { " " });
        bare.push_str(word);
    }
    bare
}

/// Open MPI tags every write, so a row that was printed in parts has tags inside it.
fn untagged(text: &str) -> String {
    /// As in `Mon Jan  5 10:11:12 2026`, which `--timestamp-output` puts before the tag.
    const STAMP_BYTES: usize = 24;
    let is_stamp = |stamp: &str| stamp.as_bytes()[13] == b':' && holds_time(stamp);
    let mut pieces = text.split_inclusive(OPEN_MPI_TAG).map(|piece| {
        let Some(tagged) = piece.strip_suffix(OPEN_MPI_TAG) else { return piece };
        let before = tagged.rsplit_once('[').map_or(tagged, |(before, _)| before);
        let parts = before.len().checked_sub(STAMP_BYTES).and_then(|at| before.split_at_checked(at));
        parts.filter(|(_, stamp)| is_stamp(stamp)).map_or(before, |(cells, _)| cells)
    });
    pieces.join(" ")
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prefixes_tags_and_colours_go() {
        for raw in [
            "  8   2  float ",
            "[1,0]<stdout>:  8  2[1,0]<stdout>:  float",
            "Sat Mar  7 08:00:59 2026[1,0]<stdout>:  8  2Sat Mar  7 08:01:00 2026[1,0]<stdout>:  float",
            " 0:   8 2 float",
            "node-a: [default0]:8\t2 float",
            "2026-01-01T10:00:00.123Z \u{1b}[32m8 2 float\u{1b}[0m",
            "\u{1b}]0;a title\u{7}8\t2 float",
        ] {
            assert_eq!(bare_text(raw), "8 2 float", "{raw}");
        }
    }

    #[test]
    fn a_shape_needs_two_lines_and_fits_only_its_like() {
        assert!(Shape::of("echo \"# OSU MPI Barrier\"", "echo \"done\"").is_none());
        let shape = Shape::of("(w1, pid=7) # OSU", "(w1, pid=7) # Size").unwrap();
        assert_eq!(shape.split("(head, pid=12)  8 1.5"), Some(("(head, pid=12)", "  8 1.5")));
        assert_eq!(shape.split("8 1.5"), None);
    }
}
