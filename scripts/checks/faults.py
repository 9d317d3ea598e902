"""Kills, freezes, withholds and cuts off ranks, and checks how each job ends.

Needs root, the peers from scripts/peers/install, and an otherwise idle machine.
"""

import argparse
import collections
import contextlib
import itertools
import os
import random
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from . import REPOSITORY, Failed, require
from .collbench import Report, executable, read
from .hosts import hosts
from .process import Command, as_ranks, require_root, wait_for

FAULTS = ["kill", "freeze", "absent", "cut-host", "cut-pair"]
BACKENDS = ["gloo", "tcp", "shm", "mpi", "ucc", "torch-gloo", "xla"]
WORKER_BACKENDS = ["torch-gloo", "xla"]
PHASES = ["rendezvous", "connect", "prepare", "validate", "warmup", "measure", "shutdown"]
RANKS = 3
KILL_NOTICED_S = 2.0
BEYOND_TIMEOUT_S = 3.0
PATIENCE_S = 90.0

# Flags that make each phase last. The report's checkpoints show when it is near; the phase in which
# a fault really fell is counted from the last report.
WORKLOADS = {
    "prepare": "--size 64,64M,65M,66M --iters 1 --warmup 0",
    "validate": "--size 64,64M,65M,66M --iters 1 --warmup 0",
    "warmup": "--size 64 --warmup 100000000",
    "shutdown": "--size 64 --iters 10",
}
LONG_WORKLOAD = "-b 64 -e 1M --duration 300ms"
MODEL = shlex.quote(str(REPOSITORY / "bench-configs/models/llama-405b.json"))
# The other commands, each with its backend and with flags that keep it measuring until it is struck.
COMMANDS = {
    "auto": ("shm", "--collective all -b 64 -e 16M --iters auto --budget 500ms --precision 0.01%"),
    "stream": ("tcp", "--collective stream --size 64K --duration 1m"),
    "plug-in": (f"python:{REPOSITORY}/examples/plugins/ring.py", f"--collective all_reduce {LONG_WORKLOAD}"),
    "replay": ("gloo", "replay dlrm --duration 1m"),
    "model": (
        "tcp",
        f"replay --model {MODEL} --pp 3 --layers 3 --phase decode --no-matmuls --duration 1m",
    ),
    "diagnose": ("tcp", "diagnose --duration 1m"),
    "series": ("tcp", "--collective all_reduce --size 64 --duration 1s --vary placement=in,out"),
    "tune": (
        "tcp",
        "tune --collective all_reduce --size 64 --duration 1s --vary CANDIDATE=1 --time-limit 2s",
    ),
}
# These start several launches and go on after one fails, which may take this much longer.
GOES_ON_S = {"series": 2.0, "tune": 4.0}


@dataclass(frozen=True)
class Trial:
    fault: str
    phase: str
    backend: str
    launcher: str  # self, env, hosts, or an mpirun
    victim: int
    delay_s: float
    command: str = "run"

    @property
    def timeout_s(self) -> int:
        """Python workers are silent while they import their framework."""
        return 10 if self.backend in WORKER_BACKENDS or self.command == "plug-in" else 2


def draw(rng: random.Random, fault: str, phase: str, backend: str) -> Trial:
    victim = rng.randrange(RANKS)
    if fault.startswith("cut"):
        launcher, phase, backend = "hosts", "measure", rng.choice(["gloo", "tcp"])
    elif fault == "absent":
        launcher, phase, backend = "env", "rendezvous", "gloo"
    elif backend != "mpi":
        launcher = rng.choice(["self", "env"])
    elif phase == "rendezvous":
        launcher, backend = "self", "gloo"
    else:
        launcher = rng.choice(["self", "mpirun.openmpi", "mpiexec.mpich"])
    longest = {"prepare": 0.03, "validate": 0.3, "warmup": 0.5, "measure": 0.3}.get(phase, 0.0)
    return Trial(fault, phase, backend, launcher, victim, rng.uniform(0, longest))


def draw_command(rng: random.Random, fault: str, command: str) -> Trial:
    launcher = "self" if command in GOES_ON_S else rng.choice(["self", "env"])
    backend, victim = COMMANDS[command][0], rng.randrange(RANKS)
    return Trial(fault, "measure", backend, launcher, victim, rng.uniform(0.2, 0.5), command)


