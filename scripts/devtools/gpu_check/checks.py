"""Checks a collbench binary on this host's GPUs, and ends within 8 minutes.

Exits 0 if no check failed, 1 if one did, and 3 if the nccl backend does not work here.
"""

import argparse
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from .. import Failed
from ..collbench import Report, executable, read
from .launches import Host

PYTHON = os.environ.get("COLLBENCH_PYTHON") or sys.executable
TORCH_LOOP = Path(__file__).parents[1] / "peers" / "torch_cuda_loop.py"
TOTAL_SECONDS = 460
SECONDS_PER_CHECK = 120
ONCE = "--iters 1 --warmup 0"
MATMUL_TYPES = ["float32", "tf32", "float16", "bfloat16"]
# The counts of torch_cuda_loop.py.
LIKE_TORCH = "--warmup 10 --iters 30"
MATMULS = "--mode compute --num-compute 10"
# Our speed over PyTorch's.
MATMUL_AIM = 0.97
LARGE_AIM = 1 / 1.03
SMALL_AIM = 1.0


class NotAvailable(Exception):
    """This host lacks what a check needs."""


@dataclass
class Sizes:
    large_bytes: int
    mm_dim: int


def validates(host: Host, flags: str, ranks: int, backend: str = "nccl") -> str:
    report = host.measure(f"--backend {backend} --device cuda {flags}", ranks, by_launcher=backend == "mpi")
    # A barrier has no data to check.
    results = [result for result in report["results"] if result["collective"] != "barrier"]
    if report["status"] != "complete" or not results or not all(each["validated"] for each in results):
        raise Failed("the report is incomplete, or a result was not validated")
    return f"{len(results)} cases validated, {len(report['skipped'])} skipped"


def shows_a_late_rank(host: Host) -> str:
    if host.gpus < 2:
        raise NotAvailable("not measured: needs two GPUs")
    flags = "--backend nccl --collective all_reduce --size 8 --iters 30 --inject-delay 1:2ms"
    early, late = host.measure(flags, 2)["results"][0]["rank_mean_us"]
    finding = f"with rank 1 late by 2000 us, rank 0 took {early:.0f} us and rank 1 {late:.0f} us"
    if not 1800 < early - late < 2200:
        raise Failed(finding)
    return finding


def survives_a_killed_rank(host: Host) -> str:
    path, ranks = host.new_file(), max(2, host.gpus)
    flags = "--backend nccl --collective all_reduce --size 4K --duration 10m --interval 1s"
    with host.start_ranks(host.command(flags, path), ranks) as (*survivors, victim):
        while not (path.exists() and read(path)["unfinished"]):
            if time.monotonic() > host.deadline or victim.child.poll() is not None:
                raise Failed(f"the job never started measuring\n{survivors[0].printed()[-1000:]}")
            time.sleep(0.1)
        victim.child.kill()
        killed = time.monotonic()
        for survivor in survivors:
            survivor.expect(3)
    fault = read(path)["fault"]
    if not fault or fault["rank"] != ranks - 1:
        raise Failed(f"rank {ranks - 1} was killed, but the fault is {fault}")
    return f"the others named it and exited 3 after {time.monotonic() - killed:.1f} s"


def require_python(host: Host, what: str, script: str) -> None:
    if not host.ask(PYTHON, "-c", script)[0]:
        raise NotAvailable(f"{PYTHON} has no {what}; set COLLBENCH_PYTHON")


def require_torch(host: Host) -> None:
    script = "import torch; assert torch.cuda.is_available() and torch.distributed.is_nccl_available()"
    require_python(host, "PyTorch with CUDA and NCCL", script)


def beside_torch(host: Host, ranks: int, ours: dict[str, tuple[float, float]]) -> str:
    """`ours` maps each of torch_cuda_loop.py's cases to our microseconds and the aim."""
    path = host.new_file()
    host.run_ranks([PYTHON, TORCH_LOOP, path, *ours], ranks)
    theirs = read(path)
    lines = [
        f"{case}: {us:.1f} us, PyTorch {theirs[case]:.1f} us, speed {theirs[case] / us:.3f}x (aim {aim:.2f}x)"
        for case, (us, aim) in ours.items()
    ]
    if any(theirs[case] / us < aim for case, (us, aim) in ours.items()):
        raise Failed("\n".join(["slower than the aim", *lines]))
    return "\n".join(lines)


def matmul_times(host: Host, sizes: Sizes) -> dict[str, float]:
    times = {}
    for dtype in MATMUL_TYPES:
        flags = f"--backend nccl {MATMULS} {LIKE_TORCH} --mm-dim {sizes.mm_dim} --mm-dtype {dtype}"
        try:
            result = host.measure(flags, 1)["results"][0]
            times[f"{dtype}:{sizes.mm_dim}"] = result["compute"]["latency_us"]["p50"]
        except Failed as failure:
            if "need compute capability" not in str(failure):
                raise
    return times


def matmuls_keep_up(host: Host, sizes: Sizes) -> str:
    times = matmul_times(host, sizes)
    try:
        require_torch(host)
    except NotAvailable as reason:
        raise NotAvailable(f"{len(times)} types ran correctly, but {reason}") from None
    return beside_torch(host, 1, {case: (us, MATMUL_AIM) for case, us in times.items()})


