//! The reference for one host: shared memory, on the best schedule for the case.

use super::scheduled::Scheduled;
use super::tcp;
use crate::backend::native::schedule::{Chooser, ScheduleKind};
use crate::backend::native::transport::shm::{SharedMemory, suggest_tcp};
use crate::backend::{Backend, Context, Entry, Switch, blocking};
use crate::model::{Case, Collective, Error, Pages, Result};
use crate::sys::shared::BufferLocator;

const IMPLEMENTATION: &str = concat!("collbench ", env!("CARGO_PKG_VERSION"), "'s shared-memory reference");

pub static ENTRY: Entry = Entry {
    algorithms: ScheduleKind::NAMES,
    switches: &[Switch::SharedBuffers, Switch::Pages],
    is_reference: true,
    declines: |case, _| Chooser::unreducible(case),
    ..Entry::new("shm", probe, open)
};

fn probe() -> Result<String> {
    BufferLocator::create(1, Pages::Normal).map(|_| IMPLEMENTATION.into()).map_err(suggest_tcp)
}

fn open(context: &Context) -> Result<Box<dyn Backend>> {
    let Context { place, crowded, tuning, .. } = context;
    if place.local_size != place.world_size {
        return Err(Error::failure(format!(
            "{} needs all ranks on one host; across hosts, the reference is --backend {}",
            ENTRY.name,
            tcp::ENTRY.name
        )));
    }
    let rule = if tuning.shared_buffers { ScheduleKind::fastest } else { fastest_through_rings };
    let chooser = Chooser::forced_or(tuning.algorithm.as_deref(), rule)?;
    let transport = SharedMemory::connect(context)?;
    let buffers = if tuning.shared_buffers { "shared" } else { "private" };
    let details = [
        ("buffers", buffers),
        ("single_copy", transport.single_copy()),
        ("waiting", if *crowded { "yields" } else { "spins" }),
    ];
    let implementation = format!("{IMPLEMENTATION}, {buffers} buffers");
    let details = details.map(|(key, value)| (key, value.to_owned()));
    let mut info = blocking::info(&ENTRY, context, None, &implementation, details)?;
    info.path.transport = Some(format!("shared memory, single copy: {}", transport.single_copy()));
    Scheduled::open(context, transport, SharedMemory::connect, chooser, info)
}

/// Two ranks move as many bytes in one exchange as in two halves, and pass over memory only once.
fn fastest_through_rings(case: &Case) -> ScheduleKind {
    match (case.collective, case.ranks) {
        (Collective::AllReduce, 2) => ScheduleKind::RecursiveDoubling,
        _ => ScheduleKind::fastest(case),
    }
}
