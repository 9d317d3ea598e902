"""XLA through JAX, with one device in each process."""

import inspect
import os
import socket
from collections.abc import Callable
from functools import partial
from weakref import WeakValueDictionary

import jax
import jax.numpy as jnp
import jaxlib.version
import numpy as np
from jax import lax
from jax._src import distributed, xla_bridge
from jax._src.lib import _jax

from .interface import (
    LIBRARY_TIMEOUT_SECONDS,
    Batches,
    Bytes,
    Case,
    Framework,
    Joined,
    Matmul,
    Meeting,
    Operation,
    Work,
    require_matmul_type,
)
from .player import play_on_host
from .program import Program
from .xla_calls import RANKS, Computation, XlaOperation

# A GPU idles after each wait, so it gets products in batches. Each queued product may hold an output.
FLOPS_PER_BATCH = 1 << 42
LONGEST_BATCH = 64


def listen_only_on(address: str) -> None:
    """JAX has no public setting for this, and would use whatever the host's name resolves to."""
    collectives = _jax.make_gloo_tcp_collectives(distributed.global_state.client, hostname=address)
    client = partial(xla_bridge.make_cpu_client, collectives)
    xla_bridge.register_backend_factory("cpu", client, fail_quietly=False)


def initializer() -> Callable[..., None]:
    """The function that joins JAX's job, set to leave a silent peer to the rank's watchdog."""
    if "heartbeat_timeout_seconds" in inspect.signature(jax.distributed.initialize).parameters:
        return partial(jax.distributed.initialize, heartbeat_timeout_seconds=LIBRARY_TIMEOUT_SECONDS)
    # JAX 0.6, the last for Python 3.10, has no public setting, and counts heartbeats of ten seconds.
    limits = {
        f"{side}_max_missing_heartbeats": LIBRARY_TIMEOUT_SECONDS // 10 for side in ("service", "client")
    }
    initialize: Callable[..., None] = distributed.global_state.initialize
    return partial(initialize, **limits)


class Xla(Framework):
    def __init__(self, device: str) -> None:
        self.on_gpu = device == "cuda"
        self.compiled: WeakValueDictionary[str, Computation] = WeakValueDictionary()
        jax.config.update("jax_platforms", device)
        jax.config.update("jax_num_cpu_devices", 1)
        jax.config.update("jax_enable_x64", True)
        # A matmul then runs on the thread of its lane. Collectives are not affected.
        jax.config.update("jax_cpu_enable_async_dispatch", False)

    def join(self, meeting: Meeting, reserved: socket.socket | None) -> Joined:
        host = meeting["leader_address"]
        leader = f"[{host}]:{meeting['leader_port']}" if ":" in host else f"{host}:{meeting['leader_port']}"
        os.environ["no_grpc_proxy"] = host  # noqa: SIM112
        jax.config.update("jax_check_proxy_envs", False)
        # A launcher that shows each rank one GPU numbers it 0.
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        gpu = meeting["local_rank"] % len(visible.split(",")) if visible else meeting["local_rank"]
        initializer()(
            leader,
            meeting["world_size"],
            meeting["rank"],
            local_device_ids=[gpu] if self.on_gpu else None,
            cluster_detection_method="deactivate",
            coordinator_bind_address=leader,
            initialization_timeout=LIBRARY_TIMEOUT_SECONDS,
        )
        if not self.on_gpu:
            listen_only_on(meeting["address"])
        try:
            device = jax.local_devices()[0]
        except (RuntimeError, AssertionError) as error:
            remedy = "; it needs a GPU and `pip install 'jax[cuda13]'`" if self.on_gpu else ""
            raise RuntimeError(f"JAX found no device ({error!r}){remedy}") from error
        if jax.process_index() != meeting["rank"] or jax.device_count() != meeting["world_size"]:
            raise RuntimeError(f"JAX did not give each rank one device in rank order: {jax.devices()}")

        token = np.zeros(1, np.float32)
        world = [list(range(meeting["world_size"]))]
        align = Computation(lambda x: lax.psum(x, RANKS), world, token, donate=False)
        self.align = partial(align.run, align.upload(token))
        self.barrier()
        details = {
            "platform": device.client.platform_version if self.on_gpu else device.platform,
            "transport": "NCCL" if self.on_gpu else "Gloo over TCP",
            "jaxlib": jaxlib.version.__version__,
        }
        return {
            "details": details,
            "device": "cuda" if self.on_gpu else "cpu",
            "limits": {},
            "gpu": {"name": device.device_kind, "bus_id": None} if self.on_gpu else None,
        }

    def prepare(self, case: Case, tile: Bytes) -> Operation:
        return XlaOperation(case, tile, self.compiled)

    def prepare_matmul(self, shape: Matmul) -> Batches:
        if self.on_gpu:
            require_matmul_type(shape, int(jax.local_devices()[0].compute_capability.partition(".")[0]))
        dtype = jnp.dtype("float32" if shape["dtype"] == "tf32" else shape["dtype"])
        random = np.random.default_rng(0)
        left, right = (
            jax.device_put(random.random(size, np.float32).astype(dtype), jax.local_devices()[0])
            for size in [(shape["m"], shape["k"]), (shape["k"], shape["n"])]
        )
        precision = "highest" if shape["dtype"] == "float32" else "default"
        # The matrices are arguments and each product is a call of its own, so none can be folded away.
        product = jax.jit(partial(jnp.matmul, precision=precision)).lower(left, right).compile()

        def multiply(count: int) -> None:
            for _ in range(count - 1):
                product(left, right)
            # A device runs them in order.
            product(left, right).block_until_ready()

        multiply(1)
        fitting = FLOPS_PER_BATCH // (2 * shape["m"] * shape["n"] * shape["k"])
        return Batches(multiply, max(1, min(fitting, LONGEST_BATCH)) if self.on_gpu else 1)

    def barrier(self) -> None:
        self.align().block_until_ready()

    def free_device_bytes(self) -> int | None:
        memory = jax.local_devices()[0].memory_stats() if self.on_gpu else None
        return int(memory["bytes_limit"] - memory["bytes_in_use"]) if memory else None

    def play(self, work: Work, program: Program, passes: int) -> list[int]:
        return play_on_host(work, program, passes)

    def close(self) -> None:
        jax.distributed.shutdown()


load = Xla
