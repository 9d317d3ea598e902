"""Finds the rest of the user's code, so that two versions of a plugin never share a digest."""

import ast
import hashlib
import sys
from collections.abc import Iterator
from importlib.machinery import all_suffixes
from pathlib import Path


def loaded(folder: Path) -> Iterator[Path]:
    """The modules that were found through the folder. An environment that merely lies in it has none."""
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and Path(file).is_relative_to(folder) and Path(file).is_file():
            top = Path(file).relative_to(folder).parts[0]
            if top.partition(".")[0] == name.partition(".")[0]:
                yield Path(file)


def named(file: Path, folder: Path) -> Iterator[Path]:
    """The folder's modules that a file imports, be it only inside a function or on some ranks."""
    try:
        nodes = ast.walk(ast.parse(file.read_bytes()))
    except (SyntaxError, ValueError):
        # It is a compiled module, or one that could never be imported.
        return
    for node in nodes:
        if isinstance(node, ast.Import):
            home, names = folder, [each.name for each in node.names]
        elif isinstance(node, ast.ImportFrom):
            home = file.parents[min(node.level, len(file.parents)) - 1] if node.level else folder
            names = [f"{node.module or ''}.{each.name}" for each in node.names]
        else:
            continue
        for name in names:
            stem = home
            for part in filter(None, name.split(".")):
                stem /= part
                files = [stem / "__init__.py", *(stem.with_name(part + ending) for ending in all_suffixes())]
                yield from filter(Path.is_file, files)


def describe(folders: list[Path], known: list[Path]) -> str | None:
    """The modules of these folders and one digest of them all. `known` have digests of their own."""
    found: dict[Path, str] = {}
    for folder in folders:
        waiting = [*loaded(folder), *(file for file in known if file.is_relative_to(folder))]
        while waiting:
            file = waiting.pop()
            if file not in found and file.is_relative_to(folder):
                found[file] = str(file.relative_to(folder))
                waiting.extend(named(file, folder))
    others = sorted((name, file) for file, name in found.items() if file not in known)
    if not others:
        return None
    digest = hashlib.sha256()
    for name, file in others:
        digest.update(name.encode(errors="replace") + hashlib.sha256(file.read_bytes()).digest())
    more = f" and {len(others) - 1} more" if len(others) > 1 else ""
    return f"{others[0][0]}{more} (sha256 {digest.hexdigest()[:12]})"
