"""The TorchScript-based ONNX exporter, run by ONNX Runtime on the CPU."""

import io
import os
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.dlpack import from_dlpack

from fuzzer.backends.base import Backend, Stage
from fuzzer.backends.onnx import RUNTIME, session
from fuzzer.backends.refusals import Refusal, Refusals
from fuzzer.backends.torchscript import TRACED
from fuzzer.backends.tracing import UNTRACEABLE, stateless

REFUSALS = (
    *RUNTIME,
    *UNTRACEABLE,
    Refusal("OnnxExporterError"),
    Refusal("RuntimeError", text="^embedding_bag with padding_idx$"),  # its one untyped refusal
)


def run(model: nn.Module, inputs: list[Tensor]) -> list[Tensor]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from onnxruntime import OrtValue

    runtime = session(exported(model, inputs))
    feed = {f"input{i}": x.detach().contiguous() for i, x in enumerate(inputs)}
    used = {x.name: OrtValue.from_dlpack(feed[x.name]) for x in runtime.get_inputs()}
    return [from_dlpack(y).clone() for y in runtime.run_with_ort_values(None, used)]


def exported(model: nn.Module, inputs: list[Tensor]) -> bytes:
    file: Any = io.BytesIO()
    copies = tuple(x.detach().clone() for x in inputs)
    names, mode = [f"input{i}" for i in range(len(inputs))], torch.onnx.TrainingMode.PRESERVE
    torch.onnx.export(model, copies, file, input_names=names, training=mode, dynamo=False)
    return bytes(file.getvalue())


def run_reference(model: nn.Module, inputs: list[Tensor]) -> Any:
    from onnx.checker import check_model
    from onnx.reference import ReferenceEvaluator

    graph = exported(model, inputs)
    check_model(graph, full_check=True)
    if any(x.dtype == torch.bfloat16 for x in inputs):
        raise NotImplementedError("NumPy has no bfloat16")
    feed = {f"input{i}": x.detach().numpy() for i, x in enumerate(inputs)}
    return ReferenceEvaluator(graph).run(None, feed)


def backend() -> Backend:
    return Backend(
        "onnx-legacy",
        stateless(run),
        stages=(
            TRACED,
            Stage(
                "exporter", ("torch/onnx/_internal/torchscript_exporter/symbolic_",), run_reference
            ),
            Stage("runtime"),
        ),
        refuses=Refusals(REFUSALS),
        forks=True,
    )
