//! One file, packed or not.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use flate2::read::MultiGzDecoder;

use super::Format;

/// The limits are on each file, unpacked. Only a profiler trace is read as a stream.
const LARGEST_STREAM_BYTES: u64 = 8 << 30;
pub const LARGEST_FILE_BYTES: u64 = 1 << 30;
/// A file's format must show within this many bytes.
const HEAD_BYTES: u64 = 1 << 20;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

type Opener<'a> = Box<dyn Fn() -> io::Result<Box<dyn Read + 'a>> + Send + Sync + 'a>;

pub struct Input<'a> {
    pub name: String,
    /// The size before unpacking.
    stored_bytes: u64,
    /// Tests lower the limits to this.
    largest: u64,
    open: Opener<'a>,
}

/// Fails once it has given `left` bytes and there are more.
struct Limited<R> {
    source: R,
    left: u64,
    limit: u64,
}

impl<R: Read> Read for Limited<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        self.left =
            self.left.checked_sub(count as u64).ok_or_else(|| io::Error::other(too_large(self.limit)))?;
        Ok(count)
    }
}

fn too_large(limit: u64) -> String {
    format!(
        "the file is too large: the limit is {} GiB for each one, unpacked; record fewer steps",
        limit >> 30
    )
}

pub fn unreadable(error: io::Error) -> String {
    format!("cannot read it: {error}")
}

impl<'a> Input<'a> {
    pub fn on_disk(path: &Path) -> io::Result<Self> {
        let (stored_bytes, path) = (path.metadata()?.len(), path.to_owned());
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let open: Opener = Box::new(move || Ok(Box::new(File::open(&path)?)));
        Ok(Self { name, stored_bytes, largest: u64::MAX, open })
    }

    #[cfg(any(test, feature = "unstable-internals"))]
    pub fn in_memory(name: &str, bytes: &'a [u8], largest: u64) -> Self {
        let open: Opener = Box::new(move || Ok(Box::new(bytes)));
        Self { name: name.to_owned(), stored_bytes: bytes.len() as u64, largest, open }
    }

    fn unpacked(&self) -> io::Result<Box<dyn Read + 'a>> {
        let (mut source, mut start) = ((self.open)()?, Vec::new());
        source.by_ref().take(2).read_to_end(&mut start)?;
        let is_packed = start == GZIP_MAGIC;
        let source = io::Cursor::new(start).chain(source);
        Ok(if is_packed { Box::new(MultiGzDecoder::new(source)) } else { Box::new(source) })
    }

    pub fn head(&self) -> Result<Vec<u8>, String> {
        let mut head = Vec::new();
        self.unpacked()
            .and_then(|source| source.take(HEAD_BYTES).read_to_end(&mut head))
            .map_err(unreadable)?;
        Ok(head)
    }

    pub fn reader(&self, format: Format) -> Result<impl Read + 'a, String> {
        let limit = if format == Format::Profiler { LARGEST_STREAM_BYTES } else { LARGEST_FILE_BYTES };
        if self.stored_bytes > limit {
            return Err(too_large(limit));
        }
        Ok(Limited { source: self.unpacked().map_err(unreadable)?, left: limit.min(self.largest), limit })
    }

    pub fn bytes(&self, format: Format) -> Result<Vec<u8>, String> {
        let mut reader = self.reader(format)?;
        let mut bytes = Vec::with_capacity(self.stored_bytes as usize + 1);
        reader.read_to_end(&mut bytes).map_err(unreadable)?;
        Ok(bytes)
    }

    pub fn is_named_json(&self) -> bool {
        self.name.to_lowercase().trim_end_matches(".gz").ends_with(".json")
    }

    pub fn refuse(&self, cause: impl std::fmt::Display) -> String {
        format!("{}: {cause}", self.name)
    }

    pub fn rank(&self) -> Option<usize> {
        rank_in(&self.name)
    }
}

/// From names such as `3.json`, `rank-3.pt.trace.json`, `worker3_step_12.json` and `trace_3`.
pub fn rank_in(name: &str) -> Option<usize> {
    let name = name.to_lowercase();
    let after = |word: &str| {
        let rest = name.rsplit_once(word)?.1.trim_start_matches(['_', '-', '.']);
        rest.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()
    };
    let last =
        || name.split('.').next()?.rsplit(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok();
    after("rank").or_else(|| after("worker")).or_else(last)
}
