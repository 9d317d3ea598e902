"""A timing program, as src/model/program.rs defines and serialises it."""

from dataclasses import dataclass
from typing import Literal, TypedDict

Lane = Literal["main", "side", "stream1", "stream2", "stream3", "stream4", "stream5", "stream6", "stream7"]


@dataclass(frozen=True)
class Refill:
    operation: int
    every: int


@dataclass(frozen=True)
class Align:
    pass


@dataclass(frozen=True)
class Delay:
    nanoseconds: int


@dataclass(frozen=True)
class Mark:
    slot: int


@dataclass(frozen=True)
class Await:
    slot: int


@dataclass(frozen=True)
class Call:
    operation: int


@dataclass(frozen=True)
class Compute:
    kernel: int
    count: int


# The steps that mean the same under every clock.
WorkStep = Refill | Align | Call | Compute
Step = WorkStep | Delay | Mark | Await

STEP_TYPES: dict[object, type[Step]] = {
    kind.__name__.lower(): kind for kind in (Refill, Align, Delay, Mark, Await, Call, Compute)
}


class SerialisedProgram(TypedDict):
    steps: list[tuple[Lane, dict[str, int | str]]]
    marks: int


class Program:
    """An unknown step or field is an error, so that a change in Rust cannot be ignored here."""

    def __init__(self, serialised: SerialisedProgram) -> None:
        self.marks = serialised["marks"]
        self.steps: list[tuple[Lane, Step]] = []
        for lane, step in serialised["steps"]:
            fields = {name: int(value) for name, value in step.items() if name != "step"}
            self.steps.append((lane, STEP_TYPES[step["step"]](**fields)))
