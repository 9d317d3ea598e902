"""A bare multi-process JAX loop on the CPU, to compare with collbench's figures.

Usage: python jax_loop.py all_reduce|all_to_all BYTES[,BYTES...] ITERS
with RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT set. Rank 0 prints one JSON line per size.
"""

import json
import os
import sys
import time
from collections.abc import Callable

import jax
import numpy as np
from jax import lax
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

WARMUP = 5
AXIS = "ranks"


def median_us(collective: str, size: int, iterations: int) -> float:
    mesh, spec = Mesh(np.array(jax.devices()), (AXIS,)), PartitionSpec(AXIS)

    def zeros(count: int) -> jax.Array:
        shard = np.zeros(count, np.float32)
        array: jax.Array = jax.make_array_from_process_local_data(NamedSharding(mesh, spec), shard)
        return array

    def jit(body: Callable[[jax.Array], jax.Array], donate: bool) -> Callable[[jax.Array], jax.Array]:
        mapped = jax.shard_map(body, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)
        return jax.jit(mapped, donate_argnums=(0,) if donate else ())

    in_place = collective == "all_reduce"
    barrier, token = jit(lambda x: lax.psum(x, AXIS), donate=False), zeros(1)
    if in_place:
        call, source = jit(lambda x: lax.psum(x, AXIS), donate=True), zeros(max(size // 4, 1))
    else:
        call = jit(lambda x: lax.all_to_all(x, AXIS, 0, 0, tiled=True), donate=False)
        source = zeros(max(size // 4 // mesh.size, 1) * mesh.size)
    times = []
    for _ in range(WARMUP + iterations):
        barrier(token).block_until_ready()
        start = time.perf_counter_ns()
        result = call(source).block_until_ready()
        times.append(time.perf_counter_ns() - start)
        if in_place:
            source = result
    by_rank = multihost_utils.process_allgather(np.array(times[WARMUP:], np.float32))
    return float(np.median(np.max(by_rank, axis=0))) / 1000


def main() -> None:
    if len(sys.argv) != 4 or sys.argv[1] not in ("all_reduce", "all_to_all"):
        sys.exit(__doc__)
    # Gloo may announce itself on standard output.
    results = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    # One compute thread per rank.
    os.environ["PJRT_NPROC"] = "1"
    os.environ["no_grpc_proxy"] = os.environ["MASTER_ADDR"]  # noqa: SIM112
    jax.config.update("jax_check_proxy_envs", False)
    jax.config.update("jax_platforms", "cpu")
    leader = f"{os.environ['MASTER_ADDR']}:{os.environ['MASTER_PORT']}"
    jax.distributed.initialize(
        leader,
        int(os.environ["WORLD_SIZE"]),
        int(os.environ["RANK"]),
        cluster_detection_method="deactivate",
        coordinator_bind_address=leader,
    )
    for size in map(int, sys.argv[2].split(",")):
        p50 = median_us(sys.argv[1], size, int(sys.argv[3]))
        if jax.process_index() == 0:
            print(json.dumps({"bytes": size, "p50_us": p50}), file=results, flush=True)
    jax.distributed.shutdown()


if __name__ == "__main__":
    main()
