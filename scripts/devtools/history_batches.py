"""Measures how often `collbench gate --history` errs on real batches of launches, taken minutes apart.

`collect` takes a fraction of a second now and then, so it can run beside other work. `judge` then
sets each batch, unchanged and slowed, against the unchanged batches before it.
"""

import argparse
import json
import os
import statistics
import time
from pathlib import Path

from . import require
from .collbench import Report, executable, measure, read
from .process import output

CASES = "--backend gloo --collective all_reduce --size small,medium,large"
SLOWDOWNS = {"unchanged": 1.0, "plus-30": 1.3, "twice": 2.0}
CALIBRATION_LAUNCHES = 7


def launch(binary: str, delay_us: float) -> Report:
    return measure(binary, CASES + (f" --inject-delay 1:{round(delay_us * 1000)}ns" if delay_us else ""))


def latency_us(report: Report) -> float:
    return statistics.geometric_mean(result["latency_us"]["p50"] for result in report["results"])


def typical_us(batch: Path, kind: str) -> float:
    return statistics.median(latency_us(read(file)) for file in (batch / kind).iterdir())


def collect(arguments: argparse.Namespace) -> None:
    """Adds to the batches that the folder has already."""
    folder: Path = arguments.folder
    plain_us = [typical_us(batch, "unchanged") for batch in folder.glob("[0-9]*")]
    numbers = range(len(plain_us), len(plain_us) + arguments.batches)
    plain_us += [latency_us(launch(arguments.binary, 0)) for _ in range(CALIBRATION_LAUNCHES)]
    for number in numbers:
        due = time.monotonic() + arguments.every
        # A batch gets its name only when it is whole, so `judge` can run at any time.
        draft = folder / ".draft"
        for kind, factor in SLOWDOWNS.items():
            (draft / kind).mkdir(parents=True, exist_ok=True)
            # A late rank adds about its delay to the latency. `judge` prints what it really added.
            delay_us = (factor - 1) * statistics.median(plain_us)
            for repeat in range(arguments.launches):
                (draft / kind / f"{repeat}.json").write_text(json.dumps(launch(arguments.binary, delay_us)))
        plain_us.append(typical_us(draft, "unchanged"))
        (draft / "load").write_text(str(os.getloadavg()[0]))
        draft.rename(folder / f"{number:05}")
        if number != numbers[-1]:
            time.sleep(max(0, due - time.monotonic()))


def judge(arguments: argparse.Namespace) -> None:
    batches = sorted(arguments.folder.glob("[0-9]*"))
    first = arguments.shortest * arguments.stride
    require(
        len(batches) > first, f"{arguments.folder} has {len(batches)} batches; more than {first} are needed"
    )
    gates: dict[str, list[Report]] = {kind: [] for kind in SLOWDOWNS}
    for number in range(first, len(batches)):
        history = [
            batch / "unchanged" for batch in batches[number % arguments.stride : number : arguments.stride]
        ]
        for kind, verdicts in gates.items():
            paths = ["--history", *history, "--candidate", batches[number] / kind]
            printed = output([arguments.binary, "gate", "--format", "json", *paths], codes=(0, 1))
            verdicts.append(json.loads(printed))

    loads = [float((batch / "load").read_text()) for batch in batches]
    times = [(batch / "load").stat().st_mtime for batch in batches]
    apart_s = (times[-1] - times[0]) / (len(times) - 1) * arguments.stride
    launches = len(list((batches[0] / "unchanged").iterdir()))
    deciles_us = statistics.quantiles((typical_us(batch, "unchanged") for batch in batches), n=10)
    print(f"collbench {CASES}")
    print(
        f"{len(batches)} batches of {launches} launch(es). The nights of a history are {apart_s:.0f} s apart."
    )
    print(f"Load on {os.cpu_count()} CPUs: median {statistics.median(loads):.1f}, highest {max(loads):.1f}.")
    print(f"Unchanged p50: 8 in 10 batches lie between {deciles_us[0]:.1f} and {deciles_us[8]:.1f} us.")
    for kind, verdicts in gates.items():
        factor = statistics.median(
            typical_us(batch, kind) / typical_us(batch, "unchanged") for batch in batches[first:]
        )
        failed = sum(not gate["passed"] for gate in verdicts)
        print(f"  {kind} (measured x{factor:.2f}): {failed} of {len(verdicts)} gates failed")
    visible = [case["history"]["detectable_percent"] for gate in gates["unchanged"] for case in gate["cases"]]
    print(f"The gate said that it could see a slowdown of {statistics.median(visible):.0f}% (median).")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    steps = parser.add_subparsers(required=True)
    collecting, judging = steps.add_parser("collect"), steps.add_parser("judge")
    for step, action in [(collecting, collect), (judging, judge)]:
        step.add_argument("binary", type=executable)
        step.add_argument("folder", type=Path, help="where the batches are kept")
        step.set_defaults(action=action)
    collecting.add_argument("--batches", type=int, default=120, help="(default 120)")
    collecting.add_argument("--every", type=float, default=60, help="seconds between batches (default 60)")
    collecting.add_argument("--launches", type=int, default=1, help="of each kind in a batch (default 1)")
    judging.add_argument(
        "--shortest", type=int, default=10, help="the fewest nights in a history (default 10)"
    )
    judging.add_argument("--stride", type=int, default=1, help="a history takes every Nth batch (default 1)")
    arguments = parser.parse_args()
    arguments.action(arguments)
