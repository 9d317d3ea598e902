"""Records a small Llama under real PyTorch on two ranks, replays it on torch-gloo, and compares times.

The real time is the median of steps that ran with no profiler, each taken on its slower rank. Recording
and replaying take turns for some rounds, and the median of the rounds' ratios is judged.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path
from statistics import median

from . import REPOSITORY, collbench, require
from .process import output

FIXTURES = REPOSITORY / "tests/fixtures/replay"
LAYOUTS = {"DDP": "--dp 2", "FSDP2": "--fsdp 2"}
TOLERANCE = 0.15
LIMIT_S = 600.0


def times(binary: str, folder: Path, steps: int) -> tuple[float, float, float]:
    """The step with no profiler, as recorded and as replayed, in milliseconds."""
    by_rank = [json.loads(file.read_text())["step_us"] for file in (folder / "calls").iterdir()]
    flags = f"replay {folder / 'traces'} --backend torch-gloo --iters {steps} --warmup 2"
    (result,) = collbench.measure(binary, flags, limit_s=LIMIT_S)["results"]
    recorded = result["step"]["recorded"]
    require(recorded["calls"] == recorded["replayed_calls"] > 0, f"{folder.name} did not replay in full")
    real = median(map(max, zip(*by_rank, strict=True)))
    return real / 1e3, recorded["step_us"] / 1e3, result["latency_us"]["p50"] / 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=collbench.executable, help="default: a release build")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=10, help="timed in each round")
    parser.add_argument("--hidden-size", type=int, default=512)
    parser.add_argument("--seq-len", type=int, default=128)
    options = parser.parse_args()
    binary = options.binary or collbench.release_build()
    collbench.use_peers()
    sizes = {"hidden_size": options.hidden_size, "intermediate_size": options.hidden_size * 11 // 4}
    config = json.loads((FIXTURES / "llama.json").read_text()) | sizes
    print(f"Width {options.hidden_size}, and 2 sequences of {options.seq_len} tokens on each rank")
    print("layout  real ms  recorded ms  replayed ms  replayed/real")
    ratios: dict[str, list[float]] = {name: [] for name in LAYOUTS}
    for _ in range(options.rounds):
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "llama.json").write_text(json.dumps(config))
            shared = (
                f"--model {scratch}/llama.json --batch 2 --seq-len {options.seq_len} --timed {options.steps}"
            )
            layouts = [f"{name}={shared} {flags}" for name, flags in LAYOUTS.items()]
            output(
                [os.environ["COLLBENCH_PYTHON"], FIXTURES / "record_llama.py", scratch, *layouts],
                None,
                LIMIT_S,
            )
            for name in LAYOUTS:
                real, recorded, replayed = times(binary, Path(scratch, name), options.steps)
                ratios[name].append(replayed / real)
                print(
                    f"{name:6} {real:8.1f} {recorded:12.1f} {replayed:12.1f} {replayed / real:14.2f}",
                    flush=True,
                )
    for name, each in ratios.items():
        print(f"{name}: the replayed step takes {median(each):.2f} times the real one")
    is_close = all(abs(median(each) - 1) <= TOLERANCE for each in ratios.values())
    require(is_close, f"a replayed step is over {TOLERANCE:.0%} from the real one")
