//! The Unified Collective Communication library, bootstrapped over the control channel.

use std::sync::Arc;

use super::blocking::{self, Blocking, Library};
use super::device::{self, Device};
use super::{Algorithm, Backend, Context, Entry, Switch, mpi, vendor};
use crate::model::{BackendInfo, Case, Collective, DType, DeviceKind, Result};
use crate::sys::ucc::{Installation, Requests, Ucc, divides_on_host};
use crate::sys::vendor::{BoundCase, loaded_ucx};

pub static ENTRY: Entry = Entry {
    devices: &[DeviceKind::Cpu, DeviceKind::Cuda],
    switches: &[Switch::Pages],
    variables: &["LD_PRELOAD", "UCC_", "UCX_"],
    declines,
    ..Entry::new("ucc", probe, open)
};

fn declines(case: &Case, device: DeviceKind) -> Option<String> {
    let (reduces, on_host) = (case.collective.reduces(), device == DeviceKind::Cpu);
    let reason = if reduces && case.dtype.is_float8() {
        "UCC cannot reduce the float8 types"
    } else if reduces && on_host && case.dtype == DType::Float16 {
        "UCC reports success for a float16 reduction in host memory without performing it"
    } else if divides_on_host(case) && !on_host {
        "UCC does not offer this average, and collbench's division needs host memory"
    } else if case.collective == Collective::Broadcast && !case.in_place() && !on_host {
        "UCC broadcasts in place, and collbench's copy needs host memory"
    } else if case.collective == Collective::AllToAll && case.in_place() {
        "UCC has no in-place all_to_all"
    } else if case.pairs().iter().any(|(from, to)| from == to) {
        "UCC cannot send from a rank to itself"
    } else {
        return None;
    };
    Some(reason.to_owned())
}

fn probe() -> Result<String> {
    find().map(|found| vendor::label(&found.name(), found.file.as_deref()))
}

fn find() -> Result<Installation> {
    let (earlier_ucx, ucc, mpi) = (loaded_ucx(), ENTRY.name, mpi::ENTRY.name);
    Installation::find().map_err(|error| match earlier_ucx {
        Some(ucx) if error.to_string().contains("undefined symbol") => error.context(format!(
            "UCC clashes with the UCX that MPI already loaded ({}); measure {ucc} and {mpi} in separate \
             launches, or list {ucc} first so that both use UCC's UCX. The search said",
            ucx.display()
        )),
        _ => error,
    })
}

fn open(context: &Context) -> Result<Box<dyn Backend>> {
    let installation = find()?;
    let (name, file) = (installation.name(), installation.file.clone());
    let wrappers = installation.wrappers();
    let device = device::open(context);
    let control = Arc::clone(&context.control);
    let all_gather = Arc::new(move |bytes| control.all_gather(bytes));
    let ucc = Ucc::start(installation, context.place, all_gather, context.crowded)?;
    let label = vendor::label(&name, file.as_deref());
    let obstacle = format!("{label} has no CUDA support here; use a UCC built for the installed CUDA");
    let device = vendor::usable_device(context, device, (!ucc.supports_cuda()).then_some(obstacle))?;
    let mut details = Vec::from_iter(context.crowded.then(|| ("yield", "between polls".to_owned())));
    for (key, file) in [("library", file), ("ucx", loaded_ucx())] {
        details.extend(file.map(|file| (key, file.display().to_string())));
    }
    let mut info = blocking::info(&ENTRY, context, Some(&*device), &name, details)?;
    vendor::name_wrappers(context, &mut info, &wrappers)?;
    Ok(Blocking::boxed(UccLibrary { ucc, device: Arc::clone(&device), info }, device, &context.progress))
}

struct UccLibrary {
    ucc: Ucc,
    device: Arc<dyn Device>,
    info: BackendInfo,
}

impl Library for UccLibrary {
    type Operation = BoundCase<Requests>;

    fn info(&self) -> BackendInfo {
        self.info.clone()
    }

    fn declines(&self, case: &Case) -> Option<String> {
        let is_too_old = case.collective.is_point_to_point() && !self.ucc.has_active_sets();
        is_too_old.then(|| "messages between two ranks need UCC 1.1 or later".to_owned())
    }

    /// This is an estimate: UCC's reductions stage about one copy of the input.
    fn scratch_bytes(&self, case: &Case) -> usize {
        if case.collective.reduces() { case.bytes() as usize } else { 0 }
    }

    fn prepare(&mut self, case: &Case) -> Result<Self::Operation> {
        self.ucc.bind(case, &*self.device)
    }

    fn algorithm(&self, case: &Case, _: &Self::Operation) -> Algorithm {
        use Collective::*;
        let name = match case.collective {
            Broadcast if !case.in_place() => {
                return Algorithm::composed("UCC bcast, then a copy at the root");
            }
            Scatter => return Algorithm::composed("UCC scatterv with equal counts"),
            SendRecv | PingPong | Incast | Multicast | Stream => {
                return Algorithm::composed("one two-rank UCC bcast for each message");
            }
            Broadcast => "bcast".to_owned(),
            AllReduce | AllGather | AllToAll | AllToAllV => case.collective.name().replace('_', ""),
            Reduce | ReduceScatter | Gather | Barrier => case.collective.to_string(),
        };
        if divides_on_host(case) {
            Algorithm::composed(format!("UCC {name} (sum), then a division"))
        } else {
            Algorithm::single(format!("UCC {name}"))
        }
    }

    #[inline]
    fn call(&mut self, operation: &mut Self::Operation) -> Result<()> {
        self.ucc.run(operation)
    }

    #[inline]
    fn barrier(&mut self) -> Result<()> {
        self.ucc.barrier()
    }

    fn release(&mut self, operation: Self::Operation) -> Result<()> {
        self.ucc.release(operation)
    }

    fn close(self) -> Result<()> {
        self.ucc.finalize()
    }
}
