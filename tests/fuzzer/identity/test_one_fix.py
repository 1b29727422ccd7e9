"""Failures that one fix would end are one record."""

from contextlib import closing

import pytest
import torch

from fuzzer.jobs import Target
from fuzzer.run.runner import Runner
from fuzzer.triggers.signature import signature
from fuzzer.triggers.symptom import Symptom
from fuzzer.triggers.trigger import CallPattern, Origin, Trigger
from fuzzer.verdict import Kind
from strategies.eager.facts import Fact, Property
from tests.fuzzer.filing.filing import shrink
from tests.written import Writer

BACKEND = """
import torch
import torch.nn.functional as F

def convolve(module, x):
    convolution = F.conv1d if module.weight.ndim == 3 else F.conv2d
    return convolution(x, module.weight, module.bias, module.stride, module.padding)

def logged(function):
    def wrapper(*args, **kwargs):
        result = function(*args, **kwargs)
        return result
    return wrapper

@logged
def hyperbolic(function, x):
    y = function(x)
    return y + 1

def normalise(module, x):
    return F.layer_norm(x, module.normalized_shape) * module.weight

class Converting(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.sinh:
            return hyperbolic(function, *args)
        return function(*args, **kwargs or {})

def run(model, inputs):
    for module in model.modules():
        if isinstance(module, torch.nn.Conv1d | torch.nn.Conv2d):
            module.forward = convolve.__get__(module)
        if isinstance(module, torch.nn.LayerNorm):
            module.forward = normalise.__get__(module)
    with Converting():
        return model(*inputs)
"""


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    (path := tmp_path_factory.mktemp("one-fix") / "mine.py").write_text(BACKEND)
    with closing(Runner(Target(f"{path}:run"))) as runner:
        yield runner


def padded(rank, mode):
    w = Writer()
    weight = w.holding(torch.ones(1, 1, *[2] * rank), "parameter")
    arguments = dict(weight=weight, padding=1, padding_mode=mode)
    return w.program(
        w.call(f"conv{rank}d", w.input(1, 1, *[3] * rank), f"nn.Conv{rank}d", **arguments)
    )


def test_an_ignored_argument_is_one_failure_in_every_rank_and_value(runner):
    first, second = (
        shrink(runner, padded(*x)).ending.finding for x in [(1, "reflect"), (2, "circular")]
    )
    assert first.title != second.title and first.identity == second.identity


def test_an_operator_of_the_baseline_has_a_location_too(runner):
    w = Writer()
    found = shrink(runner, w.program(w.call("sinh", w.input(3)))).ending.finding
    assert found.locations[0].endswith(" hyperbolic")
    assert not any(each.endswith("wrapper") for each in found.locations)


def test_a_title_says_that_an_argument_must_be_absent(runner):
    w = Writer()
    program = w.program(w.call("layer_norm", w.input(2, 3), "nn.LayerNorm", normalized_shape=(3,)))
    title = shrink(runner, program).ending.finding.title
    assert title == "nn.LayerNorm without weight: raises TypeError"


def signature_of(op, *facts, kind=Kind.VALUE, ignored="", **pattern):
    call, origin = CallPattern(op, facts, **pattern), Origin("importer", code=("a.py:convert",))
    return signature("", Trigger(Symptom(kind), (call,), origin=origin, ignored=ignored))


def given(argument):
    return Fact(Property.GIVEN, argument)


def test_a_spelling_whose_arguments_are_not_read_is_one_failure():
    keyword = Fact(Property.BY_KEYWORD)
    stride = signature_of("conv1d", given("stride"), keyword, ignored="stride")
    assert stride == signature_of("conv1d", given("padding"), keyword)
    assert stride != signature_of("conv1d", given("stride"), ignored="stride")


def test_a_function_that_mishandles_nan_is_one_failure():
    nan = Fact(Property.NONFINITE)
    lower = signature_of("clamp", given("min"), nan, kind=Kind.NONFINITE)
    assert lower == signature_of("hardtanh", nan, kind=Kind.NONFINITE)
    assert lower != signature_of("clamp", given("min"), given("max"))


def test_mixed_dtypes_are_one_failure_in_either_order():
    mixed = Fact(Property.MIXED_DTYPES)
    assert signature_of("cat", mixed) == signature_of("cat", mixed, dtypes=("float64",))
    assert signature_of("cat") != signature_of("cat", dtypes=("float64",))
