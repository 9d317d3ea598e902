//! The CUDA driver's functions.

use std::ffi::c_char;
use std::sync::atomic::AtomicU64;

use super::gpu::{self, CONTEXT, Event, Stream, Work};
use super::memory::{overlap, total_bytes};
use super::{on_gpu, require, setting, status};

const OUT_OF_MEMORY: i32 = 2;
const STUB_LIBRARY: i32 = 34;
const NO_DEVICE: i32 = 100;
const NOT_READY: i32 = 600;

/// The host's numbers for the GPUs that this process sees.
fn visible() -> Vec<usize> {
    let gpus = setting("GPUS", 8);
    match std::env::var("CUDA_VISIBLE_DEVICES") {
        Ok(list) => list.split(',').map_while(|each| each.parse().ok().filter(|&gpu| gpu < gpus)).collect(),
        Err(_) => (0..gpus).collect(),
    }
}

fn answer<T>(target: &mut T, value: T) -> i32 {
    *target = value;
    0
}

fn answer_text(target: *mut u8, room: i32, text: &str) -> i32 {
    assert!(text.len() < room as usize);
    // SAFETY: the caller offers `room` bytes.
    unsafe { std::ptr::copy_nonoverlapping(format!("{text}\0").as_ptr(), target, text.len() + 1) };
    0
}

