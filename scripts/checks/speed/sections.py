"""One round of each comparison. A section runs our side and the peer's back to back."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import inf
from typing import TypeVar

from . import programs
from .programs import LIBRARIES, p50s, report

ALL_REDUCE = [2200, 9944, 22372]
ALL_TO_ALL = [134_000_000, 244_000_000, 544_000_000]
SHARED_MEMORY_PEERS = ["Intel MPI", "Open MPI", "MPICH", "UCC"]
TCP_PEERS = ["Open MPI over TCP"]
SMALL = "--iters 2000 --warmup 200"
# Validating gigabytes would take longer than timing them; the tests do it.
LARGE = "--iters 5 --warmup 2 --validate false"

# For a peer whose own buffers are on huge pages.
HUGE = "--pages huge"

Ours = TypeVar("Ours")
Theirs = TypeVar("Theirs")


@dataclass(frozen=True)
class Row:
    what: str
    ours: float
    theirs: float
    unit: str = "us"
    # The target, as bounds on theirs / ours, or else on how much more ours may be.
    least: float = 0
    most: float = inf
    slack: float = 0
    peer: str = ""
    # Whether a difference within the range of the peer's own launches also meets the target.
    allows_spread: bool = False
    # Whether several peers have this row, of which the one with the lowest median ratio counts.
    is_contest: bool = False


def in_turn(turn: int, ours: Callable[[], Ours], theirs: Callable[[], Theirs]) -> tuple[Ours, Theirs]:
    if turn % 2 == 0:
        return ours(), theirs()
    first = theirs()
    return ours(), first


def sized(collective: str, sizes: Sequence[int]) -> str:
    return f"--collective {collective} --size {','.join(map(str, sizes))}"


def against_fastest(backend: str, peers: Sequence[str], flags: str, note: str, least: float) -> Iterator[Row]:
    """Each peer shares a launch with our backend, in alternating blocks; the closest one counts."""
    rows: dict[tuple[str, int], list[Row]] = {}
    for peer in peers:
        launcher, library = LIBRARIES[peer]
        times = p50s(f"--backend {backend},{library} {flags}", launcher)
        for (name, collective, size), ours in times.items():
            if name == backend:
                what = f"{backend} {collective} {size} B{note}"
                row = Row(what, ours, times[library, collective, size], least=least, peer=peer)
                rows.setdefault((collective, size), []).append(row)
    return (min(each, key=lambda row: row.theirs / row.ours) for each in rows.values())


def basics(turn: int) -> Iterator[Row]:
    flags = "--backend gloo --mode compute --ranks 1 --num-compute 1 --iters 20"
    ours, theirs = in_turn(
        turn,
        lambda: report(flags, ["taskset", "-c", str(programs.CORES[0])])["results"][0]["latency_us"]["p50"],
        lambda: 2e6 / programs.openblas_gflops(1000, 20),
    )
    yield Row("matmul 1000 x 1000, one core", ours, theirs, least=0.9, peer="OpenBLAS")
    started = time.perf_counter()
    small = report("--backend gloo --collective all_reduce --size small")
    yield Row(
        "launch to result, all_reduce small",
        1e3 * (time.perf_counter() - started),
        100,
        "ms",
        1,
        peer="limit",
    )
    yield Row("harness cost per iteration", small["harness_cost_us"], 0.1, least=1, peer="limit")
    for collective, size, buffers in [("all_reduce", 2200, 1), ("all_to_all", ALL_TO_ALL[0], 2)]:
        peak = programs.peak_bytes(f"--backend gloo {sized(collective, [size])} --iters 2 --warmup 0")
        yield Row(
            f"memory beyond the buffers, {collective} small",
            (peak - buffers * size) / 1e6,
            32,
            "MB",
            1,
            peer="limit",
        )


def pytorch(turn: int) -> Iterator[Row]:
    def compare(collective: str, sizes: Sequence[int], iterations: int, least: float) -> Iterator[Row]:
        ours, theirs = in_turn(
            turn,
            lambda: p50s(f"--backend gloo --no-pin {sized(collective, sizes)} --iters {iterations}"),
            lambda: programs.python_loop("torch_loop.py", collective, sizes, iterations),
        )
        for size in sizes:
            what = f"gloo {collective} {size} B"
            yield Row(what, ours["gloo", collective, size], theirs[size], least=least, peer="PyTorch's Gloo")

    yield from compare("all_reduce", ALL_REDUCE, 200, 20)
    yield from compare("all_to_all", ALL_TO_ALL[:1], 10, 1.3)


def workers(turn: int) -> Iterator[Row]:
    def compare(backend: str, script: str) -> Row:
        ours, theirs = in_turn(
            turn,
            lambda: p50s(f"--backend {backend} --collective all_reduce --size 64K --iters 200"),
            lambda: programs.python_loop(script, "all_reduce", [65536], 200),
        )
        return Row(
            f"{backend} all_reduce 65536 B",
            ours[backend, "all_reduce", 65536],
            theirs[65536],
            peer="a bare loop",
        )

    yield compare("torch-gloo", "torch_loop.py")
    yield compare("xla", "jax_loop.py")


def imb(turn: int) -> Iterator[Row]:
    def compare(sizes: Sequence[int], iterations: int, note: str) -> Iterator[Row]:
        flags = f"--backend mpi {HUGE} --placement out {sized('all_reduce', sizes)} --iters {iterations}"
        ours, theirs = in_turn(
            turn,
            lambda: report(flags, LIBRARIES["Intel MPI"][0])["results"],
            lambda: programs.imb_all_reduce(sizes, iterations),
        )
        for result, size in zip(ours, sizes, strict=True):
            mean = statistics.mean(result["rank_mean_us"])
            yield Row(
                f"mpi all_reduce {size} B, mean, {note}",
                mean,
                theirs[size],
                least=0.95,
                most=1.05,
                slack=0.1,
                peer="IMB",
            )

    yield from compare(ALL_REDUCE, 10_000, "listed")
    for size in ALL_REDUCE:
        yield from compare([size], 10_000, "alone")
    yield from compare([4 << 20], 100, "alone")
    # The control: the list of sizes decides where IMB's buffers lie, and should decide nothing else.
    listed = programs.imb_all_reduce(ALL_REDUCE, 10_000)
    for size in ALL_REDUCE:
        alone = programs.imb_all_reduce([size], 10_000)[size]
        yield Row(f"IMB itself at {size} B, alone", alone, listed[size], peer="IMB, listed")


def all_reduce_presets(turn: int) -> Iterator[Row]:
    flags = f"{sized('all_reduce', ALL_REDUCE)} {SMALL}"
    for buffers in ["hot", "fresh"]:
        yield from against_fastest(
            "shm", SHARED_MEMORY_PEERS, f"{flags} --buffers {buffers}", f", {buffers}", 2
        )
    yield from against_fastest("tcp", TCP_PEERS, flags, "", 1.4)


def all_to_all_presets(turn: int) -> Iterator[Row]:
    flags = f"{sized('all_to_all', ALL_TO_ALL)} {LARGE}"
    private = list(against_fastest("shm", SHARED_MEMORY_PEERS, flags, "", 1 / 1.1))
    yield from private
    yield from against_fastest("shm", [private[0].peer], f"{flags} --shared-buffers", ", shared buffers", 1)
    yield from against_fastest("tcp", TCP_PEERS, flags, "", 1.2)


def tcp_sweep(turn: int) -> Iterator[Row]:
    for sizes in ["-b 8 -e 2M -f 8 --iters 200 --warmup 20", f"--size 16M,256M {LARGE}"]:
        yield from against_fastest(
            "tcp", TCP_PEERS, f"--collective all_reduce,all_to_all {sizes}", "", 1 / 1.1
        )


def floors(turn: int) -> Iterator[Row]:
    def compare(
        backend: str, collective: str, sizes: Sequence[int], method: str, iterations: int
    ) -> Iterator[Row]:
        ours, theirs = in_turn(
            turn,
            lambda: p50s(f"--backend {backend} {HUGE} {sized(collective, sizes)} {method}"),
            lambda: programs.floors(backend, collective, sizes, iterations),
        )
        for size in sizes:
            what = f"{backend} {collective} {size} B"
            yield Row(
                what,
                ours[backend, collective, size],
                theirs[size],
                least=1 / 1.25,
                slack=0.2,
                peer="the floor",
            )

    for backend in ["shm", "tcp"]:
        yield from compare(backend, "all_reduce", ALL_REDUCE, SMALL, 2000)
    yield from compare("tcp", "all_to_all", ALL_TO_ALL, LARGE, 5)


def crowded(turn: int) -> Iterator[Row]:
    for ranks in [4, 8]:
        for backend in ["shm", "tcp"]:
            flags = f"--backend {backend},mpi --collective all_reduce,all_to_all --size 2200,1M --iters 30"
            times = p50s(flags, programs.crowded_open_mpi(ranks, over_tcp=backend == "tcp"))
            for (name, collective, size), ours in times.items():
                if name == backend:
                    what = f"{backend} {collective} {size} B, {ranks} ranks"
                    yield Row(what, ours, times["mpi", collective, size], least=1, peer="Open MPI")


SECTIONS: list[Callable[[int], Iterator[Row]]] = [
    basics,
    pytorch,
    workers,
    imb,
    all_reduce_presets,
    all_to_all_presets,
    tcp_sweep,
    floors,
    crowded,
]
