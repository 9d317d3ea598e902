//! Flags over config file over defaults, checked as far as is possible before the job forms.

use std::path::Path;
use std::time::Duration;

use serde_json::{Map, Value, json};

use super::cases::Selection;
use super::file::ConfigFile;
use super::{Limit, List, Plan, PlannedCase, Settings};
use crate::backend::device::cuda::gpu_count;
use crate::backend::{BackendKind, Tuning};
use crate::measure::{Length, Method};
use crate::model::{
    Buffers, Case, Collective, DeviceKind, Error, Matmul, MatmulType, Mode, Result, Size, Timing,
};

/// Raw times are held in memory and in the report.
const MOST_SAMPLED_ITERATIONS: u64 = 1_000_000;

pub struct Resolved {
    /// The merged settings, for those that need no resolving.
    pub settings: Settings,
    pub ranks: Option<usize>,
    pub backends: Vec<(BackendKind, DeviceKind)>,
    pub method: Method,
    pub timeout: Duration,
    pub limits: Vec<Limit>,
    /// Choices made for the user, which rank 0 announces.
    pub notes: Vec<String>,
    tuning: Tuning,
    selection: Selection,
}

impl Resolved {
    pub fn new(flags: Settings, config: Option<&Path>) -> Result<Self> {
        let file = config.map(ConfigFile::load).transpose()?.unwrap_or_default();
        let settings = flags.over(file.settings);
        let mut notes = Vec::new();
        let selection = Selection::new(&settings, &file.sizes)?;
        let method = method(&settings, &mut notes)?;
        let backends = backends(&settings, &mut notes)?;
        let on_cpu = backends.iter().find(|(_, device)| *device == DeviceKind::Cpu);
        if let Some((backend, _)) = on_cpu.filter(|_| method.matmul.dtype != MatmulType::Float32) {
            let dtype = method.matmul.dtype;
            return Err(Error::usage(format!(
                "--mm-dtype {dtype} needs a GPU, and {backend} runs on the CPU"
            )));
        }
        Ok(Self {
            tuning: tuning(&settings, &method, &backends)?,
            timeout: settings.timeout.unwrap_or(Duration::from_secs(60)),
            ranks: file.ranks,
            limits: file.limits,
            settings,
            backends,
            method,
            notes,
            selection,
        })
    }

    pub fn has_several_results(&self) -> bool {
        self.backends.len() > 1 || (self.method.communicates() && self.selection.is_several())
    }

    pub fn plan(&self, world_size: usize) -> Result<Plan> {
        if let Some(delay) = self.method.delay.filter(|delay| delay.rank >= world_size) {
            let rank = delay.rank;
            return Err(Error::usage(format!(
                "--inject-delay names rank {rank}, but there are {world_size} ranks"
            )));
        }
        let cases = if self.method.communicates() {
            self.selection.cases(world_size)?
        } else {
            // Between matmuls, the ranks only meet at barriers.
            let barrier = Collective::Barrier;
            vec![PlannedCase { case: Case::new(barrier, world_size, 0), size: Size::of(barrier, 0) }]
        };
        Ok(Plan {
            backends: self.backends.clone(),
            tuning: self.tuning.clone(),
            method: self.method.clone(),
            cases,
        })
    }

    /// Every setting that can change a figure. Ranks must agree on it, and the report keeps it.
    pub fn describe(&self) -> Map<String, Value> {
        let (method, selection) = (&self.method, &self.selection);
        let time = |duration| humantime::format_duration(duration).to_string();
        let sizes = selection.sizes.iter().map(|(collective, sizes)| {
            (collective.to_string(), sizes.iter().map(|size| size.bytes).collect::<Value>())
        });
        let has_splits = selection.sizes.iter().any(|(collective, _)| *collective == Collective::AllToAllV);
        let (iterations, duration) = match method.length {
            Length::Iterations(iterations) => (Some(iterations), None),
            Length::Duration { total, .. } => (None, Some(time(total))),
        };
        let (backends, devices): (Vec<_>, Vec<_>) = self.backends.iter().copied().unzip();
        let entries = [
            ("backend", json!(backends)),
            ("device", json!(devices)),
            ("collective", selection.sizes.iter().map(|(collective, _)| collective.name()).collect()),
            ("size", Value::Object(sizes.collect())),
            ("dtype", json!(selection.dtypes)),
            ("op", json!(selection.ops)),
            ("root", if let List::Of(roots) = &selection.roots { json!(roots) } else { json!("all") }),
            ("placement", json!(selection.placements)),
            ("group", json!(selection.grouping.to_string())),
            ("splits", json!(has_splits.then(|| selection.shares.label()))),
            ("src_ranks", json!(selection.sources)),
            ("dst_ranks", json!(selection.destinations)),
            ("iters", json!(iterations)),
            ("duration", json!(duration)),
            ("warmup", json!(method.warmup)),
            ("timing", json!(method.timing)),
            ("buffers", json!(method.buffers)),
            ("validate", json!(method.validate)),
            ("mode", json!(method.mode)),
            ("num_compute", json!(method.computes().then_some(method.num_compute))),
            ("mm_dim", json!(method.computes().then_some(method.matmul.m))),
            ("mm_dtype", json!(method.computes().then_some(method.matmul.dtype))),
            ("algorithm", json!(self.tuning.algorithm)),
            ("shared_buffers", json!(self.tuning.shared_buffers)),
            ("cuda_graph", json!(self.tuning.cuda_graph)),
            (
                "inject_delay",
                json!(method.delay.map(|delay| format!("{}:{}", delay.rank, time(delay.duration)))),
            ),
            ("samples", json!(method.keep_samples)),
            ("timeout", json!(time(self.timeout))),
            ("limits", json!(self.limits)),
        ];
        entries.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
    }
}

