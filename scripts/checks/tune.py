"""Tunes real libraries on limited hosts, and checks what is written from outside collbench. Needs root.

gain: what a plain C program gains under Open MPI 4 on five hosts, with --assume commutative and without.
openmpi, openmpi5, mpich, intel, ucc: a C program of unusual legal calls gives the same results with the
    default tuning.env and without it, on three, four and five hosts.
han: Open MPI 5 with several ranks on each host.
short: Open MPI 4 obeys its rules on five hosts, and a host that cannot see them ends the job.
same: how often candidates that are all the same get a setting.
"""

import argparse
import os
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
from .process import Command, output, start

RATE = "200mbit"
SIZES = [4096, 32768, 131072, 262144, 700000]
# A link lets a burst through at full speed. Calls of this many bytes use it up, as steady traffic does.
WARM_BYTES = 1 << 20
LIBRARIES = ["openmpi", "openmpi5", "mpich", "intel", "ucc"]
# This size divides among three, four and five ranks into whole elements of every type that the programs use.
LEGAL_BYTES = 360000
QUICK = "--iters 3 --warmup 2"


def tune(binary: str, launcher: Command, flags: str, out: Path) -> str:
    """Prints the result, and returns it."""
    started = time.monotonic()
    command: Command = [binary, "tune", "--via", shlex.join(map(str, launcher)), *flags.split(), "--out", out]
    said = output(command, limit_s=900).replace(f"{out}/", "")
    print(f"$ collbench tune {flags}\n{said}Tuning took {time.monotonic() - started:.0f} s.\n", flush=True)
    return said


def sourced(out: Path) -> Command:
    return ["sh", "-c", '. "$0" && exec "$@"', out / "tuning.env"]


def build(name: str, library: str, folder: Path) -> Path:
    """Intel's runtime has no header, and shares MPICH's binary interface."""
    peers = Path(os.environ["COLLBENCH_PEERS"])
    prefix = peers / {"mpich": "mpich5", "intel": "intel-mpi"}.get(library, library)
    header = Path("/usr/include/x86_64-linux-gnu/mpich") if library == "intel" else prefix / "include"
    linked = {"ucc": "libucc.so", "intel": "libmpi.so.12"}.get(library, "libmpi.so")
    own: Command = (
        [] if library == "openmpi" else ["-I", header, prefix / "lib" / linked, f"-Wl,-rpath,{prefix}/lib"]
    )
    compiler = "mpicc.openmpi" if library in ["openmpi", "ucc"] else "cc"
    output([compiler, "-O2", REPOSITORY / f"tests/fixtures/tune/{name}.c", *own, "-o", folder / name])
    return folder / name


def gain(binary: str, folder: Path) -> None:
    program, tried = build("all_reduce", "openmpi", folder), sorted({*SIZES, 1024, 500000})
    flags = f"--backend mpi --collective all_reduce --size {','.join(map(str, SIZES))}"
    with hosts("tune", 5, RATE) as network, network.mpirun() as mpirun:
        launcher = [*mpirun, "-n", "5"]
        tune(binary, launcher, flags, folder / "safe")
        tune(binary, launcher, f"{flags} --assume commutative", folder / "commutative")

        def times(before: Command) -> list[float]:
            printed = output([*before, *launcher, program, *map(str, [WARM_BYTES, *tried])])
            return [float(us) for us in printed.split()[1::2]]

        rounds = [
            [times(before) for before in [[], sourced(folder / "safe"), sourced(folder / "commutative")]]
            for _ in range(3)
        ]
    print(
        "A C program's time without tuning.env over its time with it: the median and the range of 3 rounds."
    )
    print(f"{'size':>10}  {'by default':<22}with --assume commutative")
    gains = [
        [[each[0][index] / each[side][index] for each in rounds] for side in [1, 2]]
        for index in range(len(tried))
    ]
    for size, sides in zip(tried, gains, strict=True):
        cells = [f"{statistics.median(each):.2f} ({min(each):.2f} to {max(each):.2f})" for each in sides]
        print(f"{size:>8} B  {cells[0]:<22}{cells[1]}")
    print()
    require(statistics.median(gains[-1][1]) >= 1.8, "the largest size gained less than 1.8 times")


