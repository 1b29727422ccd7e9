"""What a failure has in common with those of other operators that share its cause."""

import math

import torch

from fuzzer.identity.ignoring import ignored
from fuzzer.verdict import Difference, Kind, Verdict
from strategies.catalogue.declarations import catalogue
from strategies.dtypes import BY_NAME, INTEGERS, name_of
from strategies.program.model import Program

SINGLE = "float64 is only as exact as float32"
ROUNDS = "it takes an integer that float32 cannot hold"
SATURATES = "integers saturate"
WIDENS = "the result is float32, whatever the operands"
UNPROMOTED = "the result keeps its operand's dtype"
INFINITE = "it takes Inf, and no NaN"
FALSE_NAN = "NaN counts as false"
IGNORES = "it ignores"
NARROWS = "a Python number is cast to the dtype of the tensor"


def effect_of(program: Program, verdict: Verdict) -> str:
    """Empty unless it is one of the telltale ones."""
    effect = _of_result(program, verdict)
    if effect and not effect.startswith(UNPROMOTED):
        return effect
    if _narrows_a_number(program, verdict):
        return NARROWS
    options = ignored(program, verdict.differences[0]) if verdict.differences else ""
    return f"{IGNORES} {options}" if options else effect


def _narrows_a_number(program: Program, verdict: Verdict) -> bool:
    """The shrinker would have made the number 1 if it could, and then the dtype must be wrong."""
    if len(program.calls) != 1 or len(program.leaves) != 1:
        return False
    (call,), (leaf,) = program.calls, program.leaves
    if not catalogue()[call.op].is_binary or leaf.dtype.is_floating_point:
        return False
    numbers = [call.arguments.get(key) for key in ("input", "other")]
    if verdict.kind is Kind.DTYPE:
        is_kept = verdict.differences[0].actual_type.startswith(name_of(leaf.dtype))
        wider = int | float if leaf.dtype == torch.bool else float
        return is_kept and any(isinstance(number, wider) for number in numbers)
    return any(
        torch.tensor(number, dtype=torch.float64).to(leaf.dtype).item() != number
        for number in numbers
        if isinstance(number, int | float)
    )


def _of_result(program: Program, verdict: Verdict) -> str:
    if not verdict.differences:
        return ""
    difference = verdict.differences[0]
    if _stops_at_float32(difference):
        return SINGLE
    if verdict.kind is Kind.NONFINITE:
        if not any(leaf.tensor().isnan().any() for leaf in program.leaves):
            return INFINITE
        return FALSE_NAN * (difference.expected_type.startswith("bool") and _casts_first(program))
    expected, actual = (
        BY_NAME.get(text.partition("[")[0])
        for text in (difference.expected_type, difference.actual_type)
    )
    if difference.kind is Kind.DTYPE:
        given = {leaf.dtype for leaf in program.leaves}
        if given == {expected} and actual == torch.float32:
            return WIDENS
        return f"{UNPROMOTED}, for {expected}" if given == {actual} else ""
    pairs = _wrong_pairs(difference)
    if _takes_a_long_integer(program, pairs if expected in INTEGERS else []):
        return ROUNDS
    if expected == torch.bool:
        return SINGLE * _compares_with_a_long_float(program)
    if not pairs:
        return ""
    if expected == torch.float64:
        return SINGLE * all(math.isclose(*pair, rel_tol=1e-5, abs_tol=1e-6) for pair in pairs)
    if expected in INTEGERS and expected.itemsize < 4:
        ends = torch.iinfo(expected).min, torch.iinfo(expected).max
        return SATURATES * all(got in ends for _, got in pairs)
    return ""


def _stops_at_float32(difference: Difference) -> bool:
    sizes = {abs(got) for _, got in _wrong_pairs(difference)}
    is_double = difference.expected_type.startswith("float64")
    return is_double and sizes == {torch.finfo(torch.float32).max}


def _takes_a_long_integer(program: Program, pairs: list[tuple[float, float]]) -> bool:
    """The shrinker would have made it small if it could. Past int32 there are other causes."""
    integers = [leaf.tensor() for leaf in program.leaves if leaf.dtype in INTEGERS]
    sizes = [float(tensor.double().abs().max()) for tensor in integers if tensor.numel()]
    return 2**24 < max([0, *sizes, *(abs(expected) for expected, _ in pairs)]) <= 2**31


def _casts_first(program: Program) -> bool:
    """These ask whether an element is true. A comparison has its own way with NaN."""
    return all(
        call.op.startswith("logical_")
        or call.op in ("all", "any")
        or catalogue()[call.op].family == "casts"
        for call in program.calls
    )


def _compares_with_a_long_float(program: Program) -> bool:
    numbers = (call.arguments.get("other") for call in program.calls)
    return {leaf.dtype for leaf in program.leaves} == {torch.float64} and any(
        isinstance(number, float) and torch.tensor(number).item() != number for number in numbers
    )


def _wrong_pairs(difference: Difference) -> list[tuple[float, float]]:
    is_real = difference.expected_type.startswith(("float", "int", "uint"))
    wrong = (element for element in difference.elements if element.wrong and is_real)
    return [(float(element.expected), float(element.actual)) for element in wrong]
