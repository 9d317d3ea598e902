"""Checks that no bandwidth exceeds what a limited link allows. Needs root.

Hosts are limited in both directions. Every collective runs on each backend, in each mode and timing,
and with each rank late. The seed chooses each launch's size, root and delay.
"""

import argparse
import itertools
import json
import random
from collections.abc import Iterator

from . import require
from .collbench import Report, executable, measure, use_peers
from .hosts import Hosts, hosts
from .process import start_all

RATE, BYTES_PER_US = "200mbit", 25.0
BUCKET_BYTES = 8192
MODES = ["comms", "comms-compute", "overlap"]
TIMINGS = ["isolated", "pipelined"]


def launch(network: Hosts, binary: str, backend: str, flags: str) -> Report:
    flags += f" --backend {backend}"
    if backend == "mpi":
        with network.mpirun() as mpirun:
            return measure(binary, flags, [*mpirun, "-n", str(network.count)], limit_s=120)
    with start_all(network.as_nodes([binary, *flags.split(), "--format", "json"]), 120) as nodes:
        for node in nodes:
            node.expect(0)
        report: Report = json.loads(nodes[0].stdout())
        return report


def faults(result: Report, delay_us: float) -> Iterator[str]:
    latency, busbw = result["latency_us"], result["busbw_gb_per_s"]
    typical = latency["p50"] or latency["mean"]
    if typical * (result["longest_burst"] or 1) < 0.999 * delay_us:
        yield f"{typical:.0f} us hides a delay of {delay_us:.0f} us"
    if busbw is None:
        if result["bytes"] and not any("no bandwidth" in warning for warning in result["warnings"]):
            yield "no bandwidth, and no reason"
        return
    # A round trip can empty the bucket of each direction.
    allowed = BYTES_PER_US * typical + 2 * BUCKET_BYTES
    if busbw * 1e3 * typical > allowed:
        yield f"{busbw:.4f} GB/s, where the link and its bucket allow {allowed / typical / 1e3:.4f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=executable)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--short", action="store_true", help="each mode and timing once, on two hosts")
    arguments = parser.parse_args()
    use_peers()
    chance = random.Random(arguments.seed)
    checked, found, highest = 0, 0, 0.0
    for count in [2] if arguments.short else [2, 3]:
        backends, late_ranks = ["tcp", "gloo", "mpi"], [None, *range(count)]
        plan = list(itertools.product(backends, MODES, TIMINGS, late_ranks))
        if arguments.short:
            methods = zip(itertools.cycle(backends), itertools.product(MODES, TIMINGS))
            plan = [(backend, mode, timing, chance.randrange(count)) for backend, (mode, timing) in methods]
        with hosts("link", count, RATE) as network:
            network.limit_both_ways(RATE, BUCKET_BYTES)
            for backend, mode, timing, late in plan:
                delay_us = 0 if late is None else chance.choice([2000, 5000, 9000])
                flags = (
                    f"--collective all --size {chance.choice([48, 64, 96])}K --root {chance.randrange(count)}"
                )
                flags += f" --iters 5 --warmup 1 --mode {mode} --timing {timing}"
                flags += "" if mode == "comms" else " --num-compute 1 --mm-dim 500"
                flags += "" if late is None else f" --inject-delay {late}:{delay_us}us"
                for result in launch(network, arguments.binary, backend, flags)["results"]:
                    checked += 1
                    highest = max(highest, result["busbw_gb_per_s"] or 0)
                    for fault in faults(result, delay_us):
                        found += 1
                        print(
                            f"{count} hosts, {backend} {result['collective']}, {flags}: {fault}", flush=True
                        )
    print(f"{checked} results on links of {BYTES_PER_US / 1e3} GB/s; the highest busbw is {highest:.4f} GB/s")
    require(checked > 0 and found == 0, f"{found} figures are impossible")
