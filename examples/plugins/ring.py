"""A ring all_reduce, made of PyTorch's sends and receives.

collbench --backend torch-gloo,python:ring.py --collective all_reduce
"""

import torch
import torch.distributed as dist


def all_reduce(tensor: torch.Tensor, group: dist.ProcessGroup | None = None) -> None:
    """It takes no `op`, so collbench measures its sums and skips the other operators."""
    members = dist.get_process_group_ranks(group or dist.group.WORLD)
    rank, size = dist.get_rank(group), len(members)
    chunks = tensor.tensor_split(size)

    def pass_on(outgoing: torch.Tensor, incoming: torch.Tensor) -> None:
        send = dist.P2POp(dist.isend, outgoing, members[(rank + 1) % size], group)
        receive = dist.P2POp(dist.irecv, incoming, members[rank - 1], group)
        for work in dist.batch_isend_irecv([send, receive]):
            work.wait()

    # After the first lap each rank has the sum of one chunk, and the second lap shares them out.
    for step in range(size - 1):
        total = chunks[(rank - step - 1) % size]
        received = torch.empty_like(total)
        pass_on(chunks[(rank - step) % size], received)
        total += received
    for step in range(size - 1):
        pass_on(chunks[(rank - step + 1) % size], chunks[(rank - step) % size])
