"""Refuses a program whose meaning is lost before a translator sees it, so that it is not blamed.

The translator gets a captured graph and a compact copy of each input. The copies lose their
strides, which decide whether a reshape is a view. fx does not record that `+=` writes, and folds
calls that have only constant arguments. A dynamic export may hold for some sizes only.
"""

from __future__ import annotations

from copy import deepcopy
from functools import wraps
from typing import TYPE_CHECKING, Any

from fuzzer.backends.base import Compile, Compiled, Inputs, Stage
from fuzzer.backends.builtin import export
from fuzzer.backends.builtin.export import exported

if TYPE_CHECKING:
    from torch import Tensor, nn

# Another layout sums in another order. The error from a lost write is far larger than that.
LAYOUT_TOLERANCE = 1e-2


def guarded(compile: Compile, importer: str) -> Compile:
    """Return `compile`, made to refuse what cannot be captured. Scripts print `compile` alone."""

    @wraps(compile)
    def guard(model: nn.Module, examples: list[Inputs], **settings: object) -> Compiled:
        require_capturable(model, examples, importer)
        return compile(model, examples, **settings)

    return guard


def on_compact(compile: Compile) -> Compile:
    """Return a stage that gets compact copies of the inputs, as the translator after it does."""

    def compile_compact(model: nn.Module, examples: list[Inputs]) -> Compiled:
        run = compile(model, [compacted(inputs) for inputs in examples])
        return lambda inputs: run(compacted(inputs))

    return compile_compact


def export_stage(compile: Compile = export.compile_model) -> Stage:
    """Return PyTorch's part of a translator that exports on compact inputs."""
    return export.stage(on_compact(compile))


def require_capturable(model: nn.Module, input_sets: list[list[Any]], importer: str) -> None:
    import torch

    if not all(torch.is_tensor(x) for inputs in input_sets for x in inputs):
        raise NotImplementedError("This backend takes only tensors as inputs")
    try:
        compare_capture(model, input_sets, importer)
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise NotImplementedError(f"torch.{importer} cannot capture it: {cause}") from error


def compare_capture(model: nn.Module, input_sets: list[list[Tensor]], importer: str) -> None:
    import torch

    dynamic = len(input_sets) > 1
    plain = all(x.is_contiguous() and not x.storage_offset() for xs in input_sets for x in xs)
    if plain and importer == "export" and not dynamic:
        return
    compact_sets = [compacted(inputs) for inputs in input_sets]
    captured = deepcopy(model)
    with torch.random.fork_rng(devices=[]):
        if importer == "fx":
            captured = torch.fx.symbolic_trace(captured)
        elif dynamic:
            captured = exported(captured, compact_sets).module()
    tolerance = 0 if plain else LAYOUT_TOLERANCE
    for inputs, copies in zip(input_sets, compact_sets, strict=True):
        # Each input is copied separately, since the oracle already excuses writes between inputs.
        torch.testing.assert_close(
            results(captured, copies),
            results(model, [deepcopy(x.detach()) for x in inputs]),
            rtol=tolerance,
            atol=tolerance,
            equal_nan=True,
            msg="the graph, on compact copies of the inputs, already differs from eager",
        )


def results(model: nn.Module, inputs: list[Tensor]) -> list[object]:
    import torch

    with torch.random.fork_rng(devices=[]):
        return list(torch.utils._pytree.tree_leaves(deepcopy(model)(*inputs)))


def compacted(inputs: Inputs) -> Inputs:
    return [compact(x) for x in inputs]


def compact(x: Tensor) -> Tensor:
    import torch

    return x.detach().clone(memory_format=torch.contiguous_format)
