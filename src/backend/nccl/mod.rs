//! NCCL, one process per GPU, timed by CUDA events.

mod calls;
mod communicators;
mod operation;
mod streams;

use std::collections::BTreeMap;
use std::sync::Arc;

use calls::CallSequence;
use communicators::Communicators;
use operation::Operation;
use streams::Streams;

use super::{Backend, Context, Entry, Prepared, Switch};
use crate::backend::device::cuda::{self, Matmuls};
use crate::job::Needs;
use crate::model::{
    BackendInfo, Case, ClockKind, Collective, DType, DeviceKind, Grouping, Kernel, KernelId, Lane,
    OperationId, Program, Result, Side, Step,
};
use crate::results::console;
use crate::sys::cuda::Gpu;
use crate::sys::cuda::nccl::{Nccl, Version};

pub static ENTRY: Entry = Entry {
    devices: &[DeviceKind::Cuda],
    switches: &[Switch::CudaGraph],
    variables: &["NCCL_", "CUDA_DEVICE_", "CUDA_VISIBLE_DEVICES", "CUDA_LAUNCH_BLOCKING"],
    // NCCL places its threads near each GPU, within the CPUs that it is left.
    needs: Needs { unpinned: true, ..Needs::NONE },
    ..Entry::new("nccl", probe, open)
};

const HOPPER: u32 = 9;
const SHARED_GPU: &str = "ranks take turns on one GPU, so the times say nothing about NCCL";

fn probe() -> Result<String> {
    let driver = cuda::driver()?;
    let Nccl { version, file, .. } = Nccl::load()?;
    Ok(format!(
        "NCCL {version} ({file}), CUDA {} driver, GPUs: {}",
        driver.cuda_version(),
        driver.gpu_count()
    ))
}

fn open(context: &Context) -> Result<Box<dyn Backend>> {
    let place = context.place;
    let gpu = cuda::select(cuda::driver()?, place)?;
    let nccl = Arc::new(Nccl::load()?);
    let streams = Streams::new(gpu)?;
    let barrier =
        CallSequence::new(&Case::new(Collective::Barrier, place.world_size, 0), place.rank, nccl.version);
    let align = Operation::new(barrier, Grouping::World, &[], gpu, streams.of(Lane::Main))?;
    let communicators = Communicators::join(context, &nccl, gpu)?;
    if place.rank == 0 && communicators.shares_a_gpu() {
        console::tell(format_args!("warning: {SHARED_GPU}"));
    }
    let resources = Resources { communicators, operations: Vec::new(), matmuls: Matmuls::default(), align };
    let mut backend = Box::new(NcclBackend { context: context.clone(), gpu, nccl, resources, streams });
    match backend.run_once(Step::Align) {
        Ok(()) => Ok(backend),
        Err(error) => {
            // Freeing memory waits for the GPU, which may never finish.
            std::mem::forget(backend);
            Err(error)
        }
    }
}

/// What the steps of a program act on.
struct Resources {
    communicators: Communicators,
    operations: Vec<Operation>,
    matmuls: Matmuls,
    /// The barrier that aligns the ranks.
    align: Operation,
}

struct NcclBackend {
    context: Context,
    gpu: Gpu,
    nccl: Arc<Nccl>,
    /// This field comes before the streams, which its cuBLAS handles use.
    resources: Resources,
    streams: Streams,
}

impl NcclBackend {
    fn calls(&self, case: &Case) -> CallSequence {
        CallSequence::new(case, case.grouping.rank_in_group(self.context.place.rank), self.nccl.version)
    }

    /// NCCL connects ranks and loads kernels on first use, which must be neither timed nor captured.
    fn run_once(&mut self, step: Step) -> Result<()> {
        let mut program = Program::default();
        program.push(Lane::Main, step);
        self.execute(&program, 1).map(drop)
    }
}

impl Backend for NcclBackend {
    fn info(&self) -> BackendInfo {
        let details = [
            ("library", Some(self.nccl.file.clone())),
            ("nccl_version", Some(self.nccl.version.to_string())),
            ("cuda_driver_api", Some(self.gpu.driver.cuda_version())),
            ("driver_version", cuda::driver_release()),
            ("warning", self.resources.communicators.shares_a_gpu().then(|| SHARED_GPU.to_owned())),
        ];
        let known = details.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
        BackendInfo {
            name: ENTRY.name.to_owned(),
            implementation: format!("NCCL {}", self.nccl.version),
            device: DeviceKind::Cuda,
            clock: ClockKind::CudaEvent,
            details: BTreeMap::from_iter(known),
            gpus: self.resources.communicators.members.iter().map(|member| member.gpu.clone()).collect(),
        }
    }

