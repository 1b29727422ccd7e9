"""OpenVINO's PyTorch frontend on a traced module, run by its CPU plugin."""

import os
from importlib import import_module

import torch
from torch import Tensor, nn

from fuzzer.backends.base import Backend, Stage, Traits
from fuzzer.backends.refusals import Refusal, Refusals
from fuzzer.backends.torchscript import TRACED
from fuzzer.backends.tracing import UNTRACEABLE, stateless

LIMITS = {
    "int64": "OpenVINO documents that its CPU plugin runs int64 as int32.",
    "float64": "OpenVINO documents that its CPU plugin has no float64 inference.",
}
REFUSALS = (
    *UNTRACEABLE,
    Refusal("OpConversionFailure"),
    Refusal("RuntimeError", site="openvino/", text="Unsupported operation of type|doesn't support"),
)
_GLUE = {"Parameter", "Result", "Constant", "Convert", "ConvertLike", "ShapeOf", "Unsqueeze"}


def run(model: nn.Module, inputs: list[Tensor]) -> list[Tensor]:
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    import openvino as ov

    copies = tuple(x.detach().clone() for x in inputs)
    # Traced here, since OpenVINO would first call `model.eval()`.
    traced = torch.jit.trace(model, copies, check_trace=False, strict=False)
    shapes = [ov.PartialShape(list(x.shape)) for x in inputs]
    converted = ov.convert_model(traced, example_input=copies, input=shapes)
    options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    request = ov.compile_model(converted, "CPU", options).create_infer_request()
    for x, slot in zip(inputs, request.input_tensors, strict=True):
        torch.from_numpy(slot.data).view(x.dtype).copy_(x.detach())
    request.infer()
    outputs = [(torch.tensor(y.data), y.element_type) for y in request.output_tensors]
    return [y.view(torch.bfloat16) if dtype == ov.Type.bf16 else y for y, dtype in outputs]


def lowered(model: nn.Module, inputs: list[Tensor]) -> set[str]:
    import openvino as ov

    traced = torch.jit.trace(model, tuple(inputs), check_trace=False, strict=False)
    shapes = [ov.PartialShape(list(x.shape)) for x in inputs]
    converted = ov.convert_model(traced, example_input=tuple(inputs), input=shapes)
    return {node.get_type_name() for node in converted.get_ops()} - _GLUE


def backend() -> Backend:
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    import_module("openvino")  # once, before the sandbox forks its runners
    return Backend(
        "openvino",
        stateless(run),
        traits=Traits(limits=LIMITS),
        stages=(TRACED, Stage("openvino")),
        lowered=lowered,
        refuses=Refusals(REFUSALS),
    )
