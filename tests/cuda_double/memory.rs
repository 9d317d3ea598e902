//! Device memory, and the host memory that kernels can reach.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;

use super::{Outcome, require, setting};

/// Nothing can be mapped here, so a host that dereferences device memory crashes.
const FIRST_ADDRESS: usize = 1 << 60;
const PAGE: usize = 4096;

pub struct Block {
    bytes: Vec<u8>,
    /// Tells this block from an earlier one at the same address.
    pub serial: usize,
    /// Whether `ncclMemAlloc` made it.
    pub by_nccl: bool,
}

#[derive(Default)]
pub struct Memory {
    blocks: BTreeMap<usize, Block>,
    allocations: usize,
    host_traffic: usize,
    /// By the address that kernels use.
    pub mapped: BTreeMap<usize, &'static [AtomicU64]>,
}

impl Memory {
    pub fn free_bytes(&self) -> usize {
        total_bytes() - self.blocks.values().map(|block| block.bytes.len()).sum::<usize>()
    }

    /// Takes the lowest address that is free, so that a new block lies where a freed one did.
    pub fn allocate(&mut self, bytes: usize, by_nccl: bool) -> Option<usize> {
        if bytes > self.free_bytes() {
            return None;
        }
        let mut address = FIRST_ADDRESS;
        for (&start, block) in &self.blocks {
            if address + bytes + PAGE > start {
                address = (start + block.bytes.len() + PAGE).next_multiple_of(PAGE);
            }
        }
        self.allocations += 1;
        self.blocks.insert(address, Block { bytes: vec![0xCD; bytes], serial: self.allocations, by_nccl });
        Some(address)
    }

    pub fn free(&mut self, address: usize, by_nccl: bool) -> Outcome {
        let block = self.blocks.remove(&address).ok_or("a free of what was not allocated")?;
        require(block.by_nccl == by_nccl, "memory was freed by the wrong library")
    }

    /// The block around an address, and its start.
    pub fn block(&mut self, address: usize) -> Outcome<(usize, &mut Block)> {
        let below = self.blocks.range_mut(..=address).next_back();
        let found = below.filter(|(start, block)| address <= **start + block.bytes.len());
        found
            .map(|(start, block)| (*start, block))
            .ok_or_else(|| format!("{address:#x} is not device memory"))
    }

    pub fn at(&mut self, address: usize, bytes: usize) -> Outcome<&mut [u8]> {
        let (start, block) = self.block(address)?;
        let found = block.bytes.get_mut(address - start..address - start + bytes);
        found.ok_or_else(|| format!("{bytes} bytes at {address:#x} overrun their allocation"))
    }

    pub fn count_host_traffic(&mut self, bytes: usize) -> Outcome {
        self.host_traffic += bytes;
        require(self.host_traffic <= setting("HOST_BYTES", usize::MAX), "too much data went through the host")
    }
}

pub fn total_bytes() -> usize {
    setting("MEMORY", 1 << 30)
}

pub fn overlap((first, first_bytes): (usize, usize), (second, second_bytes): (usize, usize)) -> bool {
    first.max(second) < (first + first_bytes).min(second + second_bytes)
}
