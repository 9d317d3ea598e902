"""A user's file, whose functions have the names and arguments of torch.distributed's."""

import hashlib
import inspect
import sys
from functools import partial
from pathlib import Path
from types import ModuleType

import torch.distributed as dist

from .frames import FRAMEWORKS
from .interface import Action, Limits
from .torch_calls import FUNCTIONS, Functions, Transfer

# What a call passes by name if the function takes it. Without `op` it only sums, and without `group` it
# only spans the world, so other cases are skipped.
OPTIONAL = ("op", "group", "async_op")


def finish(work: object) -> None:
    if work is not None and hasattr(work, "wait"):
        work.wait()


def is_borrowed(name: str, value: object) -> bool:
    """Whether a name was only imported from a common library, like functools' `reduce`."""
    home = str(getattr(value, "__module__", None))
    is_common = home.partition(".")[0] in (*sys.stdlib_module_names, *FRAMEWORKS)
    return is_common and getattr(sys.modules.get(home), name, None) is value


class PluginFile(Functions):
    def __init__(self, path: str) -> None:
        self.path = Path(path).absolute()
        self.prefix = f"{self.path.stem}."
        # The digest is of the very bytes that run.
        source = self.path.read_bytes()
        self.sha256 = hashlib.sha256(source).hexdigest()
        self.code = compile(source, self.path, "exec", dont_inherit=True)

    def run(self) -> None:
        """Runs the file as a module. The process group exists by now, so that it can set itself up."""
        stock = dict(vars(dist))
        module = ModuleType("collbench_plugin" if self.path.stem in sys.modules else self.path.stem)
        module.__file__ = str(self.path)
        sys.modules[module.__name__] = module
        sys.path.insert(0, str(self.path.parent))
        exec(self.code, vars(module))
        self.functions = {
            name: value
            for name, value in vars(module).items()
            if callable(value) and value is not stock.get(name) and not is_borrowed(name, value)
        }

    def has(self, name: str) -> bool:
        return name in self.functions

    def takes(self, name: str, parameter: str) -> bool:
        try:
            parameters = inspect.signature(self.functions[name]).parameters
        except ValueError:
            # A compiled function may have no signature.
            return parameter != "async_op"
        takes_any = any(each.kind == each.VAR_KEYWORD for each in parameters.values())
        return parameter in parameters or (takes_any and parameter != "async_op")

    def start(self, name: str, *arguments: object, **options: object) -> Action:
        options = {
            key: value
            for key, value in {**options, "async_op": False}.items()
            if key not in OPTIONAL or self.takes(name, key)
        }
        return partial(self.functions[name], *arguments, **options)

    def call(self, name: str, *arguments: object, **options: object) -> Action:
        start = self.start(name, *arguments, **options)
        return lambda: finish(start())

    def together(self, messages: list[Transfer]) -> Action:
        if self.has("batch_isend_irecv"):
            return super().together(messages)
        starts = [self.start(f"i{each.function}", each.tensor, **each.options) for each in messages]

        def run() -> None:
            for work in [start() for start in starts]:
                finish(work)

        return run

    def limits(self) -> dict[str, Limits]:
        found = [collective for collective in FUNCTIONS if self.names(collective)]
        return {collective: self.limits_of(collective, found) for collective in FUNCTIONS}

    def limits_of(self, collective: str, found: list[str]) -> Limits:
        names, file = self.names(collective), self.path.name
        if not names:
            choices = " or ".join(each.replace(" ", " with ") for each in FUNCTIONS[collective])
            hint = f"it has {', '.join(found)}" if found else "it has no function of torch.distributed's"
            return {"any_case": f"{file} defines no {choices}; {hint}"}

        def lacks(parameter: str) -> str | None:
            name = next((name for name in names if not self.takes(name, parameter)), None)
            return name and f"{file}'s {name} takes no `{parameter}`"

        is_uneven = (collective, names) == ("all_to_allv", ["all_to_all_single"])
        return {
            "any_case": lacks("output_split_sizes") if is_uneven else None,
            "other_ops": lacks("op"),
            "sub_groups": None if names == ["batch_isend_irecv"] else lacks("group"),
        }
