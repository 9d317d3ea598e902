"""Holds what `replay` estimates, and the experts that it plays, to real runs.

layouts: on four limited hosts of two ranks, runs one sweep, and then estimates and plays each layout.
experts: plays the counts of a live PyTorch expert layer on the same four hosts.
scaling: for each folder of public logs, leaves out each number of ranks, and estimates its largest message.

The first two need root.
"""

import argparse
import json
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

from . import REPOSITORY, SCRIPTS, require
from .collbench import Report, executable, measure, use_peers
from .hosts import Hosts, hosts
from .process import Command, start, start_all

# A smaller bucket makes the kernel cut up every packet, and then the CPUs set the rate.
RATE, BUCKET_BYTES = "400mbit", 70 << 10
SIZES = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 4, "vocab_size": 1024}
SIZES |= {"num_attention_heads": 8, "num_key_value_heads": 8}
LAYOUTS = {
    "llama": [
        "--dp 8",
        "--fsdp 8",
        "--tp 2",
        "--tp 2 --fsdp",
        "--tp 4 --fsdp",
        "--tp 8",
        "--fsdp 2",
        "--pp 2 --tp 2",
        "--pp 4",
        "--pp 2 --fsdp",
    ],
    "mixtral": [
        "--ep 8",
        "--ep 4",
        "--ep 2",
        "--ep 8 --fsdp",
        "--ep 2 --fsdp",
        "--ep 8 --tp 2",
        "--ep 4 --tp 4",
        "--ep 4 --pp 2",
        "--ep 2 --pp 4",
        "--ep 8 --expert-skew 3",
    ],
}


def on_hosts(cluster: Hosts, command: Command, ranks: int) -> Report:
    job = (
        f"--ranks {ranks} --nodes {cluster.count} --master-ip {cluster.address(0)} --format json --node-rank"
    )
    with start_all(
        [cluster.on(host, [*command, *job.split(), str(host)]) for host in range(cluster.count)]
    ) as nodes:
        for node in nodes:
            node.expect(0)
        report: Report = json.loads(nodes[0].stdout())
        return report


def layouts(binary: str, backend: str, folder: Path) -> bool:
    flags = {}
    for model, splits in LAYOUTS.items():
        config = json.loads((REPOSITORY / f"tests/fixtures/replay/{model}.json").read_text()) | SIZES
        Path(folder, f"{model}.json").write_text(
            json.dumps(config | {"num_local_experts": 8} if model == "mixtral" else config)
        )
        flags[model] = [
            f"replay --model {folder}/{model}.json --seq-len 256 --no-matmuls {split}" for split in splits
        ]
    dry = "--dry-run --ranks 2 --nodes 4"
    sweep = "--collective all_gather,all_reduce,all_to_all,reduce_scatter,sendrecv -b 32 -e 8M -f 4"
    sweep += " --groups world,size:2,size:4,stride:2,stride:4,size:2/stride:2 --iters 3 --warmup 1"
    passed = True
    with hosts("estimate", 4, RATE) as cluster:
        cluster.limit_both_ways(RATE, BUCKET_BYTES)
        on_hosts(cluster, [binary, *sweep.split(), "--backend", backend, "--json", folder / "sweep.json"], 2)
        print(f"{backend} on 4 hosts of 2 ranks at {RATE}, from one sweep: {sweep}")
        for model, own in flags.items():
            rows = []
            for each, split in zip(own, LAYOUTS[model], strict=True):
                listing = measure(binary, f"{each} {dry} --estimate-from {folder}/sweep.json")
                play = [binary, *each.split(), "--backend", backend, "--iters", "3", "--warmup", "0"]
                played = on_hosts(cluster, play, 2)["results"][0]["step"]["communication_us"]
                estimated, tokens = listing["estimated_comm_us"], listing["tokens"]
                require(estimated, f"{split}: {listing['not_estimated']}")
                rows.append((estimated / tokens, played / tokens, split))
                print(
                    f"{model:<8}{split:<24} estimated {estimated / 1e3:6.0f} ms, "
                    f"played {played / 1e3:6.0f} ms: {estimated / played:.2f}",
                    flush=True,
                )
            close, chosen = sum(abs(ours / real - 1) <= 0.2 for ours, real, _ in rows), min(rows)
            loss = chosen[1] / min(real for _, real, _ in rows)
            print(f"{close} of {len(rows)} are within 20%. It picks {chosen[2]}: {loss:.2f} of the best.")
            passed &= close >= 0.9 * len(rows) and loss <= 1.05
    return passed


