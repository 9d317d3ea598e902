"""One rank of a plain PyTorch loop, timed by CUDA events, to set beside collbench's figures.

Usage: torch_cuda_loop.py OUT KIND:SIZE...
KIND is a collective and SIZE its bytes, or KIND is a matmul type and SIZE the side.
Rank 0 saves the median microseconds of each, taking the slowest rank of every iteration.
"""

import json
import os
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist

WARMUP = 10
ITERATIONS = 30
MATMULS = 10


def workload(kind: str, size: int, device: torch.device) -> Callable[[], object]:
    ranks = dist.get_world_size()
    if kind == "all_reduce":
        data = torch.zeros(size // 4, device=device)
        return lambda: dist.all_reduce(data)
    if kind == "all_to_all":
        data = torch.rand(size // 4 // ranks * ranks, device=device)
        received = torch.empty_like(data)
        return lambda: dist.all_to_all_single(received, data)
    torch.backends.cuda.matmul.allow_tf32 = kind == "tf32"
    dtype = {"float16": torch.float16, "bfloat16": torch.bfloat16}.get(kind, torch.float32)
    left, right, product = (
        torch.empty(size, size, device=device, dtype=dtype).uniform_(-1, 1) for _ in "abc"
    )
    return lambda: [torch.mm(left, right, out=product) for _ in range(MATMULS)]


def median_us(work: Callable[[], object], device: torch.device) -> float:
    token = torch.zeros(1, device=device)
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    times = []
    for _ in range(WARMUP + ITERATIONS):
        dist.all_reduce(token)
        start.record()
        work()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1000)
    slowest = torch.tensor(times[WARMUP:], device=device)
    dist.all_reduce(slowest, dist.ReduceOp.MAX)
    return float(statistics.median_low(slowest.tolist()))


def main(out: str, *cases: str) -> None:
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("nccl")
    medians = {}
    for case in cases:
        kind, size = case.split(":")
        medians[case] = median_us(workload(kind, int(size), device), device)
    if dist.get_rank() == 0:
        Path(out).write_text(json.dumps(medians))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
