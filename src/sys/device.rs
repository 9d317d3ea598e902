//! What a device offers: memory to lend to a library, and matmuls.

use std::ops::Range;

use super::buffer::HostBuffer;
use super::cache::copy_past_cache;
use crate::model::{DeviceKind, GpuInfo, Matmul, Progress, Result};

/// A range this long would push itself out of a rank's share of the cache while it was written.
const UNCACHED_BYTES: usize = 16 << 20;

/// One allocation. Every method has finished its work when it returns.
///
/// # Safety
/// `address` must give the start of `size` bytes on the device, which stay valid and in place until
/// the value is dropped.
pub unsafe trait Memory {
    /// The start, in the device's address space, for a vendor library. It never moves.
    fn address(&mut self) -> *mut u8;
    fn size(&self) -> usize;
    fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<()>;
    fn read(&mut self, offset: usize, bytes: &mut [u8]) -> Result<()>;

    /// Covers `range` with copies of `tile`.
    fn fill(&mut self, range: Range<usize>, tile: &[u8]) -> Result<()> {
        for start in range.clone().step_by(tile.len()) {
            self.write(start, &tile[..tile.len().min(range.end - start)])?;
        }
        Ok(())
    }

    /// Copies the first `period` bytes of `range` over the rest, if the device can do that itself.
    fn repeat(&mut self, _range: Range<usize>, _period: usize) -> Result<bool> {
        Ok(false)
    }

    /// Whether the device has itself found `range` to consist of copies of its first `period` bytes.
    fn repeats(&mut self, _range: Range<usize>, _period: usize) -> Result<bool> {
        Ok(false)
    }
}

// SAFETY: the buffer owns its mapping, which never moves.
unsafe impl Memory for HostBuffer {
    fn address(&mut self) -> *mut u8 {
        self.0.at(0..0)
    }

    fn size(&self) -> usize {
        self.len()
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        self[offset..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    fn read(&mut self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        bytes.copy_from_slice(&self[offset..][..bytes.len()]);
        Ok(())
    }

    fn repeat(&mut self, range: Range<usize>, period: usize) -> Result<bool> {
        let copy = if range.len() >= UNCACHED_BYTES { copy_past_cache } else { <[u8]>::copy_from_slice };
        let (first, rest) = self[range].split_at_mut(period);
        rest.chunks_mut(period).for_each(|piece| copy(piece, &first[..piece.len()]));
        Ok(true)
    }

    fn repeats(&mut self, range: Range<usize>, period: usize) -> Result<bool> {
        let (first, rest) = self[range].split_at(period);
        Ok(rest.chunks(period).all(|piece| first.starts_with(piece)))
    }
}

/// Matrices ready to be multiplied.
pub trait Multiplier: Send {
    /// Runs `count` products and waits for them. It ticks often enough not to be taken for a hang.
    fn multiply(&mut self, count: usize, progress: &Progress) -> Result<()>;
}

pub trait Device {
    fn kind(&self) -> DeviceKind;
    fn allocate(&self, bytes: usize) -> Result<Box<dyn Memory>>;
    fn multiplier(&self, matmul: &Matmul) -> Result<Box<dyn Multiplier>>;

    /// Free memory of a GPU. The host's is shared between ranks, and is checked for all together.
    fn free_bytes(&self) -> Result<Option<u64>> {
        Ok(None)
    }

    fn gpu(&self) -> Option<GpuInfo> {
        None
    }
}
