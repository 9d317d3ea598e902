"""Scores `explain` on live PyTorch jobs with planted faults, and beside other analysers of the same files.

  slow FOLDER    DDP, FSDP2, tensor-parallel and pipeline jobs on four limited hosts. Needs root.
  hung FOLDER    The same jobs with a stuck, dead, skipping or mismatched rank, and PyTorch's own analyser.
  hta FOLDER...  The split of time and the speed, beside Holistic Trace Analysis, on GPU traces.
  memory FILE    64 traces of 300 MB, made by repeating a GPU trace.

`slow` and `hung` make their runs in FOLDER, or score them again if they are there.
"""

import argparse
import gzip
import json
import os
import random
import resource
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from . import SCRIPTS, collbench, require
from .collbench import Report
from .hosts import hosts
from .process import Command, cost, output

LAYOUTS = ["ddp", "fsdp", "tp", "pp"]
MESHES = ["fsdp+tp", "pp+fsdp"]
SLOW = ["none"] * 4 + ["loader", "compute", "link"] * 2
HUNG = ["stuck", "dead", "skip", "mismatch"]
LINK, SLOW_LINK = "2gbit", "50mbit"
RUNS_LIMIT_S = 3600.0


def explain(binary: str, *arguments: str | Path) -> Report:
    report: Report = json.loads(output([binary, "explain", *arguments, "--format", "json"], codes=(0, 1)))
    return report


def plan(faults: dict[str, list[str]], seed: int) -> list[str]:
    """The names of the runs, each with a faulty rank that is drawn at random."""
    draw = random.Random(seed)
    runs = [(layout, fault) for layout, own in faults.items() for fault in own]
    return [f"{layout}-{fault}-{draw.randrange(4)}-{index}" for index, (layout, fault) in enumerate(runs)]


def make(folder: Path, runs: list[str], *flags: str) -> None:
    if missing := [run for run in runs if not (folder / run).exists()]:
        program: Command = [os.environ["COLLBENCH_PYTHON"], SCRIPTS / "checks/peers/torch_faults.py"]
        output([*program, folder, *missing, *flags], limit_s=RUNS_LIMIT_S)


def named(report: Report) -> list[int]:
    return sorted({rank for finding in report["findings"] for rank in finding.get("ranks", [])})


def is_right(report: Report, fault: str, rank: int) -> bool:
    kinds = {each["kind"] for each in report["findings"] if each["severity"] != "note"} - {"not_checked"}
    if fault in ("loader", "compute"):
        work = [late["work"] for late in report["job"][0]["steps"]["late"]]
        cause = {"loader": "loader", "compute": "computation"}[fault]
        return kinds == {"late_rank"} and named(report) == [rank] and work == [cause]
    wanted = {"none": set(), "link": {"slow_transfer"}, "moving": {"late_rank"}}[fault]
    return kinds == wanted and not named(report)


def slow(binary: str, folder: Path, seed: int) -> None:
    more = {mesh: ["none", "none", "loader", "compute", "link"] for mesh in MESHES}
    runs = plan(dict.fromkeys(LAYOUTS, SLOW) | more, seed)
    runs += plan({layout: ["moving"] for layout in LAYOUTS[:3]}, seed)
    with hosts("jobs", 4, LINK) as network:
        make(folder, [run for run in runs if "-link-" not in run], "--hosts", network.network)
        bucket = ["root", "tbf", "rate", SLOW_LINK, "burst", "32kb", "latency", "500ms"]
        output(["tc", "-n", network.name(0), "qdisc", "replace", "dev", "eth0", *bucket])
        make(folder, runs, "--hosts", network.network)
    right: list[list[bool]] = []
    blamed = 0
    for run in runs:
        _, fault, rank, _ = run.split("-")
        reports = [explain(binary, folder / run), explain(binary, folder / run, "--link-rate", LINK)]
        right.append([is_right(report, fault, int(rank)) for report in reports])
        blamed += fault == "none" and any(map(named, reports))
        print(*("ok   " if each else "WRONG" for each in right[-1]), f"{run}: {reports[0]['verdict']}")
    count = len(LAYOUTS) * len(SLOW)
    scores = [sum(each) for each in zip(*right[:count], strict=True)]
    others = [sum(each) for each in zip(*right[count:], strict=True)]
    print(f"Right in {scores[0]} of {count} runs from the traces alone, and in {scores[1]} with --link-rate.")
    print(f"On two axes or with lateness that moves: {others[0]} and {others[1]} of {len(runs) - count}.")
    print(f"Healthy runs that name a rank: {blamed}.")
    require(min(scores) >= 0.95 * count and not blamed, "too many verdicts are wrong")


