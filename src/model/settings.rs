//! The choices that say how a case is measured.

use super::named_enum;

named_enum! {
    /// Where the buffers live. Only PyTorch reaches those after `cuda`, and `accelerator` is any other of its devices.
    DeviceKind as "device" {
        Cpu = "cpu",
        Cuda = "cuda",
        Rocm = "rocm",
        Xpu = "xpu",
        Hpu = "hpu",
        Npu = "npu",
        Accelerator = "accelerator",
    }
}

named_enum! {
    /// Whether the output overwrites the input.
    Placement as "placement" { In = "in", Out = "out" }
}

named_enum! {
    /// Whether an iteration finds its input where the last one left it.
    Buffers as "buffer mode" { Hot = "hot", Fresh = "fresh" }
}

named_enum! {
    /// An untimed barrier before each iteration, or iterations back to back.
    Timing as "timing" { Isolated = "isolated", Pipelined = "pipelined" }
}

named_enum! {
    /// How collectives and matmuls are combined.
    Mode as "mode" {
        Comms = "comms",
        CommsCompute = "comms-compute",
        Overlap = "overlap",
        Compute = "compute",
    }
}

named_enum! {
    /// The source of the time stamps.
    ClockKind as "clock" { Host = "host", CudaEvent = "cuda-event" }
}
named_enum! {
    /// Host buffers ask the kernel for huge pages, or take what `malloc` would get.
    Pages as "kind of pages" { Huge = "huge", Normal = "normal" }
}

named_enum! {
    /// How buffers are registered with NCCL.
    Register as "registration" { Local = "local", Symmetric = "symmetric" }
}
