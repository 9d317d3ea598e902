"""Measures how often `collbench compare` names a winner, between real launches that are equal or not."""

import argparse
import json
import os
import statistics
import tempfile
import time
from dataclasses import dataclass

from . import require
from .collbench import Report, executable
from .process import output

# These sizes all take about as long, so one delay slows them all by the same share.
SWEEP = "--collective all_reduce -b 8 -e 2K -f 4"
SLOWDOWN = 0.2
CALIBRATION_ROUNDS = 4


@dataclass
class Bench:
    binary: str
    backend: str
    repeat: str

    def compare(self, variants: str) -> Report:
        with tempfile.TemporaryDirectory() as folder:
            flags = f"--backend {self.backend} {SWEEP} --repeat {self.repeat} --vary {variants}"
            output([self.binary, *flags.split(), "--json", f"{folder}/"])
            comparison: Report = json.loads(output([self.binary, "compare", folder, "--format", "json"]))
        require(len(comparison["columns"]) == 2, f"--vary {variants} did not give two columns")
        return comparison

    def equal(self) -> Report:
        return self.compare("UNREAD_VARIABLE=a,b")

    def slowed(self, delay_ns: float) -> Report:
        return self.compare(f"inject-delay=,1:{round(delay_ns)}ns")

    def calibrate(self) -> float:
        """The delay that adds the slowdown, which is not simply its share of the latency."""
        delay_ns = 1000 * SLOWDOWN * latency_us(self.equal(), "UNREAD_VARIABLE=a")
        for _ in range(CALIBRATION_ROUNDS):
            added = statistics.median(slowdown(self.slowed(delay_ns)) for _ in range(2))
            delay_ns *= SLOWDOWN / min(max(added, SLOWDOWN / 2), SLOWDOWN * 2)
        return delay_ns


def latency_us(comparison: Report, column: str) -> float:
    results = [result for case in comparison["cases"] for result in case["results"]]
    return statistics.median(float(each["latency_us"]) for each in results if each["column"] == column)


def names(comparison: Report) -> list[str]:
    """The column without a delay, and then the one with it."""
    return sorted((str(column["name"]) for column in comparison["columns"]), key=lambda name: "=" in name)


def slowdown(comparison: Report) -> float:
    plain, delayed = names(comparison)
    return latency_us(comparison, delayed) / latency_us(comparison, plain) - 1


def winners(comparison: Report) -> list[str]:
    """The columns that won any one size, or all the sizes together."""
    won = {case["winner"] for case in comparison["cases"] if case["verdict"] == "interval"}
    won |= {sweep["winner"] for sweep in comparison["sweeps"]}
    return [name for name in names(comparison) if name in won]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=executable, help="a release build of collbench")
    parser.add_argument("trials", nargs="?", type=int, default=100, help="of each kind (default 100)")
    parser.add_argument("--backend", default="gloo")
    parser.add_argument("--repeat", type=int, default=10, help="launches of each variant (default 10)")
    parser.add_argument("--seconds", type=float, default=170, help="stop early after this long (default 170)")
    arguments = parser.parse_args()
    if arguments.trials < 1 or arguments.repeat < 2:
        parser.error("give at least one trial and two launches")

    deadline = time.monotonic() + arguments.seconds
    bench = Bench(arguments.binary, arguments.backend, str(arguments.repeat))
    delay_ns = bench.calibrate()
    equal: list[Report] = []
    slowed: list[Report] = []
    while not equal or (len(equal) < arguments.trials and time.monotonic() < deadline):
        equal.append(bench.equal())
        slowed.append(bench.slowed(delay_ns))

    trials = len(equal)
    false = sum(bool(winners(comparison)) for comparison in equal)
    found = sum(winners(comparison) == names(comparison)[:1] for comparison in slowed)
    added = statistics.median(map(slowdown, slowed))
    print(f"{bench.backend} {SWEEP}, on 2 ranks and {os.cpu_count()} CPUs; {bench.repeat} launches a side.")
    print(f"Equal variants: a winner was named in {false} of {trials} comparisons.")
    print(f"A delay of {delay_ns / 1000:.2f} us, which added {added:.1%}: ", end="")
    print(f"the right winner was named in {found} of {trials}.")
    return 0 if false <= 0.05 * trials and found >= 0.9 * trials else 1
