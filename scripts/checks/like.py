"""Holds `--like osu` to OSU on Open MPI and MPICH, and `--like imb` to IMB on Intel MPI, on two ranks.

Each round runs the tool, collbench and the tool again, in an order that rotates. The tool against itself is
the control. A case agrees if the median of the rounds' ratios is within 5%, or within the control's range.
IMB and `--like imb` each choose their own iterations. OSU's would take minutes at the two largest sizes, so
it and `--like osu` are given the same ones, and half the rounds there. OSU is measured only where the folder
of its collective programs is given.
"""

import argparse
import itertools
import math
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

from . import require
from .collbench import executable
from .hosts import hosts
from .process import output
from .speed import programs
from .speed.sections import in_turn

# For each collective: OSU's and IMB's names, and our size over theirs on two ranks.
COLLECTIVES = {
    "all_reduce": ("osu_allreduce", "Allreduce", 1),
    "broadcast": ("osu_bcast", "Bcast", 1),
    "all_gather": ("osu_allgather", "Allgather", 2),
    "all_to_all": ("osu_alltoall", "Alltoall", 2),
}
# The sizes of each launch, by the calls that OSU times there. The tools print a rank's share as the size.
ITERATIONS = {3000: [8, 64, 512, 4 << 10], 100: [32 << 10, 256 << 10, 2 << 20], 5: [16 << 20, 64 << 20]}
# With fewer, OSU's buffers are still cold when it starts to time them.
LEAST_WARMUP = 10

# By share.
Means = dict[int, float]
# It takes a collective, the iterations and a folder for what it prints.
Runner = Callable[[str, int, Path], Means]


