"""Starts collbench and its peers on this host's GPUs, within the deadline of the current check."""

import time
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from .. import process
from ..collbench import Report, read
from ..process import Command, Environment, Process

# Ranks that NCCL takes to be on separate hosts may share a GPU, talking over loopback.
OVER_LOOPBACK = {
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_NET": "Socket",
    "NCCL_IB_DISABLE": "1",
    "NCCL_P2P_DISABLE": "1",
    "NCCL_SHM_DISABLE": "1",
    "NCCL_NVLS_ENABLE": "0",
    "NCCL_MNNVL_ENABLE": "0",
}


@dataclass
class Host:
    binary: str
    folder: Path
    deadline: float
    gpus: int = 0

    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def ask(self, *command: str) -> tuple[bool, str]:
        """Whether a command succeeds, and the last line of its answer or of its complaint."""
        with process.start(command, limit_s=self.seconds_left()) as asked:
            succeeded = asked.wait() == 0
            printed = asked.stdout().strip() if succeeded else asked.printed()
            return succeeded, printed.rpartition("\n")[2]

    def start_ranks(self, command: Command, ranks: int) -> AbstractContextManager[list[Process]]:
        """One process per rank, as torchrun would start them."""

        def sharing(rank: int) -> Environment:
            return {**OVER_LOOPBACK, "NCCL_HOSTID": f"gpu-check-{rank}"} if ranks > self.gpus else {}

        return process.start_all(process.as_ranks(command, ranks, sharing), self.seconds_left())

    def run_ranks(self, command: Command, ranks: int) -> None:
        with self.start_ranks(command, ranks) as processes:
            for each in processes:
                each.expect(0)

    def new_file(self) -> Path:
        return self.folder / f"{time.time_ns()}.json"

    def command(self, flags: str, report: Path) -> list[str]:
        return [self.binary, *flags.split(), "--timeout", "30s", "--json", str(report)]

    def measure(self, flags: str, ranks: int, by_launcher: bool = False) -> Report:
        """`by_launcher` leaves it to collbench to start even ranks that share a GPU, as MPI needs."""
        path = self.new_file()
        if ranks > self.gpus and not by_launcher:
            self.run_ranks(self.command(flags, path), ranks)
        else:
            process.output(self.command(f"{flags} --ranks {ranks}", path), limit_s=self.seconds_left())
        return read(path)
