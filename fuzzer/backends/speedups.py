"""Patches that make a backend faster during the search. No final verdict or script uses them.

Each is a context manager that undoes itself, and none changes the code that a backend generates.
"""

import typing
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any

from fuzzer.backends.base import Speedup


@contextmanager
def applied(speedups: Iterable[Speedup]) -> Iterator[None]:
    with ExitStack() as patches:
        for speedup in speedups:
            # Another version of the library may lack what is patched. It is then only slower.
            with suppress(AttributeError, ImportError):
                patches.enter_context(speedup())
        yield


@contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    original = vars(owner).get(name) or getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


@cache
def memoised(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a caching version of a function, whose cache lasts from one run to the next."""
    return cache(function)


@contextmanager
def no_graph_caches() -> Iterator[None]:
    """Skip hashing and saving each graph, since the search never compiles one twice."""
    from torch._functorch import config as aot
    from torch._inductor import config

    with config.patch(fx_graph_cache=False), aot.patch(enable_autograd_cache=False):
        yield


@contextmanager
def cached_operator_tables() -> Iterator[None]:
    """Compute once what depends only on which operators exist. Our programs register none."""
    from torch._export import utils

    with (
        replaced(utils, "_materialize_cpp_cia_ops", memoised(utils._materialize_cpp_cia_ops)),
        replaced(utils, "_check_valid_to_preserve", memoised(utils._check_valid_to_preserve)),
    ):
        yield


@contextmanager
def cpu_overrides_only() -> Iterator[None]:
    """Override composite operators for the CPU alone, where export does so for every device."""
    from torch import _ops
    from torch.export import exported_program

    with ExitStack() as patches:
        for name in ("_BACKEND_KEYS_TO_OVERRIDE", "_AUTOGRAD_ALIAS_BACKEND_KEYS_TO_OVERRIDE"):
            keys = [k for k in getattr(exported_program, name) if k.name.endswith(("CPU", "Meta"))]
            patches.enter_context(replaced(exported_program, name, keys))
        # Each override evaluates an annotation, which only typing's `Callable` caches.
        patches.enter_context(replaced(_ops, "Callable", typing.Callable))
        yield


@contextmanager
def cached_onnx_registry() -> Iterator[None]:
    """Build the table of converters once for each opset, and not for each export."""
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    build = staticmethod(memoised(ONNXRegistry.from_torchlib))
    with replaced(ONNXRegistry, "from_torchlib", build):
        yield


DYNAMO: tuple[Speedup, ...] = ()
INDUCTOR = (*DYNAMO, no_graph_caches)
INDUCTOR_CPU = INDUCTOR
EXPORT = (cached_operator_tables, cpu_overrides_only)
ONNX = (*EXPORT, cached_onnx_registry)
TVM: tuple[Speedup, ...] = ()
TRACER: tuple[Speedup, ...] = ()
OPENVINO = TRACER
