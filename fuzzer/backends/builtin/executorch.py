"""ExecuTorch: export, lower to the Edge dialect, and run on its CPU kernels or on XNNPACK."""

from __future__ import annotations

import io
from contextlib import redirect_stderr
from importlib import import_module
from typing import TYPE_CHECKING, Any

from fuzzer.backends import speedups
from fuzzer.backends.base import Backend, Compiled, Inputs, Option, Stage, Template
from fuzzer.backends.builtin import export
from fuzzer.backends.capture import compact, export_stage, guarded, on_compact
from fuzzer.backends.manifest import Manifest
from fuzzer.backends.refusals import Refusal, Refusals

if TYPE_CHECKING:
    from torch import Tensor, nn

REFUSALS = (
    *export.REFUSALS,
    Refusal("SpecViolationError", text="not in Core ATen opset"),
    Refusal("RuntimeError", text=r"kernel '\S+' not found|Unhandled dtype"),
    # A kernel's check that states a limit. Its other checks reject what the exporter has made.
    Refusal("RuntimeError", text="only support|not supported (yet|at)|to be 3-D or 4-D"),
)
OPTIONS = (Option("xnnpack", (False, True), cost=1.5),)
EDGE = ("executorch/exir/passes/", "executorch/exir/verification/")
XNNPACK = ("executorch/backends/xnnpack/operators/", "executorch/backends/xnnpack/_passes/")
_GLUE = {"getitem", "dim_order_ops._to_dim_order_copy", "aten.scalar_tensor"}

CALLS = """\
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime
exported = torch.export.export(model, {tuple:t.contiguous()})
pte = to_edge_transform_and_lower(exported%s).to_executorch().buffer
method = Runtime.get().load_program(pte).load_method("forward")
method.execute({list:t.contiguous()})"""


def compile_model(model: nn.Module, examples: list[Inputs], xnnpack: bool = False) -> Compiled:
    from executorch.runtime import Runtime

    program = to_edge(model, examples[0], xnnpack).to_executorch()
    # The inputs that the model writes to come back as the first outputs.
    written = len(program.exported_program().graph_signature.user_inputs_to_mutate)

    def run(inputs: Inputs) -> Any:
        # The runtime raises only an error's code. The first line that it prints gives the reason.
        with redirect_stderr(io.StringIO()) as log:
            try:
                method = Runtime.get().load_program(program.buffer).load_method("forward")
                return method.execute([compact(x) for x in inputs])[written:]
            except RuntimeError as error:
                error.args = (log.getvalue().partition("\n")[0] or str(error),)
                error.add_note(log.getvalue())
                raise

    return run


def to_edge(model: nn.Module, inputs: list[Tensor], xnnpack: bool = False) -> Any:
    import torch
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    exported = torch.export.export(model, tuple(map(compact, inputs)))
    partitioner = [XnnpackPartitioner()] if xnnpack else None
    return to_edge_transform_and_lower(exported, partitioner=partitioner)


def compile_edge(model: nn.Module, examples: list[Inputs]) -> Compiled:
    """Run the graph of the Edge dialect on eager's kernels."""
    module = to_edge(model, examples[0]).exported_program().module()
    return lambda inputs: module(*inputs)


def lowered(model: nn.Module, inputs: list[Tensor]) -> set[str]:
    nodes = to_edge(model, inputs).exported_program().graph.nodes
    names = (node.target.__name__ for node in nodes if node.op == "call_function")
    return {name.removesuffix(".default") for name in names} - _GLUE


def configure(xnnpack: bool = False) -> Backend:
    on_kernels = guarded(compile_model, "export")
    stages = [export_stage(), Stage("edge", EDGE, on_compact(compile_edge))]
    if xnnpack:
        stages += [Stage("kernels", compile=on_kernels), Stage("xnnpack", XNNPACK)]
    else:
        stages += [Stage("kernels")]
    return Backend(
        on_kernels,
        {"xnnpack": True} if xnnpack else {},
        stages=tuple(stages),
        lowered=lowered,
        refuses=Refusals(REFUSALS),
        speedups=speedups.EXPORT,
        start=start,
        forks=True,
        template=Template(CALLS % (", partitioner=[XnnpackPartitioner()]" * xnnpack), None, "flat"),
    )


def start() -> tuple[str, ...]:
    import_module("executorch.backends.xnnpack.partition.xnnpack_partitioner")
    # By default the runtime starts a thread for each core, in every worker.
    import_module("executorch.extension.pybindings.portable_lib")._unsafe_reset_threadpool(1)
    return ()


MANIFEST = Manifest(
    configure,
    packages={"executorch": "executorch"},
    options=OPTIONS,
    entry_point="executorch.exir.to_edge_transform_and_lower",
)
