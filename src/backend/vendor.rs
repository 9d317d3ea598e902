//! What the backends that call a vendor's blocking library have in common.

use std::path::Path;
use std::sync::Arc;

use super::Context;
use super::blocking::Operation;
use super::device::{Device, Memory};
use crate::model::{DeviceKind, Error, Layout, Result};
use crate::sys::vendor::BoundCase;

/// A library's name and file, for a message.
pub fn label(name: &str, file: Option<&Path>) -> String {
    file.map_or_else(|| name.to_owned(), |file| format!("{name} ({})", file.display()))
}

/// The device, unless it is a GPU and the library has an `obstacle` to using one. A library adopts
/// the GPU that is current when it starts, so the device is opened first and judged afterwards.
pub fn usable_device(
    context: &Context,
    device: Result<Arc<dyn Device>>,
    obstacle: Option<String>,
) -> Result<Arc<dyn Device>> {
    let Some(obstacle) = obstacle.filter(|_| context.device != DeviceKind::Cpu) else { return device };
    let also = device.err().map(|error| format!(" (also: {error})")).unwrap_or_default();
    Err(Error::failure(format!("{obstacle}, or --device cpu{also}")))
}

impl<Calls> Operation for BoundCase<Calls> {
    fn memory(&mut self) -> &mut dyn Memory {
        self.memory()
    }

    fn layout(&self) -> Layout {
        self.layout().clone()
    }
}
