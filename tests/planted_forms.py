"""A backend that is eager PyTorch, with a bug in each of the wider forms of program.

`only=NAME` leaves one bug, and `only=none` leaves a sound backend.
"""

from contextlib import ExitStack
from copy import deepcopy
from unittest.mock import patch

import torch
import torch._dynamo  # or each new sandbox would import it for `torch.func` and the profiler
from torch.overrides import TorchFunctionMode


class Replacing(TorchFunctionMode):
    """Runs `wrong(function, *args, **kwargs)` in place of the torch functions of these names."""

    def __init__(self, wrong, *names):
        super().__init__()
        self.wrong, self.names = wrong, names

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func.__name__ in self.names:
            return self.wrong(func, *args, **kwargs or {})
        return func(*args, **kwargs or {})


class Size(int):
    def __mod__(self, other):
        return int(self) % other + 1


def remainder_of_a_size():
    return Replacing(lambda size, *args: Size(size(*args)) if args[1:] else size(*args), "size")


def reversed_selection():
    return Replacing(lambda select, *args, **more: select(*args, **more).flip(0), "masked_select")


def first_branch():
    return patch("torch.cond", lambda pred, first, second, operands: first(*operands))


def doubled_tangent():
    jvp = torch.func.jvp
    return patch("torch.func.jvp", lambda f, primals, tangents: jvp(f, primals, (2 * tangents[0],)))


def no_autocast():
    return torch.autocast("cpu", enabled=False)


def no_conjugate():
    return Replacing(lambda conj, input: input, "conj")


def lower_triangle():
    return Replacing(
        lambda factor, input, upper=0, **more: factor(input, **more), "linalg_cholesky"
    )


def unsigned_rotation():
    """It recognises the rotation of a rotary embedding, and loses the sign."""
    negated = {}

    def call(function, *args, **kwargs):
        if function.__name__ != "cat":
            result = function(*args, **kwargs)
            negated[id(result)] = result
            return result
        first, *rest = args[0] if args else kwargs.pop("tensors")
        return function([-first if id(first) in negated else first, *rest], *args[1:], **kwargs)

    return Replacing(call, "neg", "cat")


def clamped_index():
    def take(function, input, index, **more):
        return function(input, index.clamp(-input.numel(), input.numel() - 1), **more)

    return Replacing(take, "take")


BUGS = (
    *(remainder_of_a_size, reversed_selection, first_branch, doubled_tangent, no_autocast),
    *(no_conjugate, lower_triangle, unsigned_rotation, clamped_index),
)


def run(model, inputs, only=None):
    if only in (None, "whole_numbers"):
        inputs = [float(int(x)) if isinstance(x, float) else x for x in inputs]
    with ExitStack() as stack:
        for bug in BUGS:
            if only in (None, bug.__name__):
                stack.enter_context(bug())
        return model(*inputs)


def run_dynamic(model, input_sets, only=None):
    """With `forgetful`, each call starts from the buffers that the module was made with."""
    copy = deepcopy if only in (None, "forgetful") else lambda model: model
    return [run(copy(model), inputs, only) for inputs in input_sets]


run.features = "all"


def undeclared(model, inputs):
    return run(model, inputs)
