"""The TorchScript-based ONNX exporter, run by ONNX Runtime."""

from __future__ import annotations

import io
from functools import partial
from typing import TYPE_CHECKING, Any

from fuzzer.backends.base import Backend, Compiled, Inputs, Stage, Template, Traits
from fuzzer.backends.builtin import onnx
from fuzzer.backends.builtin.onnx import session, share_of
from fuzzer.backends.builtin.torchscript import TRACED
from fuzzer.backends.manifest import Manifest
from fuzzer.backends.refusals import Refusal, Refusals
from fuzzer.backends.tracer import UNTRACEABLE, stateless
from strategies.features import STRAIGHT_LINE

if TYPE_CHECKING:
    from torch import Tensor, nn

REFUSALS = (
    *onnx.RUNTIME,
    *UNTRACEABLE,
    Refusal("OnnxExporterError"),
    Refusal("RuntimeError", text="^embedding_bag with padding_idx$"),  # its one untyped refusal
)
CONVERTERS = ("torch/onnx/_internal/torchscript_exporter/symbolic_",)

CALLS = """\
import io
import onnxruntime
file, mode = io.BytesIO(), torch.onnx.TrainingMode.PRESERVE
torch.onnx.export(model, {tuple:t.clone()}, file, training=mode, dynamo=False)
runtime = onnxruntime.InferenceSession(file.getvalue())
names = [value.name for value in runtime.get_inputs()]
runtime.run(None, dict(zip(names, {list:t.detach().numpy()})))"""


def compile_model(model: nn.Module, examples: list[Inputs], runtime: Any = None) -> Compiled:
    from onnxruntime import OrtValue
    from torch.utils.dlpack import from_dlpack

    loaded = session(exported(model, examples[0]), **runtime or {})

    def run(inputs: Inputs) -> list[Tensor]:
        feed = {f"input{i}": x.detach().contiguous() for i, x in enumerate(inputs)}
        used = {x.name: OrtValue.from_dlpack(feed[x.name]) for x in loaded.get_inputs()}
        return [from_dlpack(y).clone() for y in loaded.run_with_ort_values(None, used)]

    if provider := (runtime or {}).get("provider"):
        vars(run)["remark"] = share_of(provider, loaded)
    return run


def exported(model: nn.Module, inputs: list[Tensor]) -> bytes:
    import torch

    file: Any = io.BytesIO()
    copies = tuple(x.detach().clone() for x in inputs)
    names, mode = [f"input{i}" for i in range(len(inputs))], torch.onnx.TrainingMode.PRESERVE
    torch.onnx.export(model, copies, file, input_names=names, training=mode, dynamo=False)
    return bytes(file.getvalue())


def compile_reference(model: nn.Module, examples: list[Inputs]) -> Compiled:
    import torch
    from onnx.checker import check_model
    from onnx.reference import ReferenceEvaluator

    graph = exported(model, examples[0])
    check_model(graph, full_check=True)
    if any(x.dtype == torch.bfloat16 for x in examples[0]):
        raise NotImplementedError("NumPy has no bfloat16")
    evaluator = ReferenceEvaluator(graph)
    return lambda inputs: evaluator.run(
        None, {f"input{i}": x.detach().numpy() for i, x in enumerate(inputs)}
    )


def configure(threads: int | None = None, **runtime: str) -> Backend:
    return Backend(
        stateless(compile_model),
        onnx.runtime_settings(**runtime),
        Traits(features=STRAIGHT_LINE),
        stages=(TRACED, Stage("exporter", CONVERTERS, compile_reference), Stage("runtime")),
        threads=threads,
        refuses=Refusals(REFUSALS),
        probe=partial(onnx.probe, runtime.get("provider")),
        forks="provider" not in runtime,
        template=None if runtime else Template(CALLS, None, "flat", "torch.from_numpy({})"),
    )


MANIFEST = Manifest(
    configure,
    packages={"onnxruntime": "onnxruntime", "onnx": "onnx"},
    options=onnx.RUNTIME_OPTIONS,
    settings=onnx.RUNTIME_SETTINGS,
    variables=("ORT_", "PYTORCH_JIT"),
    entry_point="torch.onnx.export(dynamo=False)",
)
