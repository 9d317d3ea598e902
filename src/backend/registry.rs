//! The list of backends, and all that is known of each before it is opened.

use super::python::plugin::{FORMS, Source};
use super::{Backend, Context, mpi, native, nccl, python, ucc};
use crate::job::Needs;
use crate::model::{Case, DeviceKind, Error, Result};

/// A later reference is preferred to an earlier one.
static REGISTRY: &[&Entry] = &[
    &nccl::ENTRY,
    &native::gloo::ENTRY,
    &mpi::ENTRY,
    &ucc::ENTRY,
    &python::XLA,
    &python::TORCH_GLOO,
    &python::TORCH_NCCL,
    &native::tcp::ENTRY,
    &native::shm::ENTRY,
];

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

/// One entry of the registry, or a user's plugin. It is read, printed and saved as its name.
#[derive(Clone, Copy)]
pub struct BackendKind(&'static Entry);

impl BackendKind {
    /// Those that are built in.
    pub fn all() -> impl DoubleEndedIterator<Item = Self> {
        REGISTRY.iter().copied().map(Self)
    }

    /// All that `--backend` takes, for a message.
    pub fn choices() -> String {
        [Self::names(|_| true), FORMS.to_vec()].concat().join(", ")
    }

    /// What a plugin runs.
    pub fn source(self) -> Option<Source<'static>> {
        Source::of(self.name)
    }

    /// The names of the reference backends, the preferred one first.
    pub fn references() -> Vec<&'static str> {
        Self::all().rev().filter(|backend| backend.is_reference).map(|backend| backend.name).collect()
    }

    /// The names of the backends that are `chosen`, for a message.
    pub fn names(chosen: impl Fn(&Entry) -> bool) -> Vec<&'static str> {
        REGISTRY.iter().filter(|entry| chosen(entry)).map(|entry| entry.name).collect()
    }
}

impl std::ops::Deref for BackendKind {
    type Target = Entry;

    fn deref(&self) -> &Entry {
        self.0
    }
}

impl PartialEq for BackendKind {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for BackendKind {}

impl std::str::FromStr for BackendKind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::all().find(|backend| backend.name.eq_ignore_ascii_case(text.trim()));
        // A plugin's entry is kept until the process ends, so that it can be copied like the others.
        let plugin = || Source::of(text).map(|source| Self(Box::leak(Box::new(source.entry()))));
        found
            .or_else(plugin)
            .ok_or_else(|| format!("unknown backend {text:?}; choose from {}", Self::choices()))
    }
}

impl std::fmt::Display for BackendKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(self.name)
    }
}

impl std::fmt::Debug for BackendKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(self.name)
    }
}

impl serde::Serialize for BackendKind {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name)
    }
}
