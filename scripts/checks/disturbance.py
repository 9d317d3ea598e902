"""Counts how often a quiet host, a CPU quota and busy neighbours mark a result as disturbed. Needs root."""

import argparse
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from . import require
from .collbench import executable, measure
from .process import Command, require_root, start_all

FLAGS = "--backend shm --collective all_reduce --size 8M"


@contextmanager
def half_a_cpu() -> Iterator[Command]:
    """The words that start a program in a new cgroup with that quota."""
    is_version_1 = Path("/sys/fs/cgroup/cpu/cpu.cfs_quota_us").exists()
    group = Path("/sys/fs/cgroup", "cpu" if is_version_1 else "", f"collbench-{os.getpid()}")
    group.mkdir()
    try:
        (group / ("cpu.cfs_quota_us" if is_version_1 else "cpu.max")).write_text("50000")
        yield ["sh", "-c", 'echo $$ >"$0" && exec "$@"', group / "cgroup.procs"]
    finally:
        group.rmdir()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=executable)
    parser.add_argument("--runs", type=int, default=20)
    arguments = parser.parse_args()
    require_root()

    def marked(name: str, cause: str, launcher: Command = ()) -> int:
        results = [measure(arguments.binary, FLAGS, launcher)["results"][0] for _ in range(arguments.runs)]
        count = sum(each["disturbed"] and any(cause in text for text in each["warnings"]) for each in results)
        busbw = sorted(each["sustained_busbw_gb_per_s"] for each in results)[len(results) // 2]
        print(f"{name}: {count} of {arguments.runs} marked; sustained busbw {busbw:.2f} GB/s", flush=True)
        return count

    print(f"collbench {FLAGS}")
    quiet = marked("a quiet host", "disturbed")
    with half_a_cpu() as launcher:
        quota = marked("a quota of half a CPU", "quota", launcher)
    spin = [["taskset", "-c", str(cpu), "sh", "-c", "while :; do :; done"] for cpu in os.sched_getaffinity(0)]
    with start_all(spin):
        busy = marked("a busy neighbour on each CPU", "waited for a CPU")
    require(max(quiet, arguments.runs - min(quota, busy)) <= arguments.runs / 20, "too many marks are wrong")
