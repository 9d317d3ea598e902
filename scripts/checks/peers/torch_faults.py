"""Runs small training jobs of four ranks under real PyTorch on Gloo, each with a fault that is planted in it.

Usage: python torch_faults.py FOLDER [--hosts NAME] RUN...

A run is LAYOUT-FAULT-RANK-SEED, as in ddp-loader-2-0, and its files go to FOLDER/RUN. A slow job leaves
profiler traces and flight records. A hung one leaves flight records and job.log. With --hosts, the faulty
rank runs on host 0 of that network of scripts/peers/test-hosts, and the others on the rest.
"""

import argparse
import contextlib
import multiprocessing
import os
import random
import signal
import socket
import sys
import time
from datetime import timedelta
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import torch
import torch._dynamo  # Optimizers import it, which every rank would otherwise do for itself.
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.profiler import ProfilerActivity, profile, schedule
from torch.utils.data import DataLoader, Dataset

RANKS = 4
# The ranks along the pipeline, the data and the tensors.
LAYOUTS = {
    "ddp": (1, 4, 1),
    "fsdp": (1, 4, 1),
    "tp": (1, 1, 4),
    "pp": (4, 1, 1),
    "fsdp+tp": (1, 2, 2),
    "pp+fsdp": (2, 2, 1),
}
HANGS = ["stuck", "dead", "skip", "mismatch"]
WIDTH, HIDDEN, BLOCKS, STEPS = 128, 512, 4, 5
TIMEOUT_S = 6


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.up, self.down = nn.Linear(WIDTH, HIDDEN), nn.Linear(HIDDEN, WIDTH)

    def forward(self, tokens: Tensor) -> Tensor:
        changed: Tensor = self.down(self.up(tokens).relu())
        return tokens + changed


class Batches(Dataset[Tensor]):
    def __init__(self, tokens: int) -> None:
        self.batch, self.pause_s = torch.randn(tokens, WIDTH), 0.0

    def __len__(self) -> int:
        return 1000

    def __getitem__(self, index: int) -> Tensor:
        if self.pause_s:
            time.sleep(self.pause_s)
        return self.batch


