//! All that is known of a backend before it is opened.

use super::{Backend, Context};
use crate::job::Needs;
use crate::model::{Case, DeviceKind, Error, Result};

/// A field of [`super::Tuning`] that only some backends act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Switch {
    CudaGraph,
    SharedBuffers,
    Register,
    /// It allocates its host buffers itself, and so obeys `--pages`.
    Pages,
}

pub struct Entry {
    pub name: &'static str,
    /// The default comes first.
    pub devices: &'static [DeviceKind],
    /// The names that `--algorithm` takes.
    pub algorithms: &'static [&'static str],
    pub switches: &'static [Switch],
    /// The prefixes of the environment variables that change its speed, which reports record.
    pub variables: &'static [&'static str],
    pub needs: Needs,
    /// Whether it shows what the hardware allows, so that `compare` measures the others against it.
    pub is_reference: bool,
    /// Whether, on the CPU, it has no transport between hosts but TCP.
    pub sockets_only: bool,
    /// Why no version of the backend can run this case, which is a defined one.
    pub declines: fn(&Case, DeviceKind) -> Option<String>,
    /// Without joining a job, finds the library and its version, or else says what to install.
    pub probe: fn() -> Result<String>,
    /// All ranks call this together.
    pub open: fn(&Context) -> Result<Box<dyn Backend>>,
}

impl Entry {
    /// A backend on the CPU that runs every case, and has no settings or needs of its own.
    pub const fn new(
        name: &'static str,
        probe: fn() -> Result<String>,
        open: fn(&Context) -> Result<Box<dyn Backend>>,
    ) -> Self {
        Self {
            name,
            devices: &[DeviceKind::Cpu],
            algorithms: &[],
            switches: &[],
            variables: &[],
            needs: Needs::NONE,
            is_reference: false,
            sockets_only: false,
            declines: |_, _| None,
            probe,
            open,
        }
    }

    /// The device asked for, if the backend has it, or else the backend's default.
    pub fn device(&self, wanted: Option<DeviceKind>) -> Result<DeviceKind> {
        let (name, default) = (self.name, self.devices[0]);
        match wanted.unwrap_or(default) {
            device if self.devices.contains(&device) => Ok(device),
            device => {
                let remedy = match device {
                    DeviceKind::Cpu | DeviceKind::Cuda => "drop --device",
                    DeviceKind::Rocm => "for RCCL, give --backend torch:nccl",
                    _ => "give --backend torch:NAME, with the vendor's backend of torch.distributed",
                };
                Err(Error::usage(format!("{name} runs on {default}, not {device}; {remedy}")))
            }
        }
    }
}
