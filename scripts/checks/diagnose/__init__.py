"""Plants faults among five to eight namespace hosts, and counts how often `diagnose` names them.

It needs root and nftables. A trial is right if the planted fault is the only suspect and its cost,
times or cause are given, or if a healthy cluster has no suspect and its trunk is reported. The check
passes if no more than one trial in twenty of each kind is wrong.
"""

import argparse
import itertools
import os
import random
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from .. import Failed
from ..collbench import Report, executable, read
from ..hosts import Hosts, hosts
from ..process import Command, start_all
from .faults import HOSTS, KINDS, Trial, disturbing, shape

TRIAL_LIMIT_S = 180
LEAST_GAIN = 1.8
BACKENDS = ["gloo", "openmpi", "mpich", "ucc"]
# The hosts share a kernel, and some have a second interface.
OVER_TCP = [
    "UCX_TLS=self,tcp",
    "FI_TCP_IFACE=eth0",
    "OMPI_MCA_btl_tcp_if_include=eth0",
    "sh",
    "-c",
    'UCX_NET_DEVICES=$(ls /sys/class/net | grep spare0 || echo eth0) exec "$0" "$@"',
]


def is_right(trial: Trial, report: Report, code: int) -> bool:
    named = sorted((suspect["kind"], suspect["ranks"]) for suspect in report["suspects"])
    return (
        code == int(bool(trial.suspects) or trial.misses_link_rate)
        and named == trial.suspects
        and bool(report["limit_failures"]) == trial.misses_link_rate
        and bool(trial.holds(report))
    )


@contextmanager
def launching(
    cluster: Hosts, backend: str, order: Sequence[int], command: Command
) -> Iterator[list[Command]]:
    """The commands that run one rank on each host. The first prints the outcome."""
    if backend in ("gloo", "ucc"):
        job = [*command, "--backend", backend, "--ranks", "1", "--nodes", str(cluster.count)]
        job = ["env", *OVER_TCP, *job, "--master-ip", cluster.address(order[0]), "--node-rank"]
        yield [cluster.on(host, [*job, str(rank)]) for rank, host in enumerate(order)]
        return
    with cluster.mpirun(backend) as mpirun:
        names, in_order = (",".join(map(cluster.name, each)) for each in (sorted(order), order))
        start = [in_order if word == names else word for word in mpirun]
        yield [[*start, "-n", str(cluster.count), "env", *OVER_TCP, *command, "--backend", "mpi"]]


def gain(cluster: Hosts, binary: str, backend: str, before: Sequence[int], hostfile: Path) -> float:
    """How many times faster an all_reduce is in the order of the host file."""
    after = [int(name.rsplit("-", 1)[1]) for name in hostfile.read_text().split()]
    path, times = hostfile.with_suffix(".json"), []
    flags = "--collective all_reduce --size 8M --warmup 1 --iters 3 --json"
    command: Command = [binary, *flags.split(), path]
    for order in before, after:
        with launching(cluster, backend, order, command) as commands, start_all(commands) as nodes:
            if any(node.wait() for node in nodes):
                raise Failed(nodes[0].printed())
        times.append(float(read(path)["results"][0]["latency_us"]["p50"]))
    return times[0] / times[1]


def run(binary: str, backend: str, size: str, kind: str, seed: int, shows: bool) -> tuple[bool, float]:
    """Whether one trial was right, and its seconds. It has a network of its own."""
    count = HOSTS.get(kind, 5 + seed % 2)
    with hosts(f"diagnose{kind}{seed}x", count) as cluster, tempfile.TemporaryDirectory() as folder:
        shape(cluster)
        trial = KINDS[kind](cluster, random.Random(f"{kind} {seed}"))
        path, hostfile, started = Path(folder, "report.json"), Path(folder, "hosts"), time.monotonic()
        flags = f"diagnose --size {size} --mm-dim 64 --timeout 30s {trial.flags}"
        command: Command = [binary, *flags.split(), "--json", path, "--write-hostfile", hostfile]
        try:
            with (
                launching(cluster, backend, trial.order or range(count), command) as commands,
                disturbing(trial),
                start_all(commands, TRIAL_LIMIT_S) as nodes,
            ):
                codes = [node.wait() for node in nodes]
                printed = nodes[0].printed()
            right = (
                time.monotonic() - started <= trial.most_s
                and path.exists()
                and is_right(trial, read(path), codes[0])
            )
            if right and trial.order:
                factor = gain(cluster, binary, backend, trial.order, hostfile)
                right, printed = factor >= LEAST_GAIN, f"{printed}\nThe host file's gain: {factor:.2f}"
        except Failed as failure:
            right, printed = False, str(failure)
        if shows or not right:
            outcome = "right" if right else "WRONG"
            print(f"{kind}, seed {seed}, {outcome}: planted {trial.suspects}\n{printed}\n", file=sys.stderr)
        return right, time.monotonic() - started


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=executable)
    parser.add_argument("--trials", type=int, default=20, help="of each kind (default: 20)")
    parser.add_argument(
        "--kinds",
        nargs="+",
        choices=KINDS,
        default=list(KINDS),
        metavar="KIND",
        help=f"any of {', '.join(KINDS)} (default: all)",
    )
    parser.add_argument("--backends", nargs="+", choices=BACKENDS, default=["gloo"], help="(default: gloo)")
    parser.add_argument("--jobs", type=int, default=1, help="trials side by side (default: 1)")
    parser.add_argument("--size", default="1M", help="of the messages (default: 1M)")
    parser.add_argument("--show", action="store_true", help="print the output of right trials too")
    arguments = parser.parse_args()
    if not (1 <= arguments.trials <= 1000 and arguments.jobs >= 1):
        parser.error("give from 1 to 1000 trials, and at least one job")
    passed = True
    pool = ThreadPoolExecutor(arguments.jobs)
    try:
        for backend, kind in itertools.product(arguments.backends, arguments.kinds):
            if kind == ("interface" if backend in ("mpich", "ucc") else "ucx-device"):
                print(f"{backend}, {kind}: cannot be planted")
                continue
            trials = [
                pool.submit(run, arguments.binary, backend, arguments.size, kind, seed, arguments.show)
                for seed in range(arguments.trials)
            ]
            rights, seconds = zip(*(trial.result() for trial in trials), strict=True)
            print(
                f"{backend}, {kind}: {sum(rights)} of {len(rights)} right; "
                f"the longest took {max(seconds):.0f} s; "
                f"load {os.getloadavg()[0]:.1f} on {os.cpu_count()} CPUs",
                flush=True,
            )
            passed &= rights.count(False) <= arguments.trials // 20
    finally:
        pool.shutdown(cancel_futures=True)
    return 0 if passed else 1
