"""What a wrong result has in common with those of other operators that share its cause."""

import math

import torch

from fuzzer.verdict import Difference, Kind, Verdict
from strategies.dtypes import BY_NAME, INTEGERS
from strategies.program import Program

SINGLE = "float64 is only as exact as float32"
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
    if not (pairs := _wrong_pairs(difference)):
        return ""
    if expected == torch.float64:
        return SINGLE * all(math.isclose(*pair, rel_tol=1e-5, abs_tol=1e-6) for pair in pairs)
    if expected in INTEGERS and expected.itemsize < 4:
        ends = torch.iinfo(expected).min, torch.iinfo(expected).max
        return SATURATES * all(got in ends for _, got in pairs)
    return ""


def _wrong_pairs(difference: Difference) -> list[tuple[float, float]]:
    is_real = difference.expected_type.startswith(("float", "int", "uint"))
    wrong = (element for element in difference.elements if element.wrong and is_real)
    return [(float(element.expected), float(element.actual)) for element in wrong]
