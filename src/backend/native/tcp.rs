//! The reference for a network: bare data over TCP, on the best schedule for the case.

use super::scheduled::{self, Scheduled};
use crate::backend::native::schedule::{Chooser, ScheduleKind};
use crate::backend::native::transport::socket::Protocol;
use crate::backend::{Backend, Context, Entry, Switch};
use crate::model::{Case, Collective, Result};

const IMPLEMENTATION: &str = concat!("collbench ", env!("CARGO_PKG_VERSION"), "'s TCP reference");
/// Below this the whole buffer stays in the cache, and slices only add rounds.
const SLICED_BYTES: usize = 16 << 20;

pub static ENTRY: Entry = Entry {
    algorithms: ScheduleKind::NAMES,
    switches: &[Switch::Pages],
    is_reference: true,
    declines: |case, _| Chooser::unreducible(case),
    sockets_only: true,
    ..Entry::new("tcp", || Ok(IMPLEMENTATION.into()), open)
};

fn open(context: &Context) -> Result<Box<dyn Backend>> {
    let is_one_host = context.place.local_size == context.place.world_size;
    let rule = match (is_one_host, context.crowded) {
        (false, _) => ScheduleKind::fastest_over_links,
        (true, false) => fastest_over_loopback,
        (true, true) => ScheduleKind::fastest,
    };
    let chooser = Chooser::forced_or(context.tuning.algorithm.as_deref(), rule)?;
    let connect = |context: &Context| scheduled::connect_sockets(context, Protocol::Eager);
    let mesh = connect(context)?;
    let info = scheduled::socket_info(&ENTRY, context, IMPLEMENTATION)?;
    Scheduled::open(context, mesh, connect, chooser, info)
}

/// Loopback is bound by copies, which slices speed up. A real link would stand idle between them.
fn fastest_over_loopback(case: &Case) -> ScheduleKind {
    match (case.collective, case.ranks) {
        (Collective::AllReduce, 2) if case.share_bytes() >= SLICED_BYTES => ScheduleKind::SlicedRing,
        _ => ScheduleKind::fastest(case),
    }
}
