//! An NVIDIA GPU as a device.

mod discovery;
mod matmul;

use std::sync::Arc;

pub use discovery::{describe, driver, driver_release, gpu_count, ordinal, select};
pub use matmul::Matmuls;

use super::{Device, Memory, Multiplier};
use crate::model::{DeviceKind, GpuInfo, Matmul, Place, Progress, Result};
use crate::sys::cuda::{CudaMemory, Gpu, Stream};

/// The GPU idles after each wait, so products are queued in batches: long enough to hide that, and
/// short enough to show progress on a slow GPU.
const FLOPS_PER_BATCH: f64 = (1u64 << 42) as f64;
const LONGEST_BATCH: usize = 512;

/// This rank's GPU, made current on the calling thread.
pub fn open(place: Place) -> Result<Arc<dyn Device>> {
    let gpu = select(place, None)?;
    Ok(Arc::new(Cuda { gpu, info: describe(gpu)? }))
}

struct Cuda {
    gpu: Gpu,
    info: GpuInfo,
}

impl Device for Cuda {
    fn kind(&self) -> DeviceKind {
        DeviceKind::Cuda
    }

    fn allocate(&self, bytes: usize) -> Result<Box<dyn Memory>> {
        Ok(Box::new(CudaMemory::new(self.gpu, bytes)?))
    }

    fn multiplier(&self, matmul: &Matmul) -> Result<Box<dyn Multiplier>> {
        let stream = Stream::new(self.gpu)?;
        let mut matmuls = Matmuls::default();
        matmuls.prepare(self.gpu, matmul, &[&stream])?;
        let batch = ((FLOPS_PER_BATCH / matmul.flops()) as usize).clamp(1, LONGEST_BATCH);
        Ok(Box::new(CudaMultiplier { gpu: self.gpu, matmuls, stream, batch }))
    }

    fn free_bytes(&self) -> Result<Option<u64>> {
        self.gpu.free_bytes().map(Some)
    }

    fn gpu(&self) -> Option<GpuInfo> {
        Some(self.info.clone())
    }
}

struct CudaMultiplier {
    gpu: Gpu,
    matmuls: Matmuls,
    stream: Stream,
    batch: usize,
}

impl Multiplier for CudaMultiplier {
    fn multiply(&mut self, count: usize, progress: &Progress) -> Result<()> {
        // In overlap mode this is not the thread that opened the GPU.
        self.gpu.make_current()?;
        for done in (0..count).step_by(self.batch) {
            for _ in 0..self.batch.min(count - done) {
                self.matmuls.enqueue(0, 0)?;
            }
            self.stream.synchronize()?;
            progress.tick();
        }
        Ok(())
    }
}
