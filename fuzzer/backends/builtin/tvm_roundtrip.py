"""TVM's importers without its compiler: torch to Relax, and back to torch by our generator."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fuzzer.backends import speedups
from fuzzer.backends.base import Backend, Compiled, Inputs
from fuzzer.backends.capture import compacted, guarded
from fuzzer.backends.manifest import Manifest, Setting
from fuzzer.backends.tvm import compiled
from fuzzer.backends.tvm.refusals import refuses

if TYPE_CHECKING:
    from torch import nn


def compile_model(
    model: nn.Module, examples: list[Inputs], importer: str, keep_params: bool
) -> Compiled:
    from fuzzer.backends.tvm.relax.generator import translate
    from fuzzer.backends.tvm.relax.importers import to_relax

    module = translate(to_relax(model, examples[0], importer, keep_params)).build()
    return lambda inputs: module(*compacted(inputs))


def configure(importer: str = "fx", weights: str = "embedded") -> Backend:
    setting = "" if weights == "embedded" else f",weights={weights}"
    return Backend(
        guarded(compile_model, importer),
        {"importer": importer, "keep_params": weights == "parameters"},
        stands_in_for=f"tvm-{importer}{setting}",
        refuses=refuses,
        speedups=speedups.EXPORT if importer == "export" else (),
        start=compiled.start,
        forks=True,
    )


MANIFEST = Manifest(
    configure,
    compiled.PACKAGES,
    settings=(Setting("importer", ("fx", "export")), compiled.WEIGHTS),
    environment=compiled.ENVIRONMENT,
    variables=compiled.VARIABLES,
)
