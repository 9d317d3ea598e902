"""Times `explain` on many logs of pairs of hosts, beside one pass of grep over the same files."""

import argparse
import itertools
import json
import math
import random
import subprocess
import tempfile
from pathlib import Path

from . import require
from .collbench import executable

RANKS_PER_HOST = 8
HEADINGS = "#  size  count  type  redop  root" + "  time  algbw  busbw  #wrong" * 2


def log(hosts: tuple[str, str], gb_per_s: float, noise: random.Random) -> str:
    """A sweep of all_reduce_perf from 8 B to 8 GiB, on 16 ranks."""
    ranks = [host for host in hosts for _ in range(RANKS_PER_HOST)]
    factor = 2 * (len(ranks) - 1) / len(ranks)
    lines = [
        "# nccl-tests version 2.17.6 nccl-headers=22707 nccl-library=22707",
        "# Collective test starting: all_reduce_perf",
        "# nThread 1 nGpus 1 minBytes 8 maxBytes 8589934592 step: 2(factor) warmup iters: 5 iters: 20",
        *(
            f"#  Rank {rank:2} Group 0 Pid {4000 + rank} on {host:>10} device {rank % 8} [0x1b] NVIDIA H100"
            for rank, host in enumerate(ranks)
        ),
        HEADINGS,
    ]
    for size in (1 << power for power in range(3, 34)):
        times = ((30 + size * factor / gb_per_s / 1e3) * noise.uniform(1, 1.02) for _ in range(2))
        cells = "".join(
            f"{us:11.2f}{size / us / 1e3:8.2f}{size * factor / us / 1e3:8.2f}       0" for us in times
        )
        lines.append(f"{size:12}{size // 4:14}     float     sum      -1{cells}")
    return "\n".join([*lines, "# Out of bounds values : 0 OK", "# Avg bus bandwidth    : 100", ""])


def timed(command: list[str | Path]) -> tuple[str, str]:
    """What a command printed, and what it cost."""
    with tempfile.NamedTemporaryFile("r") as usage:
        timer = ["/usr/bin/time", "-q", "-f", "%e %U %S %M", "-o", usage.name]
        printed = subprocess.run([*timer, *command], stdout=subprocess.PIPE, text=True, check=False).stdout
        wall, user, system, kibibytes = map(float, Path(usage.name).read_text().split())
    return printed, f"{wall:.2f} s, {user + system:.2f} s of CPU, {kibibytes * 1024 / 1e6:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=executable, help="a release build of collbench")
    parser.add_argument(
        "counts", nargs="*", type=int, default=[10_000, 100_000], help="(default 10000 100000)"
    )
    arguments = parser.parse_args()
    noise = random.Random(1)
    for count in arguments.counts:
        hosts = [f"node{number:04}" for number in range(math.isqrt(2 * count) + 2)]
        with tempfile.TemporaryDirectory() as scratch:
            size = 0
            for pair in itertools.islice(itertools.combinations(hosts, 2), count):
                file = Path(scratch, pair[0], f"{pair[1]}.log")
                file.parent.mkdir(exist_ok=True)
                size += file.write_text(log(pair, 150 if hosts[7] in pair else 360, noise))
            print(f"{count} logs of {len(hosts)} hosts, {size / 1e6:.0f} MB")
            print(f"  grep -rl FAILED: {timed(['grep', '-rl', 'FAILED', scratch])[1]}")
            printed, cost = timed([arguments.binary, "explain", scratch, "--format", "json"])
            print(f"  explain: {cost}", flush=True)
            faults = [each for each in json.loads(printed)["findings"] if each["severity"] != "note"]
            found = [(each["kind"], each.get("hosts")) for each in faults]
            require(
                found == [("slow_host", [hosts[7]])], f"{hosts[7]} is the slow host, but it found {found}"
            )
