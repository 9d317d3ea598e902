//! Page-aligned host memory for the buffers being measured.

use std::cell::RefCell;
use std::fs::File;
use std::ops::{Deref, DerefMut, Range};
use std::os::fd::AsRawFd;
use std::sync::Arc;

use crate::model::{Error, Pages, Result};

const HUGE_PAGE_BYTES: usize = 2 << 20;
/// A smaller buffer costs little to fault in, and would waste much of its last huge page.
const LEAST_REUSED_BYTES: usize = 8 << 20;

/// A range of mapped memory.
pub(super) struct Mapping {
    start: *mut u8,
    len: usize,
    /// The larger mapping that this one is a part of, if any.
    whole: Option<Arc<Mapping>>,
}

// SAFETY: a mapping belongs to the process and not to a thread, and hands out only raw addresses.
unsafe impl Send for Mapping {}
// SAFETY: a shared reference gives only those same raw addresses.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps the start of a shared file, or else private zeros. With normal pages the kernel gets no
    /// advice, as with `malloc`, so its own policy decides.
    ///
    /// Mapping and unmapping go through the C library, because UCX and libfabric watch its functions to
    /// learn when the memory that they registered with a network card is gone.
    pub fn new(len: usize, file: Option<&File>, pages: Pages) -> std::io::Result<Self> {
        let (anywhere, protection) = (std::ptr::null_mut(), libc::PROT_READ | libc::PROT_WRITE);
        let (flags, descriptor) = match file {
            Some(file) => (libc::MAP_SHARED, file.as_raw_fd()),
            None => (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1),
        };
        // SAFETY: with a null hint the kernel picks addresses that nothing else uses, and the advice
        // changes no contents.
        unsafe {
            let start = libc::mmap(anywhere, len.max(1), protection, flags, descriptor, 0);
            if start == libc::MAP_FAILED {
                return Err(std::io::Error::last_os_error());
            }
            if pages == Pages::Huge {
                libc::madvise(start, len, libc::MADV_HUGEPAGE);
            }
            Ok(Self { start: start.cast(), len, whole: None })
        }
    }

    /// The address of a range, which must lie within the mapping.
    pub fn at(&self, range: Range<usize>) -> *mut u8 {
        assert!(range.start <= range.end && range.end <= self.len);
        self.start.wrapping_add(range.start)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.whole.is_none() {
            // SAFETY: this is the mapping made in `new`, and no borrow or part of it outlives `self`.
            unsafe { libc::munmap(self.start.cast(), self.len.max(1)) };
        }
    }
}

/// Memory that large buffers are cut from, one after another. It starts again once all are dropped, so
/// no more of it is ever touched than one experiment holds.
struct Arena {
    bytes: usize,
    /// This is made for the first buffer, and serves those that ask for the same pages.
    mapping: Option<(Arc<Mapping>, Pages)>,
    used: usize,
}

impl Arena {
    fn take(&mut self, len: usize, pages: Pages) -> Option<Mapping> {
        if self.mapping.is_none() {
            self.mapping = Some((Arc::new(Mapping::new(self.bytes, None, pages).ok()?), pages));
        }
        let (whole, _) = self.mapping.as_ref().filter(|(_, own)| *own == pages)?;
        if Arc::strong_count(whole) == 1 {
            // Another thread may have dropped the last part, and its writes must come first.
            std::sync::atomic::fence(std::sync::atomic::Ordering::Acquire);
            self.used = 0;
        }
        let start = (whole.start.addr() + self.used).next_multiple_of(HUGE_PAGE_BYTES) - whole.start.addr();
        let end = start.checked_add(len).filter(|&end| end <= whole.len)?;
        self.used = end;
        Some(Mapping { start: whole.at(start..end), len, whole: Some(Arc::clone(whole)) })
    }
}

thread_local!(static ARENA: RefCell<Option<Arena>> = const { RefCell::new(None) });

/// While this lives, the thread's large buffers reuse the pages of earlier ones, which spares the kernel
/// from zeroing them again.
pub struct Reuse(());

impl Reuse {
    /// `bytes` is the most that the buffers will hold at one time.
    pub fn begin(bytes: usize) -> Self {
        // Each buffer may be preceded by up to a huge page of padding.
        let padding = (bytes / LEAST_REUSED_BYTES + 1) * HUGE_PAGE_BYTES;
        ARENA.set(Some(Arena { bytes: bytes.saturating_add(padding), mapping: None, used: 0 }));
        Self(())
    }
}

impl Drop for Reuse {
    fn drop(&mut self) {
        ARENA.set(None);
    }
}

/// Memory that nothing but its owner writes. It starts out zeroed, except under a [`Reuse`].
pub struct HostBuffer(pub(super) Mapping);

impl HostBuffer {
    /// Asks for huge pages.
    pub fn new(len: usize) -> Result<Self> {
        Self::with_pages(len, Pages::Huge)
    }

    pub fn with_pages(len: usize, pages: Pages) -> Result<Self> {
        let reused = ARENA
            .with_borrow_mut(|arena| arena.as_mut().filter(|_| len >= LEAST_REUSED_BYTES)?.take(len, pages));
        reused.map_or_else(|| Mapping::new(len, None, pages), Ok).map(Self).map_err(|_| {
            Error::failure(format!("not enough memory for a buffer of {len} bytes; use a smaller size"))
        })
    }

    pub fn without_first(self, bytes: usize) -> Self {
        let (start, len) = (self.0.at(bytes..self.0.len), self.0.len - bytes);
        Self(Mapping { start, len, whole: Some(Arc::new(self.0)) })
    }
}

impl Deref for HostBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the mapping holds `len` initialised bytes for as long as `self` lives.
        unsafe { std::slice::from_raw_parts(self.0.start, self.0.len) }
    }
}

impl DerefMut for HostBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and this process has no other view of the memory.
        unsafe { std::slice::from_raw_parts_mut(self.0.start, self.0.len) }
    }
}

#[test]
fn only_huge_pages_are_asked_for() {
    use procfs::process::{Process, VmFlags};
    let has_huge_pages = std::path::Path::new("/sys/kernel/mm/transparent_hugepage").exists();
    for (pages, is_advised) in [(Pages::Huge, has_huge_pages), (Pages::Normal, false)] {
        let buffer = HostBuffer::with_pages(4 << 20, pages).unwrap();
        let mut maps = Process::myself().unwrap().smaps().unwrap().into_iter();
        let map = maps.find(|map| (map.address.0..map.address.1).contains(&(buffer.as_ptr() as u64)));
        assert_eq!(map.unwrap().extension.vm_flags.contains(VmFlags::HG), is_advised);
    }
}

#[test]
fn large_buffers_reuse_memory_but_never_share_it() {
    let _reuse = Reuse::begin(2 * LEAST_REUSED_BYTES + 2);
    let marked = |mark| {
        let mut buffer = HostBuffer::new(LEAST_REUSED_BYTES + 1).unwrap();
        let found = std::mem::replace(&mut buffer[LEAST_REUSED_BYTES], mark);
        buffer[0] = mark;
        (found, buffer)
    };
    // The third is more than was announced, and gets a mapping of its own.
    let first = [1, 2, 3].map(marked);
    assert_eq!(first.each_ref().map(|(found, buffer)| [*found, buffer[0]]), [[0, 1], [0, 2], [0, 3]]);
    drop(first);
    assert_eq!([4, 5, 6].map(marked).map(|(found, _)| found), [1, 2, 0]);
    assert_eq!(HostBuffer::with_pages(LEAST_REUSED_BYTES, Pages::Normal).unwrap()[0], 0);
}
