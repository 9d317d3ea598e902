"""Each collective as a compiled XLA computation."""

import re
from collections.abc import Callable, MutableMapping
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from .interface import Bytes, Case, Operation, Span

GROUPS, RANKS = "groups", "ranks"
ONE_SHARD_EACH = PartitionSpec((GROUPS, RANKS))

HLO_TYPES = {
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "f64": "float64",
    "s8": "int8",
    "u8": "uint8",
    "s32": "int32",
    "u32": "uint32",
    "s64": "int64",
    "u64": "uint64",
    "f8e4m3fn": "float8_e4m3",
    "f8e5m2": "float8_e5m2",
}
# The first element type in an instruction's result, and the instruction.
HLO_COLLECTIVE = re.compile(
    r"= \(*(\w+)\[.*? (all-reduce|all-gather|reduce-scatter|all-to-all|collective-permute)(?:-start)?\("
)
REDUCTIONS = {"sum": "psum", "min": "pmin", "max": "pmax", "avg": "pmean"}

Body = Callable[[jax.Array], jax.Array]


def per_rank(case: Case) -> tuple[Body, str]:
    """What each rank computes, and its description."""
    collective = case["collective"]
    pairs = [(source, destination) for source, destination in case["pairs"]]

    def ping_pong(message: jax.Array) -> jax.Array:
        there = lax.ppermute(message, RANKS, pairs)
        back = lax.ppermute(there, RANKS, [(destination, source) for source, destination in pairs])
        return jnp.where(jnp.isin(lax.axis_index(RANKS), np.array(pairs)[:, 0]), back, there)

    if collective == "all_reduce":
        name = REDUCTIONS[case["op"]]
        description = "lax.pmean, a sum and a local division" if name == "pmean" else f"lax.{name}"
        return partial(getattr(lax, name), axis_name=RANKS), description
    bodies: dict[str, tuple[Body, str]] = {
        "barrier": (lambda x: lax.psum(x, RANKS), "lax.psum of one element"),
        "all_gather": (lambda x: lax.all_gather(x, RANKS, tiled=True), "lax.all_gather"),
        "reduce_scatter": (lambda x: lax.psum_scatter(x, RANKS, tiled=True), "lax.psum_scatter"),
        "all_to_all": (lambda x: lax.all_to_all(x, RANKS, 0, 0, tiled=True), "lax.all_to_all"),
        "sendrecv": (lambda x: lax.ppermute(x, RANKS, pairs), "lax.ppermute"),
        "pingpong": (ping_pong, "lax.ppermute there and back, a local select"),
    }
    return bodies[collective]


class Computation:
    """A function of one array on each rank, compiled ahead of its first call."""

    def __init__(self, body: Body, groups: list[list[int]], example: np.ndarray, donate: bool) -> None:
        devices = {device.process_index: device for device in jax.devices()}
        mesh = Mesh(np.array([[devices[rank] for rank in group] for group in groups]), (GROUPS, RANKS))
        self.sharding = NamedSharding(mesh, ONE_SHARD_EACH)
        self.shape = (mesh.size * example.size,)
        mapped = jax.shard_map(
            body, mesh=mesh, in_specs=ONE_SHARD_EACH, out_specs=ONE_SHARD_EACH, check_vma=False
        )
        argument = jax.ShapeDtypeStruct(self.shape, example.dtype, sharding=self.sharding)
        self.run = jax.jit(mapped, donate_argnums=(0,) if donate else ()).lower(argument).compile()

    def upload(self, shard: np.ndarray) -> jax.Array:
        # On the CPU the first array may only borrow NumPy's memory, which XLA could not overwrite.
        borrowed = jax.device_put(shard, jax.local_devices()[0])
        owned = jax.device_put(borrowed, may_alias=False).block_until_ready()
        return jax.make_array_from_single_device_arrays(self.shape, self.sharding, [owned])


