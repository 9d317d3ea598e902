//! NCCL's functions.

use std::ffi::c_char;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash, RandomState};

use super::driver::export;
use super::fabric::Fabric;
use super::gpu::{CONTEXT, Gpu, Group, Work};
use super::memory::overlap;
use super::number::{AVERAGE, Element};
use super::registration::{self, Kind as Registered};
use super::transfer::{Part, Transfer};
use super::{Outcome, on_gpu, require, setting, variable_is};

const TRANSFER_NS: u64 = 10_000;
const LOCALLY_REGISTERED_NS: u64 = 8_000;
const SYMMETRIC_NS: u64 = 6_000;
/// NCCL moves 16 bytes at a time only from addresses that allow it.
const UNALIGNED_NS: u64 = 30_000;
const LARGE_PART: usize = 4096;

/// The operator that multiplies by one, and then sums.
const PREMULTIPLIED: i32 = 100;

const INVALID_USAGE: i32 = 5;
const IN_PROGRESS: i32 = 7;

#[repr(C)]
#[derive(Default)]
pub struct UniqueId([u64; 16]);

#[derive(Clone, Copy, Hash, PartialEq)]
enum Kind {
    AllReduce { op: i32 },
    Reduce { op: i32, root: usize },
    ReduceScatter { op: i32 },
    Broadcast { root: usize },
    AllGather,
    Gather { root: usize },
    Scatter { root: usize },
    AllToAll,
}

use Kind::*;

pub fn version() -> usize {
    setting("NCCL_VERSION", 22809)
}

fn element(code: i32) -> Outcome<Element> {
    require(code < 10 || version() >= 22400, "this NCCL has no float8")?;
    require(code < 10 || setting("GENERATION", 9) >= 9, "float8 before Hopper")?;
    Element::from_code(code)
}

/// Whether a launch is captured is part of it: all ranks must agree.
fn signature(gpu: &mut Gpu, stream: usize, call: impl Hash) -> Outcome<u64> {
    let captured = gpu.streams.get(stream)?.capture.is_some();
    Ok(BuildHasherDefault::<DefaultHasher>::default().hash_one((captured, call)))
}

fn duration(fabric: &Fabric, transfer: &Transfer) -> u64 {
    let parts = || transfer.sends.iter().chain(&transfer.receives).filter(|part| part.bytes > 0);
    let registered =
        parts().map(|part| match fabric.registered.explicit(part.address).map(|each| &each.kind) {
            _ if part.bytes >= LARGE_PART && part.address % 16 != 0 => UNALIGNED_NS,
            Some(Registered::Symmetric) => SYMMETRIC_NS,
            Some(_) => LOCALLY_REGISTERED_NS,
            None => TRANSFER_NS,
        });
    registered.max().unwrap_or(TRANSFER_NS)
}

/// Launches a transfer, or adds it to the open group.
fn launch(gpu: &mut Gpu, mut transfer: Transfer, stream: usize, in_place: bool) -> Outcome {
    for part in transfer.sends.iter().chain(&transfer.receives) {
        part.within(&mut gpu.memory)?;
    }
    let clashes = |send: &Part| {
        transfer
            .receives
            .iter()
            .any(|receive| overlap((send.address, send.bytes), (receive.address, receive.bytes)))
    };
    require(
        in_place || !transfer.sends.iter().any(clashes),
        "the output overlaps the input, but not in place",
    )?;
    transfer.nanoseconds += duration(gpu.communicators.get(transfer.communicator)?, &transfer);
    let is_captured = gpu.streams.get(stream)?.capture.is_some();
    registration::on_launch(gpu, &mut transfer, is_captured)?;
    if gpu.group.depth == 0 {
        return gpu.enqueue(stream, Work::Transfer(transfer));
    }
    gpu.group.work.push(Work::Transfer(transfer));
    require(*gpu.group.stream.get_or_insert(stream) == stream, "a group mixes streams")
}

