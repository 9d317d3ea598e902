"""Measures how time and memory grow, the reduction kernel, and overlap on a slow link.

Needs root, GNU time and an idle machine.
"""

import argparse
import json
import re
import statistics
import tempfile
from pathlib import Path

from . import process
from .collbench import built, cargo, executable, release_build
from .hosts import hosts


def cost(*command: str) -> str:
    """The median of three runs' times, and of their largest processes' memory."""
    seconds, peaks = zip(*(process.cost(command) for _ in range(3)), strict=True)
    return f"{statistics.median(seconds):6.2f} s {statistics.median(peaks) / 1e6:7.1f} MB"


def soak(binary: str) -> None:
    print("A soak run of shm all_reduce, with ten times the iterations")
    for seconds in [1, 10]:
        flags = f"--backend shm --collective all_reduce --duration {seconds}s"
        print(f"  {seconds:>9} s ", cost(binary, *flags.split()))


def checkpoints(binary: str) -> None:
    print(
        "A sweep of 5,000 sizes of 10 iterations with --json, over the same without: five alternating pairs"
    )
    sweep = [binary, "--backend", "gloo", "--collective", "all_reduce", "--iters", "10", "--format", "csv"]
    sweep += ["--size", ",".join(str(4 * count) for count in range(1, 5001))]
    with tempfile.TemporaryDirectory() as folder:
        saving = [*sweep, "--json", f"{folder}/report.json"]
        ratios = [process.cost(saving)[0] / process.cost(sweep)[0] for _ in range(5)]
    print(" " * 14, f"{statistics.median(ratios):6.2f} ({min(ratios):.2f} to {max(ratios):.2f})")


def ranks(binary: str) -> None:
    print("all_reduce small on gloo, with 64 local ranks")
    print(" " * 14, cost(binary, "--backend", "gloo", "--collective", "all_reduce", "--ranks", "64"))


def simulations(binary: str) -> None:
    print("Rendezvous and a gather, with all ranks as threads of one test process")
    tests = built("test", "--lib", "--no-run")
    for count in [256, 512, 1024]:
        figures = cost("env", f"SIMULATED_RANKS={count}", tests, "--ignored", "a_job_of_1024_ranks")
        print(f"  {count:>5} ranks ", figures)
    print("Planted faults in a simulated full matrix of 1,024 ranks, survey included")
    print(" " * 14, cost(tests, "planted_faults_are_found_in_a_full_matrix"))


def traces(binary: str) -> None:
    print("Loading a PARAM trace and playing it once, on one rank")
    entry = '{"comms":"all_reduce","in_msg_size":2,"out_msg_size":2,"dtype":"Float"}'
    for count in [250_000, 500_000, 1_000_000]:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "0.json").write_text(f"[{','.join([entry] * count)}]")
            figures = cost(binary, "replay", folder, "--backend", "gloo", "--iters", "1", "--warmup", "0")
            print(f"  {count:>7} ops ", figures)


def kernel(binary: str) -> None:
    print("float32 sum over a copy of the same traffic: median and range of 5 rounds")
    bench = "bench --features unstable-internals --bench kernels -- --output-format bencher"
    ratios: dict[str, list[float]] = {}
    for _ in range(5):
        printed = cargo(*bench.split(), "/(copy|float32 sum.*)$")
        copy_ns = 0.0
        for size, name, figure in re.findall(
            r"test (\d+ B)/(.*?) \.\.\..*?bench: +([\d,]+) ns", printed, re.DOTALL
        ):
            nanoseconds = float(figure.replace(",", ""))
            if name == "copy":
                copy_ns = nanoseconds
            else:
                ratios.setdefault(f"{size:>11} {name:<21}", []).append(nanoseconds / copy_ns)
    for what, each in ratios.items():
        print(f"  {what} {statistics.median(each):6.2f} ({min(each):.2f} to {max(each):.2f})")


def overlap(binary: str) -> None:
    print("gloo all_reduce of 4 MiB beside matmuls, on two namespace hosts that send 200 Mbit/s")
    flags = "--backend gloo --collective all_reduce --size 4M --mode overlap --num-compute 8 --iters 10"
    command = [binary, *flags.split(), "--format", "json"]
    with hosts("overlap", 2, "200mbit") as cluster, process.start_all(cluster.as_nodes(command)) as nodes:
        for node in nodes:
            node.expect(0)
        figures = json.loads(nodes[0].stdout())["results"][0]["overlap"]
    parts = {"transfer": "communication_alone_us", "matmuls": "compute_alone_us", "both": "together_us"}
    times = ", ".join(f"{name} {figures[key] / 1000:.0f} ms" for name, key in parts.items())
    print(f"  {times}: {figures['overlap_percent']:.0f}% overlap")


def main() -> None:
    sections = [soak, checkpoints, ranks, simulations, traces, kernel, overlap]
    by_name = {section.__name__: section for section in sections}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=executable, help="instead of making a release build")
    names = ", ".join(by_name)
    parser.add_argument("sections", nargs="*", help=f"of {names}; simulations and kernel always need cargo")
    arguments = parser.parse_args()
    if not set(arguments.sections) <= set(by_name):
        parser.error(f"the sections are {names}")
    binary = arguments.binary or release_build()
    for name in arguments.sections or by_name:
        by_name[name](binary)
