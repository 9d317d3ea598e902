"""The references, `shm` and `tcp`, across the whole suite."""

from collections.abc import Iterator
from functools import partial

from ..collbench import Report, measure
from ..hosts import Hosts, hosts
from . import programs
from .programs import LIBRARIES, p50s, report
from .sections import ALL_REDUCE, ALL_TO_ALL, HUGE, LARGE, SHARED_MEMORY_PEERS, SMALL, Row, in_turn, sized

NEARLY_LEVEL = 1 / 1.1
# A bucket under 64 KiB makes the kernel cut packets up itself, and the CPUs would then be the limit.
RATE, LINK_GB_PER_S, BUCKET_BYTES = "600mbit", 0.075, 72 << 10
# Open MPI's algorithms that suit a slow link, by their names in its `tuned` component.
TUNINGS = {
    "rings": {"allreduce": "ring", "bcast": "pipeline", "reduce": "pipeline", "allgather": "ring"}
    | {"reduce_scatter_block": "recursive_halving", "alltoall": "pairwise"},
    "halving": {"allreduce": "rabenseifner", "bcast": "scatter_allgather_ring", "reduce": "rabenseifner"}
    | {"allgather": "bruck", "reduce_scatter_block": "butterfly", "alltoall": "linear"},
}

# The peers that are still run at 256 MiB, by collective.
contenders: dict[str, set[str]] = {}


def paired(launch: Report, ours: str, peer: str, least: float, note: str = "") -> Iterator[Row]:
    """A row for each case that both backends of a launch ran."""
    times: dict[str, dict[bool, float]] = {}
    for result in launch["results"]:
        settings = "".join(f", {result[name]}" for name in ["placement", "buffers"] if result[name])
        what = f"{ours} {result['collective']} {result['requested_bytes']} B{settings}{note}"
        times.setdefault(what, {})[result["backend"] == ours] = result["latency_us"]["p50"]
    for what, both in times.items():
        if len(both) == 2:
            yield Row(what, both[True], both[False], least=least, peer=peer, is_contest=True)


def shm_against(peer: str, flags: str, least: float) -> Iterator[Row]:
    launcher, library = LIBRARIES[peer]
    for each in ["hot", "fresh"]:
        launch = report(f"--backend shm,{library} {flags} --buffers {each}", launcher)
        yield from paired(launch, "shm", peer, least)


def shm_suite(turn: int) -> Iterator[Row]:
    flags = "--collective all --placement both -b 8 -e 16M -f 8 --budget 5ms --validate false"
    for peer in SHARED_MEMORY_PEERS:
        yield from shm_against(peer, flags, NEARLY_LEVEL)
        yield from shm_against(peer, f"{sized('all_reduce', ALL_REDUCE)} {SMALL}", 2)


def shm_suite_large(turn: int) -> Iterator[Row]:
    """A first pass over all the peers finds the fastest in each case, and only those run in the rounds."""
    flags = "--placement both --size 256M --warmup 1 --validate false"
    if not contenders:
        times: dict[tuple[str, str], dict[str, float]] = {}
        for peer in SHARED_MEMORY_PEERS:
            launcher, library = LIBRARIES[peer]
            for result in report(f"--backend {library} --collective all {flags} --iters 1", launcher)[
                "results"
            ]:
                case = result["collective"], result["placement"]
                times.setdefault(case, {})[peer] = result["latency_us"]["p50"]
        for (collective, _), by_peer in times.items():
            contenders.setdefault(collective, set()).add(min(by_peer, key=by_peer.__getitem__))
    for peer in SHARED_MEMORY_PEERS:
        if collectives := [name for name, peers in contenders.items() if peer in peers and name != "barrier"]:
            yield from shm_against(
                peer, f"--collective {','.join(collectives)} {flags} --iters 2", NEARLY_LEVEL
            )


def shm_placement(turn: int) -> Iterator[Row]:
    def p50(placement: str) -> float:
        (time,) = p50s(
            f"--backend shm --collective all_reduce --size 128M --placement {placement} {LARGE}"
        ).values()
        return time

    ours, theirs = in_turn(turn, lambda: p50("out"), lambda: p50("in"))
    yield Row("shm all_reduce 128 MiB, out of place", ours, theirs, least=1 / 1.6, peer="in place")


def shm_floor(turn: int) -> Iterator[Row]:
    for buffers, flag in [("private", ""), ("shared", "--shared-buffers")]:
        ours, theirs = in_turn(
            turn,
            partial(p50s, f"--backend shm {HUGE} {sized('all_to_all', ALL_TO_ALL)} {LARGE} {flag}"),
            partial(programs.floors, buffers, "all_to_all", ALL_TO_ALL, 5),
        )
        for (*_, size), time in ours.items():
            what = f"shm all_to_all {size} B, {buffers} buffers"
            yield Row(what, time, theirs[size], least=1 / 1.15, peer="the floor")


def over_links(network: Hosts, library: str, tuning: str, flags: str) -> Iterator[Row]:
    forced = {f"{collective}_algorithm": each for collective, each in TUNINGS.get(tuning, {}).items()}
    settings = ({"use_dynamic_rules": "1"} | forced if forced else {}).items()
    options = [word for key, value in settings for word in ["--mca", f"coll_tuned_{key}", value]]
    with network.mpirun(library) as mpirun:
        launcher = [*mpirun, *options, "-n", str(network.count)]
        launch = measure(programs.binary, f"--backend tcp,mpi {flags} --validate false", launcher)
    where = f", {network.count} hosts"
    yield from paired(launch, "tcp", f"{library}, {tuning}", NEARLY_LEVEL, where)
    for result in launch["results"] if tuning == "rings" else []:
        if result["backend"] == "tcp" and result["requested_bytes"] >= 1 << 20:
            what, time = (
                f"tcp {result['collective']} {result['requested_bytes']} B{where}",
                result["latency_us"]["p50"],
            )
            yield Row(what, time, time * result["busbw_gb_per_s"] / LINK_GB_PER_S, least=0.9, peer="the link")


def tcp_links(turn: int) -> Iterator[Row]:
    """This needs root. Each tuning forces one algorithm for each collective, and the fastest peer counts."""
    suite = "--collective all_reduce,broadcast,reduce,all_gather,reduce_scatter,all_to_all"
    suite += " --size 64K,1M --iters 5 --warmup 2"
    for count in range(3, 7):
        with hosts("peers", count, RATE) as network:
            network.limit_both_ways(RATE, BUCKET_BYTES)
            for library, tuning in [("intel", "default"), *(("openmpi", name) for name in TUNINGS)]:
                yield from over_links(network, library, tuning, suite)
            yield from over_links(
                network, "openmpi", "rings", "--collective all_reduce --size 16M --iters 1 --warmup 1"
            )
