"""IREE: import with Turbine, compile for the CPU through LLVM, and run on IREE's runtime."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from fuzzer.backends import speedups
from fuzzer.backends.base import Backend, Compiled, Inputs, Option, Stage, Template, importing
from fuzzer.backends.builtin import export
from fuzzer.backends.capture import compact, export_stage, guarded
from fuzzer.backends.manifest import Manifest
from fuzzer.backends.refusals import Refusal, Refusals

if TYPE_CHECKING:
    from torch import Tensor, nn

REFUSALS = (
    *export.REFUSALS,
    Refusal("CompilerToolError", text=r"failed to legalize operation 'torch\."),
    # It lacks many of the operations on float64, which by default it does not keep.
    Refusal("CompilerToolError", text=r"failed to legalize operation '(math|arith)\..*f64"),
    Refusal("CompilerToolError", text=r"(?s)undefined symbol: [a-z].*f64"),
)
OPTIONS = (Option("level", ("O0", "O2", "O3")),)

CALLS = """\
import iree.compiler
import iree.runtime
from iree.turbine import aot
mlir = str(aot.export(model, args={tuple:t.contiguous()}).mlir_module)
flags = ["--iree-llvmcpu-target-cpu=host"%s]
if ",f64>" in mlir:
    flags.append("--iree-input-demote-f64-to-f32=false")
vmfb = iree.compiler.compile_str(mlir, target_backends=["llvm-cpu"], extra_args=flags)
module = iree.runtime.load_vm_flatbuffer(vmfb, driver="local-sync")
module.main({args:t.detach().contiguous().numpy()})"""


def compile_model(model: nn.Module, examples: list[Inputs], level: str = "O0") -> Compiled:
    import iree.compiler
    import iree.runtime
    import torch
    from iree.turbine import aot

    exported = decomposed(model, examples[0])
    mlir = str(aot.export(exported).mlir_module)
    flags = [*flags_for(mlir), f"--iree-opt-level={level}", "--mlir-print-ir-after-failure"]
    vmfb = iree.compiler.compile_str(mlir, target_backends=["llvm-cpu"], extra_args=flags)
    main = iree.runtime.load_vm_flatbuffer(vmfb, driver="local-sync").main
    # IREE's integers have no sign, so its runtime calls an unsigned result a signed one.
    dtypes = {node.name: getattr(node.meta.get("val"), "dtype", 0) for node in exported.graph.nodes}
    names = exported.graph_signature.user_outputs
    unsigned = {i for i, name in enumerate(names) if dtypes.get(name) == torch.uint8}

    def run(inputs: Inputs) -> list[Any]:
        outputs = torch.utils._pytree.tree_leaves(main(*map(to_numpy, inputs)))
        outputs = [y.to_host().copy() if hasattr(y, "to_host") else y for y in outputs]
        return [y.view("uint8") if i in unsigned else y for i, y in enumerate(outputs)]

    return run


def flags_for(mlir: str) -> list[str]:
    # By default IREE computes float64 as float32. Some float32 models compile only that way.
    keep_float64 = ["--iree-input-demote-f64-to-f32=false"] if ",f64>" in mlir else []
    return ["--iree-llvmcpu-target-cpu=host", *keep_float64]


def decomposed(model: nn.Module, inputs: list[Tensor]) -> Any:
    import torch
    from iree.turbine import aot

    exported = torch.export.export(model, tuple(map(compact, inputs)))
    return exported.run_decompositions(aot.current_aot_decompositions())


def to_numpy(x: Tensor) -> Any:
    import ml_dtypes
    import torch

    if x.dtype == torch.bfloat16:
        return compact(x).view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return compact(x).numpy()


def compile_decomposed(model: nn.Module, examples: list[Inputs]) -> Compiled:
    module = decomposed(model, examples[0]).module()
    return lambda inputs: module(*inputs)


def lowered(model: nn.Module, inputs: list[Tensor]) -> set[str]:
    from iree.turbine import aot

    mlir = str(aot.export(decomposed(model, inputs)).mlir_module)
    names = set(re.findall(r"\btorch\.(?:aten|prims)\.\w+", mlir))
    return names - {"torch.aten._to_copy", "torch.prims.convert_element_type"}


def configure(**settings: str) -> Backend:
    level = "".join(f', "--iree-opt-level={value}"' for value in settings.values())
    return Backend(
        guarded(compile_model, "export"),
        settings,
        stages=(export_stage(compile_decomposed), Stage("iree")),
        lowered=lowered,
        refuses=Refusals(REFUSALS),
        speedups=speedups.EXPORT,
        start=importing("iree.turbine.aot"),
        template=Template(CALLS % level, to_torch="torch.tensor({}.to_host())"),
    )


MANIFEST = Manifest(
    configure,
    packages={
        "iree.compiler": "iree-base-compiler",
        "iree.runtime": "iree-base-runtime",
        "iree.turbine": "iree-turbine",
    },
    options=OPTIONS,
    variables=("IREE_",),
    entry_point="iree-compile",
)
