//! NCCL's allocator, and each communicator's cache of registered buffers.

use std::ops::Range;
use std::sync::{Arc, Weak};

use super::driver::export;
use super::gpu::Gpu;
use super::nccl::version;
use super::transfer::Transfer;
use super::{Outcome, on_gpu, require, setting};

/// From 2.27, NCCL forgets the buffers of destroyed graphs only once in this many launches.
const LAUNCHES_PER_CLEAN_UP: usize = 11;
const COLLECTIVE_SYMMETRIC: i32 = 1;
const WINDOW_ALIGNMENT: usize = 4096;

pub enum Kind {
    /// Made by a capture, and in use while the captured transfer exists.
    Graph(Weak<()>),
    Local,
    Symmetric,
}

pub struct Registration {
    pub range: Range<usize>,
    pub kind: Kind,
    /// The allocation that lay there at the time.
    serial: usize,
}

#[derive(Default)]
pub struct Cache {
    entries: Vec<Registration>,
    launches: usize,
}

impl Cache {
    /// The registration that the program itself made around an address.
    pub fn explicit(&self, address: usize) -> Option<&Registration> {
        self.entries.iter().find(|each| !matches!(each.kind, Kind::Graph(_)) && each.range.contains(&address))
    }
}

/// A capture registers the buffers of a transfer. The cache knows them by their addresses alone.
pub fn on_launch(gpu: &mut Gpu, transfer: &mut Transfer, is_captured: bool) -> Outcome {
    let cache = &mut gpu.communicators.get(transfer.communicator)?.registered;
    cache.launches += 1;
    if version() < 22700 || cache.launches % LAUNCHES_PER_CLEAN_UP == 0 {
        cache.entries.retain(|each| !matches!(&each.kind, Kind::Graph(graph) if graph.strong_count() == 0));
    }
    transfer.alive = Arc::new(());
    for part in transfer.sends.iter().chain(&transfer.receives).filter(|part| is_captured && part.bytes > 0) {
        let (range, serial) =
            (part.address..part.address + part.bytes, gpu.memory.block(part.address)?.1.serial);
        let covers = |each: &&Registration| each.range.start <= range.start && range.end <= each.range.end;
        let is_stale = cache.entries.iter().filter(covers).any(|each| each.serial != serial);
        require(!is_stale, "a graph reuses the registration of memory that was freed")?;
        cache.entries.push(Registration {
            range,
            serial,
            kind: Kind::Graph(Arc::downgrade(&transfer.alive)),
        });
    }
    Ok(())
}

fn register(gpu: &mut Gpu, comm: usize, address: usize, bytes: usize, kind: Kind) -> Outcome {
    gpu.memory.at(address, bytes)?;
    let (_, block) = gpu.memory.block(address)?;
    require(block.by_nccl, "registered memory must come from ncclMemAlloc")?;
    let cache = &mut gpu.communicators.get(comm)?.registered;
    require(cache.explicit(address).is_none(), "memory was registered twice")?;
    cache.entries.push(Registration { range: address..address + bytes, kind, serial: block.serial });
    Ok(())
}

/// A handle is the address that was registered.
fn deregister(comm: usize, handle: usize) -> i32 {
    on_gpu(|gpu| {
        require(gpu.is_idle(), "memory was deregistered in use")?;
        let cache = &mut gpu.communicators.get(comm)?.registered;
        require(handle == 0 || cache.explicit(handle).is_some(), "an unknown registration")?;
        cache.entries.retain(|each| matches!(each.kind, Kind::Graph(_)) || each.range.start != handle);
        Ok(())
    })
}

export! {
    fn ncclMemAlloc(address: &mut usize, bytes: usize) {
        on_gpu(|gpu| {
            require(version() >= 21900 && bytes > 0, "this NCCL has no allocator, or nothing was asked for")?;
            *address = gpu.memory.allocate(bytes, true).ok_or("ncclMemAlloc ran out of memory")?;
            Ok(())
        })
    }
    fn ncclMemFree(address: usize) {
        on_gpu(|gpu| {
            let is_registered = gpu.communicators.0.values().any(|each| each.registered.explicit(address).is_some());
            require(gpu.is_idle() && !is_registered, "memory was freed in use, or while it was registered")?;
            gpu.memory.free(address, true)
        })
    }
    fn ncclCommRegister(comm: usize, address: usize, bytes: usize, handle: &mut usize) {
        *handle = address;
        on_gpu(|gpu| register(gpu, comm, address, bytes, Kind::Local))
    }
    fn ncclCommDeregister(comm: usize, handle: usize) { deregister(comm, handle) }
    fn ncclCommWindowRegister(comm: usize, address: usize, bytes: usize, window: &mut usize, flags: i32) {
        *window = 0;
        on_gpu(|gpu| {
            require(version() >= 22700, "this NCCL has no windows")?;
            require(flags == COLLECTIVE_SYMMETRIC && address.is_multiple_of(WINDOW_ALIGNMENT), "an odd window")?;
            require(gpu.is_idle(), "a window was registered with work in flight")?;
            if setting("SYMMETRIC", 1) == 0 {
                return Ok(());
            }
            let sizes = gpu.communicators.get(comm)?.all_gather(&bytes.to_le_bytes());
            require(sizes.iter().all(|size| *size == sizes[0]), "the ranks' windows differ in size")?;
            *window = address;
            register(gpu, comm, address, bytes, Kind::Symmetric)
        })
    }
    fn ncclCommWindowDeregister(comm: usize, window: usize) { deregister(comm, window) }
}
