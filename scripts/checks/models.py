"""Holds `replay --model` to the calls that real PyTorch jobs make, and replays their recordings.

Each layout runs a small Llama or Mixtral on Gloo. On every rank, the model's listing must have the same
calls, groups, types and bytes as the job, and the same operations in its matmuls outside attention's scores.
The job's profiler traces and flight records must then list those same calls, and play. It exits 1 on any
difference. With no layout named, it also times the listing of a large model on 8,192 ranks.
"""

import argparse
import json
import re
import shutil
import tempfile
from collections import Counter
from pathlib import Path

from . import REPOSITORY, require
from .collbench import Report, executable, measure, release_build, use_peers
from .process import cost, output

FIXTURES = REPOSITORY / "tests/fixtures/replay"
LARGE_MODEL = REPOSITORY / "bench-configs/models/llama-405b.json"
LARGE_SPLIT = "--tp 8 --pp 16 --fsdp 64 --seq-len 8192 --microbatches 32"
# For each layout, its config, the keys that it changes there, and its flags.
LAYOUTS: dict[str, tuple[str, dict[str, object], str]] = {
    "ddp": ("llama", {}, "--dp 2"),
    "fsdp": ("llama", {}, "--fsdp 2"),
    "fsdp-tp": ("llama", {}, "--fsdp 2 --tp 2"),
    "ddp-buckets": ("llama", {"attention_bias": True}, "--dp 2 --bucket-size 65536 --microbatches 2"),
    "ddp-tied": ("llama", {"tie_word_embeddings": True}, "--dp 3"),
    "fsdp-uneven": ("llama", {"tie_word_embeddings": True}, "--fsdp 3 --microbatches 2"),
    "hsdp-mixed": ("llama", {}, "--dp 2 --fsdp 2 --dtype bfloat16 --grad-dtype float32"),
    "tp-sequence": ("llama", {}, "--fsdp 2 --tp 2 --sequence-parallel"),
    "pp": ("llama", {"num_hidden_layers": 4}, "--pp 3 --microbatches 5"),
    "pp-tp": ("llama", {}, "--pp 2 --tp 2"),
    "pp-fsdp": ("llama", {}, "--pp 2 --fsdp 2 --microbatches 3"),
    "moe-tp": ("mixtral", {}, "--tp 2"),
    "ep-ddp": ("mixtral", {}, "--dp 2 --ep 2"),
    "ep-fsdp": ("mixtral", {}, "--fsdp 4 --ep 2"),
    "ep-tp": ("mixtral", {}, "--fsdp 2 --tp 2 --ep 2"),
    "ep-pp": ("mixtral", {}, "--pp 2 --fsdp 2 --ep 2"),
    "prefill": ("llama", {}, "--phase prefill --tp 2 --fsdp 2"),
    "decode": ("llama", {}, "--phase decode --tp 2 --pp 2"),
    "decode-ep": ("mixtral", {}, "--phase decode --dp 2 --ep 2"),
}

# A call's operation, bytes, type and ranks. The ranks of a message are its sender and its receiver.
Calls = Counter[tuple[str, int, str, tuple[int, ...]]]


def members(group: str) -> tuple[int, ...]:
    if run := re.fullmatch(r"(\d+)-(\d+)(?::(\d+))?", group):
        return tuple(range(int(run[1]), int(run[2]) + 1, int(run[3] or 1)))
    return tuple(map(int, re.split("[,>]", group)))


def listed_calls(listing: Report) -> Calls:
    calls: Calls = Counter()
    for row in listing["operations"]:
        for group in row["group"].split(",") if ">" in row["group"] else [row["group"]]:
            calls[row["operation"], row["bytes"], row["dtype"], members(group)] += row["calls"]
    return calls


def listed_flops(listing: Report) -> int:
    """PyTorch computes attention's scores in one fused operator, so the job's count lacks them."""
    rows = [row for row in listing["matmuls"] if row["name"] != "scores"]
    sides = [[int(side) for side in re.findall(r"\d+", row["detail"])[:4]] for row in rows]
    return sum(2 * m * k * n * row["calls"] for row, (m, k, _, n) in zip(rows, sides, strict=True))