    fn declines(&self, case: &Case) -> Option<String> {
        let (version, dtype) = (self.nccl.version, case.dtype);
        let before_hopper =
            self.resources.communicators.members.iter().any(|member| member.compute_major < HOPPER);
        if !(dtype.is_float8() && case.collective.reduces()) {
            None
        } else if version < Version::FLOAT8 {
            Some(format!("reducing {dtype} needs NCCL {}, and this is {version}", Version::FLOAT8))
        } else if before_hopper {
            Some(format!("NCCL reduces {dtype} only on compute capability {HOPPER}.0 and later"))
        } else {
            None
        }
    }

    fn scratch_bytes(&self, case: &Case) -> usize {
        let calls = self.calls(case);
        calls.bytes - calls.layout.bytes()
    }

    fn free_device_bytes(&mut self) -> Result<Option<u64>> {
        self.gpu.free_bytes().map(Some)
    }

    fn prepare(&mut self, case: &Case, tile: &[u8]) -> Result<Prepared> {
        self.resources.communicators.form_groups(case)?;
        // Some releases refuse even to copy float8, either at all or before Hopper.
        let as_bytes = case.dtype.is_float8() && !case.collective.reduces();
        let wire_dtype = as_bytes.then_some(DType::UInt8);
        let calls = self.calls(&Case { dtype: wire_dtype.unwrap_or(case.dtype), ..case.clone() });
        let operation = self.resources.operations.len();
        let algorithm = calls.algorithm.clone();
        let stream = self.streams.of(Lane::Main);
        self.resources.operations.push(Operation::new(calls, case.grouping, tile, self.gpu, stream)?);
        self.run_once(Step::Call { operation })?;
        if self.context.tuning.cuda_graph {
            let (prepared, stream) = (&mut self.resources.operations[operation], self.streams.of(Lane::Main));
            prepared.graph = Some(stream.capture(|| prepared.call(&self.resources.communicators, stream))?);
            // The first replay uploads the graph.
            self.run_once(Step::Call { operation })?;
        }
        Ok(Prepared {
            wire_dtype: wire_dtype.map(|dtype| dtype.to_string()),
            ..Prepared::new(operation, algorithm)
        })
    }

    fn prepare_kernel(&mut self, Kernel::Matmul(matmul): &Kernel) -> Result<KernelId> {
        let streams = [Lane::Main, Lane::Side].map(|lane| self.streams.of(lane));
        self.resources.matmuls.prepare(self.gpu, matmul, &streams)
    }

    fn write(&mut self, operation: OperationId, side: Side, offset: usize, bytes: &[u8]) -> Result<()> {
        let Operation { calls, buffer, .. } = &self.resources.operations[operation];
        buffer.write(calls.layout.side(side).start + offset, bytes, self.streams.of(Lane::Main))
    }

    fn read(&mut self, operation: OperationId, side: Side, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let Operation { calls, buffer, .. } = &self.resources.operations[operation];
        buffer.read(calls.layout.side(side).start + offset, bytes, self.streams.of(Lane::Main))
    }

    fn execute(&mut self, program: &Program, passes: usize) -> Result<Vec<u64>> {
        self.gpu.make_current()?;
        self.streams.play(program, passes, &self.context, &self.resources).inspect_err(|_| {
            // An abort waits until no graph refers to the communicator.
            self.resources.operations.iter_mut().for_each(|operation| operation.graph = None);
            self.resources.communicators.abort(self.gpu);
        })
    }

    fn release(&mut self) -> Result<()> {
        self.resources.operations.clear();
        self.resources.matmuls.clear();
        Ok(())
    }

    fn close(mut self: Box<Self>) -> Result<()> {
        self.release()?;
        // No rank may close its connections while another still has data to receive.
        if let Err(error) = self.run_once(Step::Align) {
            std::mem::forget(self);
            return Err(error);
        }
        self.resources.communicators.destroy()
    }
}
