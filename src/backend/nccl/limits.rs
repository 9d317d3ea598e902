//! What NCCL cannot run, and what makes its figures misleading.

use crate::model::{Case, Collective, DType, ReduceOp, Register};
use crate::sys::cuda::SpinKernel;
use crate::sys::cuda::nccl::Version;

const HOPPER: u32 = 9;
/// NCCL averages by multiplying by 1/ranks in the type itself, and e4m3 has nothing below 1/512.
const MOST_RANKS_AVERAGING_E4M3: usize = 512;
/// NCCL moves this many bytes at a time from addresses that allow it, and else one element.
const VECTOR_BYTES: usize = 16;
/// Smaller shares are bound by latency, whatever their addresses.
const SMALLEST_SLOWED_SHARE: usize = 4096;

pub const SHARED_GPU: &str = "ranks take turns to use one GPU, so the times say nothing about NCCL";
pub const ONE_CONNECTION: &str = "CUDA_DEVICE_MAX_CONNECTIONS=1 makes the matmuls wait for the event that \
    times the collective, so the overlap is understated; unset it";
pub const UNCONFIRMED_WINDOW: &str = "NCCL before 2.29 does not say when it declines a symmetric registration, so \
    this may be an ordinary time; with NCCL_DEBUG=INFO and NCCL_DEBUG_SUBSYS=INIT,TUNING, --details names its kernels";
pub const HIDDEN_GPUS: &str = "each rank sees only its own GPU, which can stop NCCL from reaching the others; under \
    Slurm, use --gpus-per-node in place of --gpus-per-task, or add --gpu-bind=none";
pub const NO_COMPARE_KERNEL: &str = "the GPU's compare kernel failed its self-test, so all data is \
    checked by the host, which is slower";

/// Why NCCL cannot run the case. `compute_major` is the least among the ranks' GPUs.
pub fn declines(case: &Case, version: Version, compute_major: u32) -> Option<String> {
    let dtype = case.dtype;
    if !(dtype.is_float8() && case.collective.reduces()) {
        None
    } else if version < Version::FLOAT8 {
        Some(format!("reducing {dtype} needs NCCL {}, and this is {version}", Version::FLOAT8))
    } else if compute_major < HOPPER {
        Some(format!("NCCL reduces {dtype} only on compute capability {HOPPER}.0 and later"))
    } else if case.op == ReduceOp::Avg && case.ranks == 1 {
        Some(format!("NCCL has no kernel that averages {dtype} on a single rank"))
    } else if (dtype, case.op) == (DType::Float8E4M3, ReduceOp::Avg) && case.ranks > MOST_RANKS_AVERAGING_E4M3
    {
        Some(format!("{dtype} cannot hold 1/{}, by which NCCL would multiply for an average", case.ranks))
    } else {
        None
    }
}

pub fn unaligned_shares(case: &Case) -> Option<String> {
    let share = case.share_bytes();
    let has_even_shares =
        case.collective.divides_size() && case.collective != Collective::AllToAllV && case.ranks > 1;
    (has_even_shares && share >= SMALLEST_SLOWED_SHARE && !share.is_multiple_of(VECTOR_BYTES)).then(|| {
        format!("each rank's share is not a multiple of {VECTOR_BYTES} bytes, which can make NCCL several times slower")
    })
}

pub fn not_registered(register: Register) -> String {
    let cause = match register {
        Register::Local => "NCCL_LOCAL_REGISTER=0 or NCCL_P2P_USE_CUDA_MEMCPY=1",
        Register::Symmetric => "GPUs or a driver with no symmetric memory, or NCCL_WIN_ENABLE=0",
    };
    format!("NCCL declined {register} registration, as it does with {cause}; this is an unregistered time")
}

pub fn expired_gates() -> String {
    let remedy = match std::env::var("CUDA_LAUNCH_BLOCKING").as_deref() {
        Ok("1") => "unset CUDA_LAUNCH_BLOCKING",
        _ => "look for a profiler, or for other work on the ranks' cores",
    };
    let limit = SpinKernel::LONGEST_GATE;
    format!(
        "a host took over {limit:?} to queue some iterations, whose times may hold its launch time; {remedy}"
    )
}

#[test]
fn an_average_that_e4m3_would_round_away_is_declined() {
    let average =
        |dtype, ranks| Case { dtype, op: ReduceOp::Avg, ..Case::new(Collective::AllReduce, ranks, 1) };
    let declined = |case| declines(&case, Version::FLOAT8, HOPPER).is_some();
    assert!(declined(average(DType::Float8E4M3, 1024)));
    assert!(!declined(average(DType::Float8E4M3, 512)) && !declined(average(DType::Float8E5M2, 1024)));
}
