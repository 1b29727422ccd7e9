"""How the needs of two calls compare."""

import re
from collections.abc import Sequence

from fuzzer.identity.trigger import Need
from strategies.eager.facts import (
    NUMBER_FIRST,
    RANK,
    argument_of,
    is_about_argument,
    is_notable,
)

_CHOICE = re.compile(r"(?<!\.mode)(?<!rounding_mode)=('.*|None)| is a tensor|(?<=_val)<0")
_BY_RANK = re.compile("(bi|tri)(?=linear')")  # one mode, which has a name for each rank


def overlap(a: Need, b: Need) -> bool:
    if a.op != b.op and (a.includes(b) or b.includes(a)):
        group, member = (a, b) if a.includes(b) else (b, a)
        return a.key == b.key and (_spans(group, member) if a.key else a.dtypes == b.dtypes)
    ranks = {fact for fact in a.facts + b.facts if fact.startswith(RANK)}
    if a.op == b.op and len(ranks) > 1:
        return False
    kinds = [{spelling.startswith("nn.") for spelling in need.spellings} for need in (a, b)]
    spelled_alike = intersect(a.spellings, b.spellings) or (a.op != b.op and kinds[0] == kinds[1])
    return a.stem == b.stem and spelled_alike and are_typed_alike(a, b)


def may_be_one(a: Need, b: Need) -> bool:
    by_dtype = bool(a.dtypes) and a.dtypes == b.dtypes and "float32" not in a.dtypes
    if by_dtype and {*filter(is_notable, a.key + b.key)} <= {NUMBER_FIRST}:
        return overlap(a, b)
    return overlap(a, b) and (_is_nested(a.key, b.key) or need_the_same(a, b))


def need_the_same(a: Need, b: Need) -> bool:
    """What tells either apart holds of the other too."""
    return _mirrored(a.key) <= _mirrored(b.facts) and _mirrored(b.key) <= _mirrored(a.facts)


def is_special_case(a: Need, b: Need) -> bool:
    """One adds flags or odd operands to the other's arguments. A mode would run other code."""
    plain, special = sorted((a, b), key=lambda need: len(_given(need)))
    fewer, more = _given(plain), _given(special)
    adds_mode = any(fact.endswith("'") for fact in more - fewer)
    need_some = all(any(map(is_about_argument, need.key)) for need in (a, b))
    always_fails = bool(fewer) and not (plain.key or plain.dtypes)
    return (need_some or always_fails) and fewer <= more and not adds_mode


def share_a_corner(a: Need, b: Need) -> bool:
    """Two peculiar arguments at once are too rare to hold two bugs, however each shows."""
    shared = [fact for fact in a.key if fact in b.key and is_about_argument(fact)]
    return a.op == b.op and len(shared) > 1 and overlap(a, b) and is_special_case(a, b)


def misread_arguments(a: Need, b: Need) -> bool:
    """The module is right with each, so the fault lies in reading the function's arguments."""
    return all(
        need.is_function and any(map(is_about_argument, need.facts)) and not need.dtypes
        for need in (a, b)
    )


def adds_only_a_dtype(a: Need, b: Need) -> bool:
    """Values that are wrong in every dtype are wrong in the one that is asked for."""
    plain, typed = sorted((a, b), key=lambda need: len(need.key))
    return a.stem == b.stem and not plain.dtypes and {*typed.key} == {*plain.key, ".dtype=…"}


def are_called_alike(a: Need, b: Need) -> bool:
    given = [{*filter(is_about_argument, need.facts)} for need in (a, b)]
    return a.dtypes == b.dtypes and given[0] == given[1]


def are_typed_alike(a: Need, b: Need) -> bool:
    """Where both need the same odd operands, those say more than the dtypes do."""
    is_odd = a.key == b.key and any(not is_about_argument(fact) for fact in a.key)
    return is_odd or intersect(a.dtypes, b.dtypes)


def intersect(a: Sequence[str], b: Sequence[str]) -> bool:
    return not a or not b or not set(a).isdisjoint(b)


def one_holds(a: set[str], b: set[str]) -> bool:
    return a <= b or b <= a


def names(key: Sequence[str]) -> set[str]:
    """The facts, less the values of arguments."""
    return {argument_of(fact) if is_about_argument(fact) else fact for fact in key}


def _given(need: Need) -> set[str]:
    return {*need.key, *filter(is_about_argument, need.facts)}


def _spans(group: Need, member: Need) -> bool:
    """What a class does in one odd dtype is not why a member fails in others."""
    if not group.dtypes or "float32" in group.dtypes:
        return intersect(group.dtypes, member.dtypes)
    return bool(member.dtypes) and {*member.dtypes} <= {*group.dtypes}


def _mirrored(facts: Sequence[str]) -> set[str]:
    """With `min=` as `max=`, and any string, tensor or bound as one value, unless it is a mode."""
    return {_BY_RANK.sub("", _CHOICE.sub("=…", fact)).replace(".min", ".max") for fact in facts}


def _is_nested(a: Sequence[str], b: Sequence[str]) -> bool:
    """One has all the needs of the other, whose bug would explain both.

    A failure that needs no argument says nothing of one that needs some: the operator passed
    without them there.
    """
    have_arguments = {any(map(is_about_argument, key)) for key in (a, b)}
    return one_holds(set(a), set(b)) and len(have_arguments) == 1
