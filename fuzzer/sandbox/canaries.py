"""Trivial programs that tell a backend with bugs from one that does not work at all."""

from fuzzer.subject import Subject

# The inputs are long enough to be vectorised, so that a compiler sets up all that later runs need.
_SOURCE = """\
import torch


class Model(torch.nn.Module):
    def forward(self, {parameters}):
        return {expression}


def get_inputs():
    return [torch.arange(67.0).reshape(1, 67) - shift for shift in {shifts}]
"""

# One that passes is enough: a backend may lack any one operator, or have a bug in it.
CANARIES = {
    expression: Subject(_SOURCE.format(parameters=parameters, expression=expression, shifts=shifts))
    for parameters, expression, shifts in [
        ("x, y", "x - y", [30, 5]),
        ("x", "torch.relu(x)", [30]),
        ("x, y", "x * y", [30, 5]),
        ("x, y", "x + y", [30, 5]),
    ]
}
