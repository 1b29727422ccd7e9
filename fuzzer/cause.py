"""Whether two triggers are one bug. A backend's code is not seen, so these are rules of thumb."""

import re
from collections.abc import Sequence

from fuzzer.effect import ROUNDS, SATURATES, SINGLE, WIDENS
from fuzzer.trigger import SAYS_WHY, Need, Trigger, is_wrong_result
from fuzzer.verdict import Kind
from strategies.facts import (
    EMPTY,
    HUGE,
    IN_PLACE,
    MIXED,
    NAMED,
    NONFINITE,
    NUMBER_FIRST,
    OUT,
    RANK,
    SCALAR,
    STRIDED,
    TINY,
    WEIGHT,
    argument_of,
    is_about_argument,
    is_about_number,
    is_notable,
)

_CHOICE = re.compile(r"(?<!\.mode)(?<!rounding_mode)=('.*|None)")

_LIMIT = re.compile(r"unsupported \w*type", re.IGNORECASE)  # whichever call brings the dtype
_NUMBER = re.compile(" is (a number|an int|a float)")
_NONFINITE = (NONFINITE, " is not finite")
_EXTREME = (HUGE, TINY, " is tiny")


def same_cause(a: Trigger, b: Trigger) -> bool:
    """Whether two shrunk failures of one backend are one bug."""
    if all(each.symptom.startswith(Kind.ERROR) for each in (a, b)) and _raised_alike(a, b):
        return True
    if len(a.needs) != len(b.needs):
        return False
    pairs = list(zip(a.needs, b.needs, strict=True))
    if a.whole != b.whole:  # a plain bug shows in every mode
        is_plain = not (a.whole and b.whole) and a.symptom == b.symptom and bool(pairs)
        return is_plain and all(x.key and x.key == y.key and _overlap(x, y) for x, y in pairs)
    are_wrong = is_wrong_result(a.symptom) and is_wrong_result(b.symptom)
    if are_wrong and len(pairs) == 1 and _have_one_oddity(*pairs[0]):
        return True
    if are_wrong and all(_overlap(x, y) and _is_special_case(x, y) for x, y in pairs):
        return True
    if a.symptom == b.symptom:
        if len(pairs) == 1 and _have_one_effect(a, b):
            return True
        if len(pairs) > 1 and all(IN_PLACE in x.facts and IN_PLACE in y.facts for x, y in pairs):
            return True  # one write is lost to the next, whichever they are
        unlike = [(x, y) for x, y in pairs if not _may_be_one(x, y)]
        if len(unlike) != 1:
            return not unlike
        # In a fusion, one call's peculiar need says more than which operator is beside it.
        is_fusion = any(x.key and x.key == y.key for x, y in pairs if (x, y) not in unlike)
        return is_fusion or _share_a_rule(*unlike[0], a.symptom)
    # A dropped argument gives wrong values here, a wrong shape there, and an error elsewhere.
    deaths = (Kind.CRASH, Kind.TIMEOUT)
    if a.symptom.startswith(deaths) or b.symptom.startswith(deaths):
        return False
    if any((WEIGHT in x.facts) != (WEIGHT in y.facts) for x, y in pairs):
        return False
    alike = all(_overlap(x, y) and _need_the_same(x, y) for x, y in pairs)
    return alike and any(x.key or y.key or _are_called_alike(x, y) for x, y in pairs)


def _have_one_effect(a: Trigger, b: Trigger) -> bool:
    (x,), (y,) = a.needs, b.needs
    if not a.effect or a.effect != b.effect:
        return False
    if a.effect == SINGLE:
        return True
    if a.effect == ROUNDS:
        return x.family == y.family
    if not (x.dtypes and y.dtypes and _intersect(x.dtypes, y.dtypes)):
        return False
    is_plain = not any(map(is_notable, x.key + y.key))
    return a.effect == SATURATES or (is_plain and (a.effect == WIDENS or x.family == y.family))


def _have_one_oddity(a: Need, b: Need) -> bool:
    if all(WEIGHT in need.facts for need in (a, b)) and {STRIDED, EMPTY} & {*a.key} & {*b.key}:
        return _intersect(a.dtypes, b.dtypes)  # a weight is read in before any operator sees it
    # An operator has one way with NaN and Inf, and one with extremes, in a tensor or a number.
    return a.stem == b.stem and any(
        all(any(fact.endswith(marks) for fact in need.key) for need in (a, b))
        for marks in (_NONFINITE, _EXTREME * _are_typed_alike(a, b))
    )


def _raised_alike(a: Trigger, b: Trigger) -> bool:
    """One line may raise for many reasons, so the calls must have something in common too."""
    pairs = [(x, y) for x in a.needs for y in b.needs if _are_typed_alike(x, y)]
    if a.symptom != b.symptom:
        # Converters that make one mistake each raise in a frame of their own.
        same_type = a.symptom.partition(" at ")[0] == b.symptom.partition(" at ")[0]
        return same_type and any(_are_odd_alike(x, y) for x, y in pairs)
    if _LIMIT.search(a.symptom.partition(" at ")[2].partition(": ")[2]):
        return True
    if any(x.stem == y.stem and _one_holds(_names(x.key), _names(y.key)) for x, y in pairs):
        return True
    if SAYS_WHY.search(a.symptom):
        is_function = not a.symptom.partition(" at ")[2].partition(": ")[2]
        return any(_trip_one_check(x, y, is_function) for x, y in pairs)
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


