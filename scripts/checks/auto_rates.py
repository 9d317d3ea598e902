"""Measures how often `--repeat auto` is right on real launches, and how soon it stops on a large gap."""

import argparse
import os
import statistics
import time

from .collbench import executable
from .compare_rates import SLOWDOWN, SWEEP, Bench, names, slowdown, winners


def seconds(bench: Bench, delay_ns: float) -> tuple[float, float]:
    """How long a series takes, and the slowdown that it measured."""
    started = time.monotonic()
    comparison = bench.slowed(delay_ns)
    return time.monotonic() - started, slowdown(comparison)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=executable, help="a release build of collbench")
    parser.add_argument("trials", nargs="?", type=int, default=20, help="of each kind (default 20)")
    parser.add_argument("--backend", default="gloo")
    arguments = parser.parse_args()

    fixed, auto = (Bench(arguments.binary, arguments.backend, repeat) for repeat in ("10", "auto"))
    delay_ns, trials = fixed.calibrate(), range(arguments.trials)
    false = sum(bool(winners(auto.equal())) for _ in trials)
    slowed = [auto.slowed(delay_ns) for _ in trials]
    found = sum(winners(comparison) == names(comparison)[:1] for comparison in slowed)
    turns = [[seconds(bench, delay_ns / SLOWDOWN) for bench in (auto, fixed)] for _ in range(9)]
    share = statistics.median(ours / theirs for (ours, _), (theirs, _) in turns)
    gap = 1 + statistics.median(added for _, (_, added) in turns)

    print(f"{auto.backend} {SWEEP} --repeat auto, on 2 ranks and {os.cpu_count()} CPUs.")
    print(f"Equal variants: a winner was named in {false} of {len(trials)} series.")
    print(f"A gap of {statistics.median(map(slowdown, slowed)):.1%}: named in {found} of {len(trials)}.")
    print(f"A gap of {gap:.2f}x: it took {share:.2f} of the time of --repeat 10, as the median of 9 turns.")
    return 0 if false <= 0.05 * len(trials) and found >= 0.95 * len(trials) and share <= 0.5 else 1
