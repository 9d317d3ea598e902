//! A backend made from collbench's own schedules and a transport.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::backend::blocking::{self, Blocking, Library, Operation};
use crate::backend::device::{self, Memory};
use crate::backend::native::schedule::{Chooser, Schedule, ScheduleKind};
use crate::backend::native::transport::Transport;
use crate::backend::native::transport::socket::{Listener, Mesh, Protocol, Waiting};
use crate::backend::{Algorithm, Backend, Context, Entry};
use crate::model::{BackendInfo, Case, Collective, Error, Layout, Pages, Result};
use crate::sys::buffer::HostBuffer;

pub struct Scheduled<T> {
    transport: T,
    chooser: Chooser,
    info: BackendInfo,
    world_rank: usize,
    pages: Pages,
    barrier: Schedule,
}

pub struct ScheduledOperation {
    schedule: Schedule,
    buffer: HostBuffer,
    layout: Layout,
}

impl<T: Transport + 'static> Scheduled<T> {
    pub fn open(
        context: &Context,
        mut transport: T,
        chooser: Chooser,
        info: BackendInfo,
    ) -> Result<Box<dyn Backend>> {
        let place = context.place;
        // The barrier that aligns the ranks is not what `--algorithm` is about.
        let aligner = match chooser {
            Chooser::Forced(_) => Chooser::Forced(ScheduleKind::Dissemination),
            chooser => chooser,
        };
        let barrier = aligner.schedule(&Case::new(Collective::Barrier, place.world_size, 0), place.rank)?;
        let pages = context.tuning.pages;
        transport.prepare(&barrier, pages)?;
        let library = Self { transport, chooser, info, world_rank: place.rank, pages, barrier };
        Ok(Blocking::boxed(library, device::open(context)?, &context.progress))
    }
}

impl<T: Transport> Library for Scheduled<T> {
    type Operation = ScheduledOperation;

    fn info(&self) -> BackendInfo {
        self.info.clone()
    }

    fn declines(&self, case: &Case) -> Option<String> {
        self.chooser.declines(case)
    }

    fn scratch_bytes(&self, case: &Case) -> usize {
        self.chooser.scratch_bytes(case, case.grouping.rank_in_group(self.world_rank))
    }

    fn prepare(&mut self, case: &Case) -> Result<Self::Operation> {
        let grouping = case.grouping;
        let (group, rank) = (grouping.group_of(self.world_rank), grouping.rank_in_group(self.world_rank));
        let mut schedule = self.chooser.schedule(case, rank)?;
        schedule.map_peers(|peer| grouping.world_rank(group, peer));
        let buffer = self.transport.prepare(&schedule, self.pages)?;
        Ok(ScheduledOperation { schedule, buffer, layout: case.layout(rank) })
    }

    fn algorithm(&self, _: &Case, operation: &Self::Operation) -> Algorithm {
        operation.schedule.algorithm.clone()
    }

    #[inline]
    fn call(&mut self, operation: &mut Self::Operation) -> Result<()> {
        self.transport.run(&operation.schedule, &mut operation.buffer)
    }

    #[inline]
    fn barrier(&mut self) -> Result<()> {
        self.transport.run(&self.barrier, &mut [])
    }

    fn release(&mut self, operation: Self::Operation) -> Result<()> {
        self.transport.release(operation.buffer);
        Ok(())
    }

    fn close(self) -> Result<()> {
        Ok(())
    }
}

impl Operation for ScheduledOperation {
    fn memory(&mut self) -> &mut dyn Memory {
        &mut self.buffer
    }

    fn layout(&self) -> Layout {
        self.layout.clone()
    }
}

/// Connects every two ranks of the job over TCP.
pub fn connect_sockets(context: &Context, protocol: Protocol) -> Result<Mesh> {
    let Context { place, control, progress, .. } = context;
    let listener = Listener::bind(control.data_address()?, place.world_size)?;
    let records = control.all_gather(BASE64_STANDARD.encode(listener.record()))?;
    let records: Result<Vec<_>, _> = records.iter().map(|record| BASE64_STANDARD.decode(record)).collect();
    let records = records.map_err(|error| Error::failure(format!("a rank's address is damaged: {error}")))?;
    let sockets = listener.connect(place.rank, &records, context.timeout, progress)?;
    let waiting = Waiting { progress: progress.clone(), spins: !context.crowded, timeout: None };
    Ok(Mesh::new(place.rank, sockets, protocol, waiting))
}

pub fn socket_info(entry: &Entry, context: &Context, implementation: &str) -> Result<BackendInfo> {
    let address = context.control.data_address()?;
    let details = [
        ("transport", format!("TCP on {address}")),
        ("waiting", if context.crowded { "sleeps" } else { "spins" }.into()),
    ];
    blocking::info(entry, context, None, implementation, details)
}
