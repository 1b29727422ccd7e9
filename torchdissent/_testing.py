"""The strategies and the assertion for a user's own Hypothesis tests."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from hypothesis import strategies as st

from fuzzer.run import assertion
from fuzzer.subject import Subject, loaded
from strategies.generate import strategy as generator
from strategies.generate.strategy import tensors
from strategies.program.render import source

__all__ = ["Program", "assert_agrees", "programs", "tensors"]


@dataclass(frozen=True)
class Program:
    """A module with its weights and inputs."""

    source: str  # defines `Model` and `get_inputs()`, and needs only torch
    ops: tuple[str, ...]  # the operator of each call

    def model(self) -> torch.nn.Module:
        with loaded(Subject(self.source)) as module:
            model: torch.nn.Module = module.Model()
        return model

    def inputs(self) -> list[torch.Tensor]:
        """New tensors each time, since the model may write to them."""
        with loaded(Subject(self.source)) as module:
            return list(module.get_inputs())

    def __repr__(self) -> str:
        return f"<Program: {', '.join(self.ops)}>"


def programs(
    ops: str | Iterable[str] | None = None,
    dtypes: str | Iterable[str | torch.dtype] | None = None,
    nodes: int | tuple[int, int] = (1, 6),
) -> st.SearchStrategy[Program]:
    """Programs that run in eager mode.

    `ops` and `dtypes` keep to those named; indices and masks keep the dtypes that they need.
    `nodes` is the number of calls, or the least and the most.
    """
    drawn = generator.programs(ops, dtypes, nodes)
    return drawn.map(lambda p: Program(source(p), tuple(call.op for call in p.calls)))


def assert_agrees(
    program: Program,
    backend: str | Callable[..., Any],
    *,
    rtol: float | None = None,
    atol: float | None = None,
) -> None:
    """Fail, with a script that shows the difference, unless the backend agrees with eager.

    `backend` is what `-b` takes, or a `function(model, inputs)`. It runs in this process. Under
    `@given`, a program that it refuses is discarded.
    """
    __tracebackhide__ = True
    assertion.assert_agrees(Subject(program.source), backend, rtol, atol)