def plan(seed: int, runs: int, short: bool) -> list[Trial]:
    rng = random.Random(seed)
    if short:
        kinds = [("kill", phase, backend) for phase, backend in zip(PHASES[1:], BACKENDS, strict=False)]
        kinds += [("kill", "rendezvous", "gloo"), ("freeze", "measure", "mpi"), ("freeze", "warmup", "shm")]
        kinds += [("absent", "", ""), ("cut-host", "", ""), ("cut-pair", "", "")]
    else:
        kinds = list(itertools.product(["kill", "freeze"], PHASES, BACKENDS))
        kinds += [(fault, "", "") for fault in ["absent", "cut-host", "cut-pair"] for _ in range(4)]
        rng.shuffle(kinds)
        kinds = list(itertools.islice(itertools.cycle(kinds), runs))
    trials = [draw(rng, *kind) for kind in kinds]
    others = [] if short else list(itertools.product(["kill", "freeze"], COMMANDS)) * (runs // 60)
    return trials + [draw_command(rng, *kind) for kind in others]


class Blame(Enum):
    """Where a run was seen to blame the right rank or link."""

    REPORT = "right in the report"
    LOG = "right in the log"
    # Under mpirun a fault may go unrecorded, and one that falls after the end has nobody to blame.
    UNCHECKED = "not checked"


class Job:
    """The processes of one trial. All carry its folder in TMPDIR, which is how strays are found."""

    def __init__(self, binary: str, trial: Trial, folder: Path) -> None:
        self.trial, self.folder = trial, folder
        self.cleanup = contextlib.ExitStack()
        self.processes: dict[int, subprocess.Popen[bytes]] = {}
        self.earlier_segments = set(os.listdir("/dev/shm"))
        (folder / "tmp").mkdir()
        flags = f"--collective all_reduce {WORKLOADS.get(trial.phase, LONG_WORKLOAD)}"
        command = [binary, *shlex.split(flags if trial.command == "run" else COMMANDS[trial.command][1])]
        command += ["--backend", trial.backend, "--timeout", f"{trial.timeout_s}s"]
        saving = {"series": ["--json", f"{folder}/launches/"], "tune": ["--out", str(folder)]}
        command += saving.get(trial.command, ["--json", str(folder / "report.json")])
        if trial.launcher == "self":
            self.start(0, [*command, "--ranks", str(RANKS)])
        elif trial.launcher == "env":
            # One rank is held back to keep a job in its rendezvous.
            withheld = trial.victim if trial.fault == "absent" else 2 if trial.victim == 1 else 1
            self.commands = as_ranks(command, RANKS)
            for rank in range(RANKS):
                if trial.phase != "rendezvous" or rank != withheld:
                    self.start(rank, self.commands[rank])
        elif trial.launcher == "hosts":
            self.hosts = self.cleanup.enter_context(hosts("faults", RANKS))
            for rank, node in enumerate(self.hosts.as_nodes(command, master=self.hosts.name(0))):
                self.start(rank, node)
        else:
            self.start(0, [trial.launcher, "-n", str(RANKS), *command])

    def start(self, index: int, command: Command) -> None:
        environment = os.environ | {"TMPDIR": str(self.folder / "tmp")}
        with open(self.folder / "log", "ab") as log:
            self.processes[index] = subprocess.Popen(
                command, env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=log
            )

    def report(self) -> Report:
        """Of several launches, the first that has a fault."""
        if self.trial.command in GOES_ON_S:
            launches = map(read, sorted(self.folder.glob("launches/*.json")))
            return next((launch for launch in launches if launch["fault"]), {})
        path = self.folder / "report.json"
        return read(path) if path.exists() else {}

    def log(self) -> str:
        return (self.folder / "log").read_text(errors="replace")

    def live_pids(self) -> list[int]:
        marker = f"TMPDIR={self.folder}/".encode()
        found = []
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if marker in (entry / "environ").read_bytes():
                    found.append(int(entry.name))
        return found

    def close(self) -> None:
        for pid in self.live_pids():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for process in self.processes.values():
            process.wait()
        self.cleanup.close()


def children(pid: int) -> list[int]:
    with contextlib.suppress(OSError):
        lists = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")]
        return sorted(map(int, " ".join(lists).split()))
    return []


def ranks_below(pid: int) -> list[int]:
    """The ranks of the launch that a series has under way, in the order in which they were started."""
    below = children(pid)
    return below if len(below) == RANKS else next(filter(None, map(ranks_below, below)), [])


def reach_phase(job: Job) -> int:
    """Waits for the trial's phase, and returns the victim's process id."""
    trial, first = job.trial, next(iter(job.processes.values()))
    if trial.phase == "rendezvous" and trial.launcher == "self":
        wait_for(lambda: len(children(first.pid)) > trial.victim, PATIENCE_S, 0)
        pid = children(first.pid)[trial.victim]
        wait_for(lambda: b"COLLBENCH_INTERNAL" in Path(f"/proc/{pid}/environ").read_bytes(), PATIENCE_S, 0)
        return pid
    if trial.phase == "rendezvous":
        time.sleep(0.3)
        return job.processes[trial.victim].pid
    if trial.command in GOES_ON_S:
        require(wait_for(lambda: ranks_below(first.pid), PATIENCE_S), "the series started no launch")
        if trial.command == "tune":
            # Its first launch only finds the library.
            survey = ranks_below(first.pid)
            has_next = wait_for(lambda: ranks_below(first.pid) not in ([], survey), PATIENCE_S)
            require(has_next, "tune started no second launch")
        pid = ranks_below(first.pid)[trial.victim]
        time.sleep(trial.delay_s)
        return pid
    sign = {"connect": "ranks", "warmup": "backends"}.get(trial.phase, "results")
    sign = sign if trial.command in ["run", "plug-in"] else "backends"
    wait_for(lambda: job.report().get(sign) or first.poll() is not None, PATIENCE_S, 0.0005)
    require(job.report().get(sign), "the job did not reach the phase")
    time.sleep(trial.delay_s)
    return int(job.report()["ranks"][trial.victim]["pid"])


def strike(job: Job) -> tuple[Report, list[str]]:
    """Returns the report from before the fault, and the hosts that were cut off."""
    trial = job.trial
    if trial.fault == "absent":
        return {}, []
    pid = reach_phase(job)
    before = job.report()
    if trial.fault.startswith("cut"):
        ends = [trial.victim, (trial.victim + 1) % RANKS][: 2 if trial.fault == "cut-pair" else 1]
        job.hosts.cut(*ends)
        return before, [job.hosts.name(rank) for rank in ends]
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL if trial.fault == "kill" else signal.SIGSTOP)
    if trial.launcher == "env" and trial.fault == "freeze":
        for rank in set(range(RANKS)) - set(job.processes):
            job.start(rank, job.commands[rank])
    return before, []


