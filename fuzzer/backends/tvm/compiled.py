"""What `tvm-fx` and `tvm-export` share: the options, the stages, and the run on the Relax VM."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from fuzzer.backends import speedups
from fuzzer.backends.base import Backend, Compile, Compiled, Inputs, Option, Stage, Template, Traits
from fuzzer.backends.capture import compact, export_stage, guarded
from fuzzer.backends.manifest import Manifest, Setting
from fuzzer.backends.tvm.refusals import refuses

if TYPE_CHECKING:
    from torch import Tensor, nn

PACKAGES = {"tvm": "apache-tvm"}
ENVIRONMENT = {"TVM_NUM_THREADS": "{threads}"}
VARIABLES = ("TVM_",)
WEIGHTS = Setting("weights", ("embedded", "parameters"))
OPTIONS = (Option("pipeline", ("default", "fusing")), Option("target", ("generic", "native")))

# The end of a template, after the statements that make `mod`.
_RUN = """\
vm = tvm.relax.VirtualMachine(tvm.compile(mod, %s), tvm.cpu())
vm["main"]({args:tvm.runtime.from_dlpack(t.detach().contiguous())})"""


def on_vm(module: Any, pipeline: str = "", target: str = "") -> Compiled:
    import tvm.relax.frontend

    module, params = tvm.relax.frontend.detach_params(module)
    cpu = tvm.target.Target.from_device("cpu") if target == "native" else tvm.target.Target("llvm")
    passes = tvm.relax.get_default_pipeline(cpu) if pipeline == "fusing" else "default"
    built = tvm.compile(module, cpu, relax_pipeline=passes)
    main = tvm.relax.VirtualMachine(built, tvm.cpu())["main"]
    return lambda inputs: unpack(main(*map(to_tvm, inputs), *params.get("main", [])))


def to_tvm(x: Tensor) -> Any:
    import tvm

    # It is copied, because TVM's kernels reject the strides of torch's empty tensors.
    return tvm.runtime.from_dlpack(compact(x)).copyto(tvm.cpu())


def unpack(y: Any) -> object:
    import torch

    y = torch.utils.dlpack.from_dlpack(y) if hasattr(y, "__dlpack__") else y
    return [*map(unpack, y)] if type(y).__name__ == "Array" else y


def compile_imported(
    model: nn.Module, examples: list[Inputs], to_relax: Callable[..., Any]
) -> Compiled:
    """Run the imported graph as torch source from our generator. A refusal means "unknown"."""
    from fuzzer.backends.tvm.relax.generator import translate

    module = to_relax(model, examples)

    def run(inputs: Inputs) -> object:
        generated = translate(specialised(module, inputs)).build()
        try:
            return generated(*map(compact, inputs))
        except Exception as error:
            raise NotImplementedError(f"torch cannot run the generated source: {error}") from error

    return run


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
    import_module("tvm.relax.frontend.torch")
    import_module("fuzzer.backends.tvm.relax.generator")
    return ("tvm_ffi",)


def completed(importing: Template, pipeline: str = "", target: str = "") -> Template:
    """Return a template that goes on from the import, to build the module and run it."""
    if pipeline or target:
        cpu = 'tvm.target.Target.from_device("cpu")' if target else 'tvm.target.Target("llvm")'
        fusing = ", relax_pipeline=tvm.relax.get_default_pipeline(cpu)" if pipeline else ""
        end = f"cpu = {cpu}\n" + _RUN % f"target=cpu{fusing}"
    else:
        end = _RUN % 'target="llvm"'
    dynamic = importing.dynamic_calls
    return replace(importing, calls=importing.calls + end, dynamic_calls=dynamic and dynamic + end)


def manifest(
    importer: str, to_relax: Callable[..., Any], compile: Compile, importing: Template
) -> Manifest:
    def configure(weights: str = "embedded", **options: str) -> Backend:
        keep_params = {"keep_params": True} if weights == "parameters" else {}
        imported = partial(compile_imported, to_relax=partial(to_relax, **keep_params))
        stages = (
            Stage("importer", ("tvm/relax/frontend/torch/",), imported),
            Stage("compiler", ("tvm/relax/transform/legalize_ops/", "tvm/topi/")),
        )
        is_exported = importer == "export"
        return Backend(
            guarded(compile, importer),
            {**keep_params, **options},
            Traits(dynamic=True),
            stages=(export_stage(), *stages) if is_exported else stages,
            lowered=partial(lowered, to_relax=to_relax),
            refuses=refuses,
            speedups=(*speedups.TVM, *speedups.EXPORT) if is_exported else speedups.TVM,
            start=start,
            forks=True,
            template=None if keep_params else completed(importing, **options),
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
