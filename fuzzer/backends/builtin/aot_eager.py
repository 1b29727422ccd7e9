"""`torch.compile` up to AOTAutograd: functionalised graphs, run by eager kernels."""

from typing import Any

from fuzzer.backends import dynamo, speedups
from fuzzer.backends.base import Backend
from fuzzer.backends.manifest import Manifest
from fuzzer.backends.refusals import CAPTURE, Refusals

OPTIONS = (dynamo.DYNAMIC,)


def configure(**settings: Any) -> Backend:
    return Backend(
        dynamo.compiling(dynamo.compile_model),
        {"backend": "aot_eager", **settings},
        dynamo.TRAITS,
        stages=(dynamo.stages(**settings)[0], dynamo.STAGES["aot_eager"]),
        refuses=Refusals(CAPTURE),
        speedups=speedups.DYNAMO,
        start=dynamo.start,
        probe=dynamo.probe,
        forks=True,
        uses_dynamo=True,
        template=dynamo.template(settings),
    )


MANIFEST = Manifest(
    configure, options=OPTIONS, variables=dynamo.VARIABLES, entry_point="torch.compile"
)
