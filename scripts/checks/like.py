"""Holds `--like osu` to OSU on Open MPI and MPICH, and `--like imb` to IMB on Intel MPI, on two ranks.

Each round runs the tool, collbench and the tool again, in an order that rotates. The tool against itself is
the control. A case agrees if the median of the rounds' ratios is within 5%, or within the control's range.
The two largest sizes get half the rounds. OSU is measured only
where the folder of its collective programs is given.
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

from .collbench import executable
from .process import output
from .speed import programs

# For each collective: OSU's and IMB's names, and our size over theirs on two ranks.
COLLECTIVES = {
    "all_reduce": ("osu_allreduce", "Allreduce", 1),
    "broadcast": ("osu_bcast", "Bcast", 1),
    "all_gather": ("osu_allgather", "Allgather", 2),
    "all_to_all": ("osu_alltoall", "Alltoall", 2),
}
# Every program times this many calls at these sizes. A rank's share is the size that the tools print.
ITERATIONS = {3000: [8, 64, 512, 4 << 10], 100: [32 << 10, 256 << 10, 2 << 20], 4: [16 << 20, 64 << 20]}

# By share.
Means = dict[int, float]
# It takes a collective, the iterations and a folder for what it prints.
Runner = Callable[[str, int, Path], Means]


def ours(library: str, tool: str, name: str, iterations: int, saved: Path) -> Means:
    ranks = COLLECTIVES[name][2]
    sizes = ",".join(str(share * ranks) for share in ITERATIONS[iterations])
    # IMB runs a size once in full before it times it.
    warmup = iterations if tool == "imb" else max(1, iterations // 10)
    flags = f"--like {tool} --collective {name} --size {sizes} --iters {iterations} --warmup {warmup}"
    report = programs.report(f"--backend mpi {flags} --json {saved}/", programs.LIBRARIES[library][0])
    return {result["bytes"] // ranks: result["latency_us"]["mean"] for result in report["results"]}


def kept(printed: str, saved: Path) -> str:
    saved.mkdir(exist_ok=True)
    Path(saved, f"{len(list(saved.iterdir()))}.txt").write_text(printed)
    return printed


def osu(library: str, folder: Path, name: str, iterations: int, saved: Path) -> Means:
    shares = ITERATIONS[iterations]
    flags = f"-m {shares[0]}:{shares[-1]} -i {iterations} -x {max(1, iterations // 10)}"
    printed = output([*programs.LIBRARIES[library][0], folder / COLLECTIVES[name][0], *flags.split()])
    rows = [line.split() for line in kept(printed, saved).splitlines() if line[:1].isdigit()]
    return {int(size): float(us) for size, us in rows if int(size) in shares}


def imb(name: str, iterations: int, saved: Path) -> Means:
    printed = programs.imb_output([COLLECTIVES[name][1]], ITERATIONS[iterations], iterations)
    return {share: us for (_, share), us in programs.imb_times(kept(printed, saved)).items()}


def judge(library: str, tool: str, run_tool: Runner, rounds: int, folder: Path) -> bool:
    runs: dict[str, Runner] = {tool: run_tool, "ours": partial(ours, library, tool), "again": run_tool}
    means: dict[str, dict[tuple[str, int], list[float]]] = {side: defaultdict(list) for side in runs}
    for turn, name, iterations in itertools.product(range(rounds), COLLECTIVES, ITERATIONS):
        if iterations > min(ITERATIONS) or turn < rounds / 2:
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
    return 0 if passed else 1
