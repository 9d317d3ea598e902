"""Holds the path that collbench reads from public logs to a separate reading of NCCL's channel lines.

It takes every file below the folders that has such lines. No log whose hosts all use RDMA in the same way may
get `slow_path`.
"""

import argparse
import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

from .collbench import executable
from .process import start

CHANNEL = re.compile(r"NCCL INFO Channel .*\[(?:send|receive)\] via NET/([^/\n]+)/\d+(\S*)")
COLLECTIVES = ["all_reduce", "all_to_all", "scatter"]


def network(text: str, transports: set[str]) -> set[str]:
    """The networks that the log allows."""
    provider = re.findall(r"(?i)Selected provider is (\w+)", text)
    if "Socket" in transports or provider[:1] in (["tcp"], ["sockets"]):
        return {"socket"}
    if provider:
        return {{"efa": "efa", "cxi": "slingshot"}.get(provider[0], "other")}
    layers = {"infiniband" if layer == "IB" else "roce" for layer in re.findall(r":\d+/(IB|RoCE)", text)}
    return layers or {"rdma", "other"}


def shown(binary: str, file: Path) -> Any:
    """A log may leave its collective or its ranks unsaid, and neither bears on its path."""
    for hints in ["", *(f"--collective {name}" for name in COLLECTIVES), "--world-size 16"]:
        with start([binary, "show", file, "--format", "json", *hints.split()]) as process:
            process.wait()
            if printed := process.stdout():
                return json.loads(printed)
    return []


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=executable)
    parser.add_argument("folders", nargs="+", type=Path)
    arguments = parser.parse_args()
    kinds: Counter[tuple[str, str, bool]] = Counter()
    wrong = 0
    for file in sorted(path for folder in arguments.folders for path in folder.rglob("*") if path.is_file()):
        text = file.read_text(errors="replace")
        if not (channels := CHANNEL.findall(text)):
            continue
        allowed = network(text, {transport for transport, _ in channels})
        direct = {"GDRDMA" in rest for _, rest in channels}
        read = shown(arguments.binary, file)
        reports = read if isinstance(read, list) else [read]
        paths = [backend["path"] for report in reports for backend in report["backends"]]
        found = {path["network"] for path in paths} - {None}
        is_slow = any(each["kind"] == "slow_path" for report in reports for each in report["findings"])
        is_right = bool(found) and found <= allowed
        if allowed != {"socket"} and len(direct) == 1:
            is_right &= {path["gpu_direct"] for path in paths} - {None} == direct
            is_right &= not (is_slow and direct == {True})
        if not is_right:
            wrong += 1
            print(f"{file}: {found}, slow {is_slow}; its lines give {allowed}, GPUDirect {direct}")
        version = re.findall(r"([NR]CCL) version *:? (2\.\d+)", text)[:1] or [("no", "version")]
        kinds[" ".join(version[0]), "/".join(sorted(found)), is_slow] += 1
    for (release, name, is_slow), count in sorted(kinds.items()):
        print(f"{release:<11}{name:<11}{count:>4}{'  slow_path' if is_slow else ''}")
    print(f"{kinds.total() - wrong} of {kinds.total()} logs agree.")
    return int(wrong > 0)
