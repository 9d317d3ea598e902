//! NCCL, one process per GPU, timed by CUDA events.

mod arena;
mod batch;
mod calls;
mod communicators;
pub(super) mod limits;
pub(super) mod log;
mod queue;
mod resources;
mod start;
mod streams;
mod wait;

use std::collections::BTreeSet;
use std::ops::Range;

use arena::Arena;
use batch::Batched;
use calls::CallSequence;
use communicators::Channel;
use resources::{Operation, Resources};
use streams::Streams;

use super::{Backend, Context, Disclosure, Entry, Prepared, Switch, Tuning};
use crate::job::Needs;
use crate::model::{
    BackendInfo, Case, Collective, DType, DeviceKind, Kernel, KernelId, Lane, OperationId, Program, Register,
    Result, Side, Step,
};
use crate::sys::cuda::nccl::{Nccl, Version};
use crate::sys::cuda::{Buffer, CompareKernel, Gpu, Stream};

pub static ENTRY: Entry = Entry {
    devices: &[DeviceKind::Cuda],
    switches: &[Switch::CudaGraph, Switch::Register],
    variables: &["NCCL_", "CUDA_DEVICE_", "CUDA_VISIBLE_DEVICES", "CUDA_LAUNCH_BLOCKING", "LD_PRELOAD"],
    // NCCL places its threads near each GPU, within the CPUs that it is left.
    needs: Needs { unpinned: true, ..Needs::NONE },
    ..Entry::new("nccl", start::probe, start::open)
};

/// Room in the arena for an operation's tile and padding.
const ARENA_SLACK: usize = 128 << 10;

struct NcclBackend {
    info: BackendInfo,
    context: Context,
    gpu: Gpu,
    /// This field comes before the streams, which its cuBLAS handles use.
    resources: Resources,
    /// Without graphs or registration, each operation has an allocation of its own.
    arena: Option<Arena>,
    compare: Option<CompareKernel>,
    streams: Streams,
    warnings: BTreeSet<String>,
    log: Option<&'static log::Log>,
}

impl NcclBackend {
    fn nccl(&self) -> &Nccl {
        &self.resources.communicators.nccl
    }

    fn calls(&self, case: &Case) -> CallSequence {
        let rank = case.grouping.rank_in_group(self.context.place.rank);
        let Tuning { hypercube, premultiplied, .. } = self.context.tuning;
        match case.collective {
            Collective::AllGather if hypercube => CallSequence::hypercube(case, rank),
            _ => CallSequence::new(case, rank, self.nccl().version, self.arena.is_some())
                .premultiplied(premultiplied),
        }
    }

    fn unaligned_bytes(&self, case: &Case) -> usize {
        self.context.tuning.unalign.unwrap_or(0) * case.dtype.size()
    }

    fn most_on_any_rank(&self, bytes: usize) -> Result<usize> {
        Ok(self.context.control.all_gather(bytes)?.into_iter().fold(0, usize::max))
    }

    /// Finds zeroed memory for an operation, and registers it if that was asked for.
    fn allocate(&mut self, bytes: usize, channel: Channel) -> Result<Buffer> {
        let shared_bytes = if self.arena.is_some() { self.most_on_any_rank(bytes)? } else { bytes };
        let (stream, communicators) = (self.streams.of(Lane::Main), &mut self.resources.communicators);
        let Some(arena) = &mut self.arena else { return Buffer::zeroed(self.gpu, bytes, stream) };
        let [block, slot] = arena.take(shared_bytes, |size| communicators.nccl.allocate(self.gpu, size))?;
        if let Some(register) = self.context.tuning.register
            && !communicators.register(channel, &block, register)?
        {
            self.warnings.insert(limits::not_registered(register));
        } else if self.context.tuning.register == Some(Register::Symmetric)
            && communicators.nccl.version < Version::DECLINES_WINDOWS
        {
            self.warnings.insert(limits::UNCONFIRMED_WINDOW.to_owned());
        }
        slot.zero(stream)?;
        slot.part(0, bytes)
    }

    /// Finds a range of one side of an operation in its buffer.
    fn locate(
        &self,
        operation: OperationId,
        side: Side,
        range: Range<usize>,
    ) -> (&Buffer, Range<usize>, &Stream) {
        let Operation { calls, buffer, .. } = &self.resources.operations[operation];
        let start = calls.layout.side(side).start;
        (buffer, start + range.start..start + range.end, self.streams.of(Lane::Main))
    }

    fn run_once(&mut self, step: Step, as_graph: bool) -> Result<()> {
        let mut program = Program::default();
        program.push(Lane::Main, step);
        self.play(&program, 1, as_graph).map(drop)
    }

    fn play(&mut self, program: &Program, passes: usize, as_graphs: bool) -> Result<Vec<u64>> {
        let Self { context, gpu, resources, streams, .. } = self;
        gpu.make_current()?;
        let batched = Batched::new(program, &context.tuning, |each| resources.operations[each].case_bytes);
        let captured = if as_graphs {
            resources.capture(&batched.batches, streams.of(Lane::Main), context)
        } else {
            Ok(())
        };
        captured.and_then(|()| streams.play(&batched, passes, context, resources)).inspect_err(|_| {
            // An abort waits until no graph refers to the communicator.
            resources.graphs.clear();
            resources.communicators.abort(*gpu);
        })
    }
}

impl Backend for NcclBackend {
    fn info(&self) -> BackendInfo {
        self.info.clone()
    }

    fn declines(&self, case: &Case) -> Option<String> {
        let oldest = self.resources.communicators.members.iter().map(|member| member.compute_major).min()?;
        limits::declines(case, self.nccl().version, oldest)
    }

