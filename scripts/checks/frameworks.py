"""Validates every case of `torch-gloo` and `xla` on each version of PyTorch and JAX that is supported.

Each version is installed on first use, beside the other peers, which needs micromamba and about
1 GB apiece. PyTorch comes from conda-forge, which has CPU builds, and JAX from PyPI. A version
that cannot be installed is listed as such. Exits 1 if a version failed, or a named one is missing.
"""

import argparse
import json
import re
import shutil
from pathlib import Path

from . import Failed, require
from .collbench import executable, measure, use_peers
from .process import output

OLDEST_TORCH_MINOR = 3
# The oldest JAX is also the last for Python 3.10, so it gets that Python.
OLDEST_JAX_MINOR = 6
JAX_PYTHON = "3.12"
BACKENDS = {"torch": "torch-gloo", "jax": "xla"}
SWEEPS = [
    "--collective all --dtype all --op all --placement both --root 1 --size 1000",
    "--collective all --ranks 4 --group-stride 2 --size 5K --timing pipelined --buffers fresh",
    "--collective all_reduce --mode overlap --num-compute 2 --mm-dim 64",
]


def minors(versions: list[str], major: int, oldest: int) -> range:
    found = [int(match[1]) for each in versions if (match := re.match(rf"{major}\.(\d+)\.", each))]
    require(found, f"no version {major}.x is listed")
    return range(oldest, max(found) + 1)


def supported(python: Path) -> list[str]:
    """Every minor version from the oldest to the newest that the package indexes list."""
    listed = json.loads(output(["micromamba", "search", "--json", "-c", "conda-forge", "pytorch"]))
    torch = [package["version"] for package in listed["result"]["pkgs"]]
    jax = re.findall(r"[\d.]+", output([python, "-m", "pip", "index", "versions", "jax"]).partition("\n")[0])
    return [
        *(f"torch-2.{minor}" for minor in minors(torch, 2, OLDEST_TORCH_MINOR)),
        *(f"jax-0.{minor}" for minor in minors(jax, 0, OLDEST_JAX_MINOR)),
    ]


def install(prefix: Path, package: str, version: str) -> Path:
    python, stamp = prefix / "bin/python", prefix / "installed"
    if not stamp.exists():
        shutil.rmtree(prefix, ignore_errors=True)
        create = ["micromamba", "create", "-q", "-y", "--no-pyc", "-p", str(prefix), "-c", "conda-forge"]
        if package == "torch":
            output([*create, "python>=3.10", f"pytorch={version}.*=cpu_*", "numpy"])
        else:
            output([*create, "pip", f"python={'3.10' if version == f'0.{OLDEST_JAX_MINOR}' else JAX_PYTHON}"])
            output([python, "-m", "pip", "install", "-q", "--no-compile", f"jax=={version}.*"])
        stamp.touch()
    return python


def check(binary: str, python: Path, backend: str, version: str) -> str:
    environment = {"COLLBENCH_PYTHON": str(python)}
    found = output([binary, "doctor", "--backend", backend], environment).partition(" in ")[0]
    require(f" {version}." in found, f"{found} was installed instead")
    validated = skipped = 0
    for sweep in SWEEPS:
        report = measure(binary, f"--backend {backend} --iters 2 --warmup 0 {sweep}", environment=environment)
        # A barrier has no data to check.
        results = [result for result in report["results"] if result["collective"] != "barrier"]
        require(results and all(result["validated"] for result in results), f"not validated: {sweep}")
        validated += len(results)
        skipped += len(report["skipped"])
    return f"{found}, {output([python, '--version']).strip()}: {validated} cases validated, {skipped} skipped"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=executable)
    parser.add_argument("versions", nargs="*", help="such as torch-2.5 or jax-0.7; all by default")
    arguments = parser.parse_args()
    if not all(re.fullmatch(r"(torch|jax)-\d+\.\d+", name) for name in arguments.versions):
        parser.error("name versions as torch-2.5 or jax-0.7")
    peers, failed = use_peers(), False
    for name in arguments.versions or supported(peers / "python/bin/python"):
        package, version = name.split("-")
        verdict = "NOT INSTALLED"
        try:
            python = install(peers / name, package, version)
            verdict = "FAILED"
            verdict, detail = "ok", check(arguments.binary, python, BACKENDS[package], version)
        except Failed as failure:
            detail = str(failure).strip()
            failed |= verdict == "FAILED" or bool(arguments.versions)
        print(f"{name:<11} {verdict:<13} {detail}", flush=True)
    return 1 if failed else 0
