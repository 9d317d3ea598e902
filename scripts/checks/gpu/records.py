"""Saves what only a GPU host can produce, so that tests without one have real inputs."""

import shlex
import shutil
import sys

from .. import Failed, process, require
from .launches import PEERS, PYTHON, Host, NotAvailable, require_torch

SMI_QUESTIONS = {"query": "-q -x", "topology": "topo -m", "nvlink": "nvlink -s", "nvlink-errors": "nvlink -e"}


def saves_nvml(host: Host) -> str:
    if smi := shutil.which("nvidia-smi"):
        for name, words in SMI_QUESTIONS.items():
            with process.start([smi, *words.split()], limit_s=host.seconds_left()) as asked:
                asked.wait()
                (host.folder / f"nvidia-smi-{name}.txt").write_text(asked.printed())
    saved, finding = host.ask(sys.executable, str(PEERS / "nvml_answers.py"), str(host.folder / "nvml.json"))
    if not saved:
        raise NotAvailable(finding)
    return finding


def saves_nccl_logs(host: Host) -> str:
    variables = {
        "NCCL_DEBUG": "INFO",
        "NCCL_DEBUG_SUBSYS": "INIT,ENV,GRAPH,NET,TUNING,COLL,REG",
        "NCCL_DEBUG_FILE": f"{host.folder}/nccl-%p.log",
        "NCCL_TOPO_DUMP_FILE": f"{host.folder}/nccl-topology.xml",
        "NCCL_GRAPH_DUMP_FILE": f"{host.folder}/nccl-graphs.xml",
    }
    flags = "--backend nccl --collective all_reduce,all_gather,all_to_all --size 4K,1M --iters 2 --warmup 0"
    host.measure(flags, max(2, host.gpus), variables=variables)
    names = sorted(file.name for file in host.folder.glob("nccl-*.*") if file.suffix != ".json")
    if not names:
        raise NotAvailable("this NCCL wrote no log")
    return ", ".join(names)


def saves_torch_records(host: Host) -> str:
    require_torch(host)
    variables = dict.fromkeys(["TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE"], "2000")
    host.run_ranks([PYTHON, PEERS / "torch_records.py", host.folder], 2, variables)
    require(len(list(host.folder.glob("flight/*"))) == 2, "a rank saved no flight record")
    for name in ["trace", "flight"]:
        folder = shlex.quote(str(host.folder / name))
        try:
            host.measure(f"replay {folder} --backend nccl --iters 2 --warmup 0", 2)
        except Failed as failure:
            raise Failed(f"the records are saved, but {name}/ does not replay\n{failure}") from None
    return "trace/ and flight/, and both replay"
