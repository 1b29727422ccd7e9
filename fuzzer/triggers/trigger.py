"""A trigger: what a program must contain for a failure to show.

`Trigger.matches` is the one matcher. Steering uses it to avoid known failures, and recognition
uses it to find the known failure that a suspect resembles.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from enum import StrEnum
from typing import Any

from fuzzer.triggers.symptom import Symptom
from fuzzer.verdict import Kind
from strategies.catalogue.declarations import catalogue
from strategies.dtypes import BY_NAME
from strategies.eager.facts import Fact, Facts, Property, value_of
from strategies.eager.inspection import program_facts
from strategies.eager.trace import Trace
from strategies.program.model import Call


class Group(StrEnum):
    """A class of operators. It stands in a trigger when unrelated members all fail alike."""

    OPERATOR = "any operator"
    BINARY = "any binary operator"
    COMPARISON = "any comparison"  # or logical operator
    OUT = "any function"  # that takes `out=`
    REDUCTION = "any reduction"
    VIEW = "any view"
    WRITE = "any write"

    def includes(self, op: str) -> bool:
        """Whether an operator belongs. Being a write or having `out=` is a fact of the call."""
        if self is Group.VIEW:
            return catalogue()[op].view
        if self is Group.REDUCTION:
            return catalogue()[op].family == "reductions"
        if self is Group.COMPARISON:
            return catalogue()[op].family in ("comparisons", "logical")
        return self is not Group.BINARY or catalogue()[op].is_binary


@dataclass(frozen=True)
class CallPattern:
    """What one call must be like. If no spellings or no dtypes are listed, any will do."""

    op: str | Group
    facts: tuple[Fact, ...] = ()
    spellings: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()
    is_apart: bool = False  # whether the call need not share a tensor with the calls before it

    @property
    def plainest_dtype(self) -> str | None:
        """Which other dtypes were tried depends on the operator, but the plainest one does not."""
        return min(self.dtypes, key=list(BY_NAME).index, default=None)

    def matches(self, op: str, facts: Facts) -> bool:
        return (
            (self.op.includes(op) if isinstance(self.op, Group) else self.op == op)
            and facts.issuperset(self.facts)
            and (not self.spellings or value_of(facts, Property.SPELLING) in self.spellings)
            and (not self.dtypes or value_of(facts, Property.DTYPE) in self.dtypes)
        )


@dataclass(frozen=True)
class Origin:
    """Where in the backend a failure was seen to arise."""

    stage: str | None = None  # the first wrong one
    is_shared: bool = False  # whether that stage is PyTorch's own
    # The backend's code that handles the failing call, if the evidence singles it out: a Python
    # function as "file:name", or else the native operators that the call is lowered to.
    code: tuple[str, ...] = ()
    # Whether the code is a set of rewrites, and the program passes if any of them is skipped.
    is_proven: bool = False


@dataclass(frozen=True)
class Trigger:
    symptom: Symptom
    calls: tuple[CallPattern, ...]  # in order
    facts: tuple[Fact, ...] = ()  # of the program as a whole
    origin: Origin | None = None  # None if the failure has yet to be located
    ignored: str = ""  # an argument without which eager gives the backend's wrong result

    def matches(self, trace: Trace) -> bool:
        return self.calls_in(trace) is not None

    def calls_in(self, trace: Trace) -> tuple[int, ...] | None:
        """Return the ids of the calls by which a program meets this, or None if it does not."""
        found = _matching(trace, self.calls, trace.program.calls, set())
        return found if found is None or program_facts(trace.program) >= {*self.facts} else None

    def explains(self, trace: Trace, symptom: Symptom | None) -> bool:
        """Whether this program, failing in this way, looks like this failure."""
        return self.symptom.covers(symptom) and self.matches(trace)

    def to_json(self) -> str:
        return json.dumps(asdict(self), ensure_ascii=False)

    @classmethod
    def from_json(cls, text: str) -> "Trigger":
        data = json.loads(text)
        (kind, site), origin = data["symptom"], data["origin"]
        return cls(
            Symptom(Kind(kind), site),
            tuple(map(_decode_pattern, data["calls"])),
            _decode_facts(data["facts"]),
            origin and Origin(**origin | {"code": tuple(origin["code"])}),
            data.get("ignored", ""),
        )


def arranged(patterns: Iterable[CallPattern], calls: Sequence[Call]) -> tuple[CallPattern, ...]:
    """Return the patterns of some calls, marking each call that shares nothing with earlier ones.

    Such are the two operands of a later call, and calls on two inputs that share memory.
    """
    result, touched = [], set[int]()
    for pattern, ids in zip(patterns, map(_values_of, calls), strict=True):
        result.append(replace(pattern, is_apart=bool(touched) and ids.isdisjoint(touched)))
        touched |= ids
    return tuple(result)


def _values_of(call: Call) -> set[int]:
    return {call.id, *(ref.id for ref in call.operands)}


def _matching(
    trace: Trace, patterns: Sequence[CallPattern], calls: Sequence[Call], touched: set[int]
) -> tuple[int, ...] | None:
    if not patterns:
        return ()
    for i, call in enumerate(calls):
        if patterns[0].matches(call.op, trace.facts[call.id]):
            ids = _values_of(call)
            if touched and ids.isdisjoint(touched) and not patterns[0].is_apart:
                continue
            if (rest := _matching(trace, patterns[1:], calls[i + 1 :], touched | ids)) is not None:
                return call.id, *rest
    return None


def _decode_pattern(data: dict[str, Any]) -> CallPattern:
    op = Group(data["op"]) if data["op"] in set(Group) else data["op"]
    facts = _decode_facts(data["facts"])
    spellings, dtypes = tuple(data["spellings"]), tuple(data["dtypes"])
    return CallPattern(op, facts, spellings, dtypes, data.get("is_apart", False))


def _decode_facts(data: list[list[str]]) -> tuple[Fact, ...]:
    return tuple(Fact(Property(property), argument, value) for property, argument, value in data)
