//! GPU memory that lasts for the whole run, for buffers that NCCL registers.
//!
//! NCCL knows a registered buffer by its address alone, and forgets the buffers of a destroyed graph
//! only some launches later. Memory that was freed and allocated again would be taken for the old
//! memory, which the network card no longer reaches. Registering is also slow, and so is done once.

use crate::model::Result;
use crate::sys::cuda::Buffer;

/// Windows must start on this boundary, and each operation's buffer does too.
pub const ALIGNMENT: usize = 4096;

/// All ranks ask for the same sizes, so that their buffers lie at the same offsets.
#[derive(Default)]
pub struct Arena {
    /// The first block holds at least this much. More blocks follow only if that is too little.
    pub expected_bytes: usize,
    /// Each block, with the bytes of it that are in use.
    blocks: Vec<(Buffer, usize)>,
}

impl Arena {
    /// Returns a whole block, and the part of it that was asked for.
    pub fn take(
        &mut self,
        bytes: usize,
        allocate: impl FnOnce(usize) -> Result<Buffer>,
    ) -> Result<[Buffer; 2]> {
        let padded = bytes.max(1).next_multiple_of(ALIGNMENT);
        let index = self.blocks.iter().take_while(|(block, used)| used + padded > block.size()).count();
        if index == self.blocks.len() {
            let size = std::mem::take(&mut self.expected_bytes).next_multiple_of(ALIGNMENT).max(padded);
            self.blocks.push((allocate(size)?, 0));
        }
        let (block, used) = &mut self.blocks[index];
        *used += padded;
        Ok([block.clone(), block.part(*used - padded, bytes)?])
    }

    /// Makes all of the memory available again, and frees none of it.
    pub fn reset(&mut self) {
        for (_, used) in &mut self.blocks {
            *used = 0;
        }
    }
}
