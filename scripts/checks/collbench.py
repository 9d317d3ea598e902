"""Finds or builds the binary under test, runs it and reads its reports."""

import argparse
import json
import os
import shutil
from pathlib import Path
from typing import Any

from . import REPOSITORY, SCRIPTS
from .process import LIMIT_S, Command, Environment, output

# A report, or a part of one, as docs/report.schema.json describes it.
Report = dict[str, Any]

BUILD_LIMIT_S = 3600.0


def executable(name: str) -> str:
    """An argparse type for the binary under test."""
    found = shutil.which(name) or shutil.which(os.path.abspath(name))
    if not found:
        raise argparse.ArgumentTypeError(f"{name} is not an executable")
    return os.path.abspath(found)


def cargo(*words: str) -> str:
    """The output of a cargo command, which is run on this repository."""
    manifest = ["--manifest-path", str(REPOSITORY / "Cargo.toml")]
    return output(["cargo", words[0], "--quiet", *manifest, *words[1:]], limit_s=BUILD_LIMIT_S)


def built(*words: str) -> str:
    """The one executable that a cargo command builds."""
    messages = map(json.loads, cargo(*words, "--message-format", "json").splitlines())
    (path,) = [message["executable"] for message in messages if message.get("executable")]
    return str(path)


def release_build() -> str:
    return built("build", "--release", "--bin", "collbench")


def use_peers() -> Path:
    """Takes on the variables of scripts/peers/env, and returns the folder that the peers are in."""
    variables = output(["bash", "-c", 'source "$0" && env -0', SCRIPTS / "peers/env"])
    for variable in filter(None, variables.split("\0")):
        name, _, value = variable.partition("=")
        os.environ[name] = value
    return Path(os.environ["COLLBENCH_PEERS"])


def read(path: Path) -> Report:
    report: Report = json.loads(path.read_text())
    return report


def measure(
    binary: str,
    flags: str,
    launcher: Command = (),
    environment: Environment | None = None,
    limit_s: float = LIMIT_S,
) -> Report:
    """The report of a launch that must succeed. `launcher` is the words before the binary."""
    command = [*launcher, binary, *flags.split(), "--format", "json"]
    report: Report = json.loads(output(command, environment, limit_s))
    return report
