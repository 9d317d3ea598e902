"""Registers `star`, a backend of torch.distributed whose all_reduce goes through rank 0.

collbench --backend torch-gloo,torch:star --import star.py --collective all_reduce
"""

from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist


class Star(dist.ProcessGroup):
    def __init__(self, store: dist.Store, rank: int, size: int, timeout: timedelta) -> None:
        super().__init__(rank, size)
        self.gloo = dist.ProcessGroupGloo(store, rank, size, timeout)

    def allreduce(self, tensors: list[torch.Tensor], opts: Any) -> Any:
        self.gloo.reduce(tensors[0], 0, opts.reduceOp).wait()
        return self.gloo.broadcast(tensors[0], 0)

    def barrier(self, opts: Any) -> Any:
        return self.gloo.barrier()

    def getBackendName(self) -> str:
        return "star"


dist.Backend.register_backend("star", Star, devices=["cpu"])
