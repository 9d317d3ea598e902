"""Records and tunes real MPI programs, and checks the outcome from outside collbench.

It needs scripts/peers/install-programs, and root for the parts that use test hosts.

counts: the calls and bytes of each rank equal those that a separate counter finds in a separate run.
cost: how much recording slows each program, and an all_reduce of 8 B.
gain: one command tunes Quantum ESPRESSO on six limited hosts, which is then timed apart.
nothing: how often tune writes settings for a program that has nothing to gain.
site: rules for a range of rank counts, which a C program gets through each of the files.
"""

import argparse
import itertools
import json
import os
import re
import resource
import shlex
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from . import REPOSITORY, require
from .collbench import executable, use_peers
from .hosts import hosts
from .process import Command, output
from .tune import RATE, WARM_BYTES, build, sourced

FIXTURES = REPOSITORY / "tests/fixtures/record"
DEBIAN = Path("/usr/lib/x86_64-linux-gnu")


@dataclass(frozen=True)
class Job:
    name: str
    library: str
    program: Command
    # It matches what the program prints of its results.
    result: str


def silicon(cells: int, cutoff: int, threshold: str) -> str:
    """An input of pw.x: a row of cubic cells of eight atoms."""
    lattice = [(0, 0, 0), (0, 2, 2), (2, 0, 2), (2, 2, 0)]
    sites = itertools.product(range(cells), lattice, [0, 1])
    atoms = "".join(f"Si {(x + d) / 4} {(y + d) / 4} {(z + d) / 4 + cell}\n" for cell, (x, y, z), d in sites)
    return (
        "&control pseudo_dir='/usr/share/espresso/pseudo', disk_io='none' /\n"
        f"&system ibrav=6, celldm(1)=10.26, celldm(3)={cells}, nat={8 * cells}, ntyp=1, ecutwfc={cutoff} /\n"
        f"&electrons conv_thr={threshold} /\nATOMIC_SPECIES\nSi 28.086 Si.pz-vbc.UPF\n"
        f"ATOMIC_POSITIONS alat\n{atoms}K_POINTS gamma\n"
    )


def write_inputs() -> None:
    Path("silicon.in").write_text(silicon(3, 12, "1e-7"))
    # With more bands and fewer plane waves, more of the time is in all_reduce and broadcast.
    Path("si40.in").write_text(silicon(5, 6, "1e-5"))
    Path("argon.in").write_text(
        "lattice fcc 0.8\nregion all block 0 8 0 8 0 8\ncreate_box 1 all\ncreate_atoms 1 box\nmass 1 1\n"
        "velocity all create 1.2 7\npair_style lj/cut 2.5\npair_coeff * * 1 1\n"
        "fix bath all nvt temp 1.2 1.2 0.5\nthermo 1000\nrun 4000\n"
    )
    # The output, the sizes, the block sizes, the right-hand sides and the grids of ranks.
    # The F leaves out the tests of the condition estimate, which now and then hang by themselves.
    # The sizes come four times, so that the run lasts seconds, as the others do.
    sizes = "400 450 500 550 " * 4
    lines = f"'LU';'MPI';'LU.out';6;16;{sizes};{sizes};4;8 16 32 64;2;1 3;1;2;2;1 2;2 1;3.0;F;"
    Path("LU.dat").write_text(lines.replace(";", "\n"))


ESPRESSO: Command = ["pw.x", "-in", "silicon.in"]
LAMMPS: Command = ["lmp", "-in", "argon.in", "-log", "none"]
ENERGY, LAST_STEP, PASSED = r"! +total energy.*", r"(?m)^ +4000 .*", r" [1-9]\d* tests completed and passed.*"
JOBS = [
    Job("Quantum ESPRESSO", "openmpi", ESPRESSO, ENERGY),
    Job("Quantum ESPRESSO", "openmpi5", ESPRESSO, ENERGY),
    Job("LAMMPS", "openmpi", LAMMPS, LAST_STEP),
    Job("LAMMPS", "openmpi5", LAMMPS, LAST_STEP),
    Job("ScaLAPACK", "openmpi", [DEBIAN / "scalapack/openmpi-tests/xdlu"], PASSED),
    Job("ScaLAPACK", "mpich4", [DEBIAN / "scalapack/mpich-tests/xdlu"], PASSED),
    Job("ScaLAPACK", "intel", [DEBIAN / "scalapack/mpich-tests/xdlu"], PASSED),
]


