"""`torch.onnx.export`, run by ONNX Runtime on the CPU."""

import os
from copy import deepcopy
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from fuzzer.backends import export
from fuzzer.backends.base import Backend, Stage
from fuzzer.backends.export import export_dynamic
from fuzzer.backends.refusals import Refusal, Refusals

RUNTIME = (
    Refusal("NotImplemented", site="onnxruntime/"),  # no kernel for the dtype
    Refusal("RuntimeException", site="onnxruntime/", text="does not support \\w+ yet"),
    Refusal("RuntimeException", site="onnxruntime/", text="data type is not supported"),
    # Most operators of the exporters' opset have no bfloat16. Other invalid graphs are bugs.
    Refusal("InvalidGraph", site="onnxruntime/", text=r"Type 'tensor\(bfloat16\)' of input"),
)
REFUSALS = (
    *export.REFUSALS,
    *RUNTIME,
    Refusal("DispatchError"),
    Refusal("AssertionError", site="onnxscript/", text=r"(?i)only .* supported|not supported"),
)
_GLUE = {"Constant", "Identity", "Cast", "CastLike", "Squeeze", "Unsqueeze"}


def run(model: nn.Module, inputs: list[Tensor]) -> Any:
    program: Any = torch.onnx.export(model, tuple(inputs), dynamo=True, verbose=False)
    program.initialize_inference_session(session)
    return program(*(x.contiguous() for x in inputs if torch.is_tensor(x)))


def run_dynamic(model: nn.Module, input_sets: list[list[Tensor]]) -> list[Any]:
    exported = export_dynamic(model, input_sets)
    program: Any = torch.onnx.export(exported, dynamo=True, verbose=False)
    program.initialize_inference_session(session)
    for inputs in deepcopy(input_sets):
        exported.module()(*inputs)  # raises on sizes outside its guards, which ONNX leaves out
    return [program(*(x.contiguous() for x in xs if torch.is_tensor(x))) for xs in input_sets]


def session(model: bytes) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def run_reference(model: nn.Module, inputs: list[Tensor], optimize: bool) -> Any:
    """With ONNX's reference evaluator in place of the runtime, a wrong result is the graph's."""
    from onnx.checker import check_model

    program: Any = torch.onnx.export(model, tuple(inputs), optimize=optimize, verbose=False)
    check_model(program.model_proto, full_check=True)  # the evaluator checks no types
    return program.call_reference(*filter(torch.is_tensor, inputs))


def lowered(model: nn.Module, inputs: list[Tensor]) -> set[str]:
    program: Any = torch.onnx.export(model, tuple(inputs), verbose=False)
    return {node.op_type for node in program.model.graph.all_nodes()} - _GLUE


def backend() -> Backend:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    keep_registry()
    export.apply_speedups()
    return Backend(
        "onnx",
        run,
        run_dynamic=run_dynamic,
        stages=(
            Stage(
                "exporter",
                (
                    "onnxscript/function_libs/torch_lib/ops/",
                    "torch/onnx/_internal/exporter/_torchlib/ops/",
                ),
                partial(run_reference, optimize=False),
            ),
            Stage(
                "optimiser",
                ("onnxscript/rewriter/rules/", "onnxscript/optimizer/"),
                partial(run_reference, optimize=True),
            ),
            Stage("runtime"),
        ),
        lowered=lowered,
        refuses=Refusals(REFUSALS),
        forks=True,  # a session with one thread has no pool
    )


@cache
def keep_registry() -> None:
    """Build the table of converters once. The exporter does so each time, in most of its time."""
    from torch.onnx._internal.exporter import _registration

    registry: Any = _registration.ONNXRegistry
    registry.from_torchlib = staticmethod(cache(registry.from_torchlib))
