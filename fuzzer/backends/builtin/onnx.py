"""`torch.onnx.export`, run by ONNX Runtime."""

from __future__ import annotations

from functools import partial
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
)
from fuzzer.backends.builtin import export
from fuzzer.backends.builtin.export import check_guards, exported
from fuzzer.backends.manifest import THREADS, Manifest, Setting
from fuzzer.backends.refusals import Refusal, Refusals
from fuzzer.backends.spec import Value, positive_integer, spell
from strategies.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor, nn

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
LEVELS = {
    "all": "ORT_ENABLE_ALL",
    "disabled": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
}
RUNTIME_OPTIONS = (Option("level", tuple(LEVELS)), THREADS)
OPTIONS = (
    # The exporter has converters for opset 18 and later, and ONNX Script converts up to 25.
    Option("opset", ("default", 18, 19, 21, 22, 23, 24, 25)),
    Option("optimize", (True, False)),
    *RUNTIME_OPTIONS,
)
CONVERTERS = (
    "onnxscript/function_libs/torch_lib/ops/",
    "torch/onnx/_internal/exporter/_torchlib/ops/",
    "torch/onnx/_internal/fx/passes/",
)
REWRITES = ("onnxscript/rewriter/rules/", "onnxscript/optimizer/")
_GLUE = {"Constant", "Identity", "Cast", "CastLike", "Squeeze", "Unsqueeze"}

CALLS = """\
program = torch.onnx.export(model, {tuple}, dynamo=True{settings})
program({args:t.contiguous()})  # runs it on ONNX Runtime"""
DYNAMIC_CALLS = """\
program = torch.onnx.export(program, dynamo=True{settings})
program({args})  # runs it on ONNX Runtime"""


def compile_model(
    model: nn.Module, examples: list[Inputs], runtime: Any = None, **options: Any
) -> Compiled:
    program = to_onnx(model, examples, **options)
    program.initialize_inference_session(lambda graph: session(graph, **runtime or {}))
    run = partial(infer, program)
    if provider := (runtime or {}).get("provider"):
        vars(run)["remark"] = share_of(provider, program._inference_session)
    return run


def to_onnx(model: nn.Module, examples: list[Inputs], **options: Any) -> Any:
    import torch

    source: Any = model
    if len(examples) > 1:
        source = exported(model, examples)
        check_guards(source, examples)
    # The exporter takes a last argument that is a dict for the keyword arguments.
    program: Any = torch.onnx.export(
        source, (*examples[0], {}), dynamo=True, verbose=False, **options
    )
    # If it cannot convert the graph to the opset, it only logs that.
    opset = program.model.opset_imports.get("")
    if opset not in (None, asked := options.get("opset_version") or opset):
        raise NotImplementedError(
            f"the exporter cannot convert it to opset {asked}, and gave {opset}"
        )
    return program


def infer(program: Any, inputs: list[Any]) -> list[Tensor]:
    # An output may point into an input's memory, so the inputs must live until it is copied.
    given = tensors(inputs)
    return [y.clone() for y in program(*given)]


def tensors(inputs: list[Any]) -> list[Tensor]:
    import torch

    return [x.contiguous() for x in torch.utils._pytree.tree_leaves(inputs) if torch.is_tensor(x)]


def session(graph: bytes, level: str = "ORT_ENABLE_ALL", provider: str = "CPU") -> Any:
    import onnxruntime as ort
    import torch

    options = ort.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, level)
    if provider != "CPU":
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    # TF32 would make matrix products differ. A fallback would hide a provider's errors.
    chosen = f"{provider}ExecutionProvider", {"use_tf32": 0} if provider == "CUDA" else {}
    return ort.InferenceSession(graph, options, providers=[chosen], enable_fallback=False)


def share_of(provider: str, session: Any) -> str:
    """Say how many nodes a provider runs. Refuse if it has left them all to the CPU."""
    parts = [(x.ep_name, len(x.get_nodes())) for x in session.get_provider_graph_assignment_info()]
    taken = sum(count for name, count in parts if name == f"{provider}ExecutionProvider")
    remark = f"the {provider} provider ran {taken} of {sum(count for _, count in parts)} nodes"
    if not taken:
        raise NotImplementedError(remark)
    return remark


