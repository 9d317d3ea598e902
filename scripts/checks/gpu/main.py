"""Checks a collbench binary on this host's GPUs, and ends within 8 minutes.

It keeps every report, with what NVML, NCCL and PyTorch say on this host, in a new folder.
Exits 0 if no check failed, 1 if one did, and 3 if the nccl backend does not work here.
"""

import argparse
import re
import shlex
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from .. import Failed, require
from ..collbench import Report, executable, read
from . import commands, records
from .launches import PEERS, PYTHON, Host, NotAvailable, require_python, require_torch, require_validated

TOTAL_SECONDS = 460
SECONDS_PER_CHECK = 120
ONCE = "--iters 1 --warmup 0"
MATMUL_TYPES = ["float32", "tf32", "float16", "bfloat16"]
# The counts of torch_cuda_loop.py.
LIKE_TORCH = "--warmup 10 --iters 30"
MATMULS = "--mode compute --num-compute 10"
ROUNDS = 3
# Our speed over PyTorch's.
MATMUL_AIM = 0.97
LARGE_AIM = 1 / 1.03
SMALL_AIM = 1.0
LONGEST_VALIDATION_S = 10
PLUGIN = """import torch.distributed as dist
def all_reduce(tensor):
    dist.reduce(tensor, 0)
    dist.broadcast(tensor, 0)
"""


@dataclass
class Sizes:
    large_bytes: int
    huge_bytes: int
    mm_dim: int
    diagnose_flags: str
    workload: str
    tune_seconds: int


def validates(host: Host, flags: str, ranks: int, backend: str = "nccl") -> str:
    report = host.measure(f"--backend {backend} --device cuda {flags}", ranks, by_launcher=backend == "mpi")
    return f"{require_validated(report)} cases validated, {len(report['skipped'])} skipped"


def warnings_with(report: Report, words: str) -> list[str]:
    return [warning for result in report["results"] for warning in result["warnings"] if words in warning]


def gate_holds(host: Host) -> str:
    """With one rank, nothing but a fault in the gate can make it expire or fail to."""
    flags = "--backend nccl --collective all_reduce --size 64 --iters 3 --warmup 0"
    expired = warnings_with(host.measure(flags, 1), "to queue some iterations")
    require(not expired, "".join(expired))
    blocked = host.measure(flags, 1, variables={"CUDA_LAUNCH_BLOCKING": "1"})
    require(warnings_with(blocked, "CUDA_LAUNCH_BLOCKING"), "a gate that had to expire was not reported")
    return "it holds, and reports when it cannot"


def validates_quickly(host: Host, sizes: Sizes) -> str:
    flags = f"--backend nccl --collective all_reduce --placement out --size {sizes.huge_bytes} {ONCE}"
    report = host.measure(flags, 1)
    require_validated(report)
    seconds = (report["results"][0]["finished_unix_ms"] - report["results"][0]["started_unix_ms"]) / 1000
    finding = f"a case of {sizes.huge_bytes} bytes takes {seconds:.1f} s"
    require(seconds < LONGEST_VALIDATION_S, finding)
    return finding


def registers(host: Host, kind: str, ranks: int) -> str:
    flags = f"--backend nccl --collective all --placement both --size 4100,64K --register {kind} {ONCE}"
    try:
        report = host.measure(flags, ranks)
    except Failed as failure:
        if refusal := re.search(r"registration needs NCCL.*", str(failure)):
            raise NotAvailable(refusal[0]) from None
        raise
    cases = require_validated(report)
    if declined := warnings_with(report, "NCCL declined"):
        raise NotAvailable(declined[0])
    return f"{cases} cases validated"


def needs_no_all_reduce(host: Host) -> str:
    flags = f"--backend nccl --collective sendrecv --size 4100 {ONCE}"
    require_validated(host.measure(flags, 2, variables={"NCCL_ALGO": "PAT"}))
    return "the ranks align under NCCL_ALGO=PAT"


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


