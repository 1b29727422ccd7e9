"""The strategies and the assertion for a user's own Hypothesis tests."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from hypothesis import strategies as st

from fuzzer import assertion
from fuzzer.subject import Subject, loaded
from strategies.generate import strategy as generator
from strategies.generate.strategy import tensors
from strategies.source.render import source

__all__ = ["Program", "assert_agrees", "programs", "tensors"]


@dataclass(frozen=True)
class Program:
    """A generated module, with its weights and inputs."""

    source: str  # It defines `Model` and `get_inputs()`, and needs only torch.
    ops: tuple[str, ...]  # The operator of each call, in order.

    def model(self) -> torch.nn.Module:
        """Return a new instance of the module."""
        with loaded(Subject(self.source)) as module:
            model: torch.nn.Module = module.Model()
        return model

    def inputs(self) -> list[Any]:
        """Return the inputs. They are new tensors each time, since the model may write to them."""
        with loaded(Subject(self.source)) as module:
            return list(module.get_inputs())

    def __repr__(self) -> str:
        return f"<Program: {', '.join(self.ops)}>"


def programs(
    ops: str | Iterable[str] | None = None,
    dtypes: str | Iterable[str | torch.dtype] | None = None,
    nodes: int | tuple[int, int] = (1, 6),
    *,
    features: str | Iterable[str] | None = None,
) -> st.SearchStrategy[Program]:
    """Return a Hypothesis strategy for programs that run in eager mode.

    `ops` and `dtypes` restrict the operators and dtypes, although indices and masks always have the
    dtypes that they need. `nodes` is the number of calls, or its minimum and maximum. `features`
    names wider forms of program, such as "numbers,control-flow", or is "all".
    """
    drawn = generator.programs(ops, dtypes, nodes, features=() if features is None else features)
    return drawn.map(lambda p: Program(source(p), tuple(call.op for call in p.calls)))


def assert_agrees(
    program: Program | torch.nn.Module,
    backend: str | Callable[..., Any],
    *,
    inputs: torch.Tensor | Sequence[Any] | Mapping[str, Any] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
) -> None:
    """Assert that the backend gives the same results as eager mode on the CPU.

    `backend` is a name that `-b` accepts, or a `function(model, inputs)`, and it runs in this
    process.

    For a program, the error includes a standalone script that shows the difference. Under `@given`,
    a program that the backend refuses is discarded.

    A module needs `inputs`: a tensor, a list of arguments or a dict of keywords. Neither is
    changed. The assertion also fails if the backend refuses it, or if an output cannot be judged.
    """
    __tracebackhide__ = True
    if isinstance(program, torch.nn.Module):
        if not isinstance(inputs, torch.Tensor | list | tuple | Mapping):
            raise TypeError("A module needs inputs=: a tensor, a list or a dict of keywords.")
        assertion.assert_module_agrees(program, inputs, backend, rtol, atol)
    elif not hasattr(program, "source"):
        raise TypeError(f"Expected a Program or a torch.nn.Module, not {type(program).__name__}.")
    elif inputs is not None:
        raise TypeError("A Program has its own inputs. Give inputs= only with a module.")
    else:
        assertion.assert_agrees(Subject(program.source), backend, rtol, atol)