def legal(binary: str, library: str, counts: Sequence[int], folder: Path) -> None:
    program = build("legal_calls_ucc" if library == "ucc" else "legal_calls", library, folder)
    backend = "ucc" if library == "ucc" else "mpi"
    for count in counts:
        out = folder / str(count)
        with (
            hosts("tune", count, RATE) as network,
            network.mpirun("openmpi" if library == "ucc" else library) as mpirun,
        ):
            launcher = [*mpirun, "-n", str(count), *(["env", "UCX_TLS=self,tcp"] if library == "ucc" else [])]
            tune(
                binary,
                launcher,
                f"--backend {backend} --collective all_reduce,broadcast --size {LEGAL_BYTES} {QUICK}",
                out,
            )
            job: Command = [*launcher, program, "", "0", "60", str(LEGAL_BYTES)]
            plain, tuned = (output([*before, *job]).splitlines() for before in [[], sourced(out)])
        changed = [one for one, other in zip(plain, tuned, strict=True) if one != other]
        print(
            f"{library} on {count} hosts: tuning.env changes {len(changed)} of {len(plain)} results.\n",
            flush=True,
        )
        require(bool(plain) and not changed, f"tuning.env changed {changed}")


def han(binary: str, folder: Path) -> None:
    with hosts("tune", 2, RATE) as network, network.mpirun("openmpi5") as mpirun:
        launcher = [*mpirun, "--map-by", "ppr:2:node:oversubscribe", "-n", "4"]
        flags = f"--backend mpi --size {LEGAL_BYTES} {QUICK} --collective"
        said = [
            tune(binary, launcher, f"{flags} {name}", folder / name) for name in ["all_to_all", "all_reduce"]
        ]
    require(
        ["The han component" in each for each in said] == [False, True],
        "han is named for the wrong collective",
    )
    require(
        "han" not in re.sub("(?m)^#.*", "", (folder / "all_to_all/tuning.env").read_text()),
        "han is turned off",
    )


def busiest_host(network: Hosts, command: Command, size: int) -> float:
    """The most that any host sends in one all_reduce, in buffers."""
    flags = f"--backend mpi --collective all_reduce --size {size} --iters 8 --warmup 0 --validate false"
    before = network.sent_bytes()
    output([*command, *flags.split()])
    return (
        max(after - earlier for after, earlier in zip(network.sent_bytes(), before, strict=True)) / 8 / size
    )


def short(binary: str, folder: Path) -> None:
    size, out = 262144, folder / "out"
    with hosts("tune", 5, RATE) as network, network.mpirun() as mpirun:
        launcher = [*mpirun, "-n", "5"]
        tune(
            binary,
            launcher,
            f"--backend mpi --collective all_reduce --size {size} {QUICK} --assume commutative",
            out,
        )
        plain, tuned = (
            busiest_host(network, [*before, *launcher, binary], size) for before in [[], sourced(out)]
        )
        print(f"The busiest host sends {plain:.2f} buffers a call, and {tuned:.2f} with tuning.env.")
        require(tuned < 0.9 * plain, "Open MPI did not obey")

        # This remote shell hides the folder from the last host.
        shell = Path(str(launcher[launcher.index("plm_rsh_agent") + 1]))
        find_host = '[ "$1" != -x ] || shift; host=$1; shift'
        hide = f'[ "$host" != {network.name(4)} ] || set -- "mount -t tmpfs none {out};" "$@"'
        start_of_script = f'\n{find_host}\n{hide}\nset -- "$host" "$@"\n'
        shell.write_text(shell.read_text().replace("\n", start_of_script, 1))
        with start(
            [*sourced(out), *launcher, build("all_reduce", "openmpi", folder), "0", str(size)], limit_s=20
        ) as job:
            require(
                job.wait() != 0 and "require-openmpi-rules.sh" in job.printed(),
                f"the job printed {job.printed()}",
            )
        print("With the folder hidden from one host, the job stops and names the file.\n")


def same(binary: str, runs: int, folder: Path) -> None:
    command = [binary, "tune", "--backend", "tcp", "--collective", "barrier,all_reduce", "--size", "8,4K,64K"]
    command += ["--iters", "50", "--assume", "tuned-sizes", "--vary", "UNUSED=a,b,c,d,e,f", "--out"]
    written = sum("Use it with" in output([*command, folder / str(run)]) for run in range(runs))
    print(f"With six identical candidates, a setting was written in {written} of {runs} runs.")
    require(written <= runs / 20, "too many")


def main() -> None:
    parts = ["gain", *LIBRARIES, "han", "short", "same"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary", type=executable)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument(
        "--hosts", type=int, action="append", help="for a library's part, instead of 3, 4 and 5"
    )
    arguments = parser.parse_args()
    require(set(arguments.parts) <= set(parts), f"the parts are {', '.join(parts)}")
    use_peers()
    for part in arguments.parts or parts:
        with tempfile.TemporaryDirectory() as name:
            if part in LIBRARIES:
                legal(arguments.binary, part, arguments.hosts or [3, 4, 5], Path(name))
            elif part == "same":
                same(arguments.binary, 20, Path(name))
            else:
                {"gain": gain, "han": han, "short": short}[part](arguments.binary, Path(name))