/// Every rank sends every rank a message, which is empty where no data flows.
fn collective(
    kind: Kind,
    [input, output]: [usize; 2],
    count: usize,
    dtype: i32,
    comm: usize,
    stream: usize,
) -> i32 {
    let function = match kind {
        AllReduce { .. } => "allreduce",
        AllGather => "allgather",
        ReduceScatter { .. } => "reducescatter",
        Reduce { .. } => "reduce",
        Broadcast { .. } => "broadcast",
        _ => "sendrecv",
    };
    let Some(choice) = super::algorithm::choose(function, version()) else { return INVALID_USAGE };
    on_gpu(|gpu| {
        let element = element(dtype)?;
        let fabric = gpu.communicators.get(comm)?;
        let (rank, ranks, share) = (fabric.rank, fabric.links.len(), count * element.size());
        let bytes = |from, to| match kind {
            Reduce { root, .. } | Gather { root } if to != root => 0,
            Broadcast { root } | Scatter { root } if from != root => 0,
            _ => share,
        };
        let input_step =
            if matches!(kind, ReduceScatter { .. } | Scatter { .. } | AllToAll) { share } else { 0 };
        let output_step = if matches!(kind, AllGather | Gather { .. } | AllToAll) { share } else { 0 };
        let send = |peer| Part { peer, address: input + peer * input_step, bytes: bytes(rank, peer) };
        let receive = |peer| Part { peer, address: output + peer * output_step, bytes: bytes(peer, rank) };
        let reduction = match kind {
            AllReduce { op } | Reduce { op, .. } | ReduceScatter { op } => {
                Some((element, op % PREMULTIPLIED))
            }
            _ => None,
        };
        if let Some((_, op)) = reduction {
            require((0..=AVERAGE).contains(&op), "an unknown operator")?;
            require(ranks > 1 || op != AVERAGE || dtype < 10, "one rank cannot average float8")?;
        }
        require(!choice.forces_ll128, "LL128 is forced, on GPUs that do not support it")?;
        let is_recent = matches!(kind, AllToAll | Gather { .. } | Scatter { .. });
        require(!is_recent || version() >= 22800, "this NCCL has no such function")?;
        require(input.is_multiple_of(element.size()) && output.is_multiple_of(element.size()), "misaligned")?;
        let in_place = kind != AllToAll && send(rank).address == receive(rank).address;
        // With registered memory, a rank finds its peers' buffers by the offsets of its own.
        let offset = |address| fabric.registered.explicit(address).map(|each| address - each.range.start);
        let offsets = if in_place { [offset(input.min(output)); 2] } else { [input, output].map(offset) };
        let tree_levels = if matches!(kind, AllReduce { .. }) { (rank + 1).ilog2() } else { 0 };
        let transfer = Transfer {
            communicator: comm,
            signature: signature(gpu, stream, (kind, count, dtype, offsets))?,
            nanoseconds: if kind == (AllReduce { op: PREMULTIPLIED }) { 1000 } else { 0 }
                + u64::from(tree_levels) * setting("TREE_HOP_NS", 0) as u64
                + if choice.is_tree { setting("SLOW_TREE_NS", 0) as u64 } else { 0 },
            sends: (0..ranks).map(send).collect(),
            receives: (0..ranks).map(receive).collect(),
            reduction,
            ..Transfer::default()
        };
        if rank == 0 && std::env::var("NCCL_DEBUG_SUBSYS").is_ok_and(|names| names.contains("TUNING")) {
            let protocol = if share < LARGE_PART { "LL" } else { "SIMPLE" };
            let line =
                format!("a:1:1 [0] NCCL INFO {function}: {share} Bytes -> Algo RING proto {protocol}\n");
            std::fs::write(std::env::var("NCCL_DEBUG_FILE").unwrap(), line).unwrap();
        }
        launch(gpu, transfer, stream, in_place)
    })
}

