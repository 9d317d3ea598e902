//! Numbers as people read them, and users' text made harmless.

use indexmap::IndexSet;

/// Stands for a figure that was not measured.
pub const DASH: &str = "-";

/// At least three significant digits, and every digit before the point.
pub fn figure(value: f64) -> String {
    if value == 0.0 || !value.is_finite() {
        return value.to_string();
    }
    let magnitude = value.abs().log10().floor();
    if !(-6.0..15.0).contains(&magnitude) {
        return format!("{value:.2e}");
    }
    format!("{value:.*}", (2.0 - magnitude).max(0.0) as usize)
}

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
    const SHOWN: usize = 6;
    let items = distinct(items.into_iter().map(|item| item.to_string()));
    match items.len().saturating_sub(SHOWN) {
        0 | 1 => items.join(", "),
        more => format!("{} and {more} more", items[..SHOWN].join(", ")),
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

/// Text that a spreadsheet does not take for a formula.
pub fn spreadsheet(text: &str) -> String {
    let text = plain(text);
    if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text }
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
    fn markup_stays_text() {
        assert_eq!(markdown("all_reduce 1.5"), "all_reduce 1.5");
        assert_eq!(markdown("<b>_a_|[x](y)\n#"), r"&lt;b&gt;\_a\_\|\[x\](y) \#");
        assert_eq!(markdown("1. x"), r"1\. x");
        assert_eq!(plain("a\u{1b}[2J\tb"), "a\u{fffd}[2J b");
        assert_eq!(["=1+1", "\t@x", "a=b"].map(spreadsheet), ["'=1+1", "' @x", "a=b"]);
    }
}
