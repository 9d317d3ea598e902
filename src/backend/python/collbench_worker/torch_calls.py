"""Each collective as a call of torch.distributed, or of a function that is like one."""

from functools import partial
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from .interface import Action, Bytes, Case, Exchange, Message, Operation, Span

OPERATORS = {"sum": "SUM", "prod": "PRODUCT", "min": "MIN", "max": "MAX", "avg": "AVG"}
# On a GPU, a comparison takes as much memory again as it compares.
COMPARED_BYTES = 64 << 20
POINT_TO_POINT = ("sendrecv", "pingpong", "incast", "multicast", "stream")
# The functions that can run each collective, the preferred first. Two in one string are needed together.
FUNCTIONS = {
    **{name: [name] for name in ("all_reduce", "reduce", "broadcast", "gather", "scatter", "barrier")},
    "all_gather": ["all_gather_single", "all_gather_into_tensor", "all_gather"],
    "reduce_scatter": ["reduce_scatter_single", "reduce_scatter_tensor", "reduce_scatter"],
    "all_to_all": ["all_to_all_single", "all_to_all"],
    "all_to_allv": ["all_to_all_single", "all_to_all"],
    **{name: ["batch_isend_irecv", "isend irecv"] for name in POINT_TO_POINT},
    "pingpong": ["send recv"],
}


class Transfer(NamedTuple):
    """A call of `send` or `recv`."""

    function: str
    tensor: torch.Tensor
    peer: int
    group: dist.ProcessGroup

    @property
    def options(self) -> dict[str, object]:
        return {"dst" if self.function == "send" else "src": self.peer, "group": self.group}


class Functions:
    """Those of torch.distributed."""

    prefix = "dist."
    is_gloo = False

    def has(self, name: str) -> bool:
        return hasattr(dist, name)

    def names(self, collective: str) -> list[str]:
        """The functions that run a collective, or none."""
        choices = map(str.split, FUNCTIONS.get(collective, []))
        return next((names for names in choices if all(map(self.has, names))), [])

    def start(self, name: str, *arguments: object, **options: object) -> Action:
        return partial(getattr(dist, name), *arguments, **options)

    def call(self, name: str, *arguments: object, **options: object) -> Action:
        """Like `start`, but it waits for any work that the function returns."""
        return self.start(name, *arguments, **options)

    def together(self, messages: list[Transfer]) -> Action:
        batch = [
            dist.P2POp(getattr(dist, f"i{each.function}"), each.tensor, each.peer, each.group)
            for each in messages
        ]
        start: Any = self.start("batch_isend_irecv", batch)

        def run() -> None:
            for request in start():
                request.wait()

        return run


def in_turn(actions: list[Action]) -> Action:
    def run() -> None:
        for action in actions:
            action()

    return actions[0] if len(actions) == 1 else run


