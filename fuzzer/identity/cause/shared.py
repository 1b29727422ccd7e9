"""The code that a backend is likely to share among operators, or among one operator's cases."""

import re

from fuzzer.identity.cause.needs import (
    are_typed_alike,
    intersect,
    names,
)
from fuzzer.identity.effect import FALSE_NAN, NARROWS, ROUNDS, SATURATES, SINGLE, WIDENS
from fuzzer.identity.trigger import ANY_BINARY, Need, Trigger
from fuzzer.verdict import Kind
from strategies.eager.facts import (
    EMPTY,
    HUGE,
    IN_PLACE,
    NONFINITE,
    NUMBER_FIRST,
    SCALAR,
    STRIDED,
    TINY,
    WEIGHT,
    is_about_argument,
    is_about_number,
    is_notable,
)

_NUMBER = re.compile(" is (a number|an int|a float)")
_NONFINITE = (NONFINITE, " is not finite")
_EXTREME = (HUGE, TINY, " is tiny")


def have_one_effect(a: Trigger, b: Trigger) -> bool:
    (x,), (y,) = a.needs, b.needs
    if not a.effect or a.effect != b.effect:
        return False
    if a.effect in (SINGLE, NARROWS, FALSE_NAN):
        return True
    if a.effect == ROUNDS:
        has_mode = any(fact.endswith("'") for fact in x.key + y.key)  # with code of its own
        return x.stem == y.stem or not has_mode
    if not (x.dtypes and y.dtypes and intersect(x.dtypes, y.dtypes)):
        return False
    odd = [*filter(is_notable, x.key + y.key)]
    if a.effect == WIDENS:
        return all(map(is_about_argument, odd)) and ".dtype=…" not in odd
    return a.effect == SATURATES or (not odd and x.family == y.family)


def have_one_oddity(a: Need, b: Need) -> bool:
    if all(WEIGHT in need.facts for need in (a, b)) and {STRIDED, EMPTY} & {*a.key} & {*b.key}:
        return intersect(a.dtypes, b.dtypes)  # a weight is read in before any operator sees it
    # An operator has one way with NaN and Inf, and one with extremes, in a tensor or a number.
    return a.stem == b.stem and any(
        all(any(fact.endswith(marks) for fact in need.key) for need in (a, b))
        for marks in (_NONFINITE, _EXTREME * are_typed_alike(a, b))
    )


def share_a_rule(a: Need, b: Need, symptom: str) -> bool:
    """A family has one piece of code for promotion, writing back, half precision and odd shapes."""
    if symptom == Kind.DTYPE and IN_PLACE in a.key and IN_PLACE in b.key:
        return True  # a write keeps the dtype of its target, whatever the operator
    are_kin = a.family == b.family or a.includes(b) or b.includes(a)
    if symptom == Kind.DTYPE and are_kin and _mix_with_numbers_alike(a, b):
        return True
    if symptom == Kind.DTYPE and a.family == b.family == "casts":
        return True  # the cast is dropped, however it is written
    if a.family != b.family or a.key != b.key:
        return False
    if symptom == Kind.VALUE and not a.key:
        return a.dtypes == b.dtypes and a.dtypes in (("bfloat16",), ("float16",))
    if any(is_about_argument(fact) and not is_about_number(fact) for fact in a.key):
        is_scaled = names(a.key) == {"alpha"} and Need(ANY_BINARY).includes(a)
        return is_scaled or names(a.key) == {"device"} or ".dim=()" in a.key
    is_shared = symptom == Kind.DTYPE or a.key in ((IN_PLACE,), (EMPTY,), (SCALAR,))
    return is_shared and bool(a.key) and intersect(a.dtypes, b.dtypes)


def _mix_with_numbers_alike(a: Need, b: Need) -> bool:
    """Whichever side the Python number is on."""
    odd = [{f for f in need.key if not is_about_number(f) and f != NUMBER_FIRST} for need in (a, b)]
    have_numbers = all(_NUMBER.search("\n".join(need.key)) for need in (a, b))
    operands = [{fact for fact in each if not is_about_argument(fact)} for each in odd]
    is_alike = operands[0] == operands[1] and operands[0] in odd  # one needs no other argument
    return have_numbers and is_alike and (bool(operands[0]) or intersect(a.dtypes, b.dtypes))