class XlaOperation(Operation):
    """XLA owns its arrays, so reads and writes go through a copy on the host, outside the timing."""

    def __init__(self, case: Case, tile: Bytes, compiled: MutableMapping[str, Computation]) -> None:
        self.case, self.tile = case, tile
        self.host = np.zeros(case["bytes"], np.uint8)
        dtype = jnp.dtype({"float8_e4m3": "float8_e4m3fn"}.get(case["dtype"], case["dtype"]))
        self.shard = self.bytes_in(case["input"]).view(dtype)
        if not self.shard.size:
            # Every rank runs the same computation, so one with nothing to send still needs an array.
            self.shard = np.zeros(max(case["count"], 1), dtype)
        body, self.algorithm = per_rank(case)
        self.composed = case["collective"] in ("barrier", "pingpong") or case["op"] == "avg"
        # A pool of buffers for one case needs only one compilation.
        key = repr(case)
        self.computation = compiled.get(key) or Computation(
            body, case["groups"], self.shard, case["in_place"]
        )
        compiled[key] = self.computation
        self.input = self.computation.upload(self.shard)
        # Set while the host's copy is behind the device.
        self.output: jax.Array | None = None
        self.device_is_behind = False
        self.call = self.call_in_place if case["in_place"] else self.call_out_of_place
        self.describe_compiled_code()
        self.connect()

    def describe_compiled_code(self) -> None:
        hlo = self.computation.run.as_text() or ""
        found = HLO_COLLECTIVE.findall(hlo)
        if not found and len(self.case["groups"][0]) > 1:
            raise RuntimeError(f"XLA compiled {self.algorithm} to code with no collective in it")
        instruction = found[0][1] if found else "without a collective"
        self.algorithm += f" (HLO {instruction}{' and copy' if ' copy(' in hlo else ''})"
        wire_dtype = HLO_TYPES.get(found[0][0], found[0][0]) if found else None
        if wire_dtype != self.case["dtype"] and self.case["collective"] != "barrier":
            self.wire_dtype = wire_dtype

    def connect(self) -> None:
        """The first call connects the group, and shows whether the result lands on the input."""
        address = self.input.addressable_data(0).unsafe_buffer_pointer()
        self.call()
        if self.case["in_place"]:
            if self.input.addressable_data(0).unsafe_buffer_pointer() != address:
                raise RuntimeError("XLA did not reuse the donated input; use --placement out")
            self.algorithm += ", input donated"

    def call_in_place(self) -> None:
        self.input = self.output = self.computation.run(self.input).block_until_ready()

    def call_out_of_place(self) -> None:
        self.output = self.computation.run(self.input).block_until_ready()

    def bytes_in(self, span: Span) -> Bytes:
        return self.host[span["start"] : span["end"]]

    def download(self) -> None:
        if self.output is None:
            return
        for array, span in [(self.input, self.case["input"]), (self.output, self.case["output"])]:
            if span["start"] < span["end"]:
                self.bytes_in(span)[:] = np.asarray(array.addressable_data(0)).view(np.uint8)
        self.output = None
        # An array that NumPy has seen may no longer be donated.
        self.device_is_behind = self.case["in_place"]

    def settle(self) -> None:
        if self.device_is_behind:
            self.input = self.computation.upload(self.shard)
            self.device_is_behind = False

    def refill(self) -> None:
        target = self.bytes_in(self.case["input"])
        if target.size:
            whole = target.size - target.size % self.tile.size
            target[:whole].reshape(-1, self.tile.size)[:] = self.tile
            target[whole:] = self.tile[: target.size - whole]
        self.input = self.computation.upload(self.shard)
        if self.case["in_place"]:
            self.output = None

    def write(self, start: int, data: Bytes) -> None:
        self.download()
        self.host[start : start + data.size] = data
        self.device_is_behind = True

    def read(self, start: int, length: int) -> Bytes:
        self.download()
        return self.host[start : start + length]
