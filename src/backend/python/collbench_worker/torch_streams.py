"""A program on two CUDA streams, timed by events.

An event on an idle stream is recorded at once, so the time up to the next event would be Python's.
A spinning kernel therefore holds the stream before each barrier, while the host queues a few lone calls
and their marks behind it. Calls that follow one another are not held: their dispatch is part of their rate.
"""

import os
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise

import torch
from torch.cuda import Event, Stream

from .interface import Action, Work
from .player import Steps, period, run
from .program import Align, Await, Call, Compute, Delay, Lane, Mark, Program, Step

CALIBRATION_CYCLES = 20_000_000
SHORTEST_HOLD_NANOSECONDS = 1_000_000
LONGEST_HOLD_NANOSECONDS = 16_000_000
# A probe of `diagnose` has up to this many, each between marks of its own.
MOST_HELD_CALLS = 3


def nanoseconds_between(start: Event, end: Event) -> int:
    return round(float(start.elapsed_time(end)) * 1e6)


def cycles_per_nanosecond() -> float:
    """PyTorch's spinning kernel counts cycles. The first round loads it and raises the GPU's clock."""
    start, end = Event(enable_timing=True), Event(enable_timing=True)
    for _ in range(2):
        start.record()
        torch.cuda._sleep(CALIBRATION_CYCLES)
        end.record()
    end.synchronize()
    return CALIBRATION_CYCLES / nanoseconds_between(start, end)


def on_each(events: list[Event], use: Callable[[Event], object]) -> Action:
    """An action that uses the next event each time."""
    upcoming = iter(events)
    return lambda: use(next(upcoming))


def interleaved(program: Program) -> Iterator[tuple[Lane, Step]]:
    """The order of dispatch. One thread feeds both streams, so a product goes between each two calls."""
    main: deque[Step] = deque()
    side: deque[Step] = deque()
    for lane, step in program.steps:
        if lane == "side" and isinstance(step, Compute):
            side.extend([Compute(step.kernel, 1)] * step.count)
        else:
            (main if lane == "main" else side).append(step)
    marked: set[int] = set()

    def is_next(queue: deque[Step], kind: type[Step]) -> bool:
        return bool(queue) and isinstance(queue[0], kind)

    def is_ready(queue: deque[Step]) -> bool:
        return bool(queue) and (not isinstance(queue[0], Await) or queue[0].slot in marked)

    def take(queue: deque[Step]) -> Step:
        if isinstance(queue[0], Mark):
            marked.add(queue[0].slot)
        return queue.popleft()

    while main or side:
        if is_ready(main):
            step = take(main)
            yield "main", step
            if not (isinstance(step, Call) and is_next(main, Call)):
                continue
        elif not is_ready(side):
            raise ValueError("the program awaits a mark that is never made")
        while is_ready(side):
            step = take(side)
            yield "side", step
            # A mark follows its work at once, or it would time the other lane's dispatch too.
            if isinstance(step, Compute) and not is_next(side, Mark):
                break


def sections(order: Iterator[tuple[Lane, Step]]) -> Iterator[list[tuple[Lane, Step]]]:
    """Splits the order of dispatch before each barrier."""
    section: list[tuple[Lane, Step]] = []
    for lane, step in order:
        if isinstance(step, Align) and section:
            yield section
            section = []
        section.append((lane, step))
    if section:
        yield section


