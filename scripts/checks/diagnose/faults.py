"""The kinds of trial: what each plants in a cluster, and what `diagnose` must then say."""

import math
import random
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from ..collbench import Report
from ..hosts import TEST_HOSTS, Hosts
from ..process import output

RATE_MBIT = 800
MILD_MBIT = RATE_MBIT * 70 // 100
SPELL_S = 1.0
PERIOD_S = 5.0
WATCH_S = 30

Named = list[tuple[str, list[int]]]


@dataclass
class Trial:
    suspects: Named = field(default_factory=list)
    flags: str = ""
    # What else must hold of the report.
    holds: Callable[[Report], object] = lambda report: True
    misses_link_rate: bool = False
    most_s: float = math.inf
    # Runs beside the launch, until the event is set.
    meanwhile: Callable[[threading.Event], None] = lambda ended: None
    # The hosts in the order of their ranks, if it is not that of their names.
    order: Sequence[int] = ()


def tc(cluster: Hosts, host: int, *commands: str) -> None:
    batch = ["tc", "-n", cluster.name(host), "-batch", "-"]
    subprocess.run(batch, input="\n".join(commands) + "\n", text=True, check=True)


def limit(number: int, mbit: int) -> str:
    bucket = f"htb rate {mbit}mbit burst 128k cburst 128k quantum 65536"
    return f"class replace dev eth0 parent 1: classid 1:{number} {bucket}"


def shape(cluster: Hosts, mbit: int = RATE_MBIT) -> None:
    """Limits what every host sends. Class 1 carries all that no filter gives to another."""
    for host in range(cluster.count):
        tc(cluster, host, "qdisc replace dev eth0 root handle 1: htb default 1", limit(1, mbit))


def causes(report: Report) -> str:
    return " ".join(report["suspects"][0]["causes"])


def costs_about_30_percent(report: Report) -> bool:
    return bool(20 < report["suspects"][0]["all_reduce_loss_percent"] < 40)


def slow_host(cluster: Hosts, chance: random.Random) -> Trial:
    host = chance.randrange(cluster.count)
    tc(cluster, host, limit(1, MILD_MBIT))
    return Trial([("host", [host])], holds=costs_about_30_percent)


def slow_link(cluster: Hosts, chance: random.Random) -> Trial:
    ends = sorted(chance.sample(range(cluster.count), 2))
    for near, far in [ends, ends[::-1]]:
        match = f"protocol ip u32 match ip dst {cluster.address(far)}"
        tc(cluster, near, limit(2, MILD_MBIT), f"filter add dev eth0 parent 1: {match} flowid 1:2")
    return Trial([("link", ends)], holds=costs_about_30_percent)


def host_slow_at_times(
    cluster: Hosts, chance: random.Random, percents: Sequence[int] = (12, 25, 50, 70)
) -> Trial:
    host, pause_s = chance.randrange(cluster.count), chance.uniform(0, PERIOD_S)
    mbit = RATE_MBIT * chance.choice(percents) // 100
    planted: list[tuple[float, float]] = []

    def throttle(ended: threading.Event) -> None:
        ended.wait(pause_s)
        while not ended.is_set():
            started = time.time()
            tc(cluster, host, limit(1, mbit))
            ended.wait(SPELL_S)
            tc(cluster, host, limit(1, RATE_MBIT))
            planted.append((1e3 * started, 1e3 * time.time()))
            ended.wait(PERIOD_S - SPELL_S)

    def has_the_times(report: Report) -> bool:
        spells = report["suspects"][0]["spells"]
        seen = sum(
            any(each["started_unix_ms"] < end and start < each["finished_unix_ms"] for each in spells)
            for start, end in planted
        )
        slow_s = sum(each["finished_unix_ms"] - each["started_unix_ms"] for each in spells) / 1e3
        return bool(seen >= WATCH_S / PERIOD_S - 1 and slow_s < WATCH_S / 2)

    return Trial([("host", [host])], f"--duration {WATCH_S}s", has_the_times, most_s=40, meanwhile=throttle)


def host_stalling(cluster: Hosts, chance: random.Random) -> Trial:
    """Each spell is then a single sample, or falls between two."""
    return replace(
        host_slow_at_times(cluster, chance, percents=[1]),
        holds=lambda report: report["suspects"][0]["spells"],
    )


