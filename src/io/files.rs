//! Reads text files, and writes output files so that a reader never sees half of one.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, thread};

use flate2::read::MultiGzDecoder;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::console;
use crate::model::{Error, Result};
use crate::sys::process::host_name;

pub const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
pub const CUT_SHORT: &str = "the gzipped file is cut short; copy it again";
const MOST_SYMLINKS: usize = 40;
const READER_PATIENCE: Duration = Duration::from_secs(1);

enum Target {
    /// A regular file or none yet, with symbolic links followed.
    File(PathBuf),
    /// A device, a pipe or an open descriptor, which must be written and not replaced.
    Stream,
}

impl Target {
    fn of(path: &Path) -> io::Result<Self> {
        let mut path = path.to_owned();
        for _ in 0..MOST_SYMLINKS {
            // /dev/stdout and /dev/fd lead here.
            if fs::canonicalize(folder_of(&path)).is_ok_and(|folder| folder.starts_with("/proc")) {
                return Ok(Self::Stream);
            }
            match fs::symlink_metadata(&path) {
                Ok(found) if found.is_symlink() => path = folder_of(&path).join(fs::read_link(&path)?),
                Ok(found) if !found.is_file() => return Ok(Self::Stream),
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => return Ok(Self::File(path)),
            }
        }
        Err(Errno::LOOP.into())
    }
}

/// The file's text with `\n` line ends, unpacked if it is gzipped. It is UTF-8 unless a byte-order mark
/// says UTF-16, and other bytes become U+FFFD, since a log may hold anything. Every error names the file.
pub fn read_text(path: &Path, limit_bytes: u64) -> Result<String> {
    let (text, cut) = read_start(path, limit_bytes)?;
    cut.map_or(Ok(text), Err)
}

/// The same, but of a gzipped file that is cut short it gives the whole lines that there are, beside the error.
pub fn read_start(path: &Path, limit_bytes: u64) -> Result<(String, Option<Error>)> {
    let unreadable = |error| cannot_read(path, &error);
    let file = fs::File::open(path).map_err(unreadable)?;
    let stated_bytes = file.metadata().map_err(unreadable)?.len();
    let (mut bytes, mut cut) = (Vec::new(), None);
    if stated_bytes <= limit_bytes {
        bytes.reserve(stated_bytes as usize + 1);
        // A pipe states no size, so the read is bounded too.
        file.take(limit_bytes + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    }
    if bytes.starts_with(GZIP_MAGIC) && bytes.len() as u64 <= limit_bytes {
        let packed = std::mem::take(&mut bytes);
        match MultiGzDecoder::new(&packed[..]).take(limit_bytes + 1).read_to_end(&mut bytes) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                bytes.truncate(bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1));
                cut = Some(Error::usage(format!("cannot read {}: {CUT_SHORT}", path.display())));
            }
            unpacked => drop(unpacked.map_err(unreadable)?),
        }
    }
    if stated_bytes.max(bytes.len() as u64) > limit_bytes {
        let limit = match limit_bytes % (1 << 20) {
            0 => format!("{} MiB", limit_bytes >> 20),
            _ => format!("{limit_bytes} bytes"),
        };
        return Err(Error::usage(format!("{} is too large: the limit is {limit}", path.display())));
    }
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    Ok((
        if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text.into_owned() },
        cut,
    ))
}

/// The shipped file of this name. A local one must be given as `./NAME`, so that none can stand in for it.
pub fn shipped<'a>(all: &[(&'a str, &'a str)], name: &Path) -> Option<(&'a str, &'a str)> {
    let found = all.iter().copied().find(|(each, _)| name.as_os_str() == *each)?;
    if name.is_file() {
        console::tell(format_args!("using the shipped {0}; for the file here, write ./{0}", found.0));
    }
    Some(found)
}

pub fn is_folder(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().ends_with(b"/") || path.is_dir()
}

/// Whether both exist, and are one file.
pub fn is_same(one: &Path, other: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    identity(one).is_some_and(|one| Some(one) == identity(other))
}

/// Where a file that is written to this path will lie, with every link followed.
pub fn place_of(path: &Path) -> Option<PathBuf> {
    let Ok(Target::File(file)) = Target::of(path) else { return None };
    let folder = folder_of(&file);
    Some(folder.canonicalize().or_else(|_| std::path::absolute(folder)).ok()?.join(file.file_name()?))
}

fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn draft_of(file: &Path, writer: u32) -> PathBuf {
    folder_of(file).join(format!(".collbench-{}-{writer}.tmp", host_name()))
}

pub fn create_folder(path: &Path) -> Result<()> {
    fs::create_dir_all(path).map_err(|error| cannot_write(path, &error))
}

/// Fails now if `write` would.
pub fn probe(path: &Path) -> Result<()> {
    try_probe(path).map_err(|error| cannot_write(path, &error))
}

/// Replaces a file atomically, or writes to a stream.
pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    try_write(path, bytes).map_err(|error| cannot_write(path, &error))
}

