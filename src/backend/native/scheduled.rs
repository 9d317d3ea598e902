//! A backend made from collbench's own schedules and a transport.

use std::collections::HashMap;
use std::collections::hash_map::Entry as Slot;
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::backend::blocking::{self, Blocking, Detached, Library, Operation};
use crate::backend::device::{self, Memory};
use crate::backend::native::schedule::{Chooser, Schedule, ScheduleKind};
use crate::backend::native::transport::Transport;
use crate::backend::native::transport::socket::{Listener, Mesh, Protocol, Waiting};
use crate::backend::{Algorithm, Backend, Context, Entry};
use crate::model::{BackendInfo, Case, Collective, Error, Grouping, Layout, Pages, Result, lock};
use crate::sys::buffer::HostBuffer;

pub struct Scheduled<T> {
    transport: T,
    /// The transports of the other streams, each of which is connected for its first case.
    streams: HashMap<usize, Arc<Mutex<T>>>,
    connect: Box<dyn Fn() -> Result<T>>,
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

struct DetachedOperation<T: Transport> {
    /// It is taken only when this is dropped.
    operation: Option<ScheduledOperation>,
    transport: Arc<Mutex<T>>,
}

impl<T: Transport + Send + 'static> Scheduled<T> {
    /// `connect` makes another transport like the first.
    pub fn open(
        context: &Context,
        mut transport: T,
        connect: fn(&Context) -> Result<T>,
        chooser: Chooser,
        info: BackendInfo,
    ) -> Result<Box<dyn Backend>> {
        let place = context.place;
        // The barrier that aligns the ranks is not what `--algorithm` is about.
        let aligner = match chooser {
            Chooser::Forced(_) => Chooser::Forced(ScheduleKind::Dissemination),
            chooser => chooser,
        };
        let mut barrier =
            aligner.schedule(&Case::new(Collective::Barrier, place.world_size, 0), place.rank)?;
        let pages = context.tuning.pages;
        // A barrier has no data, and a transport must not keep the address of a buffer that is gone.
        let unused = transport.prepare(&mut barrier, pages)?;
        transport.release(unused);
        let (streams, own_context) = (HashMap::new(), context.clone());
        let connect = Box::new(move || connect(&own_context));
        let library =
            Self { transport, streams, connect, chooser, info, world_rank: place.rank, pages, barrier };
        Ok(Blocking::boxed(library, device::open(context)?, &context.progress))
    }

    fn schedule(&self, case: &Case) -> Result<(Schedule, Layout)> {
        let grouping = case.grouping;
        let (group, rank) = (grouping.group_of(self.world_rank), grouping.rank_in_group(self.world_rank));
        let mut schedule = self.chooser.schedule(case, rank)?;
        schedule.map_peers(|peer| grouping.world_rank(group, peer));
        if matches!(grouping, Grouping::Listed(_)) {
            // Gloo numbers its collectives, and ranks that sit one out would lose count. Messages have no number.
            schedule.collective = Collective::SendRecv;
        }
        Ok((schedule, case.layout(rank)))
    }
}

impl<T: Transport + Send + 'static> Library for Scheduled<T> {
    type Operation = ScheduledOperation;
    const HAS_STREAMS: bool = true;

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
        let (mut schedule, layout) = self.schedule(case)?;
        let buffer = self.transport.prepare(&mut schedule, self.pages)?;
        Ok(ScheduledOperation { schedule, buffer, layout })
    }

    fn prepare_detached(&mut self, case: &Case) -> Result<(Box<dyn Detached>, Algorithm)> {
        let (mut schedule, layout) = self.schedule(case)?;
        let transport = Arc::clone(match self.streams.entry(case.stream) {
            Slot::Occupied(slot) => slot.into_mut(),
            Slot::Vacant(slot) => slot.insert(Arc::new(Mutex::new((self.connect)()?))),
        });
        let buffer = lock(&transport).prepare(&mut schedule, self.pages)?;
        let algorithm = schedule.algorithm.clone();
        let operation = Some(ScheduledOperation { schedule, buffer, layout });
        Ok((Box::new(DetachedOperation { operation, transport }), algorithm))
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

impl<T: Transport> DetachedOperation<T> {
    const HELD: &str = "the operation is there until it is dropped";
}

impl<T: Transport> Operation for DetachedOperation<T> {
    fn memory(&mut self) -> &mut dyn Memory {
        self.operation.as_mut().expect(Self::HELD).memory()
    }

    fn layout(&self) -> Layout {
        self.operation.as_ref().expect(Self::HELD).layout()
    }
}

impl<T: Transport + Send> Detached for DetachedOperation<T> {
    fn call(&mut self) -> Result<()> {
        let ScheduledOperation { schedule, buffer, .. } = self.operation.as_mut().expect(Self::HELD);
        // A rank with no part in the call must not wait for the transport, which its lane may be using.
        if schedule.collective.is_point_to_point()
            && schedule.bytes == 0
            && schedule.sends.is_empty()
            && schedule.receives.is_empty()
        {
            return Ok(());
        }
        lock(&self.transport).run(schedule, buffer)
    }
}

impl<T: Transport> Drop for DetachedOperation<T> {
    fn drop(&mut self) {
        if let Some(operation) = self.operation.take() {
            lock(&self.transport).release(operation.buffer);
        }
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
