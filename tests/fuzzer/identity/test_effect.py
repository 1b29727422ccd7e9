import pytest
import torch

from fuzzer.backends.base import Backend, Traits
from fuzzer.identity.effect import (
    FALSE_NAN,
    IGNORES,
    INFINITE,
    NARROWS,
    ROUNDS,
    SATURATES,
    SINGLE,
    UNPROMOTED,
    WIDENS,
    effect_of,
)
from fuzzer.oracle.reference import Reference
from fuzzer.run.observation import observe
from fuzzer.subject import Subject
from strategies.program.render import source
from tests.written import Writer


@pytest.mark.parametrize(
    ("op", "dtype", "instead", "effect"),
    [
        ("sqrt", torch.float64, lambda x: x.float().sqrt().double(), SINGLE),
        ("sqrt", torch.float64, lambda x: x, ""),
        ("square", torch.uint8, lambda x: x.int().square().clamp(max=255).byte(), SATURATES),
        ("square", torch.uint8, lambda x: x, ""),
        ("square", torch.int32, lambda x: x, ""),
        ("abs", torch.float16, lambda x: x.float(), WIDENS),
        ("sqrt", torch.int32, lambda x: x, f"{UNPROMOTED}, for torch.float32"),
        ("isnan", torch.float32, lambda x: x > 0, ""),
    ],
)
def test_the_effect_of_a_wrong_result(op, dtype, instead, effect):
    assert effect_on(op, torch.tensor([2, 19], dtype=dtype), instead) == effect


@pytest.mark.parametrize(("value", "effect"), [(2**24 + 1, ROUNDS), (2**40 + 1, "")])
def test_an_integer_that_went_through_float32(value, effect):
    assert effect_on("neg", torch.tensor([value]), lambda x: -x.float().long()) == effect


@pytest.mark.parametrize(
    ("op", "other", "instead", "effect"),
    [
        ("ne", 0.5, lambda x: x != 0, NARROWS),
        ("mul", 1.0, lambda x: x, NARROWS),
        ("mul", 1.0, lambda x: x.double(), ""),
        ("ne", 1.0, lambda x: x == 1, ""),
    ],
)
def test_a_number_that_was_cast_to_the_tensor(op, other, instead, effect):
    assert effect_on(op, torch.tensor([0]), instead, other=other) == effect


def test_a_float64_that_stops_at_the_largest_float32():
    x = torch.tensor([torch.inf], dtype=torch.float64)
    assert effect_on("abs", x, lambda x: x.float().nan_to_num().double()) == SINGLE


@pytest.mark.parametrize(
    ("op", "arguments", "instead", "effect"),
    [
        ("add", {"other": 1, "alpha": 2}, lambda x: x + 1, f"{IGNORES} alpha"),
        ("add", {"other": 1, "alpha": 2}, lambda x: x + 5, ""),
        ("norm", {"keepdim": True}, torch.norm, f"{IGNORES} its keywords"),
        ("neg", {}, torch.abs, ""),
    ],
)
def test_an_option_that_was_ignored(op, arguments, instead, effect):
    assert effect_on(op, torch.tensor([1.0]), instead, **arguments) == effect


def test_an_int_that_was_cast_to_a_mask():
    assert effect_on("mul", torch.tensor([True]), lambda x: x, other=1) == NARROWS


def test_a_float64_that_was_compared_with_a_float32():
    x = torch.tensor([1.71], dtype=torch.float64)
    assert effect_on("eq", x, lambda x: x == torch.tensor(1.71).item(), other=1.71) == SINGLE


@pytest.mark.parametrize(("value", "effect"), [(torch.inf, INFINITE), (torch.nan, "")])
def test_inf_is_told_from_nan(value, effect):
    assert effect_on("abs", torch.tensor([value]), torch.nan_to_num) == effect


@pytest.mark.parametrize(("op", "effect"), [("logical_not", FALSE_NAN), ("isinf", "")])
def test_nan_that_was_cast_to_false(op, effect):
    assert effect_on(op, torch.tensor([torch.nan]), torch.isnan) == effect


def effect_on(op, tensor, instead, **arguments):
    w = Writer()
    program = w.program(w.call(op, w.holding(tensor), **arguments))
    subject, backend = Subject(source(program)), Backend("wrong", lambda _, xs: instead(*xs))
    verdict = Reference(subject).judge(observe(subject, backend), Traits())
    assert verdict.is_wrong_result
    return effect_of(program, verdict)
