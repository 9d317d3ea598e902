//! What the backends that call a vendor's blocking library have in common.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Context;
use super::blocking::Operation;
use super::device::{Device, Memory};
use crate::model::{BackendInfo, DeviceKind, Error, Layout, Result};
use crate::sys::vendor::BoundCase;

/// A library's name and file, for a message.
pub fn label(name: &str, file: Option<&Path>) -> String {
    file.map_or_else(|| name.to_owned(), |file| format!("{name} ({})", file.display()))
}

/// Names in the report the files that take calls in place of the library, on any rank. All ranks call
/// this together.
pub fn name_wrappers(context: &Context, info: &mut BackendInfo, wrappers: &[PathBuf]) -> Result<()> {
    let own: Vec<String> = wrappers.iter().map(|file| file.display().to_string()).collect();
    let all: BTreeSet<String> = context.control.all_gather(own)?.into_iter().flatten().collect();
    if !all.is_empty() {
        let files = Vec::from_iter(all).join(", ");
        info.implementation += &format!(", wrapped by {files}");
        info.details.insert("wrappers".to_owned(), files);
    }
    Ok(())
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