def host_fading(cluster: Hosts, chance: random.Random) -> Trial:
    """The host is slow from early in the watch, so most of its samples are slow."""
    host = chance.randrange(cluster.count)

    def throttle(ended: threading.Event) -> None:
        ended.wait(PERIOD_S + SPELL_S)
        tc(cluster, host, limit(1, MILD_MBIT))

    return Trial([("host", [host])], f"--duration {WATCH_S}s", meanwhile=throttle)


def lossy_link(cluster: Hosts, chance: random.Random) -> Trial:
    ends = sorted(chance.sample(range(cluster.count), 2))
    for host in ends:
        # Otherwise the switch would see, and drop, whole 64 KiB bundles of packets.
        output(["ip", "-n", cluster.name(host), "link", "set", "eth0", "gso_max_segs", "8"])
    output([TEST_HOSTS, "lose", *map(cluster.name, ends), str(chance.randint(10, 20))])
    return Trial([("link", ends)], holds=lambda report: "retransmissions" in causes(report))


def late_rank(cluster: Hosts, chance: random.Random) -> Trial:
    rank = chance.randrange(cluster.count)
    return Trial([("rank", [rank])], f"--inject-delay {rank}:{chance.randint(2000, 5000)}us")


def healthy(cluster: Hosts, chance: random.Random) -> Trial:
    def has_no_trunk(report: Report) -> bool:
        return len(report["diagnosis"]["classes"]) == 1 and not kinds_found(report)

    return Trial(flags=f"--link-rate {RATE_MBIT}mbit", holds=has_no_trunk)


def healthy_unlimited(cluster: Hosts, chance: random.Random) -> Trial:
    """The CPUs then set the rate, which makes it far noisier than a link's."""
    for host in range(cluster.count):
        tc(cluster, host, "qdisc delete dev eth0 root")
    return Trial()


def healthy_watched(cluster: Hosts, chance: random.Random) -> Trial:
    return Trial(flags=f"--duration {WATCH_S}s")


def add_trunk(cluster: Hosts, first_far_host: int, mbit: int) -> None:
    output([TEST_HOSTS, "trunk", cluster.network, str(first_far_host), f"{mbit}mbit"])


def sides(cluster: Hosts, first_far_host: int) -> list[list[str]]:
    names = [cluster.name(host) for host in range(cluster.count)]
    return [names[:first_far_host], names[first_far_host:]]


