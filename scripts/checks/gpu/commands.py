"""Checks of `diagnose`, `replay`, `tune` and the stand-in for nccl-tests."""

import json
import re
import shlex
import shutil

from .. import Failed, process, require
from ..collbench import read
from .launches import Host, NotAvailable, require_validated

# An H100 starts a kernel and records an event in a few microseconds. A host that naps takes 100.
LONGEST_LATENCY_US = 50
LATE_US = 2000
NCCL_TESTS_TOLERANCE = 0.03
SMALL_MODEL = {
    "model_type": "llama",
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_attention_heads": 4,
    "num_hidden_layers": 2,
    "vocab_size": 64,
}


def diagnoses(host: Host, size_flags: str) -> str:
    """One launch shows both that a late rank is named and that nothing else is."""
    ranks = max(3, host.gpus)
    flags = f"diagnose --backend nccl {size_flags} --inject-delay 1:{LATE_US}us"
    report = host.measure(flags, ranks, codes=(0, 1))
    latency = max(pair["latency_us"] for pair in report["diagnosis"]["pairs"])
    named = [suspect["ranks"] for suspect in report["suspects"]]
    if ranks > host.gpus:
        return f"it ran, but its findings mean nothing while {ranks} ranks share GPUs"
    finding = f"with rank 1 late it named {named}; the longest latency is {latency:.1f} us"
    require(named == [[1]] and latency < LONGEST_LATENCY_US, finding)
    return finding


def replays(host: Host, workload: str) -> str:
    report = host.measure(f"replay {workload} --backend nccl --iters 3 --warmup 1", 2)
    require_validated(report)
    return f"a step takes {report['results'][0]['latency_us']['p50']:.0f} us"


def replays_a_model(host: Host) -> str:
    """Sharded weights are gathered on a stream of their own, while the matmuls run."""
    config = host.new_file()
    config.write_text(json.dumps(SMALL_MODEL))
    flags = f"replay --model {shlex.quote(str(config))} --fsdp 2 --seq-len 16 --backend nccl"
    report = host.measure(f"{flags} --iters 3 --warmup 1", 2)
    require_validated(report)
    return f"a step takes {report['results'][0]['latency_us']['p50']:.0f} us"


def tunes(host: Host, seconds: int) -> str:
    """This is too short for a verdict, but shows that NCCL takes the candidates and that they validate."""
    out = host.new_file("")
    flags = "tune --backend nccl --collective all_reduce --size 1M --iters 3"
    command = [
        host.binary,
        *flags.split(),
        *host.series_flags(),
        "--time-limit",
        f"{seconds}s",
        "--out",
        str(out),
    ]
    printed = process.output(command, limit_s=host.seconds_left(), codes=(0, 3))
    require("wrong data" not in printed, printed)
    # Only a launch that gave a result tells `tune` its library.
    require(re.search(r"NCCL \d", printed), f"no launch gave a result: {printed}")
    return printed.partition("\n")[0]


def obeys_lists(host: Host) -> str:
    """A list for one collective, as `tune` writes them, leaves the other collectives their algorithms."""
    flags = "--backend nccl --collective all_reduce,all_gather --size 1M --iters 3 --validate every"
    flags += " --vary NCCL_ALGO=AllReduce:Tree --vary NCCL_PROTO=AllReduce:Simple"
    path = host.new_file()
    process.output([*host.command(flags, path), *host.series_flags()], limit_s=host.seconds_left())
    report = read(path)
    require(report["environment"].get("NCCL_ALGO") == "AllReduce:Tree", "the variable did not reach rank 0")
    return f"{require_validated(report)} cases validated in every call"


def rows(table: str) -> list[list[str]]:
    return [line.split() for line in table.splitlines() if line.strip()[:1].isdigit()]


def stand_in(host: Host, flags: str) -> list[list[str]]:
    """Runs two ranks, and holds the table to the `-J` file."""
    path = host.new_file()
    table = host.run_ranks([host.binary, "nccl-tests", *flags.split(), "-T", "30", "-J", str(path)], 2)
    saved = read(path)["results"]
    require([int(row[0]) for row in rows(table)] == [row["size"] for row in saved], table)
    require(saved and all(row["out_of_place"]["nwrong"] == 0 for row in saved), json.dumps(saved))
    return rows(table)


def stands_in(host: Host) -> str:
    sweep = "-b 1K -e 64K -f 8 -n 4"
    lines = [f"all_reduce {sweep} -G 2 -m 2 -R 2", f"alltoallv {sweep} -z 1 -R 1"]
    lines += [f"all_reduce {sweep} -o mulsum -u 1 -I 1", f"hypercube {sweep} -C 1 -M 1"]
    return f"{sum(len(stand_in(host, line)) for line in lines)} rows validated"


def matches_nccl_tests(host: Host, large_bytes: int) -> str:
    theirs = shutil.which("all_reduce_perf")
    if not theirs or host.gpus < 2:
        raise NotAvailable("not measured: needs two GPUs, and nccl-tests' all_reduce_perf on PATH")
    flags = f"-b {large_bytes} -e {large_bytes} -g 2 -n 50 -w 5".split()

    def busbw(*command: str) -> float:
        table = process.output([*command, *flags], limit_s=host.seconds_left())
        host.new_file(".log").write_text(table)
        if table.startswith("# collbench") != (command[0] == host.binary):
            raise NotAvailable(f"{theirs} is a link to collbench")
        return float(rows(table)[0][7])

    reference, ours = busbw(theirs), busbw(host.binary, "nccl-tests", "all_reduce")
    finding = f"busbw {ours:.2f} GB/s, and {reference:.2f} GB/s in nccl-tests"
    if abs(ours - reference) > NCCL_TESTS_TOLERANCE * reference:
        raise Failed(finding)
    return finding
