"""Saves what NVML answers about each GPU, for a double of it to play back.

Usage: nvml_answers.py OUT
Each answer has the function, its arguments with GPUs as indices, its status, and in hexadecimal the
bytes that it wrote, less the zeros at the end.
"""

import ctypes
import json
import sys
from collections.abc import Iterator
from pathlib import Path

ROOM = 256
# Asking about a link that a GPU lacks only gives an error, which is saved too.
NVLINKS = 36
TEXTS = ["Name", "UUID"]
PLAIN = """PciInfo_v3 CurrPcieLinkGeneration CurrPcieLinkWidth MaxPcieLinkGeneration MaxPcieLinkWidth
    PcieReplayCounter PerformanceState PowerUsage EnforcedPowerLimit CurrentClocksThrottleReasons"""
PER_LINK = ["NvLinkState", "NvLinkVersion", "NvLinkRemotePciInfo_v2", "NvLinkRemoteDeviceType"]


def questions() -> Iterator[tuple[str, list[int]]]:
    """The functions that take one GPU, then these numbers, and then a place for the answer."""
    for name in PLAIN.split():
        yield name, []
    yield "Temperature", [0]
    for kind in range(3):
        yield "ClockInfo", [kind]
        yield "MaxClockInfo", [kind]
    for link in range(NVLINKS):
        for name in PER_LINK:
            yield name, [link]
        for counter in range(5):
            yield "NvLinkErrorCounter", [link, counter]


def main(out: str) -> None:
    nvml = ctypes.CDLL("libnvidia-ml.so.1")
    if status := nvml.nvmlInit_v2():
        sys.exit(f"nvmlInit failed with status {status}")
    answers = []

    def ask(name: str, shown: list[int], *arguments: object, is_text: bool = False) -> int:
        room = ctypes.create_string_buffer(ROOM)
        function = getattr(nvml, name, None)
        status = function(*arguments, room, *[ROOM] * is_text) if function else None
        written = room.raw.rstrip(b"\0")
        answers.append({"function": name, "arguments": shown, "status": status, "bytes": written.hex()})
        return int.from_bytes(written, sys.byteorder)

    ask("nvmlSystemGetDriverVersion", [], is_text=True)
    count = ask("nvmlDeviceGetCount_v2", [])
    gpus = [ctypes.c_void_p(ask("nvmlDeviceGetHandleByIndex_v2", [index], index)) for index in range(count)]
    for index, gpu in enumerate(gpus):
        for name in TEXTS:
            ask(f"nvmlDeviceGet{name}", [index], gpu, is_text=True)
        for name, numbers in questions():
            ask(f"nvmlDeviceGet{name}", [index, *numbers], gpu, *numbers)
        for other, peer in enumerate(gpus):
            ask("nvmlDeviceGetTopologyCommonAncestor", [index, other], gpu, peer)
            for capability in range(4):
                ask("nvmlDeviceGetP2PStatus", [index, other, capability], gpu, peer, capability)
    Path(out).write_text(json.dumps(answers))
    print(f"{len(answers)} answers about {count} GPUs")


if __name__ == "__main__":
    main(*sys.argv[1:])
