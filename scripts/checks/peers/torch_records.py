"""One rank of a few steps of data-parallel training, which saves a profiler trace and a flight record.

Usage: torch_records.py FOLDER [cpu]
The flight recorder must have been turned on, by TORCH_FR_BUFFER_SIZE or TORCH_NCCL_TRACE_BUFFER_SIZE.
"""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist

WIDTH = 512
STEPS = 3


def main(folder: str, kind: str = "cuda") -> None:
    on_gpu = kind == "cuda"
    device = torch.device(kind)
    if on_gpu:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    dist.init_process_group("nccl" if on_gpu else "gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    layers = torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH) for _ in range(4))).to(device)
    model = torch.nn.parallel.DistributedDataParallel(layers, bucket_cap_mb=1)
    batch = torch.rand(8 * ranks, WIDTH, device=device)

    def step() -> None:
        shuffled = torch.empty_like(batch)
        dist.all_to_all_single(shuffled, batch)
        model(shuffled).sum().backward()
        if on_gpu:
            torch.cuda.synchronize()

    step()
    with torch.profiler.profile(record_shapes=True) as profile:
        for _ in range(STEPS):
            step()
            profile.step()
    for name in ["trace", "flight"]:
        Path(folder, name).mkdir(exist_ok=True)
    profile.export_chrome_trace(f"{folder}/trace/rank{rank}.json")
    dump = getattr(torch._C._distributed_c10d, "_dump_nccl_trace" if on_gpu else "_dump_fr_trace")
    Path(folder, "flight", f"nccl_trace_rank_{rank}").write_bytes(dump())
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