def launcher(library: str, peers: Path) -> Command:
    """Two ranks on this host. A program gets this MPI in place of another with the same interface."""
    commands = {
        "openmpi": "mpirun.openmpi -n 2",
        "openmpi5": f"{peers}/openmpi5/bin/mpirun -n 2 env LD_LIBRARY_PATH={peers}/openmpi5/lib",
        "mpich4": "mpiexec.mpich -n 2",
        "intel": f"{peers}/intel-mpi/bin/mpiexec.hydra -n 2",
    }
    return commands[library].split()


def preloaded(library: str, peers: Path, *first: str) -> Command:
    """Debian's MPICH has another file name than Intel MPI, so that is preloaded."""
    files = [*first, *([f"{peers}/intel-mpi/lib/libmpi.so.12"] if library == "intel" else [])]
    return ["env", f"LD_PRELOAD={':'.join(files)}"]


def results(job: Job, printed: str) -> list[str]:
    found: list[str] = re.findall(job.result, printed)
    require(found, f"{job.name} printed no result:\n{printed[-2000:]}")
    return found


def counts(binary: str, peers: Path) -> None:
    for job in JOBS:
        compiler = "mpicc.openmpi" if "openmpi" in job.library else "mpicc.mpich"
        header = [word for word in output([compiler, "-show"]).split() if word.startswith("-I")]
        output(["cc", "-shared", "-fPIC", *header, FIXTURES / "count.c", "-o", "count.so"])
        start = launcher(job.library, peers)
        counter = [*preloaded(job.library, peers, "./count.so"), "COUNT_INTO=count"]
        recorder = [*preloaded(job.library, peers), binary, "record", "--out", "job", "--"]
        plain, recorded = (
            results(job, output([*start, *each, *job.program])) for each in [counter, recorder]
        )
        require(plain == recorded, f"{job.name} printed {recorded}, and not {plain}")
        recording = json.loads(output([binary, "explain", "job", "--format", "json"], codes=[0, 1]))[
            "recording"
        ]
        calls = total = 0
        for rank in recording["ranks"]:
            lines = [line.split() for line in Path(f"count.{rank['rank']}").read_text().splitlines()]
            counted = {name: {"calls": int(made), "bytes": int(size)} for name, made, size in lines}
            require(counted and counted == rank["totals"], f"{job.name}: {rank['totals']}, and not {counted}")
            calls += sum(each["calls"] for each in counted.values())
            total += sum(each["bytes"] for each in counted.values())
        library = " ".join(recording["library"].values())
        print(f"{job.name} under {library}: equal results; both count {calls} calls and {total} bytes.")


def timed(command: Command) -> tuple[float, float, str]:
    """The seconds on the clock and on the CPUs, and the output."""

    def now() -> tuple[float, float]:
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.monotonic(), used.ru_utime + used.ru_stime

    before, printed, after = now(), output(command), now()
    return after[0] - before[0], after[1] - before[1], printed


def in_turns(sides: list[Command], rounds: int) -> list[list[tuple[float, float, str]]]:
    runs: list[list[tuple[float, float, str]]] = [[], []]
    for turn in range(2 * rounds):
        side = (turn + 1) // 2 % 2
        runs[side].append(timed(sides[side]))
    return runs


def cost(binary: str, peers: Path, rounds: int) -> None:
    record = [binary, "record", "--out", "job", "--"]
    print(f"Recorded over plain: the median and range of {rounds} pairs, at load {os.getloadavg()[0]:.1f}.")
    for job in JOBS:
        start = [*launcher(job.library, peers), *preloaded(job.library, peers)]
        plain, recorded = in_turns([[*start, *job.program], [*start, *record, *job.program]], rounds)
        pairs = list(zip(plain, recorded, strict=True))
        clock, cpu = [b[0] / a[0] for a, b in pairs], [b[1] / a[1] for a, b in pairs]
        print(
            f"{job.name + ', ' + job.library:<27}{statistics.median(run[0] for run in plain):5.2f} s  "
            f"clock {statistics.median(clock):.3f} ({min(clock):.3f} to {max(clock):.3f})  "
            f"CPU {statistics.median(cpu):.3f}",
            flush=True,
        )
    for library, compiler in [("openmpi", "mpicc.openmpi"), ("mpich4", "mpicc.mpich")]:
        output([compiler, "-O2", "-pthread", FIXTURES / "programs.c", "-o", "programs"])
        sides: list[Command] = [
            [*launcher(library, peers), *each, "./programs", "latency"] for each in [[], record]
        ]
        without, with_it = (
            [float(re.findall(r"([\d.]+) ns", run[2])[0]) for run in runs] for runs in in_turns(sides, rounds)
        )
        usual = statistics.median(without)
        added = statistics.median(b - a for a, b in zip(without, with_it, strict=True))
        print(f"all_reduce of 8 B, {library}: {usual:.0f} ns, and {added:.0f} ns more recorded.")


