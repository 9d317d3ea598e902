//! PyTorch and XLA, each through one Python process per rank. The worker plays programs and reads
//! the clock itself, so the socket to it is never inside a measurement.

mod connection;
mod interpreter;
pub mod plugin;
mod process;
mod protocol;
mod support;
mod version;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;

use super::nccl::limits::{SHARED_GPU, unaligned_shares};
use super::{Backend, Context, Entry, Prepared, Spot, align, spot};
use crate::io::console;
use crate::job::Needs;
use crate::model::DeviceKind::{Cpu, Cuda};
use crate::model::{
    BackendInfo, Case, ClockKind, Collective, DeviceKind, Error, GpuInfo, Kernel, KernelId, Layout,
    MatmulType, OperationId, Program, Result, Side, grouped,
};
use crate::sys::environment;
use crate::sys::process::host_name;
use connection::Connection;
use plugin::{Plugin, PluginSource};
use protocol::{Joined, Limits, Meeting, Request, WorkerCase, WorkerSpot};
use version::Version;

/// libgloo's socket thread polls, and costs whole time slices on the rank's own core.
const LIBGLOO: Needs = Needs { library_threads: 1, ..Needs::NONE };

pub static XLA: Entry = Entry {
    devices: &[Cpu, Cuda],
    variables: &["XLA_FLAGS"],
    needs: LIBGLOO,
    declines: support::xla_declines,
    sockets_only: true,
    ..Entry::new("xla", || probe(&JAX, Cpu), |context| Worker::open(&JAX, context))
};

pub static TORCH_GLOO: Entry = Entry {
    variables: &["GLOO_"],
    needs: LIBGLOO,
    declines: support::torch_declines,
    sockets_only: true,
    ..Entry::new("torch-gloo", || probe(&TORCH, Cpu), |context| Worker::open(&TORCH, context))
};

pub static TORCH_NCCL: Entry = Entry {
    devices: &[Cuda],
    variables: &["TORCH_NCCL_"],
    needs: super::nccl::ENTRY.needs,
    declines: support::torch_declines,
    ..Entry::new("torch-nccl", || probe(&TORCH, Cuda), |context| Worker::open(&TORCH, context))
};

const PROBE_TIMEOUT: Duration = Duration::from_secs(60);

struct Framework {
    name: &'static str,
    /// What a report calls it, before the version.
    title: &'static str,
    package: &'static str,
    /// An older version is still tried, and is named as the likely cause if it fails.
    oldest: &'static str,
    /// The module of `collbench_worker/` that drives it.
    module: &'static str,
    pip_packages: &'static str,
    gpu_clock: ClockKind,
    /// Why one version cannot run a case that others can.
    declines: fn(&Version, &Case, DeviceKind) -> Option<String>,
    scratch_bytes: fn(&Case, &Layout) -> usize,
}

static TORCH: Framework = Framework {
    name: "PyTorch",
    title: "PyTorch",
    package: "torch",
    oldest: "2.3",
    module: "torch_framework",
    pip_packages: "torch numpy",
    gpu_clock: ClockKind::CudaEvent,
    declines: support::old_torch_declines,
    scratch_bytes: |case, layout| match case.collective {
        // These collectives pass through a temporary tensor.
        Collective::Reduce | Collective::AllGather | Collective::ReduceScatter | Collective::Gather => {
            layout.input.len().max(layout.output.len())
        }
        _ => 0,
    },
};

static JAX: Framework = Framework {
    name: "JAX",
    title: "XLA through JAX",
    package: "jax",
    oldest: "0.6.2",
    module: "xla_framework",
    pip_packages: "jax",
    gpu_clock: ClockKind::Host,
    declines: |_, _, _| None,
    // XLA needs a copy on the host, and a new array while the old one is still alive.
    scratch_bytes: |_, layout| 2 * layout.bytes(),
};

impl Framework {
    /// `problem` completes a sentence about the interpreter.
    fn unavailable(&self, problem: &str) -> Error {
        Error::failure(format!(
            "{} {problem}; run `pip install {}` in Python 3.10 or newer, and name that interpreter in \
             COLLBENCH_PYTHON if it is not the python3 on PATH",
            environment::python().display(),
            self.pip_packages,
        ))
    }
}

fn probe(framework: &'static Framework, device: DeviceKind) -> Result<String> {
    let (_, version) =
        Connection::start(framework, device, None, None, false, Arc::default(), PROBE_TIMEOUT)?;
    Ok(format!("{} {} in {}", framework.title, version.0, environment::python().display()))
}