def collectives_keep_up(host: Host, sizes: Sizes) -> str:
    if host.gpus < 2:
        raise NotAvailable("not measured: needs two GPUs")
    require_torch(host)
    flags = f"--backend nccl --collective all_reduce,all_to_all --size 2200,{sizes.large_bytes} {LIKE_TORCH}"

    def entry(result: Report) -> tuple[str, tuple[float, float]]:
        size = result["requested_bytes"]
        aim = LARGE_AIM if size == sizes.large_bytes else SMALL_AIM
        return f"{result['collective']}:{size}", (result["latency_us"]["p50"], aim)

    return beside_torch(host, host.gpus, dict(map(entry, host.measure(flags, host.gpus)["results"])))


def other_backend_validates(host: Host, backend: str) -> str:
    if backend == "torch-nccl":
        require_torch(host)
    elif backend == "xla":
        require_python(host, "JAX with CUDA", "import jax; jax.devices('cuda')")
    else:
        found, finding = host.ask(host.binary, "doctor", "--backend", backend)
        if not found:
            raise NotAvailable(finding)
    flags = f"--collective all --dtype float32,bfloat16,int32 --size 4100 {ONCE}"
    # JAX takes most of a GPU's memory for one process.
    ranks = host.gpus if backend == "xla" else max(2, host.gpus)
    try:
        return validates(host, flags, ranks, backend) + (", one rank only" if ranks == 1 else "")
    except Failed as failure:
        if refusal := re.search(r".*(does not report|has no) CUDA support.*", str(failure)):
            raise NotAvailable(refusal[0]) from None
        raise


def checks(host: Host, sizes: Sizes) -> Iterator[tuple[str, Callable[[], str]]]:
    """The most important come first, as the time may run out."""
    worlds = [1, 2, 3] if host.gpus == 1 else sorted({2, host.gpus})
    for ranks in worlds:
        flags = f"--collective all --dtype all --op all --placement both --size 4100 {ONCE}"
        yield f"every case, {ranks} ranks", partial(validates, host, flags, ranks)
    yield "a killed rank", partial(survives_a_killed_rank, host)
    yield "matmuls beside PyTorch", partial(matmuls_keep_up, host, sizes)
    yield "collectives beside PyTorch", partial(collectives_keep_up, host, sizes)
    most = worlds[-1]
    small = "--size 4100 --iters 5 --warmup 1"
    with_matmuls = f"--collective all_reduce,all_to_all {small} --num-compute 3 --mm-dim {sizes.mm_dim // 4}"
    for name, flags, ranks in [
        ("every root", f"--collective all --root all --placement both --size 4100 {ONCE}", most),
        ("large buffers", f"--collective all --size {sizes.large_bytes // 4} {ONCE}", most),
        ("CUDA graphs", f"--collective all --cuda-graph {small}", most),
        ("pipelined, fresh buffers", f"--collective all --timing pipelined --buffers fresh {small}", most),
        ("sub-groups", f"--collective all --group-stride 2 {small}", max(4, most - most % 2)),
        ("comms-compute", f"--mode comms-compute {with_matmuls}", most),
        ("overlap", f"--mode overlap {with_matmuls}", most),
    ]:
        yield name, partial(validates, host, flags, ranks)
    yield "an injected delay", partial(shows_a_late_rank, host)
    for backend in ["torch-nccl", "xla", "mpi", "ucc"]:
        yield f"{backend} on CUDA", partial(other_backend_validates, host, backend)


def run_checks(host: Host, sizes: Sizes, end: float) -> bool:
    passed = True
    for name, check in checks(host, sizes):
        host.deadline = min(end, time.monotonic() + SECONDS_PER_CHECK)
        try:
            if time.monotonic() >= end:
                raise Failed("not run: the time is up")
            verdict, detail = "ok", check()
        except NotAvailable as reason:
            verdict, detail = "not available", str(reason)
        except Failed as failure:
            verdict, detail, passed = "FAILED", str(failure), False
        print(f"{verdict:<14}{name:<28}" + detail.replace("\n", "\n" + " " * 42), flush=True)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=executable, help="the collbench to check")
    parser.add_argument("--tiny", action="store_true", help="use tiny sizes, to try the script itself")
    arguments = parser.parse_args()
    binary = arguments.binary
    sizes = Sizes(1 << 16, 32) if arguments.tiny else Sizes(256 << 20, 4096)
    started = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="gpu-check-") as folder:
        host = Host(binary, Path(folder), started + SECONDS_PER_CHECK)
        try:
            _, finding = host.ask(binary, "doctor", "--backend", "nccl")
        except Failed as failure:
            finding = f"collbench doctor {failure}"
        print(finding, flush=True)
        if not (count := re.search(r"GPUs: (\d+)$", finding)):
            return 3
        host.gpus = int(count[1])
        if host.gpus == 1:
            print("Ranks take turns on the one GPU, which checks correctness only.")
        passed = run_checks(host, sizes, started + TOTAL_SECONDS)
    print(f"{'PASSED' if passed else 'FAILED'} in {time.monotonic() - started:.0f} s")
    return 0 if passed else 1
