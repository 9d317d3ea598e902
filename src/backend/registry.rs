//! The list of backends.

use super::python::plugin::{FORMS, PluginSource};
use super::{Entry, mpi, native, nccl, python, ucc};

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
    pub fn source(self) -> Option<PluginSource<'static>> {
        PluginSource::of(self.name)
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
        let plugin = || PluginSource::of(text).map(|source| Self(Box::leak(Box::new(source.entry()))));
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
