//! Anonymous shared files. They have no name, so they need no room in /dev/shm and vanish with the
//! last process that maps them, however it ends.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;

use rustix::fs::{MemfdFlags, memfd_create};
use serde::{Deserialize, Serialize};

use super::Offer;
use crate::model::{Error, Pages, Result};
use crate::sys::buffer::{HostBuffer, Mapping};

/// Lets the other processes of a user map a file, for as long as its creator keeps it open.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct FileLocator {
    pid: u32,
    descriptor: i32,
    inode: u64,
    len: usize,
    pages: Pages,
}

/// Keeps a file open, so that its locator stays valid.
pub struct OpenFile(#[expect(dead_code)] File);

pub(super) fn failed(error: impl std::fmt::Display) -> Error {
    Error::failure(format!(
        "cannot share memory between the ranks: {error}; they must run as one user, in one PID \
         namespace, with /proc mounted"
    ))
}

impl FileLocator {
    pub fn create(len: usize, pages: Pages) -> Result<(OpenFile, Self)> {
        let file = File::from(memfd_create("collbench", MemfdFlags::CLOEXEC).map_err(failed)?);
        file.set_len(len.max(1) as u64).map_err(failed)?;
        let (descriptor, inode) = (file.as_raw_fd(), file.metadata().map_err(failed)?.ino());
        Ok((OpenFile(file), Self { pid: std::process::id(), descriptor, inode, len, pages }))
    }

    pub fn map(&self) -> Result<Mapping> {
        let path = format!("/proc/{}/fd/{}", self.pid, self.descriptor);
        // In another PID namespace the path can be a stranger's file, which must not be opened.
        if std::fs::metadata(&path).map_err(failed)?.ino() != self.inode {
            return Err(failed(format_args!("{path} is another file")));
        }
        let file = File::options().read(true).write(true).open(path).map_err(failed)?;
        Mapping::new(self.len, Some(&file), self.pages).map_err(failed)
    }
}

/// Lets other processes read a shared buffer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BufferLocator {
    file: FileLocator,
    /// Where the buffer starts in its owner's address space.
    address: usize,
}

impl BufferLocator {
    /// Makes a buffer, which is the only writable view of its file that there will be.
    pub fn create(len: usize, pages: Pages) -> Result<(HostBuffer, OpenFile, Self)> {
        let (open, file) = FileLocator::create(len, pages)?;
        let buffer = HostBuffer(file.map()?);
        let address = buffer.as_ptr().addr();
        Ok((buffer, open, Self { file, address }))
    }

    /// The owner's own process gets `None`, because a second view would alias its buffer.
    pub fn open(&self) -> Result<Option<PeerBuffer>> {
        if self.file.pid == std::process::id() {
            return Ok(None);
        }
        Ok(Some(PeerBuffer { mapping: self.file.map()?, address: self.address }))
    }
}

/// Another process's buffer.
pub struct PeerBuffer {
    mapping: Mapping,
    address: usize,
}

impl PeerBuffer {
    /// The bytes that the owner has offered. They cannot be kept once the offer has been released.
    pub fn offered<'a>(&'a self, offer: &'a Offer, len: usize) -> &'a [u8] {
        let start = offer.address().wrapping_sub(self.address);
        // SAFETY: `at` checks the range, and nothing in this process can write to the file. The owner's
        // process runs the same code, which leaves an offered range alone until the offer is released.
        unsafe { std::slice::from_raw_parts(self.mapping.at(start..start + len), len) }
    }
}

#[test]
fn a_process_gets_no_second_view_of_its_own_buffer() {
    let (_buffer, _file, locator) = BufferLocator::create(8, Pages::Normal).unwrap();
    assert!(locator.open().unwrap().is_none());
}
