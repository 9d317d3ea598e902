//! A backend made from a library whose calls return when they are done, timed by the host clock.

use std::ops::Range;
use std::sync::Arc;

use super::timeline::Timeline;
use super::{Algorithm, Backend, Context, Entry, Prepared, Spot};
use crate::backend::device::{Device, Memory, Multiplier};
use crate::model::{
    BackendInfo, Case, ClockKind, Error, Kernel, KernelId, Lane, Layout, OperationId, Player, Program,
    Progress, Result, Side, Step,
};

/// A collective bound to its buffers.
pub trait Operation {
    fn memory(&mut self) -> &mut dyn Memory;
    /// Usually [`Case::layout`], unless the library has its own in-place convention.
    fn layout(&self) -> Layout;
}

/// A library is only ever called from the main thread.
pub trait Library {
    type Operation: Operation;

    fn info(&self) -> BackendInfo;

    fn declines(&self, _case: &Case) -> Option<String> {
        None
    }

    fn scratch_bytes(&self, _case: &Case) -> usize {
        0
    }

    fn prepare(&mut self, case: &Case) -> Result<Self::Operation>;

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
        device: context.device,
        clock: ClockKind::Host,
        details: details.into_iter().map(|(key, value)| (key.to_owned(), value)).collect(),
        gpus: gpus.transpose()?.unwrap_or_default(),
    })
}

pub struct Blocking<L: Library> {
    library: L,
    device: Arc<dyn Device>,
    progress: Arc<Progress>,
    /// Each operation has the tile that refills its input.
    operations: Vec<(L::Operation, Vec<u8>)>,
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

    fn free_device_bytes(&mut self) -> Result<Option<u64>> {
        self.device.free_bytes()
    }

    fn prepare(&mut self, case: &Case, tile: &[u8]) -> Result<Prepared> {
        let operation = self.library.prepare(case)?;
        let algorithm = self.library.algorithm(case, &operation);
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
        let (operation, _) = &mut self.operations[operation];
        let start = operation.layout().side(side).start;
        operation.memory().write(start + offset, bytes)
    }

    fn read(&mut self, operation: OperationId, side: Side, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let (operation, _) = &mut self.operations[operation];
        let start = operation.layout().side(side).start;
        operation.memory().read(start + offset, bytes)
    }

    fn repeat(
        &mut self,
        operation: OperationId,
        side: Side,
        range: Range<usize>,
        period: usize,
    ) -> Result<bool> {
        let (operation, _) = &mut self.operations[operation];
        let start = operation.layout().side(side).start;
        operation.memory().repeat(start + range.start..start + range.end, period)
    }

    fn repeats(
        &mut self,
        operation: OperationId,
        side: Side,
        range: Range<usize>,
        period: usize,
    ) -> Result<bool> {
        let (operation, _) = &mut self.operations[operation];
        let start = operation.layout().side(side).start;
        operation.memory().repeats(start + range.start..start + range.end, period)
    }

    fn execute(&mut self, program: &Program, passes: usize) -> Result<Vec<u64>> {
        self.execute_checked(program, passes, &[])
    }

    fn execute_checked(&mut self, program: &Program, passes: usize, spots: &[Spot]) -> Result<Vec<u64>> {
        spots.iter().try_for_each(|spot| place_marker(spot, &mut self.operations[spot.operation].0))?;
        let (main_steps, side_steps) = (program.only(Lane::Main), program.only(Lane::Side));
        let two_lanes = !side_steps.steps().is_empty();
        let timeline = Timeline::new(program, passes);
        let local = |multipliers| LocalLane { timeline: &timeline, progress: &self.progress, multipliers };
        let (library, operations) = (&mut self.library, &mut self.operations);
        if two_lanes {
            let mut side = local(&mut self.multipliers);
            let mut main = MainLane { library, operations, spots, local: local(&mut []) };
            std::thread::scope(|scope| {
                let helper = scope.spawn(|| timeline.abandon_on_error(side_steps.play(passes, &mut side)));
                let main_result = timeline.abandon_on_error(main_steps.play(passes, &mut main));
                let panicked = |_| Err(Error::failure("the matmul thread panicked"));
                main_result.and(helper.join().unwrap_or_else(panicked))
            })?;
        } else {
            main_steps.play(
                passes,
                &mut MainLane { library, operations, spots, local: local(&mut self.multipliers) },
            )?;
        }
        timeline.into_marks()
    }

    fn release(&mut self) -> Result<()> {
        self.multipliers.clear();
        self.operations.drain(..).try_for_each(|(operation, _)| self.library.release(operation))
    }

    fn close(mut self: Box<Self>) -> Result<()> {
        self.release()?;
        self.library.close()
    }
}

/// The steps that need no library.
struct LocalLane<'a> {
    timeline: &'a Timeline,
    progress: &'a Progress,
    multipliers: &'a mut [Box<dyn Multiplier>],
}

impl Player for LocalLane<'_> {
    #[inline]
    fn perform(&mut self, _: Lane, step: Step) -> Result<()> {
        match step {
            Step::Mark { slot } => self.timeline.mark(slot),
            Step::Await { slot } => self.timeline.wait_for(slot),
            Step::Delay { nanoseconds } => self.timeline.spin(nanoseconds),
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
    operations: &'a mut [(L::Operation, Vec<u8>)],
    spots: &'a [Spot],
    local: LocalLane<'a>,
}

impl<L: Library> Player for MainLane<'_, L> {
    #[inline]
    fn perform(&mut self, lane: Lane, step: Step) -> Result<()> {
        match step {
            Step::Call { operation } => {
                self.local.progress.enter_calls(1);
                self.library.call(&mut self.operations[operation].0)
            }
            Step::Align => {
                self.local.progress.enter_calls(1);
                self.library.barrier()
            }
            Step::Refill { operation: number, .. } => {
                let (operation, tile) = &mut self.operations[number];
                let input = operation.layout().input;
                operation.memory().fill(input, tile)?;
                let spot = self.spots.binary_search_by_key(&number, |spot| spot.operation);
                spot.map_or(Ok(()), |index| place_marker(&self.spots[index], operation))
            }
            _ => self.local.perform(lane, step),
        }
    }

    fn end_pass(&mut self) -> Result<()> {
        self.spots.iter().try_for_each(|spot| {
            let (operation, _) = &mut self.operations[spot.operation];
            let start = operation.layout().side(spot.side).start;
            spot.check(|bytes| operation.memory().read(start + spot.offset, bytes))?;
            place_marker(spot, operation)
        })
    }
}

fn place_marker(spot: &Spot, operation: &mut impl Operation) -> Result<()> {
    let start = operation.layout().side(spot.side).start;
    operation.memory().write(start + spot.offset, &spot.marker)
}
