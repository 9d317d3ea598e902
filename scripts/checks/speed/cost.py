"""What an answer costs: the wall time of a sweep, of validation and of a launch."""

import mmap
import time
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median

from ..collbench import Report, measure
from ..process import output
from . import programs
from .programs import LIBRARIES, p50s, report
from .sections import ALL_REDUCE, ALL_TO_ALL, HUGE, LARGE, SMALL, Row, in_turn, sized

# IMB's all_reduce is out of place.
SWEEP = "--backend mpi --collective all_reduce --placement out -b 4 -e 256M"
INTEL = LIBRARIES["Intel MPI"][0]
GIBIBYTE = 1 << 30


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def auto_wall(turn: int) -> Iterator[Row]:
    sweep = partial(report, f"{SWEEP} --iters auto", INTEL)
    ours, theirs = in_turn(turn, partial(seconds, sweep), partial(seconds, programs.imb_sweep))
    yield Row("validated sweep to 256 MiB", ours, theirs, "s", 1, peer="IMB")


def auto_medians(turn: int) -> Iterator[Row]:
    ours, theirs = in_turn(turn, lambda: p50s(f"{SWEEP} --iters auto", INTEL), lambda: p50s(SWEEP, INTEL))
    for case, p50 in ours.items():
        what = f"mpi all_reduce {case[2]} B, --iters auto"
        yield Row(what, p50, theirs[case], least=1, most=1, allows_spread=True, peer="--iters 100")


def copy_ms(size: int) -> float:
    """The time of one memcpy between buffers on huge pages, on a host that does nothing else."""
    with mmap.mmap(-1, 2 * size, flags=mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_HUGEPAGE)
        # Both halves are written first, so that neither is the kernel's one page of zeros.
        memory.move(0, size, size)
        memory.move(size, 0, size)
        return 1e3 * median(seconds(lambda: memory.move(size, 0, size)) for _ in range(3))


def validation(turn: int) -> Iterator[Row]:
    def beyond_calls_ms(flags: str, calls: int) -> float:
        # The first case faults the memory in, which on a virtual machine varies by more than we measure.
        sizes = [GIBIBYTE - 4096, GIBIBYTE]
        _, result = report(f"--backend shm {HUGE} {sized('all_reduce', sizes)} {flags}")["results"]
        whole = result["finished_unix_ms"] - result["started_unix_ms"]
        return float(whole - result["latency_us"]["p50"] * calls / 1e3)

    copy = copy_ms(GIBIBYTE)
    for placement in ["in", "out"]:
        flags = f"--placement {placement} --iters 1 --warmup 1 --validate"
        validated, bare = in_turn(
            turn, partial(beyond_calls_ms, f"{flags} true", 4), partial(beyond_calls_ms, f"{flags} false", 2)
        )
        # If noise makes this negative, the round counts as a miss.
        cost = validated - bare
        yield Row(
            f"two validations of 1 GiB, --placement {placement}", cost, copy, "ms", 1 / 5, peer="a copy"
        )


def release(turn: int) -> Iterator[Row]:
    def figures(binary: str) -> dict[tuple[str, str], float]:
        has_pages = "--pages" in output([binary, "--help"])

        def launch(flags: str) -> Report:
            # The first release has no --pages, and asks for huge ones.
            return measure(binary, f"--backend gloo {flags} {HUGE if has_pages else ''}")

        small = partial(launch, "--collective all_reduce --size small")
        found = {
            ("launch to result, all_reduce small", "ms"): 1e3 * median(seconds(small) for _ in range(5)),
            ("harness cost per iteration", "us"): small()["harness_cost_us"],
        }
        for flags in [
            f"{sized('all_reduce', ALL_REDUCE)} {SMALL}",
            f"{sized('all_to_all', ALL_TO_ALL)} {LARGE}",
        ]:
            for result in launch(flags)["results"]:
                what = f"gloo {result['collective']} {result['requested_bytes']} B"
                found[what, "us"] = result["latency_us"]["p50"]
        return found

    ours, theirs = in_turn(turn, lambda: figures(programs.binary), lambda: figures(programs.release))
    for (what, unit), figure in ours.items():
        yield Row(what, figure, theirs[what, unit], unit, 1, allows_spread=True, peer="the release")
