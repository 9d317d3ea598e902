"""The timing loop, and the host clock's meaning of a program."""

import select
import threading
from functools import partial
from time import perf_counter_ns

from .interface import Action, Counters, Work
from .program import Await, Delay, Lane, Mark, Program, Refill, Step

# An action, and the number that divides the index of each pass in which it is due.
Steps = list[tuple[Action, int]]


def run(steps: Steps, passes: int, counters: Counters) -> None:
    for index in range(passes):
        for action, every in steps:
            if every == 1 or index % every == 0:
                action()
        counters.steps += 1


def period(step: Step) -> int:
    return step.every if isinstance(step, Refill) else 1


def spin(nanoseconds: int) -> None:
    end = perf_counter_ns() + nanoseconds
    while perf_counter_ns() < end:
        # This returns at once, and lets the other lanes have the interpreter's lock meanwhile.
        select.select([], [], [], 0)


class Timeline:
    """Each slot's time in every pass so far. A lane sleeps while it waits for another."""

    def __init__(self, program: Program) -> None:
        self.times: list[list[int]] = [[] for _ in range(program.marks)]
        self.awaited = {step.slot for _, step in program.steps if isinstance(step, Await)}
        self.changed = threading.Condition()
        self.failure: BaseException | None = None

    def mark(self, slot: int) -> Action:
        append = self.times[slot].append

        def mark_and_notify() -> None:
            append(perf_counter_ns())
            with self.changed:
                self.changed.notify_all()

        return mark_and_notify if slot in self.awaited else lambda: append(perf_counter_ns())

    def wait_for(self, slot: int) -> Action:
        times = self.times[slot]
        passed = 0

        def wait() -> None:
            nonlocal passed
            with self.changed:
                while len(times) <= passed:
                    if self.failure:
                        raise self.failure
                    self.changed.wait()
            passed += 1

        return wait

    def abandon_on_error(self, lane: Action) -> None:
        try:
            lane()
        except BaseException as error:
            with self.changed:
                self.failure = self.failure or error
                self.changed.notify_all()


def play_on_host(work: Work, program: Program, passes: int) -> list[int]:
    """For calls that return when they are done. Each lane but the main one gets a thread."""
    timeline = Timeline(program)

    def action(step: Step) -> Action:
        match step:
            case Mark(slot):
                return timeline.mark(slot)
            case Await(slot):
                return timeline.wait_for(slot)
            case Delay(nanoseconds):
                return partial(spin, nanoseconds)
            case _:
                return work.action(step)

    lanes: dict[Lane, Steps] = {"main": []}
    for lane, step in program.steps:
        lanes.setdefault(lane, []).append((action(step), period(step)))
    if work.spots:
        lanes["main"].append((work.read_spots, 1))

    def play(lane: Lane) -> None:
        timeline.abandon_on_error(partial(run, lanes[lane], passes, work.counters))

    others = [threading.Thread(target=play, args=[lane], daemon=True) for lane in lanes if lane != "main"]
    for thread in others:
        thread.start()
    play("main")
    # After a failure, another lane may be in a call that no rank will answer.
    for thread in () if timeline.failure else others:
        thread.join()
    if timeline.failure:
        raise timeline.failure
    return [times[index] for index in range(passes) for times in timeline.times]
