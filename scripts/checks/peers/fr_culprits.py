"""Prints, as JSON, the ranks that PyTorch's flight-record analyser names in each folder of Gloo's records.

Each folder has two answers. The first is for the records as they are. For the second they are given the
members of their groups, which the analyser needs and Gloo leaves out.
"""

import io
import json
import logging
import pickle
import re
import sys
import tempfile
from collections import defaultdict
from contextlib import redirect_stdout
from pathlib import Path

from torch.distributed.flight_recorder import fr_trace
from torch.distributed.flight_recorder.components.fr_logger import FlightRecorderLogger

RANKS = 4


def culprits(folder: Path) -> list[int] | str:
    """The ranks that it calls missing or culprits, or the name of the error that stopped it."""
    said = io.StringIO()
    FlightRecorderLogger().logger.handlers = [logging.StreamHandler(said)]
    try:
        with redirect_stdout(said):
            fr_trace.main([str(folder), "--prefix", "flight", "--allow-incomplete-ranks"])
    except Exception as error:
        said.write(failure := type(error).__name__)
    else:
        failure = ""
    found = re.findall(r"missing ranks: \{([\d, ]+)\}|Culprit rank (\d+)", said.getvalue())
    ranks = sorted({int(rank) for pair in found for rank in re.findall(r"\d+", " ".join(pair))})
    return ranks if ranks or not failure else failure


def with_members(folder: Path, copy: Path) -> Path:
    records = {int(file.name[6:]): pickle.loads(file.read_bytes()) for file in folder.glob("flight*")}
    users: dict[tuple[str, str], set[int]] = defaultdict(set)
    for rank, record in records.items():
        for entry in record["entries"]:
            users[entry["process_group"]] |= {rank}
    users["0", "default_pg"] = set(range(RANKS))
    for rank, record in records.items():
        record["pg_config"] = {
            name: {"name": name, "desc": description, "ranks": str(sorted(members))}
            for (name, description), members in users.items()
            if rank in members
        }
        (copy / f"flight{rank}").write_bytes(pickle.dumps(record))
    return copy


def main() -> None:
    answers = {}
    for folder in map(Path, sys.argv[1:]):
        with tempfile.TemporaryDirectory() as scratch:
            answers[folder.name] = [culprits(folder), culprits(with_members(folder, Path(scratch)))]
    print(json.dumps(answers))


if __name__ == "__main__":
    main()
