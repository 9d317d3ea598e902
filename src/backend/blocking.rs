//! A backend made from a library whose calls return when they are done, timed by the host clock.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::marks::Marks;
use super::{Algorithm, Backend, Context, Entry, Prepared, Spot};
use crate::backend::device::{Device, Memory, Multiplier};
use crate::model::{
    BackendInfo, Case, ClockKind, Error, Kernel, KernelId, Lane, Layout, OperationId, Player, Program,
    Progress, Result, Side, Step, lock,
};

/// A collective bound to its buffers.
pub trait Operation {
    fn memory(&mut self) -> &mut dyn Memory;
    /// Usually [`Case::layout`], unless the library has its own in-place convention.
    fn layout(&self) -> Layout;
}

/// An operation of a stream other than the first, which a thread of its own can call.
pub trait Detached: Operation + Send {
    /// See [`Library::call`].
    fn call(&mut self) -> Result<()>;
}

/// A library is only ever called from the main thread.
pub trait Library {
    type Operation: Operation;
    /// Whether it implements [`Library::prepare_detached`].
    const HAS_STREAMS: bool = false;

    fn info(&self) -> BackendInfo;

    fn declines(&self, _case: &Case) -> Option<String> {
        None
    }

    fn scratch_bytes(&self, _case: &Case) -> usize {
        0
    }

    fn prepare(&mut self, case: &Case) -> Result<Self::Operation>;

    fn prepare_detached(&mut self, _case: &Case) -> Result<(Box<dyn Detached>, Algorithm)> {
        Err(Error::failure("this library has one stream"))
    }

    fn algorithm(&self, _case: &Case, _operation: &Self::Operation) -> Algorithm {
        Algorithm::default()
    }

    /// See [`Prepared::warnings`].
    fn warnings(&self, _case: &Case) -> Vec<String> {
        Vec::new()
    }

    /// The timed call. It must not allocate, and must leave an out-of-place input unchanged.
    fn call(&mut self, operation: &mut Self::Operation) -> Result<()>;
    /// Waits for every rank of the world.
    fn barrier(&mut self) -> Result<()>;

    fn release(&mut self, _operation: Self::Operation) -> Result<()> {
        Ok(())
    }

    fn close(self) -> Result<()>;
}

/// Describes a blocking backend for the report. All ranks call this together.
pub fn info<'a>(
    entry: &Entry,
    context: &Context,
    device: Option<&dyn Device>,
    implementation: &str,
    details: impl IntoIterator<Item = (&'a str, String)>,
) -> Result<BackendInfo> {
    let gpus = device.and_then(Device::gpu).map(|gpu| context.control.all_gather(gpu));
    Ok(BackendInfo {
        name: entry.name.to_owned(),
        implementation: implementation.to_owned(),
        library: crate::model::Library::from_banner(implementation),
        device: context.device,
        clock: ClockKind::Host,
        details: details.into_iter().map(|(key, value)| (key.to_owned(), value)).collect(),
        gpus: gpus.transpose()?.unwrap_or_default(),
        path: Default::default(),
    })
}

/// The main lane refills and checks a detached operation, at times when its own lane is idle.
type Shared = Arc<Mutex<Box<dyn Detached>>>;

enum Held<O> {
    Own(O),
    Shared(Shared),
}

impl<O: Operation> Held<O> {
    fn with<R>(&mut self, access: impl FnOnce(&mut dyn Operation) -> R) -> R {
        match self {
            Self::Own(operation) => access(operation),
            Self::Shared(shared) => access(&mut **lock(shared)),
        }
    }

    /// `access` gets the memory, and where the side starts in it.
    fn side<R>(&mut self, side: Side, access: impl FnOnce(&mut dyn Memory, usize) -> R) -> R {
        self.with(|operation| {
            let start = operation.layout().side(side).start;
            access(operation.memory(), start)
        })
    }

    fn place_marker(&mut self, spot: &Spot) -> Result<()> {
        self.side(spot.side, |memory, start| memory.write(start + spot.offset, &spot.marker))
    }
}

fn call_shared(shared: &Shared) -> Result<()> {
    lock(shared).call()
}