def culprits(report: Report) -> list[int]:
    hang = report["job"][0]["hang"]
    return list(hang["culprits"]) if hang and hang["culprits"] == named(report) else []


def hung(binary: str, folder: Path, seed: int) -> None:
    runs = plan(dict.fromkeys(LAYOUTS + MESHES, HUNG), seed)
    make(folder, runs)
    analyser: Command = [os.environ["COLLBENCH_PYTHON"], SCRIPTS / "checks/peers/fr_culprits.py"]
    pytorchs, rows = json.loads(output([*analyser, *(folder / run for run in runs)])), []
    print("run: with the log, from the records alone, PyTorch's analyser, and that with the groups filled in")
    for run in runs:
        whole, records = explain(binary, folder / run), explain(binary, *(folder / run).glob("flight*"))
        answers = [culprits(whole), culprits(records), *pytorchs[run]]
        culprit = [int(run.split("-")[2])]
        rows.append(
            [
                (answer == culprit, isinstance(answer, list) and answer not in (culprit, []))
                for answer in answers
            ]
        )
        print("ok   " if rows[-1][0][0] else "WRONG", f"{run}:", *answers, whole["verdict"], flush=True)
    names = ["explain, with the log", "explain, from the records alone", "PyTorch's analyser"]
    names.append("PyTorch's analyser, with the groups filled in")
    for name, column in zip(names, zip(*rows, strict=True), strict=True):
        alone, wrong = map(sum, zip(*column, strict=True))
        print(f"{name}: the culprit alone in {alone} of {len(runs)} runs, and a healthy rank in {wrong}.")
    require(all(row[0][0] for row in rows), "a culprit was not named alone")


def timed(command: Command) -> tuple[float, float, str]:
    """The seconds on the wall and of CPU time, and the output."""
    before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    text = output(command, codes=(0, 1))
    wall, after = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
    return wall, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, text


def hta(binary: str, folders: list[Path], python: str) -> None:
    """Both define a GPU's time in computation, and its time in other kernels and copies beside none."""
    for folder in folders:
        ours, theirs = [], []
        for _ in range(3):
            ours.append(timed([binary, "explain", folder, "--format", "json"]))
            theirs.append(timed([python, SCRIPTS / "checks/peers/hta_split.py", folder]))
        answers = [json.loads(text.splitlines()[-1]) for _, _, text in theirs]
        ranks = {each["rank"]: each for each in json.loads(ours[0][2])["job"][0]["steps"]["ranks"]}
        worst = 0.0
        for row in answers[0]["ranks"]:
            own, whole = ranks[row["rank"]], row["kernel_time(us)"]
            computation = own["steps"] * own["computation_us"]
            other = own["steps"] * sum(
                own[f"{part}_us"] for part in ("copy", "transfer", "waiting", "unsplit")
            )
            pairs = [(computation, row["compute_time(us)"]), (other, row["non_compute_time(us)"])]
            pairs.append((whole - computation - other, row["idle_time(us)"]))
            worst = max(worst, *(abs(one - two) / whole for one, two in pairs))
            print(f"  rank {row['rank']}, computation, communication and copies, idle, in us:", end=" ")
            print(", ".join(f"{one:.0f} and {two:.0f}" for one, two in pairs))
        wall, their_wall = (statistics.median(run[0] for run in runs) for runs in (ours, theirs))
        cpu, their_cpu = (statistics.median(run[1] for run in runs) for runs in (ours, theirs))
        inside = statistics.median(answer["seconds"] for answer in answers)
        print(
            f"{folder.name}: {len(ranks)} ranks. The splits differ by at most {100 * worst:.2f}% of the time."
        )
        print(
            f"  explain {wall:.3f} s (CPU {cpu:.3f} s); HTA {their_wall:.2f} s (CPU {their_cpu:.2f} s)",
            end="",
        )
        print(f", or {inside:.2f} s after its imports: {inside / wall:.0f} times as long")
        require(worst < 0.01 and inside >= 10 * wall, "the splits differ, or explain is not 10 times as fast")


