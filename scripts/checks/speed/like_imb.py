"""`--like imb` against IMB itself, on the same Intel MPI."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from ..process import output
from . import programs
from .sections import Row, sized

# IMB's name for each collective, and our size over the one that IMB prints, on two ranks.
COLLECTIVES = {
    "all_reduce": ("Allreduce", 1),
    "broadcast": ("Bcast", 1),
    "all_gather": ("Allgather", 2),
    "all_to_all": ("Alltoall", 2),
}
# Both programs time this many calls at these sizes. Left alone, IMB would time just one at 64 MiB.
SIZES_BY_ITERATIONS = {
    2000: [8, 64, 512, 4 << 10, 32 << 10],
    100: [256 << 10, 2 << 20],
    5: [16 << 20, 64 << 20],
}

# The mean of the ranks' means, by collective and size.
Means = dict[tuple[str, int], float]


def ours() -> Means:
    means = {}
    for iterations, sizes in SIZES_BY_ITERATIONS.items():
        # IMB runs a size once in full before it times it.
        flags = f"--backend mpi --like imb {sized(','.join(COLLECTIVES), sizes)} --iters {iterations}"
        report = programs.report(f"{flags} --warmup {iterations}", programs.LIBRARIES["Intel MPI"][0])
        for result in report["results"]:
            means[result["collective"], result["bytes"]] = result["latency_us"]["mean"]
    return means


def imb(preload: str = "") -> Means:
    means = {}
    for iterations, sizes in SIZES_BY_ITERATIONS.items():
        for shares in [1, 2]:
            names = {name: ours for ours, (name, each) in COLLECTIVES.items() if each == shares}
            times = programs.imb(list(names), [size // shares for size in sizes], iterations, preload)
            means.update({(names[name], size * shares): time for (name, size), time in times.items()})
    return means


def like_imb(turn: int) -> Iterator[Row]:
    """Two controls follow each case: IMB against itself, and us against an IMB with page-aligned buffers."""
    with tempfile.TemporaryDirectory() as folder:
        aligner = str(Path(folder) / "libaligned.so")
        output(["cc", "-shared", "-fPIC", "-o", aligner, str(programs.LOOPS / "aligned_alloc_mem.c")])
        runs: dict[str, Callable[[], Means]] = {"ours": ours, "IMB": imb, "again": imb}
        runs["aligned"] = lambda: imb(f"LD_PRELOAD={aligner}")
        order = list(runs)[turn % len(runs) :] + list(runs)[: turn % len(runs)]
        means = {name: runs[name]() for name in order}
    for case, mean in means["ours"].items():
        what, theirs = f"{case[0]} {case[1]} B", means["IMB"][case]
        yield Row(what, mean, theirs, least=0.95, most=1.05, slack=0.1, peer="IMB")
        yield Row("  IMB again", means["again"][case], theirs, peer="IMB")
        yield Row("  ours", mean, means["aligned"][case], peer="IMB, aligned")
