"""Finds the user's own code in a stack."""

import os
from collections.abc import Iterable
from types import FrameType

STANDARD_LIBRARY = os.path.dirname(os.__file__)
FRAMEWORKS = ("torch", "numpy", "jax", "jaxlib", "collbench_worker")


def is_users(frame: FrameType) -> bool:
    file, module = frame.f_code.co_filename, str(frame.f_globals.get("__name__"))
    is_standard = file.startswith(STANDARD_LIBRARY) and "-packages/" not in file
    return not (file.startswith("<") or is_standard or module.partition(".")[0] in FRAMEWORKS)


def describe(frame: FrameType, line: int) -> str:
    return f"{frame.f_code.co_name}, {frame.f_code.co_filename}:{line}"


def users_line(innermost_first: Iterable[tuple[FrameType, int]]) -> str | None:
    return next((describe(frame, line) for frame, line in innermost_first if is_users(frame)), None)
