"""How much a failure matters to people who run real models."""

from dataclasses import dataclass

from fuzzer.priority import Priority
from fuzzer.triggers import architectures
from fuzzer.triggers.trigger import Group, Trigger
from fuzzer.triggers.wording import describe
from fuzzer.verdict import Kind, Verdict
from strategies.eager.facts import Fact, Property


@dataclass(frozen=True)
class Assessment:
    priority: Priority
    reason: str
    weight: int = 1  # orders the failures of one priority


# Real models seldom meet these.
_EXOTIC = frozenset(
    {
        *map(Fact, (Property.NONFINITE, Property.HUGE, Property.ZERO_DIM, Property.EMPTY)),
        *map(Fact, (Property.STRIDED, Property.ALIASED, Property.ALIASED_INPUTS)),
        *map(Fact, (Property.PYTHON_BOOL, Property.REQUIRED_BY_KEYWORD)),
        Fact(Property.GIVEN, "out"),
    }
)
_LOUD = {Kind.CRASH: "A crash", Kind.ERROR: "An error", Kind.TIMEOUT: "A hang"}
_NAMED = 3  # architectures in a reason
MODEL_DTYPES = ("float32", "float16", "bfloat16", "int64", "int32", "bool")


def assess(trigger: Trigger, verdict: Verdict) -> Assessment:
    """Rate a failure by how it shows, and by the real architectures that meet its trigger.

    If none does, it drops a step for each unusual thing that it needs, and at least one. How often
    the fuzzer met it does not count: that reflects the fuzzer's habits, and not those of models.
    """
    ops = [call.op for call in trigger.calls if not isinstance(call.op, Group)]
    meeting, using = architectures.meeting(trigger), architectures.using(ops)
    weight, highest = 1 + 100 * len(meeting) + len(using), Priority.at_most(verdict)
    if highest is Priority.LOW:
        return Assessment(highest, "Only NaN or Inf handling, a tie, or accuracy differs.", weight)
    what = _LOUD.get(verdict.kind or Kind.VALUE, "A silent wrong result")
    if meeting:
        more = f" and {len(meeting) - _NAMED} more" * (len(meeting) > _NAMED)
        reason = f"{what} in a call of these architectures: {', '.join(meeting[:_NAMED])}{more}."
        return Assessment(highest, reason, weight)
    facts = (*trigger.facts, *(fact for call in trigger.calls for fact in call.facts))
    dtypes = (call.dtypes for call in trigger.calls if call.dtypes)
    unusual = [
        *sorted({describe(fact) for fact in facts if is_exotic(fact)}),
        *sorted({each[0] for each in dtypes if set(each).isdisjoint(MODEL_DTYPES)}),
        *[f"the uncommon operator {op}" for op in ops if not architectures.using([op])][:1],
    ]
    needs = f"that needs {' and '.join(unusual)}, and " if unusual else ""
    priority = Priority.from_rank(max(highest.rank - max(len(unusual), 1), 0))
    return Assessment(priority, f"{what} {needs}that no surveyed architecture meets.", weight)


def is_exotic(fact: Fact) -> bool:
    is_empty_tuple = fact.property is Property.EQUALS and fact.value == "()"
    return (
        fact in _EXOTIC
        or is_empty_tuple
        or fact.property in (Property.NOT_FINITE, Property.INVALID)
    )
