"""Starts programs, always under a deadline, and leaves no process behind."""

import os
import shlex
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from . import Failed, require

Command = Sequence[str | Path]
# Variables to set, beyond those of this process.
Environment = Mapping[str, str]

LIMIT_S = 600.0


@dataclass
class Process:
    command: Command
    child: "subprocess.Popen[bytes]"
    out: IO[bytes]
    err: IO[bytes]
    deadline: float

    def stdout(self) -> str:
        return _text(self.out)

    def printed(self) -> str:
        """Standard output and then standard error, so far."""
        return (_text(self.out) + _text(self.err)).strip()

    def wait(self) -> int:
        # `Popen.wait` polls when it has a timeout, which would add up to 50 ms to a timed launch.
        waiter = threading.Thread(target=self.child.wait, daemon=True)
        waiter.start()
        waiter.join(max(0.01, self.deadline - time.monotonic()))
        if self.child.returncode is None:
            raise self._failure("ran out of time")
        return self.child.returncode

    def expect(self, *codes: int) -> None:
        if self.wait() not in codes:
            raise self._failure(f"exit code {self.child.returncode}, not {' or '.join(map(str, codes))}")

    def _failure(self, what: str) -> Failed:
        complaint = _text(self.err).strip() or self.stdout()
        return Failed(f"{what}: {shlex.join(map(str, self.command))}\n{complaint[-2000:]}")


def _text(file: IO[bytes]) -> str:
    return os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0).decode(errors="replace")


@contextmanager
def start(
    command: Command, environment: Environment | None = None, limit_s: float = LIMIT_S
) -> Iterator[Process]:
    """Leaving the block kills the program's whole process group."""
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        try:
            child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                env={**os.environ, **(environment or {})},
                start_new_session=True,
            )
        except OSError as error:
            raise Failed(f"cannot start {command[0]}: {error.strerror}") from None
        try:
            yield Process(command, child, out, err, time.monotonic() + limit_s)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):
                child.wait(1)


def output(
    command: Command,
    environment: Environment | None = None,
    limit_s: float = LIMIT_S,
    codes: Collection[int] = (0,),
) -> str:
    """The standard output of a program that must end with one of `codes`."""
    with start(command, environment, limit_s) as process:
        process.expect(*codes)
        return process.stdout()


@contextmanager
def start_all(commands: Sequence[Command], limit_s: float = LIMIT_S) -> Iterator[list[Process]]:
    with ExitStack() as stack:
        yield [stack.enter_context(start(command, limit_s=limit_s)) for command in commands]


def as_ranks(
    command: Command, ranks: int, environment: Callable[[int], Environment] = lambda rank: {}
) -> list[Command]:
    """A command for each rank on this host, with the variables that torchrun would set."""
    job = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    job |= dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE"], str(ranks))

    def of(rank: int) -> Command:
        variables = {**job, **environment(rank), "RANK": rank, "LOCAL_RANK": rank}
        return ["env", *(f"{name}={value}" for name, value in variables.items()), *command]

    return [of(rank) for rank in range(ranks)]


def cost(command: Command) -> tuple[float, int]:
    """The seconds that a command takes, and the peak resident bytes of its largest process."""
    # A child of this process would inherit its peak, so GNU time, which is small, stands between.
    with tempfile.NamedTemporaryFile("r") as peak:
        output(["/usr/bin/time", "-f", "%e %M", "-o", peak.name, *command])
        seconds, kibibytes = Path(peak.name).read_text().split()
    return float(seconds), int(kibibytes) * 1024


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def wait_for(condition: Callable[[], object], limit_s: float, pause_s: float = 0.002) -> bool:
    """Whether the condition came true in time."""
    deadline = time.monotonic() + limit_s
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(pause_s)
    return True


def require_root() -> None:
    require(os.geteuid() == 0, "this makes namespaces, which needs root")