/// The same for a text that only its owner may read.
pub fn write_private(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        let mut draft = tempfile::NamedTempFile::with_prefix_in(".collbench-", folder_of(path))?;
        draft.write_all(bytes)?;
        draft.persist(path).map(drop).map_err(io::Error::from)
    };
    write().map_err(|error| cannot_write(path, &error))
}

/// Whether what is written there cannot be taken back, as with a pipe or a terminal.
pub fn is_stream(path: &Path) -> bool {
    matches!(Target::of(path), Ok(Target::Stream))
}

/// Removes what a writer that was killed in the middle of a `write` left behind.
pub fn remove_draft(path: &Path, writer: u32) {
    if let Ok(Target::File(file)) = Target::of(path) {
        let _ = fs::remove_file(draft_of(&file, writer));
    }
}

fn try_probe(path: &Path) -> io::Result<()> {
    if path.exists() {
        rustix::fs::access(path, rustix::fs::Access::WRITE_OK)?;
    }
    match Target::of(path)? {
        Target::File(file) => with_draft(&file, b"\n", |draft| fs::remove_file(draft)),
        // Opening a named pipe would wait for its reader, and closing it would send that reader away.
        Target::Stream if fs::metadata(path)?.file_type().is_fifo() => Ok(()),
        // An empty write fails on a device that is always full.
        Target::Stream => with_stream(path, |stream| stream.write(&[]).map(drop)),
    }
}

fn try_write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    match Target::of(path)? {
        Target::File(file) => with_draft(&file, bytes, |draft| {
            if let Ok(old) = fs::metadata(&file) {
                fs::set_permissions(draft, fs::Permissions::from_mode(old.permissions().mode()))?;
            }
            fs::rename(draft, &file)
        }),
        Target::Stream => with_stream(path, |stream| stream.write_all(bytes)),
    }
}

fn with_draft(file: &Path, bytes: &[u8], finish: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let draft = draft_of(file, std::process::id());
    let _ = fs::remove_file(&draft);
    let written = fs::File::create_new(&draft).and_then(|mut open| open.write_all(bytes));
    written.and_then(|()| finish(&draft)).inspect_err(|_| drop(fs::remove_file(&draft)))
}

/// Standard output is shared and not reopened, or what is printed later would overwrite this.
fn with_stream(path: &Path, act: impl FnOnce(&mut fs::File) -> io::Result<()>) -> io::Result<()> {
    let identity = |found: fs::Metadata| (found.dev(), found.ino());
    let wanted = identity(fs::metadata(path)?);
    let standard = [io::stdout().as_fd().try_clone_to_owned(), io::stderr().as_fd().try_clone_to_owned()];
    let mut standard = standard.into_iter().flatten().map(fs::File::from);
    match standard.find(|open| open.metadata().is_ok_and(|found| identity(found) == wanted)) {
        Some(mut open) => act(&mut open),
        None => act(&mut open_stream(path)?),
    }
}

/// A plain open of a named pipe would wait for its reader for ever.
fn open_stream(path: &Path) -> io::Result<fs::File> {
    let started = Instant::now();
    loop {
        match rustix::fs::open(path, OFlags::WRONLY | OFlags::CLOEXEC | OFlags::NONBLOCK, Mode::empty()) {
            Err(Errno::NXIO) if started.elapsed() < READER_PATIENCE => thread::sleep(READER_PATIENCE / 100),
            Err(Errno::NXIO) => return Err(io::Error::other("nothing reads from it")),
            opened => {
                let stream = opened?;
                rustix::fs::fcntl_setfl(&stream, OFlags::APPEND)?;
                return Ok(stream.into());
            }
        }
    }
}

pub fn cannot_read(path: &Path, error: &io::Error) -> Error {
    Error::usage(format!("cannot read {}: {error}", path.display()))
}

pub fn cannot_write(path: &Path, error: &io::Error) -> Error {
    Error::failure(format!("cannot write {}: {error}", path.display()))
}

/// Prints results, or else replaces a file with them in one step, so that no reader sees half.
pub fn write_or_print(file: Option<&Path>, text: &str) -> Result<()> {
    file.map_or_else(|| console::print(text), |file| write(file, text.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn encodings_and_line_ends_read_alike() {
        let (file, saved) = (tempfile::NamedTempFile::new().unwrap(), "\u{feff}a µ\r\nb\r");
        let utf16 = |bytes: fn(u16) -> [u8; 2]| saved.encode_utf16().flat_map(bytes).collect();
        for bytes in [saved.into(), saved[3..].into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
            fs::write::<_, Vec<u8>>(&file, bytes).unwrap();
            assert_eq!(read_text(file.path(), 100).unwrap(), "a µ\nb\n");
        }
    }

    #[test]
    fn an_endless_file_stops_at_the_limit() {
        let error = read_text(Path::new("/dev/zero"), 1 << 20).unwrap_err();
        assert_eq!(error.to_string(), "/dev/zero is too large: the limit is 1 MiB");
    }
}
