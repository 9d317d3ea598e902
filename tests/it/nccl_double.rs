//! The double must itself be strict, or passing against it would prove nothing.

#[path = "../cuda_double/lib.rs"]
mod double;

use double::driver::*;
use double::nccl::*;

const FLOAT32: i32 = 7;
const SUM: i32 = 0;

#[test]
fn the_double_defers_work_and_rejects_misuse() {
    let (mut stream, mut memory, mut event, mut comm) = (0, 0, 0, 0);
    assert_ne!(cuStreamCreate(&mut stream, 1), 0, "no current context");
    let mut id = UniqueId::default();
    let set_up = [
        cuCtxSetCurrent(1),
        cuStreamCreate(&mut stream, 1),
        cuMemAlloc_v2(&mut memory, 16),
        cuEventCreate(&mut event, 0),
        ncclGetUniqueId(&mut id),
        ncclCommInitRank(&mut comm, 1, id, 0),
    ];
    assert_eq!(set_up, [0; 6]);

    let mut host = [0u8; 16];
    let on_host = host.as_mut_ptr() as usize;
    let sum = |input, output, count| ncclAllReduce(input, output, count, FLOAT32, SUM, comm, stream);
    assert_ne!(sum(on_host, memory, 4), 0, "a host pointer");
    assert_ne!(sum(memory, memory, 5), 0, "an overrun");
    assert_ne!(sum(memory, memory + 4, 2), 0, "a partial overlap");
    assert_ne!(ncclGroupEnd(), 0, "no open group");
    assert_eq!(ncclGroupStart(), 0);
    assert_ne!(cuEventQuery(event), 0, "a group left open");
    assert_eq!(ncclGroupEnd(), 0);

    let enqueued = [
        cuMemsetD8Async(memory, 7, 16, stream),
        sum(memory, memory, 4),
        cuMemcpyDtoHAsync_v2(on_host, memory, 16, stream),
        cuEventRecord(event, stream),
    ];
    assert_eq!((enqueued, std::hint::black_box(host)), ([0; 4], [0; 16]));
    assert_ne!(cuEventElapsedTime(&mut 0.0, event, event), 0, "an unfinished event");
    assert_ne!(cuMemFree_v2(memory), 0, "memory in use");
    assert_eq!(cuEventQuery(event), 0);
    assert_eq!(std::hint::black_box(host), [7; 16]);
}
