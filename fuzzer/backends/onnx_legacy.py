"""The TorchScript-based ONNX exporter, run by ONNX Runtime on the CPU."""

import io
import os
from functools import wraps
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


@wraps(run)
def run_stateless(model: nn.Module, inputs: list[Tensor]) -> list[Tensor]:
    """The exporter stores a buffer as its trace has left it, which is one run too late."""
    buffers = [x for name, x in model.named_buffers() if not name.endswith("num_batches_tracked")]
    versions = [x._version for x in buffers]
    outputs = run(model, inputs)
    if versions != [x._version for x in buffers]:
        raise NotImplementedError("the model writes to a buffer, and an ONNX graph has no state")
    return outputs


def backend() -> Backend:
    return Backend("onnx-legacy", run_stateless, refuses=Refusals(REFUSALS), forks=True)
