//! Page-aligned host memory for the buffers being measured.

use std::fs::File;
use std::ops::{Deref, DerefMut, Range};

use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, mmap_anonymous, munmap};

use crate::model::{Error, Result};

/// Mapped pages, which are huge where the mapping is large enough and the kernel grants them.
pub(super) struct Mapping {
    start: *mut u8,
    len: usize,
}

// SAFETY: a mapping belongs to the process and not to a thread, and hands out only raw addresses.
unsafe impl Send for Mapping {}

impl Mapping {
    /// Maps the start of a shared file, or else private zeros.
    pub fn new(len: usize, file: Option<&File>) -> rustix::io::Result<Self> {
        let (anywhere, protection) = (std::ptr::null_mut(), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: with a null hint the kernel picks addresses that nothing else uses, and the advice
        // changes no contents.
        unsafe {
            let start = match file {
                Some(file) => mmap(anywhere, len.max(1), protection, MapFlags::SHARED, file, 0)?,
                None => mmap_anonymous(anywhere, len.max(1), protection, MapFlags::PRIVATE)?,
            };
            let _ = madvise(start, len, Advice::LinuxHugepage);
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
    pub fn new(len: usize) -> Result<Self> {
        Mapping::new(len, None).map(Self).map_err(|_| {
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
