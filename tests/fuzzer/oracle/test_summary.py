"""A verdict says what was compared, and what was not compared does not pass."""

import itertools
from dataclasses import astuple

import pytest
import torch

X = "T([1.0, 2.0, 4.0])"


def test_each_output_has_its_count_and_its_largest_errors(judge):
    verdict = judge("x, x, x.char()", "T([2.0, 300.0])", "x, x + 1, T([2, 127]).char()")
    assert list(map(astuple, verdict.outputs)) == [
        ("output 0", 2, 2, 0, 0, None),
        ("output 1", 2, 2, 1, 0.5, None),
        ("output 2", 2, 1, 0, 0, None),
    ]


@pytest.mark.parametrize(
    ("body", "name"),
    [
        ("{'logits': x, 'states': (x, VALUE)}", "states[1]"),
        ("SimpleNamespace(logits=VALUE, label='a')", "logits"),
        ("x, SimpleNamespace(layers=[SimpleNamespace(keys=VALUE)])", "output[1].layers[0].keys"),
        ("__import__('dataclasses').make_dataclass('Out', ['a', 'b'])(x, VALUE)", "b"),
        ("(VALUE).max(0)", "values"),
    ],
)
def test_tensors_inside_any_container_are_compared_and_named(judge, body, name):
    right, wrong = body.replace("VALUE", "x + 1"), body.replace("VALUE", "x + 2")
    assert judge(right, X, right, keeps_structure=True, thorough=True).outcome == "pass"
    verdict = judge(right, X, wrong, keeps_structure=True)
    assert verdict.explanation.startswith(f"{name}: ")
    assert name in [output.name for output in verdict.outputs]


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("F.gelu(F.dropout(x, 0.1))", "dropout in training mode: call `eval()`"),
        ("x + torch.rand(3)", "random numbers from rand"),
        ("torch.empty(3)", "uninitialised memory"),
        ("(x * 1e9).char()", "a cast of NaN, Inf or a number that is out of range"),
        ("lambda: x", "an object of type function"),
        ("x + __import__('os').urandom(1)[0] + __import__('time').time() % 1", "from run to run"),
    ],
)
def test_an_unjudged_output_is_named_with_its_cause_even_if_it_agrees(judge, output, cause):
    body = f"x + 1, {output}"
    verdict = judge(body, X, body, thorough=True)
    assert verdict.outcome == "undefined"
    assert verdict.explanation.startswith("output 1 cannot be judged: ")
    assert [cause in each.unjudged for each in verdict.unjudged] == [True]
    assert judge(body, X, f"x + 2, {output}", thorough=True).outcome == "fail"


def test_each_unjudged_output_has_its_own_cause(judge):
    body = "torch.empty(2), F.dropout(x)"
    first, second = judge(body, X, body, thorough=True).unjudged
    assert ("uninitialised" in first.unjudged, "dropout" in second.unjudged) == (True, True)


def test_slight_variation_in_eager_is_mentioned_and_widens_nothing(judge, monkeypatch):
    monkeypatch.setattr(torch, "runs", itertools.count(), raising=False)
    body = "x + next(torch.runs) % 5 * 5e-7"
    verdict = judge(body, X, "x", thorough=True)
    assert (verdict.outcome, "eager itself varies" in verdict.explanation) == ("pass", True)
    assert judge(body, X, "x * 1.001", thorough=True).outcome == "fail"
