"""What `tvm-fx` and `tvm-export` share: the stages, the refusals and the Relax VM."""

import os
from functools import partial
from typing import Any

import torch

from fuzzer.backends.base import Backend, Run, Stage
from fuzzer.backends.tvm.capture import compact, guarded
from fuzzer.backends.tvm.refusals import refuses
from fuzzer.backends.tvm.relax.generator import translate
from fuzzer.backends.tvm.relax.importers import to_relax


def compiled(importer: str, weights: str, run: Run, run_dynamic: Run) -> Backend:
    os.environ["TVM_NUM_THREADS"] = "1"  # no pool of threads, so the process can fork
    keep_params = weights == "parameters"
    return Backend(
        name=f"tvm-{importer}",
        run=guarded(run, importer),
        run_dynamic=guarded(run_dynamic, importer, dynamic=True),
        settings={"keep_params": True} if keep_params else {},
        stages=(
            Stage(
                "importer",
                ("tvm/relax/frontend/torch/",),
                partial(run_imported, importer=importer, keep_params=keep_params),
            ),
            Stage("compiler", ("tvm/relax/transform/legalize_ops/", "tvm/topi/")),
        ),
        lowered=partial(lowered, importer=importer),
        refuses=refuses,
        forks=True,
    )


def run_imported(
    model: torch.nn.Module, inputs: list[torch.Tensor], importer: str, keep_params: bool
) -> object:
    """What the imported graph means, by our generator. NotImplementedError says "unknown"."""
    inputs = [compact(x) for x in inputs]
    generated = translate(to_relax(model, inputs, importer, keep_params)).build()
    try:
        return generated(*inputs)
    except Exception as error:
        raise NotImplementedError(f"torch cannot run the generated source: {error}") from error


def lowered(model: torch.nn.Module, inputs: list[torch.Tensor], importer: str) -> set[str]:
    blocks = to_relax(model, [compact(x) for x in inputs], importer)["main"].body.blocks
    called = (getattr(binding.value, "op", None) for block in blocks for binding in block.bindings)
    return {op.name for op in called if op is not None} - {"relax.astype"}


def run_on_each(module: object, input_sets: list[list[torch.Tensor]]) -> list[object]:
    import tvm.relax.frontend

    module, params = tvm.relax.frontend.detach_params(module)
    main = tvm.relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())["main"]
    # TVM's own copies: for an empty tensor, its kernels reject the strides that torch gives.
    sets = [
        [tvm.runtime.from_dlpack(compact(x)).copyto(tvm.cpu()) for x in xs] for xs in input_sets
    ]
    return [unpack(main(*xs, *params.get("main", []))) for xs in sets]


def unpack(y: Any) -> object:
    y = torch.utils.dlpack.from_dlpack(y) if hasattr(y, "__dlpack__") else y
    return [*map(unpack, y)] if type(y).__name__ == "Array" else y
