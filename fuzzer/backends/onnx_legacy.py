"""The TorchScript-based ONNX exporter, run by ONNX Runtime on the CPU."""

import io
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from fuzzer.backend import Backend
from fuzzer.backends.onnx import RUNTIME, session
from fuzzer.backends.refusals import Refusal, Refusals
from fuzzer.backends.torchscript import TRACER

REFUSALS = (*RUNTIME, *TRACER, Refusal("OnnxExporterError"))


def run(model: nn.Module, inputs: list[Tensor]) -> list[Tensor]:
    file: Any = io.BytesIO()
    feed = {f"input{i}": x.detach().contiguous() for i, x in enumerate(inputs)}
    torch.onnx.export(
        model, tuple(map(deepcopy, feed.values())), file, input_names=list(feed), dynamo=False,
        opset_version=20, training=torch.onnx.TrainingMode.PRESERVE,
    )  # fmt: skip
    runtime = session(file.getvalue())
    arrays = {x.name: feed[x.name].numpy() for x in runtime.get_inputs()}
    return [torch.from_numpy(y) for y in runtime.run(None, arrays)]


def backend() -> Backend:
    return Backend("onnx-legacy", run, refuses=Refusals(REFUSALS))
