"""Measures collbench against its peers, as ratios within alternating rounds.

Run it on an idle machine, after scripts/install-peers. docs/performance.md has the method, and
results/peers.txt keeps the output.
"""

import argparse
from collections.abc import Sequence
from math import inf
from statistics import median, mode

from ..collbench import executable, release_build
from . import programs
from .like_imb import like_imb
from .sections import SECTIONS, Row


def summary(rounds: Sequence[Row]) -> str:
    row = rounds[0]
    ratios = [each.theirs / each.ours for each in rounds]
    ratio = median(ratios)
    if row.least == 0:
        target = ""
    else:
        is_close = abs(median(each.ours - each.theirs for each in rounds)) <= row.slack and row.slack > 0
        bounds = f">= {row.least:.3g}" if row.most == inf else f"{row.least:.3g} to {row.most:.3g}"
        slack = f" or within {row.slack} {row.unit}" if row.slack else ""
        target = f"{'met   ' if row.least <= ratio <= row.most or is_close else 'MISSED'} {bounds}{slack}"
    ours, theirs = median(each.ours for each in rounds), median(each.theirs for each in rounds)
    spread = f"({min(ratios):.2f} to {max(ratios):.2f})"
    peer = mode(each.peer for each in rounds)
    figures = f"{row.what:<44} {ours:>10.3f} {theirs:>10.3f} {row.unit}"
    return f"{figures}  {peer:<18} {ratio:>6.2f} {spread:<18} {target}".rstrip()


def main() -> None:
    by_name = {section.__name__: section for section in [*SECTIONS, like_imb]}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=executable, help="instead of making a release build")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument(
        "sections", nargs="*", help=f"of {', '.join(by_name)}; all by default. floors always needs cargo"
    )
    arguments = parser.parse_args()
    if arguments.rounds < 1 or not set(arguments.sections) <= set(by_name):
        parser.error("give at least 1 round, and only known sections")

    programs.binary = arguments.binary or release_build()
    host = programs.report("--backend tcp --collective barrier")
    print(
        f"collbench {host['collbench_version']} on {host['ranks'][0]['cpu_model']}, {host['started_at'][:10]}"
    )
    print("Columns: ours, the peer's, the peer, and the median and range of peer / ours (above 1, we win).")
    for name in arguments.sections or by_name:
        rounds = [list(by_name[name](turn)) for turn in range(arguments.rounds)]
        print(f"\n{name} ({arguments.rounds} rounds)")
        print("\n".join(summary(row) for row in zip(*rounds, strict=True)), flush=True)
