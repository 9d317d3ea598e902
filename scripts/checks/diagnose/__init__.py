"""Plants faults among five or six namespace hosts, and counts how often `diagnose` names them.

It needs root and nftables. A trial is right if the planted fault is the only suspect and its cost,
times or cause are given, or if a healthy cluster has no suspect and its trunk is reported. The check
passes if no more than one trial in twenty of each kind is wrong.
"""

import argparse
import os
import random
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .. import Failed
from ..collbench import Report, executable, read
from ..hosts import hosts
from ..process import start_all
from .faults import KINDS, Trial, disturbing, shape

TRIAL_LIMIT_S = 120


def is_right(trial: Trial, report: Report, code: int) -> bool:
    named = [(suspect["kind"], suspect["ranks"]) for suspect in report["suspects"]]
    return (
        code == int(bool(trial.suspects) or trial.misses_link_rate)
        and named == trial.suspects
        and bool(report["limit_failures"]) == trial.misses_link_rate
        and bool(trial.holds(report))
    )


def run(binary: str, size: str, kind: str, seed: int, shows: bool) -> tuple[bool, float]:
    """Whether one trial was right, and its seconds. It has a network of its own."""
    count = 6 if kind == "oversubscribed" else 5 + seed % 2
    with hosts(f"{kind}{seed}x", count) as cluster, tempfile.TemporaryDirectory() as folder:
        shape(cluster)
        trial = KINDS[kind](cluster, random.Random(f"{kind} {seed}"))
        path, started = Path(folder, "report.json"), time.monotonic()
        flags = f"diagnose --backend gloo --size {size} --mm-dim 64 --timeout 30s {trial.flags}"
        commands = cluster.as_nodes([binary, *flags.split(), "--json", path])
        try:
            with disturbing(trial), start_all(commands, TRIAL_LIMIT_S) as nodes:
                codes = [node.wait() for node in nodes]
                printed = nodes[0].printed()
            right = (
                time.monotonic() - started <= trial.most_s
                and path.exists()
                and is_right(trial, read(path), codes[0])
            )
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
    parser.add_argument("--jobs", type=int, default=1, help="trials side by side (default: 1)")
    parser.add_argument("--size", default="1M", help="of the messages (default: 1M)")
    parser.add_argument("--show", action="store_true", help="print the output of right trials too")
    arguments = parser.parse_args()
    if not (1 <= arguments.trials <= 1000 and arguments.jobs >= 1):
        parser.error("give from 1 to 1000 trials, and at least one job")
    passed = True
    pool = ThreadPoolExecutor(arguments.jobs)
    try:
        for kind in arguments.kinds:
            trials = [
                pool.submit(run, arguments.binary, arguments.size, kind, seed, arguments.show)
                for seed in range(arguments.trials)
            ]
            rights, seconds = zip(*(trial.result() for trial in trials), strict=True)
            print(
                f"{kind}: {sum(rights)} of {len(rights)} right; the longest took {max(seconds):.0f} s; "
                f"load {os.getloadavg()[0]:.1f} on {os.cpu_count()} CPUs",
                flush=True,
            )
            passed &= rights.count(False) <= arguments.trials // 20
    finally:
        pool.shutdown(cancel_futures=True)
    return 0 if passed else 1