fn method(settings: &Settings, notes: &mut Vec<String>) -> Result<Method> {
    let asks_for_matmuls = settings.num_compute.or(settings.mm_dim).is_some() || settings.mm_dtype.is_some();
    let mut mode = settings.mode.unwrap_or(if asks_for_matmuls { Mode::CommsCompute } else { Mode::Comms });
    let mut timing = settings.timing.unwrap_or(Timing::Isolated);
    match (settings.blocking, mode) {
        (Some(false), Mode::CommsCompute) => {
            mode = Mode::Overlap;
            notes.push("--z 0 runs the collective during the matmuls, so this is --mode overlap".to_owned());
        }
        (Some(false), _) => timing = Timing::Pipelined,
        _ => {}
    }
    let length = match (settings.duration, settings.interval) {
        (Some(total), interval) => {
            let tenth = (total / 10).clamp(Duration::from_secs(1), Duration::from_secs(60));
            Length::Duration { total, interval: interval.unwrap_or(tenth) }
        }
        (None, _) => Length::Iterations(settings.iters.unwrap_or(100)),
    };
    let keep_samples = settings.samples.unwrap_or(false);
    if keep_samples
        && !matches!((timing, length), (Timing::Isolated, Length::Iterations(..=MOST_SAMPLED_ITERATIONS)))
    {
        return Err(Error::usage(format!(
            "--samples needs isolated timing and --iters up to {MOST_SAMPLED_ITERATIONS}, not --duration"
        )));
    }
    Ok(Method {
        mode,
        timing,
        buffers: settings.buffers.unwrap_or(Buffers::Hot),
        length,
        warmup: settings.warmup.unwrap_or(5),
        matmul: Matmul::square(
            settings.mm_dim.unwrap_or(1000),
            settings.mm_dtype.unwrap_or(MatmulType::Float32),
        ),
        num_compute: settings.num_compute.unwrap_or(100),
        delay: settings.inject_delay,
        validate: settings.validate.unwrap_or(true),
        keep_samples,
    })
}

/// What `auto` means here, and a note that says so. A GPU that is present but unusable is an error.
pub fn automatic_backend(device: Option<DeviceKind>) -> Result<(BackendKind, String)> {
    let (device, reason) = match device {
        Some(DeviceKind::Cpu) => (DeviceKind::Cpu, "--device is cpu"),
        Some(DeviceKind::Cuda) => (DeviceKind::Cuda, "--device is cuda"),
        None if gpu_count()? > 0 => (DeviceKind::Cuda, "this host has a GPU"),
        None => (DeviceKind::Cpu, "no GPU was found"),
    };
    let backend =
        BackendKind::all().find(|backend| backend.devices[0] == device).expect("each device has a backend");
    Ok((backend, format!("backend auto chose {backend}, because {reason}")))
}

/// The device asked for, if the backend has it, or else the backend's default.
pub fn device_for(backend: BackendKind, wanted: Option<DeviceKind>) -> Result<DeviceKind> {
    backend.device(wanted)
}

/// One rank per GPU where a backend uses them, else 2.
pub fn default_ranks(backends: &[(BackendKind, DeviceKind)]) -> usize {
    let on_gpu = backends.iter().any(|(_, device)| *device == DeviceKind::Cuda);
    // A GPU that cannot be used is reported when its backend opens.
    if on_gpu { gpu_count().unwrap_or(0).max(1) } else { 2 }
}

fn backends(settings: &Settings, notes: &mut Vec<String>) -> Result<Vec<(BackendKind, DeviceKind)>> {
    let names = match &settings.backend {
        None => vec!["auto".to_owned()],
        Some(List::Of(names)) => names.clone(),
        Some(List::All) => {
            return Err(Error::usage("name the backends; `collbench doctor` shows which work here"));
        }
    };
    let mut backends = Vec::new();
    for name in names {
        let backend = if name.eq_ignore_ascii_case("auto") {
            let (backend, note) = automatic_backend(settings.device)?;
            notes.push(note);
            backend
        } else {
            name.parse().map_err(Error::usage)?
        };
        let device = device_for(backend, settings.device)?;
        if !backends.contains(&(backend, device)) {
            backends.push((backend, device));
        }
    }
    Ok(backends)
}

/// A setting that no chosen backend would act on is refused, not ignored.
fn tuning(settings: &Settings, method: &Method, backends: &[(BackendKind, DeviceKind)]) -> Result<Tuning> {
    let switch = |flag: &str, value: Option<bool>, owner: &str| match value {
        Some(true) if !backends.iter().any(|(backend, _)| backend.name == owner) => {
            Err(Error::usage(format!("{flag} applies only to --backend {owner}")))
        }
        value => Ok(value.unwrap_or(false)),
    };
    if let Some(name) = &settings.algorithm {
        let lists = backends.iter().map(|(backend, _)| backend.algorithms);
        let choosers: Vec<_> = lists.filter(|names| !names.is_empty()).collect();
        if choosers.is_empty() {
            return Err(Error::usage("--algorithm applies only to --backend tcp and shm"));
        }
        if let Some(names) = choosers.iter().find(|names| !names.contains(&name.as_str())) {
            return Err(Error::usage(format!(
                "unknown algorithm {name:?}; choose from {}",
                names.join(", ")
            )));
        }
    }
    Ok(Tuning {
        algorithm: settings.algorithm.clone(),
        cuda_graph: switch("--cuda-graph", settings.cuda_graph, "nccl")?,
        shared_buffers: switch("--shared-buffers", settings.shared_buffers, "shm")?,
        rewrites_inputs: (method.buffers, method.timing) == (Buffers::Fresh, Timing::Isolated),
        ..Tuning::default()
    })
}
