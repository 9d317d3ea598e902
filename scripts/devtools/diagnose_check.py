"""Plants faults among six namespace hosts, and counts how often `diagnose` names them. Needs root.

A trial is right if the planted fault is the only suspect, or if a healthy cluster has none. The
check passes if no more than one trial in twenty of each kind is wrong.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from .collbench import executable, read
from .hosts import Hosts, hosts
from .process import start_all

HOSTS = 6
RATE_MBIT = 800
SLOW_MBIT = RATE_MBIT // 4
TRIAL_LIMIT_S = 60

Named = list[tuple[str, list[int]]]


@dataclass
class Trial:
    expected: Named = field(default_factory=list)
    slow_link: tuple[int, ...] = ()
    slow_host: int | None = None
    flags: list[str] = field(default_factory=list)


def plan(kind: str, seed: int) -> Trial:
    chance = random.Random(f"{kind} {seed}")
    first, second = chance.sample(range(HOSTS), 2)
    if kind == "link":
        return Trial([("link", sorted([first, second]))], slow_link=(first, second))
    if kind == "host":
        return Trial([("host", [first])], slow_host=first)
    if kind == "rank":
        delay = f"{first}:{chance.randint(2000, 5000)}us"
        return Trial([("rank", [first])], flags=["--inject-delay", delay])
    return Trial()


def shape(cluster: Hosts, host: int, trial: Trial) -> None:
    """Limits a host's egress, with a class of its own for the far end of a slow link."""

    def limit(number: int, mbit: int) -> str:
        bucket = f"htb rate {mbit}mbit burst 32k cburst 32k quantum 65536"
        return f"class add dev eth0 parent 1: classid 1:{number} {bucket}"

    commands = [
        # Replacing the root by one of another kind drops the last trial's classes.
        "qdisc replace dev eth0 root handle 2: pfifo",
        "qdisc replace dev eth0 root handle 1: htb default 1",
        limit(1, SLOW_MBIT if host == trial.slow_host else RATE_MBIT),
    ]
    if host in trial.slow_link:
        address = cluster.address(sum(trial.slow_link) - host)
        commands.append(limit(2, SLOW_MBIT))
        commands.append(f"filter add dev eth0 parent 1: protocol ip u32 match ip dst {address} flowid 1:2")
    tc = ["tc", "-n", cluster.name(host), "-batch", "-"]
    subprocess.run(tc, input="\n".join(commands) + "\n", text=True, check=True)


def diagnose(binary: str, cluster: Hosts, trial: Trial, port: int) -> tuple[Named | None, str]:
    """The suspects, or None if the run failed, and everything that was printed."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        flags = f"--backend gloo --size 512K --timeout 20s --master-port {port}"
        command = [binary, "diagnose", *flags.split(), *trial.flags, "--json", str(report)]
        with start_all(cluster.as_nodes(command), TRIAL_LIMIT_S) as nodes:
            codes = [node.wait() for node in nodes]
            printed = "\n".join(node.printed() for node in nodes)
        if not report.exists():
            return None, printed
        suspects = read(report)["suspects"]
        named = [(suspect["kind"], suspect["ranks"]) for suspect in suspects]
        return (named if codes[0] == (1 if named else 0) else None), printed


def check(binary: str, cluster: Hosts, kind: str, trials: int, first_port: int) -> bool:
    started, wrong = time.monotonic(), 0
    for seed in range(trials):
        trial = plan(kind, seed)
        for host in range(HOSTS):
            shape(cluster, host, trial)
        named, printed = diagnose(binary, cluster, trial, first_port + seed)
        if named != trial.expected:
            wrong += 1
            print(f"{kind}, seed {seed}: expected {trial.expected}, got {named}\n{printed}", file=sys.stderr)
    print(f"{kind}: {trials - wrong} of {trials} right, in {time.monotonic() - started:.0f} s", flush=True)
    return wrong <= trials // 20


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=executable)
    parser.add_argument("trials", type=int, nargs="?", default=20, help="of each kind (default: 20)")
    arguments = parser.parse_args()
    if not 1 <= arguments.trials <= 1000:
        parser.error("give from 1 to 1000 trials")
    with hosts("diagnose", HOSTS) as cluster:
        passed = [
            check(arguments.binary, cluster, kind, arguments.trials, 20000 + 1000 * index)
            for index, kind in enumerate(["link", "host", "rank", "healthy"])
        ]
    return 0 if all(passed) else 1
