"""The device of a torch.distributed backend, whoever makes it."""

from typing import Any

import torch
import torch.distributed as dist

from .interface import Gpu

# The devices that a report has a name for, as in src/model/settings.rs. Any other is an "accelerator".
NAMED = ("cpu", "cuda", "xpu", "hpu", "npu")


def is_usable(kind: str) -> bool:
    return kind == "cpu" or (hasattr(torch, kind) and bool(getattr(torch, kind).is_available()))


def reported_name(kind: str) -> str:
    """A ROCm build of PyTorch calls AMD's GPUs cuda."""
    if kind == "cuda" and torch.version.hip:
        return "rocm"
    return kind if kind in NAMED else "accelerator"


def library_name(backend: str) -> str:
    if backend == "gloo":
        return "Gloo over TCP"
    if backend == "nccl":
        version = ".".join(map(str, torch.cuda.nccl.version()))
        return f"{'RCCL' if torch.version.hip else 'NCCL'} (built with {version})"
    return f"backend {backend}"


def platform(kind: str) -> str:
    name = reported_name(kind)
    version = getattr(torch.version, "hip" if name == "rocm" else kind, None)
    return f"{kind if name == 'accelerator' else name} {version or ''}".strip()


def choose(kinds: list[str], wanted: str | None, owner: str) -> str:
    """One of the devices that `owner` runs on: the wanted one, or else the CPU, or else any that is here."""
    matching = [kind for kind in kinds if wanted in (None, kind, reported_name(kind))]
    if not matching:
        raise RuntimeError(f"{owner} runs on {' and '.join(kinds)}, not {wanted}; change or drop --device")
    usable = [kind for kind in matching if is_usable(kind)]
    if not usable:
        raise RuntimeError(
            f"PyTorch {torch.__version__} finds no {' or '.join(matching)} device; "
            "check the driver, and name the vendor's module in --import if it has one"
        )
    return "cpu" if "cpu" in usable else usable[0]


def usual_backend(kind: str) -> str:
    # A module that registers a backend can also change PyTorch's own table.
    return str({**dist.Backend.default_device_backend_map, "cpu": "gloo", "cuda": "nccl"}[kind])


class Accelerator:
    """One rank's device, through the functions that torch.cuda, torch.xpu and their like share."""

    def __init__(self, kind: str, local_rank: int) -> None:
        self.module: Any = getattr(torch, kind)
        self.device = torch.device(kind, local_rank % self.module.device_count())
        if hasattr(self.module, "set_device"):
            self.module.set_device(self.device.index)

    def synchronize(self) -> None:
        self.module.synchronize()

    def describe(self) -> Gpu:
        if not hasattr(self.module, "get_device_properties"):
            return {"name": self.device.type, "bus_id": None}
        properties = self.module.get_device_properties(self.device.index)
        # Older versions, and most other vendors, do not say where the device is.
        pci = [getattr(properties, f"pci_{part}_id", -1) for part in ("domain", "bus", "device")]
        bus_id = None if -1 in pci else "{:04x}:{:02x}:{:02x}.0".format(*pci)
        return {"name": getattr(properties, "name", self.device.type), "bus_id": bus_id}

    def free_bytes(self) -> int | None:
        if not (hasattr(self.module, "empty_cache") and hasattr(self.module, "mem_get_info")):
            return None
        self.module.empty_cache()
        return int(self.module.mem_get_info()[0])