def experts(binary: str, folder: Path) -> bool:
    python, passed = use_peers() / "python/bin/python", True
    with hosts("experts", 4, RATE) as cluster:
        cluster.limit_both_ways(RATE, BUCKET_BYTES)
        job = ["env", "WORLD_SIZE=4", f"MASTER_ADDR={cluster.address(0)}", "MASTER_PORT=29500"]
        job += ["GLOO_SOCKET_IFNAME=eth0"]
        layer = [python, SCRIPTS / "checks/peers/torch_experts.py"]
        with start_all([cluster.on(host, [*job, f"RANK={host}", *layer]) for host in range(4)]) as ranks:
            for rank in ranks:
                rank.expect(0)
            live = json.loads(ranks[0].stdout())
        print(f"The layer's tokens, by sender and receiver: {live['splits']}")
        for name, us in live["us"].items():
            keys = f"splits = {live['splits']}, token_size = {live['token_size']}"
            keys += ", reverse = true" if name == "combine" else ""
            workload = folder / f"{name}.toml"
            workload.write_text(f"step = [{{ collective = 'all_to_allv', {keys} }}]")
            matrix = live["splits"] if name == "dispatch" else list(zip(*live["splits"], strict=True))
            sent = [live["token_size"] * (sum(row) - row[rank]) for rank, row in enumerate(matrix)]
            listed = [
                measure(binary, f"replay {workload} --dry-run --ranks 4 --rank {rank}") for rank in range(4)
            ]
            before = cluster.sent_bytes()
            report = on_hosts(
                cluster,
                [
                    binary,
                    "replay",
                    workload,
                    *["--backend", "torch-gloo", "--iters", "12", "--warmup", "0", "--validate", "false"],
                ],
                1,
            )
            counted = statistics.mean(
                (after - own) / 12 / bytes
                for after, own, bytes in zip(cluster.sent_bytes(), before, sent, strict=True)
            )
            is_same = [each["operations"][0]["sent_bytes"] for each in listed] == sent
            ratio = report["results"][0]["latency_us"]["p50"] / us
            print(
                f"{name}: every rank's bytes are {'equal' if is_same else 'DIFFERENT'}, "
                f"and the links counted {counted:.2f} "
                f"of them. The layer takes {us / 1e3:.0f} ms, and the replay {ratio:.2f} of that."
            )
            passed &= is_same and abs(ratio - 1) <= 0.15
    return passed


def scaling(binary: str, logs: Path, folder: Path) -> bool:
    runs: dict[tuple[str, int], dict[int, list[Report]]] = defaultdict(lambda: defaultdict(list))
    for file in sorted(path for path in logs.rglob("*") if path.is_file()):
        with start([binary, "show", file, "--format", "json"]) as shown:
            read = json.loads(shown.stdout()) if shown.wait() == 0 else []
        for report in read if isinstance(read, list) else [read]:
            names = {rank["host"] for rank in report["ranks"]}
            if len(names) > 1 and report["results"]:
                key = (report["results"][0]["collective"], report["world_size"] // len(names))
                runs[key][report["world_size"]].append(report)
    outcomes = []
    for (collective, ranks_per_host), by_count in runs.items():
        for count, own in sorted(by_count.items()) if len(by_count) > 2 else []:
            results = [
                each for report in own for each in report["results"] if each["collective"] == collective
            ]
            size = max(each["bytes"] for each in results)
            largest = [each for each in results if each["bytes"] == size]
            us = statistics.median(each["latency_us"]["mean"] for each in largest)
            others = [report for other, reports in by_count.items() if other != count for report in reports]
            Path(folder, "others.json").write_text(json.dumps(others))
            Path(folder, "call.toml").write_text(f"step = [{{ collective = '{collective}', size = {size} }}]")
            flags = f"--dry-run --ranks {count} --ranks-per-host {ranks_per_host}"
            flags += f" --estimate-from {folder}/others.json"
            with start(
                [binary, "replay", folder / "call.toml", *flags.split(), "--format", "json"]
            ) as listing:
                listing.expect(0, 2)
                call = {} if listing.wait() else json.loads(listing.stdout())["operations"][0]
            low, high = call.get("estimated_range_us", [0, 0])
            outcomes.append("refused" if not high else "held" if low <= us <= high else "MISSED")
            given = (
                f"{call['estimated_us'] / us:.2f} ({low / us:.2f} to {high / us:.2f}), {call['basis']}"
                if high
                else ""
            )
            print(f"{logs.name:<10}{collective:<15}{count:>5} ranks: {outcomes[-1]:<8}{given}")
    return "MISSED" not in outcomes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary", type=executable)
    parser.add_argument("part", choices=["layouts", "experts", "scaling"])
    parser.add_argument("logs", nargs="*", type=Path, help="a folder for each cluster")
    parser.add_argument("--backend", default="gloo")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        binary, folder = arguments.binary, Path(name)
        if arguments.part == "scaling":
            outcomes = [scaling(binary, logs, folder) for logs in arguments.logs]
        else:
            outcomes = [
                layouts(binary, arguments.backend, folder)
                if arguments.part == "layouts"
                else experts(binary, folder)
            ]
    return 0 if all(outcomes) else 1
