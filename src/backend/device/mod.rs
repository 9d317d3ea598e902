//! Memory and matmuls, on the host or a GPU.

pub mod cuda;
pub mod host;

use std::sync::Arc;

use super::Context;
use crate::model::{DeviceKind, Result};
pub use crate::sys::device::{Device, Memory, Multiplier};

/// The device that this rank computes on.
pub fn open(context: &Context) -> Result<Arc<dyn Device>> {
    match context.device {
        DeviceKind::Cpu => {
            Ok(Arc::new(host::Host { pages: context.tuning.pages, offset: context.tuning.host_offset }))
        }
        DeviceKind::Cuda => cuda::open(context.place),
        other => Err(crate::model::Error::usage(format!("{other} devices need --backend torch:NAME"))),
    }
}
