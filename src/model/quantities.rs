//! Percentages, durations and rates, as people type them.

use std::ops::RangeInclusive;
use std::time::Duration;

/// Longer than any run, and short enough that sums of durations cannot overflow.
const LONGEST_DURATION: Duration = Duration::from_secs(366 * 24 * 3600);

/// `5%` and `5` are both 5. A bare number below 1 might be meant as a fraction, and is refused.
pub fn parse_percent(text: &str, range: RangeInclusive<f64>) -> Result<f64, String> {
    let number = text.trim().trim_end_matches('%').trim_end();
    let percent = number.parse().ok().filter(|percent| range.contains(percent));
    let percent = percent
        .ok_or_else(|| format!("give a percentage from {} to {}, such as 5%", range.start(), range.end()))?;
    if 0.0 < percent && percent < 1.0 && !text.contains('%') {
        return Err(format!("it is ambiguous; write {}% or {percent}%", (percent * 1e8).round() / 1e6));
    }
    Ok(percent)
}

/// A time above zero, such as `30s`, `1.5m` or `200us`. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let text = text.trim().replace(['µ', 'μ'], "u");
    let duration = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(&text).ok(),
    };
    duration
        .filter(|duration| !duration.is_zero() && *duration <= LONGEST_DURATION)
        .ok_or_else(|| "give a time above 0 and up to a year, such as 200us, 30s or 2h".to_owned())
}

/// GB/s, from a rate as networking people write it. A small `b` is a bit, and a capital is a byte.
pub fn parse_link_rate(text: &str) -> Result<f64, String> {
    let advice = "give a rate with its unit, such as 400Gbit/s, 800mbit or 50GB/s";
    let text = text.trim();
    let (number, unit) =
        text.split_at(text.find(|c: char| c.is_alphabetic() || c == ' ').unwrap_or(text.len()));
    let mut letters = unit.trim().chars();
    let scale = match letters.next().map(|prefix| prefix.to_ascii_uppercase()) {
        Some('K') => 1e-6,
        Some('M') => 1e-3,
        Some('G') => 1.0,
        Some('T') => 1e3,
        _ => return Err(advice.to_owned()),
    };
    let rest = letters.as_str();
    let rest = ["/sec", "/s", "ps"].iter().find_map(|ending| rest.strip_suffix(ending)).unwrap_or(rest);
    let bits = match (rest, rest.to_ascii_lowercase().as_str()) {
        ("B", _) | (_, "byte" | "bytes") => 8.0,
        // Links are called 100G or 100GbE for their bits.
        (_, "" | "b" | "be" | "bit" | "bits") => 1.0,
        (_, "bps" | "b/s") => return Err(format!("{unit} could mean bits or bytes; {advice}")),
        _ => return Err(advice.to_owned()),
    };
    let gb_per_s = number.parse::<f64>().map_or(0.0, |number| number * scale * bits / 8.0);
    if gb_per_s.is_normal() && gb_per_s > 0.0 { Ok(gb_per_s) } else { Err(advice.to_owned()) }
}

#[test]
fn a_rate_is_in_bits_unless_it_says_bytes() {
    for text in
        ["400G", "400Gb/s", "400 Gb/sec", "400gbit", "400Gbps", "400GbE", "0.4Tbit/s", "50GB/s", "50000MBps"]
    {
        assert_eq!(parse_link_rate(text), Ok(50.0), "{text}");
    }
    for text in ["400", "", "G", "0Gbit", "-1G", "400GiB/s", "infG", "4,5G", "400é"] {
        assert!(parse_link_rate(text).is_err(), "{text}");
    }
    assert!(parse_link_rate("400GBPS").unwrap_err().contains("bits or bytes"));
}
