"""Turns a trigger into a failure's title, and into the list of what the failure needs."""

import re
from collections.abc import Iterable, Iterator

from fuzzer.triggers.trigger import CallPattern, Group, Trigger
from fuzzer.triggers.wording import describe
from fuzzer.verdict import Kind, Verdict
from strategies.catalogue.declarations import catalogue, spelling_of
from strategies.catalogue.spelling import Module
from strategies.dtypes import BY_NAME, INTEGERS, name_of
from strategies.eager.facts import Fact, Property
from strategies.program.model import Program

_MAX_CALLS = 4  # that a title names
_SYMPTOMS = {
    Kind.VALUE: "wrong values",
    Kind.NONFINITE: "wrong NaN or Inf",
    Kind.MUTATION: "wrong inputs or buffers afterwards",
    Kind.ALIAS: "wrong aliasing",
    Kind.UNCHECKED: "raises no error",
    Kind.TIMEOUT: "timeout",
}
_MANNERS = (
    Property.IN_PLACE,
    Property.BY_KEYWORD,
    Property.BY_POSITION,
    Property.REQUIRED_BY_KEYWORD,
    Property.RETURNS_OPERAND,
)
# If the second holds, a title that also gave the first would say the same thing twice.
_IMPLIED = {Property.BY_KEYWORD: Property.REQUIRED_BY_KEYWORD, Property.REPEATS: Property.LATER}


def title(trigger: Trigger, program: Program, verdict: Verdict) -> str:
    """Return a title such as `avg_pool2d(divisor_override=…): wrong values`."""
    # A shrunk program has a module only if no function was seen to fail in its place.
    modules = {c.op: c.spelling for c in program.calls if isinstance(spelling_of(c), Module)}
    calls = [_call(call, modules.get(call.op) or _name(call)) for call in trigger.calls]
    if len(calls) > _MAX_CALLS:
        calls[2:-1] = [f"{len(calls) - 3} more"]
    subject, symptom = " → ".join(calls) or "any program", _symptom(verdict)
    conditions = []
    for fact in _without_implied(trigger.facts):
        if fact.property is Property.BACKWARD and _is_in_backward(verdict):
            symptom += " in backward"
        elif fact.property is Property.DYNAMIC:
            symptom += f" with {describe(fact)}"
        elif fact.property is Property.INTERMITTENT:
            symptom += f" ({describe(fact)})"
        else:
            conditions.append(describe(fact))
    if conditions:
        subject += f" with {' and '.join(conditions)}"
    return f"{subject}: {symptom}"


def needs(trigger: Trigger) -> Iterator[str]:
    """Yield everything that a failure needs: a line for each call and for each program fact."""
    for call in trigger.calls:
        parts = list(map(describe, _without_implied(call.facts)))
        if call.spellings:
            parts.append(f"written as {' or '.join(map(spelled, call.spellings))}")
        if len(call.dtypes) > len(BY_NAME) // 2:
            parts.append(f"not in {' or '.join(d for d in BY_NAME if d not in call.dtypes)}")
        elif call.dtypes:
            parts.append(f"in {' or '.join(call.dtypes)}")
        yield f"{call.op}: {'; '.join(parts)}" if parts else str(call.op)
    yield from map(describe, _without_implied(trigger.facts))


def spelled(spelling: str) -> str:
    """Return a spelling as a person reads it: `input + other` for `{input} + {other}`."""
    return re.sub(r"\{(\w+)(:\*)?\}", r"\1", spelling)


def _call(call: CallPattern, name: str) -> str:
    facts = _without_implied(call.facts)
    if call.op is Group.WRITE:
        facts = [fact for fact in facts if fact.property is not Property.IN_PLACE]
    absent = [describe(fact) for fact in facts if fact.property is Property.ABSENT]
    facts = [fact for fact in facts if fact.property is not Property.ABSENT]
    arguments = ", ".join(describe(fact) for fact in facts if fact.argument)
    manners = [describe(fact) for fact in facts if fact.property in _MANNERS]
    operands = [describe(f) for f in facts if not f.argument and f.property not in _MANNERS]
    operands = [*_dtypes(call.dtypes), *operands]
    if arguments:  # A name in backticks has its parentheses already.
        name += f" with {arguments}" if name.endswith("`") else f"({arguments})"
    words = [name, *absent, *manners]
    if operands:
        words.append(f"on {', '.join(operands)}")
    return " ".join(words)


def _name(call: CallPattern) -> str:
    """Return the operator's name, or a spelling if only some of its spellings fail."""
    if isinstance(call.op, Group):
        return str(call.op)
    operator = catalogue()[call.op]
    if call.op == "custom_function":  # Its spellings are classes that only the program has.
        return "autograd.Function"
    if operator.family == "transforms":
        return next(iter(call.spellings or operator.spellings)).removesuffix("(…)")
    if not call.spellings and operator.family != "numbers":  # `%` says more than its name does.
        return call.op
    first = next(name for name in operator.every_spelling if name in (call.spellings or [name]))
    return f"`{spelled(first)}`" if "{" in first else first


def _without_implied(facts: Iterable[Fact]) -> list[Fact]:
    """Drop what another fact already says, such as `dim=…` beside `dim<0`."""
    facts = list(facts)
    properties = {fact.property for fact in facts}
    detailed = {fact.argument for fact in facts if fact.property is not Property.GIVEN}
    return [
        fact
        for fact in facts
        if _IMPLIED.get(fact.property) not in properties
        and not (fact.property is Property.GIVEN and fact.argument in detailed)
    ]


def _dtypes(dtypes: tuple[str, ...]) -> list[str]:
    if not dtypes or "float32" in dtypes:
        return []
    if len(dtypes) >= len(BY_NAME) - 2:
        return ["dtypes other than float32"]
    integers = [name for name in map(name_of, INTEGERS) if name in dtypes]
    if len(integers) > 2:
        integers = ["integers" if "int64" in integers else "narrow integers"]
    others = [name for name in dtypes if BY_NAME[name] not in INTEGERS]
    return [" or ".join([*integers, *others])]


def _is_in_backward(verdict: Verdict) -> bool:
    places = [difference.place for difference in verdict.differences]
    return bool(places) and all(place.role == "gradient" for place in places)


def _symptom(verdict: Verdict) -> str:
    if verdict.kind is Kind.CRASH:
        return f"crash ({verdict.site})"
    if verdict.kind is Kind.ERROR:
        exception, at, _ = verdict.site.partition(" at ")
        return f"raises {exception}" if at else verdict.site or "raises an error"
    return _SYMPTOMS.get(verdict.kind or Kind.VALUE, f"wrong {verdict.kind}")
