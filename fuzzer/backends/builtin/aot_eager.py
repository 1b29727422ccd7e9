"""`torch.compile` up to AOTAutograd: functionalised graphs, run by eager kernels."""

from typing import Any

from fuzzer.backends import dynamo, speedups
from fuzzer.backends.base import Backend, Example
from fuzzer.backends.manifest import Manifest
from fuzzer.backends.refusals import CAPTURE, Refusals

OPTIONS = (dynamo.DYNAMIC,)


def example(model: Any, inputs: list[Any], **settings: Any) -> Any:
    import torch

    return torch.compile(model, fullgraph=True, **settings)(*inputs)


def example_dynamic(model: Any, input_sets: list[list[Any]], backend: str) -> Any:
    import torch

    compiled = torch.compile(model, fullgraph=True, backend=backend, dynamic=True)
    return [compiled(*inputs) for inputs in input_sets]


def configure(**settings: Any) -> Backend:
    return Backend(
        "aot-eager",
        dynamo.compiling(dynamo.run),
        {"backend": "aot_eager", **settings},
        dynamo.TRAITS,
        dynamo.compiling(dynamo.run_dynamic),
        stages=(dynamo.stages(**settings)[0], dynamo.STAGES["aot_eager"]),
        options=OPTIONS,
        refuses=Refusals(CAPTURE),
        speedups=speedups.DYNAMO,
        start=dynamo.start,
        probe=dynamo.probe,
        forks=True,
        uses_dynamo=True,
        example=Example(example, example_dynamic),
    )


MANIFEST = Manifest(
    configure, options=OPTIONS, variables=dynamo.VARIABLES, entry_point="torch.compile"
)
