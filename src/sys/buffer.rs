//! Page-aligned host memory for the buffers being measured.

use std::fs::File;
use std::ops::{Deref, DerefMut, Range};

use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, mmap_anonymous, munmap};

use crate::model::{Error, Pages, Result};

/// A range of mapped memory.
pub(super) struct Mapping {
    start: *mut u8,
    len: usize,
}

// SAFETY: a mapping belongs to the process and not to a thread, and hands out only raw addresses.
unsafe impl Send for Mapping {}
// SAFETY: a shared reference gives only those same raw addresses.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps the start of a shared file, or else private zeros. With normal pages the kernel gets no
    /// advice, as with `malloc`, so its own policy decides.
    pub fn new(len: usize, file: Option<&File>, pages: Pages) -> rustix::io::Result<Self> {
        let (anywhere, protection) = (std::ptr::null_mut(), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: with a null hint the kernel picks addresses that nothing else uses, and the advice
        // changes no contents.
        unsafe {
            let start = match file {
                Some(file) => mmap(anywhere, len.max(1), protection, MapFlags::SHARED, file, 0)?,
                None => mmap_anonymous(anywhere, len.max(1), protection, MapFlags::PRIVATE)?,
            };
            if pages == Pages::Huge {
                let _ = madvise(start, len, Advice::LinuxHugepage);
            }
            Ok(Self { start: start.cast(), len })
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
        // SAFETY: this is the mapping made in `new`, and no borrow of it outlives `self`.
        let _ = unsafe { munmap(self.start.cast(), self.len.max(1)) };
    }
}

/// Memory that starts out zeroed, and that nothing but its owner writes.
pub struct HostBuffer(pub(super) Mapping);

impl HostBuffer {
    /// Asks for huge pages.
    pub fn new(len: usize) -> Result<Self> {
        Self::with_pages(len, Pages::Huge)
    }

    pub fn with_pages(len: usize, pages: Pages) -> Result<Self> {
        Mapping::new(len, None, pages).map(Self).map_err(|_| {
            Error::failure(format!("not enough memory for a buffer of {len} bytes; use a smaller size"))
        })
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