    fn scratch_bytes(&self, case: &Case) -> usize {
        let layout = case.layout(case.grouping.rank_in_group(self.context.place.rank));
        self.calls(case).bytes - layout.bytes()
            + self.unaligned_bytes(case)
            + if self.arena.is_some() { ARENA_SLACK } else { 0 }
    }

    fn reserve(&mut self, bytes: usize) -> Result<()> {
        let bytes = self.most_on_any_rank(bytes)?;
        if let Some(arena) = &mut self.arena {
            arena.expected_bytes = bytes;
        }
        Ok(())
    }

    fn has_streams(&self) -> bool {
        !self.context.tuning.blocking
    }

    fn free_device_bytes(&mut self) -> Result<Option<u64>> {
        self.gpu.free_bytes().map(Some)
    }

    fn prepare(&mut self, case: &Case, tile: &[u8]) -> Result<Prepared> {
        let channel = (case.grouping, case.stream);
        self.resources.communicators.form_groups(case)?;
        self.streams.open(Lane::of_stream(case.stream))?;
        // Some releases refuse even to copy float8, either at all or before Hopper.
        let as_bytes = case.dtype.is_float8() && !case.collective.reduces();
        let wire_dtype = as_bytes.then_some(DType::UInt8);
        let calls = self.calls(&Case { dtype: wire_dtype.unwrap_or(case.dtype), ..case.clone() });
        let operation = self.resources.operations.len();
        let algorithm = calls.algorithm.clone();
        let tile = &tile[..tile.len().min(calls.layout.input.len())];
        let (skipped, bytes) = (self.unaligned_bytes(case), calls.bytes + tile.len());
        let buffer = self.allocate(skipped + bytes, channel)?.part(skipped, bytes)?;
        buffer.write(calls.bytes, tile, self.streams.of(Lane::Main))?;
        self.resources.operations.push(Operation { calls, channel, case_bytes: case.bytes(), buffer });
        self.warnings.extend(limits::unaligned_shares(case));
        // NCCL connects ranks and loads kernels on first use, which must be neither timed nor captured.
        self.run_once(Step::Call { operation }, false)?;
        if let Some(calls) = self.context.tuning.aggregate {
            // NCCL chooses by a group's summed size, and so may need another algorithm's connections.
            let mut group = Program::default();
            (0..calls).for_each(|_| group.push(Lane::Main, Step::Call { operation }));
            self.play(&group, 1, false)?;
        }
        if self.context.tuning.cuda_graph {
            self.run_once(Step::Call { operation }, true)?;
        }
        Ok(Prepared {
            wire_dtype: wire_dtype.map(|dtype| dtype.to_string()),
            ..Prepared::new(operation, algorithm)
        })
    }

    fn prepare_kernel(&mut self, Kernel::Matmul(matmul): &Kernel) -> Result<KernelId> {
        let streams = [Lane::Main, Lane::Side].map(|lane| self.streams.of(lane));
        self.resources.matmuls.prepare(self.gpu, matmul, &streams)
    }

    fn write(&mut self, operation: OperationId, side: Side, offset: usize, bytes: &[u8]) -> Result<()> {
        let (buffer, range, stream) = self.locate(operation, side, offset..offset);
        buffer.write(range.start, bytes, stream)
    }

    fn read(&mut self, operation: OperationId, side: Side, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let (buffer, range, stream) = self.locate(operation, side, offset..offset);
        buffer.read(range.start, bytes, stream)
    }

    fn repeat(
        &mut self,
        operation: OperationId,
        side: Side,
        range: Range<usize>,
        period: usize,
    ) -> Result<bool> {
        let (buffer, range, stream) = self.locate(operation, side, range);
        buffer.repeat(range, period, stream)?;
        stream.synchronize().map(|()| true)
    }

    fn repeats(
        &mut self,
        operation: OperationId,
        side: Side,
        range: Range<usize>,
        period: usize,
    ) -> Result<bool> {
        let (buffer, range, stream) = self.locate(operation, side, range);
        self.compare.as_ref().map_or(Ok(false), |compare| compare.repeats(buffer, range, period, stream))
    }

    fn execute(&mut self, program: &Program, passes: usize) -> Result<Vec<u64>> {
        let has = |wanted: fn(&(Lane, Step)) -> bool| program.steps().iter().any(wanted);
        let overlaps =
            has(|(lane, _)| *lane != Lane::Main) && has(|(_, step)| matches!(step, Step::Call { .. }));
        if overlaps && std::env::var("CUDA_DEVICE_MAX_CONNECTIONS").is_ok_and(|count| count.trim() == "1") {
            self.warnings.insert(limits::ONE_CONNECTION.to_owned());
        }
        self.play(program, passes, self.context.tuning.cuda_graph)
    }

    fn launch_time(&self) -> Option<std::time::Duration> {
        self.streams.launch_time().filter(|_| !self.context.tuning.blocking)
    }

    fn disclosure(&self) -> Option<Disclosure> {
        Some(Disclosure { log: log::text(self.log, std::process::id()), settings: log::settings() })
    }

    fn take_warnings(&mut self) -> Result<Vec<String>> {
        if self.streams.take_expired_gates() > 0 {
            self.warnings.insert(limits::expired_gates());
        }
        Ok(std::mem::take(&mut self.warnings).into_iter().collect())
    }

    fn release(&mut self) -> Result<()> {
        self.resources.graphs.clear();
        self.resources.operations.clear();
        if let Some(arena) = &mut self.arena {
            arena.reset();
        }
        self.resources.matmuls.clear();
        Ok(())
    }

    fn close(mut self: Box<Self>) -> Result<()> {
        self.release()?;
        // No rank may close its connections while another still has data to receive.
        if let Err(error) = self.run_once(Step::Align, false) {
            std::mem::forget(self);
            return Err(error);
        }
        self.resources.communicators.destroy()
    }
}
