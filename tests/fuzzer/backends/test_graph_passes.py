"""The stage that stops after Inductor's graph passes, with bugs planted in those."""

import pytest
import torch
from torch._inductor import config
from torch._inductor import pattern_matcher as matcher
from torch._inductor.async_compile import AsyncCompile

from fuzzer.backends import dynamo, graph_passes, registry
from tests.written import run_once

aten = torch.ops.aten
X = torch.arange(1.0, 5.0).reshape(2, 2)


class Model(torch.nn.Module):
    def forward(self, x):
        return torch.sin(x.clone()) @ x + x @ x  # The sum of products has a lowering of its own.


def run(x=X, backend="inductor"):
    stages = {stage.name: stage for stage in registry.load(backend).stages}
    return run_once(stages[dynamo.PASSES.name], Model(), [x])


def sin_to_cos(graph):
    for node in graph.find_nodes(op="call_function", target=aten.sin.default):
        node.target = aten.cos.default


def test_it_computes_results_and_gradients_without_generating_code(monkeypatch):
    monkeypatch.delattr(AsyncCompile, "wait")
    ours, eager = (X.clone().requires_grad_() for _ in range(2))
    torch.testing.assert_close(run(), Model()(X))
    run(ours).sum().backward()
    Model()(eager).sum().backward()
    torch.testing.assert_close(ours.grad, eager.grad)


def test_a_wrong_pass_shows_is_listed_and_can_be_skipped():
    with config.patch(post_grad_custom_post_pass=sin_to_cos):
        with graph_passes.watch_rewrites(None) as rewrites:
            assert not torch.allclose(run(), Model()(X))
        (planted,) = (each for each in rewrites if each.function == "sin_to_cos")
        assert planted.line == sin_to_cos.__code__.co_firstlineno
        assert "remove_noop_ops" in [each.function for each in rewrites]
        assert "remove_assert_ops" not in [
            each.function for each in rewrites
        ]  # It changed nothing.
        with graph_passes.watch_rewrites(planted):
            torch.testing.assert_close(run(), Model()(X))


def test_a_pattern_is_listed_in_place_of_the_pass_that_applies_it():
    patterns = matcher.PatternMatcherPass()
    sine = matcher.CallFunction(aten.sin.default, matcher.Arg())

    @matcher.register_graph_pattern(sine, pass_dict=patterns)
    def handler(match, x):
        match.output_node().target = aten.cos.default

    with config.patch(post_grad_custom_post_pass=patterns.apply):
        with graph_passes.watch_rewrites(None) as rewrites:
            assert not torch.allclose(run(), Model()(X))
        assert rewrites[-1].function.endswith(".handler")
        with graph_passes.watch_rewrites(rewrites[-1]):
            torch.testing.assert_close(run(), Model()(X))


@pytest.mark.parametrize(("setting", "runs"), [("", True), (",mode=lite", False)])
def test_it_follows_the_users_settings(setting, runs):
    with graph_passes.watch_rewrites(None) as rewrites:
        run(backend=f"inductor{setting}")
    assert ("remove_noop_ops" in [each.function for each in rewrites]) is runs