def beside_torch(host: Host, ranks: int, measure: Callable[[], dict[str, tuple[float, float]]]) -> str:
    """`measure` maps each of torch_cuda_loop.py's cases to our microseconds and the aim.

    A GPU's clock falls as it heats, so the two sides alternate and the median round is quoted.
    """
    rounds = []
    for _ in range(ROUNDS):
        ours, path = measure(), host.new_file()
        host.run_ranks([PYTHON, PEERS / "torch_cuda_loop.py", path, *ours], ranks)
        rounds.append((ours, read(path)))
    lines, keeps_up = [], True
    for case, (_, aim) in ours.items():
        timed = sorted((theirs[case] / mine[case][0], mine[case][0]) for mine, theirs in rounds)
        speed, us = timed[len(timed) // 2]
        spread = f"{timed[0][0]:.3f} to {timed[-1][0]:.3f}"
        lines.append(f"{case}: {us:.1f} us, PyTorch {us * speed:.1f} us, speed {speed:.3f}x ({spread})")
        keeps_up &= speed >= aim
    if not keeps_up:
        raise Failed("\n".join(["slower than PyTorch", *lines]))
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
    try:
        require_torch(host)
    except NotAvailable as reason:
        raise NotAvailable(f"{len(matmul_times(host, sizes))} types ran correctly, but {reason}") from None
    return beside_torch(
        host, 1, lambda: {case: (us, MATMUL_AIM) for case, us in matmul_times(host, sizes).items()}
    )


def collectives_keep_up(host: Host, sizes: Sizes) -> str:
    if host.gpus < 2:
        raise NotAvailable("not measured: needs two GPUs")
    require_torch(host)
    flags = f"--backend nccl --collective all_reduce,all_to_all --size 2200,{sizes.large_bytes} {LIKE_TORCH}"

    def entry(result: Report) -> tuple[str, tuple[float, float]]:
        size = result["requested_bytes"]
        aim = LARGE_AIM if size == sizes.large_bytes else SMALL_AIM
        return f"{result['collective']}:{size}", (result["latency_us"]["p50"], aim)

    return beside_torch(host, host.gpus, lambda: dict(map(entry, host.measure(flags, host.gpus)["results"])))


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


def plugin_validates(host: Host) -> str:
    require_torch(host)
    plugin = host.new_file(".py")
    plugin.write_text(PLUGIN)
    flags = f"--collective all_reduce --size 4100 {ONCE}"
    return validates(host, flags, 2, f"torch:nccl,python:{shlex.quote(str(plugin))}")


def checks(host: Host, sizes: Sizes) -> Iterator[tuple[str, Callable[[], str]]]:
    """The most important come first, as the time may run out."""
    worlds = [1, 2, 3] if host.gpus == 1 else sorted({2, host.gpus})
    for ranks in worlds:
        flags = f"--collective all --dtype all --op all --placement both --size 4100 {ONCE}"
        yield f"every case, {ranks} ranks", partial(validates, host, flags, ranks)
    yield "a killed rank", partial(survives_a_killed_rank, host)
    yield "the gate", partial(gate_holds, host)
    yield "NVML's answers", partial(records.saves_nvml, host)
    yield "NCCL's logs", partial(records.saves_nccl_logs, host)
    yield "PyTorch's records", partial(records.saves_torch_records, host)
    yield "diagnose", partial(commands.diagnoses, host, sizes.diagnose_flags)
    yield "replay", partial(commands.replays, host, sizes.workload)
    yield "a model, on several streams", partial(commands.replays_a_model, host)
    yield "a series, with tune's lists", partial(commands.obeys_lists, host)
    yield "tune", partial(commands.tunes, host, sizes.tune_seconds)
    yield "nccl-tests' flags", partial(commands.stands_in, host)
    yield "beside nccl-tests", partial(commands.matches_nccl_tests, host, sizes.large_bytes)
    yield "matmuls beside PyTorch", partial(matmuls_keep_up, host, sizes)
    yield "collectives beside PyTorch", partial(collectives_keep_up, host, sizes)
    most = worlds[-1]
    small = "--size 4100 --iters 5 --warmup 1"
    with_matmuls = f"--collective all_reduce,all_to_all {small} --num-compute 3 --mm-dim {sizes.mm_dim // 4}"
    # Starting NCCL on many GPUs is slow, so only the checks that gain from them use them all.
    for name, flags, ranks in [
        ("every root", f"--collective all --root all --placement both --size 4100 {ONCE}", most),
        ("large buffers", f"--collective all --size {sizes.large_bytes // 4} {ONCE}", most),
        ("CUDA graphs", f"--collective all --placement both --cuda-graph --timing pipelined {small}", most),
        ("pipelined, fresh buffers", f"--collective all --timing pipelined --buffers fresh {small}", 2),
        ("every call validated", f"--collective all --validate every {small}", 2),
        ("--iters auto", "--collective all_reduce,stream --size 4100 --iters auto", 2),
        ("sub-groups", f"--collective all --group-stride 2 {small}", 4),
        ("comms-compute", f"--mode comms-compute {with_matmuls}", 2),
        ("overlap", f"--mode overlap {with_matmuls}", 2),
    ]:
        yield name, partial(validates, host, flags, ranks)
    yield "local registration", partial(registers, host, "local", 2)
    yield "symmetric registration", partial(registers, host, "symmetric", most)
    yield "validation's speed", partial(validates_quickly, host, sizes)
    yield "no all_reduce", partial(needs_no_all_reduce, host)
    yield "an injected delay", partial(shows_a_late_rank, host)
    yield "a plug-in on CUDA", partial(plugin_validates, host)
    for backend in ["torch-nccl", "xla", "mpi", "ucc"]:
        yield f"{backend} on CUDA", partial(other_backend_validates, host, backend)


def say(host: Host, line: str) -> None:
    print(line, flush=True)
    with (host.folder / "verdicts.txt").open("a") as verdicts:
        print(line, file=verdicts)


def choose_sizes(is_tiny: bool, folder: Path) -> Sizes:
    if not is_tiny:
        return Sizes(256 << 20, 4 << 30, 4096, "", "dlrm", 40)
    workload = folder / "tiny.toml"
    workload.write_text('step = [{ collective = "all_reduce", size = "4K" }, { matmul = [8, 8, 8] }]\n')
    return Sizes(1 << 16, 1 << 20, 32, "--size 64K --mm-dim 8", shlex.quote(str(workload)), 1)


def run_checks(host: Host, sizes: Sizes, only: str, end: float) -> bool:
    passed = True
    chosen = [(name, check) for name, check in checks(host, sizes) if re.search(only, name)]
    require(chosen, f"no check's name matches {only!r}; run without --only to see the names")
    for name, check in chosen:
        host.check = name
        host.deadline = min(end, time.monotonic() + SECONDS_PER_CHECK)
        try:
            if time.monotonic() >= end:
                raise Failed("not run: the time is up")
            verdict, detail = "ok", check()
        except NotAvailable as reason:
            verdict, detail = "not available", str(reason)
        except Failed as failure:
            verdict, detail, passed = "FAILED", str(failure), False
        say(host, f"{verdict:<14}{name:<28}" + detail.replace("\n", "\n" + " " * 42))
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=executable, help="the collbench to check")
    parser.add_argument("--tiny", action="store_true", help="use tiny sizes, to try the script itself")
    parser.add_argument(
        "--save", type=Path, default=Path(), metavar="DIR", help="where to make the new folder"
    )
    parser.add_argument("--only", default="", metavar="REGEX", help="run the checks whose names match")
    arguments = parser.parse_args()
    binary = arguments.binary
    started = time.monotonic()
    try:
        arguments.save.mkdir(parents=True, exist_ok=True)
        folder = Path(
            tempfile.mkdtemp(prefix=time.strftime("gpu-check-%Y%m%d-"), dir=arguments.save)
        ).resolve()
    except OSError as error:
        raise Failed(f"cannot make a folder in {arguments.save}: {error.strerror}; see --save") from None
    host = Host(binary, folder, started + SECONDS_PER_CHECK)
    try:
        _, finding = host.ask(binary, "doctor", "--backend", "nccl")
    except Failed as failure:
        finding = f"collbench doctor {failure}"
    say(host, finding)
    if not (count := re.search(r"GPUs: (\d+)$", finding)):
        return 3
    host.gpus = int(count[1])
    if host.gpus == 1:
        say(host, "Ranks take turns on the one GPU, which checks correctness only.")
    passed = run_checks(host, choose_sizes(arguments.tiny, folder), arguments.only, started + TOTAL_SECONDS)
    verdict = "PASSED" if passed else "FAILED"
    say(host, f"{verdict} in {time.monotonic() - started:.0f} s; the files are in {folder}")
    return 0 if passed else 1
