"""Times `trend` and `gate --history` on long histories of whole reports, with histograms and all."""

import argparse
import json
import math
import random
import tempfile
from pathlib import Path

from .collbench import executable, measure
from .history_rates import SPREAD, STEP, started_at
from .process import cost

CASES = 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=executable, help="a release build of collbench")
    parser.add_argument(
        "nights", nargs="*", type=int, default=[365, 1825, 3650], help="(default 365 1825 3650)"
    )
    arguments = parser.parse_args()
    sizes = ",".join(str(8 * size) for size in range(1, CASES + 1))
    report = measure(arguments.binary, f"--backend tcp --collective all_reduce --size {sizes}")
    # Only a few fields differ between nights, so the rest is turned into text once.
    report |= {"launch_id": "@", "started_at": "@"}
    for result in report["results"]:
        result["latency_us"]["p50"] = "@"
    template = json.dumps(report, indent=2).replace("%", "%%").replace('"@"', "%s")
    noise = random.Random(1)

    def save(path: Path, night: int) -> None:
        # Every tenth case moves up or down every 200 nights.
        levels = (STEP if case % 10 == 0 and night // 200 % 2 else 1 for case in range(CASES))
        figures = (100 * level * math.exp(noise.gauss(0, SPREAD)) for level in levels)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(template % (*figures, f'"{night}"', f'"{started_at(night)}"'))

    with tempfile.TemporaryDirectory() as scratch:
        history, tonight, written = Path(scratch, "history"), Path(scratch, "tonight.json"), 0
        for nights in sorted(arguments.nights):
            for night in range(written, nights):
                save(history / started_at(night)[:7] / f"{night}.json", night)
            written = nights
            save(tonight, nights)
            print(f"{nights} reports of {CASES} cases, {nights * tonight.stat().st_size / 1e6:.0f} MB")
            commands: dict[str, list[str | Path]] = {
                "trend": ["trend", history],
                "trend, HTML": ["trend", history, "--format", "html"],
                # The threshold keeps a chance alarm from ending this script.
                "gate": ["gate", "--history", history, "--candidate", tonight, "--threshold", "100%"],
            }
            for name, words in commands.items():
                seconds, peak_bytes = cost([arguments.binary, *words])
                print(f"  {name}: {seconds:.2f} s, {peak_bytes / 1e6:.0f} MB", flush=True)