pub struct Blocking<L: Library> {
    library: L,
    device: Arc<dyn Device>,
    progress: Arc<Progress>,
    /// Each operation has the tile that refills its input.
    operations: Vec<(Held<L::Operation>, Vec<u8>)>,
    multipliers: Vec<Box<dyn Multiplier>>,
}

impl<L: Library + 'static> Blocking<L> {
    pub fn boxed(library: L, device: Arc<dyn Device>, progress: &Arc<Progress>) -> Box<dyn Backend> {
        let progress = Arc::clone(progress);
        Box::new(Self { library, device, progress, operations: Vec::new(), multipliers: Vec::new() })
    }
}

impl<L: Library> Backend for Blocking<L> {
    fn info(&self) -> BackendInfo {
        self.library.info()
    }

    fn declines(&self, case: &Case) -> Option<String> {
        self.library.declines(case)
    }

    fn scratch_bytes(&self, case: &Case) -> usize {
        self.library.scratch_bytes(case)
    }

    fn has_streams(&self) -> bool {
        L::HAS_STREAMS
    }

    fn free_device_bytes(&mut self) -> Result<Option<u64>> {
        self.device.free_bytes()
    }

    fn prepare(&mut self, case: &Case, tile: &[u8]) -> Result<Prepared> {
        let (operation, algorithm) = if L::HAS_STREAMS && case.stream > 0 {
            let (operation, algorithm) = self.library.prepare_detached(case)?;
            (Held::Shared(Arc::new(Mutex::new(operation))), algorithm)
        } else {
            let operation = self.library.prepare(case)?;
            let algorithm = self.library.algorithm(case, &operation);
            (Held::Own(operation), algorithm)
        };
        self.operations.push((operation, tile.to_vec()));
        Ok(Prepared {
            warnings: self.library.warnings(case),
            ..Prepared::new(self.operations.len() - 1, algorithm)
        })
    }

    fn prepare_kernel(&mut self, Kernel::Matmul(matmul): &Kernel) -> Result<KernelId> {
        self.multipliers.push(self.device.multiplier(matmul)?);
        Ok(self.multipliers.len() - 1)
    }

    fn write(&mut self, operation: OperationId, side: Side, offset: usize, bytes: &[u8]) -> Result<()> {
        self.operations[operation].0.side(side, |memory, start| memory.write(start + offset, bytes))
    }

    fn read(&mut self, operation: OperationId, side: Side, offset: usize, bytes: &mut [u8]) -> Result<()> {
        self.operations[operation].0.side(side, |memory, start| memory.read(start + offset, bytes))
    }

    fn repeat(
        &mut self,
        operation: OperationId,
        side: Side,
        range: Range<usize>,
        period: usize,
    ) -> Result<bool> {
        let (operation, _) = &mut self.operations[operation];
        operation.side(side, |memory, start| memory.repeat(start + range.start..start + range.end, period))
    }

    fn repeats(
        &mut self,
        operation: OperationId,
        side: Side,
        range: Range<usize>,
        period: usize,
    ) -> Result<bool> {
        let (operation, _) = &mut self.operations[operation];
        operation.side(side, |memory, start| memory.repeats(start + range.start..start + range.end, period))
    }

    fn execute(&mut self, program: &Program, passes: usize) -> Result<Vec<u64>> {
        self.execute_checked(program, passes, &[])
    }

