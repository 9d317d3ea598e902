//! The MPI library that launched the job.

use std::collections::HashMap;
use std::sync::Arc;

use super::blocking::{self, Blocking, Library};
use super::device::{self, Device};
use super::{Algorithm, Backend, Context, Entry, Switch, vendor};
use crate::io::console;
use crate::job::Needs;
use crate::job::control::Control;
use crate::model::{BackendInfo, Case, Collective, DType, DeviceKind, Error, Place, ReduceOp, Result};
use crate::sys::mpi::{
    Abi, Calls, ExtensionType, Handle, Installation, Mpi, is_half_type, needs_large_counts,
};
use crate::sys::vendor::{BoundCase, loaded_ucx};

pub static ENTRY: Entry = Entry {
    devices: &[DeviceKind::Cpu, DeviceKind::Cuda],
    switches: &[Switch::Pages],
    variables: &[
        "LD_PRELOAD",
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
    } else if is_half_type(dtype) && device != DeviceKind::Cpu {
        Some(format!("standard MPI has no {dtype} reduction, and collbench's operator needs host memory"))
    } else if is_half_type(dtype) && needs_large_counts(case) {
        Some(format!("collbench's MPI operator for {dtype} takes at most {} elements", i32::MAX))
    } else if op == ReduceOp::Avg && device != DeviceKind::Cpu {
        Some("MPI has no average, and collbench's division needs host memory".to_owned())
    } else {
        None
    }
}

fn probe() -> Result<String> {
    Installation::find().map(|found| vendor::label(&found.name, found.file.as_deref()))
}

fn open(context: &Context) -> Result<Box<dyn Backend>> {
    let earlier_ucx = loaded_ucx();
    let installation = Installation::find()?;
    let mut details = vec![("abi", installation.abi().to_string())];
    details.extend(installation.file.iter().map(|file| ("library", file.display().to_string())));
    if context.crowded {
        let setting = installation.yield_when_idle();
        details.push(("yield", setting.unwrap_or_else(|| "unavailable in this library".to_owned())));
    }
    if let Some(ucx) = earlier_ucx.map(|file| file.display().to_string()) {
        if context.place.rank == 0 && installation.links_ucx() && installation.abi() != Abi::Linked {
            console::tell(format!(
                "{} runs on the UCX that was already loaded ({ucx}); measure {} alone to use its own",
                installation.name, ENTRY.name
            ));
        }
        details.push(("preloaded_ucx", ucx));
    }
    let start = if installation.has_int_handles() { start::<i32> } else { start::<isize> };
    start(context, installation, details)
}

fn start<H: Handle>(
    context: &Context,
    installation: Installation,
    details: Vec<(&str, String)>,
) -> Result<Box<dyn Backend>> {
    let (name, warnings) = (installation.name.clone(), installation.warnings.clone());
    let label = vendor::label(&name, installation.file.as_deref());
    let device = device::open(context);
    let mpi = Mpi::<H>::start(installation)?;
    check_place(&label, (mpi.rank, mpi.size), context.place)?;
    let obstacle = format!("{label} does not report CUDA support; use a CUDA-aware MPI");
    let device = vendor::usable_device(context, device, (!mpi.supports_cuda).then_some(obstacle))?;
    let mut miscompared = Vec::new();
    for &dtype in DType::ALL.iter().filter(|dtype| dtype.is_unsigned()) {
        miscompared.extend(mpi.compares_as_signed(dtype)?.then_some(dtype));
    }
    let mut info = blocking::info(&ENTRY, context, Some(&*device), &name, details)?;
    info.path.transport.clone_from(&mpi.transport);
    vendor::name_wrappers(context, &mut info, &mpi.wrappers)?;
    let library = MpiLibrary {
        mpi,
        device: Arc::clone(&device),
        control: Arc::clone(&context.control),
        info,
        miscompared,
        extensions: HashMap::new(),
        warnings,
    };
    Ok(Blocking::boxed(library, device, &context.progress))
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
    control: Arc<Control>,
    info: BackendInfo,
    /// The unsigned types whose min and max this library gets wrong.
    miscompared: Vec<DType>,
    /// The library's own type, if it has one, for each half-precision reduction that has been prepared.
    extensions: HashMap<(DType, ReduceOp), Option<ExtensionType<H>>>,
    /// These come from the search for the library, and concern every result.
    warnings: Vec<String>,
}

impl<H: Handle> MpiLibrary<H> {
    fn extension(&self, case: &Case) -> Option<ExtensionType<H>> {
        *self.extensions.get(&(case.dtype, case.reduction()?))?
    }

    fn uses_own_operator(&self, case: &Case) -> bool {
        case.collective.reduces() && is_half_type(case.dtype) && self.extension(case).is_none()
    }
}

impl<H: Handle> Library for MpiLibrary<H> {
    type Operation = BoundCase<Calls>;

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

    /// This is an estimate: libraries commonly stage one copy of the input for these.
    fn scratch_bytes(&self, case: &Case) -> usize {
        let stages =
            case.collective.reduces() || (case.collective == Collective::AllToAll && case.in_place());
        if stages { case.bytes() as usize } else { 0 }
    }

    fn prepare(&mut self, case: &Case) -> Result<Self::Operation> {
        // A rank that sits the call out knows only its type and operator, and must be asked too.
        let op = case.op;
        if is_half_type(case.dtype) && !self.extensions.contains_key(&(case.dtype, op)) {
            // Support can depend on the host's processor, and all ranks must pass the same type.
            let own = self.mpi.extension_type(case.dtype, op);
            let is_everywhere = !self.control.all_gather(own.is_some())?.contains(&false);
            self.extensions.insert((case.dtype, op), own.filter(|_| is_everywhere));
        }
        self.mpi.bind(case, self.extension(case), &*self.device)
    }

    fn algorithm(&self, case: &Case, operation: &Self::Operation) -> Algorithm {
        let additions = [
            (case.collective == Collective::Broadcast && !case.in_place(), ", then a copy at the root"),
            (self.uses_own_operator(case), " with collbench's own MPI_Op"),
            (case.reduction() == Some(ReduceOp::Avg), " (sum), then a division"),
        ];
        let added: String = additions.iter().filter_map(|&(applies, text)| applies.then_some(text)).collect();
        let of_type = self.extension(case).map(|own| format!(" of {}", own.name)).unwrap_or_default();
        let name = format!("{}{of_type}{added}", operation.functions());
        Algorithm { name: name.into(), composed: !added.is_empty() }
    }

    fn warnings(&self, case: &Case) -> Vec<String> {
        let own_operator = self.uses_own_operator(case).then(|| {
            format!(
                "this MPI has no working {} {} of its own, so collbench's MPI_Op stands in. A library may then \
                 choose a slower algorithm and skip its offloads, so this is not its speed for a built-in type",
                case.dtype, case.op
            )
        });
        self.warnings.iter().cloned().chain(own_operator).collect()
    }

    #[inline]
    fn call(&mut self, operation: &mut Self::Operation) -> Result<()> {
        self.mpi.run(operation)
    }

    #[inline]
    fn barrier(&mut self) -> Result<()> {
        self.mpi.barrier()
    }

    fn close(self) -> Result<()> {
        self.mpi.finalize()
    }
}
