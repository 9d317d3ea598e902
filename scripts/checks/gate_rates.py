"""Measures how often `collbench gate` errs in each of its three modes.

Launches are made in rounds: a baseline, an unchanged one and two slowed ones, in random order. Only
the first size is meant to be slowed. Every mode is then given the same rounds, so one minute of
launches serves hundreds of gates.
"""

import argparse
import json
import math
import os
import random
import shlex
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path

from . import require
from .collbench import Report, executable, measure, read
from .history_rates import started_at
from .process import Command, output

CASES = "--backend gloo --collective all_reduce --size 8K,128K,1M --iters 30"
SLOWDOWNS = {"baseline": 1.0, "unchanged": 1.0, "plus-30": 1.3, "doubled": 2.0}
CANDIDATES = list(SLOWDOWNS)[1:]
# These are the settings of the manual's examples.
PAIRS, BATCH_LAUNCHES, NIGHT_LAUNCHES = 40, 10, 3
NIGHTS = 20
# The delay follows the latency of this many of the latest baselines.
CALIBRATION_LAUNCHES = 7
# The deviations of a seeded launch, and of the level that it shares with a batch or a night.
LAUNCH_SPREAD, LEVEL_SPREAD = 0.04, 0.05
# The share of seeded launches that are unlucky, and take up to three times as long.
UNLUCKY = 0.03

# One launch of each kind.
Round = dict[str, Report]


def latency_us(report: Report) -> float:
    return float(report["results"][0]["latency_us"]["p50"])


def real_rounds(binary: str, flags: str, seconds: float) -> list[Round]:
    recent_us = [latency_us(measure(binary, flags)) for _ in range(CALIBRATION_LAUNCHES)]
    rounds, deadline = [], time.monotonic() + seconds
    while time.monotonic() < deadline:
        usual_us = statistics.median(recent_us[-CALIBRATION_LAUNCHES:])
        launches = {}
        for kind, factor in random.sample(list(SLOWDOWNS.items()), len(SLOWDOWNS)):
            # A late rank adds about its delay to the latency. The output says what it really added.
            delay = f" --inject-delay 1:{round(1000 * (factor - 1) * usual_us)}ns" if factor > 1 else ""
            launches[kind] = measure(binary, flags + delay) | {"load": os.getloadavg()[0]}
        recent_us.append(latency_us(launches["baseline"]))
        rounds.append(launches)
    return rounds


