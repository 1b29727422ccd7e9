"""TVM's importers without its compiler: torch to Relax, and back to torch by our generator."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fuzzer.backends import speedups
from fuzzer.backends.base import Backend, Traits
from fuzzer.backends.capture import compact, guarded
from fuzzer.backends.manifest import Manifest, Setting
from fuzzer.backends.tvm import compiled
from fuzzer.backends.tvm.refusals import refuses

if TYPE_CHECKING:
    from torch import Tensor, nn


def run(model: nn.Module, inputs: list[Tensor], importer: str, keep_params: bool) -> object:
    from fuzzer.backends.tvm.relax.generator import translate
    from fuzzer.backends.tvm.relax.importers import to_relax

    inputs = [compact(x) for x in inputs]
    return translate(to_relax(model, inputs, importer, keep_params)).build()(*inputs)


def configure(importer: str = "fx", weights: str = "embedded") -> Backend:
    setting = "" if weights == "embedded" else f",weights={weights}"
    return Backend(
        "tvm-roundtrip",
        guarded(run, importer),
        {"importer": importer, "keep_params": weights == "parameters"},
        Traits(confirmed_on=f"tvm-{importer}{setting}"),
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
