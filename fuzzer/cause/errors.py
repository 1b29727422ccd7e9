"""Whether two exceptions have one cause, going by where and how they were raised."""

import re

from fuzzer.cause.needs import (
    are_typed_alike,
    names,
    one_holds,
)
from fuzzer.trigger import SAYS_WHY, Need, Trigger
from strategies.facts import (
    EMPTY,
    MIXED,
    NAMED,
    NUMBER_FIRST,
    OUT,
    SCALAR,
)

_LIMIT = re.compile(r"unsupported \w*type", re.IGNORECASE)  # whichever call brings the dtype


def raised_alike(a: Trigger, b: Trigger) -> bool:
    """One line may raise for many reasons, so the calls must have something in common too."""
    pairs = [(x, y) for x in a.needs for y in b.needs if are_typed_alike(x, y)]
    if a.symptom != b.symptom:
        # Converters that make one mistake each raise in a frame of their own.
        same_type = a.symptom.partition(" at ")[0] == b.symptom.partition(" at ")[0]
        return same_type and any(_are_odd_alike(x, y) for x, y in pairs)
    message = a.symptom.partition(" at ")[2].partition(": ")[2]
    if _LIMIT.search(message):
        return True
    if any(x.stem == y.stem and one_holds(names(x.key), names(y.key)) for x, y in pairs):
        return True
    if SAYS_WHY.search(a.symptom):
        return any(_trip_one_check(x, y, is_function=not message) for x, y in pairs)
    return any(
        x.key == y.key and (x.stem == y.stem or x.key or x.family == y.family) for x, y in pairs
    )


def _are_odd_alike(a: Need, b: Need) -> bool:
    if {NAMED, OUT, NUMBER_FIRST} & {*a.facts} & {*b.facts}:
        return True
    return a.family == b.family and bool({SCALAR, EMPTY, MIXED} & {*a.key} & {*b.key})


def _trip_one_check(a: Need, b: Need, is_function: bool) -> bool:
    """A native function is a narrower site than a message, which many checks may share."""
    if a.family == b.family or set(a.key) & set(b.key):
        return True
    signs = [is_function, a.key == b.key, a.dtypes == b.dtypes]
    return bool(a.dtypes and b.dtypes) and sum(signs) > 1
