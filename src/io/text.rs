//! Numbers as people read them, and users' text made harmless.

use indexmap::IndexSet;
use unicode_width::UnicodeWidthStr;

pub use crate::model::figure;

/// Stands for a figure that was not measured.
pub const DASH: &str = "-";
/// A longer list is cut short.
const SHOWN: usize = 6;
/// A list of names stops once it is this long.
const LONGEST_LIST: usize = 70;
/// A setting up to this long is repeated in each name of a list.
const LONGEST_REPEATED: usize = 12;

/// A grid's cell for a figure that may be missing.
pub fn optional_figure(value: Option<f64>) -> String {
    value.map(figure).unwrap_or_default()
}

/// A grid's cell for a setting that may be missing, or for a figure with all its digits.
pub fn optional(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// A config value as it would be typed.
pub fn setting(value: &serde_json::Value) -> String {
    match value {
        serde_json::Value::String(text) => text.clone(),
        serde_json::Value::Array(items) => items.iter().map(setting).collect::<Vec<_>>().join(", "),
        other => other.to_string(),
    }
}

/// An exact size, in the largest binary unit that divides it.
pub fn bytes(bytes: u64) -> String {
    let units = [(1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")];
    match units.into_iter().find(|&(unit, _)| bytes >= unit && bytes.is_multiple_of(unit)) {
        Some((unit, name)) => format!("{} {name}", bytes / unit),
        None => format!("{bytes} B"),
    }
}

/// A size that is exact if it is short, and else has four digits and a unit.
pub fn size(count: u64) -> String {
    let exact = bytes(count);
    let units = [(1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")];
    match units.into_iter().find(|&(unit, _)| count >= unit) {
        Some((unit, name)) if exact.find(' ') > Some(4) => {
            let value = count as f64 / unit as f64;
            format!("{value:.*} {name}", (3.0 - value.log10().floor()).max(0.0) as usize)
        }
        _ => exact,
    }
}

/// The unit that suits a time in microseconds, with its length in microseconds.
pub fn time_unit(us: f64) -> (&'static str, f64) {
    [("s", 1e6), ("ms", 1e3)].into_iter().find(|(_, unit)| us >= 0.9995 * unit).unwrap_or(("µs", 1.0))
}

/// A time in microseconds, as in `22.0 µs` and `1.29 ms`.
pub fn time(us: f64) -> String {
    let (name, unit) = time_unit(us);
    format!("{} {name}", figure(us / unit))
}

/// How many times as long something takes, with no more digits than matter.
pub fn factor(ratio: f64) -> String {
    match ratio {
        0.1..1.995 => format!("{ratio:.2}"),
        1.995..9.95 => format!("{ratio:.1}"),
        9.95..1e9 => format!("{ratio:.0}"),
        _ => figure(ratio),
    }
}

/// A line, broken between words to fit `width`. A number stays with the word after it.
pub fn wrapped(line: &str, indent: &str, width: Option<usize>) -> String {
    let Some(width) = width else { return format!("{indent}{line}\n") };
    let words: Vec<_> = line.split(' ').collect();
    let is_number = |word: &str| word.parse::<f64>().is_ok();
    let mut lines = Vec::<String>::new();
    for piece in words.chunk_by(|word, _| is_number(word)).map(|words| words.join(" ")) {
        match lines.last_mut() {
            None => lines.push(format!("{indent}{piece}")),
            Some(last) if last.width() + 1 + piece.width() <= width => last.extend([" ", &piece]),
            Some(_) => lines.push(format!("{indent}  {piece}")),
        }
    }
    lines.join("\n") + "\n"
}

/// As in `a`, `a and b` and `a, b and c`. A long list is cut short.
pub fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    let items = distinct(items.into_iter().map(|item| item.to_string()));
    match items.split_last() {
        Some((last, rest)) if (1..=SHOWN).contains(&rest.len()) => format!("{} and {last}", rest.join(", ")),
        _ => some_of(items),
    }
}

/// Says a long setting that names share only once: after `NAME=1`, `NAME=2` becomes `2`.
pub fn without_repeated_setting<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let mut names = Vec::from_iter(names);
    let setting = |name: &'a str| name.rfind('=').map(|end| &name[..=end]);
    if let Some((first, rest)) = names.split_first_mut()
        && let Some(shared) = setting(first).filter(|shared| shared.len() > LONGEST_REPEATED)
        && rest.iter().all(|name| setting(name) == Some(shared))
    {
        rest.iter_mut().for_each(|name| *name = &name[shared.len()..]);
    }
    names
}

/// As in `1 rank` and `2 launches`.
pub fn count(count: usize, noun: &str) -> String {
    match count {
        1 => format!("1 {noun}"),
        _ if noun.ends_with("ch") => format!("{count} {noun}es"),
        _ => format!("{count} {noun}s"),
    }
}

/// The distinct items in their first order.
pub fn distinct<T: Eq + std::hash::Hash>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    IndexSet::<T>::from_iter(items).into_iter().collect()
}

/// The first few distinct items, and how many more there are.
pub fn some_of<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    let items = distinct(items.into_iter().map(|item| item.to_string()));
    match items.len().saturating_sub(SHOWN) {
        0 | 1 => items.join(", "),
        more => format!("{} and {more} more", items[..SHOWN].join(", ")),
    }
}

/// As in `a, b and 7 more`, with as many as fit into part of a line.
pub fn few(names: impl IntoIterator<Item = String>) -> String {
    let (names, mut length) = (distinct(names), 0);
    let fits = |name: &&String| {
        length += name.chars().count() + 2;
        length <= LONGEST_LIST
    };
    match names.iter().take_while(fits).count().max(1) {
        shown if shown >= names.len() => names.join(", "),
        shown => format!("{} and {} more", names[..shown].join(", "), names.len() - shown),
    }
}

/// At most this many characters, and then an ellipsis.
pub fn abridged(text: &str, longest: usize) -> String {
    let end = text.char_indices().nth(longest);
    end.map_or_else(|| text.to_owned(), |(end, _)| format!("{}…", &text[..end]))
}

/// A path without its middle, if it would fill much of a line.
pub fn short_path(path: &str) -> String {
    const KEPT: [usize; 2] = [24, 40];
    let letters = Vec::from_iter(path.chars());
    match letters.len().checked_sub(KEPT[1]).filter(|&tail| tail > KEPT[0] + 1) {
        Some(tail) => letters[..KEPT[0]].iter().chain(&['…']).chain(&letters[tail..]).collect(),
        None => path.to_owned(),
    }
}

/// One line that cannot steer a terminal or reorder its neighbours.
pub fn plain(text: &str) -> String {
    let harmless = |c: char| match c {
        '\t' | '\n' | '\r' | '\u{2028}' | '\u{2029}' => ' ',
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => char::REPLACEMENT_CHARACTER,
        _ if c.is_control() => char::REPLACEMENT_CHARACTER,
        _ => c,
    };
    text.chars().map(harmless).collect()
}

/// Text that Markdown shows as it is, in a paragraph, a list or a table's cell.
pub fn markdown(text: &str) -> String {
    let chars: Vec<char> = plain(text).trim().chars().collect();
    let in_word =
        |index: Option<usize>| index.and_then(|i| chars.get(i)).is_some_and(|c| c.is_alphanumeric());
    let leading_digits = chars.iter().take_while(|c| c.is_ascii_digit()).count();
    let mut escaped = String::new();
    for (index, &c) in chars.iter().enumerate() {
        let next = chars.get(index + 1).copied();
        let is_markup = match c {
            '\\' | '`' | '*' | '[' | ']' | '|' | '~' | '#' | '$' | '@' => true,
            '_' => !(in_word(index.checked_sub(1)) && in_word(Some(index + 1))),
            '-' | '+' | '=' => index == 0,
            '.' | ')' => index > 0 && index == leading_digits && next == Some(' '),
            ':' => next == Some('/'),
            _ => false,
        };
        match c {
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            '&' => escaped.push_str("&amp;"),
            _ if is_markup => escaped.extend(['\\', c]),
            _ => escaped.push(c),
        }
    }
    escaped
}

/// A word that a shell reads as text.
pub fn shell(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// Text that a spreadsheet does not take for a formula.
pub fn spreadsheet(text: &str) -> String {
    let text = plain(text);
    if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text }
}

/// A share as whole percent, for a sentence.
pub fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_figures_keep_three_digits() {
        let figures = [0.000_123_4, 0.5, 22.04, 134.4, 53_210.7, -1.234, 0.0, 1e-9].map(figure);
        assert_eq!(figures, ["0.000123", "0.500", "22.0", "134", "53211", "-1.23", "0", "1.00e-9"]);
    }

    #[test]
    fn sizes_are_never_rounded() {
        assert_eq!([0, 2200, 65_536, 1_536 << 10].map(bytes), ["0 B", "2200 B", "64 KiB", "1536 KiB"]);
    }

    #[test]
    fn sizes_times_and_factors_are_short() {
        assert_eq!(
            [2200, 65_536, 131_064, 59_055_800].map(size),
            ["2200 B", "64 KiB", "128.0 KiB", "56.32 MiB"]
        );
        assert_eq!([0.5, 999.9, 15_929.0, 2.5e6].map(time), ["0.500 µs", "1.00 ms", "15.9 ms", "2.50 s"]);
        assert_eq!([1.2, 2.54, 1.0 / 0.025].map(factor), ["1.20", "2.5", "40"]);
    }

    #[test]
    fn markup_stays_text() {
        assert_eq!(markdown("all_reduce 1.5"), "all_reduce 1.5");
        assert_eq!(markdown("<b>_a_|[x](y)\n#"), r"&lt;b&gt;\_a\_\|\[x\](y) \#");
        assert_eq!(markdown("1. x"), r"1\. x");
        assert_eq!(plain("a\u{1b}[2J\tb"), "a\u{fffd}[2J b");
        assert_eq!(["=1+1", "\t@x", "a=b"].map(spreadsheet), ["'=1+1", "' @x", "a=b"]);
    }
}
