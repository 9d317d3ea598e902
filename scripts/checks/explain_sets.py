"""Holds `explain` to a second, far simpler reading of sets of real logs, which are each a folder.

That reading shares nothing with collbench. It counts opening and closing lines, looks for the tools' own
words for wrong data, and holds each pair of hosts to the median pair.
"""

import argparse
import json
import re
import statistics
import subprocess
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from .collbench import executable

SLOW = 1 / 1.5
NCCL_START = re.compile(r"# nThread \d")
OPENINGS = re.compile(r"# nThread \d|# OSU .* Test|# Benchmarking \w+\s*$", re.MULTILINE)
WRONG = re.compile(
    r"Out of bounds values : [1-9]|DATA VALIDATION ERROR|Got invalid buffer|\d\s+Fail\s*$", re.MULTILINE
)
DIED = re.compile(
    r"Test \w+ failure|(srun|slurmstepd): error|BAD TERMINATION|exited on signal|MPI_ABORT|\w+ failed on "
)
ROW = re.compile(r"^\s*\d+\s+\d+\s+[a-z]\w+\s.*$", re.MULTILINE)


@dataclass
class Answer:
    wrong: set[str] = field(default_factory=set)
    failed: set[str] = field(default_factory=set)
    slow: set[tuple[str, ...]] = field(default_factory=set)
    """Each is a host, or a pair of them."""


def is_unfinished(text: str) -> bool:
    has_empty_table = any(not re.search(r"^\s*\d", table, re.MULTILINE) for table in text.split("# OSU ")[1:])
    return (
        len(NCCL_START.findall(text)) > text.count("Out of bounds values")
        or text.count("MPI Benchmarks ") > text.count("All processes entering")
        or has_empty_table
        or ("Out of bounds values" not in text and DIED.search(text) is not None)
    )


def slow_hosts(rates: dict[tuple[str, ...], float]) -> set[tuple[str, ...]]:
    """From the bus bandwidth of one test on each host, or on each pair."""
    slow = {hosts for hosts, rate in rates.items() if rate < SLOW * statistics.median(rates.values())}
    partners = {host: [hosts for hosts in rates if host in hosts] for hosts in slow for host in hosts}
    always = {host for host, own in partners.items() if slow.issuperset(own) and len(own) >= len(own[0])}
    return {(host,) for host in always} | {hosts for hosts in slow if not always.intersection(hosts)}


def read(folder: Path) -> tuple[int, Answer]:
    answer, count = Answer(), 0
    tests: dict[object, dict[tuple[str, ...], float]] = defaultdict(dict)
    for file in sorted(file for file in folder.rglob("*") if file.is_file()):
        text = file.read_text(errors="replace")
        if not (OPENINGS.search(text) or DIED.match(text)) or file.suffix in (
            ".cu",
            ".c",
            ".cpp",
            ".cc",
            ".h",
            ".py",
            ".sh",
        ):
            continue
        count += 1
        if WRONG.search(text):
            answer.wrong.add(str(file))
        elif is_unfinished(text):
            answer.failed.add(str(file))
        for run in text.split("# Collective test starting: ")[1:]:
            ranks, rows = re.findall(r"Rank +\d+ .* on +(\S+) device", run), ROW.findall(run)
            if "Out of bounds values : 0" in run and len(set(ranks)) <= 2 and rows:
                test = (file.parent, run.split()[0], len(ranks), len(set(ranks)), rows[-1].split()[0])
                tests[test][tuple(sorted(set(ranks)))] = statistics.median(
                    float(row.split()[7]) for row in rows[-3:]
                )
    answer.slow = {hosts for rates in tests.values() if len(rates) > 2 for hosts in slow_hosts(rates)}
    return count, answer


def explained(binary: Path, folder: Path) -> Answer:
    command: list[str | Path] = [binary, "explain", folder, "--format", "json"]
    findings = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)["findings"]
    answer = Answer()
    for each in (each for each in findings if each["severity"] == "fault"):
        if each["kind"] == "wrong_data":
            answer.wrong.update(each["files"])
        elif each["kind"] == "failed_run":
            answer.failed.update(each["files"])
        else:
            answer.slow.add(tuple(sorted(each.get("hosts", [each["kind"]]))))
    return answer


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path, metavar="FOLDER")
    parser.add_argument("--binary", type=executable, help="without it, only the second reading is printed")
    arguments = parser.parse_args()
    agreed = 0
    for folder in arguments.sets:
        count, expected = read(folder)
        figures = f"{len(expected.wrong)} wrong, {len(expected.failed)} failed, {len(expected.slow)} slow"
        print(f"{folder.name}: {count} logs: {figures} {sorted(expected.slow) or ''}".rstrip())
        found = explained(arguments.binary, folder) if arguments.binary else expected
        agreed += found == expected
        for name, own in vars(expected).items():
            for side, items in ("missed", own - vars(found)[name]), ("added", vars(found)[name] - own):
                if items:
                    print(f"  explain {side} {len(items)} {name}: {sorted(items)[:3]}")
    if arguments.binary:
        print(f"explain agrees in full on {agreed} of {len(arguments.sets)} sets")
    return int(agreed < len(arguments.sets))