class TorchOperation(Operation):
    def __init__(
        self, case: Case, tile: Bytes, group: dist.ProcessGroup, device: torch.device, functions: Functions
    ) -> None:
        self.case, self.group, self.functions = case, group, functions
        self.members = case["groups"][case["group"]]
        self.dtype: torch.dtype = getattr(torch, case["dtype"])
        self.memory = torch.zeros(case["bytes"], dtype=torch.uint8, device=device)
        self.tile = torch.tensor(tile, device=device)
        self.input, self.output = self.view(case["input"]), self.view(case["output"])
        self.call, parts = self.bind()
        if functions.is_gloo and case["collective"] == "reduce_scatter":
            parts.append("which Gloo runs as an all-reduce of the whole input")
        if functions.is_gloo and case["op"] == "avg":
            parts.append("with a local division")
        self.algorithm = ", ".join(parts)
        self.composed = len(parts) > 1

    def view(self, span: Span) -> torch.Tensor:
        if span["start"] == span["end"]:
            return self.memory.new_empty(0, dtype=self.dtype)
        return self.memory[span["start"] : span["end"]].view(self.dtype)

    def window(self, start: int, length: int) -> memoryview:
        return self.memory.numpy().data[start : start + length]

    def repeat(self, start: int, length: int, period: int) -> bool:
        part, done = self.memory[start : start + length], period
        while 0 < done < length:
            more = min(done, length - done)
            part[done : done + more].copy_(part[:more])
            done += more
        return True

    def repeats(self, start: int, length: int, period: int) -> bool:
        part = self.memory[start : start + length]
        later, earlier = part[period:], part[: max(length - period, 0)]
        pieces = zip(later.split(COMPARED_BYTES), earlier.split(COMPARED_BYTES), strict=True)
        return all(torch.equal(*pair) for pair in pieces)

    def views(self, messages: list[Message]) -> list[torch.Tensor]:
        return [self.view(message["span"]) for message in messages]

    def bind(self) -> tuple[Action, list[str]]:
        """The timed call, and a description of each of its parts."""
        case, collective = self.case, self.case["collective"]
        root = self.members[case["root"]]
        op = getattr(dist.ReduceOp, OPERATORS[case["op"]])
        names = self.functions.names(collective)
        if collective in POINT_TO_POINT:
            rounds = in_turn([self.exchange(each) for each in case["exchanges"]])
            return rounds, [" and ".join(self.functions.prefix + name for name in names)]
        if not names:
            raise ValueError(f"the PyTorch worker has no call for {collective}")
        (name,) = names
        if name == "barrier":
            return self.native(name)
        if name == "all_reduce":
            return self.on_one_buffer(name, op=op)
        if name == "reduce":
            return self.on_one_buffer(name, dst=root, op=op)
        if name == "broadcast":
            return self.on_one_buffer(name, src=root)
        if collective == "all_gather":
            return self.native(
                name, self.shares(self.output) if name == collective else self.output, self.input
            )
        if collective == "reduce_scatter":
            inputs = self.shares(self.input) if name == collective else self.input
            return self.native(name, self.output, inputs, op=op)
        if (collective, name) == ("all_to_all", "all_to_all_single"):
            return self.native(name, self.output, self.input)
        sends, receives = (self.views(case["exchanges"][0][side]) for side in ("sends", "receives"))
        if name == "gather":
            return self.native(name, self.input, receives or None, dst=root)
        if name == "scatter":
            return self.native(name, self.output, sends or None, src=root)
        if name == "all_to_all":
            return self.native(name, receives, sends)
        received, sent = ([len(part) for part in parts] for parts in (receives, sends))
        return self.native(name, self.output, self.input, output_split_sizes=received, input_split_sizes=sent)

    def shares(self, tensor: torch.Tensor) -> list[torch.Tensor]:
        return list(tensor.tensor_split(len(self.members)))

    def native(self, name: str, *arguments: object, **options: object) -> tuple[Action, list[str]]:
        return self.functions.call(name, *arguments, group=self.group, **options), [
            self.functions.prefix + name
        ]

    def on_one_buffer(self, name: str, **options: object) -> tuple[Action, list[str]]:
        """PyTorch has these calls only in place, so out of place they start with a copy."""
        if self.case["in_place"]:
            return self.native(name, self.output if len(self.output) else self.input, **options)
        buffer = self.output if len(self.output) else torch.zeros_like(self.input)
        call, parts = self.native(name, buffer, **options)
        copies: list[Action] = [partial(buffer.copy_, self.input)] if len(self.input) else []
        return in_turn([*copies, call]), ["a local copy", *parts]

    def exchange(self, exchange: Exchange) -> Action:
        messages = [
            Transfer(function, self.view(message["span"]), self.members[message["peer"]], self.group)
            for function, side in [("recv", exchange["receives"]), ("send", exchange["sends"])]
            for message in side
        ]
        if self.case["collective"] == "pingpong" or not messages:
            return in_turn(
                [self.functions.call(each.function, each.tensor, **each.options) for each in messages]
            )
        return self.functions.together(messages)

    def refill(self) -> None:
        target = self.memory[self.case["input"]["start"] : self.case["input"]["end"]]
        if len(target):
            whole = len(target) - len(target) % len(self.tile)
            target[:whole].view(whole // len(self.tile), len(self.tile)).copy_(self.tile)
            target[whole:].copy_(self.tile[: len(target) - whole])

    def write(self, start: int, data: Bytes) -> None:
        self.memory[start : start + len(data)].copy_(torch.tensor(data))

    def read(self, start: int, length: int) -> Bytes:
        return self.memory[start : start + length].cpu().numpy()
