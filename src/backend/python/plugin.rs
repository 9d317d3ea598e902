//! The backends that a user brings: `torch:NAME` and `python:FILE`.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;

use super::{Framework, LIBGLOO, TORCH, Worker, probe, support};
use crate::backend::{Context, Entry};
use crate::job::Needs;
use crate::model::DeviceKind::{self, Cpu, Cuda, Rocm, Xpu};
use crate::model::{ClockKind, Error, Result};

/// How these backends are written, for help and messages.
pub const FORMS: [&str; 2] = ["torch:NAME", "python:FILE"];

static PLUGGED_TORCH: Framework =
    Framework { module: "plugin_framework", gpu_clock: ClockKind::Host, declines: |_, _, _| None, ..TORCH };

/// Whose code a name stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PluginSource<'a> {
    /// A backend of `torch.distributed`.
    Torch(&'a str),
    File(&'a Path),
}

impl<'a> PluginSource<'a> {
    pub fn of(name: &'a str) -> Option<Self> {
        match name.trim().split_once(':')? {
            (_, "") => None,
            (kind, backend) if kind.eq_ignore_ascii_case("torch") => Some(Self::Torch(backend)),
            (kind, file) if kind.eq_ignore_ascii_case("python") => Some(Self::File(Path::new(file))),
            _ => None,
        }
    }

    /// PyTorch ignores the case of a backend's name.
    pub fn name(self) -> String {
        match self {
            Self::Torch(backend) => format!("torch:{}", backend.to_lowercase()),
            Self::File(file) => format!("python:{}", file.display()),
        }
    }

    /// Refuses a missing file before any rank has spent seconds on importing PyTorch.
    pub fn check(self) -> Result<()> {
        match self {
            Self::File(file) if !file.is_file() => Err(Error::usage(format!(
                "{} is not a file; python:FILE takes the path of a Python file, which every host must have",
                file.display()
            ))),
            _ => Ok(()),
        }
    }

    pub fn entry(self) -> Entry {
        let name = self.name().leak();
        Entry {
            // Only the worker can tell where other backends run, and the CPU stands in until it has.
            devices: match &*name {
                "torch:nccl" => &[Cuda, Rocm],
                "torch:xccl" => &[Xpu],
                _ => DeviceKind::ALL,
            },
            // Nothing is known of its threads, or of which cores are near its device.
            needs: Needs { unpinned: true, ..LIBGLOO },
            declines: if name == "torch:gloo" { support::torch_declines } else { support::plugin_declines },
            ..Entry::new(
                name,
                || probe(&TORCH, Cpu),
                |context| {
                    static STOCK_GLOO: Framework = Framework { declines: TORCH.declines, ..PLUGGED_TORCH };
                    let framework = if context.name == "torch:gloo" { &STOCK_GLOO } else { &PLUGGED_TORCH };
                    Worker::open(framework, context)
                },
            )
        }
    }
}

/// The settings that only plugins act on.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Loading {
    /// The modules that a plugin's worker imports first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub import: Vec<String>,
    /// Without `--device`, a plugin chooses its own.
    #[serde(skip)]
    pub device_was_named: bool,
}

/// What a worker needs to load one.
#[derive(Serialize)]
pub struct Plugin<'a> {
    backend: Option<&'a str>,
    file: Option<&'a Path>,
    imports: &'a [String],
    /// Absent unless the user named one.
    device: Option<DeviceKind>,
    environment: BTreeMap<&'a str, String>,
}

impl<'a> Plugin<'a> {
    pub fn of(Context { name, place, device, loading, .. }: &'a Context) -> Option<Self> {
        let (backend, file) = match PluginSource::of(name)? {
            PluginSource::Torch(backend) => (Some(backend), None),
            PluginSource::File(file) => (None, Some(file)),
        };
        // Code that was written for torchrun looks for these.
        let variables = [
            ("RANK", place.rank),
            ("WORLD_SIZE", place.world_size),
            ("LOCAL_RANK", place.local_rank),
            ("LOCAL_WORLD_SIZE", place.local_size),
        ];
        Some(Self {
            backend,
            file,
            imports: &loading.import,
            device: loading.device_was_named.then_some(*device),
            environment: variables.into_iter().map(|(name, value)| (name, value.to_string())).collect(),
        })
    }
}

/// The user's code that a worker runs, by its digests, from the details that it gave.
pub fn describe(details: &BTreeMap<String, String>) -> Vec<String> {
    let file = details.get("file").and_then(|file| Path::new(file).file_name()).zip(details.get("sha256"));
    let file = file.map(|(name, digest)| format!("{} (sha256 {digest:.12})", name.display()));
    file.into_iter()
        .chain(["imports", "modules"].iter().filter_map(|&key| details.get(key).cloned()))
        .collect()
}