def check(job: Job) -> tuple[str, Blame]:
    """Fails unless the job ended as it must. Returns the phase in which the fault fell."""
    trial = job.trial
    before, cut_hosts = strike(job)
    struck = time.monotonic()
    # With no launcher over them, ranks can only end themselves.
    survivors = [
        each for rank, each in job.processes.items() if trial.launcher != "env" or rank != trial.victim
    ]
    wait_for(lambda: all(each.poll() is not None for each in survivors), PATIENCE_S)
    took_s = time.monotonic() - struck
    report, codes = job.report(), {each.returncode for each in survivors}
    too_late = trial.phase == "shutdown" and report.get("status") == "complete"
    under_mpirun = trial.launcher.startswith("mpi")
    if too_late and trial.fault == "freeze" and under_mpirun:
        return "after the end", Blame.UNCHECKED
    limit_s = KILL_NOTICED_S if trial.fault == "kill" else trial.timeout_s + BEYOND_TIMEOUT_S
    # Open MPI waits a second between the signals with which it ends a job, and sends three.
    limit_s += 2 if trial.launcher == "mpirun.openmpi" else 0
    limit_s += GOES_ON_S.get(trial.command, 0)
    require(took_s <= limit_s, f"took {took_s:.1f} s; the limit is {limit_s} s")
    finished = before.get("results", [])
    require(report.get("results", [])[: len(finished)] == finished, "a finished case was lost")
    if trial.launcher != "env" or trial.fault != "freeze":
        require(wait_for(lambda: not job.live_pids(), 2, 0.05), f"processes remain: {job.live_pids()}")
        if not under_mpirun:
            require(not os.listdir(job.folder / "tmp"), f"files remain: {os.listdir(job.folder / 'tmp')}")
            left = set(os.listdir("/dev/shm")) - job.earlier_segments
            require(not left, f"shared memory remains: {left}")
    if too_late:
        return "after the end", Blame.UNCHECKED
    # `tune` may exclude the candidate that it lost, and still come to an answer.
    expected = {0, 3} if trial.command == "tune" else {3}
    require(0 not in codes if under_mpirun else codes <= expected, f"exit codes {codes}")
    return check_blame(job, report.get("fault"), cut_hosts)