def seeded_rounds(count: int, rounds_per_level: int) -> list[Round]:
    noise = random.Random(rounds_per_level)
    levels = [noise.gauss(0, LEVEL_SPREAD) for _ in range(count)]

    def launch(number: int, factor: float) -> Report:
        luck = levels[number // rounds_per_level] + (noise.random() < UNLUCKY) * noise.uniform(0, math.log(3))
        shared = {"backend": "tcp", "collective": "all_reduce", "mode": "comms", "validated": True}
        results = [
            shared
            | {"size_name": str(size), "requested_bytes": size, "bytes": size}
            | {"latency_us": {"p50": 100 * slowdown * math.exp(noise.gauss(luck, LAUNCH_SPREAD))}}
            for size, slowdown in enumerate([factor, 1, 1], start=1)
        ]
        heading = {"format": "collbench-report", "version": 1, "status": "complete", "world_size": 2}
        return heading | {"results": results}

    return [{kind: launch(number, factor) for kind, factor in SLOWDOWNS.items()} for number in range(count)]


def chunks(rounds: list[Round], size: int) -> list[list[Round]]:
    return [rounds[first : first + size] for first in range(0, len(rounds) - size + 1, size)]


class Gates:
    """Gives the flags of each gate that a mode makes of the rounds, with the kind of its candidate."""

    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch

    def save(self, name: str, reports: object) -> Path:
        (self.scratch / name).write_text(json.dumps(reports))
        return self.scratch / name

    def replay(self, side: str, launches: list[Report]) -> str:
        """A command that hands out the launches one by one."""
        for number, launch in enumerate(launches):
            self.save(f"{side}-{number}", launch)
        counter = shlex.quote(str(self.save(side, 0)))
        return f"read -r n <{counter}; echo $((n + 1)) >{counter}; cp {counter}-$n {{json}}"

    def alternating(self, rounds: list[Round]) -> Iterator[tuple[str, Command]]:
        for pairs in chunks(rounds, PAIRS):
            for kind in CANDIDATES:
                old = self.replay("old", [each["baseline"] for each in pairs])
                new = self.replay("new", [each[kind] for each in pairs])
                yield kind, ["--baseline-cmd", old, "--candidate-cmd", new]

    def batches(self, rounds: list[Round]) -> Iterator[tuple[str, Command]]:
        for earlier, later in pairwise(chunks(rounds, BATCH_LAUNCHES)):
            old = self.save("old", [each["baseline"] for each in earlier])
            for kind in CANDIDATES:
                new = self.save("new", [each[kind] for each in later])
                yield kind, ["--baseline", old, "--candidate", new]

    def history(self, rounds: list[Round], is_shuffled: bool = False) -> Iterator[tuple[str, Command]]:
        nights = chunks(rounds, NIGHT_LAUNCHES)
        if is_shuffled:
            random.Random(0).shuffle(nights)

        def dated(night: int, kind: str) -> list[Report]:
            return [each[kind] | {"started_at": started_at(night)} for each in nights[night]]

        for tonight in range(NIGHTS, len(nights)):
            old = self.save(
                "old", [each for at in range(tonight - NIGHTS, tonight) for each in dated(at, "baseline")]
            )
            for kind in CANDIDATES:
                yield kind, ["--history", old, "--candidate", self.save("new", dated(tonight, kind))]

    def shuffled_history(self, rounds: list[Round]) -> Iterator[tuple[str, Command]]:
        return self.history(rounds, is_shuffled=True)


def describe(binary: str, title: str, gates: Iterator[tuple[str, Command]], most: int) -> None:
    outcomes: dict[str, Counter[str]] = {kind: Counter() for kind in CANDIDATES}
    for _, (kind, flags) in zip(range(most * len(CANDIDATES)), gates, strict=False):
        printed = output([binary, "gate", "--format", "json", *flags], codes=(0, 1, 5))
        outcomes[kind][json.loads(printed)["outcome"]] += 1
    print(f"\n{title}")
    for kind, counts in outcomes.items():
        shares = (
            f"{counts['failed']} failed, {counts['no_verdict']} had no verdict, {counts['passed']} passed"
        )
        print(f"  {kind:9}  of {counts.total()} gates, {shares}", flush=True)


def describe_real(rounds: list[Round], flags: str) -> None:
    loads = [each["baseline"]["load"] for each in rounds]
    deciles_us = statistics.quantiles((latency_us(each["baseline"]) for each in rounds), n=10)
    print(f"collbench {flags}\n{len(rounds)} rounds of {len(SLOWDOWNS)} launches on {os.cpu_count()} CPUs.")
    print(f"Load: median {statistics.median(loads):.1f}, highest {max(loads):.1f}.")
    print(f"At the first size, 8 in 10 baselines lie between {deciles_us[0]:.1f} and {deciles_us[8]:.1f} us.")
    for kind in CANDIDATES:
        factor = statistics.median(latency_us(each[kind]) / latency_us(each["baseline"]) for each in rounds)
        print(f"  {kind:9}  measured x{factor:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary", type=executable, help="a release build of collbench")
    parser.add_argument("--seconds", type=float, default=140, help="of launches (default 140)")
    parser.add_argument("--flags", default=CASES, help=f"of each launch (default {CASES})")
    parser.add_argument("--launch-with", type=executable, help="another build, which only makes the launches")
    parser.add_argument(
        "--rounds", type=Path, help="a file that keeps the launches, and adds to earlier ones"
    )
    parser.add_argument("--gates", type=int, default=200, help="the most of each mode and kind (default 200)")
    parser.add_argument("--seeded", action="store_true", help="use seeded figures in place of launches")
    parser.add_argument("--only", default="", help="the modes whose title has this word, such as history")
    arguments = parser.parse_args()

    rounds: list[Round] = []
    if arguments.seeded:
        print(f"Launches of three cases differ by {LAUNCH_SPREAD:.0%}; {UNLUCKY:.0%} take up to 3x as long.")
        print(f"Each batch, each night and each ten pairs share a level that differs by {LEVEL_SPREAD:.0%}.")
    else:
        if arguments.rounds and arguments.rounds.exists():
            rounds = read(arguments.rounds)["rounds"]
        if arguments.seconds > 0:
            rounds += real_rounds(
                arguments.launch_with or arguments.binary, arguments.flags, arguments.seconds
            )
            if arguments.rounds:
                arguments.rounds.write_text(json.dumps({"rounds": rounds}))
        require(
            len(rounds) > NIGHT_LAUNCHES * (NIGHTS + 1), f"{len(rounds)} rounds are too few; raise --seconds"
        )
        describe_real(rounds, arguments.flags)

    with tempfile.TemporaryDirectory() as scratch:
        gates = Gates(Path(scratch))
        history = f"A history of {NIGHTS} nights of {NIGHT_LAUNCHES} launches"
        modes: list[tuple[str, Callable[[list[Round]], Iterator[tuple[str, Command]]], int, int]] = [
            (f"Alternating, at most {PAIRS} pairs", gates.alternating, PAIRS, BATCH_LAUNCHES),
            (f"Two batches of {BATCH_LAUNCHES} launches", gates.batches, BATCH_LAUNCHES, BATCH_LAUNCHES),
            (f"{history}, in the order of their making", gates.history, NIGHT_LAUNCHES, NIGHT_LAUNCHES),
        ]
        if not arguments.seeded:
            # Nights that are a second apart share the host's mood, as real nights do not.
            modes.append((f"{history}, in random order", gates.shuffled_history, 0, 0))
        for title, mode, per_gate, per_level in modes:
            if arguments.only.lower() in title.lower():
                own = rounds or seeded_rounds(per_gate * (arguments.gates + NIGHTS), per_level)
                describe(arguments.binary, title, mode(own), arguments.gates)
