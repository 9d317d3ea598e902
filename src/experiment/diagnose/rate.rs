//! The value of `--link-rate`.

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