def compile_decomposed(model: nn.Module, examples: list[Inputs], opset: int) -> Compiled:
    """Run in eager what the exporter converts. It decomposes only what it has no converter for."""
    from torch.onnx._internal.exporter import _fx_passes, _registration

    registry = _registration.ONNXRegistry.from_torchlib(opset_version=opset)
    module = _fx_passes.decompose_with_registry(exported(model, examples), registry).module()
    return lambda inputs: module(*inputs)


def compile_reference(model: nn.Module, examples: list[Inputs], **options: Any) -> Compiled:
    """Run the graph on ONNX's reference evaluator, so that a wrong result is the graph's fault."""
    from onnx.checker import check_model

    program = to_onnx(model, examples, **options)
    check_model(program.model_proto, full_check=True)  # the evaluator checks no types
    return lambda inputs: program.call_reference(*tensors(inputs))


def lowered(model: nn.Module, inputs: list[Tensor], **options: Any) -> set[str]:
    graph = to_onnx(model, [inputs], **options).model.graph
    return {node.op_type for node in graph.all_nodes()} - _GLUE


def configure(
    opset: int | None = None, optimize: bool = True, threads: int | None = None, **runtime: str
) -> Backend:
    options: dict[str, Any] = {"opset_version": opset} if opset else {}
    if not optimize:
        options["optimize"] = False
    reference = partial(compile_reference, opset_version=opset)
    stages = [
        export.stage(partial(compile_decomposed, opset=max(opset or 20, 18))),
        Stage("exporter", CONVERTERS, partial(reference, optimize=False)),
    ]
    if optimize:
        stages.append(Stage("optimiser", REWRITES, reference))
    template = Template(CALLS, export.DYNAMIC_EXPORT + DYNAMIC_CALLS, "flat")
    return Backend(
        compile_model,
        options | runtime_settings(**runtime),
        Traits(features=export.FEATURES, dynamic=True),
        stages=(*stages, Stage("runtime")),
        threads=threads,
        lowered=partial(lowered, **options),
        refuses=Refusals(REFUSALS),
        speedups=speedups.ONNX,
        probe=partial(probe, runtime.get("provider")),
        forks="provider" not in runtime,  # a CPU session with one thread has no pool
        template=None if runtime else template,
    )


def runtime_settings(**runtime: str) -> dict[str, Any]:
    """Return the setting that holds the keywords of `session`, if there are any."""
    if "level" in runtime:
        runtime["level"] = LEVELS[runtime["level"]]
    return {"runtime": runtime} if runtime else {}


def probe(provider: str | None) -> dict[str, str]:
    """Check that a provider loads, since the runtime otherwise falls back to the CPU."""
    if provider is None:
        return {}
    import onnx.parser
    import onnxruntime

    text = '<ir_version: 8, opset_import: ["" : 18]> g (float[1] x) => (float[1] y) { y = Neg(x) }'
    graph = onnx.parser.parse_model(text).SerializeToString()
    listed = [
        name.removesuffix("ExecutionProvider") for name in onnxruntime.get_available_providers()
    ]
    if provider not in listed:
        raise UnavailableError(f"ONNX Runtime has no {provider} provider. It has {listed}.")
    if f"{provider}ExecutionProvider" not in session(graph, provider=provider).get_providers():
        raise UnavailableError(f"ONNX Runtime cannot load its {provider} provider.")
    return {}


def read_provider(value: Value) -> str:
    name = spell(value).removesuffix("ExecutionProvider")
    if not name.isalnum():
        raise InputError(f"{name!r} is no execution provider. Write it as CUDA or Tensorrt.")
    return name.upper() if name.lower() in ("cpu", "cuda") else name


RUNTIME_SETTINGS = (
    Setting("threads", (1,), positive_integer),
    Setting("provider", ("CPU",), read_provider),
)
MANIFEST = Manifest(
    configure,
    packages={
        "onnxruntime": "onnxruntime",
        "onnx": "onnx",
        "onnxscript": "onnxscript",
        "onnx_ir": "onnxscript",
    },
    options=OPTIONS,
    settings=(Setting("opset", ("default",), positive_integer), *RUNTIME_SETTINGS),
    variables=("ORT_", "TORCHLIB_", "TORCH_ONNX_"),
    entry_point="torch.onnx.export",
    telemetry_off={"ORT_DISABLE_TELEMETRY": "1"},
)
