"""Network namespaces that behave as hosts, from scripts/peers/test-hosts."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from . import SCRIPTS
from .process import Command, output, require_root

TEST_HOSTS = SCRIPTS / "peers/test-hosts"


@dataclass(frozen=True)
class Hosts:
    network: str
    count: int

    def name(self, index: int) -> str:
        return f"{self.network}-{index}"

    def address(self, index: int) -> str:
        return f"10.77.0.{index + 1}"

    def on(self, index: int, command: Command) -> Command:
        return [TEST_HOSTS, "on", self.name(index), *command]

    def as_nodes(self, command: Command, master: str | None = None) -> list[Command]:
        """A collbench command for each host, which together run one rank on each."""
        job = ["--ranks", "1", "--nodes", str(self.count), "--master-ip", master or self.address(0)]
        return [self.on(index, [*command, *job, "--node-rank", str(index)]) for index in range(self.count)]

    def limit_both_ways(self, rate: str, bucket_bytes: int) -> None:
        """Limits what each host sends and what it receives."""
        bucket = ["root", "tbf", "rate", rate, "burst", str(bucket_bytes), "latency", "500ms"]
        for index in range(self.count):
            for namespace, device in [(self.name(index), "eth0"), (f"{self.network}-switch", f"port{index}")]:
                output(["tc", "-n", namespace, "qdisc", "replace", "dev", device, *bucket])

    @contextmanager
    def mpirun(self, library: str = "openmpi") -> Iterator[Command]:
        """The start of a command that launches on these hosts, over TCP. It lacks only `-n`.

        The library is openmpi, openmpi5, mpich (version 5) or intel.
        """
        peers = Path(os.environ["COLLBENCH_PEERS"])
        with tempfile.TemporaryDirectory() as folder:
            shell = Path(folder, "ssh")
            # Each host of a real cluster has its own /tmp.
            shell.write_text(f'#!/bin/sh\nTMPDIR=$(mktemp -d -p {folder}) exec "{TEST_HOSTS}" ssh "$@"\n')
            shell.chmod(0o755)
            names = ",".join(map(self.name, range(self.count)))
            open_mpi = (
                f"--bind-to none --mca btl self,tcp --mca pml ob1 --mca mpi_yield_when_idle 1 -H {names}"
            )
            hydra = f"-launcher ssh -launcher-exec {shell} -hosts {names} -ppn 1"
            # The hosts share the CPUs, so each library is told to give way while it waits.
            mpich = "UCX_TLS=self,tcp FI_PROVIDER=tcp MPIR_CVAR_ENABLE_HEAVY_YIELD=1"
            intel = "I_MPI_FABRICS=ofi FI_PROVIDER=tcp I_MPI_PIN=0 I_MPI_WAIT_MODE=1"
            commands = {
                "openmpi": f"mpirun.openmpi --mca plm_rsh_agent {shell} {open_mpi}",
                "openmpi5": f"{peers}/openmpi5/bin/mpirun --prtemca plm_ssh_agent {shell} {open_mpi}",
                "mpich": f"env {mpich} {peers}/mpich5/bin/mpiexec {hydra}",
                "intel": f"env {intel} {peers}/intel-mpi/bin/mpiexec.hydra {hydra}",
            }
            yield self.on(0, commands[library].split())

    def sent_bytes(self) -> list[int]:
        """What each host has sent so far."""
        counter = ["cat", "/sys/class/net/eth0/statistics/tx_bytes"]
        return [int(output(self.on(index, counter))) for index in range(self.count)]

    def cut(self, *indices: int) -> None:
        """Drops all of one host's packets, or those between two hosts."""
        output([TEST_HOSTS, "cut", *map(self.name, indices)])


@contextmanager
def hosts(prefix: str, count: int, rate: str | None = None) -> Iterator[Hosts]:
    """`rate`, as in 200mbit, limits what each host sends."""
    require_root()
    network = f"{prefix}{os.getpid()}"
    try:
        output([TEST_HOSTS, "up", network, str(count), *([rate] if rate else [])])
        yield Hosts(network, count)
    finally:
        output([TEST_HOSTS, "down", network])
