"""Makes a subject of a module that already exists in this process."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from itertools import count
from typing import Any

from torch import nn

from fuzzer.observation.values import tensor_leaves
from fuzzer.subject import Subject

_SOURCE = """\
from {here} import fresh


def Model():
    return fresh({key}, "model")


def get_inputs():
    return fresh({key}, "inputs")
"""
_keys = count()
_originals: dict[int, dict[str, Any]] = {}


@contextmanager
def subject_of(module: nn.Module, inputs: Any) -> Iterator[Subject]:
    """Each run gets copies, so neither eager nor the backend changes the caller's objects."""
    key = next(_keys)
    given = dict(inputs) if isinstance(inputs, Mapping) else inputs
    _originals[key] = {"model": module, "inputs": given}
    try:
        yield Subject(_SOURCE.format(here=__name__, key=key))
    finally:
        del _originals[key]


def fresh(key: int, name: str) -> Any:
    original = _originals[key][name]
    is_module = isinstance(original, nn.Module)
    held = tensor_leaves([vars(part) for part in original.modules()] if is_module else original)
    # `deepcopy` refuses a tensor that autograd has computed, such as a normalised weight.
    computed = (x for x in held if not x.is_leaf)
    return deepcopy(original, {id(x): x.detach().clone().requires_grad_() for x in computed})
