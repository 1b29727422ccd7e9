"""Whether an exception has the cause of another failure, going by where and how it was raised."""

import re

from fuzzer.identity.cause.needs import (
    are_typed_alike,
    names,
    one_holds,
)
from fuzzer.identity.trigger import SAYS_WHY, Need, Trigger
from fuzzer.verdict import Kind
from strategies.eager.facts import (
    EMPTY,
    MIXED,
    NAMED,
    NUMBER_FIRST,
    OUT,
    SCALAR,
    is_about_argument,
)

_LIMIT = re.compile(r"unsupported \w*type", re.IGNORECASE)  # whichever call brings the dtype
_NAMES_A_FILE = re.compile(r"\S+\.(h|hpp|cc|cpp) ")
_NATIVE = re.compile(r" at (\S*\.(?:h|cc|cpp)):")


def raised_alike(a: Trigger, b: Trigger) -> bool:
    """One line may raise for many reasons, so the calls must have something in common too."""
    pairs = [(x, y) for x in a.needs for y in b.needs if are_typed_alike(x, y)]
    if any(NAMED in x.facts and NAMED in y.facts for x, y in pairs):
        return True  # an importer that reads only positions raises whatever comes of that
    if any(x.stem == y.stem and {SCALAR, EMPTY} & {*x.key} & {*y.key} for x, y in pairs):
        return True  # it was not written for that shape, and its arguments decide where that shows
    if _check(a) != _check(b):
        if _frame(a) == _frame(b) and any(map(_is_one_call, pairs)):
            return True  # too few arguments for it, or too many
        if _file(a) and _file(a) == _file(b) and any(map(_lack_one_dtype, pairs)):
            return True  # a code generator that lacks a dtype fails in each of its functions
        # Converters that make one mistake each raise in a frame of their own.
        same_type = a.symptom.partition(" at ")[0] == b.symptom.partition(" at ")[0]
        return same_type and any(_are_odd_alike(x, y) for x, y in pairs)
    message = _message(a)
    if _LIMIT.search(message):
        return True
    if any(map(_is_one_call, pairs)) or [x.op for x in a.needs] == [y.op for y in b.needs]:
        return True
    if SAYS_WHY.search(a.symptom):
        if min(len(a.needs), len(b.needs)) > 1:
            return True  # calls that are right apart trip it, so it is in what connects them
        return any(_trip_one_check(x, y, is_function=not message) for x, y in pairs)
    return any(
        x.key == y.key and (x.stem == y.stem or x.key or x.family == y.family) for x, y in pairs
    )


def follows_from(error: Trigger, wrong: Trigger) -> bool:
    """Whether a call raises because it gets its dtype wrong, which a later step checks."""
    if not error.symptom.startswith(Kind.ERROR) or wrong.symptom != Kind.DTYPE:
        return False
    (x,), (y,) = error.needs, wrong.needs
    if x.stem != y.stem or not {*y.key} <= {*x.facts}:
        return False
    in_its_dtypes = bool(x.dtypes) and "float32" not in y.dtypes and {*x.dtypes} <= {*y.dtypes}
    return in_its_dtypes or ".dtype=…" in y.key


def _message(trigger: Trigger) -> str:
    return trigger.symptom.partition(" at ")[2].partition(": ")[2]


def _check(trigger: Trigger) -> str:
    """A message that names its native file says more than the Python frame that it came up in."""
    message = _message(trigger)
    return message if _NAMES_A_FILE.match(message) else trigger.symptom


def _frame(trigger: Trigger) -> list[str]:
    """The symptom less its message, unless that is all there is to tell a native check by."""
    parts = trigger.symptom.split(": ")
    return parts if "RuntimeError" in parts[1] else parts[:2]


def _file(trigger: Trigger) -> str:
    """Where native code raised, if the symptom says."""
    found = _NATIVE.search(trigger.symptom)
    return found[1] if found else ""


def _lack_one_dtype(pair: tuple[Need, Need]) -> bool:
    a, b = pair
    is_plain = all(map(is_about_argument, a.key + b.key))
    return is_plain and a.dtypes == b.dtypes and len(a.dtypes) == 1 and a.dtypes != ("float32",)


def _is_one_call(pair: tuple[Need, Need]) -> bool:
    a, b = pair
    return a.stem == b.stem and one_holds(names(a.key), names(b.key))


def _are_odd_alike(a: Need, b: Need) -> bool:
    if {OUT, NUMBER_FIRST} & {*a.facts} & {*b.facts}:
        return True
    return a.family == b.family and bool({SCALAR, EMPTY, MIXED} & {*a.key} & {*b.key})


def _trip_one_check(a: Need, b: Need, is_function: bool) -> bool:
    """A native function is a narrower site than a message, which many checks may share."""
    if a.family == b.family or set(a.key) & set(b.key):
        return True
    if not (a.dtypes and b.dtypes):
        return False
    if is_function:
        return a.key == b.key or one_holds({*a.dtypes}, {*b.dtypes})
    return a.key == b.key and a.dtypes == b.dtypes
