//! The MPI library that launched the job.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::blocking::{Blocking, Library, Operation};
use super::{Backend, Context, Entry};
use crate::backend::device::{self, Device, Memory};
use crate::job::Needs;
use crate::model::{
    BackendInfo, Case, ClockKind, Collective, DType, DeviceKind, Error, Layout, Place, ReduceOp, Result,
};
use crate::results::console;
use crate::sys::mpi::{Call, Handle, Installation, Mpi, needs_large_counts, uses_own_operator};
use crate::sys::vendor;

pub static ENTRY: Entry = Entry {
    devices: &[DeviceKind::Cpu, DeviceKind::Cuda],
    variables: &[
        "UCX_",
        "FI_",
        "MPIR_CVAR_",
        "I_MPI_",
        "MPICH_",
        "MV2_",
        "OMPI_MCA_btl",
        "OMPI_MCA_coll",
        "OMPI_MCA_pml",
        "OMPI_MCA_mtl",
        "OMPI_MCA_mpi_yield",
    ],
    needs: Needs { mpi_launcher: true, ..Needs::NONE },
    declines,
    ..Entry::new("mpi", probe, open)
};

fn declines(case: &Case, device: DeviceKind) -> Option<String> {
    let (op, dtype) = (case.reduction()?, case.dtype);
    if dtype.is_float8() {
        Some(format!("MPI cannot reduce {dtype}"))
    } else if uses_own_operator(dtype) && device == DeviceKind::Cuda {
        Some(format!("MPI has no {dtype} reduction, and collbench's operator needs host memory"))
    } else if uses_own_operator(dtype) && needs_large_counts(case) {
        Some(format!("collbench's MPI operator for {dtype} takes at most {} elements", i32::MAX))
    } else if op == ReduceOp::Avg && device == DeviceKind::Cuda {
        Some("MPI has no average, and collbench's division needs host memory".to_owned())
    } else {
        None
    }
}

fn probe() -> Result<String> {
    Installation::find().map(|installation| label(&installation))
}

fn label(installation: &Installation) -> String {
    let Installation { name, file, .. } = installation;
    file.as_ref().map_or_else(|| name.clone(), |file| format!("{name} ({})", file.display()))
}

fn open(context: &Context) -> Result<Box<dyn Backend>> {
    let earlier_ucx = vendor::loaded_ucx();
    let installation = Installation::find()?;
    let mut details = BTreeMap::from([("abi".to_owned(), installation.abi().to_owned())]);
    details.extend(installation.file.iter().map(|file| ("library".to_owned(), file.display().to_string())));
    if context.crowded {
        let setting =
            installation.yield_when_idle().unwrap_or_else(|| "unavailable in this library".to_owned());
        details.insert("yield".to_owned(), setting);
    }
    if let Some(ucx) = earlier_ucx {
        if context.place.rank == 0 && installation.links_ucx() && installation.abi() != "linked" {
            console::tell(format!(
                "{} runs on the UCX that was already loaded ({}); measure mpi alone to use its own",
                installation.name,
                ucx.display()
            ));
        }
        details.insert("preloaded_ucx".to_owned(), ucx.display().to_string());
    }
    if installation.has_int_handles() {
        start::<i32>(context, installation, details)
    } else {
        start::<isize>(context, installation, details)
    }
}

fn start<H: Handle>(
    context: &Context,
    installation: Installation,
    details: BTreeMap<String, String>,
) -> Result<Box<dyn Backend>> {
    let (label, implementation) = (label(&installation), installation.name.clone());
    // A CUDA-aware library adopts the GPU that is current when it starts.
    let device = device::open(context.device, context.place);
    let mpi = Mpi::<H>::start(installation)?;
    check_place(&label, (mpi.rank, mpi.size), context.place)?;
    if context.device == DeviceKind::Cuda && mpi.supports_cuda != Some(true) {
        let also = device.err().map(|error| format!(" (also: {error})")).unwrap_or_default();
        return Err(Error::failure(format!(
            "{label} does not report CUDA support; use a CUDA-aware MPI, or --device cpu{also}"
        )));
    }
    let device = device?;
    let mut miscompared = Vec::new();
    for &dtype in DType::ALL.iter().filter(|dtype| dtype.is_unsigned()) {
        miscompared.extend(mpi.compares_as_signed(dtype)?.then_some(dtype));
    }
    let info = BackendInfo {
        name: "mpi".to_owned(),
        implementation,
        device: context.device,
        clock: ClockKind::Host,
        details,
        gpus: context.control.all_gather(device.gpu())?.into_iter().flatten().collect(),
    };
    Ok(Blocking::boxed(
        MpiLibrary { mpi, device: Arc::clone(&device), info, miscompared },
        device,
        &context.progress,
    ))
}

/// A library under another MPI's launcher reports no error: each process becomes a job of one rank.
fn check_place(label: &str, (rank, size): (usize, usize), place: Place) -> Result<()> {
    if (rank, size) == (place.rank, place.world_size) {
        return Ok(());
    }
    Err(Error::failure(format!(
        "{label} makes this process rank {rank} of {size}, but it was launched as rank {} of {}; start the job \
         with that library's own mpirun, or name the launcher's library in COLLBENCH_MPI_LIB",
        place.rank, place.world_size
    )))
}

struct MpiLibrary<H> {
    mpi: Mpi<H>,
    device: Arc<dyn Device>,
    info: BackendInfo,
    /// The unsigned types whose min and max this library gets wrong.
    miscompared: Vec<DType>,
}

impl Operation for Call {
    fn memory(&mut self) -> &mut dyn Memory {
        &mut *self.buffers.memory
    }

    fn layout(&self) -> Layout {
        self.buffers.layout.clone()
    }

    fn algorithm(&self) -> String {
        self.algorithm.clone()
    }
}

impl<H: Handle> Library for MpiLibrary<H> {
    type Operation = Call;

    fn info(&self) -> BackendInfo {
        self.info.clone()
    }

    fn declines(&self, case: &Case) -> Option<String> {
        let (name, dtype) = (&self.info.implementation, case.dtype);
        let compares = matches!(case.reduction(), Some(ReduceOp::Min | ReduceOp::Max));
        if needs_large_counts(case) && !self.mpi.has_large_counts() {
            Some(format!("{name} has no large-count calls, so it takes at most {} elements", i32::MAX))
        } else if compares && self.miscompared.contains(&dtype) {
            Some(format!("{name} compares {dtype} values as signed, so its min and max are wrong"))
        } else {
            None
        }
    }

    /// An estimate: libraries commonly stage one copy of the input for these.
    fn scratch_bytes(&self, case: &Case) -> usize {
        let stages =
            case.collective.reduces() || (case.collective == Collective::AllToAll && case.in_place());
        if stages { case.bytes() as usize } else { 0 }
    }

    fn prepare(&mut self, case: &Case) -> Result<Call> {
        self.mpi.bind(case, &*self.device)
    }

    #[inline]
    fn call(&mut self, call: &mut Call) -> Result<()> {
        self.mpi.run(call)
    }

    #[inline]
    fn barrier(&mut self) -> Result<()> {
        self.mpi.barrier()
    }

    fn close(self) -> Result<()> {
        self.mpi.finalize()
    }
}