/// Exports C functions that all return a status.
macro_rules! export {
    ($(fn $name:ident($($parameter:ident: $kind:ty),*) $body:block)+) => {
        $(#[unsafe(no_mangle)] pub extern "C" fn $name($($parameter: $kind),*) -> i32 $body)+
    };
}
pub(super) use export;

export! {
    fn cuInit(_flags: u32) {
        if std::fs::read_to_string("/proc/self/maps").unwrap().contains("/stubs/libcuda.so") {
            return STUB_LIBRARY;
        }
        if visible().is_empty() { NO_DEVICE } else { setting("INIT_STATUS", 0) as i32 }
    }
    fn cuDriverGetVersion(version: &mut i32) { answer(version, 13000) }
    fn cuGetErrorString(_status: i32, text: &mut *const c_char) { answer(text, c"the double's error".as_ptr()) }
    fn cuDeviceGetCount(count: &mut i32) { answer(count, visible().len() as i32) }
    fn cuDeviceGet(device: &mut i32, ordinal: i32) { answer(device, visible()[ordinal as usize] as i32) }
    fn cuDeviceGetName(name: *mut u8, room: i32, _device: i32) { answer_text(name, room, "Test double") }
    fn cuDeviceGetPCIBusId(id: *mut u8, room: i32, device: i32) {
        answer_text(id, room, &format!("0000:{:02}:00.0", device as usize / setting("PARTITIONS", 1)))
    }
    fn cuDeviceGetUuid_v2(uuid: &mut [u8; 16], device: i32) { answer(uuid, [device as u8; 16]) }
    fn cuDeviceTotalMem_v2(bytes: &mut usize, _device: i32) { answer(bytes, total_bytes()) }
    fn cuDeviceGetAttribute(value: &mut i32, attribute: i32, _device: i32) {
        assert_eq!(attribute, 75, "only the major compute capability is known");
        answer(value, setting("GENERATION", 9) as i32)
    }
    fn cuDevicePrimaryCtxRetain(context: &mut usize, device: i32) { answer(context, device as usize + 1) }
    fn cuCtxSetCurrent(context: usize) {
        CONTEXT.set(context.checked_sub(1));
        0
    }

    fn cuMemGetInfo_v2(free: &mut usize, _total: &mut usize) {
        status(gpu::current().map(|gpu| answer(free, gpu.memory.free_bytes())))
    }
    fn cuMemAlloc_v2(address: &mut usize, bytes: usize) {
        status(require(bytes > 0, "an empty allocation").and_then(|()| gpu::current()).map(|mut gpu| {
            gpu.memory.allocate(bytes, false).map_or(OUT_OF_MEMORY, |start| answer(address, start))
        }))
    }
    fn cuMemFree_v2(address: usize) {
        on_gpu(|gpu| {
            require(gpu.is_idle(), "memory was freed with work in flight")?;
            gpu.memory.free(address, false)
        })
    }
    fn cuMemHostAlloc(address: &mut *const AtomicU64, bytes: usize, flags: u32) {
        let words = Vec::from_iter((0..bytes / 8).map(|_| AtomicU64::new(0xCD))).leak();
        *address = words.as_ptr();
        on_gpu(|gpu| {
            gpu.memory.mapped.insert(!(words.as_ptr() as usize), words);
            require(flags == 2, "pinned memory that is not mapped")
        })
    }
    fn cuMemHostGetDevicePointer_v2(address: &mut usize, host: usize, _flags: u32) { answer(address, !host) }
    fn cuMemFreeHost(_address: usize) { on_gpu(|gpu| require(gpu.is_idle(), "mapped memory was freed in use")) }
    fn cuMemsetD8Async(address: usize, value: u8, bytes: usize, stream: usize) {
        on_gpu(|gpu| gpu.enqueue(stream, Work::Write { address, bytes: vec![value; bytes] }))
    }
    fn cuMemcpyHtoDAsync_v2(address: usize, host: usize, bytes: usize, stream: usize) {
        // SAFETY: the caller offers `bytes` bytes.
        let bytes = unsafe { std::slice::from_raw_parts(host as *const u8, bytes) }.to_vec();
        on_gpu(|gpu| gpu.memory.count_host_traffic(bytes.len()).and(gpu.enqueue(stream, Work::Write { address, bytes })))
    }
    fn cuMemcpyDtoHAsync_v2(host: usize, address: usize, bytes: usize, stream: usize) {
        on_gpu(|gpu| gpu.memory.count_host_traffic(bytes).and(gpu.enqueue(stream, Work::Read { address, host, bytes })))
    }
    fn cuMemcpyDtoDAsync_v2(to: usize, from: usize, bytes: usize, stream: usize) {
        on_gpu(|gpu| {
            require(!overlap((from, bytes), (to, bytes)), "a copy onto its own source")?;
            gpu.enqueue(stream, Work::Copy { from, to, bytes })
        })
    }

    fn cuStreamCreate(stream: &mut usize, _flags: u32) {
        status(gpu::current().map(|mut gpu| answer(stream, gpu.streams.add(Stream::default()))))
    }
    fn cuStreamDestroy_v2(stream: usize) { on_gpu(|gpu| gpu.streams.take(stream).map(drop)) }
    fn cuStreamSynchronize(stream: usize) {
        on_gpu(|gpu| {
            let needs_peers = gpu.streams.get(stream)?.queue.iter().any(|work| matches!(work, Work::Transfer(_)));
            require(!needs_peers, "a blocking wait for other ranks, which nothing could interrupt")?;
            while !gpu.streams.get(stream)?.queue.is_empty() {
                gpu.poll()?;
            }
            Ok(())
        })
    }
    fn cuStreamWaitEvent(stream: usize, event: usize, _flags: u32) {
        on_gpu(|gpu| {
            let recording = gpu.events.get(event)?.recorded;
            require(recording > 0, "a wait for an event that was never recorded")?;
            gpu.enqueue(stream, Work::Wait { event, recording })
        })
    }

    fn cuEventCreate(event: &mut usize, flags: u32) {
        let created = Event { timed: flags & 2 == 0, ..Event::default() };
        status(gpu::current().map(|mut gpu| answer(event, gpu.events.add(created))))
    }
    fn cuEventDestroy_v2(event: usize) { on_gpu(|gpu| gpu.events.take(event).map(drop)) }
    fn cuEventRecord(event: usize, stream: usize) {
        on_gpu(|gpu| {
            gpu.events.get(event)?.recorded += 1;
            let recording = gpu.events.get(event)?.recorded;
            gpu.enqueue(stream, Work::Record { event, recording })
        })
    }
    fn cuEventQuery(event: usize) {
        status(gpu::current().and_then(|mut gpu| {
            gpu.poll()?;
            gpu.events.get(event).map(|event| if event.reached == event.recorded { 0 } else { NOT_READY })
        }))
    }
    fn cuEventElapsedTime(milliseconds: &mut f32, start: usize, end: usize) {
        on_gpu(|gpu| {
            let mut time = |event| {
                let Event { timed, recorded, reached, time } = *gpu.events.get(event)?;
                require(timed && recorded > 0, "the time of an untimed or unrecorded event")?;
                require(reached == recorded, "the time of an unfinished event").map(|()| time as f64)
            };
            *milliseconds = ((time(end)? - time(start)?) / 1e6) as f32;
            Ok(())
        })
    }

    fn cuStreamBeginCapture_v2(stream: usize, _mode: u32) {
        on_gpu(|gpu| require(gpu.streams.get(stream)?.capture.replace(Vec::new()).is_none(), "a second capture"))
    }
    fn cuStreamEndCapture(stream: usize, graph: &mut usize) {
        on_gpu(|gpu| {
            let captured = gpu.streams.get(stream)?.capture.take().ok_or("no capture had begun")?;
            *graph = gpu.graphs.add(captured);
            Ok(())
        })
    }
    fn cuGraphInstantiateWithFlags(instance: &mut usize, graph: usize, _flags: u64) {
        on_gpu(|gpu| {
            let work = gpu.graphs.get(graph)?.clone();
            *instance = gpu.graphs.add(work);
            Ok(())
        })
    }
    fn cuGraphDestroy(graph: usize) { on_gpu(|gpu| gpu.graphs.take(graph).map(drop)) }
    fn cuGraphExecDestroy(instance: usize) { cuGraphDestroy(instance) }
    fn cuGraphUpload(instance: usize, _stream: usize) { on_gpu(|gpu| gpu.graphs.get(instance).map(drop)) }
    fn cuGraphLaunch(instance: usize, stream: usize) {
        on_gpu(|gpu| gpu.graphs.get(instance).cloned().and_then(|work| gpu.launch(stream, work)))
    }
}