def slower_trunk(cluster: Hosts, chance: random.Random) -> Trial:
    first_far_host = chance.randint(2, cluster.count - 2)
    add_trunk(cluster, first_far_host, RATE_MBIT * chance.choice([40, 50, 70]) // 100)
    groups = sides(cluster, first_far_host)
    return Trial(holds=lambda report: report["diagnosis"]["classes"][-1]["groups"] == groups)


def oversubscribed_trunk(cluster: Hosts, chance: random.Random) -> Trial:
    """The trunk is as fast as one host, so only pairs that cross it together are slow."""
    add_trunk(cluster, 3, RATE_MBIT)
    return Trial(
        holds=lambda report: sides(cluster, 3) in [each.get("groups") for each in report["findings"]]
    )


def half_the_link_rate(cluster: Hosts, chance: random.Random) -> Trial:
    return Trial(flags=f"--link-rate {2 * RATE_MBIT}mbit", misses_link_rate=True)


def wrong_mtu(cluster: Hosts, chance: random.Random) -> Trial:
    host, mtu = chance.randrange(cluster.count), chance.choice([1400, 9000])
    output(["ip", "-n", cluster.name(host), "link", "set", "eth0", "mtu", str(mtu)])
    return Trial([("host", [host])], holds=lambda report: f"MTU is {mtu}" in causes(report))


def vary(cluster: Hosts, chance: random.Random, slow: Sequence[int] = ()) -> Named:
    """Gives the hosts links that differ by up to 6%, and the slow ones 70% of that."""
    for host in range(cluster.count):
        mbit = (MILD_MBIT if host in slow else RATE_MBIT) * chance.uniform(0.97, 1.03)
        tc(cluster, host, limit(1, round(mbit)))
    return [("host", [host]) for host in sorted(slow)]


def kinds_found(report: Report) -> set[str]:
    return {finding["kind"] for finding in report["findings"]} - {"doubt"}


def uneven(cluster: Hosts, chance: random.Random) -> Trial:
    return Trial(vary(cluster, chance), holds=lambda report: not kinds_found(report))


def half_slow(cluster: Hosts, chance: random.Random) -> Trial:
    return Trial(vary(cluster, chance, chance.sample(range(cluster.count), cluster.count // 2)))


def in_racks(cluster: Hosts, chance: random.Random, slow: Sequence[int] = ()) -> Trial:
    """The trunk is slower than the slow hosts are."""
    add_trunk(cluster, cluster.count // 2, RATE_MBIT // 2)
    groups = sides(cluster, cluster.count // 2)

    def has_the_racks(report: Report) -> bool:
        found = [finding["groups"] for finding in report["findings"] if finding["kind"] == "host_groups"]
        return found == [groups] and not kinds_found(report) & {"congestion", "host_order"}

    return Trial(vary(cluster, chance, slow), holds=has_the_racks)


def slow_host_in_rack(cluster: Hosts, chance: random.Random) -> Trial:
    return in_racks(cluster, chance, [chance.randrange(cluster.count)])


def half_slow_in_racks(cluster: Hosts, chance: random.Random) -> Trial:
    return in_racks(cluster, chance, range(1, cluster.count, 2))


def alternating(cluster: Hosts, chance: random.Random) -> Trial:
    half = cluster.count // 2
    add_trunk(cluster, half, RATE_MBIT // 2)
    order = [host for near in range(half) for host in (near, half + near)]
    return Trial(order=order, holds=lambda report: "host_order" in kinds_found(report))


def wrong_interface(cluster: Hosts, chance: random.Random) -> Trial:
    host = chance.randrange(cluster.count)
    output([TEST_HOSTS, "detour", cluster.name(host), f"{RATE_MBIT // 4}mbit"])

    def names_it(report: Report) -> bool:
        return any("mgmt0" in finding["message"] for finding in report["findings"])

    return Trial([("host", [host])], holds=names_it)


def wrong_ucx_device(cluster: Hosts, chance: random.Random) -> Trial:
    """UCX does not connect hosts through a second network, but it does through a slow port on the first."""
    host = chance.randrange(cluster.count)
    output([TEST_HOSTS, "spare", cluster.name(host), f"{RATE_MBIT // 4}mbit"])

    def names_it(report: Report) -> bool:
        return any("spare0" in finding["message"] for finding in report["findings"])

    return Trial([("host", [host])], holds=names_it)


def one_drop(cluster: Hosts, chance: random.Random) -> Trial:
    """A host has a quarter of its rate for 5 s of a minute. On slow links, many trials fit side by side."""
    host, pause_s, mbit = chance.randrange(cluster.count), chance.uniform(45, 60), RATE_MBIT // 8
    for each in range(cluster.count):
        tc(cluster, each, limit(1, mbit))

    def throttle(ended: threading.Event) -> None:
        ended.wait(pause_s)
        tc(cluster, host, limit(1, mbit // 4))
        ended.wait(5)
        tc(cluster, host, limit(1, mbit))

    return Trial([("host", [host])], "--duration 60s", meanwhile=throttle)


# The other kinds have five or six hosts in turn.
HOSTS = dict.fromkeys(["oversubscribed", "uneven", "half", "interface", "ucx-device", "drop"], 6)
HOSTS |= dict.fromkeys(["racks", "rack-host", "rack-half", "order"], 8)

KINDS: dict[str, Callable[[Hosts, random.Random], Trial]] = {
    "host": slow_host,
    "link": slow_link,
    "at-times": host_slow_at_times,
    "lossy": lossy_link,
    "healthy": healthy,
    "trunk": slower_trunk,
    "half-rate": half_the_link_rate,
    "mtu": wrong_mtu,
    "late": late_rank,
    "oversubscribed": oversubscribed_trunk,
    "unlimited": healthy_unlimited,
    "watched": healthy_watched,
    "stalling": host_stalling,
    "fading": host_fading,
    "uneven": uneven,
    "half": half_slow,
    "racks": in_racks,
    "rack-host": slow_host_in_rack,
    "rack-half": half_slow_in_racks,
    "order": alternating,
    "interface": wrong_interface,
    "ucx-device": wrong_ucx_device,
    "drop": one_drop,
}


@contextmanager
def disturbing(trial: Trial) -> Iterator[None]:
    ended = threading.Event()
    thread = threading.Thread(target=trial.meanwhile, args=[ended])
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