fn message(
    is_send: bool,
    address: usize,
    count: usize,
    dtype: i32,
    peer: i32,
    comm: usize,
    stream: usize,
) -> i32 {
    on_gpu(|gpu| {
        let part = Part { peer: peer as usize, address, bytes: count * element(dtype)?.size() };
        require(part.peer < gpu.communicators.get(comm)?.links.len(), "a peer outside the communicator")?;
        let first =
            Transfer { communicator: comm, signature: signature(gpu, stream, dtype)?, ..Transfer::default() };
        require(gpu.group.depth > 0, "a message outside a group")?;
        let (transfer, group_stream) =
            (gpu.group.messages.get_or_insert(first), gpu.group.stream.get_or_insert(stream));
        require((transfer.communicator, *group_stream) == (comm, stream), "a group mixes streams")?;
        if is_send { &mut transfer.sends } else { &mut transfer.receives }.push(part);
        Ok(())
    })
}

fn free(gpu: &mut Gpu, comm: usize) -> Outcome {
    let uses = |work: &Work| matches!(work, Work::Transfer(transfer) if transfer.communicator == comm);
    require(!gpu.graphs.0.values().flatten().any(uses), "NCCL would wait for ever for a graph to be freed")?;
    gpu.communicators.take(comm).map(drop)
}

