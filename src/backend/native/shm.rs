//! The reference for one host: shared memory, on the best schedule for the case.

use super::scheduled::Scheduled;
use crate::backend::native::schedule::{Algorithm, Chooser};
use crate::backend::native::transport::shm::SharedMemory;
use crate::backend::{Backend, Context, Entry, Switch};
use crate::model::{BackendInfo, Case, ClockKind, Collective, Error, Result};
use crate::sys::shared::SharedFile;

const IMPLEMENTATION: &str = concat!("collbench ", env!("CARGO_PKG_VERSION"), "'s shared-memory reference");

pub static ENTRY: Entry = Entry {
    algorithms: Algorithm::NAMES,
    switches: &[Switch::SharedBuffers],
    is_reference: true,
    declines: |case, _| Chooser::unreducible(case),
    ..Entry::new("shm", probe, open)
};

fn probe() -> Result<String> {
    let (_file, handle) = SharedFile::create(1)?;
    SharedFile::open(&handle)?.map().map(|_| IMPLEMENTATION.into())
}

fn open(context: &Context) -> Result<Box<dyn Backend>> {
    let Context { place, control, progress, crowded, tuning, .. } = context;
    if place.local_size != place.world_size {
        return Err(Error::failure(
            "shm needs all ranks on one host; across hosts, the reference is --backend tcp",
        ));
    }
    let rule = if tuning.shared_buffers { Algorithm::fastest } else { fastest_through_rings };
    let chooser = Chooser::forced_or(tuning.algorithm.as_deref(), rule)?;
    let transport = SharedMemory::connect(
        *place,
        control,
        progress,
        *crowded,
        tuning.shared_buffers,
        tuning.rewrites_inputs,
    )?;
    let buffers = if tuning.shared_buffers { "shared" } else { "private" };
    let details = [
        ("buffers", buffers),
        ("single_copy", transport.single_copy()),
        ("waiting", if *crowded { "yields" } else { "spins" }),
    ];
    let info = BackendInfo {
        name: ENTRY.name.to_owned(),
        implementation: format!("{IMPLEMENTATION}, {buffers} buffers"),
        device: context.device,
        clock: ClockKind::Host,
        details: details.map(|(key, value)| (key.into(), value.into())).into(),
        gpus: Vec::new(),
    };
    Scheduled::open(context, transport, chooser, info)
}

/// Two ranks move as many bytes in one exchange as in two halves, and pass over memory only once.
fn fastest_through_rings(case: &Case) -> Algorithm {
    match (case.collective, case.ranks) {
        (Collective::AllReduce, 2) => Algorithm::RecursiveDoubling,
        _ => Algorithm::fastest(case),
    }
}
