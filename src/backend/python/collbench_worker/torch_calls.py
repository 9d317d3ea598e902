"""Each collective as a call of torch.distributed."""

from functools import partial

import torch
import torch.distributed as dist

from .interface import Action, Bytes, Case, Exchange, Message, Operation, Span

OPERATORS = {"sum": "SUM", "prod": "PRODUCT", "min": "MIN", "max": "MAX", "avg": "AVG"}


def available_name(*names: str) -> str:
    """The first of a renamed function's names that this PyTorch has."""
    return next(name for name in names if hasattr(dist, name))


def in_turn(actions: list[Action]) -> Action:
    def run() -> None:
        for action in actions:
            action()

    return actions[0] if len(actions) == 1 else run


class TorchOperation(Operation):
    def __init__(self, case: Case, tile: Bytes, group: dist.ProcessGroup, device: torch.device) -> None:
        self.case, self.group = case, group
        self.members = case["groups"][case["group"]]
        self.dtype: torch.dtype = getattr(torch, case["dtype"])
        self.memory = torch.zeros(case["bytes"], dtype=torch.uint8, device=device)
        self.tile = torch.tensor(tile, device=device)
        self.input, self.output = self.view(case["input"]), self.view(case["output"])
        self.call, parts = self.bind()
        if not self.memory.is_cuda and case["collective"] == "reduce_scatter":
            parts.append("which Gloo runs as an all-reduce of the whole input")
        if not self.memory.is_cuda and case["op"] == "avg":
            parts.append("with a local division")
        self.algorithm = ", ".join(parts)
        self.composed = len(parts) > 1

    def view(self, span: Span) -> torch.Tensor:
        if span["start"] == span["end"]:
            return self.memory.new_empty(0, dtype=self.dtype)
        return self.memory[span["start"] : span["end"]].view(self.dtype)

    def views(self, messages: list[Message]) -> list[torch.Tensor]:
        return [self.view(message["span"]) for message in messages]

    def bind(self) -> tuple[Action, list[str]]:
        """The timed call, and a description of each of its parts."""
        case, collective = self.case, self.case["collective"]
        root = self.members[case["root"]]
        op = getattr(dist.ReduceOp, OPERATORS[case["op"]])
        if collective == "barrier":
            return self.native("barrier")
        if collective == "all_reduce":
            return self.on_one_buffer("all_reduce", op=op)
        if collective == "reduce":
            return self.on_one_buffer("reduce", dst=root, op=op)
        if collective == "broadcast":
            return self.on_one_buffer("broadcast", src=root)
        if collective == "all_gather":
            return self.native(
                available_name("all_gather_single", "all_gather_into_tensor"), self.output, self.input
            )
        if collective == "reduce_scatter":
            name = available_name("reduce_scatter_single", "reduce_scatter_tensor")
            return self.native(name, self.output, self.input, op=op)
        if collective == "all_to_all":
            return self.native("all_to_all_single", self.output, self.input)
        if collective in ("sendrecv", "pingpong", "incast", "multicast", "stream"):
            rounds = in_turn([self.exchange(each) for each in case["exchanges"]])
            return rounds, [
                "dist.send and dist.recv" if collective == "pingpong" else "dist.batch_isend_irecv"
            ]
        if collective not in ("gather", "scatter", "all_to_allv"):
            raise ValueError(f"the PyTorch worker has no call for {collective}")
        sends, receives = (self.views(case["exchanges"][0][side]) for side in ("sends", "receives"))
        if collective == "gather":
            return self.native("gather", self.input, receives or None, dst=root)
        if collective == "scatter":
            return self.native("scatter", self.output, sends or None, src=root)
        splits = [[len(part) for part in parts] for parts in (receives, sends)]
        return self.native("all_to_all_single", self.output, self.input, *splits)

    def native(self, name: str, *arguments: object, **options: object) -> tuple[Action, list[str]]:
        return partial(getattr(dist, name), *arguments, group=self.group, **options), [f"dist.{name}"]

    def on_one_buffer(self, name: str, **options: object) -> tuple[Action, list[str]]:
        """PyTorch has these calls only in place, so out of place they start with a copy."""
        if self.case["in_place"]:
            return self.native(name, self.output if len(self.output) else self.input, **options)
        buffer = self.output if len(self.output) else torch.zeros_like(self.input)
        call, parts = self.native(name, buffer, **options)
        copies: list[Action] = [partial(buffer.copy_, self.input)] if len(self.input) else []
        return in_turn([*copies, call]), ["a local copy", *parts]

    def exchange(self, exchange: Exchange) -> Action:
        sides = [(dist.irecv, dist.recv, exchange["receives"]), (dist.isend, dist.send, exchange["sends"])]
        messages = [
            (start, blocking, (self.view(message["span"]), self.members[message["peer"]], self.group))
            for start, blocking, side in sides
            for message in side
        ]
        if self.case["collective"] == "pingpong" or not messages:
            return in_turn([partial(blocking, *arguments) for _, blocking, arguments in messages])
        batch = [dist.P2POp(start, *arguments) for start, _, arguments in messages]

        def run() -> None:
            for request in dist.batch_isend_irecv(batch):
                request.wait()

        return run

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
