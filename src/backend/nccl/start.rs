//! Finds NCCL and a GPU, and joins the ranks.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::arena::Arena;
use super::calls::CallSequence;
use super::communicators::{Communicators, WORLD};
use super::log::{self, Log};
use super::resources::{Operation, Resources};
use super::streams::Streams;
use super::{ENTRY, NcclBackend, limits};
use crate::backend::align;
use crate::backend::device::cuda::{self, Matmuls};
use crate::backend::{Backend, Context, vendor};
use crate::io::console;
use crate::model::{BackendInfo, ClockKind, DeviceKind, Error, Lane, Result, Step};
use crate::sys::cuda::nccl::{Nccl, Version};
use crate::sys::cuda::{Buffer, CompareKernel, Gpu};

pub fn probe() -> Result<String> {
    let driver = cuda::driver()?;
    let Nccl { version, file, .. } = Nccl::load()?;
    Ok(format!(
        "NCCL {version} ({file}), CUDA {} driver, GPUs: {}",
        driver.cuda_version(),
        driver.gpu_count()
    ))
}

pub fn open(context: &Context) -> Result<Box<dyn Backend>> {
    let Context { place, tuning, .. } = context;
    let gpu = cuda::select(*place, tuning.gpus.clone())?;
    let nccl = Arc::new(Nccl::load()?);
    if let Some(register) = tuning.register.filter(|&register| nccl.version < Version::first_with(register)) {
        let (needed, version) = (Version::first_with(register), nccl.version);
        return Err(Error::failure(format!(
            "{register} registration needs NCCL {needed}, and this is {version}; drop --register, or set COLLBENCH_NCCL_LIB"
        )));
    }
    // An older one would also print its version on standard output, into a report.
    let log = (nccl.version >= Version::QUIET_LOG || log::is_wanted())
        .then(|| Log::of_this_process(tuning.hides_launches))
        .flatten();
    let streams = Streams::new(gpu)?;
    let compare = CompareKernel::new(gpu, streams.of(Lane::Main))?;
    let buffer = Buffer::zeroed(gpu, align::BUFFER_BYTES, streams.of(Lane::Main))?;
    let advise = |mut error: Error| {
        if place.local_size > 1 && gpu.driver.gpu_count() == 1 {
            error.message += &format!("; {}", limits::HIDDEN_GPUS);
        }
        error
    };
    let communicators = Communicators::join(context, nccl, gpu, advise)?;
    if place.rank == 0 && communicators.shares_a_gpu() {
        console::tell(format_args!("warning: {}", limits::SHARED_GPU));
    }
    if compare.is_none() {
        console::tell(format_args!("warning: rank {}: {}", place.rank, limits::NO_COMPARE_KERNEL));
    }
    let info = describe(context, gpu, &communicators)?;
    let calls = CallSequence::of_messages(align::rounds(place.rank, &communicators.hosts()), buffer.size());
    let resources = Resources {
        graphs: HashMap::new(),
        communicators,
        operations: Vec::new(),
        matmuls: Matmuls::default(),
        align: Operation { calls, channel: WORLD, case_bytes: 0, buffer },
        aggregate: tuning.aggregate.unwrap_or(1),
    };
    let arena = (tuning.cuda_graph || tuning.register.is_some()).then(Arena::default);
    let (context, warnings) = (context.clone(), BTreeSet::new());
    let mut backend =
        Box::new(NcclBackend { info, context, gpu, resources, arena, compare, streams, warnings, log });
    match backend.run_once(Step::Align, false) {
        Ok(()) => Ok(backend),
        Err(error) => {
            // Freeing memory waits for the GPU, which may never finish.
            std::mem::forget(backend);
            Err(advise(error))
        }
    }
}

fn describe(context: &Context, gpu: Gpu, communicators: &Communicators) -> Result<BackendInfo> {
    let nccl = &communicators.nccl;
    let details = [
        ("library", Some(nccl.file.clone())),
        ("nccl_version", Some(nccl.version.to_string())),
        ("cuda_driver_api", Some(gpu.driver.cuda_version())),
        ("driver_version", cuda::driver_release()),
        ("warning", communicators.shares_a_gpu().then(|| limits::SHARED_GPU.to_owned())),
    ];
    let known = details.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
    let mut info = BackendInfo {
        name: ENTRY.name.to_owned(),
        implementation: format!("NCCL {}", nccl.version),
        library: crate::model::Library { name: "NCCL".to_owned(), version: Some(nccl.version.to_string()) },
        device: DeviceKind::Cuda,
        clock: if context.tuning.blocking { ClockKind::Host } else { ClockKind::CudaEvent },
        details: BTreeMap::from_iter(known),
        gpus: communicators.members.iter().map(|member| member.gpu.clone()).collect(),
        path: Default::default(),
    };
    vendor::name_wrappers(context, &mut info, &nccl.wrappers)?;
    Ok(info)
}
