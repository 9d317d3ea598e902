"""Holds `--like osu` to OSU on Open MPI and MPICH, and `--like imb` to IMB on Intel MPI, on two ranks.

Each round runs the tool, collbench and the tool again, in an order that rotates. The tool against itself is the
control. A case agrees if the median of the rounds' ratios is within 5%, or within the range of the control's.
OSU is measured only where the folder of its collective programs is given.
"""

import argparse
import json
import math
import statistics
import tempfile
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

# By collective and share.
Means = dict[tuple[str, int], float]


def ours(library: str, tool: str, saved: Path) -> Means:
    means = {}
    for iterations, shares in ITERATIONS.items():
        for ranks in [1, 2]:
            names = ",".join(name for name, (*_, each) in COLLECTIVES.items() if each == ranks)
            sizes = ",".join(str(share * ranks) for share in shares)
            # IMB runs a size once in full before it times it.
            warmup = iterations if tool == "imb" else max(1, iterations // 10)
            flags = (
                f"--like {tool} --collective {names} --size {sizes} --iters {iterations} --warmup {warmup}"
            )
            report = programs.report(f"--backend mpi {flags} --json {saved}/", programs.LIBRARIES[library][0])
            for result in report["results"]:
                means[result["collective"], result["bytes"] // ranks] = result["latency_us"]["mean"]
    return means


def kept(printed: str, saved: Path) -> str:
    saved.mkdir(exist_ok=True)
    Path(saved, f"{len(list(saved.iterdir()))}.txt").write_text(printed)
    return printed


def osu(library: str, folder: Path, saved: Path) -> Means:
    means = {}
    for iterations, shares in ITERATIONS.items():
        for name, (program, *_) in COLLECTIVES.items():
            flags = f"-m {shares[0]}:{shares[-1]} -i {iterations} -x {max(1, iterations // 10)}"
            printed = kept(output([*programs.LIBRARIES[library][0], folder / program, *flags.split()]), saved)
            rows = [line.split() for line in printed.splitlines() if line[:1].isdigit()]
            means.update({(name, int(size)): float(us) for size, us in rows if int(size) in shares})
    return means


def imb(saved: Path) -> Means:
    means, names = {}, {theirs: name for name, (_, theirs, _) in COLLECTIVES.items()}
    for iterations, shares in ITERATIONS.items():
        times = programs.imb_times(kept(programs.imb_output(list(names), shares, iterations), saved))
        means.update({(names[name], share): us for (name, share), us in times.items()})
    return means


def judge(library: str, tool: str, run_tool: Callable[[Path], Means], rounds: int, folder: Path) -> bool:
    runs: dict[str, Callable[[Path], Means]] = {
        tool: run_tool,
        "ours": partial(ours, library, tool),
        "again": run_tool,
    }
    means: dict[str, list[Means]] = {name: [] for name in runs}
    for turn in range(rounds):
        for name in (list(runs) * 2)[turn % 3 :][:3]:
            means[name].append(runs[name](folder / name))

    def ratios(name: str, case: tuple[str, int]) -> list[float]:
        return [own[case] / theirs[case] for own, theirs in zip(means[name], means[tool], strict=True)]

    print(
        f"\n--like {tool} on {library}, {rounds} rounds: the tool's µs, ours over it, and the control's range"
    )
    cases = sorted(means["ours"][0])
    medians = {
        name: {case: statistics.median(ratios(name, case)) for case in cases} for name in ["ours", "again"]
    }
    agreeing = 0
    for case in cases:
        ratio, control = medians["ours"][case], ratios("again", case)
        agrees = min(0.95, *control) <= ratio <= max(1.05, *control)
        agreeing += agrees
        print(
            f"{case[0]:<11}{case[1]:>9} B {statistics.median(each[case] for each in means[tool]):10.2f} {ratio:6.2f}  "
            f"{medians['again'][case]:.2f} ({min(control):.2f} to {max(control):.2f}){'' if agrees else '  APART'}"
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
        print(
            f"{name}: {close} within 5%; the geometric mean is {small:.3f} up to 4 KiB, and {large:.3f} above."
        )
    compare = [programs.binary, "compare", folder / tool, folder / "ours", "--world-size", "2"]
    print("compare:", output(compare).replace(f"{folder}/", "").split("\n\n")[0])
    compared = json.loads(output([*compare, "--format", "json"]))["cases"]
    print(f"It joined {sum(len(case['results']) == 2 for case in compared)} cases.", flush=True)
    return agreeing >= 0.95 * len(cases)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=executable)
    parser.add_argument("--osu-openmpi", type=Path, metavar="FOLDER", help="OSU, built for Debian's Open MPI")
    parser.add_argument("--osu-mpich", type=Path, metavar="FOLDER", help="OSU, built for Debian's MPICH")
    parser.add_argument("--no-imb", action="store_true")
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    programs.binary = arguments.binary
    folders = {"Open MPI": arguments.osu_openmpi, "MPICH": arguments.osu_mpich}
    contests: list[tuple[str, str, Callable[[Path], Means]]] = [
        (library, "osu", partial(osu, library, folder)) for library, folder in folders.items() if folder
    ]
    contests += [] if arguments.no_imb else [("Intel MPI", "imb", imb)]
    passed = True
    for contest in contests:
        with tempfile.TemporaryDirectory() as folder:
            passed &= judge(*contest, arguments.rounds, Path(folder))
    return 0 if passed else 1
