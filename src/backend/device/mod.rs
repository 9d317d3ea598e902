//! Memory and matmuls, on the host or a GPU.

pub mod cuda;
pub mod host;

use std::sync::Arc;

use crate::model::{DeviceKind, Place, Result};
pub use crate::sys::device::{Device, Memory, Multiplier};

/// The device that this rank computes on.
pub fn open(kind: DeviceKind, place: Place) -> Result<Arc<dyn Device>> {
    match kind {
        DeviceKind::Cpu => Ok(Arc::new(host::Host)),
        DeviceKind::Cuda => cuda::open(place),
    }
}
