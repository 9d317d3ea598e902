"""Lists every profiler trace and execution trace in some folders, and compares that with a count of our own.

The count is of the backend's records (`nccl:all_reduce` and the like), where collbench starts from the
`c10d::` calls around them. Archives are unpacked. A folder that holds all the ranks of one job is also
listed as a whole, and played on the tcp backend if it is small.
"""

import argparse
import gzip
import json
import math
import re
import subprocess
import tarfile
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from . import collbench, require
from .collbench import Report

COLLECTIVES = ["all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast", "barrier"]
ELEMENT_BYTES = {
    "float": 4,
    "double": 8,
    "int": 4,
    "long": 8,
    "long int": 8,
    "c10::Half": 2,
    "c10::BFloat16": 2,
}
MOST_RANKS_PLAYED = 8
LIMIT_S = 300


@dataclass
class Count:
    calls: Counter[str] = field(default_factory=Counter)
    # Of the all_reduce calls, unless one of them has no shape.
    reduced_bytes: int | None = 0
    # The calls that carry no data, which are listed as skipped.
    empty: int = 0
    # The calls whose record has no shape, which may be listed as skipped.
    unsized: Counter[str] = field(default_factory=Counter)
    has_sizes: bool = False
    has_sub_groups: bool = False
    rank: int = 0


def collective(name: str) -> str:
    letters = re.sub("[^a-z]", "", name.lower())
    return next((each for each in COLLECTIVES if each.replace("_", "") in letters), name)


def inputs(record: dict[str, Any]) -> tuple[list[Any], list[str]]:
    """The shapes and types, wherever this layout keeps them."""
    if "args" in record:
        return record["args"].get("Input Dims", []), record["args"].get("Input type", [])
    if isinstance(record.get("inputs"), dict):
        return record["inputs"]["shapes"], record["inputs"]["types"]
    return record.get("input_shapes", []), record.get("input_types", [])


def count(path: Path) -> Count | None:
    """None for a file that is neither kind of trace."""
    data = path.read_bytes()
    try:
        file = json.loads(gzip.decompress(data) if path.suffix == ".gz" else data)
        records = file.get("traceEvents") or file["nodes"]
    except (ValueError, KeyError, AttributeError):
        return None
    job = file.get("distributedInfo", {})
    sizes = {group.get("pg_size") for group in job.get("pg_config", [])}
    found = Count(rank=job.get("rank", 0), has_sub_groups=len(sizes) > 1)
    for record in records:
        found.has_sizes |= "In msg nelems" in record.get("args", {})
        if re.match("(.ccl|gloo):", record.get("name", "")) and record.get("cat") != "gpu_user_annotation":
            name, (shapes, types) = collective(record["name"]), inputs(record)
            found.calls[name] += 1
            found.unsized[name] += not shapes
            found.empty += shapes == [[0]]
            found.has_sizes |= bool(shapes)
            if name == "all_reduce" and shapes and found.reduced_bytes is not None:
                element = ELEMENT_BYTES[types[0].removeprefix("Tensor(").removesuffix(")")]
                found.reduced_bytes += element * math.prod(shapes[0])
            elif name == "all_reduce":
                found.reduced_bytes = None
    return found


def replay(binary: str, path: Path, flags: str) -> subprocess.CompletedProcess[str]:
    command = [binary, "replay", str(path), "--format", "json", *flags.split()]
    return subprocess.run(command, capture_output=True, text=True, timeout=LIMIT_S, check=False)


def tally(operations: list[Report]) -> Counter[str]:
    calls: Counter[str] = Counter()
    for row in operations:
        calls[collective(row["operation"])] += row["calls"] * (row["bytes"] is not None)
    return +calls


def words(calls: Counter[str]) -> str:
    return ", ".join(f"{number} {name}" for name, number in sorted(calls.items())) or "none"


