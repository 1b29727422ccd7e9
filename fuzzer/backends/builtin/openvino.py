"""OpenVINO's PyTorch frontend on a traced or exported module, run by one of its plugins."""

from __future__ import annotations

import re
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from fuzzer.backends import speedups
from fuzzer.backends.base import (
    Backend,
    Compiled,
    Inputs,
    Option,
    Stage,
    Template,
    Traits,
    UnavailableError,
    importing,
)
from fuzzer.backends.builtin import export
from fuzzer.backends.builtin.torchscript import TRACED
from fuzzer.backends.capture import compact, export_stage, guarded
from fuzzer.backends.manifest import Manifest, Setting
from fuzzer.backends.refusals import Refusal, Refusals
from fuzzer.backends.spec import Value, spell
from fuzzer.backends.tracer import UNTRACEABLE, stateless
from strategies.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor, nn

LIMITS = {
    "int64": "OpenVINO documents that its CPU plugin runs int64 as int32.",
    "float64": "OpenVINO documents that its CPU plugin has no float64 inference.",
}
REFUSALS = (
    *UNTRACEABLE,
    *export.REFUSALS,
    Refusal("ValueError", text="is not in the graph$"),  # an output that is no tensor
    # This exception also wraps whatever goes wrong inside a converter, which is a bug.
    Refusal("OpConversionFailure", text="No conversion rule found"),
    Refusal("OpConversionFailure", text="Got more inputs than expected"),  # no rule for `out=`
    Refusal("OpConversionFailure", text=r"(?i)not support|n't support|unsupported|only .*support"),
    Refusal("RuntimeError", site="openvino/", text="Unsupported operation of type|doesn't support"),
)
OPTIONS = (
    Option("dynamic", (False, True)),
    Option("source", ("traced", "exported"), cost=4, needs=TRACED.needs, fallback="exported"),
)
_GLUE = {"Parameter", "Result", "Constant", "Convert", "ConvertLike", "ShapeOf", "Unsqueeze"}

CALLS = """\
import openvino as ov
%s
converted = ov.convert_model(source, input={list:t.shape})
compiled = ov.compile_model(converted, "CPU", {{"INFERENCE_PRECISION_HINT": "f32"}})
compiled({list:t.detach().numpy()})"""
SOURCES = {
    "traced": "source = torch.jit.trace(model, {tuple:t.clone()}, check_trace=False)",
    "exported": "source = torch.export.export(model, {tuple:t.contiguous()})",
}


def compile_traced(
    model: nn.Module, examples: list[Inputs], dynamic: bool = False, **plugin: str
) -> Compiled:
    return on_plugin(from_traced(model, examples[0], dynamic), **plugin)


def compile_exported(
    model: nn.Module, examples: list[Inputs], dynamic: bool = False, **plugin: str
) -> Compiled:
    converted, used = from_exported(model, examples[0], dynamic)
    run = on_plugin(converted, **plugin)
    return lambda inputs: run([inputs[i] for i in used])


def from_traced(model: nn.Module, inputs: list[Tensor], dynamic: bool) -> Any:
    import openvino as ov
    import torch

    copies = tuple(x.detach().clone() for x in inputs)
    # It is traced here, because OpenVINO would first call `model.eval()`.
    traced = torch.jit.trace(model, copies, check_trace=False, strict=False)
    shapes = [ov.PartialShape([-1 if dynamic else size for size in x.shape]) for x in inputs]
    return ov.convert_model(traced, example_input=copies, input=shapes)


def from_exported(model: nn.Module, inputs: list[Tensor], dynamic: bool) -> tuple[Any, list[int]]:
    """Return the converted model, and the positions of the inputs that it has not dropped."""
    import openvino as ov
    import torch

    exported = torch.export.export(model, tuple(map(compact, inputs)))
    converted, names = ov.convert_model(exported), exported.graph_signature.user_inputs
    used = [names.index(x.get_friendly_name()) for x in converted.get_parameters()]
    if not dynamic:  # It converts an exported program with every size left open.
        converted.reshape({k: ov.PartialShape(list(inputs[i].shape)) for k, i in enumerate(used)})
    return converted, used


def on_plugin(converted: Any, device: str = "CPU", precision: str = "f32") -> Compiled:
    import openvino as ov
    import torch

    options: dict[str, Any] = {"INFERENCE_PRECISION_HINT": precision}
    if device == "CPU":
        options["INFERENCE_NUM_THREADS"] = torch.get_num_threads()
    compiled = ov.compile_model(converted, device, options)
    if (used := compiled.get_property("INFERENCE_PRECISION_HINT").to_string()) != precision:
        raise NotImplementedError(f"this {device} has no {precision}, and would compute in {used}")

    def run(inputs: Inputs) -> list[Tensor]:
        request = compiled.create_infer_request()
        for x, slot in zip(inputs, request.input_tensors, strict=True):
            slot.shape = list(x.shape)
            torch.from_numpy(slot.data).view(x.dtype).copy_(x.detach())
        request.infer()
        outputs = [(torch.tensor(y.data), y.element_type) for y in request.output_tensors]
        return [y.view(torch.bfloat16) if dtype == ov.Type.bf16 else y for y, dtype in outputs]

    return run


def lowered(model: nn.Module, inputs: list[Tensor], source: str, dynamic: bool) -> set[str]:
    if source == "traced":
        converted = from_traced(model, inputs, dynamic)
    else:
        converted, _ = from_exported(model, inputs, dynamic)
    return {node.get_type_name() for node in converted.get_ops()} - _GLUE


def configure(source: str = "traced", **settings: Any) -> Backend:
    device = settings.get("device", "CPU")
    is_traced = source == "traced"
    template = Template(CALLS % SOURCES[source], None, "flat", "torch.from_numpy({})")
    return Backend(
        stateless(compile_traced) if is_traced else guarded(compile_exported, "export"),
        settings,
        Traits(limits=LIMITS),
        # OpenVINO does not decompose an exported program first.
        stages=(TRACED if is_traced else export_stage(export.compile_captured), Stage("openvino")),
        lowered=partial(lowered, source=source, dynamic="dynamic" in settings),
        refuses=Refusals(REFUSALS),
        speedups=() if is_traced else speedups.EXPORT,
        start=importing("openvino"),
        probe=partial(probe, device),
        survives_errors=device == "CPU",
        template=None if settings else template,
    )


def probe(device: str) -> dict[str, str]:
    if device == "CPU":
        return {}
    core = import_module("openvino").Core()
    if not any(device in (found, found.partition(".")[0]) for found in core.available_devices):
        raise UnavailableError(f"OpenVINO finds no {device}. It finds {core.available_devices}.")
    return {"device": str(core.get_property(device, "FULL_DEVICE_NAME"))}


def read_device(value: Value) -> str:
    if not re.fullmatch(r"[A-Z]+(\.\d+)?", device := spell(value).upper()):
        raise InputError(f"{device!r} is no OpenVINO device. Write it as GPU or GPU.1.")
    return device


MANIFEST = Manifest(
    configure,
    packages={"openvino": "openvino"},
    options=OPTIONS,
    settings=(
        Setting("device", ("CPU",), read_device),
        Setting("precision", ("f32", "f16", "bf16")),
    ),
    variables=("OV_", "OPENVINO_"),
    entry_point="openvino.convert_model",
    telemetry_off={"OPENVINO_TELEMETRY_OPTOUT": "1"},
)
