"""Measures how often `collbench gate` errs, with real launches at the all_reduce presets."""

import argparse
import json
import os
import shlex
import statistics
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from .collbench import Report, executable
from .process import output

PRESETS = ("small", "medium", "large")
SLOWDOWN_PERCENT = 30
CALIBRATION_ROUNDS = 3

# One entry of the gate's `cases` for each preset.
Cases = list[Report]


@dataclass
class Trial:
    """One alternating gate, and its candidate's launches against the previous gate's baseline."""

    paired: Cases
    unpaired: Cases


class Bench:
    def __init__(self, binary: str, backend: str, scratch: Path) -> None:
        self.binary = binary
        self.scratch = scratch
        flags = ["--backend", backend, "--collective", "all_reduce", "--size", ",".join(PRESETS)]
        self.command = shlex.join([binary, *flags]) + " --json {json}"
        self.last_baseline: Path | None = None

    def gate(self, *flags: str | Path) -> Cases:
        command = [self.binary, "gate", "--format", "json", *map(str, flags)]
        cases: Cases = json.loads(output(command, codes=(0, 1)))["cases"]
        return cases

    def trial(self, delay_ns: int, *flags: str) -> Trial:
        kept = Path(tempfile.mkdtemp(dir=self.scratch))
        delay = f" --inject-delay 1:{delay_ns}ns" if delay_ns else ""
        commands = ["--baseline-cmd", self.command, "--candidate-cmd", self.command + delay]
        paired = self.gate(*commands, "--keep", kept, *flags)
        (folder,) = kept.iterdir()
        earlier, self.last_baseline = self.last_baseline, folder / "baseline"
        unpaired = self.gate("--baseline", earlier, "--candidate", folder / "candidate") if earlier else []
        return Trial(paired, unpaired)

    def calibrate(self, preset: int, latency_us: float) -> int:
        """The delay that adds the slowdown, which is not simply its share of the latency."""
        delay_ns = latency_us * 1000 * SLOWDOWN_PERCENT / 100
        for _ in range(CALIBRATION_ROUNDS):
            # A threshold at the effect itself keeps the gate from stopping early.
            trial = self.trial(round(delay_ns), "--threshold", f"{SLOWDOWN_PERCENT}%")
            added = trial.paired[preset]["change"]["percent"]
            delay_ns *= SLOWDOWN_PERCENT / min(max(added, SLOWDOWN_PERCENT / 2), SLOWDOWN_PERCENT * 2)
        return round(delay_ns)


def share(cases: Cases, verdict: str) -> str:
    return f"{sum(case['verdict'] == verdict for case in cases)} of {len(cases)}"


def describe(title: str, unchanged: list[Cases], slowed: list[Cases]) -> None:
    """Prints the rates of whole unchanged gates, and of each preset's slowed cases."""
    alarms = sum(any(case["verdict"] == "regressed" for case in gate) for gate in unchanged)
    unchanged_cases = [case for gate in unchanged for case in gate]
    slowed_cases = [case for cases in slowed for case in cases]
    print(f"\n{title}")
    print(f"  unchanged: {alarms} of {len(unchanged)} gates failed; ", end="")
    print(f"{share(unchanged_cases, 'inconclusive')} cases inconclusive")
    print(f"  slowed: {share(slowed_cases, 'regressed')} caught; ", end="")
    print(f"{share(slowed_cases, 'inconclusive')} inconclusive")
    for name, cases in zip(PRESETS, slowed, strict=True):
        added = statistics.median(case["change"]["percent"] for case in cases)
        print(f"    {name}: {share(cases, 'regressed')} caught; median change {added:+.1f}%")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=executable, help="a release build of collbench")
    parser.add_argument("gates", nargs="?", type=int, default=100, help="of each kind (default 100)")
    parser.add_argument("--backend", default="gloo")
    arguments = parser.parse_args()
    if arguments.gates < len(PRESETS):
        parser.error(f"give at least {len(PRESETS)} gates, one for each preset")

    started = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(arguments.binary, arguments.backend, Path(scratch))
        latencies_us = [case["baseline"]["median"] for case in bench.trial(0).paired]
        unchanged = [bench.trial(0) for _ in range(arguments.gates)]
        delays_ns, slowed = [], []
        for preset, latency_us in enumerate(latencies_us):
            delays_ns.append(bench.calibrate(preset, latency_us))
            slowed.append([bench.trial(delays_ns[-1]) for _ in range(preset, arguments.gates, len(PRESETS))])

    trials = unchanged + [trial for of_preset in slowed for trial in of_preset]
    pairs = statistics.mean(trial.paired[0]["baseline"]["launches"] for trial in trials)
    print(f"{arguments.backend} all_reduce on 2 ranks and {os.cpu_count()} CPUs, with the gate's defaults.")
    print(f"Every gate judges all three presets. It used {pairs:.0f} of its 40 pairs on average.")
    print(f"A slowed gate counts only the preset whose delay was set to add {SLOWDOWN_PERCENT}%:")
    for name, latency_us, delay_ns in zip(PRESETS, latencies_us, delays_ns, strict=True):
        print(f"  {name}: p50 {latency_us:.2f} us, delay {delay_ns / 1000:.2f} us")
    describe(
        "Paired (alternating commands)",
        [trial.paired for trial in unchanged],
        [[trial.paired[preset] for trial in trials] for preset, trials in enumerate(slowed)],
    )
    describe(
        "Unpaired (the same launches: each gate's candidate against the previous gate's baseline)",
        [trial.unpaired for trial in unchanged],
        [[trial.unpaired[preset] for trial in trials] for preset, trials in enumerate(slowed)],
    )
    print(f"\nTook {time.monotonic() - started:.0f} s.")
