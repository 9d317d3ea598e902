"""Any backend of torch.distributed, or a file of functions on top of one.

Nothing is known of how such code uses its device's streams. So the host's clock times it, and each
step waits for the whole device.
"""

import hashlib
import importlib
import os
import socket
import sys
from pathlib import Path

import torch
import torch.distributed as dist

from . import plugin_modules, torch_devices
from .interface import Action, Batches, Bytes, Case, Joined, Matmul, Meeting, Operation, Plugin, Work
from .plugin_file import PluginFile
from .program import Program
from .torch_calls import in_turn
from .torch_framework import TIMEOUT, Torch

# How PyTorch says that a backend has no such call.
UNSUPPORTED = ("does not support", "No backend type associated", "Could not run 'c10d::")


def is_unsupported(error: RuntimeError) -> bool:
    return isinstance(error, NotImplementedError) or any(sign in str(error) for sign in UNSUPPORTED)


def import_module(name: str) -> str:
    """Imports a module by name or by path, and says which code that was."""
    path = Path(name).absolute() if name.endswith(".py") else None
    if path:
        sys.path.insert(0, str(path.parent))
    else:
        sys.path.append(os.getcwd())
    try:
        module = importlib.import_module(path.stem if path else name)
    except ModuleNotFoundError as error:
        if error.name not in (name, name.partition(".")[0], path and path.stem):
            raise
        remedy = f"install it for {sys.executable}, or give the path of its .py file"
        raise RuntimeError(f"--import finds no module {name}; {remedy}") from None
    file = getattr(module, "__file__", None)
    if path and not (file and path.samefile(file)):
        raise RuntimeError(f"{name} has the name of another module, {file or path.stem}; rename it")
    digest = file and f"(sha256 {hashlib.sha256(Path(file).read_bytes()).hexdigest()[:12]})"
    return " ".join(
        str(part) for part in (module.__name__, getattr(module, "__version__", ""), digest) if part
    )


def devices_of(backend: str) -> list[str]:
    """`backend` is a name, or PyTorch's DEVICE:NAME."""
    device, _, name = backend.rpartition(":")
    known = [each for each in dist.Backend.backend_capability if dist.is_backend_available(each)]
    if name not in known:
        raise RuntimeError(
            f"PyTorch {torch.__version__} has no backend {name}, only {', '.join(known)}; install a build "
            "that has it, or name the module that registers it in --import"
        )
    return [device] if device else list(dist.Backend.backend_capability[name])


class Plugged(Torch):
    def __init__(self, plugin: Plugin) -> None:
        os.environ.update(plugin["environment"])
        # The worker's own standard output is dropped, and what a user prints should not be.
        sys.stdout = sys.stderr
        self.imports = plugin["imports"]
        self.imported = [import_module(name) for name in self.imports]
        backend, wanted = plugin["backend"], plugin["device"]
        self.file = PluginFile(plugin["file"]) if plugin["file"] else None
        if backend:
            kind = torch_devices.choose(devices_of(backend), wanted, backend)
        else:
            kind = torch_devices.choose(list(dist.Backend.default_device_backend_map), wanted, "a file")
        super().__init__(kind, backend or torch_devices.usual_backend(kind))
        self.uses_events = False
        self.functions = self.file or self.functions
        self.aligning_group: dist.ProcessGroup | None = None
        self.overlapped = False

    def join(self, meeting: Meeting, reserved: socket.socket | None) -> Joined:
        joined = super().join(meeting, reserved)
        if self.aligning_group:
            joined["details"]["alignment"] = "Gloo's barrier, as the backend has none"
        if self.imported:
            joined["details"]["imports"] = ", ".join(self.imported)
        if self.file:
            self.file.run()
            joined["details"] |= {"file": str(self.file.path), "sha256": self.file.sha256}
            joined["limits"] = self.file.limits()
        if modules := self.other_modules():
            joined["details"]["modules"] = modules
        return joined

    def other_modules(self) -> str | None:
        folders, known = ([self.file.path.parent], [self.file.path]) if self.file else ([], [])
        for name in self.imports:
            is_path = name.endswith(".py")
            folders.append(Path(name).absolute().parent if is_path else Path.cwd())
            file = getattr(sys.modules.get(Path(name).stem if is_path else name), "__file__", None)
            known += [Path(file)] if file else []
        return plugin_modules.describe(folders, known)

    def connect(self, group: dist.ProcessGroup | None) -> None:
        if self.aligning_group:
            if group is None:
                self.barrier()
            return
        try:
            super().connect(group)
        except RuntimeError as error:
            if not is_unsupported(error):
                raise
            self.aligning_group = dist.new_group(backend="gloo", timeout=TIMEOUT)

    def awaited(self, action: Action) -> Action:
        return in_turn([action, self.accelerator.synchronize]) if self.accelerator else action

    def prepare(self, case: Case, tile: Bytes) -> Operation:
        operation = super().prepare(case, tile)
        operation.call = self.awaited(operation.call)
        operation.refill = self.awaited(operation.refill)  # type: ignore[method-assign, assignment]
        return operation

    def prepare_matmul(self, shape: Matmul) -> Batches:
        products = super().prepare_matmul(shape)
        if not self.accelerator:
            return products
        # A device idles after each wait, so it gets its products in batches.
        return Batches(lambda count: self.awaited(lambda: products.run(count))(), 64)

    def barrier(self) -> None:
        self.awaited(lambda: dist.barrier(self.aligning_group))()

    def play(self, work: Work, program: Program, passes: int) -> list[int]:
        if self.accelerator:
            self.accelerator.synchronize()
            self.overlapped |= any(lane != "main" for lane, _ in program.steps)
        try:
            return super().play(work, program, passes)
        except RuntimeError as error:
            if is_unsupported(error) and not self.file:
                error.args = (f"{self.backend} lacks this call, so leave the case out: {error}",)
            raise

    def take_warnings(self) -> list[str]:
        overlapped, self.overlapped = self.overlapped, False
        return ["each call waits for the whole device, so the overlap is understated"] if overlapped else []


def load(_: str, plugin: Plugin) -> Plugged:
    return Plugged(plugin)
