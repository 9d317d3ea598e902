"""Starts collbench and its peers on this host's GPUs, within the deadline of the current check."""

import os
import re
import shlex
import sys
import time
from collections.abc import Collection
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from .. import process, require
from ..collbench import Report, read
from ..process import Command, Environment, Process

PYTHON = os.environ.get("COLLBENCH_PYTHON") or sys.executable
PEERS = Path(__file__).parents[1] / "peers"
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


class NotAvailable(Exception):
    """This host lacks what a check needs."""


@dataclass
class Host:
    binary: str
    folder: Path
    deadline: float
    gpus: int = 0
    # The check under way, which gives its name to the files that it saves.
    check: str = ""
    files: int = 0

    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def ask(self, *command: str) -> tuple[bool, str]:
        """Whether a command succeeds, and the last line of its answer or of its complaint."""
        with process.start(command, limit_s=self.seconds_left()) as asked:
            succeeded = asked.wait() == 0
            printed = asked.stdout().strip() if succeeded else asked.printed()
            return succeeded, printed.rpartition("\n")[2]

    def start_ranks(
        self, command: Command, ranks: int, variables: Environment | None = None
    ) -> AbstractContextManager[list[Process]]:
        """One process per rank, as torchrun would start them."""

        def sharing(rank: int) -> Environment:
            own = {**OVER_LOOPBACK, "NCCL_HOSTID": f"gpu-check-{rank}"} if ranks > self.gpus else {}
            return {**own, **(variables or {})}

        return process.start_all(process.as_ranks(command, ranks, sharing), self.seconds_left())

    def series_flags(self) -> list[str]:
        """The flags with which a series or `tune` starts a rank on each GPU, or two on the only one."""
        if self.gpus > 1:
            return ["--ranks", str(self.gpus)]
        ranks = process.as_ranks([], 2, lambda rank: {**OVER_LOOPBACK, "NCCL_HOSTID": f"gpu-check-{rank}"})
        script = "".join(f'{shlex.join(map(str, rank))} "$@" & ' for rank in ranks) + "wait"
        return ["--via", shlex.join(["sh", "-c", script, "sh"])]

    def run_ranks(
        self,
        command: Command,
        ranks: int,
        variables: Environment | None = None,
        codes: Collection[int] = (0,),
    ) -> str:
        """Returns rank 0's standard output."""
        with self.start_ranks(command, ranks, variables) as processes:
            for each in processes:
                each.expect(*codes)
            return processes[0].stdout()

    def new_file(self, suffix: str = ".json") -> Path:
        self.files += 1
        name = re.sub(r"\W+", "-", self.check)
        return self.folder / f"{self.files:02}-{name}{suffix}"

    def command(self, flags: str, report: Path) -> list[str]:
        return [self.binary, *shlex.split(flags), "--json", str(report)]

    def measure(
        self,
        flags: str,
        ranks: int,
        by_launcher: bool = False,
        variables: Environment | None = None,
        codes: Collection[int] = (0,),
    ) -> Report:
        """`by_launcher` leaves it to collbench to start even ranks that share a GPU, as MPI needs."""
        path = self.new_file()
        if ranks > self.gpus and not by_launcher:
            self.run_ranks(self.command(flags, path), ranks, variables, codes)
        else:
            process.output(
                self.command(f"{flags} --ranks {ranks}", path), variables, self.seconds_left(), codes
            )
        return read(path)


def require_validated(report: Report) -> int:
    """Returns the number of cases that have data, which a barrier has not."""
    results = [result for result in report["results"] if result["collective"] != "barrier"]
    validated = report["status"] == "complete" and results and all(each["validated"] for each in results)
    require(validated, "the report is incomplete, or a result was not validated")
    return len(results)


def require_python(host: Host, what: str, script: str) -> None:
    if not host.ask(PYTHON, "-c", script)[0]:
        raise NotAvailable(f"{PYTHON} has no {what}; set COLLBENCH_PYTHON")


def require_torch(host: Host) -> None:
    script = "import torch; assert torch.cuda.is_available() and torch.distributed.is_nccl_available()"
    require_python(host, "PyTorch with CUDA and NCCL", script)
