//! Reads a text file the same way whichever system or editor saved it.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::model::{Error, Result};

/// The file's text with `\n` line ends and no byte-order mark. Takes UTF-8 and UTF-16; other bytes
/// become U+FFFD, since a log may hold anything. Every error names the file.
pub fn read_text(path: &Path, limit_bytes: u64) -> Result<String> {
    let unreadable = |error| Error::usage(format!("cannot read {}: {error}", path.display()));
    let oversized = || {
        let limit = match limit_bytes % (1 << 20) {
            0 => format!("{} MiB", limit_bytes >> 20),
            _ => format!("{limit_bytes} bytes"),
        };
        Error::usage(format!("{} is too large: the limit is {limit}", path.display()))
    };
    let file = File::open(path).map_err(unreadable)?;
    let stated_bytes = file.metadata().map_err(unreadable)?.len();
    if stated_bytes > limit_bytes {
        return Err(oversized());
    }
    // A pipe states no size, so the read is bounded too.
    let mut bytes = Vec::with_capacity(stated_bytes as usize + 1);
    file.take(limit_bytes + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    if bytes.len() as u64 > limit_bytes {
        return Err(oversized());
    }
    Ok(decode(bytes))
}

fn decode(bytes: Vec<u8>) -> String {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = bytes.as_chunks().0.iter().map(|&pair| unit(pair)).collect();
        String::from_utf16_lossy(&units)
    };
    let mut text = match bytes[..] {
        [0xff, 0xfe, ..] | [1..=127, 0, 1..=127, 0, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=127, 0, 1..=127, ..] => utf16(u16::from_be_bytes),
        _ => String::from_utf8(bytes)
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()),
    };
    if text.starts_with('\u{feff}') {
        text.remove(0);
    }
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn encodings_and_line_ends_read_alike() {
        for saved in ["a µ\r\nb\r", "\u{feff}a µ\nb\r\n"] {
            let utf16 = |bytes: fn(u16) -> [u8; 2]| saved.encode_utf16().flat_map(bytes).collect();
            for bytes in [saved.as_bytes().to_vec(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
                assert_eq!(decode(bytes), "a µ\nb\n");
            }
        }
    }

    #[test]
    fn an_endless_file_stops_at_the_limit() {
        let error = read_text(Path::new("/dev/zero"), 1 << 20).unwrap_err();
        assert_eq!(error.to_string(), "/dev/zero is too large: the limit is 1 MiB");
    }
}
