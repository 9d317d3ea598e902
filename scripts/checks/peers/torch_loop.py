"""A bare torch.distributed loop on Gloo, to compare with collbench's figures.

Usage: python torch_loop.py all_reduce|all_to_all BYTES[,BYTES...] ITERS
with RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT set. Rank 0 prints one JSON line per size.
"""

import json
import os
import statistics
import sys
import time

import torch
import torch.distributed as dist

WARMUP = 5


def median_us(collective: str, size: int, iterations: int) -> float:
    shares = dist.get_world_size() if collective == "all_to_all" else 1
    source = torch.zeros(max(size // 4 // shares, 1) * shares)
    target = torch.zeros_like(source)
    times = []
    for _ in range(WARMUP + iterations):
        dist.barrier()
        start = time.perf_counter_ns()
        if collective == "all_reduce":
            dist.all_reduce(source)
        else:
            dist.all_to_all_single(target, source)
        times.append(time.perf_counter_ns() - start)
    slowest = torch.tensor(times[WARMUP:])
    dist.all_reduce(slowest, dist.ReduceOp.MAX)
    return float(statistics.median(slowest.tolist())) / 1000


def main() -> None:
    if len(sys.argv) != 4 or sys.argv[1] not in ("all_reduce", "all_to_all"):
        sys.exit(__doc__)
    # Gloo may announce itself on standard output.
    results = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    if os.environ["MASTER_ADDR"] in ("127.0.0.1", "localhost"):
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    for size in map(int, sys.argv[2].split(",")):
        p50 = median_us(sys.argv[1], size, int(sys.argv[3]))
        if dist.get_rank() == 0:
            print(json.dumps({"bytes": size, "p50_us": p50}), file=results, flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
