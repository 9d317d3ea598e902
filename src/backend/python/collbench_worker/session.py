"""One method for each request in protocol.rs."""

import gc
import socket

import numpy as np

from .interface import Algorithm, Case, Counters, Framework, Joined, Matmul, Meeting, Spot, Work
from .program import Program, SerialisedProgram


class Session:
    def __init__(self, framework: Framework) -> None:
        self.framework = framework
        self.work = Work(framework, Counters())
        self.reserved: socket.socket | None = None

    def progress(self) -> tuple[int, int]:
        return self.work.counters.steps, self.work.counters.calls

    def reserve_port(self, address: str) -> int:
        self.reserved = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
        self.reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.reserved.bind((address, 0))
        return int(self.reserved.getsockname()[1])

    def join(self, meeting: Meeting) -> Joined:
        return self.framework.join(meeting, self.reserved)

    def free_device_bytes(self) -> int | None:
        return self.framework.free_device_bytes()

    def prepare(self, case: Case, payload: bytes) -> tuple[Algorithm, str | None]:
        operation = self.framework.prepare(case, np.frombuffer(payload, np.uint8))
        self.work.operations.append(operation)
        return {"name": operation.algorithm, "composed": operation.composed}, operation.wire_dtype

    def prepare_matmul(self, shape: Matmul) -> int:
        self.work.matmuls.append(self.framework.prepare_matmul(shape))
        return len(self.work.matmuls) - 1

    def write(self, operation: int, start: int, payload: bytes) -> None:
        self.work.operations[operation].write(start, np.frombuffer(payload, np.uint8))

    def read(self, operation: int, start: int, length: int) -> bytes:
        return self.work.operations[operation].read(start, length).tobytes()

    def repeat(self, operation: int, start: int, length: int, period: int) -> bool:
        return self.work.operations[operation].repeat(start, length, period)

    def repeats(self, operation: int, start: int, length: int, period: int) -> bool:
        return self.work.operations[operation].repeats(start, length, period)

    def execute(self, program: SerialisedProgram, passes: int, spots: list[Spot]) -> list[int]:
        """Returns the marks of every pass, and then what the spots held after every pass."""
        self.work.watch(spots)
        for operation in self.work.operations:
            operation.settle()
        gc.disable()
        try:
            return self.framework.play(self.work, Program(program), passes) + self.work.found
        finally:
            gc.enable()

    def take_warnings(self) -> list[str]:
        return self.framework.take_warnings()

    def release(self) -> None:
        self.work.operations.clear()
        self.work.matmuls.clear()
        gc.collect()

    def close(self) -> None:
        self.framework.close()
