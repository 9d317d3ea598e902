"""A quantised all_reduce, in which each rank sends one byte for each element and one scale.

collbench --backend torch-gloo,python:int8.py --collective all_reduce --tolerance 0.02
"""

import torch
import torch.distributed as dist


def from_every_rank(own: torch.Tensor, group: dist.ProcessGroup | None) -> list[torch.Tensor]:
    gathered = [torch.empty_like(own) for _ in range(dist.get_world_size(group))]
    dist.all_gather(gathered, own, group)
    return gathered


def all_reduce(tensor: torch.Tensor, group: dist.ProcessGroup | None = None) -> None:
    values = tensor.float()
    scale = (values.abs().max() / 127).clamp(min=1e-30).reshape(1)
    codes = (values / scale).round_().to(torch.int8)
    total = torch.zeros_like(values)
    for code, factor in zip(from_every_rank(codes, group), from_every_rank(scale, group), strict=True):
        total += code * factor
    tensor.copy_(total)
