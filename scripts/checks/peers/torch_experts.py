"""One rank of an expert layer with a biased router, on Gloo. Rank 0 prints its counts and times."""

import json
import statistics
import time

import torch
import torch.distributed as dist

TOKENS, HIDDEN, EXPERTS, TOP_K, STEPS = 1024, 512, 8, 2, 12

dist.init_process_group("gloo")
torch.set_num_threads(1)
rank, ranks = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
router, expert = torch.nn.Linear(HIDDEN, EXPERTS), torch.nn.Linear(HIDDEN, HIDDEN)
router.bias.data[[2, 3]] += torch.tensor([1.0, 0.4])
torch.manual_seed(1 + rank)
tokens = torch.randn(TOKENS, HIDDEN)


def exchange(rows: torch.Tensor, sent: list[int], received: list[int], times: list[float]) -> torch.Tensor:
    arrived = torch.zeros(sum(received), HIDDEN)
    dist.barrier()
    started = time.perf_counter()
    dist.all_to_all_single(arrived, rows, received, sent)
    times.append(time.perf_counter() - started)
    return arrived


dispatch: list[float] = []
combine: list[float] = []
with torch.no_grad():
    for _ in range(STEPS):
        owners = router(tokens).topk(TOP_K).indices.flatten() // (EXPERTS // ranks)
        counts, incoming = owners.bincount(minlength=ranks), torch.empty(ranks, dtype=torch.int64)
        dist.all_to_all_single(incoming, counts)
        rows = exchange(tokens[owners.argsort() // TOP_K], counts.tolist(), incoming.tolist(), dispatch)
        exchange(expert(rows), incoming.tolist(), counts.tolist(), combine)

gathered: list[dict[str, list[float]]] = [{} for _ in range(ranks)]
dist.all_gather_object(gathered, {"counts": counts.tolist(), "dispatch": dispatch, "combine": combine})
if rank == 0:
    slowest = {
        name: 1e6 * statistics.median(map(max, zip(*(each[name] for each in gathered), strict=True)))
        for name in ["dispatch", "combine"]
    }
    print(
        json.dumps({"splits": [each["counts"] for each in gathered], "token_size": 4 * HIDDEN, "us": slowest})
    )
dist.destroy_process_group()
