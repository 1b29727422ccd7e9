"""Refuses a program whose meaning is lost before a translator sees it, so that it is not blamed.

The translator gets a captured graph and a compact copy of each input. The copies lose their
strides, which decide whether a reshape is a view. fx does not record that `+=` writes, and folds
calls that have only constant arguments. A dynamic export may hold for some sizes only.
"""

from __future__ import annotations

from copy import deepcopy
from dataclasses import replace
from functools import wraps
from typing import TYPE_CHECKING, Any

from fuzzer.backends.base import Run, Stage
from fuzzer.backends.builtin import export
from fuzzer.backends.builtin.export import export_dynamic

if TYPE_CHECKING:
    from torch import Tensor, nn

# Another layout sums in another order. The error from a lost write is far larger than that.
LAYOUT_TOLERANCE = 1e-2


def guarded(run: Run, importer: str, *, dynamic: bool = False) -> Run:
    """Return `run`, made to refuse what cannot be captured. Reproducers print `run` alone."""

    @wraps(run)
    def guard(model: nn.Module, inputs: list[Any], **settings: object) -> object:
        require_capturable(model, inputs if dynamic else [inputs], importer)
        return run(model, inputs, **settings)

    return guard


def run_decomposed(model: nn.Module, inputs: list[Tensor]) -> Any:
    return export.run(model, [compact(x) for x in inputs])


def export_stage(run: Run = run_decomposed) -> Stage:
    """Return PyTorch's part of a translator that exports on compact inputs, with static shapes."""
    return replace(export.stage(), run=run, run_dynamic=None)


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
    compact_sets = [[compact(x) for x in inputs] for inputs in input_sets]
    captured = deepcopy(model)
    with torch.random.fork_rng(devices=[]):
        if importer == "fx":
            captured = torch.fx.symbolic_trace(captured)
        elif dynamic:
            captured = export_dynamic(captured, compact_sets).module()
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


def compact(x: Tensor) -> Tensor:
    import torch

    return x.detach().clone(memory_format=torch.contiguous_format)