class Job:
    def __init__(self, layout: str, tokens: int) -> None:
        stages, copies, shares = LAYOUTS[layout]
        self.mesh = init_device_mesh("cpu", LAYOUTS[layout], mesh_dim_names=("pp", "dp", "tp"))
        self.stage, self.stages = self.mesh.get_local_rank("pp"), stages
        self.blocks = [Block() for _ in range(BLOCKS // stages)]
        model: Any = nn.Sequential(*self.blocks)
        for block in self.blocks:
            if shares > 1:
                parallelize_module(
                    block, self.mesh["tp"], {"up": ColwiseParallel(), "down": RowwiseParallel()}
                )
            if "fsdp" in layout:
                fully_shard(block, mesh=self.mesh["dp"])
        if "fsdp" in layout:
            fully_shard(model, mesh=self.mesh["dp"])
        elif copies > 1:
            model = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1)
        self.model, self.optimizer = model, torch.optim.SGD(model.parameters(), lr=1e-4, foreach=False)
        self.data = Batches(tokens * stages * shares)
        self.loader = iter(DataLoader(self.data, batch_size=None))
        if stages > 1:
            stage = PipelineStage(
                model, self.stage, stages, torch.device("cpu"), group=self.mesh.get_group("pp")
            )
            self.schedule = Schedule1F1B(stage, 4, nn.functional.mse_loss)

    def compute_more(self, share: float) -> None:
        """Each block multiplies as much again as `share` times its own forward and backward pass."""
        tokens = len(self.data.batch) // (4 if self.stages > 1 else self.mesh["tp"].size())
        left, right = torch.randn(tokens, WIDTH), torch.randn(WIDTH, HIDDEN)

        def multiply(*_: Any) -> None:
            for _turn in range(round(6 * share)):
                torch.mm(left, right)

        for block in self.blocks:
            block.register_forward_pre_hook(multiply)

    def step(self, fault: str = "") -> None:
        batch = next(self.loader)
        if fault == "stuck":
            time.sleep(60)
        elif fault == "dead":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.stages > 1:
            target = batch if self.stage == self.stages - 1 else None
            self.schedule.step(*[batch] * (self.stage == 0), target=target)
        else:
            self.model(batch).square().mean().backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        # Jobs sum some figure for their log after a step.
        if fault == "mismatch":
            dist.broadcast(torch.ones(1), 0)
        elif fault != "skip":
            dist.all_reduce(torch.ones(1))


def save_record(file: Path) -> None:
    file.write_bytes(vars(torch._C._distributed_c10d)["_dump_fr_trace"]())


def be_slow(job: Job, rank: int, fault: str, is_faulty: bool, draw: random.Random, folder: Path) -> None:
    pause_s, share = draw.uniform(0.15, 0.3), draw.uniform(4, 6)
    turns = draw.sample(range(RANKS), RANKS)
    if is_faulty and fault == "compute":
        job.compute_more(share)
    plan = schedule(wait=0, warmup=1, active=STEPS, repeat=1)
    with profile(activities=[ProfilerActivity.CPU], record_shapes=True, schedule=plan) as profiler:
        for step in range(STEPS + 1):
            is_late = (fault == "loader" and is_faulty) or (fault == "moving" and turns[step % RANKS] == rank)
            job.data.pause_s = pause_s * is_late
            job.step()
            profiler.step()
    profiler.export_chrome_trace(str(folder / f"rank{rank}.json"))
    save_record(folder / f"flight{rank}")
    dist.barrier()


def hang(job: Job, rank: int, fault: str, draw: random.Random, folder: Path) -> None:
    signal.signal(signal.SIGTERM, lambda *_: save_record(folder / f"flight{rank}"))
    for _ in range(draw.randrange(1, 4)):
        job.step()
    try:
        job.step(fault)
        job.step()
    finally:
        save_record(folder / f"flight{rank}")


def run_rank(rank: int, folder: Path, network: str | None) -> None:
    layout, fault, faulty, seed = folder.name.split("-")
    if network:
        host = f"{network}-{(rank - int(faulty)) % RANKS}"
        os.setns(os.open(f"/run/netns/{host}", os.O_RDONLY))
        os.unshare(os.CLONE_NEWUTS)
        socket.sethostname(host)
    os.environ["GLOO_SOCKET_IFNAME"] = "eth0" if network else "lo"
    if fault in HANGS:
        log = os.open(folder / "job.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
        os.dup2(log, 1)
        os.dup2(log, 2)
        # A device mesh takes no timeout for its groups.
        vars(dist.distributed_c10d)["default_pg_timeout"] = timedelta(seconds=TIMEOUT_S)
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/.store", rank=rank, world_size=RANKS)
    draw, is_faulty = random.Random(f"{folder.name}{seed}"), rank == int(faulty)
    try:
        job = Job(layout, 64 if fault in HANGS else draw.choice([384, 512, 640]))
        # The first step finds shapes, and after it DDP rebuilds its buckets.
        job.step()
        job.step()
        if fault in HANGS:
            hang(job, rank, fault if is_faulty else "", draw, folder)
        else:
            be_slow(job, rank, fault, is_faulty, draw, folder)
    except Exception:
        # This is PyTorch's hook, which puts the rank before each line.
        sys.excepthook(*sys.exc_info())
        os._exit(1)


def run(folder: Path, network: str | None) -> None:
    """Once a rank has failed, the others are told to end and then killed, as under torchrun."""
    folder.mkdir(parents=True)
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=run_rank, args=(rank, folder, network)) for rank in range(RANKS)]
    for rank in ranks:
        rank.start()
    wait([rank.sentinel for rank in ranks], 120)
    is_hang = folder.name.split("-")[1] in HANGS
    deadline = time.monotonic() + (TIMEOUT_S + 1 if is_hang else 30)
    for rank in ranks if is_hang else []:
        rank.terminate()
    for rank in ranks:
        rank.join(max(0.0, deadline - time.monotonic()))
        rank.kill()
        rank.join()
    with contextlib.suppress(FileNotFoundError):
        (folder / ".store").unlink()
    if any(rank.exitcode for rank in ranks) != is_hang:
        sys.exit(f"{folder.name}: the ranks ended with {[rank.exitcode for rank in ranks]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--hosts")
    options = parser.parse_args()
    for name in options.runs:
        run(options.folder.resolve() / name, options.hosts)


if __name__ == "__main__":
    main()
