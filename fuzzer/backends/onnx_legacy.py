"""The TorchScript-based ONNX exporter, run by ONNX Runtime on the CPU."""

import io
import os
from typing import Any

import torch
from torch import Tensor, nn

from fuzzer.backend import Backend
from fuzzer.backends.onnx import RUNTIME, session
from fuzzer.backends.refusals import Refusal, Refusals
from fuzzer.backends.torchscript import TRACER

REFUSALS = (*RUNTIME, *TRACER, Refusal("OnnxExporterError"))


def run(model: nn.Module, inputs: list[Tensor]) -> list[Tensor]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from onnxruntime import OrtValue

    file: Any = io.BytesIO()
    feed = {f"input{i}": torch.as_tensor(x).detach() for i, x in enumerate(inputs)}
    copies = tuple(x.clone() for x in feed.values())
    mode = torch.onnx.TrainingMode.PRESERVE
    torch.onnx.export(model, copies, file, input_names=list(feed), training=mode, dynamo=False)
    runtime = session(file.getvalue())
    used = {x.name: OrtValue.from_dlpack(feed[x.name].contiguous()) for x in runtime.get_inputs()}
    return [torch.from_dlpack(y).clone() for y in runtime.run_with_ort_values(None, used)]


def backend() -> Backend:
    return Backend("onnx-legacy", run, refuses=Refusals(REFUSALS))