def compare(what: str, listed: Calls, made: Calls) -> None:
    extra, missing = dict(listed - made), dict(made - listed)
    require(made, f"{what}: the job made no call")
    require(not extra and not missing, f"{what}: only listed: {extra}; only made: {missing}")


def check_model(binary: str, folder: Path, flags: str) -> list[Calls]:
    """Returns the calls that each rank made."""
    made = []
    for rank in range(len(list((folder / "calls").iterdir()))):
        job, what = json.loads((folder / f"calls/rank{rank}.json").read_text()), f"{folder.name}, rank {rank}"
        made.append(
            Counter((c["operation"], c["bytes"], c["dtype"], tuple(c["ranks"])) for c in job["calls"])
        )
        listing = measure(binary, f"replay {flags} --dry-run --rank {rank}")
        compare(f"--model of {what}", listed_calls(listing), made[-1])
        flops = listed_flops(listing)
        require(flops == job["flops"], f"{what}: {flops} operations in matmuls, and the job {job['flops']}")
    return made


def check_recording(binary: str, folder: Path, made: list[Calls]) -> None:
    traces = folder / "traces"
    for rank in range(len(made)):
        shutil.copy(folder / f"flight/rank{rank}.json", traces / f"flight{rank}.json")
    for rank, calls in enumerate(made):
        listing = measure(binary, f"replay {traces} --dry-run --rank {rank}")
        compare(f"the recording of {folder.name}, rank {rank}", listed_calls(listing), calls)
    report = measure(binary, f"replay {traces} --backend gloo --iters 1 --warmup 0 --mm-dtype float32")
    require(not report["skipped"], f"the recording of {folder.name} lost {report['skipped']}")
    require(report["results"][0]["validated"], f"the recording of {folder.name} was not validated")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layouts", nargs="*", help=f"of {', '.join(LAYOUTS)}; by default all")
    parser.add_argument("--binary", type=executable, help="by default a release build is made")
    parser.add_argument("--folder", type=Path, help="keep the recordings here, and use those that it has")
    parser.add_argument("--model-only", action="store_true", help="do not replay the recordings")
    arguments = parser.parse_args()
    names = arguments.layouts or list(LAYOUTS)
    require(set(names) <= set(LAYOUTS), f"the layouts are {', '.join(LAYOUTS)}")
    binary, python = arguments.binary or release_build(), use_peers() / "python/bin/python"
    with tempfile.TemporaryDirectory() as scratch:
        folder, flags = arguments.folder or Path(scratch), {}
        for name in names:
            base, changes, own = LAYOUTS[name]
            config = Path(scratch, f"{name}.json")
            config.write_text(json.dumps(json.loads((FIXTURES / f"{base}.json").read_text()) | changes))
            batch = 8 if "decode" in own else 2
            flags[name] = f"--model {config} --batch {batch} --seq-len 16 {own}"
        if absent := [f"{name}={flags[name]}" for name in names if not (folder / name).exists()]:
            output([python, "-B", FIXTURES / "record_llama.py", folder, *absent])
        print(f"{'layout':12} {'ranks':>5} {'calls':>6} {'bytes':>9}  flags")
        for name in names:
            made = check_model(binary, folder / name, flags[name])
            if not arguments.model_only:
                check_recording(binary, folder / name, made)
            calls = sum(made, Counter())
            size = sum(call[1] * count for call, count in calls.items())
            print(f"{name:12} {len(made):5} {calls.total():6} {size:9}  {LAYOUTS[name][2]}", flush=True)
    replayed = "" if arguments.model_only else ", and every recording replayed in full"
    print(f"The model matched every rank of {len(names)} jobs{replayed}.")
    if not arguments.layouts:
        seconds, peak = cost([binary, "replay", "--dry-run", "--model", LARGE_MODEL, *LARGE_SPLIT.split()])
        print(f"Listing {LARGE_MODEL.name} with {LARGE_SPLIT} took {seconds:.2f} s and {peak >> 20} MiB.")