    fn execute_checked(&mut self, program: &Program, passes: usize, spots: &[Spot]) -> Result<Vec<u64>> {
        spots.iter().try_for_each(|spot| self.operations[spot.operation].0.place_marker(spot))?;
        let (main_steps, marks) = (program.only(Lane::Main), Marks::new(program, passes));
        let others = Lane::ALL[1..].iter().map(|&lane| (lane, program.only(lane)));
        let others = Vec::from_iter(others.filter(|(_, steps)| !steps.steps().is_empty()));
        let shared = Vec::from_iter(self.operations.iter().map(|(operation, _)| match operation {
            Held::Own(_) => None,
            Held::Shared(shared) => Some(Arc::clone(shared)),
        }));
        let (marks_ref, progress) = (&marks, &*self.progress);
        // The side lane has the kernels if there is one, and otherwise the main lane.
        let mut multipliers = Some(&mut self.multipliers[..]);
        let mut local = |has_kernels: bool, shared| {
            let multipliers = multipliers.take_if(|_| has_kernels).unwrap_or_default();
            LocalLane { marks: marks_ref, progress, multipliers, shared }
        };
        let (library, operations) = (&mut self.library, &mut self.operations);
        std::thread::scope(|scope| {
            let helpers = Vec::from_iter(others.iter().map(|(lane, steps)| {
                let mut player = local(*lane == Lane::Side, &shared[..]);
                scope.spawn(move || marks_ref.abandon_on_error(steps.play(passes, &mut player)))
            }));
            let mut main = MainLane { library, operations, spots, local: local(true, &[]) };
            let main_result = marks.abandon_on_error(main_steps.play(passes, &mut main));
            let panicked = |_| Err(Error::failure("a lane's thread panicked"));
            helpers
                .into_iter()
                .fold(main_result, |first, helper| first.and(helper.join().unwrap_or_else(panicked)))
        })?;
        marks.into_times()
    }

    fn release(&mut self) -> Result<()> {
        self.multipliers.clear();
        self.operations.drain(..).try_for_each(|(operation, _)| match operation {
            Held::Own(operation) => self.library.release(operation),
            Held::Shared(_) => Ok(()),
        })
    }

    fn close(mut self: Box<Self>) -> Result<()> {
        self.release()?;
        self.library.close()
    }
}

/// The steps that need no library.
struct LocalLane<'a> {
    marks: &'a Marks,
    progress: &'a Progress,
    multipliers: &'a mut [Box<dyn Multiplier>],
    /// The index is the operation. The main lane has none.
    shared: &'a [Option<Shared>],
}

impl Player for LocalLane<'_> {
    #[inline]
    fn perform(&mut self, _: Lane, step: Step) -> Result<()> {
        match step {
            Step::Mark { slot } => self.marks.mark(slot),
            Step::Await { slot } => self.marks.wait_for(slot),
            Step::Delay { nanoseconds } => {
                self.marks.spin(nanoseconds);
                self.progress.tick();
            }
            Step::Call { operation } => {
                self.progress.tick();
                let shared = self.shared.get(operation).and_then(Option::as_ref);
                call_shared(shared.ok_or_else(|| Error::failure("the call belongs to the main lane"))?)?;
            }
            Step::Compute { kernel: matmul, count } if matmul < self.multipliers.len() => {
                self.multipliers[matmul].multiply(count, self.progress)?;
            }
            _ => return Err(Error::failure(format!("{step:?} cannot run on this lane"))),
        }
        Ok(())
    }
}

struct MainLane<'a, L: Library> {
    library: &'a mut L,
    operations: &'a mut [(Held<L::Operation>, Vec<u8>)],
    spots: &'a [Spot],
    local: LocalLane<'a>,
}

impl<L: Library> Player for MainLane<'_, L> {
    #[inline]
    fn perform(&mut self, lane: Lane, step: Step) -> Result<()> {
        match step {
            Step::Call { operation } => {
                self.local.progress.enter_calls(1);
                match &mut self.operations[operation].0 {
                    Held::Own(operation) => self.library.call(operation),
                    Held::Shared(shared) => call_shared(shared),
                }
            }
            Step::Align => {
                self.local.progress.enter_calls(1);
                self.library.barrier()
            }
            Step::Refill { operation: number, .. } => {
                let (operation, tile) = &mut self.operations[number];
                operation.with(|operation| {
                    let input = operation.layout().input;
                    operation.memory().fill(input, tile)
                })?;
                let spot = self.spots.binary_search_by_key(&number, |spot| spot.operation);
                spot.map_or(Ok(()), |index| operation.place_marker(&self.spots[index]))
            }
            _ => self.local.perform(lane, step),
        }
    }

    fn end_pass(&mut self) -> Result<()> {
        self.spots.iter().try_for_each(|spot| {
            let (operation, _) = &mut self.operations[spot.operation];
            operation.side(spot.side, |memory, start| {
                spot.check(|bytes| memory.read(start + spot.offset, bytes))
            })?;
            operation.place_marker(spot)
        })
    }
}
