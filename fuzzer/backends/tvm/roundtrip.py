"""TVM's importers without its compiler: torch to Relax, and back to torch by our generator."""

from importlib import import_module
from typing import Literal

import torch

from fuzzer.backends.base import Backend, Traits
from fuzzer.backends.export import apply_speedups
from fuzzer.backends.tvm.capture import compact, guarded
from fuzzer.backends.tvm.refusals import refuses


def run(
    model: torch.nn.Module, inputs: list[torch.Tensor], importer: str, keep_params: bool
) -> object:
    from fuzzer.backends.tvm.relax.generator import translate
    from fuzzer.backends.tvm.relax.importers import to_relax

    inputs = [compact(x) for x in inputs]
    return translate(to_relax(model, inputs, importer, keep_params)).build()(*inputs)


def backend(
    importer: Literal["fx", "export"] = "fx",
    weights: Literal["embedded", "parameters"] = "embedded",
) -> Backend:
    import_module(
        "fuzzer.backends.tvm.relax.importers"
    )  # before any fork, so that no sandbox pays for it
    apply_speedups()
    setting = "" if weights == "embedded" else f",weights={weights}"
    return Backend(
        name="tvm-roundtrip",
        run=guarded(run, importer),
        settings={"importer": importer, "keep_params": weights == "parameters"},
        traits=Traits(confirmed_on=f"tvm-{importer}{setting}"),
        refuses=refuses,
        forks=True,
    )
