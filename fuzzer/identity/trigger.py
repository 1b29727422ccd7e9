"""A trigger: what a failure needs. It tells duplicates, and what to steer away from."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache

from fuzzer.verdict import Kind, Verdict
from strategies.catalogue.declarations import catalogue
from strategies.coverage import DTYPE
from strategies.eager.facts import (
    IN_PLACE,
    SPELLING,
    Facts,
    whole_facts,
)
from strategies.eager.trace import Trace
from strategies.program.model import Call

ANY_OPERATOR = "any operator"
ANY_BINARY = "any binary operator"
ANY_OUT = "any function"
ANY_VIEW = "any view"
ANY_WRITE = "any write"

# A site in native code, or one that holds the stem of a message, is particular to one check.
SAYS_WHY = re.compile(r" at \S*(\.(h|cc|cpp):|: )")
# Operators that a backend handles with one piece of code: the 1-, 2- and 3-dimensional forms of
# one, and mirror images. Each pattern gives way to the name that stands for them all.
_TWINS = {
    r"[123]d$": "",
    r"min(?!max)(?<!softmin)": "max",
    r"^clamp_max$": "clamp",
    r"^amax$": "max",
    r"^vector_norm$": "norm",
    r"(?<![a-z])ones": "zeros",
    r"^triu": "tril",
    r"^(std|var)(_mean)?$": "var",
    r"^(type|type_as)$": "to",
    r"^(argsort|topk|kthvalue)$": "sort",
    r"^any$": "all",
    r"^setitem$": "index_put",
    r"^(bmm|mm)$": "matmul",
    r"^(ne|lt|le|gt|ge)$": "eq",
    r"_x?or$": "_and",
    r"_right_": "_left_",
}


def symptom_of(verdict: Verdict) -> str:
    """Equal for two runs that fail in the same way; empty for one that does not fail."""
    if verdict.kind is None:
        return ""
    if not verdict.kind.is_wrong_result:
        # A message may name the operator, which is for the trigger to say.
        place, colon, stem = verdict.site.partition(": ")
        place = re.sub(r"[123](?=[dD]\b)", "N", place)  # one piece of code, copied for each rank
        words = ("…" if word.lower() in catalogue() else word for word in stem.split())
        return f"{verdict.kind}: {place}{colon}{' '.join(words)}"
    return Kind.VALUE if verdict.kind is Kind.MUTATION else verdict.kind


def is_wrong_result(symptom: str) -> bool:
    return bool(symptom) and ":" not in symptom


@dataclass(frozen=True)
class Need:
    """What one call must be like. No spellings, or no dtypes, means any."""

    op: str  # an operator, or a class of them such as ANY_VIEW
    facts: tuple[str, ...] = ()
    key: tuple[str, ...] = ()  # those of the facts that were shown to tell this failure apart
    spellings: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()

    def is_met(self, op: str, facts: Facts) -> bool:
        return (
            self._covers(op, facts)
            and facts.issuperset(self.facts)
            and (not self.spellings or any(SPELLING + s in facts for s in self.spellings))
            and (not self.dtypes or any(DTYPE + dtype in facts for dtype in self.dtypes))
        )

    def includes(self, other: "Need") -> bool:
        """Whether this is a class of operators that the other belongs to."""
        is_one = other.op in catalogue()
        return self.op == ANY_OPERATOR or (is_one and self._covers(other.op, Facts(other.facts)))

    def _covers(self, op: str, facts: Facts) -> bool:
        if self.op == ANY_VIEW:
            return catalogue()[op].view
        if self.op == ANY_BINARY:
            return catalogue()[op].is_binary
        return self.op in (op, ANY_OPERATOR, ANY_OUT) or (
            self.op == ANY_WRITE and IN_PLACE in facts
        )

    @property
    def family(self) -> str:
        return catalogue()[self.op].family if self.op in catalogue() else self.op

    @property
    def is_module(self) -> bool:
        """Whether it fails as a module alone. An importer has other code for the function."""
        return bool(self.spellings) and all(name.startswith("nn.") for name in self.spellings)

    @property
    def is_function(self) -> bool:
        """Whether the operator has a module, and it fails without that alone."""
        spellings = catalogue()[self.op].spellings if self.op in catalogue() else {}
        modules = {name for name in spellings if name.startswith("nn.")}
        return bool(modules and self.spellings) and modules.isdisjoint(self.spellings)

    @property
    def is_alias(self) -> bool:
        """Whether it fails under another name alone, as `multiply` where `mul` is right."""
        own = re.compile(rf"\.{self.op}_?$|^nn\.|\{{")
        return bool(self.spellings) and not any(map(own.search, self.spellings))

    @property
    def stem(self) -> str:
        return _stem(self.op)


@cache
def _stem(op: str) -> str:
    for pattern, twin in _TWINS.items() if op in catalogue() else ():
        op = re.sub(pattern, twin, op)
    return op


@dataclass(frozen=True)
class Trigger:
    symptom: str
    needs: tuple[Need, ...]  # in the order of the calls, each touching the tensors of those before
    whole: tuple[str, ...] = ()  # facts of the whole program
    effect: str = ""  # see fuzzer.identity.effect
    lowered: tuple[str, ...] = ()  # the translator's own operators that one call becomes

    def to_json(self) -> str:
        return json.dumps(asdict(self), ensure_ascii=False)

    @classmethod
    def from_json(cls, text: str) -> "Trigger":
        data = json.loads(text)
        needs = (
            Need(need.pop("op"), **{key: tuple(value) for key, value in need.items()})
            for need in data["needs"]
        )
        whole, lowered = tuple(data["whole"]), tuple(data["lowered"])
        return cls(data["symptom"], tuple(needs), whole, data["effect"], lowered)

    @property
    def identity(self) -> str:
        """Equal for triggers that `same_cause` would join, had either known of the other."""
        needs = [(need.stem, need.key, need.spellings, need.dtypes) for need in self.needs]
        return hashlib.sha256(repr((self.symptom, needs, self.whole)).encode()).hexdigest()[:32]

    def is_met(self, trace: Trace) -> bool:
        holds = whole_facts(trace.program).issuperset(self.whole)
        return holds and _found(self.needs, trace.program.calls, trace, set())

    def explains(self, trace: Trace, symptom: str) -> bool:
        """Whether a program that fails so has this failure. One check may trip a whole family."""
        if (symptom, self.symptom) == (Kind.NONFINITE, Kind.VALUE):
            return self.is_met(trace)  # wrong values are wrong where they are NaN too
        if symptom != self.symptom or not SAYS_WHY.search(symptom):
            return symptom == self.symptom and self.is_met(trace)
        return self.is_met(trace) or any(
            replace(need, op=call.op, spellings=()).is_met(call.op, trace.facts[call.id])
            for need in self.needs
            for call in trace.program.calls
            if len(self.needs) == 1 and catalogue()[call.op].family == need.family
        )


def _found(needs: Sequence[Need], calls: Sequence[Call], trace: Trace, touched: set[int]) -> bool:
    if not needs:
        return True
    for i, call in enumerate(calls):
        if needs[0].is_met(call.op, trace.facts[call.id]):
            ids = {call.id, *(ref.id for ref in call.operands)}
            linked = not touched or not ids.isdisjoint(touched)
            if linked and _found(needs[1:], calls[i + 1 :], trace, touched | ids):
                return True
    return False