#[unsafe(no_mangle)]
pub extern "C" fn ncclGetErrorString(status: i32) -> *const c_char {
    match status {
        2 => c"the double's system error".as_ptr(),
        6 => c"the double's remote error".as_ptr(),
        _ => c"the double's usage error".as_ptr(),
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn ncclGetLastError(_comm: usize) -> *const c_char {
    c"".as_ptr()
}

export! {
    fn ncclGetVersion(code: &mut i32) {
        *code = version() as i32;
        0
    }
    fn ncclGetUniqueId(id: &mut UniqueId) {
        id.0 = std::array::from_fn(|index| RandomState::new().hash_one(index));
        0
    }
    fn ncclCommInitRank(comm: &mut usize, ranks: i32, id: UniqueId, rank: i32) {
        if variable_is("NCCL_COMM_BLOCKING", "0") {
            return IN_PROGRESS;
        }
        if setting("PLUGIN_SETS_PROTO", 0) == 1 && rank == ranks - 1 {
            // SAFETY: a real network plugin does the same, while the rank's other threads only wait.
            unsafe { std::env::set_var("NCCL_PROTO", "simple") };
        }
        if let Some(lines) = std::env::var("CUDA_DOUBLE_NCCL_SAYS").ok().filter(|_| variable_is("NCCL_DEBUG", "INFO")) {
            let (host, pid) = (std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap(), std::process::id());
            let host = host.split(['.', '\n']).next().unwrap();
            let file = std::env::var("NCCL_DEBUG_FILE").unwrap().replace("%h", host).replace("%p", &pid.to_string());
            let lines = lines.split('|').map(|line| format!("{host}:{pid}:{pid} [0] NCCL INFO {line}\n"));
            std::fs::write(file, String::from_iter(lines)).unwrap();
        }
        std::thread::sleep(std::time::Duration::from_millis(setting("CONNECT_MS", 0) as u64));
        on_gpu(|gpu| {
            let name = format!("cuda-double-{:x}", id.0.into_iter().fold(0, u64::wrapping_add));
            let mut fabric = Fabric::connect(name, rank as usize, ranks as usize, rank as usize);
            let gpu_id = format!("{:?} {:?}", std::env::var("NCCL_HOSTID"), CONTEXT.get()).into_bytes();
            let users = fabric.all_gather(&gpu_id).into_iter().filter(|other| *other == gpu_id).count();
            *comm = gpu.communicators.add(fabric);
            require(users == 1, "two ranks have one GPU")
        })
    }
    fn ncclCommSplit(parent: usize, color: i32, key: i32, comm: &mut usize, _config: usize) {
        on_gpu(|gpu| {
            require(gpu.is_idle(), "a split with work in flight")?;
            let parent = gpu.communicators.get(parent)?;
            let own = [color as u8, key as u8, parent.rank as u8];
            let mut members = parent.all_gather(&own);
            members.retain(|member| member[0] == own[0]);
            parent.splits += 1;
            let name = format!("{}/{}.{color}", parent.name, parent.splits);
            let rank = members.iter().filter(|member| member[..] < own[..]).count();
            let fabric = Fabric::connect(name, rank, members.len(), parent.world_rank);
            *comm = gpu.communicators.add(fabric);
            Ok(())
        })
    }
    fn ncclCommGetAsyncError(comm: usize, error: &mut i32) {
        on_gpu(|gpu| gpu.communicators.get(comm).map(|fabric| *error = fabric.async_error))
    }
    fn ncclCommDestroy(comm: usize) {
        on_gpu(|gpu| require(gpu.is_idle(), "a communicator was destroyed in use").and_then(|()| free(gpu, comm)))
    }
    fn ncclCommAbort(comm: usize) {
        eprintln!("cuda double: a communicator was aborted");
        on_gpu(|gpu| free(gpu, comm))
    }

    fn ncclRedOpCreatePreMulSum(op: &mut i32, scalar: &[u8; 8], dtype: i32, residence: i32, _comm: usize) {
        *op = PREMULTIPLIED;
        on_gpu(|_| {
            let is_one = match element(dtype)? {
                Element::Float(format) => format.load(&scalar[..format.size()]) == 1.0,
                Element::Integer { .. } => u64::from_le_bytes(*scalar) == 1,
            };
            require(is_one && residence == 1, "a factor that is not a one on the host")
        })
    }
    fn ncclRedOpDestroy(op: i32, _comm: usize) {
        on_gpu(|_| require(op == PREMULTIPLIED, "a built-in operator was destroyed"))
    }

    fn ncclGroupStart() {
        on_gpu(|gpu| {
            gpu.group.depth += 1;
            require(gpu.group.depth <= 2, "a group was left open")
        })
    }
    fn ncclGroupEnd() {
        on_gpu(|gpu| {
            require(gpu.group.depth > 0, "no group was open")?;
            if let (Some(messages), Some(stream)) = (gpu.group.messages.take(), gpu.group.stream) {
                launch(gpu, messages, stream, false)?;
            }
            gpu.group.depth -= 1;
            if gpu.group.depth > 0 {
                return Ok(());
            }
            let Group { stream, work, .. } = std::mem::take(&mut gpu.group);
            stream.map_or(Ok(()), |stream| gpu.launch(stream, work))
        })
    }
    fn ncclSend(address: usize, count: usize, dtype: i32, peer: i32, comm: usize, stream: usize) {
        message(true, address, count, dtype, peer, comm, stream)
    }
    fn ncclRecv(address: usize, count: usize, dtype: i32, peer: i32, comm: usize, stream: usize) {
        message(false, address, count, dtype, peer, comm, stream)
    }

    fn ncclAllReduce(from: usize, to: usize, count: usize, dtype: i32, op: i32, comm: usize, stream: usize) {
        collective(AllReduce { op }, [from, to], count, dtype, comm, stream)
    }
    fn ncclReduce(from: usize, to: usize, count: usize, dtype: i32, op: i32, root: i32, comm: usize, stream: usize) {
        collective(Reduce { op, root: root as usize }, [from, to], count, dtype, comm, stream)
    }
    fn ncclReduceScatter(from: usize, to: usize, count: usize, dtype: i32, op: i32, comm: usize, stream: usize) {
        collective(ReduceScatter { op }, [from, to], count, dtype, comm, stream)
    }
    fn ncclBroadcast(from: usize, to: usize, count: usize, dtype: i32, root: i32, comm: usize, stream: usize) {
        collective(Broadcast { root: root as usize }, [from, to], count, dtype, comm, stream)
    }
    fn ncclAllGather(from: usize, to: usize, count: usize, dtype: i32, comm: usize, stream: usize) {
        collective(AllGather, [from, to], count, dtype, comm, stream)
    }
    fn ncclGather(from: usize, to: usize, count: usize, dtype: i32, root: i32, comm: usize, stream: usize) {
        collective(Gather { root: root as usize }, [from, to], count, dtype, comm, stream)
    }
    fn ncclScatter(from: usize, to: usize, count: usize, dtype: i32, root: i32, comm: usize, stream: usize) {
        collective(Scatter { root: root as usize }, [from, to], count, dtype, comm, stream)
    }
    fn ncclAlltoAll(from: usize, to: usize, count: usize, dtype: i32, comm: usize, stream: usize) {
        collective(AllToAll, [from, to], count, dtype, comm, stream)
    }
}
