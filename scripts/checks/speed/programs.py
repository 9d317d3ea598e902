"""Starts collbench and each peer, one rank per core, and reads their figures."""

import json
import os
import shlex
import tempfile
from collections.abc import Sequence
from pathlib import Path

from .. import process
from ..collbench import Report, cargo, measure, use_peers
from ..process import output

PEERS = use_peers()
PYTHON = os.environ["COLLBENCH_PYTHON"]
LOOPS = Path(__file__).parents[1] / "peers"
CORES = sorted(os.sched_getaffinity(0))[:2]

_INTEL = PEERS / "intel-mpi"
_INTEL_ENV = ["env", f"I_MPI_ROOT={_INTEL}", "I_MPI_FABRICS=shm", f"LD_LIBRARY_PATH={_INTEL}/lib"]
_OPEN_MPI_TCP = "--mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include lo"
# The words before collbench's own, and the backend that then measures the library.
LIBRARIES = {
    "Intel MPI": ([*_INTEL_ENV, f"{_INTEL}/bin/mpiexec.hydra", "-n", "2"], "mpi"),
    "Open MPI": (shlex.split("mpirun.openmpi -n 2 --bind-to core --mca pml ob1 --mca btl self,vader"), "mpi"),
    "MPICH": (shlex.split("env UCX_TLS=self,sm mpiexec.mpich -n 2 -bind-to core"), "mpi"),
    "UCC": (shlex.split("env UCX_TLS=self,sm"), "ucc"),
    "Open MPI over TCP": (shlex.split(f"mpirun.openmpi -n 2 --bind-to core {_OPEN_MPI_TCP}"), "mpi"),
}

# The collbench under test, which `main` sets before any section runs.
binary = "collbench"
# An earlier collbench to set it against, if one was given.
release = ""


def report(flags: str, launcher: Sequence[str] = ()) -> Report:
    return measure(binary, flags, launcher)


def p50s(flags: str, launcher: Sequence[str] = ()) -> dict[tuple[str, str, int], float]:
    """By backend, collective and requested size."""
    results = report(flags, launcher)["results"]
    return {(r["backend"], r["collective"], r["requested_bytes"]): r["latency_us"]["p50"] for r in results}


def crowded_open_mpi(ranks: int, over_tcp: bool) -> list[str]:
    transport = _OPEN_MPI_TCP if over_tcp else "--mca pml ob1 --mca btl self,vader"
    return shlex.split(f"mpirun.openmpi -n {ranks} --bind-to none --mca mpi_yield_when_idle 1 {transport}")


def python_loop(script: str, collective: str, sizes: Sequence[int], iterations: int) -> dict[int, float]:
    """The p50 of a bare two-rank loop from the `peers` folder, by size.

    It is not pinned, because libgloo is several times slower with its threads on one core.
    """
    command = [PYTHON, str(LOOPS / script), collective, ",".join(map(str, sizes)), str(iterations)]
    with process.start_all(process.as_ranks(command, 2, lambda rank: {"GLOO_SOCKET_IFNAME": "lo"})) as ranks:
        for rank in ranks:
            rank.expect(0)
        printed = ranks[0].stdout()
    rows = [json.loads(line) for line in printed.splitlines() if line.startswith("{")]
    return {row["bytes"]: row["p50_us"] for row in rows}


def imb_output(benchmarks: Sequence[str], sizes: Sequence[int], flags: str = "", variable: str = "") -> str:
    """`variable` is a setting for the environment of its ranks."""
    with tempfile.NamedTemporaryFile("w") as lengths:
        lengths.write("".join(f"{size}\n" for size in sizes))
        lengths.flush()
        # Without -msglog, IMB lowers every listed size to at most 4 MiB.
        words = f"-msglog 0:30 -msglen {lengths.name} {flags}".split()
        program = ["env", *filter(None, [variable]), f"{_INTEL}/bin/IMB-MPI1", *words, *benchmarks]
        return output([*LIBRARIES["Intel MPI"][0], *program])


def imb_times(printed: str) -> dict[tuple[str, int], float]:
    """IMB's t_avg, by benchmark and size."""
    times = {}
    for table in printed.split("# Benchmarking ")[1:]:
        rows = [line.split() for line in table.splitlines() if line.strip()[:1].isdigit()]
        times.update({(table.split()[0], int(row[0])): float(row[4]) for row in rows})
    return times


def imb_all_reduce(sizes: Sequence[int], iterations: int) -> dict[int, float]:
    """IMB's t_avg on huge pages, by size."""
    flags = f"-iter {iterations} -iter_policy off"
    times = imb_times(imb_output(["Allreduce"], sizes, flags, "GLIBC_TUNABLES=glibc.malloc.hugetlb=1"))
    return {size: time for (_, size), time in times.items()}


def imb_sweep() -> None:
    """IMB's all_reduce from 4 B to 256 MiB, with its own choice of iterations."""
    output([*LIBRARIES["Intel MPI"][0], f"{_INTEL}/bin/IMB-MPI1", "-msglog", "2:28", "Allreduce"])


def openblas_gflops(side: int, products: int) -> float:
    # Some hosts set these to force an older OpenBLAS kernel, which would flatter us.
    unset = [f"--unset={name}" for name in os.environ if name.startswith("OPENBLAS_")]
    launcher = ["taskset", "-c", str(CORES[0]), "env", *unset, "OPENBLAS_NUM_THREADS=1"]
    script = [str(LOOPS / "openblas_loop.py"), str(side), str(products)]
    return float(output([*launcher, PYTHON, *script], {"PYTHONPATH": str(PEERS / "openblas")}))


def floors(transport: str, collective: str, sizes: Sequence[int], iterations: int) -> dict[int, float]:
    bench = shlex.split("bench --features unstable-internals --bench floors --")
    printed = cargo(*bench, transport, collective, str(iterations), *map(str, sizes))
    return {int(size): float(p50) for size, p50 in map(str.split, printed.splitlines())}


def peak_bytes(flags: str) -> int:
    """The largest resident size of any process of a launch."""
    return process.cost([binary, *flags.split()])[1]
