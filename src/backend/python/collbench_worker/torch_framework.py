"""torch.distributed: Gloo on the CPU, NCCL on CUDA."""

import socket
from datetime import timedelta
from functools import partial
from typing import Any

import torch
import torch.distributed as dist

from . import torch_devices
from .interface import (
    LIBRARY_TIMEOUT_SECONDS,
    Action,
    Batches,
    Bytes,
    Case,
    Framework,
    Joined,
    Matmul,
    Meeting,
    Operation,
    Work,
    require_matmul_type,
)
from .player import play_on_host
from .program import Program
from .torch_calls import Functions, TorchOperation, Transfer, in_turn
from .torch_streams import StreamPlayer

TIMEOUT = timedelta(seconds=LIBRARY_TIMEOUT_SECONDS)
RELEASE = tuple(int(number) for number in torch.__version__.split(".")[:2])


class Torch(Framework):
    def __init__(self, device: str, backend: str | None = None) -> None:
        version = f"PyTorch {torch.__version__}"
        self.backend = backend or torch_devices.usual_backend(device)
        name = self.backend.rpartition(":")[2]
        if not (dist.is_available() and dist.is_backend_available(name)):
            raise RuntimeError(f"{version} was built without {name}; install a build that has it")
        if not torch_devices.is_usable(device):
            raise RuntimeError(f"{version} finds no usable GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES")
        torch.set_num_threads(1)
        self.device = torch.device(device)
        self.library = torch_devices.library_name(name)
        self.functions = Functions()
        self.functions.is_gloo = name == "gloo"
        self.uses_events = device == "cuda"
        self.accelerator: torch_devices.Accelerator | None = None
        self.streams: StreamPlayer | None = None
        self.align: Action = dist.barrier
        self.groups: dict[str, dist.ProcessGroup] = {}

    def join(self, meeting: Meeting, reserved: socket.socket | None) -> Joined:
        kind = self.device.type
        if kind != "cpu":
            self.accelerator = torch_devices.Accelerator(kind, meeting["local_rank"])
            self.device = self.accelerator.device
        if self.uses_events:
            self.streams = StreamPlayer()
        if reserved:
            reserved.listen(socket.SOMAXCONN)
        # Up to 2.7 the default store, on libuv, cannot take a listening socket. Nor can the previews of 2.8.
        store_options: dict[str, Any] = {"use_libuv": False} if (2, 4) <= RELEASE < (2, 9) else {}
        store = dist.TCPStore(
            meeting["leader_address"],
            meeting["leader_port"],
            meeting["world_size"],
            is_master=reserved is not None,
            timeout=TIMEOUT,
            # Left to itself, the store listens on every interface.
            master_listen_fd=reserved.detach() if reserved else None,
            **store_options,
        )
        group_options: dict[str, Any] = {"device_id": self.device} if self.backend == "nccl" else {}
        dist.init_process_group(
            self.backend,
            store=store,
            rank=meeting["rank"],
            world_size=meeting["world_size"],
            timeout=TIMEOUT,
            **group_options,
        )
        # PyTorch's MPI backend ignores the rank and size that it is given.
        if (dist.get_rank(), dist.get_world_size()) != (meeting["rank"], meeting["world_size"]):
            raise RuntimeError(
                f"{self.backend} made this rank {dist.get_rank()} of {dist.get_world_size()}, not "
                f"{meeting['rank']} of {meeting['world_size']}; start collbench with its launcher"
            )
        self.connect(None)
        if self.streams:
            # `dist.barrier` would wait on the host, and leave the next mark to land on an idle stream.
            self.align = (
                self.barrier_of_messages(meeting["barrier"])
                if self.backend == "nccl"
                else partial(dist.all_reduce, torch.zeros(1, device=self.device))
            )
            self.align()
        return {
            "details": {"platform": torch_devices.platform(kind), "transport": self.library},
            "device": torch_devices.reported_name(kind),
            "gpu": self.accelerator.describe() if self.accelerator else None,
            "limits": {},
        }

    def barrier_of_messages(self, rounds: list[list[list[int]]]) -> Action:
        """An all_reduce would release the root of its tree well before the leaves."""
        world = self.group([[]], 0)

        def transfers(function: str, peers: list[int]) -> list[Transfer]:
            return [Transfer(function, torch.zeros(1, device=self.device), peer, world) for peer in peers]

        together = self.functions.together
        return in_turn([together(transfers("recv", of) + transfers("send", to)) for to, of in rounds])

    def connect(self, group: dist.ProcessGroup | None) -> None:
        """NCCL connects a group on its first call, which needs every member."""
        dist.barrier(group)

    def group(self, groups: list[list[int]], stream: int) -> dist.ProcessGroup:
        if len(groups) == 1 and stream == 0:
            assert dist.group.WORLD is not None
            return dist.group.WORLD
        key = repr((groups, stream))
        if key not in self.groups:
            self.groups[key], _ = dist.new_subgroups_by_enumeration(groups, timeout=TIMEOUT)
            self.connect(self.groups[key])
        return self.groups[key]

    def prepare(self, case: Case, tile: Bytes) -> Operation:
        group = self.group(case["groups"], case["stream"])
        return TorchOperation(case, tile, group, self.device, self.functions)

    def prepare_matmul(self, shape: Matmul) -> Batches:
        if torch_devices.reported_name(self.device.type) == "cuda":
            require_matmul_type(shape, torch.cuda.get_device_capability(self.device)[0])
        elif shape["dtype"] == "tf32" and self.device.type != "cuda":
            raise RuntimeError(f"{self.device.type} has no tf32 matmuls; use float32 or bfloat16")
        tf32 = shape["dtype"] == "tf32"
        dtype = torch.float32 if tf32 else getattr(torch, shape["dtype"])
        left, right, product = (
            torch.rand(size, dtype=dtype, device=self.device)
            for size in [(shape["m"], shape["k"]), (shape["k"], shape["n"]), (shape["m"], shape["n"])]
        )
        precision = "high" if tf32 else "highest"

        def multiply(count: int) -> None:
            # The setting is global, and matmuls of both precisions may be prepared at once.
            torch.set_float32_matmul_precision(precision)
            for _ in range(count):
                torch.mm(left, right, out=product)

        multiply(1)
        return Batches(multiply, 1)

    def barrier(self) -> None:
        self.align()

    def free_device_bytes(self) -> int | None:
        return self.accelerator.free_bytes() if self.accelerator else None

    def play(self, work: Work, program: Program, passes: int) -> list[int]:
        return (self.streams.play if self.streams else play_on_host)(work, program, passes)

    def take_warnings(self) -> list[str]:
        return self.streams.take_warnings() if self.streams else []

    def close(self) -> None:
        self.connect(None)
        dist.destroy_process_group()


load = Torch
