"""Whether two triggers are one bug. A backend's code is not seen, so these are rules of thumb."""

from fuzzer.identity.cause.chains import are_one_chain, share_a_shape
from fuzzer.identity.cause.errors import follows_from, raised_alike
from fuzzer.identity.cause.lowered import are_lowered_alike
from fuzzer.identity.cause.needs import (
    adds_only_a_dtype,
    are_called_alike,
    is_special_case,
    may_be_one,
    misread_arguments,
    need_the_same,
    overlap,
    share_a_corner,
)
from fuzzer.identity.cause.shared import have_one_effect, have_one_oddity, share_a_rule
from fuzzer.identity.effect import IGNORES, NARROWS, SINGLE
from fuzzer.identity.trigger import ANY_BINARY, Need, Trigger, is_wrong_result
from fuzzer.verdict import Kind
from strategies.eager.facts import IN_PLACE, POSITIONAL, WEIGHT

Pairs = list[tuple[Need, Need]]


def same_cause(a: Trigger, b: Trigger) -> bool:
    """Whether two shrunk failures of one backend are one bug."""
    symptoms = a.symptom, b.symptom
    if all(symptom.startswith(Kind.ERROR) for symptom in symptoms) and raised_alike(a, b):
        return True
    if a.whole == b.whole and all(map(is_wrong_result, symptoms)) and are_one_chain(a, b):
        return True
    if a.whole == b.whole and share_a_shape(a, b):
        return True
    if len(a.needs) != len(b.needs):
        return False
    pairs = list(zip(a.needs, b.needs, strict=True))
    if a.whole != b.whole:
        return not (a.whole and b.whole) and _is_plain_in_a_mode(pairs)
    if all(map(is_wrong_result, symptoms)) and _go_wrong_alike(pairs):
        return True
    if len(pairs) == 1 and _are_one_call(a, b):
        return True
    if a.symptom == b.symptom:
        return _fail_alike(pairs, a.symptom)
    is_death = any(symptom.startswith((Kind.CRASH, Kind.TIMEOUT)) for symptom in symptoms)
    return not is_death and _is_one_slip(pairs)


def _are_one_call(a: Trigger, b: Trigger) -> bool:
    (x,), (y,) = a.needs, b.needs
    if share_a_corner(x, y) or _is_wrong_without_nan(a, b) or _is_wrong_without_nan(b, a):
        return True
    if all(need.is_alias and Need(ANY_BINARY).includes(need) for need in (x, y)):
        return True  # a table of the binary operators that leaves out their other names
    if a.effect == b.effect and a.effect.startswith(IGNORES) and overlap(x, y):
        return True
    if a.symptom == b.symptom:
        is_retyped = a.symptom == Kind.VALUE and adds_only_a_dtype(x, y)
        return is_retyped or have_one_effect(a, b) or are_lowered_alike(a, b)
    is_narrowed = a.effect == b.effect and a.effect in (NARROWS, SINGLE)
    return is_narrowed or follows_from(a, b) or follows_from(b, a)


def _is_wrong_without_nan(odd: Trigger, plain: Trigger) -> bool:
    (x,), (y,) = odd.needs, plain.needs
    is_echo = (odd.symptom, plain.symptom) == (Kind.NONFINITE, Kind.VALUE)
    return is_echo and not y.dtypes and overlap(x, y) and {*y.facts} <= {*x.facts}


def _is_plain_in_a_mode(pairs: Pairs) -> bool:
    """A plain bug shows with gradients and with dynamic shapes too."""
    return bool(pairs) and all(x.key and x.key == y.key and overlap(x, y) for x, y in pairs)


def _go_wrong_alike(pairs: Pairs) -> bool:
    if len(pairs) == 1 and have_one_oddity(*pairs[0]):
        return True
    return all(
        overlap(x, y)
        and (is_special_case(x, y) or misread_arguments(x, y) or POSITIONAL in {*x.key} & {*y.key})
        for x, y in pairs
    )


def _fail_alike(pairs: Pairs, symptom: str) -> bool:
    if len(pairs) > 1 and all(IN_PLACE in x.facts and IN_PLACE in y.facts for x, y in pairs):
        return True  # one write is lost to the next, whichever they are
    unlike = [(x, y) for x, y in pairs if not may_be_one(x, y)]
    if len(unlike) != 1:
        return not unlike
    # In a fusion, one call's peculiar need says more than which operator is beside it.
    is_fusion = any(x.key and x.key == y.key for x, y in pairs if (x, y) not in unlike)
    return is_fusion or share_a_rule(*unlike[0], symptom)


def _is_one_slip(pairs: Pairs) -> bool:
    """A dropped argument gives wrong values here, a wrong shape there, and an error elsewhere."""
    if any((WEIGHT in x.facts, x.is_module) != (WEIGHT in y.facts, y.is_module) for x, y in pairs):
        return False
    alike = all(x.stem == y.stem and overlap(x, y) and need_the_same(x, y) for x, y in pairs)
    return alike and any(x.key or y.key or are_called_alike(x, y) for x, y in pairs)