class StreamPlayer:
    def __init__(self) -> None:
        self.streams = {"main": torch.cuda.current_stream(), "side": Stream()}
        self.cycles_per_nanosecond = cycles_per_nanosecond()
        self.hold_nanoseconds = SHORTEST_HOLD_NANOSECONDS
        self.held_calls = self.late_calls = 0
        self.overlapped = False

    def spin(self, nanoseconds: int) -> None:
        torch.cuda._sleep(round(nanoseconds * self.cycles_per_nanosecond))

    def check_hold(self, start: Event) -> None:
        """Runs once a call's end mark is queued. By then the GPU must not have reached its start mark."""
        self.held_calls += 1
        if start.query():
            self.late_calls += 1
            self.hold_nanoseconds = min(2 * self.hold_nanoseconds, LONGEST_HOLD_NANOSECONDS)

    def take_warnings(self) -> list[str]:
        warnings = []
        # A stray one is usually the first call of the warm-up.
        if 100 * self.late_calls > self.held_calls:
            warnings.append(
                f"the GPU reached {self.late_calls} of {self.held_calls} calls before Python had queued "
                "them, so their times include its dispatch; unset CUDA_LAUNCH_BLOCKING and "
                "TORCH_NCCL_BLOCKING_WAIT, and give each rank a core"
            )
        if self.overlapped and os.environ.get("CUDA_DEVICE_MAX_CONNECTIONS") == "1":
            warnings.append(
                "with CUDA_DEVICE_MAX_CONNECTIONS=1 the timing events keep matmuls from overlapping "
                "collectives, so the overlap is understated; unset it"
            )
        self.hold_nanoseconds = SHORTEST_HOLD_NANOSECONDS
        self.held_calls = self.late_calls = 0
        self.overlapped = False
        return warnings

    def action(self, work: Work, step: Step, stream: Stream, slots: list[list[Event]]) -> Action:
        match step:
            case Mark(slot):
                return on_each(slots[slot], stream.record_event)
            case Await(slot):
                return on_each(slots[slot], stream.wait_event)
            case Delay(nanoseconds):
                return partial(self.spin, nanoseconds)
            case _:
                return work.action(step)

    def steps(self, work: Work, section: list[tuple[Lane, Step]], slots: list[list[Event]]) -> Steps:
        """The actions of one section, which start and end on the main stream."""
        kinds = [type(step) for _, step in section]
        timed = [kind for kind in kinds if kind in (Call, Mark)]
        is_burst = (Call, Call) in pairwise(timed) or timed.count(Call) > MOST_HELD_CALLS
        is_held = kinds[0] is Align and Mark in kinds and not is_burst
        # Starting from an idle stream, the host cannot gain a lead in one pass and spend it in the next.
        steps: Steps = [(self.streams["main"].synchronize, 1)] if kinds[0] is Align else []
        if is_held:
            steps.append((lambda: self.spin(self.hold_nanoseconds), 1))
        current: Lane = "main"
        last_mark: int | None = None
        has_called = False
        for lane, step in section:
            if lane != current:
                steps.append((partial(torch.cuda.set_stream, self.streams[lane]), 1))
                current, self.overlapped = lane, True
            steps.append((self.action(work, step, self.streams[lane], slots), period(step)))
            if isinstance(step, Call):
                has_called = True
            elif isinstance(step, Mark) and lane == "main":
                if is_held and has_called and last_mark is not None:
                    steps.append((on_each(slots[last_mark], self.check_hold), 1))
                last_mark, has_called = step.slot, False
        if current != "main":
            steps.append((partial(torch.cuda.set_stream, self.streams["main"]), 1))
        return steps

    def play(self, work: Work, program: Program, passes: int) -> list[int]:
        # An event is only created when it is first recorded, which must not happen while timing.
        slots = [
            [self.streams["main"].record_event(Event(enable_timing=True)) for _ in range(passes)]
            for _ in range(program.marks)
        ]
        steps = [
            step for section in sections(interleaved(program)) for step in self.steps(work, section, slots)
        ]
        torch.cuda.synchronize()
        run(steps, passes, work.counters)

        times = []
        for index in range(passes):
            for events in slots:
                events[index].synchronize()
                work.counters.steps += 1
                # From the pass's first mark, as CUDA's float32 milliseconds lose precision over long spans.
                times.append(nanoseconds_between(slots[0][index], events[index]))
        torch.cuda.synchronize()
        return times