def repeated(trace: dict[str, Any], size: int) -> Iterator[str]:
    """The trace's events again and again, each time later and with new numbers, up to about `size` bytes."""
    events = [event for event in trace["traceEvents"] if event.get("cat") != "Trace" and event["ph"] != "M"]
    length = max(each["ts"] + each.get("dur", 0) for each in events) - min(each["ts"] for each in events)
    for turn in range(size // len(json.dumps(events)) + 1):
        copies = []
        for event in events:
            copy = event | {"ts": event["ts"] + turn * length}
            if "correlation" in event.get("args", {}):
                copy["args"] = event["args"] | {"correlation": event["args"]["correlation"] + turn * 10**9}
            if event["name"].startswith("ProfilerStep#"):
                copy["name"] = f"ProfilerStep#{int(event['name'].split('#')[1]) + 100 * turn}"
            copies.append(copy)
        yield "," * (turn > 0) + json.dumps(copies)[1:-1]


def memory(binary: str, source: Path, ranks: int = 64, size: int = 300_000_000) -> None:
    data = source.read_bytes()
    trace = json.loads(gzip.decompress(data) if source.suffix == ".gz" else data)
    with tempfile.TemporaryDirectory() as scratch:
        # A file that does not state its rank is known by its name, so the ranks can be links to one file.
        first = Path(scratch, "rank0.json")
        with first.open("w") as file:
            file.write(f'{{"distributedInfo": {{"backend": "nccl", "world_size": {ranks}}}, "traceEvents": [')
            file.writelines(repeated(trace, size))
            file.write("]}")
        for rank in range(1, ranks):
            Path(scratch, f"rank{rank}.json").hardlink_to(first)
        saved, before = Path(scratch, ".answer"), resource.getrusage(resource.RUSAGE_CHILDREN)
        seconds, peak = cost([binary, "explain", scratch, "--format", "json", "--output", saved])
        after, report = resource.getrusage(resource.RUSAGE_CHILDREN), collbench.read(saved)
        cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        steps = report["job"][0]["steps"]
        print(f"{len(steps['ranks'])} hard links to a trace of {first.stat().st_size / 1e6:.0f} MB", end=", ")
        print(
            f"with {steps['steps']} steps and {steps['ranks'][0]['calls']} matched calls: {report['verdict']}"
        )
        print(f"{seconds:.1f} s (CPU {cpu:.1f} s), and {peak / 1e6:.0f} MB at the peak.")
        require(len(steps["ranks"]) == ranks and peak < 4e9, "ranks are missing, or it took over 4 GB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["slow", "hung", "hta", "memory"])
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("--binary", type=collbench.executable, help="default: a release build")
    parser.add_argument("--seed", type=int, default=0, help="draws the faulty ranks")
    parser.add_argument("--hta-python", default="python3", help="one that has HolisticTraceAnalysis")
    options = parser.parse_args()
    binary = options.binary or collbench.release_build()
    collbench.use_peers()
    print(f"The host's load at the start: {os.getloadavg()[0]:.1f} on {os.cpu_count()} CPUs.")
    if options.part == "hta":
        hta(binary, options.paths, options.hta_python)
    elif options.part == "memory":
        memory(binary, options.paths[0])
    else:
        {"slow": slow, "hung": hung}[options.part](binary, options.paths[0], options.seed)
