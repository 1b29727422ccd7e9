"""What `tvm-fx` and `tvm-export` share: the options, the stages, and the run on the Relax VM."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from fuzzer.backends import speedups
from fuzzer.backends.base import Backend, Example, Option, Run, Stage, static
from fuzzer.backends.builtin import export
from fuzzer.backends.capture import compact, guarded
from fuzzer.backends.manifest import Manifest, Setting
from fuzzer.backends.tvm.refusals import refuses

if TYPE_CHECKING:
    from torch import Tensor, nn

PACKAGES = {"tvm": "apache-tvm"}
ENVIRONMENT = {"TVM_NUM_THREADS": "{threads}"}
VARIABLES = ("TVM_",)
WEIGHTS = Setting("weights", ("embedded", "parameters"))
OPTIONS = (Option("pipeline", ("default", "fusing")), Option("target", ("generic", "native")))


def run_on_each(
    module: Any, input_sets: list[list[Tensor]], pipeline: str = "", target: str = ""
) -> list[object]:
    import tvm.relax.frontend

    module, params = tvm.relax.frontend.detach_params(module)
    cpu = tvm.target.Target.from_device("cpu") if target == "native" else tvm.target.Target("llvm")
    passes = tvm.relax.get_default_pipeline(cpu) if pipeline == "fusing" else "default"
    built = tvm.compile(module, cpu, relax_pipeline=passes)
    main = tvm.relax.VirtualMachine(built, tvm.cpu())["main"]
    return [unpack(main(*map(to_tvm, xs), *params.get("main", []))) for xs in input_sets]


def to_tvm(x: Tensor) -> Any:
    import tvm

    # It is copied, because TVM's kernels reject the strides of torch's empty tensors.
    return tvm.runtime.from_dlpack(compact(x)).copyto(tvm.cpu())


def unpack(y: Any) -> object:
    import torch

    y = torch.utils.dlpack.from_dlpack(y) if hasattr(y, "__dlpack__") else y
    return [*map(unpack, y)] if type(y).__name__ == "Array" else y


def run_exported(model: nn.Module, input_sets: list[list[Tensor]]) -> list[Any]:
    return export.run_decomposed(model, [[compact(x) for x in xs] for xs in input_sets])


def run_imported(
    model: nn.Module, input_sets: list[list[Tensor]], to_relax: Callable[..., Any]
) -> list[object]:
    """Run the imported graph as torch source from our generator. A refusal means "unknown"."""
    from fuzzer.backends.tvm.relax.generator import translate

    module, outputs = to_relax(model, input_sets), []
    for inputs in input_sets:
        generated = translate(specialised(module, inputs)).build()
        try:
            outputs.append(generated(*map(compact, inputs)))
        except Exception as error:
            raise NotImplementedError(f"torch cannot run the generated source: {error}") from error
    return outputs


def specialised(module: Any, inputs: list[Tensor]) -> Any:
    """Return the module with these inputs' sizes for its symbols, which the generator lacks."""
    from tvm import relax, tirx

    from fuzzer.backends.tvm.relax.versions import type_of

    sizes = {
        dim: size
        for parameter, x in zip(module["main"].params, inputs, strict=False)
        for dim, size in zip(type_of(parameter).shape.values, x.shape, strict=True)
        if isinstance(dim, tirx.Var)
    }
    try:
        return relax.transform.BindSymbolicVars(sizes)(module) if sizes else module
    except Exception as error:
        raise NotImplementedError(f"Relax cannot bind the graph's sizes: {error}") from error


def lowered(model: nn.Module, inputs: list[Tensor], to_relax: Callable[..., Any]) -> set[str]:
    blocks = to_relax(model, [inputs])["main"].body.blocks
    called = (getattr(binding.value, "op", None) for block in blocks for binding in block.bindings)
    return {op.name for op in called if op is not None} - {"relax.astype"}


def start() -> tuple[str, ...]:
    """Import TVM before the sandbox forks, so that no executor has to."""
    import_module("fuzzer.backends.tvm.relax.importers")
    import_module("fuzzer.backends.tvm.relax.generator")
    return ("tvm_ffi",)


def manifest(
    importer: str,
    to_relax: Callable[..., Any],
    run: Run,
    run_tuned: Run,
    run_dynamic: Run,
    example: Example,
) -> Manifest:
    """`run` is the shortest to print, and `run_tuned` takes the settings and options."""

    def configure(weights: str = "embedded", **options: str) -> Backend:
        keep_params = {"keep_params": True} if weights == "parameters" else {}
        imported = partial(run_imported, to_relax=partial(to_relax, **keep_params))
        stages = (
            Stage("importer", ("tvm/relax/frontend/torch/",), static(imported), False, imported),
            Stage("compiler", ("tvm/relax/transform/legalize_ops/", "tvm/topi/")),
        )
        is_exported = importer == "export"
        return Backend(
            f"tvm-{importer}",
            guarded(run_tuned if options or keep_params else run, importer),
            {**keep_params, **options},
            run_dynamic=guarded(run_dynamic, importer, dynamic=True),
            stages=(export.stage(run_exported), *stages) if is_exported else stages,
            options=OPTIONS,
            lowered=partial(lowered, to_relax=to_relax),
            refuses=refuses,
            speedups=(*speedups.TVM, *speedups.EXPORT) if is_exported else speedups.TVM,
            start=start,
            forks=True,
            example=example,
        )

    entry_point = {"fx": "from_fx", "export": "from_exported_program"}[importer]
    return Manifest(
        configure,
        PACKAGES,
        options=OPTIONS,
        settings=(WEIGHTS,),
        environment=ENVIRONMENT,
        variables=VARIABLES,
        entry_point=entry_point,
    )
