"""A `torch.compile` backend that runs Inductor's passes over the FX graph, and generates no code.

The passes fuse patterns, remove operations and make writes in place again. Eager kernels run the
graph that they leave, so their mistakes show in a fraction of the time that Inductor takes.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any
from unittest.mock import patch

from fuzzer.tracing import function_name, package_path
from fuzzer.verdict import Frame

if TYPE_CHECKING:
    from torch.fx import Graph, GraphModule


def compile_graph(
    graph: GraphModule,
    inputs: list[Any],
    mode: str = "default",
    options: dict[str, Any] | None = None,
) -> Any:
    from torch._functorch import config
    from torch._inductor import list_mode_options
    from torch._inductor.compile_fx import compile_fx

    patches = list_mode_options(mode) | (options or {})
    with config.patch(enable_autograd_cache=False):  # It would serve Inductor's generated code.
        return compile_fx(graph, inputs, inner_compile=_optimised, config_patches=patches)


def _optimised(graph: GraphModule, inputs: list[Any], is_inference: bool = False, **_: Any) -> Any:
    """Do what `compile_fx_inner` does before it lowers a graph."""
    import torch
    from torch._functorch._aot_autograd.utils import make_boxed_func
    from torch._inductor import compile_fx as inductor
    from torch._inductor.fx_passes import post_grad
    from torch._inductor.pattern_matcher import LoweringPatternEntry
    from torch._inductor.virtualized import V

    post_grad.view_to_reshape(graph)
    with torch.no_grad():
        fake_mode = inductor.fake_tensor_prop(graph, inputs)
    inductor._recursive_record_original_output_strides(graph)
    # These patterns are replaced by lowerings, which eager cannot run.
    with V.set_fake_mode(fake_mode), patch.object(LoweringPatternEntry, "apply", lambda *_: None):
        inductor._recursive_post_grad_passes(graph, is_inference=is_inference)
    return make_boxed_func(graph)


@contextmanager
def watch_rewrites(skipped: Frame | None) -> Iterator[list[Frame]]:
    """List the passes and patterns that change a graph, in order. One of them may be skipped."""
    from torch._inductor import pattern_matcher as matcher
    from torch.fx.passes.graph_transform_observer import GraphTransformObserver as Observer

    rewrites: list[Frame] = []

    def watched(rule: Callable[..., Any], graph: Graph, apply: Callable[[], Any]) -> Any:
        if (frame := _definition(rule)) == skipped:
            return None
        before, count = str(graph), len(rewrites)
        result = apply()
        # A pass that only applies patterns is not listed beside them.
        if len(rewrites) == count and str(graph) != before:
            rewrites.append(frame)
        return result

    def a_pass(apply: Callable[..., Any]) -> Callable[..., Any]:
        return lambda self, rule: watched(rule, self.gm.graph, lambda: apply(self, rule))

    def a_pattern(apply: Callable[..., Any]) -> Callable[..., Any]:
        return lambda self, match, graph, node: watched(
            _rule_of(self), graph, lambda: apply(self, match, graph, node)
        )

    with ExitStack() as patches:
        for owner, name, wrap in (
            (Observer, "apply_graph_pass", a_pass),
            (Observer, "apply_gm_pass", a_pass),
            (matcher.GraphPatternEntry, "apply", a_pattern),
            (matcher.ReplacementPatternEntry, "apply", a_pattern),
        ):
            patches.enter_context(patch.object(owner, name, wrap(getattr(owner, name))))
        yield rewrites


def _rule_of(pattern: Any) -> Any:
    """Return the function that handles a match, or else the one that is traced to replace it."""
    check = pattern.extra_check
    handler = getattr(pattern, "handler", None)
    return handler or inspect.getclosurevars(check).nonlocals.get("replace_fn", check)


def _definition(function: Any) -> Frame:
    while isinstance(function := inspect.unwrap(function), partial):
        function = function.func
    # A user's own pass may be an object.
    code = getattr(function, "__code__", None) or function.__call__.__code__
    name = function_name(code.co_qualname)
    return Frame(package_path(code.co_filename), code.co_firstlineno, name)
