"""Programs written out by hand."""

from pathlib import Path

import torch

from strategies.catalogue.declarations import catalogue
from strategies.program.model import Call, Leaf, Program, Ref

PLANTED = Path(__file__).with_name("planted.py")


class Writer:
    """`w.call("add", input=w.input(2, 3), other=1)`, and then `w.program(results)`."""

    def __init__(self):
        self.leaves, self.calls = [], []
        self._random = torch.Generator().manual_seed(0)

    def input(self, *shape, dtype=torch.float32):
        return self.holding((3 * torch.randn(shape, generator=self._random)).to(dtype))

    def holding(self, tensor, role="input"):
        self.leaves.append(Leaf.of(self._next_id(), tensor, role))
        return Ref(self.leaves[-1].id)

    def call(self, op, input=None, spelling=None, **arguments):
        arguments = arguments if input is None else {"input": input, **arguments}
        spelling = spelling or catalogue()[op].fitting(arguments)[0].name
        self.calls.append(Call(self._next_id(), op, spelling, arguments))
        return Ref(self.calls[-1].id)

    def program(self, *outputs):
        return Program(tuple(self.leaves), tuple(self.calls), outputs)

    def _next_id(self):
        return len(self.leaves) + len(self.calls)


def body(source):
    """The statements of a rendered program, without its frame."""
    lines = (line.strip() for line in source.splitlines() if line.startswith("    "))
    return [line for line in lines if not line.startswith(("def ", "return [", "super()"))]


def run_once(backend, model, inputs):
    """Compile a model on a backend, or up to a stage, and run it."""
    return backend.compile(model, [inputs], **getattr(backend, "settings", {}))(inputs)
