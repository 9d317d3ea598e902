//! Reading a message straight from the sender's buffer: one copy instead of two.

use std::sync::Arc;

use crate::backend::native::schedule::{Receive, Schedule};
use crate::job::control::Control;
use crate::model::{Error, Pages, Result};
use crate::sys::buffer::HostBuffer;
use crate::sys::shared::{BufferLocator, Offer, PeerBuffer, read_process};

/// The kernel cannot reduce, so it fetches such a message in pieces that stay in the cache.
const STAGED_BYTES: usize = 128 << 10;

pub enum Direct {
    /// Buffers are private, and the kernel does not let ranks read each other's.
    Forbidden,
    /// Buffers are private, and the kernel copies from them.
    Kernel { pids: Vec<u32>, staging: Vec<u8> },
    /// Buffers are shared. The address of each of ours comes with every peer's for that operation.
    Mapped { control: Arc<Control>, buffers: Vec<(usize, Vec<Option<PeerBuffer>>)> },
}

impl Direct {
    /// All ranks call this together, and all get the same kind.
    pub fn connect(control: &Arc<Control>, rank: usize, shares_buffers: bool) -> Result<Self> {
        if shares_buffers {
            return Ok(Self::Mapped { control: Arc::clone(control), buffers: Vec::new() });
        }
        let token = control.broadcast((rank == 0).then(|| fastrand::u64(1..)))?.to_ne_bytes();
        let ranks = control.all_gather((std::process::id(), token.as_ptr().expose_provenance()))?;
        let ((pid, address), mut found) = (ranks[(rank + 1) % ranks.len()], [0; 8]);
        let works = read_process(pid, address, &mut found).is_ok() && found == token;
        if control.all_gather(works)?.contains(&false) {
            return Ok(Self::Forbidden);
        }
        Ok(Self::Kernel {
            pids: ranks.into_iter().map(|(pid, _)| pid).collect(),
            staging: vec![0; STAGED_BYTES],
        })
    }

    /// A shorter message usually crosses the ring sooner. The kernel gains later where inputs are rewritten,
    /// because the receiver then never has the message in its cache.
    pub fn least_bytes(&self, rewrites_inputs: bool) -> usize {
        match self {
            Self::Forbidden => usize::MAX,
            Self::Kernel { .. } if rewrites_inputs => 1 << 20,
            Self::Kernel { .. } => 512 << 10,
            Self::Mapped { .. } => 128 << 10,
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Forbidden => "none, as the kernel forbids process_vm_readv",
            Self::Kernel { .. } => "process_vm_readv",
            Self::Mapped { .. } => "shared buffers",
        }
    }

    /// All ranks call this together.
    pub fn allocate(&mut self, bytes: usize, pages: Pages) -> Result<HostBuffer> {
        let Self::Mapped { control, buffers } = self else { return HostBuffer::with_pages(bytes, pages) };
        let (own, _file, locator) = BufferLocator::create(bytes, pages)?;
        let peers = control.all_gather(locator)?.iter().map(BufferLocator::open).collect::<Result<_>>()?;
        // The file stays open until every rank has found it.
        control.all_gather(())?;
        buffers.push((own.as_ptr().addr(), peers));
        Ok(own)
    }

    pub fn release(&mut self, buffer: HostBuffer) {
        if let Self::Mapped { buffers, .. } = self {
            buffers.retain(|(own, _)| *own != buffer.as_ptr().addr());
        }
    }

    /// Delivers the whole of a message that its sender has offered.
    pub fn fetch(
        &mut self,
        schedule: &Schedule,
        receive: &Receive,
        offer: &Offer,
        streams: bool,
        memory: &mut [u8],
    ) -> Result<()> {
        let (peer, bytes) = (receive.peer, receive.range.len());
        let lost = |cause: &dyn std::fmt::Display| {
            Error::from_peer(peer, format!("cannot read rank {peer}'s buffer: {cause}"))
        };
        match self {
            Self::Kernel { pids, .. } if receive.operand.is_none() => {
                read_process(pids[peer], offer.address(), &mut memory[receive.range.clone()])
                    .map_err(|error| lost(&error))
            }
            Self::Kernel { pids, staging } => (0..bytes).step_by(STAGED_BYTES).try_for_each(|start| {
                let piece = &mut staging[..STAGED_BYTES.min(bytes - start)];
                read_process(pids[peer], offer.address() + start, piece).map_err(|error| lost(&error))?;
                schedule.deliver(receive, start, piece, memory);
                Ok(())
            }),
            Self::Mapped { buffers, .. } => {
                let ours = buffers.iter().find(|(own, _)| *own == memory.as_ptr().addr());
                let theirs = ours.and_then(|(_, peers)| peers[peer].as_ref());
                let message = theirs.ok_or_else(|| lost(&"it is not shared"))?.offered(offer, bytes);
                match streams {
                    true => schedule.deliver_past_cache(receive, 0, message, memory),
                    false => schedule.deliver(receive, 0, message, memory),
                }
                Ok(())
            }
            Self::Forbidden => Err(lost(&"the kernel forbids it")),
        }
    }
}
