"""The timing loop, and the host clock's meaning of a program."""

import threading
from collections.abc import Callable
from functools import partial
from time import perf_counter_ns
from typing import Any

from .interface import Action, Counters, Program, Work

# An action, and the number that divides the index of each pass in which it is due.
Steps = list[tuple[Action, int]]


def run(steps: Steps, passes: int, counters: Counters) -> None:
    for index in range(passes):
        for action, every in steps:
            if every == 1 or index % every == 0:
                action()
        counters.steps += 1


def due(step: dict[str, Any]) -> int:
    every: int = step.get("every", 1)
    return every


def spin(nanoseconds: int) -> None:
    end = perf_counter_ns() + nanoseconds
    while perf_counter_ns() < end:
        pass


class Timeline:
    """Each slot's time in every pass so far. A lane sleeps while it waits for the other."""

    def __init__(self, program: Program) -> None:
        self.times: list[list[int]] = [[] for _ in range(program["marks"])]
        self.awaited = {step["slot"] for _, step in program["steps"] if step["step"] == "await"}
        self.bell = threading.Condition()
        self.failure: BaseException | None = None

    def mark(self, slot: int) -> Action:
        append = self.times[slot].append

        def mark_and_ring() -> None:
            append(perf_counter_ns())
            with self.bell:
                self.bell.notify()

        return mark_and_ring if slot in self.awaited else lambda: append(perf_counter_ns())

    def wait_for(self, slot: int) -> Action:
        times = self.times[slot]
        passed = 0

        def wait() -> None:
            nonlocal passed
            with self.bell:
                while len(times) <= passed:
                    if self.failure:
                        raise self.failure
                    self.bell.wait()
            passed += 1

        return wait

    def abandon_on_error(self, lane: Action) -> None:
        try:
            lane()
        except BaseException as error:
            with self.bell:
                self.failure = self.failure or error
                self.bell.notify()


def play_on_host(work: Work, program: Program, passes: int) -> list[int]:
    """For calls that return when they are done. The side lane is a thread."""
    timeline = Timeline(program)
    clock_steps: dict[str, Callable[[dict[str, Any]], Action]] = {
        "mark": lambda step: timeline.mark(step["slot"]),
        "await": lambda step: timeline.wait_for(step["slot"]),
        "delay": lambda step: partial(spin, step["nanoseconds"]),
    }
    lanes: dict[str, Steps] = {"main": [], "side": []}
    for lane, step in program["steps"]:
        lanes[lane].append((clock_steps.get(step["step"], work.action)(step), due(step)))

    def play(lane: str) -> None:
        timeline.abandon_on_error(partial(run, lanes[lane], passes, work.counters))

    if lanes["side"]:
        side = threading.Thread(target=play, args=["side"], daemon=True)
        side.start()
        play("main")
        side.join()
    else:
        play("main")
    if timeline.failure:
        raise timeline.failure
    return [times[index] for index in range(passes) for times in timeline.times]
