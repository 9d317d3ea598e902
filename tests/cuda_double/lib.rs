//! A test double for libcuda, cuBLAS, NCCL and NVML, built as one shared library.
//!
//! It moves and reduces real data between processes, runs nothing until the host synchronises, and
//! reports misuse on stderr. Its clock is virtual, with the fixed costs in `gpu`, so a test can
//! assert exact times. They say nothing about any hardware.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `CUDA_DOUBLE_GPUS` | GPUs on the host (8) |
//! | `CUDA_DOUBLE_PARTITIONS` | How many of them in a row are parts of one card, with one bus id (1) |
//! | `CUDA_DOUBLE_GENERATION` | Major compute capability (9) |
//! | `CUDA_DOUBLE_MEMORY` | Bytes of memory (1 GiB) |
//! | `CUDA_DOUBLE_INIT_STATUS` | What `cuInit` returns (0) |
//! | `CUDA_DOUBLE_NCCL_VERSION` | NCCL's version code (22809) |
//! | `CUDA_DOUBLE_TREE_HOP_NS` | How much later each level of the tree leaves an all_reduce (0) |
//! | `CUDA_DOUBLE_SLOW_TREE_NS` | Makes an all_reduce prefer the tree, which takes this much longer (0) |
//! | `CUDA_DOUBLE_PLUGIN_SETS_PROTO` | 1 sets `NCCL_PROTO` on the last rank as it connects, as a cloud's plugin does (0) |
//! | `CUDA_DOUBLE_NCCL_SAYS` | Lines, parted by bars, that each rank logs as it connects, under `NCCL_DEBUG=INFO` |
//! | `CUDA_DOUBLE_CONNECT_MS` | Real time that `ncclCommInitRank` takes (0) |
//! | `CUDA_DOUBLE_SYMMETRIC` | 0 for GPUs that have no symmetric memory (1) |
//! | `CUDA_DOUBLE_NVLINK_GENERATION` | 5 has its error counters in fields, and 6 has none that can be read (4) |
//! | `CUDA_DOUBLE_HOST_BYTES` | The most bytes that may be copied to and from the host (no limit) |
//! | `CUDA_DOUBLE_COMPARES` | 0 makes the compare kernel miss every difference (1) |
//! | `CUDA_DOUBLE_LOG` | A file that gets a line for each piece of work done: stream, kind, bytes and start |
//! | `CUDA_DOUBLE_FAULT` | `RANK:KIND:N`, from that rank's Nth NCCL operation: `error`, `hang` or `corrupt` |
//!
//! It also obeys `NCCL_ALGO`, `NCCL_PROTO`, `NCCL_COMM_BLOCKING=0`, `NCCL_HOSTID`, `CUDA_LAUNCH_BLOCKING=1`,
//! `CUDA_DEVICE_MAX_CONNECTIONS=1` and `CUDA_VISIBLE_DEVICES`. A copy in a folder named `stubs` is the
//! toolkit's stub.

#![allow(non_snake_case, unsafe_code)]

mod algorithm;
pub mod cublas;
pub mod driver;
mod fabric;
mod gpu;
pub mod kernels;
mod memory;
pub mod nccl;
mod number;
pub mod nvml;
pub mod registration;
mod transfer;

/// A misuse, described.
type Outcome<T = ()> = Result<T, String>;

fn require(condition: bool, misuse: &str) -> Outcome {
    if condition { Ok(()) } else { Err(misuse.to_owned()) }
}

fn setting(name: &str, default: usize) -> usize {
    std::env::var(format!("CUDA_DOUBLE_{name}")).map_or(default, |value| value.parse().unwrap())
}

fn variable_is(name: &str, value: &str) -> bool {
    std::env::var(name).is_ok_and(|set| set.eq_ignore_ascii_case(value))
}

/// The status for an outcome. 4 is an error in all three libraries.
fn status(outcome: Outcome<i32>) -> i32 {
    outcome.unwrap_or_else(|misuse| {
        eprintln!("cuda double: misuse: {misuse}");
        4
    })
}

/// Runs a call that needs a current context.
fn on_gpu(call: impl FnOnce(&mut gpu::Gpu) -> Outcome) -> i32 {
    status(gpu::current().and_then(|mut gpu| call(&mut gpu)).map(|()| 0))
}
