"""Tunes real libraries on limited hosts, and checks what is written from outside collbench. Needs root.

gain: a plain C program that sources tuning.env, under Open MPI 4 on five and on six hosts.
openmpi5, mpich, intel, ucc: the bytes that the hosts send with and without tuning.env.
same: how often candidates that are all the same get a setting.
"""

import argparse
import re
import shlex
import statistics
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from . import REPOSITORY, require
from .collbench import executable, use_peers
from .hosts import Hosts, hosts
from .process import Command, output

RATE = "200mbit"
SIZES = [4096, 32768, 131072, 262144, 700000]
# A link lets a burst through at full speed. Calls of this many bytes use it up, as steady traffic does.
WARM_BYTES = 1 << 20
# These defaults are good already, so a bad one is planted for tune to repair.
PLANTED = {
    "mpich": "MPIR_CVAR_ALLREDUCE_INTRA_ALGORITHM=recursive_doubling",
    "intel": "I_MPI_ADJUST_ALLREDUCE=1",
    "ucc": "UCC_TL_UCP_TUNE=allreduce:inf:@knomial",
}


def tune(binary: str, launcher: Command, flags: str, sizes: Sequence[int], out: Path) -> list[str]:
    """Prints the result, and returns the lines of tuning.env that set something."""
    started = time.monotonic()
    via = ["--via", shlex.join(map(str, launcher))] if launcher else []
    flags += f" --collective all_reduce --size {','.join(map(str, sizes))} --out {out}"
    print(output([binary, "tune", *via, *flags.split()], codes=(0, 3)).replace(f"{out}/", ""), end="")
    print(f"Tuning took {time.monotonic() - started:.0f} s.\n", flush=True)
    return re.findall("(?m)^export .*", (out / "tuning.env").read_text())


def sourced(out: Path) -> Command:
    return ["sh", "-c", '. "$0" && exec "$@"', out / "tuning.env"]


def gain(binary: str, count: int, out: Path) -> None:
    program = out / "all_reduce"
    output(["mpicc.openmpi", "-O2", REPOSITORY / "tests/fixtures/tune/all_reduce.c", "-o", program])
    tried = sorted({*SIZES, 1024, 500000})
    with hosts("tune", count, RATE) as network, network.mpirun() as mpirun:
        launcher = [*mpirun, "-n", str(count)]
        tune(binary, launcher, "--backend mpi", SIZES, out)

        def times(before: Command, warm_bytes: int) -> list[float]:
            printed = output([*before, *launcher, program, *map(str, [warm_bytes, *tried])])
            return [float(us) for us in printed.split()[1::2]]

        def ratios(warm_bytes: int) -> list[float]:
            both = zip(times([], warm_bytes), times(sourced(out), warm_bytes), strict=True)
            return [plain / tuned for plain, tuned in both]

        sparse, steady = ([ratios(warm_bytes) for _ in range(3)] for warm_bytes in [0, WARM_BYTES])
    print(f"A C program on {count} hosts, its time without tuning.env over its time with it, in 3 rounds.")
    for traffic, rounds in [("With steady traffic", steady), ("With seven calls at each size", sparse)]:
        print(f"{traffic}:")
        for size, each in zip(tried, zip(*rounds, strict=True), strict=True):
            print(f"{size:>8} B  {statistics.median(each):.2f}  ({min(each):.2f} to {max(each):.2f})")
    require(
        statistics.median(each[-1] for each in steady) >= 1.8, "the largest size gained less than 1.8 times"
    )


def busiest_host(network: Hosts, command: Command, size: int) -> float:
    """The most that any host sends in one all_reduce, in buffers."""
    flags = f"--collective all_reduce --size {size} --iters 8 --warmup 0 --validate false"
    before = network.sent_bytes()
    output([*command, *flags.split()])
    return (
        max(after - earlier for after, earlier in zip(network.sent_bytes(), before, strict=True)) / 8 / size
    )


def obeys(binary: str, library: str, out: Path) -> None:
    backend = "--backend " + ("ucc" if library == "ucc" else "mpi")
    with (
        hosts("tune", 5, RATE) as network,
        network.mpirun("openmpi" if library == "ucc" else library) as mpirun,
    ):
        launcher = [*mpirun, "-n", "5", *(["env", "UCX_TLS=self,tcp"] if library == "ucc" else [])]
        flags = f"{backend} --iters 2 --warmup 1"
        if not tune(binary, launcher, flags, SIZES[-1:], out) and library in PLANTED:
            print(f"Again, with {PLANTED[library]} as the default:")
            launcher += ["env", PLANTED[library]]
            tune(binary, launcher, flags, SIZES[-1:], out)
        # Each rank sources the file, so no launcher has to pass the variables on.
        commands = [[*launcher, *before, binary, *backend.split()] for before in [[], sourced(out)]]
        plain, tuned = (busiest_host(network, command, SIZES[-1]) for command in commands)
    print(f"{library}: the busiest host sends {plain:.2f} buffers a call, and {tuned:.2f} with tuning.env.\n")
    require(tuned < 0.9 * plain, f"{library} did not obey")


def same(binary: str, runs: int, out: Path) -> None:
    command = [binary, "tune", "--backend", "tcp", "--collective", "barrier,all_reduce", "--size", "8,4K,64K"]
    command += ["--iters", "50", "--vary", "UNUSED=a,b,c,d,e,f", "--out", str(out)]
    written = sum("export" in output(command) for _ in range(runs))
    print(f"With six identical candidates, a setting was written in {written} of {runs} runs.")
    require(written <= runs / 20, "too many")


def main() -> None:
    parts = ["gain", "openmpi5", "mpich", "intel", "ucc", "same"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary", type=executable)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"{', '.join(parts)}, or short: the bytes under Open MPI 4"
    )
    arguments = parser.parse_args()
    require(set(arguments.parts) <= {*parts, "short"}, f"the parts are {', '.join(parts)} and short")
    use_peers()
    for part in arguments.parts or parts:
        with tempfile.TemporaryDirectory() as folder:
            if part == "gain":
                for count in [5, 6]:
                    gain(arguments.binary, count, Path(folder))
            elif part == "short":
                obeys(arguments.binary, "openmpi", Path(folder))
            elif part == "same":
                same(arguments.binary, 20, Path(folder))
            else:
                obeys(arguments.binary, part, Path(folder))
