"""Finds an argument that a backend ignores: its wrong result is eager's without that argument."""

import cmath

from torch import Tensor

from fuzzer.triggers.trigger import Trigger
from fuzzer.verdict import Difference, Verdict
from strategies.dtypes import name_of
from strategies.eager.guard import holding
from strategies.eager.trace import Trace
from strategies.edits.calls import omitting
from strategies.edits.edit import edit


def ignored_argument(trace: Trace, trigger: Trigger, verdict: Verdict) -> str:
    """Return one that the trigger of a single call needs, or "" if none explains the result."""
    wrong = [each for each in verdict.differences if each.place.role == "output"]
    if len(trigger.calls) != 1 or len(trace.program.calls) != 1 or trigger.facts or not wrong:
        return ""

    def explains(key: str) -> bool:
        without = edit(omitting, trace.program.calls[0].id, (key,))(trace.program)
        return without is not None and all(_is_result_of(without, each) for each in wrong)

    needed = sorted({fact.argument for fact in trigger.calls[0].facts} - {""})
    return next(iter(holding(explains, needed)), "")


def _is_result_of(trace: Trace, wrong: Difference) -> bool:
    outputs = dict(enumerate(trace.program.outputs))
    ref = outputs.get(wrong.place.key) if isinstance(wrong.place.key, int) else None
    if ref is None or not isinstance(result := trace.interpreter[ref], Tensor):
        return False
    if wrong.actual_type != f"{name_of(result.dtype)}{list(result.shape)}":
        return False
    return all(_is_shown_as(result[each.index].item(), each.actual) for each in wrong.elements)


def _is_shown_as(value: complex, text: str) -> bool:
    if isinstance(value, int):
        return str(value) == text
    return cmath.isclose(value, complex(text), rel_tol=1e-3, abs_tol=1e-6)
