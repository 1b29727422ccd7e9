"""Patches that make a backend faster during the search. No final verdict or script uses them.

Each returns a context in which it applies. None changes the source that a backend generates.
"""

import ctypes
import os
import re
import sys
import typing
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache, lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

from fuzzer.backends.base import Speedup

_INCLUDE = re.compile(r"^\s*#include .*", re.MULTILINE)


@contextmanager
def applied(speedups: Iterable[Speedup]) -> Iterator[None]:
    with ExitStack() as patches:
        for speedup in speedups:
            patches.enter_context(speedup())
        yield


@cache
def memoised(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a caching version of a function, whose cache lasts from one run to the next."""
    return lru_cache(1 << 15, typed=True)(function)


@contextmanager
def _memoising(module: object, *names: str) -> Iterator[None]:
    functions: dict[str, Any] = {name: memoised(getattr(module, name)) for name in names}
    with patch.multiple(module, **functions):
        yield


@contextmanager
def no_compile_logs() -> Iterator[None]:
    """Skip what Dynamo prepares for logs that are off: its configuration, and names for lines."""
    from torch._dynamo import symbolic_convert, utils

    with (
        patch.object(utils, "_get_dynamo_config_for_logging", lambda: None),
        patch.object(utils, "_scrubbed_inductor_config_for_logging", lambda: None),
        patch.object(symbolic_convert, "get_funcname", lambda filename, line: None),
    ):
        yield


@contextmanager
def no_collection_after_compile() -> Iterator[None]:
    """Skip Dynamo's garbage collection, since the sandbox collects after each run."""
    from torch._dynamo import config

    with config.patch(run_gc_after_compile=False):
        yield


def no_random_state_tracker() -> AbstractContextManager[object]:
    """Skip twelve fake tensors that AOTAutograd reads only if `functionalize_rng_ops` is set."""
    from torch._functorch import aot_autograd

    return patch.object(aot_autograd, "PhiloxStateTracker", nullcontext)


@contextmanager
def no_graph_caches() -> Iterator[None]:
    """Skip hashing and saving each graph, since the search never compiles one twice."""
    from torch._functorch import config as aot
    from torch._inductor import config

    with config.patch(fx_graph_cache=False), aot.patch(enable_autograd_cache=False):
        yield


def one_dtype_table() -> AbstractContextManager[object]:
    """Fill Inductor's table of dtype rules once a run, and not for each generated expression."""
    from torch._inductor.dtype_propagation import DtypePropagationOpsHandler as Singleton

    return patch.object(Singleton, "__init__", cache(Singleton.__init__))


@contextmanager
def quick_simplify() -> Iterator[None]:
    """Spare SymPy's search for a simpler form of an index that is affine, or was seen before."""
    sympy, module = import_module("sympy"), import_module("sympy.simplify.simplify")
    simplify = _simplifier(module.simplify)
    # The second patch catches its recursive calls, on the arguments of `FloorDiv` for example.
    with patch.object(sympy, "simplify", simplify), patch.object(module, "simplify", simplify):
        yield


@cache
def _simplifier(simplify: Callable[..., Any]) -> Callable[..., Any]:
    sympy = import_module("sympy")
    remembered = memoised(simplify)

    def is_affine(expression: Any) -> bool:
        terms = (term.as_coeff_Mul() for term in sympy.Add.make_args(expression))
        return all(factor.is_Integer and (rest.is_Symbol or rest == 1) for factor, rest in terms)

    def quickly(expression: Any, *arguments: Any, **keywords: Any) -> Any:
        if not isinstance(expression, sympy.Expr):
            return simplify(expression, *arguments, **keywords)
        if is_affine(expression):
            return expression
        return remembered(expression, *arguments, **keywords)

    return quickly


@contextmanager
def remembered_algebra() -> Iterator[None]:
    """Remember SymPy's comparisons and expansions, since graphs share most of their indices."""
    sympy, relational = import_module("sympy"), import_module("sympy.core.relational")
    with _memoising(relational, "is_ge", "is_eq"), _memoising(sympy, "expand"):
        yield


def one_translation_unit() -> AbstractContextManager[object]:
    """Build a graph's C++ kernels together, since torch's headers are most of what each costs."""
    from torch._inductor.async_compile import AsyncCompile

    # The module that Inductor generates for a graph has one `AsyncCompile`. It hands that each
    # kernel, and then waits for them all.
    units: dict[AsyncCompile, _TranslationUnit] = defaultdict(_TranslationUnit)
    wait = AsyncCompile.wait

    def add(compiler: AsyncCompile, argtypes: list[str], source: str) -> Callable[..., None]:
        return units[compiler].add(argtypes, source)

    def build(compiler: AsyncCompile, scope: dict[str, Any]) -> None:
        if unit := units.pop(compiler, None):
            unit.build()
        wait(compiler, scope)

    return patch.multiple(AsyncCompile, cpp_pybinding=add, wait=build)


class _TranslationUnit:
    """Several kernels behind one Python binding, which takes a kernel's number and arguments."""

    def __init__(self) -> None:
        self._includes: list[str] = []
        self._definitions: list[str] = []
        self._cases: list[str] = []
        self._width = 0  # The binding takes as many arguments as the widest kernel.
        self._module: Any = None

    def add(self, argtypes: list[str], source: str) -> Callable[..., None]:
        """Add the source of a function called `kernel`. The result can be called after `build`."""
        number = len(self._cases)
        name, body = f"kernel_{number}", _INCLUDE.sub("", source)
        self._includes += _INCLUDE.findall(source)
        # The namespace keeps apart the helpers that kernels define. It does not rename C functions.
        self._definitions.append(
            f"#define kernel {name}\nnamespace unit_{number} {{\n{body}\n}}\n#undef kernel"
        )
        parsed = ", ".join(
            f"parse_arg<{argtype.replace('const ', '')}>(args, {position})"
            for position, argtype in enumerate(argtypes, 1)
        )
        self._width = max(self._width, len(argtypes))
        self._cases.append(f"case {number}: unit_{number}::{name}({parsed}); break;")

        def call(*arguments: Any) -> None:
            if len(arguments) != len(argtypes):
                raise RuntimeError(f"requires {len(argtypes)} args")  # as Inductor's binding does
            self._module.kernel(number, *arguments, *[None] * (self._width - len(arguments)))

        return call

    def build(self) -> None:
        from torch._inductor.codecache import CppPythonBindingsCodeCache as Bindings

        cases = " ".join(self._cases)
        dispatch = f"switch (parse_arg<int64_t>(args, 0)) {{ {cases} }} Py_RETURN_NONE;"
        binding = Bindings.suffix_template.format(
            arg_len=1 + self._width,
            call_entry_func=dispatch,
            entry_func="kernel",
            extra_parse_arg="",
        )
        source = "\n".join([*dict.fromkeys(self._includes), *self._definitions, binding])
        with _lean_build() if sys.platform == "linux" else nullcontext():
            self._module = Bindings.load(source)


def _lean_build() -> AbstractContextManager[object]:
    """Build with `-Og` and no warnings or debug information, and link to no large library.

    This process has loaded those already. The flags are changed at the last moment, since Inductor
    would precompile its header again for others. `-w` would hide some errors too.
    """
    import torch
    from torch._inductor import cpp_builder

    ctypes.CDLL(str(Path(torch.__file__).with_name("lib") / "libtorch_python.so"), os.RTLD_GLOBAL)
    run = cpp_builder.run_compile_cmd

    def run_lean(command: str, cwd: str) -> None:
        if ".main.cpp " in command:  # not the header or the CPU's probes, which later runs reuse
            command = re.sub(r" (-ltorch\w*|-Wall)(?= )", "", command)
            command += " -Og -Wno-overflow -g0 -nodefaultlibs -lm -lc -lgcc"
        run(command, cwd)

    return patch.object(cpp_builder, "run_compile_cmd", run_lean)


def lean_package() -> AbstractContextManager[object]:
    """Barely optimise AOTInductor's wrapper. With `-O0`, g++ would reject the compiled header."""
    from torch._inductor import cpp_builder

    run = cpp_builder.run_compile_cmd

    def run_lean(command: str, cwd: str) -> None:
        run(f"{command} -Og -g0" if ".wrapper.cpp " in command else command, cwd)

    return patch.object(cpp_builder, "run_compile_cmd", run_lean)


def cached_operator_tables() -> AbstractContextManager[object]:
    """Compute once what depends only on which operators exist. Our programs register none."""
    from torch._export import utils

    return _memoising(utils, "_materialize_cpp_cia_ops", "_check_valid_to_preserve")


@contextmanager
def cpu_overrides_only() -> Iterator[None]:
    """Override composite operators for the CPU alone, where export does so for every device."""
    from torch import _ops
    from torch.export import exported_program

    with ExitStack() as patches:
        for name in ("_BACKEND_KEYS_TO_OVERRIDE", "_AUTOGRAD_ALIAS_BACKEND_KEYS_TO_OVERRIDE"):
            keys = [k for k in getattr(exported_program, name) if k.name.endswith(("CPU", "Meta"))]
            patches.enter_context(patch.object(exported_program, name, keys))
        # Each override evaluates an annotation, which only typing's `Callable` caches.
        patches.enter_context(patch.object(_ops, "Callable", typing.Callable))
        yield


def cached_onnx_registry() -> AbstractContextManager[object]:
    """Build the table of converters once for each opset, and not for each export."""
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    build = staticmethod(memoised(ONNXRegistry.from_torchlib))
    return patch.object(ONNXRegistry, "from_torchlib", build)


def unoptimised_llvm() -> AbstractContextManager[object]:
    """Skip LLVM's passes over the code that TVM has generated, which take half of a build."""
    tvm, module = import_module("tvm"), import_module("tvm.tirx.build")
    build = module.codegen_build

    def build_quickly(code: Any, target: Any) -> Any:
        return build(code, tvm.target.Target({**target.export(), "opt-level": 0}))

    return patch.object(module, "codegen_build", build_quickly)


DYNAMO = (no_compile_logs, no_collection_after_compile, no_random_state_tracker)
LOWERING = (one_dtype_table, quick_simplify, remembered_algebra)
INDUCTOR = (*DYNAMO, *LOWERING, no_graph_caches)
INDUCTOR_CPU = (*INDUCTOR, one_translation_unit)
EXPORT = (cached_operator_tables, cpu_overrides_only, no_random_state_tracker)
AOTI = (*EXPORT, *LOWERING, lean_package)
ONNX = (*EXPORT, cached_onnx_registry)
TVM = (unoptimised_llvm,)
