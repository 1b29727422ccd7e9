"""LiteRT: convert with `litert_torch`, and run on its interpreter."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from fuzzer.backends import speedups
from fuzzer.backends.base import Backend, Compiled, Inputs, Stage, Template, importing
from fuzzer.backends.builtin import export
from fuzzer.backends.capture import compacted, export_stage, guarded, on_compact
from fuzzer.backends.manifest import Manifest
from fuzzer.backends.refusals import Refusal, Refusals

if TYPE_CHECKING:
    from torch import nn

REFUSALS = (
    *export.REFUSALS,
    Refusal("RuntimeError", text="^Lowering not found"),
    Refusal("ValueError", text="failed to legalize|not supported by the native TFLite runtime"),
    Refusal("ValueError", site="ai_edge_litert/", text="^Didn't find op for builtin opcode"),
    Refusal("RuntimeError", site="ai_edge_litert/", text="(not|currently) supported|Unsupported"),
    Refusal("ValueError", text='"func.return" must be a Value'),  # an output that is no tensor
    # JAX cannot make a shape that depends on the data.
    Refusal("ConcretizationTypeError"),
    Refusal("NonConcreteBooleanIndexError"),
    # The interpreter takes NumPy arrays, and the converter computes bfloat16 inputs in float32.
    Refusal("TypeError", text="^Got unsupported ScalarType BFloat16"),
)
PASSES = ("litert_torch/_convert/fx_passes/", "litert_torch/backend/lowerings/_decomp_registry.py")
LOWERINGS = ("litert_torch/backend/lowerings/",)

CALLS = """\
import litert_torch
converted = litert_torch.convert(model, {tuple:t.contiguous()}, enable_x64=True)
converted({args:t.detach().contiguous().numpy()})"""


def compile_model(model: nn.Module, examples: list[Inputs]) -> Compiled:
    import litert_torch
    from torch.utils._pytree import tree_leaves

    to_numpy(examples[0])  # refuses bfloat16 before the slow conversion
    converted = litert_torch.convert(model, tuple(compacted(examples[0])), enable_x64=True)
    return lambda inputs: tree_leaves(converted(*to_numpy(inputs)))


def to_numpy(inputs: Inputs) -> list[Any]:
    return [x.numpy() for x in compacted(inputs)]


def compile_passes(model: nn.Module, examples: list[Inputs]) -> Compiled:
    """Run in eager the graph that its own decompositions and passes hand to the lowerings."""
    from litert_torch._convert import core, signature

    sample = signature.Signature("main", model, tuple(examples[0]), {})
    module = core._run_convert_passes(core.export_torch_signature(sample)).module()
    return lambda inputs: module(*inputs)


def configure() -> Backend:
    return Backend(
        guarded(compile_model, "export"),
        stages=(
            export_stage(),
            Stage("passes", PASSES, on_compact(compile_passes)),
            Stage("converter", LOWERINGS),
        ),
        refuses=Refusals(REFUSALS),
        speedups=speedups.EXPORT,
        start=importing("litert_torch"),
        template=Template(CALLS, to_torch="torch.tensor({})"),
    )


MANIFEST = Manifest(
    configure,
    packages={
        "litert_torch": "litert-torch",
        "litert_converter": "litert-torch",
        "ai_edge_litert": "litert-torch",
        "jax": "litert-torch",
    },
    environment={"LITERT_TORCH_SHOW_PROGRESS": "0"},
    variables=("LITERT_", "LAYOUT_OPTIMIZE_PARTITIONER", "ENABLE_GROUP_NORM_COMPOSITE", "JAX_"),
    entry_point="litert_torch.convert",
)
