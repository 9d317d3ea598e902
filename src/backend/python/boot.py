"""The first code that a worker runs. It imports the rest from the socket, so nothing touches the disk."""

import ctypes
import importlib
import importlib.abc
import importlib.machinery
import json
import signal
import sys
from types import ModuleType

PR_SET_PDEATHSIG = 1


class EmbeddedModules(importlib.abc.Loader):
    def __init__(self, sources: dict[str, str]) -> None:
        self.sources = sources

    def find_spec(
        self, name: str, path: object = None, target: object = None
    ) -> "importlib.machinery.ModuleSpec | None":
        if name not in self.sources:
            return None
        return importlib.machinery.ModuleSpec(name, self, is_package="." not in name)

    def exec_module(self, module: ModuleType) -> None:
        exec(compile(self.sources[module.__name__], f"<{module.__name__}>", "exec"), vars(module))


def main() -> None:
    # The kernel ends this process with its rank, even inside a library call. If the rank has gone
    # already, the socket is at its end.
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    # These reach the whole process group. The rank answers them; dying first would look like a crash.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    sources = sys.stdin.buffer.readline()
    if not sources.endswith(b"\n"):
        return
    sys.meta_path.insert(0, EmbeddedModules(json.loads(sources)))
    importlib.import_module("collbench_worker.serve").main()


if __name__ == "__main__":
    main()