def ours(library: str, tool: str, name: str, iterations: int, saved: Path) -> Means:
    ranks = COLLECTIVES[name][2]
    sizes = ",".join(str(share * ranks) for share in ITERATIONS[iterations])
    flags = f"--like {tool} --collective {name} --size {sizes}"
    if tool == "osu":
        flags += f" --iters {iterations} --warmup {max(LEAST_WARMUP, iterations // 10)}"
    report = programs.report(f"--backend mpi {flags} --json {saved}/", programs.LIBRARIES[library][0])
    return {result["bytes"] // ranks: result["latency_us"]["mean"] for result in report["results"]}


def kept(printed: str, saved: Path) -> str:
    saved.mkdir(exist_ok=True)
    Path(saved, f"{len(list(saved.iterdir()))}.txt").write_text(printed)
    return printed


def osu(library: str, folder: Path, name: str, iterations: int, saved: Path) -> Means:
    shares = ITERATIONS[iterations]
    flags = f"-m {shares[0]}:{shares[-1]} -i {iterations} -x {max(LEAST_WARMUP, iterations // 10)}"
    printed = output([*programs.LIBRARIES[library][0], folder / COLLECTIVES[name][0], *flags.split()])
    rows = [line.split() for line in kept(printed, saved).splitlines() if line[:1].isdigit()]
    return {int(size): float(us) for size, us in rows if int(size) in shares}


def imb(name: str, iterations: int, saved: Path) -> Means:
    printed = programs.imb_output([COLLECTIVES[name][1]], ITERATIONS[iterations])
    return {share: us for (_, share), us in programs.imb_times(kept(printed, saved)).items()}


def judge(library: str, tool: str, run_tool: Runner, rounds: int, folder: Path) -> bool:
    runs: dict[str, Runner] = {tool: run_tool, "ours": partial(ours, library, tool), "again": run_tool}
    means: dict[str, dict[tuple[str, int], list[float]]] = {side: defaultdict(list) for side in runs}
    for turn, name, iterations in itertools.product(range(rounds), COLLECTIVES, ITERATIONS):
        if tool == "imb" or iterations > min(ITERATIONS) or turn < rounds / 2:
            for side in (list(runs) * 2)[turn % 3 :][:3]:
                for share, us in runs[side](name, iterations, folder / side).items():
                    means[side][name, share].append(us)

    def ratios(side: str, case: tuple[str, int]) -> list[float]:
        return [own / theirs for own, theirs in zip(means[side][case], means[tool][case], strict=True)]

    print(f"\n--like {tool} on {library}, {rounds} rounds: the tool's µs, ours over it, and the control")
    cases = sorted(means["ours"])
    medians = {
        name: {case: statistics.median(ratios(name, case)) for case in cases} for name in ["ours", "again"]
    }
    agreeing = 0
    for case in cases:
        ratio, control = medians["ours"][case], ratios("again", case)
        agrees = min(0.95, *control) <= ratio <= max(1.05, *control)
        agreeing += agrees
        us = statistics.median(means[tool][case])
        print(
            f"{case[0]:<11}{case[1]:>9} B {us:10.2f} {ratio:6.2f}  {medians['again'][case]:.2f} "
            f"({min(control):.2f} to {max(control):.2f}){'' if agrees else '  APART'}"
        )
    print(f"{agreeing} of {len(cases)} cases agree.")
    for name, of_case in medians.items():
        close = sum(abs(ratio - 1) <= 0.05 for ratio in of_case.values())
        small, large = (
            math.exp(
                statistics.mean(math.log(of_case[case]) for case in cases if (case[1] <= 4096) == is_small)
            )
            for is_small in [True, False]
        )
        print(f"{name}: {close} within 5%; geometric mean {small:.3f} up to 4 KiB, and {large:.3f} above.")
    for side in medians:
        compared = output([programs.binary, "compare", folder / tool, folder / side, "--world-size", "2"])
        print("compare:", compared.replace(f"{folder}/", "").split("\n\n")[0], flush=True)
    return agreeing >= 0.95 * len(cases)


def choices(rounds: int) -> None:
    """What each choice of method is worth, on Open MPI."""
    variants = ["", "--placement out", "--buffers fresh", "--pages huge", "--timing pipelined"]
    variants += ["--like osu --placement in --dtype float32", "--like osu"]
    times: dict[str, list[list[float]]] = {flags: [] for flags in variants}
    for turn, place in itertools.product(range(rounds), range(len(variants))):
        flags = variants[(turn + place) % len(variants)]
        line = f"--backend mpi --collective all_reduce --size 8,4M --iters 200 {flags}"
        results = programs.report(line, programs.LIBRARIES["Open MPI"][0])["results"]
        times[flags].append([each["latency_us"]["p50"] or each["latency_us"]["mean"] for each in results])
    print(f"\nall_reduce of 8 B and of 4 MiB over the default's, {rounds} rounds: the median and range")
    for flags in variants[1:]:
        pairs = list(zip(times[flags], times[""], strict=True))
        ratios = [[own[size] / usual[size] for own, usual in pairs] for size in range(2)]
        cells = (f"{statistics.median(each):.2f} ({min(each):.2f} to {max(each):.2f})" for each in ratios)
        print(f"{flags:<44}{'   '.join(cells)}", flush=True)


def across_hosts(folder: Path, rounds: int) -> None:
    """Only across hosts does collbench record a path, which OSU never does. It needs root."""
    with hosts("like", 2) as cluster, cluster.mpirun() as mpirun:
        start = [*map(str, mpirun), "-n", "2"]

        def theirs() -> float:
            return float(output([*start, folder / "osu_allreduce", "-m", "8:8", "-i", "5000"]).split()[-1])

        def own() -> float:
            report = programs.report(
                "--backend mpi --like osu --collective all_reduce --size 8 --iters 5000", start
            )
            require(report["backends"][0]["path"]["devices"] == ["eth0"], "the path was not recorded")
            return float(report["results"][0]["latency_us"]["mean"])

        pairs = [in_turn(turn, own, theirs) for turn in range(rounds)]
    ratios = [mine / osus for mine, osus in pairs]
    print(
        f"\nall_reduce of 8 B between two hosts, with its path recorded: {statistics.median(ratios):.2f} "
        f"({min(ratios):.2f} to {max(ratios):.2f}) of OSU's time"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=executable)
    parser.add_argument("--osu-openmpi", type=Path, metavar="FOLDER", help="OSU, built for Debian's Open MPI")
    parser.add_argument("--osu-mpich", type=Path, metavar="FOLDER", help="OSU, built for Debian's MPICH")
    parser.add_argument("--no-imb", action="store_true")
    parser.add_argument("--rounds", type=int, default=12)
    arguments = parser.parse_args()
    programs.binary = arguments.binary
    folders = {"Open MPI": arguments.osu_openmpi, "MPICH": arguments.osu_mpich}
    contests: list[tuple[str, str, Runner]] = [
        (library, "osu", partial(osu, library, folder)) for library, folder in folders.items() if folder
    ]
    contests += [] if arguments.no_imb else [("Intel MPI", "imb", imb)]
    passed = True
    for contest in contests:
        with tempfile.TemporaryDirectory() as folder:
            passed &= judge(*contest, arguments.rounds, Path(folder))
    choices(arguments.rounds)
    if arguments.osu_openmpi:
        across_hosts(arguments.osu_openmpi, arguments.rounds)
    return 0 if passed else 1
