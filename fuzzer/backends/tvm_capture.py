"""Refuse a program whose meaning is lost before TVM sees it, so that TVM is not blamed.

TVM gets a captured graph and a compact copy of each input. The copies forget which inputs alias
and what their strides were, and fx forgets that `+=` writes and folds what it takes for constants.
"""

from copy import deepcopy
from functools import wraps
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from fuzzer.backend import Run

# Another layout sums in another order. A lost write is far larger than that.
LAYOUT_TOLERANCE = 1e-2


def guarded(run: Run, importer: str, *, dynamic: bool = False) -> Run:
    """`run`, behind a check that only ever refuses. Reproducers still print `run` alone."""

    @wraps(run)
    def guard(model: torch.nn.Module, inputs: list[Any], **settings: object) -> object:
        try:
            compare_capture(model, inputs if dynamic else [inputs], importer, dynamic)
        except Exception as error:
            cause = str(error).strip().partition("\n")[0]
            raise NotImplementedError(f"torch.{importer} cannot capture it: {cause}") from error
        return run(model, inputs, **settings)

    return guard


def compare_capture(
    model: torch.nn.Module, input_sets: list[list[torch.Tensor]], importer: str, dynamic: bool
) -> None:
    plain = all(map(is_plain, input_sets))
    if plain and importer == "export" and not dynamic:
        return
    captured = deepcopy(model)
    with torch.random.fork_rng(devices=[]):
        if importer == "fx":
            captured = torch.fx.symbolic_trace(captured)
        elif dynamic:
            captured = export_dynamic(captured, input_sets).module()
    tolerance = 0 if plain else LAYOUT_TOLERANCE
    for inputs in input_sets:
        torch.testing.assert_close(
            results(captured, [compact(x) for x in inputs]),
            results(model, deepcopy(inputs)),
            rtol=tolerance,
            atol=tolerance,
            equal_nan=True,
            msg="the graph, on compact copies of the inputs, already differs from eager",
        )


def results(model: torch.nn.Module, inputs: list[torch.Tensor]) -> list[object]:
    with torch.random.fork_rng(devices=[]):
        leaves: list[object] = tree_leaves(deepcopy(model)(*inputs))
    return leaves


def is_plain(inputs: list[torch.Tensor]) -> bool:
    storages = {x.untyped_storage().data_ptr() for x in inputs}
    return len(storages) == len(inputs) and all(x.is_contiguous() for x in inputs)


def compact(x: torch.Tensor) -> torch.Tensor:
    return x.detach().clone(memory_format=torch.contiguous_format)


def export_dynamic(
    model: torch.nn.Module, input_sets: list[list[torch.Tensor]]
) -> torch.export.ExportedProgram:
    sizes = torch.export.AdditionalInputs()
    for inputs in input_sets:
        sizes.add(tuple(inputs))
    # Export takes an example's size of 0 or 1 for a constant.
    largest = max(input_sets, key=lambda inputs: sum(sum(x.shape) for x in inputs))
    return torch.export.export(model, tuple(map(compact, largest)), dynamic_shapes=sizes)
