"""Measures how often `gate --history` and `trend` err on seeded series, with Apache Otava beside `trend`.

The Python that runs this needs Otava: `pip install apache-otava`.
"""

import argparse
import importlib
import importlib.metadata
import importlib.util
import json
import math
import random
import tempfile
from collections.abc import Callable
from datetime import datetime, timedelta, timezone
from pathlib import Path

from . import require
from .collbench import Report, executable
from .process import output

SPREAD = 0.05
STEP = 1.25
SLOWDOWN = 1.3
FIRST_NIGHT = datetime(2026, 1, 1, 2, tzinfo=timezone.utc)
# The nights and the cases of the histories that the gate gets.
GATE_SHAPES = [(10, 1), (20, 1), (20, 10), (60, 1), (60, 100)]
TREND_NIGHTS = [20, 60, 365]
# A planted step leaves at least this many nights on each side.
MARGIN_NIGHTS = 5

# The latency of one case on each night.
Series = list[float]
# Gives the first changed night of each change.
Finder = Callable[[Series], list[int]]


def series(seed: str, nights: int, factor: float = 1, first_changed: int = 0) -> Series:
    noise = random.Random(seed)
    return [
        100 * math.exp(noise.gauss(0, SPREAD)) * (factor if night >= first_changed else 1)
        for night in range(nights)
    ]


def started_at(night: int) -> str:
    return (FIRST_NIGHT + timedelta(days=night)).strftime("%Y-%m-%dT%H:%M:%SZ")


def write(path: Path, cases: list[Series], nights: range) -> Path:
    """One file with a report for each night."""

    def report(night: int) -> Report:
        shared = {"backend": "tcp", "collective": "all_reduce", "mode": "comms", "validated": True}
        results = [
            {
                **shared,
                "size_name": str(size),
                "requested_bytes": size,
                "bytes": size,
                "latency_us": {"p50": case[night]},
            }
            for size, case in enumerate(cases, start=1)
        ]
        heading = {"format": "collbench-report", "version": 1, "status": "complete", "world_size": 2}
        return {**heading, "started_at": started_at(night), "results": results}

    path.write_text(json.dumps([report(night) for night in nights]))
    return path


def gate_rates(binary: str, scratch: Path, trials: int) -> None:
    print(f"gate --history, one launch a night; one case is {SLOWDOWN - 1:.0%} slower on the last night")
    for nights, count in GATE_SHAPES:
        alarms = open_ended = caught = 0
        for trial in range(trials):
            cases = [series(f"gate {nights} {count} {trial} {case}", nights + 1) for case in range(count)]
            history = write(scratch / "history.json", cases, range(nights))
            command = [binary, "gate", "--format", "json", "--history", str(history), "--candidate"]
            tonight = range(nights, nights + 1)
            unchanged = output([*command, write(scratch / "tonight.json", cases, tonight)], codes=(0, 1, 5))
            cases[0][-1] *= SLOWDOWN
            slowed = output([*command, write(scratch / "tonight.json", cases, tonight)], codes=(0, 1, 5))
            alarms += json.loads(unchanged)["outcome"] == "failed"
            open_ended += json.loads(unchanged)["outcome"] == "no_verdict"
            caught += json.loads(slowed)["cases"][0]["verdict"] == "regressed"
        print(
            f"  {nights:3} nights, {count:3} cases: {alarms} of {trials} unchanged gates failed, "
            f"{open_ended} had no verdict; {caught} of {trials} caught"
        )


def collbench_finder(binary: str, scratch: Path) -> Finder:
    def find(values: Series) -> list[int]:
        history = write(scratch / "history.json", [values], range(len(values)))
        changes = json.loads(output([binary, "trend", "--format", "json", history]))["changes"]
        times = [started_at(night) for night in range(len(values))]
        return [times.index(change["started_at"]) for change in changes]

    return find


def otava_finder(least_magnitude: float) -> Finder:
    otava = importlib.import_module("otava.series")
    options = otava.AnalysisOptions()
    options.min_magnitude = least_magnitude

    def find(values: Series) -> list[int]:
        runs = otava.Series(
            "case", None, list(range(len(values))), {"p50": otava.Metric(-1)}, {"p50": values}, {}
        )
        return [int(change.index) for change in runs.analyze(options).change_points["p50"]]

    return find


def trend_rates(finders: dict[str, Finder], lengths: list[int], trials: int) -> None:
    print(f"trend, one case; a step of {STEP - 1:.0%} counts as dated if a change lies within one night")
    for nights in lengths:
        firsts = [
            random.Random(trial).randint(MARGIN_NIGHTS, nights - MARGIN_NIGHTS) for trial in range(trials)
        ]
        stepped = [
            series(f"step {nights} {trial}", nights, STEP, first) for trial, first in enumerate(firsts)
        ]
        steady = [series(f"steady {nights} {trial}", nights) for trial in range(trials)]
        for name, find in finders.items():
            found = [find(values) for values in stepped]
            dated = sum(
                any(abs(night - first) <= 1 for night in each)
                for each, first in zip(found, firsts, strict=True)
            )
            extra = sum(len(each) > 1 for each in found)
            alarms = sum(bool(find(values)) for values in steady)
            print(
                f"  {nights:3} nights, {name}: {dated} of {trials} dated, {extra} with further changes; ",
                end="",
            )
            print(f"a change in {alarms} of {trials} steady series", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=executable)
    parser.add_argument("--trials", type=int, default=100, help="of each kind (default 100)")
    parser.add_argument("--nights", type=int, nargs="+", default=TREND_NIGHTS, help="of the trend's series")
    parser.add_argument("--only", choices=["gate", "trend"])
    parser.add_argument("--without-otava", action="store_true")
    arguments = parser.parse_args()
    with_otava = not arguments.without_otava and arguments.only != "gate"
    require(
        not with_otava or importlib.util.find_spec("otava"),
        "pip install apache-otava, or add --without-otava",
    )
    print(f"Log-normal series with a spread of {SPREAD:.0%} from night to night.")
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.only != "trend":
            gate_rates(arguments.binary, Path(scratch), arguments.trials)
        finders = {"collbench": collbench_finder(arguments.binary, Path(scratch))}
        if with_otava:
            name = f"Otava {importlib.metadata.version('apache-otava')}"
            finders |= {name: otava_finder(0), f"{name} from 5%": otava_finder(0.05)}
        if arguments.only != "gate":
            trend_rates(finders, arguments.nights, arguments.trials)
