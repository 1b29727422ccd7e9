"""OpenVINO's PyTorch frontend on a traced module, run by its CPU plugin."""

import os
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn

from fuzzer.backend import Backend, Traits
from fuzzer.backends.refusals import Refusal, Refusals
from fuzzer.backends.torchscript import TRACER, rehearsal

LIMITS = {
    "int64": "OpenVINO documents that its CPU plugin runs int64 as int32.",
    "float64": "OpenVINO documents that its CPU plugin has no float64 inference.",
}
REFUSALS = (*TRACER, Refusal("OpConversionFailure"))


def run(model: nn.Module, inputs: list[Tensor]) -> list[Tensor]:
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    import openvino as ov

    with rehearsal(model, inputs) as copies:  # traced here, or OpenVINO would call `model.eval()`
        traced = torch.jit.trace(model, copies, check_trace=False, strict=False)
    shapes = [ov.PartialShape(list(x.shape)) for x in inputs]
    converted = ov.convert_model(traced, example_input=copies, input=shapes)
    options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    request = ov.compile_model(converted, "CPU", options).create_infer_request()
    for x, slot in zip(inputs, request.input_tensors, strict=True):
        view(slot).copy_(x.detach())
    request.infer()
    return [view(y).clone() for y in request.output_tensors]


def view(tensor: Any) -> Tensor:
    """NumPy has no bfloat16, so OpenVINO shows those bytes as float16."""
    x = torch.from_numpy(tensor.data)
    return x.view(torch.bfloat16) if tensor.element_type.to_string() == "bf16" else x


def backend() -> Backend:
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    import_module("openvino")  # once, before the sandbox forks its runners
    return Backend("openvino", run, traits=Traits(limits=LIMITS), refuses=Refusals(REFUSALS))
