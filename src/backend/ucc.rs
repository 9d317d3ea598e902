//! The Unified Collective Communication library, bootstrapped over the control channel.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::blocking::{Blocking, Library, Operation};
use super::{Backend, Context, Entry};
use crate::backend::device::{self, Device, Memory};
use crate::model::{BackendInfo, Case, ClockKind, Collective, DType, DeviceKind, Error, Layout, Result};
use crate::sys::ucc::{Call, Installation, Ucc, divides_on_host};
use crate::sys::vendor;

pub static ENTRY: Entry = Entry {
    devices: &[DeviceKind::Cpu, DeviceKind::Cuda],
    variables: &["UCC_", "UCX_"],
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
    Installation::find().map(|installation| label(&installation))
}

fn label(installation: &Installation) -> String {
    let name = installation.name();
    installation.file.as_ref().map_or_else(|| name.clone(), |file| format!("{name} ({})", file.display()))
}

fn open(context: &Context) -> Result<Box<dyn Backend>> {
    let installation = Installation::find()?;
    let (label, implementation, file) =
        (label(&installation), installation.name(), installation.file.clone());
    // UCC's CUDA components adopt the GPU that is current when they start.
    let device = device::open(context.device, context.place);
    let control = Arc::clone(&context.control);
    let all_gather = Arc::new(move |bytes| control.all_gather(bytes));
    let ucc = Ucc::start(installation, context.place, all_gather, context.crowded)?;
    if context.device == DeviceKind::Cuda && !ucc.supports_cuda() {
        let also = device.err().map(|error| format!(" (also: {error})")).unwrap_or_default();
        return Err(Error::failure(format!(
            "{label} has no CUDA support here; use a UCC built for the installed CUDA, or --device cpu{also}"
        )));
    }
    let device = device?;
    let mut details = BTreeMap::new();
    for (key, file) in [("library", file), ("ucx", vendor::loaded_ucx())] {
        details.extend(file.map(|file| (key.to_owned(), file.display().to_string())));
    }
    if context.crowded {
        details.insert("yield".to_owned(), "between polls".to_owned());
    }
    let info = BackendInfo {
        name: "ucc".to_owned(),
        implementation,
        device: context.device,
        clock: ClockKind::Host,
        details,
        gpus: context.control.all_gather(device.gpu())?.into_iter().flatten().collect(),
    };
    Ok(Blocking::boxed(UccLibrary { ucc, device: Arc::clone(&device), info }, device, &context.progress))
}

struct UccLibrary {
    ucc: Ucc,
    device: Arc<dyn Device>,
    info: BackendInfo,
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

impl Library for UccLibrary {
    type Operation = Call;

    fn info(&self) -> BackendInfo {
        self.info.clone()
    }

    /// An estimate: UCC's reductions stage about one copy of the input.
    fn scratch_bytes(&self, case: &Case) -> usize {
        if case.collective.reduces() { case.bytes() as usize } else { 0 }
    }

    fn prepare(&mut self, case: &Case) -> Result<Call> {
        self.ucc.bind(case, &*self.device)
    }

    #[inline]
    fn call(&mut self, call: &mut Call) -> Result<()> {
        self.ucc.run(call)
    }

    #[inline]
    fn barrier(&mut self) -> Result<()> {
        self.ucc.barrier()
    }

    fn release(&mut self, call: Call) -> Result<()> {
        self.ucc.release(call)
    }

    fn close(self) -> Result<()> {
        self.ucc.finalize()
    }
}
