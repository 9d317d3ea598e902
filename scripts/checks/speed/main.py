"""Measures collbench against its peers, as ratios within alternating rounds.

Run it on an idle machine, after scripts/peers/install. docs/performance.md has the method, and
results/peers.txt keeps the output.
"""

import argparse
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from math import inf
from statistics import median, mode

from ..collbench import executable, release_build
from . import cost, programs, references
from .sections import SECTIONS, Row

# The sections that `quickest` stands for, each with the rounds that it gets by default.
QUICKEST: dict[Callable[[int], Iterator[Row]], int] = {
    cost.auto_wall: 5,
    cost.auto_medians: 4,
    cost.validation: 5,
    references.shm_suite: 5,
    references.shm_suite_large: 3,
    references.shm_placement: 9,
    references.shm_floor: 5,
    references.tcp_links: 3,
    cost.release: 7,
}
ROUNDS = 9


def median_ratio(rounds: Sequence[Row]) -> float:
    return median(each.theirs / each.ours for each in rounds)


def by_row(rounds: Iterable[Iterable[Row]]) -> Iterator[Sequence[Row]]:
    """The rounds of each row. Of a contest, those against the peer that did best over all of them."""
    rows: dict[object, list[Sequence[Row]]] = {}
    for index, row in enumerate(zip(*rounds, strict=True)):
        rows.setdefault(row[0].what if row[0].is_contest else index, []).append(row)
    return (min(peers, key=median_ratio) for peers in rows.values())


def summary(rounds: Sequence[Row]) -> str:
    row = rounds[0]
    ratios = [each.theirs / each.ours for each in rounds]
    ratio = median(ratios)
    ours, theirs = median(each.ours for each in rounds), median(each.theirs for each in rounds)
    if row.least == 0:
        target = ""
    else:
        is_close = abs(median(each.ours - each.theirs for each in rounds)) <= row.slack and row.slack > 0
        bounds = f">= {row.least:.3g}" if row.most == inf else f"{row.least:.3g} to {row.most:.3g}"
        slack = f" or within {row.slack} {row.unit}" if row.slack else ""
        if row.allows_spread:
            width = max(each.theirs for each in rounds) - min(each.theirs for each in rounds)
            is_close, slack = (
                abs(ours - theirs) <= width,
                f" or within the peer's range of {width / theirs:.0%}",
            )
        target = f"{'met   ' if row.least <= ratio <= row.most or is_close else 'MISSED'} {bounds}{slack}"
    spread = f"({min(ratios):.2f} to {max(ratios):.2f})"
    peer = mode(each.peer for each in rounds)
    figures = f"{row.what:<52} {ours:>10.3f} {theirs:>10.3f} {row.unit}"
    return f"{figures}  {peer:<18} {ratio:>6.2f} {spread:<18} {target}".rstrip()


def main() -> None:
    by_name = {section.__name__: section for section in [*SECTIONS, *QUICKEST]}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=executable, help="instead of making a release build")
    parser.add_argument(
        "--release", type=executable, help="an earlier collbench, for the section of that name"
    )
    parser.add_argument("--rounds", type=int, help=f"instead of {ROUNDS}, or fewer in the longest sections")
    parser.add_argument(
        "sections",
        nargs="*",
        help=f"of {', '.join(by_name)}; all by default, and quickest for those from auto_wall on. "
        "The floors need cargo, and tcp_links root",
    )
    arguments = parser.parse_args()
    groups = {"quickest": [section.__name__ for section in QUICKEST]}
    names = [name for given in arguments.sections or by_name for name in groups.get(given, [given])]
    if (arguments.rounds is not None and arguments.rounds < 1) or not set(names) <= set(by_name):
        parser.error("give at least 1 round, and only known sections")

    programs.release = arguments.release
    programs.binary = arguments.binary or release_build()
    host = programs.report("--backend tcp --collective barrier")
    print(
        f"collbench {host['collbench_version']} on {host['ranks'][0]['cpu_model']}, {host['started_at'][:10]}"
    )
    print("Columns: ours, the peer's, the peer, and the median and range of peer / ours (above 1, we win).")
    for name in names:
        section, started = by_name[name], time.monotonic()
        if section is cost.release and not arguments.release:
            print("\nrelease was not run, as it needs --release")
            continue
        rounds = [list(section(turn)) for turn in range(arguments.rounds or QUICKEST.get(section, ROUNDS))]
        print(f"\n{name} ({len(rounds)} rounds, {time.monotonic() - started:.0f} s)")
        print("\n".join(map(summary, by_row(rounds))), flush=True)
