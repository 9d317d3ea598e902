"""torch.distributed: Gloo on the CPU, NCCL on CUDA."""

import socket
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from .interface import (
    LIBRARY_TIMEOUT_SECONDS,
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
from .torch_calls import TorchOperation
from .torch_streams import StreamPlayer

TIMEOUT = timedelta(seconds=LIBRARY_TIMEOUT_SECONDS)
RELEASE = tuple(int(number) for number in torch.__version__.split(".")[:2])


class Torch(Framework):
    def __init__(self, device: str) -> None:
        version = f"PyTorch {torch.__version__}"
        self.backend = "nccl" if device == "cuda" else "gloo"
        if not (dist.is_available() and dist.is_backend_available(self.backend)):
            raise RuntimeError(f"{version} was built without {self.backend}; install a build that has it")
        if device == "cuda" and not torch.cuda.is_available():
            raise RuntimeError(f"{version} finds no usable GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES")
        torch.set_num_threads(1)
        self.device = torch.device(device)
        self.streams: StreamPlayer | None = None
        self.groups: dict[str, dist.ProcessGroup] = {}

    def join(self, meeting: Meeting, reserved: socket.socket | None) -> Joined:
        joined: Joined = {"details": {"platform": "cpu", "transport": "Gloo over TCP"}, "gpu": None}
        if self.backend == "nccl":
            joined = self.take_gpu(meeting["local_rank"])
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
        group_options: dict[str, Any] = {"device_id": self.device} if self.streams else {}
        dist.init_process_group(
            self.backend,
            store=store,
            rank=meeting["rank"],
            world_size=meeting["world_size"],
            timeout=TIMEOUT,
            **group_options,
        )
        dist.barrier()
        return joined

    def take_gpu(self, local_rank: int) -> Joined:
        self.device = torch.device("cuda", local_rank % torch.cuda.device_count())
        torch.cuda.set_device(self.device)
        self.streams = StreamPlayer()
        self.token = torch.zeros(1, device=self.device)
        gpu = torch.cuda.get_device_properties(self.device)
        # Older versions do not say where the GPU is.
        pci = [getattr(gpu, f"pci_{part}_id", -1) for part in ("domain", "bus", "device")]
        bus_id = None if -1 in pci else "{:04x}:{:02x}:{:02x}.0".format(*pci)
        nccl = ".".join(map(str, torch.cuda.nccl.version()))
        details = {"platform": f"cuda {torch.version.cuda}", "transport": f"NCCL (built with {nccl})"}
        return {"details": details, "gpu": {"name": gpu.name, "bus_id": bus_id}}

    def group(self, groups: list[list[int]], stream: int) -> dist.ProcessGroup:
        if len(groups) == 1 and stream == 0:
            assert dist.group.WORLD is not None
            return dist.group.WORLD
        key = repr((groups, stream))
        if key not in self.groups:
            self.groups[key], _ = dist.new_subgroups_by_enumeration(groups, timeout=TIMEOUT)
            # NCCL connects a group on its first call, which needs every member.
            dist.barrier(self.groups[key])
        return self.groups[key]

    def prepare(self, case: Case, tile: Bytes) -> Operation:
        return TorchOperation(case, tile, self.group(case["groups"], case["stream"]), self.device)

    def prepare_matmul(self, shape: Matmul) -> Batches:
        if self.backend == "nccl":
            require_matmul_type(shape, torch.cuda.get_device_capability(self.device)[0])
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
        if self.streams:
            # `dist.barrier` would wait on the host, and leave the next mark to land on an idle stream.
            dist.all_reduce(self.token)
        else:
            dist.barrier()

    def free_device_bytes(self) -> int | None:
        if not self.streams:
            return None
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info()[0]

    def play(self, work: Work, program: Program, passes: int) -> list[int]:
        return (self.streams.play if self.streams else play_on_host)(work, program, passes)

    def take_warnings(self) -> list[str]:
        return self.streams.take_warnings() if self.streams else []

    def close(self) -> None:
        dist.barrier()
        dist.destroy_process_group()


load = Torch
