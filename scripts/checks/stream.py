"""Holds `stream` to the rate of a limited link, which needs root, and to IMB's Uniband on one host."""

import argparse
import itertools
import statistics
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from operator import truediv

from . import require
from .collbench import executable, measure
from .hosts import hosts
from .links import launch
from .process import output
from .speed import programs

RATE, GB_PER_S, BUCKET_BYTES = "200mbit", 0.025, 32 << 10
# Each size is timed for one or two seconds, so that a stall of the host cannot move the median.
ON_THE_LINK = ["--size 16K --iters 25", "--size 256K --iters 3"]
WINDOW = 64
# Both programs time this many windows at these sizes.
SIZES_BY_ITERATIONS = {5000: [8, 512], 300: [8 << 10, 64 << 10], 10: [1 << 20, 4 << 20]}
INTEL_MPI = programs.LIBRARIES["Intel MPI"][0]

# Messages per second, by size.
Rates = dict[int, float]
# A line to print, and whether its figure is within bounds.
Row = tuple[str, bool]


def on_the_link(binary: str) -> Iterator[Row]:
    with hosts("stream", 2, RATE) as network:
        network.limit_both_ways(RATE, BUCKET_BYTES)
        for backend, flags in itertools.product(["tcp", "gloo", "mpi"], ON_THE_LINK):
            (result,) = launch(network, binary, backend, f"--collective stream --warmup 1 {flags}")["results"]
            share = result["busbw_gb_per_s"] / GB_PER_S
            yield f"{backend} {result['bytes']} B: {share:.1%} of {RATE}", 0.9 <= share <= 1.0


def ours(binary: str, sizes: list[int], iterations: int) -> Rates:
    # IMB runs a size once in full before it times it.
    flags = f"--backend mpi --like imb --collective stream --window {WINDOW} --iters {iterations}"
    flags += f" --warmup {iterations} --size {','.join(map(str, sizes))}"
    return {each["bytes"]: each["messages_per_s"] for each in measure(binary, flags, INTEL_MPI)["results"]}


def uniband(sizes: list[int], iterations: int) -> Rates:
    with tempfile.NamedTemporaryFile("w") as lengths:
        lengths.write("".join(f"{size}\n" for size in sizes))
        lengths.flush()
        flags = f"-msglen {lengths.name} -iter {iterations} -iter_policy off -window_size {WINDOW} Uniband"
        printed = output([*INTEL_MPI, programs.PEERS / "intel-mpi/bin/IMB-MPI1", *flags.split()])
    rows = [line.split() for line in printed.splitlines() if line.strip()[:1].isdigit()]
    return {int(row[0]): float(row[3]) for row in rows}


def against_uniband(binary: str, turns: int) -> Iterator[Row]:
    """The programs take turns, and a ratio is the median of those within a turn, since a host's speed drifts.

    IMB runs twice, to show how well it agrees with itself.
    """
    programs_by_name: dict[str, Callable[[list[int], int], Rates]] = {
        "ours": partial(ours, binary),
        "IMB": uniband,
        "again": uniband,
    }
    names = list(programs_by_name)
    for iterations, sizes in SIZES_BY_ITERATIONS.items():
        rates: dict[str, list[Rates]] = {name: [] for name in names}
        for turn in range(turns):
            for name in names[turn % 3 :] + names[: turn % 3]:
                rates[name].append(programs_by_name[name](sizes, iterations))
        for size in sizes:
            own, theirs, again = ([each[size] for each in rates[name]] for name in names)
            ratio, control = (statistics.median(map(truediv, each, theirs)) for each in (own, again))
            line = (
                f"{size} B: {statistics.median(own):.0f} messages/s, Uniband {statistics.median(theirs):.0f}"
            )
            yield f"{line}, ratio {ratio:.3f}; Uniband to itself {control:.3f}", 0.9 <= ratio <= 1.1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=executable)
    parser.add_argument("--turns", type=int, default=15, help="launches of each program, for the medians")
    parser.add_argument("--only", choices=["link", "imb"])
    arguments = parser.parse_args()
    parts = {"link": on_the_link(arguments.binary), "imb": against_uniband(arguments.binary, arguments.turns)}
    missed = 0
    for name in [arguments.only] if arguments.only else parts:
        for line, holds in parts[name]:
            print(f"{name}: {line}{'' if holds else '  OUT OF BOUNDS'}", flush=True)
            missed += not holds
    require(missed == 0, f"{missed} figures are out of bounds")
