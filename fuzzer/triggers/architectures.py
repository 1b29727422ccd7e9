"""Which real architectures make the calls that a trigger needs.

`benchmarks/architectures.py` writes the table, by running tiny models of `transformers` and
`torch.nn` for inference and for training. A set of architectures is an integer, a bit for each.
"""

import json
from collections.abc import Iterable
from functools import cache, reduce
from importlib.resources import files
from operator import and_, or_
from typing import NamedTuple

from fuzzer.triggers.trigger import CallPattern, Group, Trigger
from strategies.catalogue.declarations import catalogue
from strategies.eager.facts import Fact, Facts, Property

# Any model can be run in these ways. The table says which calls were seen in training.
_WAYS_TO_RUN = {
    *(Property.BACKWARD, Property.DYNAMIC, Property.REPEATS, Property.LATER, Property.AUTOCAST),
    *(Property.OPTION, Property.INTERMITTENT, Property.TUPLE_OF_ONE),
}
_FLOAT32 = Fact(Property.DTYPE, value="float32")
_HALVES = [Fact(Property.DTYPE, value=name) for name in ("float16", "bfloat16")]


class _Table(NamedTuple):
    names: list[str]  # the best known first
    calls: dict[str, list[tuple[Facts, int]]]  # by operator
    pairs: dict[tuple[str, str], int]  # of a call, and one that reads its result


def meeting(trigger: Trigger) -> list[str]:
    """Return the architectures that make each call, and that connect it to an earlier one."""
    if any(fact.property not in _WAYS_TO_RUN for fact in trigger.facts):
        return []
    training = tuple(fact for fact in trigger.facts if fact.property is Property.BACKWARD)
    steps: list[dict[str, int]] = []
    for pattern in trigger.calls:
        making = _making(pattern, training)
        steps.append({op: making[op] & _after(steps, op) for op in making} if steps else making)
    return _named(reduce(and_, (_any(step.values()) for step in steps), -1))


def using(ops: Iterable[str]) -> list[str]:
    """Return the architectures that use all these operators, in whatever way."""
    return _named(reduce(and_, (_any(_making(CallPattern(op)).values()) for op in ops), -1))


def _making(pattern: CallPattern, also: tuple[Fact, ...] = ()) -> dict[str, int]:
    calls = _table().calls
    ops = calls.keys() & (catalogue() if isinstance(pattern.op, Group) else [pattern.op])
    return {
        op: _any(
            users
            for facts, users in calls[op]
            if facts.issuperset(also) and any(pattern.matches(op, x) for x in _in_any_float(facts))
        )
        for op in ops
    }


def _in_any_float(facts: Facts) -> list[Facts]:
    """The table is made in float32, and any of its models may be run in half precision."""
    return [facts, *(facts - {_FLOAT32} | {half} for half in _HALVES if _FLOAT32 in facts)]


def _after(steps: list[dict[str, int]], op: str) -> int:
    pairs = _table().pairs
    return _any(users & pairs.get((x, op), 0) for step in steps for x, users in step.items())


def _any(sets: Iterable[int]) -> int:
    return reduce(or_, sets, 0)


def _named(users: int) -> list[str]:
    return [name for bit, name in enumerate(_table().names) if users >> bit & 1]


@cache
def _table() -> _Table:
    data = json.loads(files("fuzzer.triggers").joinpath("architectures.json").read_bytes())
    facts = [Fact(Property(property), *rest) for property, *rest in data["facts"]]
    calls = {
        op: [(frozenset(facts[i] for i in ids), int(users, 16)) for users, *ids in rows]
        for op, rows in data["calls"].items()
    }
    pairs = {(a, b): int(x, 16) for a, row in data["pairs"].items() for b, x in row.items()}
    return _Table(data["architectures"], calls, pairs)