def _one_holds(a: set[str], b: set[str]) -> bool:
    return a <= b or b <= a


def _names(key: Sequence[str]) -> set[str]:
    """The facts, less the values of arguments."""
    return {argument_of(fact) if is_about_argument(fact) else fact for fact in key}


def _may_be_one(a: Need, b: Need) -> bool:
    by_dtype = bool(a.dtypes) and a.dtypes == b.dtypes and "float32" not in a.dtypes
    if by_dtype and {*filter(is_notable, a.key + b.key)} <= {NUMBER_FIRST}:
        return _overlap(a, b)
    return _overlap(a, b) and (_is_nested(a.key, b.key) or _need_the_same(a, b))


def _need_the_same(a: Need, b: Need) -> bool:
    """What tells either apart holds of the other too."""
    return _mirrored(a.key) <= _mirrored(b.facts) and _mirrored(b.key) <= _mirrored(a.facts)


def _are_called_alike(a: Need, b: Need) -> bool:
    given = [{*filter(is_about_argument, need.facts)} for need in (a, b)]
    return a.dtypes == b.dtypes and given[0] == given[1]


def _mirrored(facts: Sequence[str]) -> set[str]:
    """With `min=` as `max=`, and any string or None as one value, unless it is a mode."""
    return {_CHOICE.sub("=…", fact).replace(".min", ".max") for fact in facts}


def _is_special_case(a: Need, b: Need) -> bool:
    """One adds flags or odd operands to the other's arguments. A mode would run other code."""
    given = ({*need.key, *filter(is_about_argument, need.facts)} for need in (a, b))
    fewer, more = sorted(given, key=len)
    adds_mode = any(fact.endswith("'") for fact in more - fewer)
    need_some = all(any(map(is_about_argument, need.key)) for need in (a, b))
    return need_some and fewer <= more and not adds_mode


def _share_a_rule(a: Need, b: Need, symptom: str) -> bool:
    """A family has one piece of code for promotion, writing back, devices and odd shapes."""
    if symptom == Kind.DTYPE and IN_PLACE in a.key and IN_PLACE in b.key:
        return True  # a write keeps the dtype of its target, whatever the operator
    if symptom == Kind.DTYPE and a.family == b.family and _mix_with_numbers_alike(a, b):
        return True
    if a.family != b.family or a.key != b.key:
        return False
    if any(is_about_argument(fact) and not is_about_number(fact) for fact in a.key):
        return _names(a.key) == {"device"} or ".dim=()" in a.key
    is_shared = symptom == Kind.DTYPE or a.key in ((IN_PLACE,), (EMPTY,), (SCALAR,))
    return is_shared and bool(a.key) and _intersect(a.dtypes, b.dtypes)


def _mix_with_numbers_alike(a: Need, b: Need) -> bool:
    """Whichever side the Python number is on."""
    odd = [{f for f in need.key if not is_about_number(f) and f != NUMBER_FIRST} for need in (a, b)]
    have_numbers = all(_NUMBER.search("\n".join(need.key)) for need in (a, b))
    is_plain = not any(map(is_about_argument, odd[0]))
    return have_numbers and is_plain and odd[0] == odd[1] and _intersect(a.dtypes, b.dtypes)


def _overlap(a: Need, b: Need) -> bool:
    if a.op != b.op and (a.includes(b) or b.includes(a)):
        group, member = (a, b) if a.includes(b) else (b, a)
        return a.key == b.key and (_spans(group, member) if a.key else a.dtypes == b.dtypes)
    ranks = {fact for fact in a.facts + b.facts if fact.startswith(RANK)}
    if a.op == b.op and len(ranks) > 1:
        return False
    kinds = [{spelling.startswith("nn.") for spelling in need.spellings} for need in (a, b)]
    spelled_alike = _intersect(a.spellings, b.spellings) or (a.op != b.op and kinds[0] == kinds[1])
    return a.stem == b.stem and spelled_alike and _are_typed_alike(a, b)


def _spans(group: Need, member: Need) -> bool:
    """What a class does in one odd dtype is not why a member fails in others."""
    if not group.dtypes or "float32" in group.dtypes:
        return _intersect(group.dtypes, member.dtypes)
    return bool(member.dtypes) and {*member.dtypes} <= {*group.dtypes}


def _are_typed_alike(a: Need, b: Need) -> bool:
    """Where both need the same odd operands, those say more than the dtypes do."""
    is_odd = a.key == b.key and any(not is_about_argument(fact) for fact in a.key)
    return is_odd or _intersect(a.dtypes, b.dtypes)


def _intersect(a: Sequence[str], b: Sequence[str]) -> bool:
    return not a or not b or not set(a).isdisjoint(b)


def _is_nested(a: Sequence[str], b: Sequence[str]) -> bool:
    """One has all the needs of the other, whose bug would explain both.

    A failure that needs no argument says nothing of one that needs some: the operator passed
    without them there.
    """
    fewer, more = sorted((set(a), set(b)), key=len)
    return fewer <= more and any(map(is_about_argument, fewer)) == any(map(is_about_argument, more))