struct Worker {
    framework: &'static Framework,
    connection: Connection,
    context: Context,
    info: BackendInfo,
    /// Those of all ranks, so that every rank skips the same cases.
    versions: Vec<Version>,
    limits: BTreeMap<Collective, Limits>,
    layouts: Vec<Layout>,
}

impl Worker {
    fn open(framework: &'static Framework, context: &Context) -> Result<Box<dyn Backend>> {
        let Context { name, place, device, timeout, ref control, ref progress, .. } = *context;
        let address = control.data_address()?;
        let (mut connection, version) = Connection::start(
            framework,
            device,
            Plugin::of(context),
            Some(address),
            context.tuning.hides_launches && framework.gpu_clock == ClockKind::CudaEvent,
            Arc::clone(progress),
            timeout,
        )?;
        let mut versions = control.all_gather(version)?;
        versions.sort_by(|one, other| one.0.cmp(&other.0));
        versions.dedup();
        let numbers: Vec<&str> = versions.iter().map(|version| version.0.as_str()).collect();
        let version = format!("{} {}", framework.title, numbers.join(" and "));
        let port =
            (place.rank == 0).then(|| connection.ask(&Request::ReservePort { address })).transpose()?;
        let leader = control.broadcast(port.map(|port| (address, port)))?;
        let hosts =
            Vec::from_iter(grouped(control.all_gather(host_name())?.into_iter().zip(0..)).into_values());
        let meeting = Meeting::new(place, address, leader, &align::rounds(place.rank, &hosts));
        let Joined { mut details, device, gpu, limits } = connection.ask(&Request::Join { meeting })?;
        let users_code = plugin::describe(&details);
        let loaded = control.all_gather([&users_code[..], &[device.to_string()]].concat().join(", "))?;
        if let Some(rank) = loaded.iter().position(|each| *each != loaded[0]) {
            return Err(Error::failure(format!(
                "rank 0 has {}, but rank {rank} has {}; give every host the same files and devices",
                loaded[0], loaded[rank]
            )));
        }
        let parts = users_code.iter().chain([&version]).chain(details.get("transport"));
        let implementation = Vec::from_iter(parts.map(String::as_str)).join(", ");
        details.insert("python".to_owned(), environment::python().display().to_string());
        let gpus: Vec<(String, Option<GpuInfo>)> = control.all_gather((host_name(), gpu))?;
        let mut places = gpus.iter().filter_map(|(host, gpu)| Some((host, gpu.as_ref()?.bus_id.as_ref()?)));
        if device == Cuda && !places.all_unique() {
            details.insert("warning".to_owned(), SHARED_GPU.to_owned());
            if place.rank == 0 {
                console::tell(format_args!("warning: {SHARED_GPU}"));
            }
        }
        let info = BackendInfo {
            name: name.to_owned(),
            implementation,
            library: crate::model::Library {
                name: framework.title.to_owned(),
                version: Some(numbers.join(" and ")),
            },
            device,
            clock: if device == Cpu { ClockKind::Host } else { framework.gpu_clock },
            details,
            gpus: gpus.into_iter().filter_map(|(_, gpu)| gpu).collect(),
            path: Default::default(),
        };
        Ok(Box::new(Self {
            framework,
            connection,
            context: context.clone(),
            info,
            versions,
            limits,
            layouts: Vec::new(),
        }))
    }

    fn layout(&self, case: &Case) -> Layout {
        case.layout(case.grouping.rank_in_group(self.context.place.rank))
    }
}

impl Backend for Worker {
    fn info(&self) -> BackendInfo {
        self.info.clone()
    }

    fn declines(&self, case: &Case) -> Option<String> {
        let of_version = |version| (self.framework.declines)(version, case, self.info.device);
        let of_file = || self.limits.get(&case.collective)?.declines(case, self.context.place.world_size);
        self.versions.iter().find_map(of_version).or_else(of_file)
    }

    fn scratch_bytes(&self, case: &Case) -> usize {
        (self.framework.scratch_bytes)(case, &self.layout(case))
    }

    fn has_streams(&self) -> bool {
        self.info.name == TORCH_GLOO.name
    }

    fn free_device_bytes(&mut self) -> Result<Option<u64>> {
        self.connection.ask(&Request::FreeDeviceBytes)
    }