def judge(binary: str, path: Path, found: Count) -> tuple[bool, str]:
    outcome = replay(binary, path, f"--dry-run --rank {found.rank}")
    if outcome.returncode:
        causes = {
            "no communication": not found.calls,
            "lacks its size": not found.has_sizes,
            "had sub-groups": found.has_sub_groups,
        }
        cause = next((cause for cause, holds in causes.items() if holds and cause in outcome.stderr), None)
        return outcome.returncode == 2 and cause is not None, f"refused: {cause or outcome.stderr}"
    listing = json.loads(outcome.stdout)
    listed = tally(listing["operations"])
    skipped, empty, unsized = Counter[str](), Counter[str](), Counter[str]()
    for skip in listing["skipped"]:
        if numbers := re.match(r"not replayed \((\d+) in all", skip["reason"]):
            skipped["kernels with no call" if "GPU kernel" in skip["reason"] else skip["collective"]] += int(
                numbers[1]
            )
            if "no data" in skip["reason"]:
                empty[collective(skip["collective"])] += int(numbers[1])
            elif "lacks its size" in skip["reason"]:
                unsized[collective(skip["collective"])] += int(numbers[1])
    reduced = sum(
        row["bytes"] * row["calls"] for row in listing["operations"] if row["operation"] == "all_reduce"
    )
    agrees = (
        listed + empty + unsized == found.calls
        and unsized <= found.unsized
        and empty.total() == found.empty
        and found.reduced_bytes in (None, reduced)
    )
    why = " for lack of sizes" if unsized and unsized.total() == skipped.total() else ""
    return agrees, f"listed {words(listed)}" + (f"; skipped {words(skipped)}" if skipped else "") + why


def judge_job(binary: str, folder: Path, counts: list[Count]) -> tuple[bool, str] | None:
    """None if the folder is not one whole job."""
    outcome = replay(binary, folder, "--dry-run")
    listing = json.loads(outcome.stdout) if outcome.returncode == 0 else {}
    if listing.get("world_size") != len(counts) or not 1 < len(counts) <= MOST_RANKS_PLAYED:
        return None
    outcome = replay(binary, folder, "--backend tcp --iters 1 --warmup 0 --mm-dtype float32")
    if outcome.returncode:
        return False, outcome.stderr
    report = json.loads(outcome.stdout)
    played = tally(report["results"][0]["step"]["operations"])
    agrees = all(played == each.calls for each in counts) and report["results"][0]["validated"]
    return agrees, f"played on {len(counts)} ranks: {words(played)}"


def files(folder: Path, scratch: Path) -> Iterator[tuple[str, Path]]:
    """Each file, with the name to print for it."""
    for path in sorted(folder.rglob("*")):
        name = str(path.relative_to(folder))
        if path.name.endswith(".tar.gz"):
            unpacked = Path(tempfile.mkdtemp(dir=scratch))
            with tarfile.open(path) as archive:
                archive.extractall(unpacked, filter="data")
            yield from ((f"{name}/{inner}", file) for inner, file in files(unpacked, scratch))
        elif path.name.endswith((".json", ".json.gz")) and not path.name.startswith("."):
            yield name, path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--binary", type=collbench.executable, help="default: a release build")
    options = parser.parse_args()
    binary = options.binary or collbench.release_build()
    verdicts: list[bool] = []
    jobs: dict[tuple[str, Path], list[Count]] = {}

    def note(name: str, agrees: bool, text: str) -> None:
        verdicts.append(agrees)
        print(f"{'ok   ' if agrees else 'WRONG'} {name}: {text}", flush=True)

    with tempfile.TemporaryDirectory() as scratch:
        for name, path in (each for folder in options.folders for each in files(folder, Path(scratch))):
            if (found := count(path)) and found.calls:
                agrees, text = judge(binary, path, found)
                note(name, agrees, f"counted {words(found.calls)}; {text}")
                jobs.setdefault((str(Path(name).parent), path.parent), []).append(found)
        traces = len(verdicts)
        for (name, folder), counts in jobs.items():
            if len(counts) > 1 and (verdict := judge_job(binary, folder, counts)):
                note(f"{name}/", *verdict)
    print(f"{traces} traces and {len(verdicts) - traces} whole jobs; {verdicts.count(False)} wrong")
    require(verdicts, "the folders hold no trace with a collective")
    require(all(verdicts), "a listing differs from the count")
