"""The benchmarks and checks that are too slow, or need too much, to be tests.

Each is a module with a `main`, and has an entry point in scripts/ that passes its name to `start`.
They use only the standard library, so that they run from a plain copy of the tree. The programs in
`peers` are started as processes, under the Python that has the frameworks.
"""

import importlib
import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

SCRIPTS = Path(__file__).resolve().parents[1]
REPOSITORY = SCRIPTS.parent
OLDEST_PYTHON = (3, 10)


class Failed(Exception):
    """A check found something wrong, or a program that it needs failed."""


def require(condition: object, complaint: str) -> None:
    """Unlike `assert`, this still checks under `python -O`."""
    if not condition:
        raise Failed(complaint)


def start(module: str) -> NoReturn:
    """Runs a module's `main`, which returns the exit code or None."""
    name = Path(sys.argv[0]).name
    if sys.version_info < OLDEST_PYTHON:
        newer = os.environ.get("COLLBENCH_PYTHON")
        if not newer or os.environ.get("DEVTOOLS_RESTARTED"):
            sys.exit(f"{name}: this needs Python 3.10 or later; set COLLBENCH_PYTHON to one")
        os.execvpe(newer, [newer, *sys.argv], {**os.environ, "DEVTOOLS_RESTARTED": "1"})
    # Unwinding is what ends a script's processes and removes its namespaces.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        sys.exit(importlib.import_module(f"{__name__}.{module}").main())
    except Failed as failure:
        sys.exit(f"{name}: {failure}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