    fn prepare(&mut self, case: &Case, tile: &[u8]) -> Result<Prepared> {
        let request = Request::Prepare { case: &WorkerCase::new(case, self.context.place) };
        let (algorithm, wire_dtype) = self.connection.ask_with(&request, tile)?;
        self.layouts.push(self.layout(case));
        let untried = (!matches!(self.info.device, Cpu | Cuda)).then(|| {
            format!(
                "collbench has never been tried on a device of this kind ({}), so check its figures",
                self.info.device
            )
        });
        let unaligned = unaligned_shares(case).filter(|_| self.info.device == Cuda);
        Ok(Prepared {
            wire_dtype,
            warnings: untried.into_iter().chain(unaligned).collect(),
            ..Prepared::new(self.layouts.len() - 1, algorithm)
        })
    }

    fn prepare_kernel(&mut self, Kernel::Matmul(shape): &Kernel) -> Result<KernelId> {
        if self.info.device == Cpu && shape.dtype != MatmulType::Float32 {
            return Err(Error::usage(format!("{} matmuls need a GPU; use float32", shape.dtype)));
        }
        self.connection.ask(&Request::PrepareMatmul { shape })
    }

    fn write(&mut self, operation: OperationId, side: Side, offset: usize, bytes: &[u8]) -> Result<()> {
        let start = self.layouts[operation].side(side).start + offset;
        self.connection.ask_with(&Request::Write { operation, start }, bytes)
    }

    fn read(&mut self, operation: OperationId, side: Side, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let start = self.layouts[operation].side(side).start + offset;
        self.connection.ask::<()>(&Request::Read { operation, start, length: bytes.len() })?;
        self.connection.receive(bytes)
    }

    fn repeat(
        &mut self,
        operation: OperationId,
        side: Side,
        range: Range<usize>,
        period: usize,
    ) -> Result<bool> {
        let start = self.layouts[operation].side(side).start + range.start;
        self.connection.ask(&Request::Repeat { operation, start, length: range.len(), period })
    }

    fn repeats(
        &mut self,
        operation: OperationId,
        side: Side,
        range: Range<usize>,
        period: usize,
    ) -> Result<bool> {
        let start = self.layouts[operation].side(side).start + range.start;
        self.connection.ask(&Request::Repeats { operation, start, length: range.len(), period })
    }

    fn execute(&mut self, program: &Program, passes: usize) -> Result<Vec<u64>> {
        self.connection.ask(&Request::Execute { program, passes, spots: &[] })
    }

    /// A user's code may well skip a call now and then, so its worker checks every pass.
    fn execute_checked(&mut self, program: &Program, passes: usize, spots: &[Spot]) -> Result<Vec<u64>> {
        if PluginSource::of(&self.info.name).is_none() {
            return spot::around_all_passes(self, program, passes, spots);
        }
        let placed = Vec::from_iter(spots.iter().map(|spot| WorkerSpot {
            operation: spot.operation,
            start: self.layouts[spot.operation].side(spot.side).start + spot.offset,
            marker: &spot.marker,
            each_call: spot.each_call,
        }));
        let mut marks: Vec<u64> =
            self.connection.ask(&Request::Execute { program, passes, spots: &placed })?;
        let found = marks.split_off(marks.len().saturating_sub(passes * spots.len()));
        for (spot, bits) in spots.iter().cycle().zip(found) {
            spot.check(|element| {
                element.copy_from_slice(&bits.to_le_bytes()[..element.len()]);
                Ok(())
            })?;
        }
        Ok(marks)
    }

    fn take_warnings(&mut self) -> Result<Vec<String>> {
        self.connection.ask(&Request::TakeWarnings)
    }

    fn disclosure(&self) -> Option<super::Disclosure> {
        let log = super::nccl::log::text(self.connection.log.as_ref(), self.connection.pid());
        // The worker's environment is out of reach, but NCCL logs each variable that it reads.
        let settings = crate::results::import::nccl_log::read(log.lines())?.settings;
        Some(super::Disclosure { log, settings })
    }

    fn worker_pid(&self) -> Option<u32> {
        Some(self.connection.pid())
    }

    fn release(&mut self) -> Result<()> {
        self.layouts.clear();
        self.connection.ask(&Request::Release)
    }

    fn close(mut self: Box<Self>) -> Result<()> {
        self.connection.ask::<()>(&Request::Close)?;
        // Rank 0's worker serves the others until they have all left.
        self.context.control.all_gather(()).map(drop)
    }
}
