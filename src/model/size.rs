//! Byte counts and their names.

use super::Collective;

/// One pebibyte: beyond any buffer, and small enough that sums and products of sizes stay exact.
const MAX_BYTES: u64 = 1 << 50;

/// A size as the user asked for it, before rounding to whole elements.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Size {
    pub name: String,
    pub bytes: u64,
}

impl serde::Serialize for Size {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u64(self.bytes)
    }
}

impl Size {
    /// Named after the collective's preset of that size, or else by its number.
    pub fn of(collective: Collective, bytes: u64) -> Self {
        let preset = collective.presets().iter().find(|(_, preset)| *preset == bytes);
        let name = preset.map_or_else(|| bytes.to_string(), |(name, _)| name.to_string());
        Self { name, bytes }
    }
}

/// Reads a positive byte count with an optional K, M or G (powers of 1024), as in `64K` or `1.5G`.
pub fn parse_bytes(text: &str) -> Result<u64, String> {
    let upper = text.trim().to_ascii_uppercase();
    let digits_end = upper.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(upper.len());
    let (number, suffix) = upper.split_at(digits_end);
    let malformed =
        || format!("{text:?} is not a size; give a positive byte count such as 4096, 64K, 8M or 1G");
    let unit: u64 = match suffix.trim_start() {
        "" | "B" => 1,
        "K" | "KB" | "KIB" => 1 << 10,
        "M" | "MB" | "MIB" => 1 << 20,
        "G" | "GB" | "GIB" => 1 << 30,
        _ => return Err(malformed()),
    };
    // A float is exact for every whole number up to the limit.
    let bytes = number.parse::<f64>().map_err(|_| malformed())? * unit as f64;
    if bytes > MAX_BYTES as f64 {
        Err(format!("size {text:?} is too large; the limit is 2^50 bytes"))
    } else if bytes < 1.0 || (unit == 1 && bytes.fract() != 0.0) {
        Err(format!("size {text:?} is not a whole number of bytes above 0"))
    } else {
        Ok(bytes as u64)
    }
}

/// Beyond any buffer, and small enough that sums and products of sizes cannot overflow.
pub const MOST_ELEMENTS: usize = 1 << 36;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suffixes_are_powers_of_1024() {
        for (text, bytes) in [("2200", 2200), ("64k", 65_536), (" 8 MiB", 8 << 20), ("1.5G", 3 << 29)] {
            assert_eq!(parse_bytes(text), Ok(bytes), "{text}");
        }
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["", "0", "-4", "1.5", "4T", "K", "1e3", "1..2", "99999999999999999999G"] {
            assert!(parse_bytes(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_preset_names_only_its_own_collective() {
        assert_eq!(Size::of(Collective::AllReduce, 9944).name, "medium");
        assert_eq!(Size::of(Collective::AllToAll, 9944).name, "9944");
    }
}