def tune(binary: str, via: Command, words: Command, out: Path) -> str:
    started = time.monotonic()
    said = output([binary, "tune", "--via", shlex.join(map(str, via)), "--out", out, *words], limit_s=1800)
    seconds = time.monotonic() - started
    return f"$ collbench tune {shlex.join(map(str, words))}\n{said}Tuning took {seconds:.0f} s.\n"


def gain(binary: str, rounds: int) -> None:
    job, out = (
        Job("Quantum ESPRESSO", "openmpi", ["pw.x", "-ndiag", "1", "-in", "si40.in"], ENERGY),
        Path("tuned"),
    )
    with hosts("record", 6, RATE) as network, network.mpirun() as mpirun:
        via = [*mpirun, "-x", "OMP_NUM_THREADS", "-n", "6"]
        print(tune(binary, via, ["--", *job.program], out), flush=True)
        print(output([binary, "explain", out / "recording"], codes=[0, 1]))
        plain, tuned = in_turns([[*via, *job.program], [*sourced(out), *via, *job.program]], rounds)
    gains = [a[0] / b[0] for a, b in zip(plain, tuned, strict=True)]
    energies = {line for run in plain + tuned for line in results(job, run[2])}
    print(f"In {rounds} more pairs: {statistics.median(gains):.2f} ({min(gains):.2f} to {max(gains):.2f}).")
    print(f"Every result: {energies}")
    require(
        len(energies) == 1 and statistics.median(gains) >= 1.25, "the result changed, or it gained too little"
    )


def nothing(binary: str, peers: Path, runs: int) -> None:
    job = JOBS[2]
    Path("argon.in").write_text(Path("argon.in").read_text().replace("run 4000", "run 1500"))
    said = [
        tune(binary, launcher(job.library, peers), ["--", *job.program], Path(str(run)))
        for run in range(runs)
    ]
    written = sum(Path(f"{run}/tuning.env").exists() for run in range(runs))
    at_once = sum("Little to gain" in each for each in said)
    print(f"{said[0]}\nOf {runs} runs, {written} wrote settings, and {at_once} ended with the recording.")
    require(written <= runs / 20, "too many")


def site(binary: str) -> None:
    size, out = 700000, Path("tuned").absolute()
    program = build("all_reduce", "openmpi", Path.cwd())
    flags = (
        f"--backend mpi --collective all_reduce --size {size} --iters 3 --assume commutative --vary ranks=3,7"
    )
    with hosts("record", 7, RATE) as network, network.mpirun() as mpirun:
        print(tune(binary, [*mpirun, "-n", "{ranks}"], flags.split(), out).replace(f"{out}/", ""), flush=True)
        load = '. /usr/share/modules/init/sh && module load "$0" && exec "$@"'
        ways: dict[str, Command] = {
            "tuning.env": sourced(out),
            "tuning.module": ["sh", "-c", load, out / "tuning.module"],
            "openmpi-mca-params.conf": [
                "env",
                f"OMPI_MCA_mca_base_param_files={out}/openmpi-mca-params.conf",
            ],
        }

        def us(before: Command) -> float:
            return float(
                output([*before, *mpirun, "-n", "6", program, str(WARM_BYTES), str(size)]).split()[1]
            )

        for name, before in ways.items():
            ratio = us([]) / us(before)
            print(f"With {name}, a C program's all_reduce on 6 ranks is {ratio:.2f} times as fast.")
            require(ratio > 1.2, "Open MPI did not obey")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary", type=executable)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--rounds", type=int, default=6, help="the pairs of runs that are timed")
    arguments = parser.parse_args()
    binary, peers = arguments.binary, use_peers()
    parts: dict[str, Callable[[], None]] = {
        "counts": lambda: counts(binary, peers),
        "cost": lambda: cost(binary, peers, arguments.rounds),
        "gain": lambda: gain(binary, arguments.rounds),
        "nothing": lambda: nothing(binary, peers, 20),
        "site": lambda: site(binary),
    }
    require(set(arguments.parts) <= set(parts), f"the parts are {', '.join(parts)}")
    os.environ["OMP_NUM_THREADS"] = "1"
    for part in arguments.parts or parts:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            write_inputs()
            parts[part]()
            print(flush=True)
