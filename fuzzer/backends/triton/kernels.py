"""Takes the place of the GPU under Inductor's Triton code generator.

Triton's real front end checks each kernel as it would for a GPU, so a kernel that it rejects is a
failure. Triton's interpreter then runs the kernel, and whatever that cannot do is a refusal.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING, Any
from unittest.mock import patch

from fuzzer.backends.base import Compiled, Inputs
from fuzzer.backends.dynamo import compile_model
from fuzzer.backends.triton.arithmetic import KernelAssertionError, gpu_arithmetic

if TYPE_CHECKING:
    from torch import nn


def compile_interpreted(model: nn.Module, examples: list[Inputs], **settings: Any) -> Compiled:
    return interpreted_kernels()(compile_model(model, examples, **settings))


@contextmanager
def interpreted_kernels() -> Iterator[None]:
    """Make Inductor generate Triton kernels for CPU tensors, and interpret them. No GPU runs."""
    from torch._inductor.async_compile import AsyncCompile
    from torch._inductor.graph import GraphLowering

    with (
        patch.object(AsyncCompile, "triton", InterpretedKernel),
        patch.object(AsyncCompile, "use_process_pool", lambda *_: False),
        # Or the backward pass would be compiled later, without these patches.
        patch("torch._functorch.config.force_non_lazy_backward_lowering", True),
        # Inductor would pass a 0-d CPU tensor as a number, and passes a GPU's by its address.
        patch.object(GraphLowering, "is_unspec_arg", lambda graph, name: False),
        # These two look for a driver.
        patch("torch._inductor.runtime.triton_helpers.set_driver_to_cpu", lambda: None),
        patch("torch.utils._triton.triton_hash_with_backend", lambda: "interpreter"),
    ):
        yield


class InterpretedKernel:
    """A generated kernel, with the first of the block sizes that the autotuner would try."""

    def __init__(self, name: str, source: str, device_str: str = "cpu") -> None:
        from torch._inductor.codecache import PyCodeCache

        self.tuner = getattr(PyCodeCache.load(source), name)
        meta = self.tuner._create_compile_meta(self.tuner.configs[0])
        self.signature, self.constants = meta["signature"], meta["constants"]
        self.check()

    def check(self) -> None:
        """Raise what Triton's front end would raise for an A100."""
        from triton._C.libtriton import ir
        from triton.backends.compiler import GPUTarget
        from triton.compiler import ASTSource, make_backend

        backend, context = make_backend(target := GPUTarget("cuda", 80, 32)), ir.context()
        options = backend.parse_options({"debug": True, "sanitize_overflow": False})
        ir.load_dialects(context)
        functions, modules = backend.get_codegen_implementation(options), backend.get_module_map()
        source = ASTSource(self.tuner.fn, self.signature, self.constants)
        source.make_ir(target, options, functions, modules, context)

    def run(self, *values: Any, stream: object) -> None:
        values, grid = self.tuner._interpret_args_grid(values, self.tuner.configs[0])
        with interpreter(self.tuner.fn) as builder:
            arguments = map(as_argument, values, self.signature.values())
            keywords = dict(zip(self.signature, arguments, strict=False)) | self.constants
            builder.set_grid_dim(*grid)
            for index in product(*map(range, grid)):
                builder.set_grid_idx(*index)
                self.tuner.fn(**keywords)


def as_argument(value: Any, declared: str) -> Any:
    """Give a value the type that the kernel declares. The interpreter would choose by its size."""
    import numpy as np
    import triton.language as tl
    from triton.runtime.interpreter import TensorHandle, _get_np_dtype

    if declared == "constexpr":
        return value
    kind = tl.str_to_ty(declared, None)
    data = np.array([value.data_ptr() if kind.is_ptr() else value], _get_np_dtype(kind))
    return tl.tensor(TensorHandle(data, kind), kind)


@contextmanager
def interpreter(kernel: Any) -> Iterator[Any]:
    """Let Triton's functions be called. `TRITON_INTERPRET=1` would switch off the front end."""
    import numpy as np
    import triton.language as tl
    from triton.language.extra.cuda import libdevice
    from triton.runtime import JITFunction
    from triton.runtime import interpreter as module

    def call(function: Any, *arguments: Any, **keywords: Any) -> Any:
        return module.InterpretedFunction(function.fn).rewrite()(*arguments, **keywords)

    builder = module.interpreter_builder
    options = replace(builder.options, debug=True, sanitize_overflow=False)  # as Inductor has them
    with ExitStack() as patches, np.errstate(all="ignore"):
        patches.callback(module._patch_lang(kernel.fn).restore)
        patches.callback((scope := module._patch_lang(tl.sum.fn)).restore)
        module._patch_builtin(libdevice, builder, scope)
        for name, function in vars(libdevice).items():
            # The stubs that a kernel names stand for NVIDIA's functions.
            if callable(function):
                scope.set_attr(tl.extra.libdevice, name, function)
        scope.set_attr(JITFunction, "__call__", call)
        scope.set_attr(builder, "options", options)
        gpu_arithmetic(scope.set_attr)
        try:
            yield builder
        except KernelAssertionError:
            raise
        except Exception as error:
            raise NotImplementedError(f"Triton's interpreter cannot run this: {error!r}") from None
