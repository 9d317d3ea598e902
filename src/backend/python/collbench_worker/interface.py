"""What the rank sends, and what a framework must supply. The records mirror protocol.rs."""

import socket
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from .program import Align, Call, Compute, Program, Refill, WorkStep

Action = Callable[[], object]
Bytes = NDArray[np.uint8]


class Span(TypedDict):
    """Bytes within an operation's one allocation."""

    start: int
    end: int


class Message(TypedDict):
    peer: int
    span: Span


class Exchange(TypedDict):
    sends: list[Message]
    receives: list[Message]


class Case(TypedDict):
    """One case on this rank. Ranks are numbered within the group, except in `groups`."""

    collective: str
    dtype: str
    op: str
    in_place: bool
    root: int
    groups: list[list[int]]
    group: int
    stream: int
    count: int
    bytes: int
    input: Span
    output: Span
    exchanges: list[Exchange]
    pairs: list[list[int]]


class Matmul(TypedDict):
    m: int
    n: int
    k: int
    dtype: str


def require_matmul_type(shape: Matmul, generation: int) -> None:
    """Before Ampere, a GPU would fall back to float32 arithmetic in silence."""
    if shape["dtype"] in ("tf32", "bfloat16") and generation < 8:
        raise RuntimeError(f"{shape['dtype']} matmuls need compute capability 8.0; use float16")


class Batches(NamedTuple):
    """`run` does up to `size` products, with no more than one wait for all of them."""

    run: Callable[[int], object]
    size: int


class Algorithm(TypedDict):
    name: str
    composed: bool


class Meeting(TypedDict):
    """This rank's place and address, and where rank 0's worker listens."""

    rank: int
    world_size: int
    local_rank: int
    address: str
    leader_address: str
    leader_port: int
    # For each round of the barrier on a GPU, the ranks to send to and those to receive from.
    barrier: list[list[list[int]]]


class Gpu(TypedDict):
    name: str
    bus_id: str | None


class Plugin(TypedDict):
    """It has a backend of torch.distributed or a file. `device` is None unless the user named one."""

    backend: str | None
    file: str | None
    imports: list[str]
    device: str | None
    environment: dict[str, str]


class Limits(TypedDict, total=False):
    """Why a collective cannot run at all, with an operator other than sum, or in sub-groups."""

    any_case: str | None
    other_ops: str | None
    sub_groups: str | None


class Joined(TypedDict):
    details: dict[str, str]
    device: str
    gpu: Gpu | None
    limits: dict[str, Limits]


class Spot(TypedDict):
    """One element of an operation's allocation, which a call that works changes from the marker."""

    operation: int
    start: int
    marker: list[int]
    # Whether it is checked after each call, and not only after each pass.
    each_call: bool


class Counters:
    """Advanced by the timing loop, and reported by the heartbeat."""

    def __init__(self) -> None:
        self.steps = 0
        self.calls = 0


# The rank's watchdog decides when a wait is too long, since only it knows whether others are moving.
LIBRARY_TIMEOUT_SECONDS = 24 * 60 * 60


class Operation(ABC):
    """A collective bound to its buffers."""

    algorithm: str
    # Whether other calls or local work are timed with the collective, or in its place.
    composed: bool
    wire_dtype: str | None = None
    call: Action

    @abstractmethod
    def refill(self) -> None:
        """Covers the input with the tile."""

    @abstractmethod
    def write(self, start: int, data: Bytes) -> None: ...

    @abstractmethod
    def read(self, start: int, length: int) -> Bytes: ...

    def repeat(self, start: int, length: int, period: int) -> bool:
        """Copies the first `period` bytes of a range over the rest of it, if the device can do that."""
        return False

    def repeats(self, start: int, length: int, period: int) -> bool:
        """Whether the device has itself found a range to consist of copies of its first `period` bytes."""
        return False

    def window(self, start: int, length: int) -> memoryview:
        """The bytes themselves, where they lie in host memory."""
        raise NotImplementedError

    def settle(self) -> None:  # noqa: B027
        """Finishes what `write` put off, before the clock starts."""


class Framework(ABC):
    """Its constructor raises if the installed version cannot serve the device."""

    @abstractmethod
    def join(self, meeting: Meeting, reserved: socket.socket | None) -> Joined:
        """On rank 0, `reserved` is bound to the leader's port and is not listening yet."""

    @abstractmethod
    def prepare(self, case: Case, tile: Bytes) -> Operation: ...

    @abstractmethod
    def prepare_matmul(self, shape: Matmul) -> Batches: ...

    @abstractmethod
    def barrier(self) -> None:
        """On a stream it is only queued, like every other step."""

    @abstractmethod
    def free_device_bytes(self) -> int | None: ...

    @abstractmethod
    def play(self, work: "Work", program: Program, passes: int) -> list[int]:
        """The time of each mark of each pass, in nanoseconds."""

    def take_warnings(self) -> list[str]:
        """What casts doubt on the times of the programs played since the last call."""
        return []

    @abstractmethod
    def close(self) -> None: ...


class Work:
    """Everything prepared, and the meaning of the steps that do not involve a clock."""

    def __init__(self, framework: Framework, counters: Counters) -> None:
        self.framework = framework
        self.counters = counters
        self.operations: list[Operation] = []
        self.matmuls: list[Batches] = []
        self.spots: dict[int, Spot] = {}
        # What each spot held after each pass.
        self.found: list[int] = []
        # The operations of which a call has left its marker in place.
        self.idle: set[int] = set()

    def watch(self, spots: list[Spot]) -> None:
        self.spots, self.found, self.idle = {spot["operation"]: spot for spot in spots}, [], set()
        for spot in spots:
            self._place_marker(spot)

    def read_spots(self) -> None:
        """Ends a pass."""
        for operation, spot in self.spots.items():
            element = self.operations[operation].read(spot["start"], len(spot["marker"]))
            found = bytes(spot["marker"]) if operation in self.idle else element.tobytes()
            self.found.append(int.from_bytes(found, "little"))
            self._place_marker(spot)

    def _place_marker(self, spot: Spot) -> None:
        self.operations[spot["operation"]].write(spot["start"], np.array(spot["marker"], np.uint8))

    def _refill_around(self, spot: Spot) -> None:
        self.operations[spot["operation"]].refill()
        self._place_marker(spot)

    def _checked(self, spot: Spot) -> Action:
        operation, marker = self.operations[spot["operation"]], bytes(spot["marker"])
        element, call, counters = operation.window(spot["start"], len(marker)), operation.call, self.counters

        def enter() -> None:
            counters.calls += 1
            element[:] = marker
            call()
            if element == marker:
                self.idle.add(spot["operation"])

        return enter

    def action(self, step: WorkStep) -> Action:
        match step:
            case Refill(operation) if operation in self.spots:
                return partial(self._refill_around, self.spots[operation])
            case Refill(operation):
                return self.operations[operation].refill
            case Align():
                return self._counted(self.framework.barrier)
            case Call(operation) if operation in self.spots and self.spots[operation]["each_call"]:
                return self._checked(self.spots[operation])
            case Call(operation):
                return self._counted(self.operations[operation].call)
            case Compute(kernel, count):
                return self._batched(self.matmuls[kernel], count)

    def _counted(self, call: Action) -> Action:
        counters = self.counters

        def enter() -> None:
            counters.calls += 1
            call()

        return enter

    def _batched(self, batches: Batches, count: int) -> Action:
        counters = self.counters

        def repeat() -> None:
            for done in range(0, count, batches.size):
                batches.run(min(batches.size, count - done))
                counters.steps += 1

        return repeat
