//! The rank's file, mapped into memory. It grows as entries are added, up to a fixed size.

use core::mem::offset_of;
use core::sync::atomic::{AtomicU64, Ordering, compiler_fence};

use super::c::{self, File, Text};
use super::layout::{About, Entry, Header, LARGEST_BYTES, NAME, Progress};

const FIRST_BYTES: usize = 1 << 17;

pub struct Store {
    start: *mut u8,
    file_bytes: usize,
    /// The file could not be made longer, as on a full disk.
    is_stuck: bool,
    path: Text,
    started_ns: u64,
}

/// Writing zeros claims the disk's space. A store to a page that has none would end the program.
fn fill(file: &File, from: usize, to: usize) -> bool {
    const STEP: usize = 1 << 14;
    static ZEROS: [u8; STEP] = [0; STEP];
    (from..to).step_by(STEP).all(|offset| file.write_at(&ZEROS, offset))
}

impl Store {
    /// `folder` ends with a slash. The file replaces that of an earlier job.
    pub fn create(folder: &[u8], about: About) -> Option<Self> {
        let path_of = |rank: u64| Text::of(folder, format_args!("{}{rank}{}", NAME[0], NAME[1]));
        let (path, draft) =
            (path_of(about.rank)?, Text::of(folder, format_args!(".{}-{}", about.rank, c::getpid()))?);
        let file = File::open(&draft, true)?;
        let begin = || {
            let start = fill(&file, 0, FIRST_BYTES).then(|| file.map(LARGEST_BYTES))??;
            // SAFETY: the mapping is aligned, is this process's alone, and starts with zeros that are a valid header.
            let header = unsafe { &mut *start.cast::<Header>() };
            (header.about, header.progress.last_ns) = (about, about.started_ns);
            header.progress.used_bytes = size_of::<Header>() as u64;
            draft.rename_file(&path).then_some(start)
        };
        let Some(start) = begin() else {
            draft.remove_file();
            return None;
        };
        // An earlier job may have had more ranks.
        let mut beyond = about.world_size;
        while about.rank == 0 && path_of(beyond)?.remove_file() {
            beyond += 1;
        }
        Some(Self { start, file_bytes: FIRST_BYTES, is_stuck: false, path, started_ns: about.started_ns })
    }

    /// The program may close any descriptor, so none is kept. The path may by now be another job's file.
    fn reopen(&self) -> Option<File> {
        let (file, mut started) = (File::open(&self.path, false)?, [0; 8]);
        let is_read = file.read_at(&mut started, offset_of!(Header, about.started_ns));
        (is_read && u64::from_ne_bytes(started) == self.started_ns).then_some(file)
    }

    /// A network file system sends a file's changes when it is closed.
    pub fn flush(&self) {
        drop(self.reopen());
    }

    pub fn inside(&self) -> &'static AtomicU64 {
        // SAFETY: the field is aligned, is never unmapped, and is used only through this.
        unsafe { AtomicU64::from_ptr(self.start.add(offset_of!(Header, inside)).cast()) }
    }

    pub fn progress(&mut self) -> &mut Progress {
        // SAFETY: this is its place in the header.
        unsafe { self.at(offset_of!(Header, progress) as u32) }
    }

    /// # Safety
    /// `offset` must be that of a `T` in the header or in an entry.
    pub unsafe fn at<T>(&mut self, offset: u32) -> &mut T {
        // SAFETY: the caller vouches for the place, and borrowing `self` makes the reference the only one.
        unsafe { &mut *self.start.add(offset as usize).cast() }
    }

    /// Adds an entry unless the file would pass `most_bytes`, and returns the offset of its content. `write` gets
    /// that offset, where it finds zeros.
    pub fn add(
        &mut self,
        kind: u32,
        bytes: usize,
        most_bytes: usize,
        write: impl FnOnce(&mut Self, u32),
    ) -> Option<u32> {
        let start = self.progress().used_bytes as usize;
        let (content, end) = (start + size_of::<Entry>(), start + size_of::<Entry>() + bytes);
        if end > most_bytes.min(LARGEST_BYTES) {
            return None;
        }
        if end > self.file_bytes {
            let longer = end.next_power_of_two();
            self.is_stuck =
                self.is_stuck || !self.reopen().is_some_and(|file| fill(&file, self.file_bytes, longer));
            self.file_bytes = (!self.is_stuck).then_some(longer)?;
        }
        // SAFETY: the place is within the file, and is aligned since every entry is whole words.
        *unsafe { self.at(start as u32) } = Entry { kind, bytes: bytes as u32 };
        write(self, content as u32);
        // A program that is killed here must not leave half an entry.
        compiler_fence(Ordering::Release);
        self.progress().used_bytes = end as u64;
        Some(content as u32)
    }
}
