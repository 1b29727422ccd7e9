"""Backends that are eager PyTorch, and wrong only in one of the wider forms of program."""

from copy import deepcopy
from unittest.mock import patch

import torch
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


def honest(model, inputs):
    return model(*inputs)


def honest_dynamic(model, input_sets):
    return [model(*inputs) for inputs in input_sets]


honest.features = "all"


def tensors_only(model, inputs):
    """It has not opted in to anything, and fails if it is given more than it was promised."""
    assert all(map(torch.is_tensor, inputs))
    assert not torch.is_autocast_enabled("cpu")
    return model(*inputs)


def rounding(model, inputs):
    """Floats that are passed in lose their fractions."""
    return model(*(float(int(x)) if isinstance(x, float) else x for x in inputs))


class Size(int):
    def __mod__(self, other):
        return int(self) % other + 1


def symbolic(model, inputs):
    """The remainder of a size is one too large."""
    with Replacing(lambda size, *args: Size(size(*args)) if args[1:] else size(*args), "size"):
        return model(*inputs)


def specialising(model, inputs):
    return model(*inputs)


def specialising_dynamic(model, input_sets):
    """Python inputs keep the values that they had in the first call."""
    pairs = (zip(inputs, input_sets[0], strict=True) for inputs in input_sets)
    return [model(*(x if torch.is_tensor(x) else first for x, first in pair)) for pair in pairs]


def forgetful(model, inputs):
    return model(*inputs)


def forgetful_dynamic(model, input_sets):
    """Each call starts from the buffers that the module was made with."""
    return [deepcopy(model)(*inputs) for inputs in input_sets]


def reversing(model, inputs):
    with Replacing(lambda select, *args, **more: select(*args, **more).flip(0), "masked_select"):
        return model(*inputs)


def one_sided(model, inputs):
    """`torch.cond` always takes its first branch."""
    with patch("torch.cond", lambda pred, first, second, operands: first(*operands)):
        return model(*inputs)


def doubling(model, inputs):
    real = torch.func.jvp

    def jvp(function, primals, tangents):
        return real(function, primals, (2 * tangents[0],))

    with patch("torch.func.jvp", jvp):
        return model(*inputs)


def precise(model, inputs):
    """It does not see an autocast region around the call."""
    with torch.autocast("cpu", enabled=False):
        return model(*inputs)


def unconjugated(model, inputs):
    with Replacing(lambda conj, input: input, "conj"):
        return model(*inputs)


def one_triangle(model, inputs):
    def cholesky(function, input, upper=False, **more):
        return function(input, **more)

    with Replacing(cholesky, "linalg_cholesky"):
        return model(*inputs)


def fusing(model, inputs):
    """It recognises the rotation of a rotary embedding, and loses the sign."""
    negated = {}

    def call(function, *args, **kwargs):
        if function.__name__ != "cat":
            result = function(*args, **kwargs)
            negated[id(result)] = result
            return result
        first, *rest = args[0] if args else kwargs.pop("tensors")
        return function([-first if id(first) in negated else first, *rest], *args[1:], **kwargs)

    with Replacing(call, "neg", "cat"):
        return model(*inputs)
