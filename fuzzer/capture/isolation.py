"""Finds the submodule at fault by running a model's submodules one at a time.

This is the fallback for a model whose captured program does not fail.
"""

import sys
import warnings
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from fuzzer.observation import flattening
from fuzzer.observation.observe import build, global_state_kept
from fuzzer.observation.values import tensor_leaves
from fuzzer.subject import Subject, loaded
from strategies.errors import InputError

# This is appended to the model's source. It runs the whole model to record the submodule's
# arguments, and then redefines `Model` and `get_inputs` so that only the submodule runs.
_ALONE = """
import torch as _torch
from {here} import entries as _entries

_entry = _entries(__name__)[{path!r}]
_given = _entry.arguments
EXTRA_SIZES = ()

class Model(_torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.part, self.training = _entry.module, _entry.module.training

    def forward(self, {parameters}):
        return self.part({arguments})

def get_inputs():
    return [value for value in _given.values() if _torch.is_tensor(value)]
"""


@dataclass(frozen=True)
class Entry:
    """The first call of a submodule."""

    module: nn.Module
    caller: str
    arguments: dict[int | str, Any]  # Keyed by position or by keyword.


@dataclass(frozen=True)
class Part:
    """A submodule that the model calls."""

    path: str
    cls: str  # The name of its class.
    caller: str
    ending: str  # The source that makes a subject run only this submodule.


def parts_of(subject: Subject) -> list[Part]:
    """Run the model, and return its submodules in the order of their first calls."""
    with global_state_kept(), loaded(subject) as module:
        found = entries(module.__name__).items()
    return [Part(path, type(e.module).__name__, e.caller, _ending(path, e)) for path, e in found]


def deepest_failing(
    subject: Subject, parts: list[Part], fails: Callable[[Subject], bool]
) -> Part | None:
    """Return the deepest submodule that fails on its real inputs."""

    def fails_alone(part: Part) -> bool:
        with suppress(InputError):
            return fails(replace(subject, source=f"{subject.source}\n{part.ending}", snapshot=None))
        return False

    def descend(path: str) -> Part | None:
        child = next(filter(fails_alone, (part for part in parts if part.caller == path)), None)
        return child and (descend(child.path) or child)

    return descend("")


def entries(name: str) -> dict[str, Entry]:
    """Run the model in the loaded module `name`, and return the first call of each submodule."""
    model, (inputs, *_) = build(sys.modules[name])
    trains = any(tensor.requires_grad for tensor in tensor_leaves(inputs))
    found: dict[str, Entry] = {}
    running = [""]

    def copied(value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        return value.detach().clone().requires_grad_(trains and value.is_floating_point())

    def enter(path: str, module: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
        if path not in found:
            given: list[tuple[int | str, Any]] = [*enumerate(args), *kwargs.items()]
            arguments = {key: copied(value) for key, value in given}
            found[path] = Entry(module, running[-1], arguments)
        running.append(path)

    def leave(*_: object) -> None:
        running.pop()

    with ExitStack() as hooks, torch.no_grad(), warnings.catch_warnings(action="ignore"):
        for path, part in model.named_modules():
            if path and not isinstance(part, torch.jit.ScriptModule):
                hook = partial(enter, path)
                hooks.enter_context(part.register_forward_pre_hook(hook, with_kwargs=True))
                hooks.enter_context(part.register_forward_hook(leave))
        flattening.call(model, inputs)
    return found


def _ending(path: str, entry: Entry) -> str:
    tensors = [key for key, value in entry.arguments.items() if isinstance(value, Tensor)]
    names = {key: f"x{i}" for i, key in enumerate(tensors)}
    texts = {key: names.get(key, f"_given[{key!r}]") for key in entry.arguments}
    arguments = (text if isinstance(key, int) else f"{key}={text}" for key, text in texts.items())
    parameters, passed = ", ".join(names.values()), ", ".join(arguments)
    return _ALONE.format(here=__name__, path=path, parameters=parameters, arguments=passed)
