"""The benchmarks and checks that are too slow, or need too much, to be tests.

Each is a module with a `main`, or a shell script, and `scripts/check NAME` runs it.
They use only the standard library, so that they run from a plain copy of the tree. The programs in
`peers` are started as processes, under the Python that has the frameworks.
"""

import importlib
import os
import re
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


def available() -> dict[str, Path]:
    """Each check's name, with the file that holds it."""
    folder = SCRIPTS / "checks"
    programs = [*folder.glob("*.py"), *folder.glob("*/__init__.py"), *folder.glob("*/main.py")]
    files = [file for file in programs if "\ndef main(" in file.read_text()] + [*folder.glob("*.sh")]
    return {(file if file.parent == folder else file.parent).stem.replace("_", "-"): file for file in files}


def summary(file: Path) -> str:
    """The first sentence of its description."""
    text = re.sub(r"\A#!.*\n|^# |\"\"\"", "", file.read_text(), flags=re.MULTILINE)
    return " ".join(re.split(r"\.\s", text)[0].split())


def start(name: str, arguments: list[str]) -> NoReturn:
    """Runs a check's `main`, which returns the exit code or None."""
    checks = available()
    if name not in checks:
        listed = "".join(f"\n  {each:15}{summary(file)}" for each, file in sorted(checks.items()))
        sys.exit(f"Usage: scripts/check NAME [--help]\n{listed}")
    file = checks[name]
    if file.suffix == ".sh":
        os.execv(file, [str(file), *arguments])
    if sys.version_info < OLDEST_PYTHON:
        newer = os.environ.get("COLLBENCH_PYTHON")
        if not newer or os.environ.get("CHECK_RESTARTED"):
            sys.exit(f"{name}: this needs Python 3.10 or later; set COLLBENCH_PYTHON to one")
        os.execvpe(newer, [newer, *sys.argv], {**os.environ, "CHECK_RESTARTED": "1"})
    # Unwinding is what ends a script's processes and removes its namespaces.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    module = ".".join(file.relative_to(SCRIPTS).with_suffix("").parts).removesuffix(".__init__")
    sys.argv = [f"check {name}", *arguments]
    try:
        sys.exit(importlib.import_module(module).main())
    except Failed as failure:
        sys.exit(f"{name}: {failure}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
