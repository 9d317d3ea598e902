"""Lists a step for each config in a folder, and holds its number of parameters to that of Transformers.

The peers' Python must find transformers, as through PYTHONPATH. It exits 1 if a count is over 1% off.
"""

import argparse
import json
import re
from pathlib import Path

from . import SCRIPTS
from .collbench import executable, use_peers
from .process import output, start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=executable)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    files = [file for file in sorted(arguments.folder.glob("*.json")) if "quant_config" not in file.name]
    peer = [use_peers() / "python/bin/python", SCRIPTS / "checks/peers/transformers_counts.py", *files]
    counts = [json.loads(line)["parameters"] for line in output(peer, {"HF_HUB_OFFLINE": "1"}).splitlines()]
    steps, errors = 0, []
    for file, theirs in zip(files, counts, strict=True):
        flags = "--dry-run --fsdp 2 --dtype bfloat16 --no-matmuls --format json"
        with start([arguments.binary, "replay", "--model", file, *flags.split()]) as listing:
            listing.expect(0, 2)
            if listing.wait():
                print(f"{file.name:<62} refused: {listing.printed().split('.json: ')[-1]}")
                continue
            ours = int(re.findall(r"with (\d+) parameters", json.loads(listing.stdout())["about"])[0])
        steps += 1
        errors += [ours / theirs - 1] if theirs else []
        print(f"{file.name:<62} {ours:>14} {f'{errors[-1]:+.2%}' if theirs else 'unknown to Transformers'}")
    close = sum(abs(error) <= 0.01 for error in errors)
    print(f"{steps} of {len(files)} give a step. Transformers knows {len(errors)}: {close} are within 1%.")
    return int(close < len(errors))
