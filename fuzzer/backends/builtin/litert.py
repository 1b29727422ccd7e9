"""LiteRT: convert with `litert_torch`, and run on its interpreter."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fuzzer.backends import speedups
from fuzzer.backends.base import Backend, Example, Stage
from fuzzer.backends.builtin import export
from fuzzer.backends.capture import compact, export_stage, guarded
from fuzzer.backends.manifest import Manifest
from fuzzer.backends.refusals import Refusal, Refusals

if TYPE_CHECKING:
    from torch import Tensor, nn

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


def run(model: nn.Module, inputs: list[Tensor]) -> Any:
    import litert_torch
    import torch

    arrays = [compact(x).numpy() for x in inputs]
    converted = litert_torch.convert(model, tuple(map(compact, inputs)), enable_x64=True)
    return torch.utils._pytree.tree_leaves(converted(*arrays))


def run_passes(model: nn.Module, inputs: list[Tensor]) -> Any:
    """Run in eager the graph that its own decompositions and passes hand to the lowerings."""
    from litert_torch._convert import core, signature

    sample = signature.Signature("main", model, tuple(map(compact, inputs)), {})
    program = core._run_convert_passes(core.export_torch_signature(sample))
    return program.module()(*map(compact, inputs))


def example(model: nn.Module, inputs: list[Tensor]) -> Any:
    import litert_torch

    converted = litert_torch.convert(model, tuple(t.contiguous() for t in inputs), enable_x64=True)
    return converted(*[t.detach().contiguous().numpy() for t in inputs])


def configure() -> Backend:
    return Backend(
        "litert",
        guarded(run, "export"),
        stages=(
            export_stage(),
            Stage("passes", PASSES, run_passes),
            Stage("converter", LOWERINGS),
        ),
        refuses=Refusals(REFUSALS),
        speedups=speedups.EXPORT,
        start=start,
        example=Example(example, to_torch="torch.tensor({})"),
    )


def start() -> tuple[str, ...]:
    import_module("litert_torch")  # once, before the sandbox forks its executors
    return ()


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
