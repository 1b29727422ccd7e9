"""What a wrong result has in common with those of other operators that share its cause."""

import math

import torch

from fuzzer.verdict import Difference, Kind, Verdict
from strategies.dtypes import BY_NAME, INTEGERS
from strategies.program import Program

SINGLE = "float64 is only as exact as float32"
ROUNDS = "it takes an integer that float32 cannot hold"
SATURATES = "integers saturate"
WIDENS = "the result is float32, whatever the operands"
UNPROMOTED = "the result keeps its operand's dtype"


def effect_of(program: Program, verdict: Verdict) -> str:
    """Empty unless it is one of the telltale ones."""
    if not verdict.differences or not program.leaves:
        return ""
    difference = verdict.differences[0]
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
    if not pairs:
        return ""
    if expected == torch.float64:
        return SINGLE * all(math.isclose(*pair, rel_tol=1e-5, abs_tol=1e-6) for pair in pairs)
    if expected in INTEGERS and expected.itemsize < 4:
        ends = torch.iinfo(expected).min, torch.iinfo(expected).max
        return SATURATES * all(got in ends for _, got in pairs)
    return ""


def _takes_a_long_integer(program: Program, pairs: list[tuple[float, float]]) -> bool:
    """The shrinker would have made it small if it could. Past int32 there are other causes."""
    integers = [leaf.tensor() for leaf in program.leaves if leaf.dtype in INTEGERS]
    sizes = [float(tensor.double().abs().max()) for tensor in integers if tensor.numel()]
    return 2**24 < max([0, *sizes, *(abs(expected) for expected, _ in pairs)]) <= 2**31


def _wrong_pairs(difference: Difference) -> list[tuple[float, float]]:
    is_real = difference.expected_type.startswith(("float", "int", "uint"))
    wrong = (element for element in difference.elements if element.wrong and is_real)
    return [(float(element.expected), float(element.actual)) for element in wrong]
