"""A program on two CUDA streams, timed by events."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch.cuda import Event, Stream

from .interface import Action, Work
from .player import Steps, period, run
from .program import Await, Call, Compute, Delay, Lane, Mark, Program, Step

CALIBRATION_CYCLES = 20_000_000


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


class StreamPlayer:
    def __init__(self) -> None:
        self.streams = {"main": torch.cuda.current_stream(), "side": Stream()}
        self.cycles_per_nanosecond = cycles_per_nanosecond()

    def action(self, work: Work, step: Step, stream: Stream, slots: list[list[Event]]) -> Action:
        match step:
            case Mark(slot):
                return on_each(slots[slot], stream.record_event)
            case Await(slot):
                return on_each(slots[slot], stream.wait_event)
            case Delay(nanoseconds):
                return partial(torch.cuda._sleep, round(nanoseconds * self.cycles_per_nanosecond))
            case _:
                return work.action(step)

    def play(self, work: Work, program: Program, passes: int) -> list[int]:
        # An event is only created when it is first recorded, which must not happen while timing.
        slots = [
            [self.streams["main"].record_event(Event(enable_timing=True)) for _ in range(passes)]
            for _ in range(program.marks)
        ]
        steps: Steps = []
        current = "main"
        for lane, step in interleaved(program):
            if lane != current:
                steps.append((partial(torch.cuda.set_stream, self.streams[lane]), 1))
                current = lane
            steps.append((self.action(work, step, self.streams[lane], slots), period(step)))
        if current != "main":
            steps.append((partial(torch.cuda.set_stream, self.streams["main"]), 1))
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