def check_blame(job: Job, fault: Report | None, cut_hosts: list[str]) -> tuple[str, Blame]:
    trial = job.trial
    if not fault:
        # Only an external launcher leaves nobody to record the fault.
        if trial.launcher.startswith("mpi"):
            return "not recorded", Blame.UNCHECKED
        require(trial.launcher == "env" and trial.victim == 0, "no fault was recorded")
        require("rank 0" in job.log(), "rank 0 was not named")
        return "not recorded", Blame.LOG
    if cut_hosts:
        require(fault["rank"] is None, f"a healthy rank was blamed: {fault}")
        named = all(words in fault["cause"] for words in ["link between", *cut_hosts])
        require(named, f"the cut link was not named: {fault}")
    else:
        require(fault["rank"] == trial.victim, f"the wrong rank was blamed: {fault}")
    return str(fault["phase"]), Blame.REPORT


def isolate_shared_memory() -> None:
    """Starts again with an empty /dev/shm, so that whatever appears there is a job's."""
    if "FAULT_CHECK_ISOLATED" not in os.environ:
        os.environ["FAULT_CHECK_ISOLATED"] = "1"
        script = 'mount -t tmpfs tmpfs /dev/shm && exec "$@"'
        os.execvp("unshare", ["unshare", "--mount", "sh", "-c", script, "sh", *sys.orig_argv])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=executable)
    parser.add_argument("--runs", type=int, default=200, help="of `run`; the other commands add a quarter")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--short", action="store_true", help="a dozen runs, with every kind of fault")
    parser.add_argument("--only", type=int, nargs="+", metavar="N", help="repeat these numbered runs")
    for name, choices in [
        ("--fault", FAULTS),
        ("--phase", PHASES),
        ("--backend", BACKENDS),
        ("--command", ["run", *COMMANDS]),
    ]:
        parser.add_argument(name, nargs="+", choices=choices, help="keep only these runs")
    options = parser.parse_args()
    filters = {name: getattr(options, name) for name in ["fault", "phase", "backend", "command"]}
    trials = [
        (number, trial)
        for number, trial in enumerate(plan(options.seed, options.runs, options.short))
        if not options.only or number in options.only
        if all(getattr(trial, name) in kept for name, kept in filters.items() if kept)
    ]
    require(trials, "none of the planned runs is of that kind")
    require_root()
    isolate_shared_memory()
    endings: collections.Counter[str] = collections.Counter()
    blames: collections.Counter[Blame] = collections.Counter()
    for number, trial in trials:
        with tempfile.TemporaryDirectory() as folder:
            job = Job(options.binary, trial, Path(folder))
            try:
                ending, blame = check(job)
                blames[blame] += 1
                details = "" if blame is Blame.REPORT else f"; blame {blame.value}"
            except Failed as failure:
                ending, details = "FAILED", f": {failure}\n{job.log()}"
            finally:
                job.close()
        endings[ending] += 1
        subject = trial.backend if trial.command == "run" else trial.command
        what = f"{trial.fault} rank {trial.victim}, {subject}, {trial.launcher}, aimed at {trial.phase}"
        print(f"{number:3} {what}: {ending}{details}", flush=True)
    print(f"{endings.total()} runs:", ", ".join(f"{count} {name}" for name, count in sorted(endings.items())))
    print("Blame:", ", ".join(f"{blames[blame]} {blame.value}" for blame in Blame))
    missed = [phase for phase in PHASES if not endings[phase]] if endings.total() >= 200 else []
    if missed:
        print("no fault fell in:", ", ".join(missed))
    return 1 if endings["FAILED"] or missed else 0
